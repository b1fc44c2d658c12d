//! Taking text from the front, for the small languages inside arguments.

/// Whether `rest` started with `expected`.
pub fn take(rest: &mut &str, expected: &str) -> bool {
    rest.strip_prefix(expected).map(|after| *rest = after).is_some()
}

pub fn take_char(rest: &mut &str) -> Option<char> {
    let mut letters = rest.chars();
    let first = letters.next();
    *rest = letters.as_str();
    first
}

pub fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|letter| !wanted(letter)).unwrap_or(rest.len()));
    taken
}

pub fn take_digits<'a>(rest: &mut &'a str) -> &'a str {
    take_while(rest, |letter| letter.is_ascii_digit())
}

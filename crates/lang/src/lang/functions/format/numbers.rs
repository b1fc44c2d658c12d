//! Numbers as the verbs show them, from their exact digits.

use dashu_int::ops::UnsignedAbs;

use super::verb::Verb;
use crate::lang::functions::{FunctionError, FunctionResult};
use crate::value::Number;

const DEFAULT_PRECISION: usize = 6;

/// `%b`, `%d`, `%o`, `%x` and `%X`.
pub fn whole(verb: &Verb<'_>, number: &Number) -> FunctionResult<String> {
    let magnitude = number.to_integer();
    let magnitude =
        magnitude.ok_or_else(|| FunctionError::new("it is not a whole number"))?.unsigned_abs();
    if number.is_zero() && verb.precision == Some(0) {
        return Ok(String::new());
    }
    let (base, digits) = match verb.letter {
        'b' => ("0b", format!("{magnitude:b}")),
        'o' => ("0", format!("{magnitude:o}")),
        'x' => ("0x", format!("{magnitude:x}")),
        'X' => ("0X", format!("{magnitude:X}")),
        _ => ("", magnitude.to_string()),
    };
    let sign = sign(verb, number.is_negative() && !number.is_zero());
    let lead = format!("{sign}{}", if verb.has('#') { base } else { "" });
    let digits = "0".repeat(verb.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
    Ok(padded(verb, &lead, &digits, verb.has('0') && !verb.has('-') && verb.precision.is_none()))
}

/// `%e`, `%E`, `%f`, `%g` and `%G`.
pub fn real(verb: &Verb<'_>, number: &Number) -> String {
    let sign = sign(verb, number.is_negative());
    if number.is_infinite() {
        let sign = if verb.has(' ') { " " } else { "+" };
        return padded(verb, if number.is_negative() { "-" } else { sign }, "Inf", false);
    }
    let exact = || Decimal::from(number.exact_digits());
    let places = verb.precision.unwrap_or(DEFAULT_PRECISION).cast_signed();
    let digits = match (verb.letter, verb.precision) {
        ('e' | 'E', _) => exact().rounded(places + 1).scientific(places),
        ('f', _) => {
            let exact = exact();
            exact.rounded(exact.point + places).positional(places)
        }
        (_, Some(_)) => exact().rounded(places.max(1)).compact(places.max(1)),
        (_, None) => Decimal::from(number.shortest_digits()).compact(places),
    };
    let digits = if verb.letter.is_ascii_uppercase() { digits.to_uppercase() } else { digits };
    padded(verb, sign, &digits, verb.has('0'))
}

/// `%v`, which is `%g` without flags.
pub fn shortest(number: &Number) -> String {
    if number.is_infinite() {
        return number.to_string();
    }
    let digits = Decimal::from(number.shortest_digits()).compact(DEFAULT_PRECISION.cast_signed());
    if number.is_negative() { format!("-{digits}") } else { digits }
}

fn sign(verb: &Verb<'_>, negative: bool) -> &'static str {
    match (negative, verb.has('+'), verb.has(' ')) {
        (true, ..) => "-",
        (_, true, _) => "+",
        (.., true) => " ",
        _ => "",
    }
}

fn padded(verb: &Verb<'_>, lead: &str, digits: &str, with_zeros: bool) -> String {
    let missing = verb.width.saturating_sub(lead.len() + digits.len());
    if with_zeros {
        [lead, &"0".repeat(missing), digits].concat()
    } else if verb.has('-') {
        [lead, digits, &" ".repeat(missing)].concat()
    } else {
        [&" ".repeat(missing), lead, digits].concat()
    }
}

/// `0.digits × 10^point`, with no zero at either end of the digits.
#[derive(Clone)]
struct Decimal {
    digits: Vec<u8>,
    point: isize,
}

impl From<(String, isize)> for Decimal {
    fn from((digits, point): (String, isize)) -> Self {
        Self { point: if digits.is_empty() { 1 } else { point }, digits: digits.into_bytes() }
    }
}

impl Decimal {
    /// Keeps that many digits. A tie goes to the even neighbour.
    fn rounded(&self, count: isize) -> Self {
        let split =
            usize::try_from(count).ok().and_then(|count| self.digits.split_at_checked(count));
        let Some((kept, dropped)) = split else { return self.clone() };
        let up = match dropped {
            b"5" => kept.last().is_some_and(|digit| digit % 2 == 1),
            _ => dropped > b"5".as_slice(),
        };
        let (mut digits, mut point) = (kept.to_vec(), self.point);
        while digits.pop_if(|digit| *digit == if up { b'9' } else { b'0' }).is_some() {}
        match digits.last_mut() {
            Some(last) => *last += u8::from(up),
            None if up => (digits, point) = (vec![b'1'], point + 1),
            None => {}
        }
        Self { digits, point }
    }

    /// The digits with the point before position `point`, and `places` of them after it.
    fn around(&self, point: isize, places: isize) -> String {
        let digit = |at: isize| {
            usize::try_from(at)
                .ok()
                .and_then(|at| self.digits.get(at))
                .map_or('0', |digit| (*digit).into())
        };
        let whole = ((point - 1).min(0)..point).map(digit);
        whole.chain((places > 0).then_some('.')).chain((point..point + places).map(digit)).collect()
    }

    fn positional(&self, places: isize) -> String {
        self.around(self.point, places)
    }

    fn scientific(&self, places: isize) -> String {
        format!("{}e{:+03}", self.around(1, places), self.point - 1)
    }

    /// Every digit, with an exponent only if the number is tiny or has too many whole digits.
    fn compact(&self, whole_digits: isize) -> String {
        let length = self.digits.len().cast_signed();
        if (-3..=whole_digits).contains(&self.point) {
            self.positional(length - self.point)
        } else {
            self.scientific(length - 1)
        }
    }
}

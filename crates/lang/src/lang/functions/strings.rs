//! Functions on text.

use std::collections::BTreeSet;

use unicode_segmentation::UnicodeSegmentation;

use super::limits::MAX_WIDTH;
use super::{Args, Function, FunctionError, FunctionResult, Param, fits, regex};
use crate::value::{Type, VALUE_BYTES, Value};

pub fn functions() -> Vec<Function> {
    let (string, number) = (Param::string, Param::number);
    vec![
        text_to_text("chomp", |text| text.trim_end_matches(['\r', '\n']).to_owned()),
        text_to_text("lower", |text| text.chars().map(lowercase).collect()),
        text_to_text("strrev", reversed),
        text_to_text("title", title),
        text_to_text("trimspace", |text| text.trim().to_owned()),
        text_to_text("upper", |text| text.chars().map(uppercase).collect()),
        cut("trim", "cutset", trim),
        cut("trimprefix", "prefix", |text, prefix| text.strip_prefix(prefix).unwrap_or(text)),
        cut("trimsuffix", "suffix", |text, suffix| text.strip_suffix(suffix).unwrap_or(text)),
        Function::new("endswith", [string("str"), string("suffix")], Type::Bool, |args| {
            Ok(args.text(0)?.ends_with(args.text(1)?).into())
        }),
        Function::new("strcontains", [string("str"), string("substr")], Type::Bool, |args| {
            Ok(args.text(0)?.contains(args.text(1)?).into())
        })
        .may_return_null(),
        Function::new(
            "startswith",
            [string("str").sees_unknown(), string("prefix")],
            Type::Bool,
            starts_with,
        ),
        Function::new("indent", [number("spaces"), string("str")], Type::String, indent),
        Function::new("join", [string("separator")], Type::String, join)
            .variadic(Param::new("lists", Type::list(Type::String))),
        Function::new("replace", ["str", "substr", "replace"].map(string), Type::String, replace),
        Function::new("split", ["separator", "str"].map(string), Type::list(Type::String), split),
        Function::new(
            "substr",
            [string("str"), number("offset"), number("length")],
            Type::String,
            substring,
        ),
    ]
}

/// What a reader takes for the characters of `text`. As in Unicode 15.0, which OpenTofu follows,
/// each consonant of an Indic conjunct is one of its own.
pub fn graphemes(text: &str) -> impl Iterator<Item = &str> {
    let (mut clusters, mut rest) = (text.graphemes(true), "");
    std::iter::from_fn(move || {
        if rest.is_empty() {
            rest = clusters.next()?;
        }
        let mut neighbours = rest.char_indices().zip(rest.char_indices().skip(1));
        let end = neighbours.find(|((_, previous), (_, next))| starts_anew(*previous, *next));
        let first;
        (first, rest) = rest.split_at(end.map_or(rest.len(), |(_, (offset, _))| offset));
        Some(first)
    })
}

/// Whether `next` is a consonant in a conjunct. The crate shows a character's class only by what it joins.
fn starts_anew(previous: char, next: char) -> bool {
    let joins = |letters: &[char]| String::from_iter(letters).graphemes(true).nth(1).is_none();
    next >= '\u{900}'
        && !joins(&['a', next])
        && joins(&['\u{915}', '\u{94d}', next])
        && !joins(&[previous, 'a'])
}

fn reversed(text: &str) -> String {
    let (mut bytes, mut end) = (vec![0; text.len()], text.len());
    for letter in graphemes(text) {
        bytes[end - letter.len()..end].copy_from_slice(letter.as_bytes());
        end -= letter.len();
    }
    String::from_utf8(bytes).expect("whole characters were moved")
}

fn trim<'a>(text: &'a str, cutset: &str) -> &'a str {
    let mut set = BTreeSet::new();
    set.extend(cutset.chars());
    text.trim_matches(|letter| set.contains(&letter))
}

fn text_to_text(name: &str, change: fn(&str) -> String) -> Function {
    Function::new(name, [Param::string("str")], Type::String, move |args| {
        Ok(change(args.text(0)?).into())
    })
}

fn cut(name: &str, what: &str, rest: for<'a> fn(&'a str, &str) -> &'a str) -> Function {
    Function::new(name, ["str", what].map(Param::string), Type::String, move |args| {
        Ok(rest(args.text(0)?, args.text(1)?).into())
    })
}

/// The known start of an unknown string can be enough to tell.
fn starts_with(args: &Args<'_>) -> FunctionResult {
    let (text, prefix) = (args.value(0)?, args.text(1)?);
    let start = text.range().prefix;
    let certain = text.is_known() || start.len() >= prefix.len();
    Ok(if certain { start.starts_with(prefix).into() } else { args.unknown() })
}

fn indent(args: &Args<'_>) -> FunctionResult {
    let spaces = args.number(0)?.to_usize();
    let spaces =
        spaces.ok_or_else(|| FunctionError::at(0, "a whole number from 0 up is required"))?;
    if spaces > MAX_WIDTH {
        return Err(FunctionError::limit(format!("the width is beyond the limit of {MAX_WIDTH}")));
    }
    replaced(args.text(1)?, "\n", &format!("\n{}", " ".repeat(spaces)))
}

fn replaced(text: &str, sought: &str, replacement: &str) -> FunctionResult {
    fits(text.matches(sought).count().saturating_mul(replacement.len()))?;
    Ok(text.replace(sought, replacement).into())
}

fn join(args: &Args<'_>) -> FunctionResult {
    if args.values.len() < 2 {
        return Err(FunctionError::new("there is no list to join"));
    }
    if !args.values.iter().all(Value::is_wholly_known) {
        return Ok(args.unknown());
    }
    let mut pieces = Vec::new();
    for position in 1..args.values.len() {
        for (index, item) in args.items(position)?.iter().enumerate() {
            let null = || FunctionError::at(position, format!("element {index} is null"));
            pieces.push(item.as_str().ok_or_else(null)?);
        }
    }
    let separators = args.text(0)?.len().saturating_mul(pieces.len().saturating_sub(1));
    fits(separators)?;
    Ok(pieces.join(args.text(0)?).into())
}

fn replace(args: &Args<'_>) -> FunctionResult {
    let (text, sought, replacement) = (args.text(0)?, args.text(1)?, args.text(2)?);
    match sought.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
        Some(pattern) => Ok(regex::argument(pattern, 1)?.replace_all(text, replacement)?.into()),
        None => replaced(text, sought, replacement),
    }
}

fn split(args: &Args<'_>) -> FunctionResult {
    let (separator, text) = (args.text(0)?, args.text(1)?);
    let pieces = text.split(separator).filter(|piece| !(separator.is_empty() && piece.is_empty()));
    if fits(text.len() * VALUE_BYTES).is_err() {
        fits(pieces.clone().count() * VALUE_BYTES)?;
    }
    Ok(Value::list(Type::String, pieces.map(Value::from)))
}

fn substring(args: &Args<'_>) -> FunctionResult {
    let (text, offset, length) = (args.text(0)?, args.integer(1)?, args.integer(2)?);
    let distance = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
    let start =
        if offset < 0 { graphemes(text).count().saturating_sub(distance) } else { distance };
    let length = match usize::try_from(length) {
        // From an offset that counts backwards, OpenTofu takes a length of zero for no limit.
        Ok(length) if length > 0 || offset >= 0 => length,
        _ => usize::MAX,
    };
    Ok(graphemes(text).skip(start).take(length).collect::<String>().into())
}

fn title(text: &str) -> String {
    let ends_word = |letter: char| {
        letter.is_whitespace() || letter.is_ascii() && !letter.is_alphanumeric() && letter != '_'
    };
    let starts = std::iter::once(true).chain(text.chars().map(ends_word));
    text.chars()
        .zip(starts)
        .map(|(letter, starts)| if starts { titlecase(letter) } else { letter })
        .collect()
}

fn lowercase(letter: char) -> char {
    paired(letter, letter.to_lowercase().next())
}

/// `other`, unless there is none or the pair is newer than Unicode 15.0.
fn paired(letter: char, other: Option<char>) -> char {
    let is_new = |letter| {
        let latin =
            matches!(u32::from(letter), 0xa7cb..=0xa7cf | 0xa7d2 | 0xa7d4 | 0xa7da..=0xa7dc);
        latin || matches!(u32::from(letter), 0x1c89 | 0x10d50..=0x10d85 | 0x16ea0..=0x16ed3)
    };
    other.filter(|other| !is_new(letter) && !is_new(*other)).unwrap_or(letter)
}

/// One letter for one letter, so `ß` stays as it is.
fn uppercase(letter: char) -> char {
    let ahead = |distance| char::from_u32(u32::from(letter) + distance);
    let mut upper = letter.to_uppercase();
    let other = match letter {
        // Greek with an iota below, whose full capital form is two letters.
        'ᾀ'..='ᾇ' | 'ᾐ'..='ᾗ' | 'ᾠ'..='ᾧ' => ahead(8),
        'ᾳ' | 'ῃ' | 'ῳ' => ahead(9),
        _ => upper.next().filter(|_| upper.next().is_none()),
    };
    paired(letter, other)
}

fn titlecase(letter: char) -> char {
    match letter {
        'Ǆ'..='ǆ' => 'ǅ',
        'Ǉ'..='ǉ' => 'ǈ',
        'Ǌ'..='ǌ' => 'ǋ',
        'Ǳ'..='ǳ' => 'ǲ',
        // Georgian has capitals, but starts no word with one.
        'ა'..='ჿ' => letter,
        _ => uppercase(letter),
    }
}

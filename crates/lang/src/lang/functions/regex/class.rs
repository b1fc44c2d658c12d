//! Single characters and sets of them, from Go's syntax to that of the `regex` crate.

use regex::Regex;

use super::translate::PatternError;
use crate::lang::functions::cursor::{take, take_char, take_while};

const NOTHING: &str = r"[^\x00-\x{10ffff}]";
const ASCII_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];
/// Any other name of four letters is a script's code, which Go does not know.
const FOUR_LETTER_SCRIPTS: [&str; 9] =
    ["ahom", "cham", "kawi", "lisu", "miao", "modi", "newa", "thai", "toto"];

pub fn single(code: u32) -> String {
    if char::from_u32(code).is_some() { format!(r"\x{{{code:x}}}") } else { NOTHING.to_owned() }
}

/// What follows a `[`.
pub fn bracketed(rest: &mut &str) -> Result<String, PatternError> {
    let mut text = if take(rest, "^") { "[^" } else { "[" }.to_owned();
    // The first member may be a `]`.
    loop {
        text.push_str(&member(rest)?);
        if take(rest, "]") {
            return Ok(text + "]");
        }
    }
}

fn member(rest: &mut &str) -> Result<String, PatternError> {
    if let Some((name, after)) = rest.strip_prefix("[:").and_then(|inner| inner.split_once(":]")) {
        *rest = after;
        let known = ASCII_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name));
        return if known {
            Ok(format!("[:{name}:]"))
        } else {
            Err(PatternError::Class(name.to_owned()))
        };
    }
    if let Some(class) = named(rest)? {
        return Ok(class);
    }
    let low = character(rest)?;
    let high = if !rest.starts_with("-]") && take(rest, "-") { character(rest)? } else { low };
    if high < low {
        return Err(PatternError::Range);
    }
    // Surrogates can be written, but are in no string.
    let first = char::from_u32(low).unwrap_or('\u{e000}');
    let last = char::from_u32(high).unwrap_or('\u{d7ff}');
    Ok(if first > last {
        NOTHING.to_owned()
    } else {
        format!("{}-{}", single(first.into()), single(last.into()))
    })
}

/// A class such as `\d` or `\p{Greek}`, if one comes next.
pub fn named(rest: &mut &str) -> Result<Option<String>, PatternError> {
    let Some(mut after) = rest.strip_prefix('\\') else { return Ok(None) };
    let letter = take_char(&mut after).ok_or(PatternError::FinalBackslash)?;
    let mut negated = letter.is_ascii_uppercase();
    let members = match letter {
        'd' | 'D' => "0-9".to_owned(),
        's' | 'S' => r"\t\n\f\r ".to_owned(),
        'w' | 'W' => "0-9A-Za-z_".to_owned(),
        'p' | 'P' => {
            let mut name;
            (name, after) = match after.strip_prefix('{') {
                Some(inner) => inner.split_once('}').ok_or(PatternError::Unclosed('{'))?,
                None => after.split_at(after.ceil_char_boundary(1)),
            };
            negated ^= take(&mut name, "^");
            unicode(name).ok_or_else(|| PatternError::Class(name.to_owned()))?
        }
        _ => return Ok(None),
    };
    *rest = after;
    Ok(Some(format!("[{}{members}]", if negated { "^" } else { "" })))
}

/// A general category or a script. Go has no other properties.
fn unicode(name: &str) -> Option<String> {
    let name = name.replace(['_', '-', ' '], "").to_ascii_lowercase();
    // The crate would overlook a leading `is`.
    if !name.bytes().all(|byte| byte.is_ascii_lowercase()) || name.starts_with("is") {
        return None;
    }
    if matches!(name.as_str(), "cs" | "surrogate") {
        return Some(NOTHING.to_owned());
    }
    let property =
        |key| Some(format!(r"\p{{{key}={name}}}")).filter(|class| Regex::new(class).is_ok());
    let may_be_script = name.len() != 4 || FOUR_LETTER_SCRIPTS.contains(&name.as_str());
    property("gc").or_else(|| property("sc").filter(|_| may_be_script))
}

/// The code of the next character, written plainly or as an escape.
pub fn character(rest: &mut &str) -> Result<u32, PatternError> {
    // Only inside brackets is there a call with no text left.
    let first = take_char(rest).ok_or(PatternError::Unclosed('['))?;
    if first != '\\' {
        return Ok(first.into());
    }
    let octal = rest.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
    let whole = *rest;
    let letter = take_char(rest).ok_or(PatternError::FinalBackslash)?;
    let code = match letter {
        // One digit alone would be a back reference.
        _ if octal > 1 || letter == '0' => {
            *rest = &whole[octal..];
            u32::from_str_radix(&whole[..octal], 8).ok()
        }
        'x' => hexadecimal(rest),
        'a' => Some(0x07),
        't' => Some(0x09),
        'n' => Some(0x0a),
        'v' => Some(0x0b),
        'f' => Some(0x0c),
        'r' => Some(0x0d),
        _ => (letter.is_ascii() && !letter.is_ascii_alphanumeric()).then_some(letter.into()),
    };
    code.ok_or(PatternError::Escape(letter))
}

fn hexadecimal(rest: &mut &str) -> Option<u32> {
    if take(rest, "{") {
        let code = u32::from_str_radix(take_while(rest, |digit| digit.is_ascii_hexdigit()), 16);
        return code.ok().filter(|code| *code <= char::MAX.into() && take(rest, "}"));
    }
    let mut digit = || take_char(rest)?.to_digit(16);
    Some(digit()? * 16 + digit()?)
}

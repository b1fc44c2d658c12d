//! The order in which a set gives its elements.
//!
//! Configurations can see it (`tolist`, `for`), so it has to be OpenTofu's: primitives by value,
//! and anything else by the bytes of a printed form.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::{Data, Known, Number, Value};

/// Sorts the elements and drops the duplicates. What holds an unknown is never a duplicate.
pub fn arrange(items: Vec<Value>) -> Vec<Value> {
    // Fractions that print the same are equal, though a third may lie between them.
    let mut fractions = HashSet::new();
    let items = items.iter().filter(|item| {
        item.as_number().is_none_or(Number::is_integer) || fractions.insert(Known(item))
    });
    let mut keyed: Vec<_> = items.map(|item| (sort_key(item), item.clone())).collect();
    keyed.sort_by(compare);
    let mut arranged: Vec<(String, Value)> = Vec::with_capacity(keyed.len());
    for entry in keyed {
        // The printed form rounds numbers, so different elements can share one.
        let mut alike =
            arranged.iter().rev().take_while(|earlier| compare(earlier, &entry).is_eq());
        if !(entry.1.is_wholly_known() && alike.any(|earlier| earlier.1 == entry.1)) {
            arranged.push(entry);
        }
    }
    arranged.into_iter().map(|(_, item)| item).collect()
}

fn compare((a_key, a): &(String, Value), (b_key, b): &(String, Value)) -> Ordering {
    let rank = |value: &Value| (value.is_null(), !value.is_known());
    match (&a.data, &b.data) {
        (Data::String(a), Data::String(b)) => a.cmp(b),
        (Data::Number(a), Data::Number(b)) => a.compare(b),
        (Data::Bool(a), Data::Bool(b)) => a.cmp(b),
        _ => rank(a).cmp(&rank(b)).then_with(|| a_key.cmp(b_key)),
    }
}

fn sort_key(value: &Value) -> String {
    let mut key = String::new();
    if value.items().is_some() || value.fields().is_some() {
        print(value, &mut key);
    }
    key
}

fn print(value: &Value, out: &mut String) {
    let (open, close) = match &value.data {
        Data::Null(_) => return out.push('~'),
        Data::Unknown(..) => return out.push('?'),
        Data::Bool(truth) => return out.push(if *truth { 'T' } else { 'F' }),
        Data::Number(number) => return out.push_str(&ten_digits(number)),
        Data::String(text) => return quote(text, out),
        Data::List(_) | Data::Set(_) => ('[', ']'),
        Data::Map(_) => ('{', '}'),
        Data::Tuple(_) | Data::Object(_) => ('<', '>'),
    };
    out.push(open);
    for (step, child) in value.steps() {
        if let super::Step::Key(key) = step {
            quote(&key, out);
            out.push(':');
        }
        print(child, out);
        out.push(';');
    }
    out.push(close);
}

fn quote(text: &str, out: &mut String) {
    out.push('"');
    for character in text.chars() {
        let named = "\"\\\u{7}\u{8}\u{c}\n\r\t\u{b}".find(character);
        match named.and_then(|position| "\"\\abfnrtv".get(position..=position)) {
            Some(letter) => out.extend(["\\", letter]),
            None if character.is_ascii_control() => {
                out.push_str(&format!("\\x{:02x}", u32::from(character)));
            }
            None if !character.is_ascii()
                && (character.is_control() || character.is_whitespace()) =>
            {
                out.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            None => out.push(character),
        }
    }
    out.push('"');
}

/// The number as C's `%.10g` prints it.
fn ten_digits(number: &Number) -> String {
    let scientific = format!("{:.9e}", number.to_f64());
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|(m, e)| (m, e.parse::<i32>()))
    else {
        return number.to_string();
    };
    if (-4..10).contains(&exponent) {
        return scientific.parse::<f64>().unwrap_or_default().to_string();
    }
    format!("{}e{exponent:+03}", mantissa.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Type;

    #[test]
    fn known_values_come_before_unknown_and_null_ones() {
        let (null, unknown) = (Value::null(Type::String), Value::unknown(Type::String));
        let items = vec![
            null.clone(),
            "b".into(),
            unknown.clone(),
            "B".into(),
            "b".into(),
            unknown.clone(),
        ];
        assert_eq!(arrange(items), ["B".into(), "b".into(), unknown.clone(), unknown, null]);
    }

    #[test]
    fn equal_fractions_are_one_element_whatever_lies_between_them() {
        let literal = |text: &str| Value::from(Number::parse(text).unwrap());
        let double = Value::from(Number::from_f64(0.1).unwrap());
        let between = |last: usize| literal(&format!("0.100000000000000000{last:02}"));
        let items = (1..=30).flat_map(|at| [double.clone(), between(at * 7 % 31), literal("0.1")]);
        let expected: Vec<_> = (1..=30).map(between).chain([double.clone()]).collect();
        assert_eq!(arrange(items.collect()), expected);
    }

    #[test]
    fn numbers_inside_objects_sort_as_text() {
        let port = |number: i64| Value::object([("port", Value::from(number))]);
        assert_eq!(arrange(vec![port(9), port(10), port(9)]), [port(10), port(9)]);
        assert_eq!(arrange(vec![port(12_345_678_901), port(12_345_678_902)]).len(), 2);
    }
}

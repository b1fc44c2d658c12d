//! Functions on text.

use super::{Function, Param};
use crate::value::{Type, Value};

pub fn functions() -> Vec<Function> {
    vec![
        text_to_text("lower", |text| {
            text.chars().map(|letter| letter.to_lowercase().next().unwrap_or(letter)).collect()
        }),
        text_to_text("upper", |text| text.chars().map(simple_uppercase).collect()),
        text_to_text("trimspace", |text| text.trim().to_owned()),
        Function::new(
            "split",
            [Param::string("separator"), Param::string("str")],
            Type::list(Type::String),
            |args| {
                let (separator, text) = (args.text(0)?, args.text(1)?);
                let pieces = text
                    .split(separator)
                    .filter(|piece| !(separator.is_empty() && piece.is_empty()));
                Ok(Value::list(Type::String, pieces.map(Value::from)))
            },
        ),
    ]
}

fn text_to_text(name: &str, change: fn(&str) -> String) -> Function {
    Function::new(name, [Param::string("str")], Type::String, move |args| {
        Ok(change(args.text(0)?).into())
    })
}

/// One letter for one letter, so `ß` stays as it is.
fn simple_uppercase(letter: char) -> char {
    let mut upper = letter.to_uppercase();
    upper.next().filter(|_| upper.next().is_none()).unwrap_or(letter)
}

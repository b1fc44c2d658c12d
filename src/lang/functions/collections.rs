//! Functions on lists, sets, tuples, maps and objects.

use unicode_segmentation::UnicodeSegmentation;

use super::{Args, Function, FunctionError, Outcome, Param};
use crate::value::{Bound, Refinement, Type, Value};

pub fn functions() -> Vec<Function> {
    vec![Function::new(
        "length",
        [Param::any("value").sees_unknown().sees_untyped().sees_marks()],
        Type::Number,
        length,
    )]
}

fn length(args: &Args<'_>) -> Outcome {
    let value = args.value(0)?;
    let length = match (value.ty(), value.as_str()) {
        (_, Some(text)) => text.graphemes(true).count().into(),
        (Type::String, None) => {
            let min = Some(Bound::inclusive(value.range().prefix.graphemes(true).count()));
            Value::refined(Type::Number, Refinement { min, ..Refinement::not_null() })
        }
        (Type::Dynamic, _) => args.unknown(),
        (Type::Bool | Type::Number, _) => {
            return Err(FunctionError::at(0, "a string or a collection is required"));
        }
        _ => value.length(),
    };
    Ok(length.with_marks(value.marks()))
}

//! Functions that set, clear and read marks.

use super::{Function, Param};
use crate::value::{Marks, Type, Value};

pub fn functions() -> Vec<Function> {
    vec![
        remarking("sensitive", |value| value.clone().with_marks(Marks::SENSITIVE)),
        remarking("nonsensitive", |value| {
            value.unmarked().with_marks(value.marks().without(Marks::SENSITIVE | Marks::HIDDEN))
        }),
        remarking("ephemeralasnull", ephemeral_as_null),
        // An unknown may gain a mark when it becomes known.
        Function::new("issensitive", [Param::any("value").sees_everything()], Type::Bool, |args| {
            let value = args.value(0)?;
            Ok(if value.is_known() { value.marks().is_sensitive().into() } else { args.unknown() })
        }),
    ]
}

fn remarking(name: &str, change: fn(&Value) -> Value) -> Function {
    let params = [Param::any("value").sees_everything()];
    Function::new(name, params, Type::Dynamic, move |args| Ok(change(args.value(0)?)))
        .may_return_null()
}

fn ephemeral_as_null(value: &Value) -> Value {
    let lasting = value.marks().without(Marks::EPHEMERAL);
    if !value.is_known() {
        Value::unknown(value.ty()).with_marks(lasting)
    } else if value.marks().is_ephemeral() {
        Value::null(value.ty()).with_marks(lasting)
    } else {
        value.map_children(|_, child| ephemeral_as_null(child))
    }
}

//! Functions that set and clear marks.

use super::{Function, Param};
use crate::value::{Marks, Value};

pub fn functions() -> Vec<Function> {
    vec![
        remarking("sensitive", |value| value.clone().with_marks(Marks::SENSITIVE)),
        remarking("nonsensitive", |value| {
            value.unmarked().with_marks(value.marks().without(Marks::SENSITIVE))
        }),
    ]
}

fn remarking(name: &str, change: fn(&Value) -> Value) -> Function {
    let params = [Param::any("value").sees_everything()];
    Function::generic(
        name,
        params,
        |args| Ok(args.value(0)?.ty()),
        move |args| Ok(change(args.value(0)?)),
    )
    .may_return_null()
}

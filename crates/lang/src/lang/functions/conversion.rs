//! Explicit conversions.

use super::{Function, FunctionError, Param};
use crate::value::{Type, convertible};

pub fn functions() -> Vec<Function> {
    vec![
        conversion("tobool", Type::Bool),
        conversion("tonumber", Type::Number),
        conversion("tostring", Type::String),
        conversion("tolist", Type::list(Type::Dynamic)),
        conversion("toset", Type::set(Type::Dynamic)),
        conversion("tomap", Type::map(Type::Dynamic)),
    ]
}

fn conversion(name: &str, to: Type) -> Function {
    Function::generic(
        name,
        [Param::any("v").nullable().sees_untyped().sees_marks()],
        move |args| match args.value(0)?.ty() {
            from if convertible(&from, &to) => Ok(to.clone()),
            from => Err(FunctionError::at(0, format!("this {from} cannot become a {to}"))),
        },
        |args| {
            args.value(0)?.convert(&args.result_type).map_err(|error| FunctionError::at(0, error))
        },
    )
    .may_return_null()
}

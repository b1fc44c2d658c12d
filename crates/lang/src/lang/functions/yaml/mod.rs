//! `yamlencode` and `yamldecode`.

mod events;
mod read;
mod scalar;
mod write;

use super::{Function, Param};
use crate::value::Type;

pub fn functions() -> Vec<Function> {
    let anything = Param::any("value").nullable().sees_untyped();
    let encode = Function::new("yamlencode", [anything], Type::String, |args| {
        let value = args.value(0)?;
        // Every line is indented by its depth.
        super::fits(value.size().bytes.saturating_mul(value.size().depth))?;
        Ok(if value.is_wholly_known() { write::document(value).into() } else { args.unknown() })
    });
    let decode = Function::new("yamldecode", [Param::string("src")], Type::Dynamic, |args| {
        read::document(super::parsable(args.text(0)?)?)
    });
    vec![encode.may_return_null(), decode.may_return_null()]
}

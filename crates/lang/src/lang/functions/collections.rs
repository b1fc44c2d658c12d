//! Functions that ask a question of a collection, or pick one value out of several.

use super::strings::graphemes;
use super::{Args, Function, FunctionError, FunctionResult, Param};
use crate::lang::Release;
use crate::value::{Bound, Refinement, Type, Value, unify};

pub fn functions() -> Vec<Function> {
    let truths = || [Param::new("list", Type::list(Type::Bool))];
    let search = |value| [Param::any("list"), value];
    let or_null = Param::any("value").nullable_since(Release::OpenTofu1_13);
    let candidate = || Param::any("vals").nullable().sees_unknown().sees_untyped();
    let measured = Param::any("value").sees_unknown().sees_untyped().sees_marks();
    vec![
        Function::new("length", [measured], Type::Number, length),
        Function::new("alltrue", truths(), Type::Bool, all_true),
        Function::new("anytrue", truths(), Type::Bool, any_true),
        Function::new("contains", search(or_null), Type::Bool, contains),
        Function::new("index", search(Param::any("value")), Type::Number, index),
        Function::generic("one", [Param::any("list")], one_type, one).may_return_null(),
        Function::generic("coalesce", [], coalesce_type, coalesce).variadic(candidate()),
        Function::new("coalescelist", [], Type::Dynamic, coalesce_list).variadic(candidate()),
        removed("list", "tolist([...])").variadic(candidate()),
        removed("map", "tomap({...})").variadic(candidate()),
    ]
}

fn length(args: &Args<'_>) -> FunctionResult {
    let value = args.value(0)?;
    let length = match (value.ty(), value.as_str()) {
        (_, Some(text)) => graphemes(text).count().into(),
        (Type::String, None) => {
            let min = Some(Bound::inclusive(graphemes(&value.range().prefix).count()));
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

/// An unknown hides a `false` that comes after it, as in OpenTofu.
fn all_true(args: &Args<'_>) -> FunctionResult {
    Ok(match args.items(0)?.iter().find(|item| item.as_bool() != Some(true)) {
        None => true.into(),
        Some(item) if item.is_known() => false.into(),
        Some(_) => args.unknown(),
    })
}

fn any_true(args: &Args<'_>) -> FunctionResult {
    let truth = |item: &Value| item.is_known().then(|| item.as_bool() == Some(true));
    Ok(any(args.items(0)?.iter().map(truth)))
}

fn contains(args: &Args<'_>) -> FunctionResult {
    let wanted = args.value(1)?;
    Ok(any(args.items(0)?.iter().map(|item| item.equals(wanted))))
}

/// Whether one of the answers is yes, where `None` is an answer not known yet.
fn any(answers: impl Iterator<Item = Option<bool>>) -> Value {
    let mut otherwise = Value::from(false);
    for answer in answers {
        match answer {
            Some(true) => return true.into(),
            Some(false) => {}
            None => otherwise = Value::unknown(Type::Bool),
        }
    }
    otherwise
}

fn index(args: &Args<'_>) -> FunctionResult {
    if !args.value(0)?.ty().is_ordered() {
        return Err(FunctionError::at(0, "a list or a tuple is required"));
    }
    let wanted = args.value(1)?;
    let answers = args.items(0)?.iter().map(|item| item.equals(wanted));
    match answers.enumerate().find(|(_, answer)| *answer != Some(false)) {
        Some((position, Some(_))) => Ok(position.into()),
        Some((_, None)) => Ok(args.unknown()),
        None => Err(FunctionError::at(1, "it is not in the list")),
    }
}

fn one_type(args: &Args<'_>) -> FunctionResult<Type> {
    let ty = args.value(0)?.ty();
    match ty.members()[..] {
        [] if ty.is_sequence() => Ok(Type::Dynamic),
        [only] if ty.is_sequence() => Ok(only.clone()),
        _ => Err(not_one()),
    }
}

fn one(args: &Args<'_>) -> FunctionResult {
    match args.items(0)? {
        [] => Ok(Value::null(args.result_type.clone())),
        [only] => Ok(only.clone()),
        _ if !args.value(0)?.length().is_known() => Ok(args.unknown()),
        _ => Err(not_one()),
    }
}

fn not_one() -> FunctionError {
    FunctionError::at(0, "a list, set or tuple of no more than one element is required")
}

fn coalesce_type(args: &Args<'_>) -> FunctionResult<Type> {
    args.at_least(1)?;
    unify(&args.types()).ok_or_else(|| FunctionError::new("the arguments have no type in common"))
}

/// An argument that does not convert to the common type is passed over too.
fn coalesce(args: &Args<'_>) -> FunctionResult {
    let blank = |value: &Value| {
        value.is_null() || (args.result_type == Type::String && value.as_str() == Some(""))
    };
    let mut converted =
        args.values.iter().filter_map(|value| value.convert(&args.result_type).ok());
    match converted.find(|value| !blank(value)) {
        Some(value) if value.is_known() => Ok(value),
        Some(_) => Ok(args.unknown()),
        None => Err(FunctionError::new("every argument is null or an empty string")),
    }
}

fn coalesce_list(args: &Args<'_>) -> FunctionResult {
    let mut known = args.values.iter().take_while(|value| value.is_known());
    if let Some(position) = known.position(|value| !value.ty().is_ordered()) {
        return Err(FunctionError::at(position, "a list or a tuple is required"));
    }
    let empty = |value: &Value| value.is_null() || value.items().is_some_and(<[_]>::is_empty);
    match args.values.iter().find(|value| !empty(value)) {
        Some(value) if value.is_known() => Ok(value.clone()),
        Some(_) => Ok(args.unknown()),
        None => Err(FunctionError::new("every argument is null or empty")),
    }
}

fn removed(name: &str, instead: &'static str) -> Function {
    Function::new(name, [], Type::Dynamic, move |_| {
        Err(FunctionError::new(format!("the language no longer has it: write `{instead}`")))
    })
}

//! `format` and `formatlist`.

mod numbers;
mod verb;

use super::{Args, Function, FunctionError, FunctionResult, Param, fits};
use crate::value::{Refinement, Type, Value};
use verb::{Verb, VerbError};

pub fn functions() -> Vec<Function> {
    let define = |name, returns, body: fn(&Args<'_>) -> FunctionResult| {
        Function::new(name, [Param::string("format")], returns, body)
            .variadic(Param::any("args").nullable().sees_unknown().sees_untyped())
    };
    vec![
        define("format", Type::String, format),
        define("formatlist", Type::list(Type::String), format_list),
    ]
}

fn format(args: &Args<'_>) -> FunctionResult {
    let (pattern, values) = (args.text(0)?, args.values.get(1..).unwrap_or_default());
    if values.iter().all(Value::is_wholly_known) {
        return fill(pattern, values);
    }
    let (start, _) = pattern.split_once('%').unwrap_or_default();
    Ok(Value::refined(Type::String, Refinement::starting_with(start)))
}

fn format_list(args: &Args<'_>) -> FunctionResult {
    let (pattern, values) = (args.text(0)?, args.values.get(1..).unwrap_or_default());
    let (mut rows, mut known) = (None, true);
    for (index, value) in values.iter().enumerate().filter(|(_, value)| !value.is_null()) {
        let length = match (value.ty(), value.items()) {
            (Type::Tuple(items), _) => Some(items.len()),
            (_, Some(items)) => value.length().is_known().then_some(items.len()),
            (ty, None) if ty.is_sequence() || ty.is_dynamic() => None,
            _ => continue,
        };
        known &= value.is_known() && length.is_some();
        if let (Some(length), Some(rows)) = (length, rows)
            && length != rows
        {
            let problem = format!("its length is {length}, but an earlier list's is {rows}");
            return Err(FunctionError::at(index + 1, problem));
        }
        rows = rows.or(length);
    }
    if !known {
        return Ok(args.unknown());
    }
    let mut bytes = 0;
    let row = |index: usize| {
        let cell = |value: &Value| {
            value.items().and_then(|items| items.get(index)).unwrap_or(value).clone()
        };
        let cells: Vec<_> = values.iter().map(cell).collect();
        if cells.iter().all(Value::is_wholly_known) {
            let text = fill(pattern, &cells)?;
            bytes += text.size().bytes;
            fits(bytes).map(|()| text)
        } else {
            Ok(Value::unknown(Type::String).not_null())
        }
    };
    Ok(Value::list(
        Type::String,
        (0..rows.unwrap_or(1)).map(row).collect::<FunctionResult<Vec<_>>>()?,
    ))
}

fn fill(pattern: &str, values: &[Value]) -> FunctionResult {
    let (mut text, mut rest) = (String::new(), pattern);
    // Both count from 1, as `%[1]s` does.
    let (mut last, mut highest) = (0, 0);
    while let Some((literal, after)) = rest.split_once('%') {
        text.push_str(literal);
        if let Some(after) = after.strip_prefix('%') {
            text.push('%');
            rest = after;
            continue;
        }
        let verb;
        (verb, rest) = Verb::parse(after).map_err(|error| {
            FunctionError::at(0, &error).limit_if(matches!(error, VerbError::TooWide))
        })?;
        let written = &after[..after.len() - rest.len()];
        last = verb.argument.unwrap_or(last + 1);
        highest = highest.max(last);
        let value = values.get(last - 1).ok_or_else(|| {
            FunctionError::new(format!("`%{written}` needs value {last}, which is not given"))
        })?;
        let piece = verb.render(value).map_err(|error| {
            FunctionError::at(last, format!("`%{written}` cannot show it: {}", error.message))
        })?;
        fits(text.len() + piece.len())?;
        text.push_str(&piece);
    }
    if highest < values.len() {
        return Err(FunctionError::at(highest + 1, "the format string does not use it"));
    }
    Ok((text + rest).into())
}

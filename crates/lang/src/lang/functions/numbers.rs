//! Functions on numbers.

use std::cmp::Ordering;

use dashu_int::{IBig, UBig};

use super::{Args, Function, FunctionError, FunctionResult, Param, powers};
use crate::value::{Number, NumberError, Type, Value};

/// The same limit as OpenTofu's.
const MAX_RANGE_LENGTH: usize = 1024;
/// In any base, this many digits fit the precision that a number can have.
const MAX_PARSED_DIGITS: usize = 10_000;

pub fn functions() -> Vec<Function> {
    let num = || Param::number("num");
    vec![
        Function::new("abs", [num().sees_marks()], Type::Number, |args| {
            let number = args.number(0)?;
            let size = if number.is_negative() { number.negated() } else { number.clone() };
            Ok(Value::from(size).with_marks(args.marks()))
        }),
        rounding("ceil", Ordering::Greater),
        rounding("floor", Ordering::Less),
        extreme("max", Ordering::Greater),
        extreme("min", Ordering::Less),
        Function::new("signum", [num()], Type::Number, |args| Ok(args.integer(0)?.signum().into())),
        on_doubles("log", "base", |number, base| libm::log(number) / libm::log(base)),
        on_doubles("pow", "power", powers::pow),
        Function::generic(
            "parseint",
            [Param::any("number"), Param::number("base")],
            |args| match args.value(0)?.ty() {
                Type::String => Ok(Type::Number),
                _ => Err(FunctionError::at(0, "a string is required")),
            },
            parse_integer,
        ),
        Function::new("range", [], Type::list(Type::Number), range)
            .variadic(Param::number("params")),
        Function::new("sum", [Param::any("list")], Type::Number, sum),
    ]
}

fn rounding(name: &str, direction: Ordering) -> Function {
    Function::new(name, [Param::number("num")], Type::Number, move |args| {
        Ok(args.number(0)?.whole_towards(direction)?.into())
    })
}

fn extreme(name: &str, direction: Ordering) -> Function {
    Function::new(name, [], Type::Number, move |args| {
        let further =
            |best, next| if Number::compare(next, best) == direction { next } else { best };
        let numbers = args.values.iter().filter_map(Value::as_number);
        Ok(numbers.fold(args.number(0)?, further).clone().into())
    })
    .variadic(Param::number("numbers"))
}

/// These compute with 53 bits, not 512.
fn on_doubles(name: &str, second: &str, compute: fn(f64, f64) -> f64) -> Function {
    Function::new(name, [Param::number("num"), Param::number(second)], Type::Number, move |args| {
        let double = |position| match args.number(position)? {
            number if number.to_f64().is_finite() || number.is_infinite() => Ok(number.to_f64()),
            _ => Err(FunctionError::at(position, "it is too large for a 64-bit float")),
        };
        Ok(Number::from_f64(compute(double(0)?, double(1)?))?.into())
    })
}

fn parse_integer(args: &Args<'_>) -> FunctionResult {
    let (text, base @ 2..=62) = (args.text(0)?, args.count(1)?) else {
        return Err(FunctionError::at(1, "a base from 2 to 62 is required"));
    };
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if digits.trim_start_matches('0').len() > MAX_PARSED_DIGITS {
        let message = format!("it is beyond the limit of {MAX_PARSED_DIGITS} digits");
        return Err(FunctionError::at(0, message).limit_if(true));
    }
    // Capitals are digits of their own only where small letters do not suffice.
    let digit = |symbol: char| {
        let extra = if base > 36 && symbol.is_ascii_uppercase() { 26 } else { 0 };
        Some(symbol.to_digit(36)? as usize + extra).filter(|digit| *digit < base)
    };
    let size = digits.chars().try_fold(UBig::ZERO, |size, next| Some(size * base + digit(next)?));
    let size = IBig::from(size.filter(|_| !digits.is_empty()).ok_or_else(|| {
        FunctionError::at(0, format!("{text:?} is not a whole number in base {base}"))
    })?);
    Ok(Number::from_integer(if text.starts_with('-') { -size } else { size })?.into())
}

fn range(args: &Args<'_>) -> FunctionResult {
    let (start, end, step) = match args.values.len() {
        1 => (&Number::ZERO, args.number(0)?, None),
        2 => (args.number(0)?, args.number(1)?, None),
        3 => (args.number(0)?, args.number(1)?, Some(args.number(2)?.clone())),
        _ => return Err(FunctionError::new("it takes 1, 2 or 3 arguments")),
    };
    let step = step.unwrap_or_else(|| if end.compare(start).is_lt() { -1_i64 } else { 1 }.into());
    let direction = step.compare(&Number::ZERO).then(Ordering::Greater);
    if start.compare(end) == direction {
        return Err(FunctionError::at(2, "the step leads away from the end"));
    }
    let (mut next, mut items) = (start.clone(), Vec::new());
    while end.compare(&next) == direction && next != *end {
        if items.len() == MAX_RANGE_LENGTH {
            let message = format!("the result is beyond the limit of {MAX_RANGE_LENGTH} numbers");
            return Err(FunctionError::limit(message));
        }
        items.push(next.clone().into());
        next = next.plus(&step)?;
    }
    args.sequence(items)
}

fn sum(args: &Args<'_>) -> FunctionResult {
    let Some((first, rest)) = args.items(0)?.split_first() else {
        return Err(FunctionError::at(0, "it is empty"));
    };
    if !args.value(0)?.is_wholly_known() {
        return Ok(args.unknown());
    }
    let number = |item: &Value| {
        let converted = item.convert(&Type::Number).map_err(|_| NumberError::Syntax)?;
        converted.as_number().cloned().ok_or(NumberError::Syntax)
    };
    Ok(rest.iter().try_fold(number(first)?, |sum, item| sum.plus(&number(item)?))?.into())
}

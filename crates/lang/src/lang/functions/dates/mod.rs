//! Dates and times, which the language keeps as RFC 3339 text.

mod duration;
mod layout;
mod moment;

use jiff::Timestamp;

use super::{Args, Function, FunctionError, FunctionResult, Param};
use crate::value::{Type, Value};
use moment::{Moment, Reading};

pub fn functions() -> Vec<Function> {
    let params = |names: [&str; 2]| names.map(Param::string);
    vec![
        Function::new("formatdate", params(["format", "time"]), Type::String, |args| {
            let text = layout::render(args.text(0)?, &moment(args, 1, Reading::Strict)?);
            Ok(text.map_err(|error| FunctionError::at(0, error))?.into())
        }),
        Function::new("timeadd", params(["timestamp", "duration"]), Type::String, |args| {
            let start = moment(args, 0, Reading::Strict)?;
            let span =
                duration::parse(args.text(1)?).map_err(|error| FunctionError::at(1, error))?;
            Ok(start.plus(span).to_string().into())
        })
        .may_return_null(),
        Function::new("timecmp", params(["timestamp_a", "timestamp_b"]), Type::Number, |args| {
            let instant =
                |position| moment(args, position, Reading::Lenient).map(|time| time.instant());
            Ok((instant(0)?.cmp(&instant(1)?) as i64).into())
        }),
        Function::new("timestamp", [], Type::String, |args| {
            Ok(stamp(args.environment.applying.then(Timestamp::now)))
        }),
        Function::new("plantimestamp", [], Type::String, |args| {
            Ok(stamp(args.environment.plan_time))
        })
        .may_return_null(),
    ]
}

fn moment(args: &Args<'_>, position: usize, reading: Reading) -> FunctionResult<Moment> {
    let text = args.text(position)?;
    Moment::parse(text, reading)
        .map_err(|error| FunctionError::at(position, format!("{text:?} {error}")))
}

fn stamp(time: Option<Timestamp>) -> Value {
    time.map_or(Value::unknown(Type::String), |time| format!("{time:.0}").into())
}

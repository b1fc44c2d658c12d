//! Functions on sets.

use std::collections::HashSet;

use super::{Args, Function, FunctionError, FunctionResult, Param};
use crate::value::{Known, Refinement, Type, Value, unify};

/// Bounds the memory of one product: its combinations times the size of each.
const MAX_PRODUCT_VALUES: usize = 4_000_000;

pub fn functions() -> Vec<Function> {
    let set = |name| Param::new(name, Type::set(Type::Dynamic));
    vec![
        Function::generic("setunion", [set("first_set")], common_type, |args| {
            args.sequence(operands(args)?.iter().flat_map(Value::children).cloned())
        })
        .variadic(set("other_sets")),
        Function::generic("setintersection", [set("first_set")], common_type, |args| {
            filter_first(args, true)
        })
        .variadic(set("other_sets")),
        Function::generic("setsubtract", [set("a"), set("b")], common_type, |args| {
            filter_first(args, false)
        }),
        Function::generic("setproduct", [], product_type, product)
            .variadic(Param::any("sets").sees_unknown().sees_marks()),
    ]
}

/// `[]` has no say in the type.
fn common_type(args: &Args<'_>) -> FunctionResult<Type> {
    let untyped = Value::set(Type::Dynamic, []);
    let types: Vec<_> = args.values.iter().filter(|set| **set != untyped).map(Value::ty).collect();
    if types.is_empty() { Ok(untyped.ty()) } else { unify(&types).ok_or_else(mixed_sets) }
}

fn mixed_sets() -> FunctionError {
    FunctionError::new("the elements of the sets have no type in common")
}

/// The arguments as sets of one type.
fn operands(args: &Args<'_>) -> FunctionResult<Vec<Value>> {
    let convert = |(position, set): (usize, &Value)| {
        set.convert(&args.result_type).map_err(|error| FunctionError::at(position, error))
    };
    let sets: Vec<_> =
        args.values.iter().enumerate().map(convert).collect::<FunctionResult<_>>()?;
    // Untyped nulls beside collections leave the common type undecided, and each set as it was.
    if sets.windows(2).any(|pair| pair[0].ty() != pair[1].ty()) {
        return Err(mixed_sets());
    }
    Ok(sets)
}

/// The elements of the first set that every other one has, or that every other one lacks.
fn filter_first(args: &Args<'_>, shared: bool) -> FunctionResult {
    if !args.values.iter().all(Value::is_wholly_known) {
        return Ok(args.unknown());
    }
    let sets = operands(args)?;
    let mut kept: Vec<_> = sets.iter().take(1).flat_map(Value::children).collect();
    for other in sets.iter().skip(1) {
        let members: HashSet<_> = other.children().map(Known).collect();
        kept.retain(|item| members.contains(&Known(item)) == shared);
    }
    args.sequence(kept.into_iter().cloned())
}

/// One set among the arguments makes the result a set.
fn product_type(args: &Args<'_>) -> FunctionResult<Type> {
    args.at_least(2)?;
    let types = args.types();
    let column = |(position, ty): (usize, &Type)| match ty {
        Type::List(element) | Type::Set(element) => Ok(Type::clone(element)),
        Type::Tuple(members) if members.is_empty() => Ok(Type::Dynamic),
        Type::Tuple(members) => unify(members)
            .ok_or_else(|| FunctionError::at(position, "its elements have no type in common")),
        _ => Err(FunctionError::at(position, "a list, set or tuple is required")),
    };
    let row = Type::Tuple(types.iter().enumerate().map(column).collect::<FunctionResult<_>>()?);
    Ok(if types.iter().all(Type::is_ordered) { Type::list(row) } else { Type::set(row) })
}

fn product(args: &Args<'_>) -> FunctionResult {
    if args.values.iter().any(|value| !value.is_known() || !value.length().is_known()) {
        let unknown = Value::refined(args.result_type.clone(), product_bounds(args.values));
        return Ok(unknown.with_marks(args.marks()));
    }
    let sizes = args.values.iter().map(|value| value.items().map_or(0, <[_]>::len));
    let count = sizes.fold(1, usize::saturating_mul);
    if count.saturating_mul(args.values.len()) > MAX_PRODUCT_VALUES {
        let message = format!("the result is beyond the limit of {MAX_PRODUCT_VALUES} values");
        return Err(FunctionError::limit(message));
    }
    let mut rows = vec![Vec::with_capacity(args.values.len()); count];
    // How many rows in succession have the same item in this column.
    let mut run = count;
    let column_types = args.result_type.element().map(Type::members).unwrap_or_default();
    for (position, ty) in column_types.into_iter().enumerate().filter(|_| count > 0) {
        let column = args.items(position)?.iter().map(|item| item.convert(ty));
        let column = column.collect::<Result<Vec<_>, _>>()?;
        run /= column.len();
        for (rows, item) in rows.chunks_mut(run).zip(column.iter().cycle()) {
            rows.iter_mut().for_each(|row| row.push(item.clone()));
        }
    }
    Ok(args.sequence(rows.into_iter().map(Value::tuple))?.with_marks(args.marks()))
}

/// What OpenTofu says of the length of an unknown product: nothing, unless it is short.
fn product_bounds(factors: &[Value]) -> Refinement {
    let longest = |factor: &Value| match factor.ty() {
        Type::Tuple(members) => Some(members.len()),
        _ => factor.range().max_length,
    };
    let most = factors.iter().try_fold(1, |most, factor| {
        Some(most * longest(factor).filter(|length| *length <= 1024)?).filter(|most| *most <= 2048)
    });
    Refinement::default().with_length(most.unwrap_or(0).min(1), most)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::functions::Environment;

    #[test]
    fn a_product_that_would_exhaust_memory_is_refused_unless_a_factor_is_empty() {
        let environment = Environment::default();
        let product = environment.function("setproduct").unwrap();
        let mut factors = vec![Value::tuple((0..1000_i64).map(Value::from)); 10];
        let error = product.call(factors.clone(), &environment).unwrap_err();
        assert!(error.message.contains("limit of 4000000 values"), "{error:?}");
        factors.push(Value::tuple([]));
        assert_eq!(product.call(factors, &environment).unwrap().items(), Some(&[][..]));
    }
}

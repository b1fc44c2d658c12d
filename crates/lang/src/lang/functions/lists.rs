//! Functions that cut, join, filter and reorder sequences.

use std::collections::HashSet;
use std::ops::Range;

use super::{Args, Function, FunctionError, FunctionResult, Param};
use crate::value::{Known, Marks, Refinement, Type, Value, unify};

pub fn functions() -> Vec<Function> {
    let texts = || Type::list(Type::String);
    let list = |name| Param::new(name, Type::list(Type::Dynamic));
    let sequence = || Param::any("list").sees_marks();
    let first_type = |args: &Args<'_>| Ok(args.value(0)?.ty());
    vec![
        Function::generic(
            "chunklist",
            [list("list").sees_marks(), Param::number("size").sees_marks()],
            |args| Ok(Type::list(args.value(0)?.ty())),
            chunk_list,
        ),
        Function::new("compact", [Param::new("list", texts())], texts(), compact),
        Function::generic("concat", [], concat_type, concat)
            .variadic(Param::any("seqs").sees_marks()),
        Function::generic("distinct", [list("list")], first_type, distinct),
        Function::generic("element", [sequence(), Param::number("index")], element_type, element)
            .may_return_null(),
        Function::new("flatten", [sequence()], Type::Dynamic, flatten),
        Function::generic(
            "matchkeys",
            [list("values"), list("keys"), list("searchset")],
            |args| key_list_type(args).and(Ok(args.value(0)?.ty())),
            match_keys,
        ),
        Function::generic("reverse", [sequence()], reverse_type, |args| {
            args.sequence(args.items(0)?.iter().rev().cloned())
                .map(|reversed| reversed.with_marks(args.marks()))
        }),
        Function::generic(
            "slice",
            [sequence(), Param::number("start_index"), Param::number("end_index")],
            slice_type,
            slice,
        ),
        Function::new("sort", [Param::new("list", texts()).sees_unknown()], texts(), sort),
    ]
}

fn chunk_list(args: &Args<'_>) -> FunctionResult {
    let size = match args.count(1)? {
        0 => usize::MAX,
        size => size,
    };
    let ty = args.value(0)?.ty();
    let element = ty.element().unwrap_or(&Type::Dynamic);
    let chunks = args.items(0)?.chunks(size);
    let chunks = chunks.map(|chunk| Value::list(element.clone(), chunk.iter().cloned()));
    Ok(args.sequence(chunks)?.with_marks(args.marks()))
}

fn compact(args: &Args<'_>) -> FunctionResult {
    if !args.value(0)?.is_wholly_known() {
        return Ok(args.unknown());
    }
    let filled = |item: &&Value| item.as_str().is_some_and(|text| !text.is_empty());
    args.sequence(args.items(0)?.iter().filter(filled).cloned())
}

/// Lists with a type in common give a list, and anything else a tuple.
fn concat_type(args: &Args<'_>) -> FunctionResult<Type> {
    args.at_least(1)?;
    let types = args.types();
    if types.iter().all(|ty| matches!(ty, Type::List(_)))
        && let Some(common) = unify(&types)
    {
        return Ok(common);
    }
    let mut members = Vec::new();
    for (position, (ty, value)) in types.iter().zip(args.values).enumerate() {
        match ty {
            Type::Tuple(own) => members.extend_from_slice(own),
            Type::List(_) if value.is_known() => members.extend(value.children().map(Value::ty)),
            Type::List(_) => return Ok(Type::Dynamic),
            _ => return Err(not_ordered(position, ty)),
        }
    }
    Ok(Type::tuple(members))
}

fn concat(args: &Args<'_>) -> FunctionResult {
    let part_type = match &args.result_type {
        list @ Type::List(_) => list,
        _ => &Type::Dynamic,
    };
    let mut items = Vec::new();
    for (position, part) in args.values.iter().enumerate() {
        let part = part.convert(part_type).map_err(|error| FunctionError::at(position, error))?;
        items.extend(part.children().cloned());
    }
    Ok(args.sequence(items)?.with_marks(args.marks()))
}

fn distinct(args: &Args<'_>) -> FunctionResult {
    if !args.value(0)?.is_wholly_known() {
        return Ok(args.unknown());
    }
    let mut seen = HashSet::new();
    args.sequence(args.items(0)?.iter().filter(|item| seen.insert(Known(item))).cloned())
}

fn element_type(args: &Args<'_>) -> FunctionResult<Type> {
    match args.value(0)?.ty() {
        Type::List(element) => Ok(Type::clone(&element)),
        Type::Tuple(members) if args.value(1)?.is_known() => wrapping(&members, args).cloned(),
        Type::Tuple(_) => Ok(Type::Dynamic),
        other => Err(not_ordered(0, &other)),
    }
}

fn element(args: &Args<'_>) -> FunctionResult {
    Ok(wrapping(args.items(0)?, args)?.clone().with_marks(args.marks()))
}

/// The item at the index that the second argument gives, which wraps around at both ends.
fn wrapping<'a, T>(items: &'a [T], args: &Args<'_>) -> FunctionResult<&'a T> {
    let position = args.integer(1)?.checked_rem_euclid(items.len() as i64);
    position
        .and_then(|position| items.get(position as usize))
        .ok_or_else(|| FunctionError::at(0, "it is empty"))
}

#[derive(Default)]
struct Flattened {
    items: Vec<Value>,
    marks: Marks,
    /// Whether some part is, or may be, a sequence of unknown length.
    open: bool,
}

impl Flattened {
    fn add_all(&mut self, sequence: &Value) {
        self.marks |= sequence.marks();
        if !sequence.is_known() || !sequence.length().is_known() {
            self.open = true;
            return;
        }
        for item in sequence.children() {
            if item.ty().is_sequence() && !item.is_null() {
                self.add_all(item);
            } else {
                self.open |= *item == Value::DYNAMIC;
                self.items.push(item.clone());
            }
        }
    }
}

fn flatten(args: &Args<'_>) -> FunctionResult {
    // OpenTofu checks the type only once everything is known.
    if args.value(0)?.is_wholly_known() {
        args.items(0)?;
    }
    let mut flat = Flattened::default();
    flat.add_all(args.value(0)?);
    Ok(if flat.open { Value::DYNAMIC } else { Value::tuple(flat.items) }.with_marks(flat.marks))
}

fn key_list_type(args: &Args<'_>) -> FunctionResult<Type> {
    unify(&[args.value(1)?.ty(), args.value(2)?.ty()])
        .ok_or_else(|| FunctionError::at(2, "its elements and the keys have no type in common"))
}

fn match_keys(args: &Args<'_>) -> FunctionResult {
    let values = args.items(0)?;
    if values.len() != args.items(1)?.len() {
        return Err(FunctionError::at(1, "there must be as many keys as values"));
    }
    if args.items(2)?.is_empty() {
        return args.sequence([]);
    }
    if !args.value(0)?.is_wholly_known() || !args.value(1)?.is_wholly_known() {
        return Ok(args.unknown());
    }
    let ty = key_list_type(args)?;
    let (keys, wanted) = (args.value(1)?.convert(&ty)?, args.value(2)?.convert(&ty)?);
    let certain: HashSet<_> =
        wanted.children().take_while(|item| item.is_wholly_known()).map(Known).collect();
    let rest: Vec<_> = wanted.children().skip_while(|item| item.is_wholly_known()).collect();
    let mut matched = Vec::new();
    for (key, value) in keys.children().zip(values) {
        let answer = match certain.contains(&Known(key)) {
            true => Some(Some(true)),
            false => rest.iter().map(|item| item.equals(key)).find(|equal| *equal != Some(false)),
        };
        match answer {
            Some(Some(_)) => matched.push(value.clone()),
            // OpenTofu plans an empty list, not an unknown one, when a match cannot be told.
            Some(None) => return args.sequence([]),
            None => {}
        }
    }
    args.sequence(matched)
}

fn reverse_type(args: &Args<'_>) -> FunctionResult<Type> {
    match args.value(0)?.ty() {
        Type::Tuple(members) => Ok(Type::tuple(members.iter().rev().cloned())),
        Type::List(element) | Type::Set(element) => Ok(Type::List(element)),
        other => Err(not_ordered(0, &other)),
    }
}

fn slice_type(args: &Args<'_>) -> FunctionResult<Type> {
    match args.value(0)?.ty() {
        list @ Type::List(_) => slice_bounds(args).map(|_| list),
        Type::Tuple(members) => Ok(slice_bounds(args)?
            .and_then(|bounds| members.get(bounds))
            .map_or(Type::Dynamic, |part| Type::Tuple(part.into()))),
        other => Err(not_ordered(0, &other)),
    }
}

/// `None` while an index is unknown. What is known is checked all the same.
fn slice_bounds(args: &Args<'_>) -> FunctionResult<Option<Range<usize>>> {
    let length = args.value(0)?.length().as_number().and_then(|length| length.to_usize());
    let bound = |position| {
        if !args.value(position)?.is_known() {
            return Ok(None);
        }
        match (args.count(position)?, length) {
            (index, Some(length)) if index > length => {
                Err(FunctionError::at(position, format!("the list has only {length} elements")))
            }
            (index, _) => Ok(Some(index)),
        }
    };
    match bound(1)?.zip(bound(2)?) {
        Some((start, end)) if start > end => Err(FunctionError::at(1, "it is after the end")),
        bounds => Ok(bounds.map(|(start, end)| start..end)),
    }
}

fn slice(args: &Args<'_>) -> FunctionResult {
    let items = args.items(0)?;
    let part = slice_bounds(args)?.and_then(|bounds| items.get(bounds)).unwrap_or_default();
    Ok(args.sequence(part.iter().cloned())?.with_marks(args.marks()))
}

fn sort(args: &Args<'_>) -> FunctionResult {
    let list = args.value(0)?;
    if !list.is_wholly_known() {
        let refinement = Refinement { not_null: true, ..list.range() };
        return Ok(Value::refined(args.result_type.clone(), refinement));
    }
    let mut items = args.items(0)?.to_vec();
    if let Some(position) = items.iter().position(Value::is_null) {
        return Err(FunctionError::at(0, format!("element {position} is null")));
    }
    items.sort_unstable_by(|a, b| a.as_str().cmp(&b.as_str()));
    args.sequence(items)
}

fn not_ordered(position: usize, given: &Type) -> FunctionError {
    FunctionError::at(position, format!("a list or a tuple is required, but this is {given}"))
}

//! Functions on maps and objects.

use std::collections::BTreeMap;

use super::{Args, Function, FunctionError, FunctionResult, Param};
use crate::lang::Release;
use crate::value::{Fields, Name, Type, Value};

pub fn functions() -> Vec<Function> {
    let mapping = || Param::any("map").sees_marks();
    let groups = || Type::map(Type::list(Type::String));
    let names = Param::new("keys", Type::list(Type::String)).sees_marks();
    vec![
        Function::generic("keys", [mapping().sees_unknown()], keys_type, keys),
        Function::generic("values", [mapping()], values_type, |args| {
            Ok(args.sequence(args.fields(0)?.values().cloned())?.with_marks(args.marks()))
        }),
        Function::generic(
            "lookup",
            [mapping(), Param::string("key").sees_marks()],
            lookup_type,
            lookup,
        )
        .variadic(Param::any("default").sees_everything())
        .may_return_null(),
        Function::generic("merge", [], merge_type, merge)
            .variadic(Param::any("maps").nullable().sees_untyped().sees_marks()),
        Function::new("transpose", [Param::new("values", groups())], groups(), transpose),
        Function::generic("zipmap", [names, Param::any("values").sees_marks()], zip_type, zip),
    ]
}

fn values_type(args: &Args<'_>) -> FunctionResult<Type> {
    match args.value(0)?.ty() {
        Type::Map(element) => Ok(Type::List(element)),
        Type::Object(object) => Ok(Type::tuple(object.attributes.values().cloned())),
        other => Err(not_a_mapping(0, &other)),
    }
}

fn keys_type(args: &Args<'_>) -> FunctionResult<Type> {
    match args.value(0)?.ty() {
        Type::Map(_) => Ok(Type::list(Type::String)),
        Type::Object(object) => Ok(Type::tuple(object.attributes.keys().map(|_| Type::String))),
        other => Err(not_a_mapping(0, &other)),
    }
}

/// An object's type tells its keys, even when the object is unknown.
fn keys(args: &Args<'_>) -> FunctionResult {
    let (mapping, text) = (args.value(0)?, |key: &Name| Value::from(&**key));
    let keys = match (mapping.ty(), mapping.fields()) {
        (_, Some(fields)) => args.sequence(fields.keys().map(text))?,
        (Type::Object(object), _) => Value::tuple(object.attributes.keys().map(text)),
        _ => args.unknown(),
    };
    Ok(keys.with_marks(args.marks()))
}

fn lookup_type(args: &Args<'_>) -> FunctionResult<Type> {
    if args.values.len() > 3 {
        return Err(FunctionError::at(3, "too many arguments: it takes 2 or 3"));
    }
    let default = args.values.get(2);
    match (args.value(0)?.ty(), args.value(1)?.as_str()) {
        (Type::Map(element), _) => match default.map(|default| default.convert(&element)) {
            Some(Err(error)) => Err(FunctionError::at(2, error)),
            _ => Ok(Type::clone(&element)),
        },
        (Type::Object(_), None) => Ok(Type::Dynamic),
        (Type::Object(object), Some(key)) => {
            let found = object.attributes.get(key).cloned();
            found.or_else(|| default.map(Value::ty)).ok_or_else(|| absent(key))
        }
        (other, _) => Err(not_a_mapping(0, &other)),
    }
}

fn lookup(args: &Args<'_>) -> FunctionResult {
    let (mapping, key) = (args.value(0)?, args.text(1)?);
    let found = match (mapping.field(key), args.values.get(2)) {
        (Some(found), _) => found.clone(),
        (None, Some(default)) => default.convert(&args.result_type)?,
        (None, None) => return Err(absent(key)),
    };
    Ok(found.with_marks(mapping.marks() | args.value(1)?.marks()))
}

fn absent(key: &str) -> FunctionError {
    FunctionError::at(1, format!("there is no key {key:?}, and no default"))
}

/// Arguments of one type give that type, and any others an object.
fn merge_type(args: &Args<'_>) -> FunctionResult<Type> {
    let types = args.types();
    match types.iter().enumerate().find(|(_, ty)| !ty.is_mapping()) {
        Some((_, Type::Dynamic)) => return Ok(Type::Dynamic),
        Some((position, other)) => return Err(not_a_mapping(position, other)),
        None => {}
    }
    if let Some(first) = types.first().filter(|first| types.iter().all(|ty| ty == *first)) {
        return Ok(first.clone());
    }
    // Only an unknown result has a use for the attributes.
    if args.values.iter().all(Value::is_known) {
        return Ok(Type::Dynamic);
    }
    let mut attributes = BTreeMap::new();
    for value in args.values.iter().filter(|value| !value.is_null()) {
        match (value.ty(), value.fields()) {
            (Type::Object(object), _) => attributes.extend(object.attributes.clone()),
            (_, Some(fields)) => {
                attributes.extend(fields.iter().map(|(key, item)| (key.clone(), item.ty())));
            }
            _ => return Ok(Type::Dynamic),
        }
    }
    Ok(Type::object(attributes))
}

fn merge(args: &Args<'_>) -> FunctionResult {
    let given = || args.values.iter().enumerate().filter(|(_, value)| !value.is_null());
    let mut merged = Fields::new();
    for (position, value) in given() {
        if let Some(fields) = value.fields() {
            merged.extend(fields.iter().map(|(key, item)| (key.clone(), item.clone())));
            continue;
        }
        // After an untyped null OpenTofu takes anything whose keys are strings, such as `[]`.
        let wrong = || not_a_mapping(position, &value.ty());
        for (key, item) in value.entries().ok_or_else(wrong)? {
            merged.insert(key.as_str().ok_or_else(wrong)?.into(), item);
        }
    }
    let merged = args.mapping(merged)?;
    if given().next().is_none() && !merged.ty().conforms_to(&args.result_type) {
        let feature = "merging only null objects, without `{}` as another argument,";
        return Err(FunctionError::newer(feature, Release::OpenTofu1_13, args.environment));
    }
    Ok(given().fold(merged, |merged, (_, value)| merged.with_marks(value.marks())))
}

fn transpose(args: &Args<'_>) -> FunctionResult {
    if !args.value(0)?.is_wholly_known() {
        return Ok(args.unknown());
    }
    let copies = |(key, list): (&Name, &Value)| key.len().saturating_mul(list.children().count());
    super::fits(args.fields(0)?.iter().map(copies).fold(0, usize::saturating_add))?;
    let mut groups: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for (key, list) in args.fields(0)? {
        let null = || FunctionError::at(0, format!("the list at {key:?} is null or holds a null"));
        for item in list.items().ok_or_else(null)? {
            groups.entry(item.as_str().ok_or_else(null)?).or_default().push(Value::from(&**key));
        }
    }
    let lists = groups.into_iter().map(|(item, keys)| (item, Value::list(Type::String, keys)));
    Ok(Value::map(Type::list(Type::String), lists))
}

fn zip_type(args: &Args<'_>) -> FunctionResult<Type> {
    match args.value(1)?.ty() {
        Type::List(element) => Ok(Type::Map(element)),
        Type::Tuple(_) if !args.value(0)?.is_wholly_known() => Ok(Type::Dynamic),
        Type::Tuple(members) => Ok(Type::object(keyed(args, &members)?)),
        _ => Err(FunctionError::at(1, "a list or a tuple is required")),
    }
}

fn zip(args: &Args<'_>) -> FunctionResult {
    let keys = args.value(0)?;
    if !keys.is_wholly_known() {
        return Ok(args.unknown().with_marks(args.marks()));
    }
    Ok(args.mapping(keyed(args, args.items(1)?)?)?.with_marks(args.marks() | keys.deep_marks()))
}

/// Each item under the key at its position in the first argument. The last of equal keys wins.
fn keyed<T: Clone>(args: &Args<'_>, items: &[T]) -> FunctionResult<BTreeMap<Name, T>> {
    let keys = args.items(0)?;
    if keys.len() != items.len() {
        let (keys, items) = (keys.len(), items.len());
        return Err(FunctionError::new(format!("there are {keys} keys and {items} values")));
    }
    let pair = |(key, item): (&Value, &T)| Some((key.as_str()?.into(), item.clone()));
    let pairs = keys.iter().zip(items).map(pair).collect::<Option<_>>();
    pairs.ok_or_else(|| FunctionError::at(0, "a key is null"))
}

fn not_a_mapping(position: usize, given: &Type) -> FunctionError {
    FunctionError::at(position, format!("a map or an object is required, but this is {given}"))
}

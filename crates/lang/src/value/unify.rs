//! Finding one type that several others convert to.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::mem::discriminant;

use super::Type;
use super::convert::convertible;

/// The type that a conditional's arms, or a collection's elements, all take.
pub fn unify(types: &[Type]) -> Option<Type> {
    let mut distinct: Vec<&Type> = types.iter().collect();
    // Comparing neighbours is much cheaper than hashing, and mostly leaves one.
    distinct.dedup();
    if distinct.len() > 2 {
        let mut seen = HashSet::new();
        distinct.retain(|ty| seen.insert(*ty));
    }
    match distinct[..] {
        [] => None,
        [only] => Some(only.clone()),
        _ => by_structure(&distinct),
    }
}

fn by_structure(types: &[&Type]) -> Option<Type> {
    let decided: Vec<&Type> = types.iter().copied().filter(|ty| !ty.is_dynamic()).collect();
    let first = *decided.first()?;
    let all = |test: fn(&Type) -> bool| decided.iter().all(|ty| test(ty));
    let any = |test: fn(&Type) -> bool| decided.iter().any(|ty| test(ty));

    if !first.is_primitive() && decided.iter().all(|ty| discriminant(*ty) == discriminant(first)) {
        return if decided.len() < types.len() { Some(Type::Dynamic) } else { same_kind(types) };
    }
    let widened = if all(Type::is_mapping) {
        widen(types, Type::map)
    } else if all(Type::is_ordered) {
        widen(types, Type::list)
    } else if any(|ty| matches!(ty, Type::Object(_))) && any(|ty| matches!(ty, Type::Tuple(_))) {
        return None;
    } else {
        None
    };
    widened.or_else(|| by_preference(types))
}

/// Types that are all lists, all sets, all maps, all objects or all tuples.
fn same_kind(types: &[&Type]) -> Option<Type> {
    let first = *types.first()?;
    let column = |position: usize| {
        let members = types.iter().filter_map(|ty| ty.members().get(position).copied().cloned());
        unify(&members.collect::<Vec<_>>())
    };
    let fitting = |candidate: Type| accepts_all(&candidate, types).then_some(candidate);
    match first {
        Type::Object(object) if types.iter().all(|ty| same_layout(ty, first)) => {
            let attribute = |name| {
                unify(
                    &types.iter().filter_map(|ty| ty.attribute(name).cloned()).collect::<Vec<_>>(),
                )
            };
            let attributes =
                object.attributes.keys().map(|name| Some((name.clone(), attribute(name)?)));
            fitting(Type::object(attributes.collect::<Option<Vec<_>>>()?))
                .or_else(|| pooled(types, Type::map))
        }
        Type::Tuple(items) if types.iter().all(|ty| same_layout(ty, first)) => {
            fitting(Type::Tuple((0..items.len()).map(column).collect::<Option<_>>()?))
                .or_else(|| pooled(types, Type::list))
        }
        Type::Object(_) => pooled(types, Type::map),
        Type::Tuple(_) => pooled(types, Type::list),
        _ => fitting(first.with_element(column(0)?)),
    }
}

/// One collection of all the members of all the types.
fn pooled(types: &[&Type], collection: fn(Type) -> Type) -> Option<Type> {
    let members: Vec<Type> = types.iter().flat_map(|ty| ty.members()).cloned().collect();
    Some(collection(unify(&members)?)).filter(|candidate| accepts_all(candidate, types))
}

/// Objects among maps, or tuples among lists: first they become one such collection themselves.
fn widen(types: &[&Type], collection: fn(Type) -> Type) -> Option<Type> {
    let (structures, rest): (Vec<&Type>, Vec<&Type>) =
        types.iter().partition(|ty| matches!(ty, Type::Object(_) | Type::Tuple(_)));
    let widened = pooled(&structures, collection)?;
    let candidates: Vec<Type> = rest.into_iter().cloned().chain([widened]).collect();
    unify(&candidates).filter(|ty| ty.element().is_some())
}

/// The most general of the types themselves that all the others convert to.
fn by_preference(types: &[&Type]) -> Option<Type> {
    let mut remaining = types.to_vec();
    while !remaining.is_empty() {
        let unbeaten = |ty: &&Type| !remaining.iter().any(|other| preference(other, ty).is_lt());
        let candidate = remaining.remove(remaining.iter().position(unbeaten).unwrap_or(0));
        if accepts_all(candidate, types) {
            return Some(candidate.clone());
        }
    }
    None
}

/// `Less` when `a` is the better target. Most pairs have no order.
fn preference(a: &Type, b: &Type) -> Ordering {
    let generality = |ty: &Type| match ty {
        Type::String | Type::List(_) | Type::Map(_) => 0,
        Type::Set(_) => 2,
        _ => 1,
    };
    let same_family =
        [Type::is_primitive, Type::is_sequence, Type::is_mapping].iter().any(|is| is(a) && is(b));
    if a.is_dynamic() || b.is_dynamic() {
        a.is_dynamic().cmp(&b.is_dynamic())
    } else if same_layout(a, b) {
        let orders: Vec<_> =
            a.members().into_iter().zip(b.members()).map(|(a, b)| preference(a, b)).collect();
        orders.contains(&Ordering::Greater).cmp(&orders.contains(&Ordering::Less))
    } else if same_family {
        generality(a).cmp(&generality(b))
    } else {
        Ordering::Equal
    }
}

fn same_layout(a: &Type, b: &Type) -> bool {
    match (a, b) {
        (Type::Object(a), Type::Object(b)) => a.attributes.keys().eq(b.attributes.keys()),
        (Type::Tuple(a), Type::Tuple(b)) => a.len() == b.len(),
        _ => discriminant(a) == discriminant(b),
    }
}

fn accepts_all(target: &Type, types: &[&Type]) -> bool {
    types.iter().all(|ty| convertible(ty, target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_unify_as_opentofu_unifies_them() {
        use Type::{Bool, Dynamic, Number, String};
        let object = |name: &str, ty| Type::object([(name, ty)]);
        let table = [
            (vec![Number, String, Bool], Some(String)),
            (vec![Number, Bool], None),
            (vec![Number, Dynamic], Some(Number)),
            (vec![Type::list(Number), Dynamic], Some(Dynamic)),
            (vec![Type::tuple([Number]), Type::tuple([])], Some(Type::list(Number))),
            (vec![Type::tuple([String]), Type::set(String)], Some(Type::set(String))),
            (vec![Type::set(String), Type::list(String)], Some(Type::list(String))),
            (vec![object("a", Number), object("a", String)], Some(object("a", String))),
            (vec![object("a", Number), object("b", String)], Some(Type::map(String))),
            (vec![object("a", Number), Type::map(String)], Some(Type::map(String))),
            (vec![object("a", Number), Type::tuple([])], None),
        ];
        for (types, expected) in table {
            assert_eq!(unify(&types), expected, "{types:?}");
        }
    }
}

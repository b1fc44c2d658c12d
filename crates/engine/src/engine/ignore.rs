//! `ignore_changes`: the configuration, with the prior object's values in the ignored places.

use crate::module::blocks::IgnoreChanges;
use crate::provider::Block;
use crate::value::{Name, Path, Step, Type, Value};

/// With a schema the result is a configuration, which leaves read-only attributes null. Without
/// one, `target` is a planned object.
pub fn keep_prior(
    ignored: &IgnoreChanges,
    prior: &Value,
    target: &Value,
    schema: Option<&Block>,
) -> Value {
    match ignored {
        _ if prior.is_null() => target.clone(),
        IgnoreChanges::Nothing => target.clone(),
        IgnoreChanges::All => {
            schema.map_or_else(|| prior.clone(), |block| without_read_only(block, prior))
        }
        IgnoreChanges::Paths(paths) => {
            paths.iter().fold(target.clone(), |value, (path, _)| keep(prior, &value, path.steps()))
        }
    }
}

pub fn keep_paths(paths: &[Path], prior: &Value, target: &Value) -> Value {
    if prior.is_null() {
        return target.clone();
    }
    paths.iter().fold(target.clone(), |value, path| keep(prior, &value, path.steps()))
}

pub fn covers(ignored: &IgnoreChanges, path: &Path) -> bool {
    match ignored {
        IgnoreChanges::Nothing => false,
        IgnoreChanges::All => true,
        IgnoreChanges::Paths(paths) => paths.iter().any(|(outer, _)| path.starts_with(outer)),
    }
}

fn without_read_only(block: &Block, value: &Value) -> Value {
    let paths = block.paths_where(value, &|attribute| attribute.computed && !attribute.optional);
    null_at(value, &Path::default(), &paths)
}

fn null_at(value: &Value, here: &Path, paths: &[Path]) -> Value {
    if paths.contains(here) {
        Value::null(value.ty())
    } else if paths.iter().any(|path| path.starts_with(here)) {
        value.map_children(|step, child| null_at(child, &here.join(step), paths))
    } else {
        value.clone()
    }
}

fn keep(prior: &Value, target: &Value, steps: &[Step]) -> Value {
    match (steps, target.ty()) {
        ([], _) => prior.clone(),
        ([Step::Attr(_), ..], Type::Map(_)) => target.clone(),
        ([Step::Key(key)], Type::Map(element)) => keep_key(prior, target, key, &element),
        // A key of anything but a map covers the whole value, as it does in OpenTofu.
        ([Step::Key(_)], _) => prior.clone(),
        ([first, rest @ ..], _) => match prior.child(first) {
            Some(inner) => target.map_children(|step, child| {
                if step.selects_same(first) { keep(inner, child, rest) } else { child.clone() }
            }),
            None => target.clone(),
        },
    }
}

/// An ignored key is also neither added nor removed.
fn keep_key(prior: &Value, target: &Value, key: &Name, element: &Type) -> Value {
    let mut fields = target.fields().cloned().unwrap_or_default();
    match prior.field(key) {
        Some(value) => fields.insert(key.clone(), value.clone()),
        None => fields.remove(key),
    };
    if !target.is_known() || (target.is_null() && fields.is_empty()) {
        return target.clone();
    }
    Value::collect_fields(&Type::map(element.clone()), fields)
        .map_or_else(|| target.clone(), |map| map.with_marks(target.marks()))
}

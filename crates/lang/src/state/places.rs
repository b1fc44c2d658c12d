//! The places in an object that hold a secret although nothing marks them as sensitive.

use std::collections::BTreeSet;

use crate::lang::SecretSet;
use crate::module::addr::{AttributePattern, InstanceAddr, KeyPattern, ProviderInstance};
use crate::value::{Data, Path, Step, Value};

/// `terraform_data` copies its `input` to its `output`, and the marks do not follow.
pub fn copied_paths(provider: &ProviderInstance, secret: &[Path]) -> Vec<Path> {
    if !provider.block.source.is_built_in() {
        return Vec::new();
    }
    let in_output = |path: &Path| {
        let below = path.steps().iter().skip(1).cloned();
        [Step::Attr("output".into())].into_iter().chain(below).collect()
    };
    let input = Path::attr("input");
    secret.iter().filter(|path| path.starts_with(&input)).map(in_output).collect()
}

/// The places that `patterns` name in `value`, which is the object at `addr`.
pub fn masked_paths(
    patterns: &[AttributePattern],
    addr: &InstanceAddr,
    value: &Value,
    secrets: &SecretSet,
) -> BTreeSet<Path> {
    let mut found = BTreeSet::new();
    for way in AttributePattern::ways(patterns, addr) {
        find_along(secrets, way, Path::default(), value, &mut found);
    }
    found
}

/// What it finds joins the `secrets`. A way into a set, or a name after a list, hides all of
/// that, and what it names in each element becomes a secret.
fn find_along(
    secrets: &SecretSet,
    way: &[KeyPattern],
    here: Path,
    value: &Value,
    found: &mut BTreeSet<Path>,
) {
    match way.split_first() {
        _ if value.is_null() => {}
        None => {
            secrets.add_all(value);
            found.insert(here);
        }
        Some((first, rest)) if has_no_place(first, value) => {
            let way = if first.is_name() { way } else { rest };
            for element in value.children() {
                find_along(secrets, way, Path::default(), element, &mut BTreeSet::new());
            }
            found.insert(here);
        }
        Some((first, rest)) => {
            for (step, member) in value.steps().into_iter().filter(|(step, _)| first.matches(step))
            {
                find_along(secrets, rest, here.join(step), member, found);
            }
        }
    }
}

fn has_no_place(key: &KeyPattern, value: &Value) -> bool {
    match value.data() {
        Data::Set(_) => true,
        Data::List(_) | Data::Tuple(_) => matches!(key, KeyPattern::Name(_)),
        _ => false,
    }
}

//! A stack's `ignore_drift` patterns, which act as `ignore_changes` on every object that they match.

use std::collections::BTreeSet;

use super::instance_context::InstanceContext;
use super::last_applied::unknown_places;
use super::plan::{Change, Config};
use super::{contract, ignore};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::{AttributePattern, InstanceAddr, KeyPattern, Mode};
use crate::module::blocks::IgnoreChanges;
use crate::provider::Block;
use crate::value::{Data, Name, Path, Step, Type, Value};

/// Attributes, and the computed ones in which providers merge them with their own defaults.
pub const MERGED: [(&str, &str); 3] =
    [("tags", "tags_all"), ("labels", "terraform_labels"), ("labels", "effective_labels")];

/// The patterns that match one object.
pub struct IgnoredDrift<'a> {
    patterns: Vec<&'a [KeyPattern]>,
    block: &'a Block,
}

impl<'a> IgnoredDrift<'a> {
    pub fn new(all: &'a [AttributePattern], addr: &InstanceAddr, block: &'a Block) -> Self {
        let matching = all.iter().filter(|pattern| pattern.address.matches(addr));
        Self { patterns: matching.map(|pattern| pattern.steps.as_slice()).collect(), block }
    }

    pub fn in_config(&self, prior: &Value, config: &Value) -> Value {
        if self.covers_all() {
            return ignore::keep_prior(&IgnoreChanges::All, prior, config, Some(self.block));
        }
        // What is left to the provider keeps its prior value anyway, and a part of it would be
        // taken for the whole.
        let is_left_to_provider = |path: &Path| {
            let name = path.steps().first().and_then(Step::name);
            name.is_some_and(|name| {
                self.block.attributes.get(name).is_some_and(|attribute| attribute.computed)
                    && config.field(name).is_some_and(Value::is_null)
            })
        };
        let mut paths = Vec::new();
        self.patterns
            .iter()
            .for_each(|steps| find(steps, Path::default(), [prior, config], &mut paths));
        paths.retain(|path| !is_left_to_provider(path));
        ignore::keep_paths(&paths, prior, config)
    }

    /// The old SDK may put its own defaults into ignored places, and any provider its default tags.
    pub fn in_plan(&self, prior: &Value, planned: &Value, legacy: bool) -> Value {
        if legacy && self.covers_all() {
            return ignore::keep_prior(&IgnoreChanges::All, prior, planned, None);
        }
        let mut paths = Vec::new();
        for steps in &self.patterns {
            if legacy {
                find(steps, Path::default(), [prior, planned], &mut paths);
            }
            for (own, merged) in MERGED {
                let is_named = steps.first().is_none_or(|first| {
                    [own, merged].iter().any(|name| first.matches(&Step::Attr((*name).into())))
                });
                let is_merged = self.block.attributes.get(merged).is_some_and(|it| it.computed);
                if let (true, Some(before), Some(after)) =
                    (is_named && is_merged, prior.field(merged), planned.field(merged))
                {
                    let rest = steps.get(1..).unwrap_or_default();
                    find(rest, Path::attr(merged), [before, after], &mut paths);
                }
            }
        }
        ignore::keep_paths(&paths, prior, planned)
    }

    fn covers_all(&self) -> bool {
        self.patterns.iter().any(|steps| steps.is_empty())
    }
}

/// The paths that `steps` match on either side. The elements of a set have none.
fn find(steps: &[KeyPattern], here: Path, sides: [&Value; 2], found: &mut Vec<Path>) {
    let Some((first, rest)) = steps.split_first() else { return found.push(here) };
    let containers = sides.into_iter().filter(|side| !matches!(side.data(), Data::Set(_)));
    let members: BTreeSet<_> = containers.flat_map(Value::steps).map(|(step, _)| step).collect();
    let absent = Value::NULL;
    for step in members.into_iter().filter(|step| first.matches(step)) {
        let inside = sides.map(|side| side.child(&step).unwrap_or(&absent));
        find(rest, here.join(step), inside, found);
    }
}

/// A warning for each argument that new inputs change, and that the patterns keep from the object.
pub fn ignored_changes(
    patterns: &[AttributePattern],
    subject: &InstanceContext<'_>,
    config: &Config,
) -> Diagnostics {
    let ignored = IgnoredDrift::new(patterns, &subject.addr.instance, &subject.kind.block);
    let Some(applied) = config.applied.as_ref().filter(|_| !ignored.patterns.is_empty()) else {
        return Diagnostics::default();
    };
    let old = applied.differences(&config.now, &unknown_places(&config.now)).put_into(&config.now);
    let effective = ignored.in_config(&old, &config.now);
    let is_ignored = |(name, value): &(&Name, &Value)| {
        effective.field(name).is_some_and(|it| !contract::is_alike(it, value))
    };
    let warning = |(name, _): (&Name, &Value)| {
        let warning = Diagnostic::warning(format!(
            "the change to `{name}` is ignored, since `ignore_drift` covers it"
        ));
        let span = subject.form().map(|form| form.locate(&Path::attr(name.clone())).clone());
        Diagnostic { span, ..warning }.about(subject.addr)
    };
    config.now.fields().into_iter().flatten().filter(is_ignored).map(warning).collect()
}

/// A warning for each pattern that matches objects, but no attribute that any of them could have.
pub fn idle_patterns(patterns: &[AttributePattern], changes: &[Change]) -> Diagnostics {
    let is_idle = |pattern: &&AttributePattern| {
        let mut matched = changes
            .iter()
            .filter(|it| {
                it.kind.mode == Mode::Managed && pattern.address.matches(&it.object.instance)
            })
            .peekable();
        matched.peek().is_some() && !matched.any(|it| can_have(&it.kind.block.ty, &pattern.steps))
    };
    let warning = |pattern| {
        Diagnostic::warning(format!("`{pattern}` in `ignore_drift` ignores nothing")).detail(
            "no object that it matches has such an attribute; a set can be ignored only whole",
        )
    };
    patterns.iter().filter(is_idle).map(warning).collect()
}

fn can_have(ty: &Type, steps: &[KeyPattern]) -> bool {
    let Some((first, rest)) = steps.split_first() else { return true };
    match (ty, first) {
        (Type::Dynamic, _) => true,
        (Type::Object(object), _) => object
            .attributes
            .iter()
            .any(|(name, ty)| first.matches(&Step::Attr(name.clone())) && can_have(ty, rest)),
        (Type::Map(element), KeyPattern::Any | KeyPattern::Name(_))
        | (Type::List(element), KeyPattern::Any | KeyPattern::Index(_)) => can_have(element, rest),
        (Type::Tuple(_), _) => (ty.members().into_iter().enumerate())
            .any(|(at, ty)| first.matches(&Step::Index(at)) && can_have(ty, rest)),
        _ => false,
    }
}

//! The secrets in a state, as far as it can tell without a schema.

use serde_json::Value as Json;

use super::{Attributes, Object, Output, State};
use crate::lang::SecretSet;
use crate::module::addr::{AttributePattern, InstanceAddr, KeyPattern};
use crate::value::{Path, Step, Type};

impl State {
    pub fn add_secrets_to(&self, known_secrets: &SecretSet) {
        self.versions().for_each(|(_, object)| object.add_secrets_to(known_secrets));
        self.outputs.values().for_each(|output| output.add_secrets_to(known_secrets));
    }

    pub fn add_masked_to(&self, known_secrets: &SecretSet, patterns: &[AttributePattern]) {
        self.versions()
            .for_each(|(addr, object)| object.add_masked_to(known_secrets, patterns, addr));
    }

    /// Gives its outputs the hidden marks that those of `other`, a version of it, have.
    pub fn hide_outputs_like(&mut self, other: &Self) {
        for (name, output) in &mut self.outputs {
            let hidden = other.outputs.get(name).map(|it| it.value.hidden_paths());
            output.value = output.value.with_hidden_paths(hidden.iter().flatten());
        }
    }

    /// The objects, and what open intents were to make of them.
    fn versions(&self) -> impl Iterator<Item = (&InstanceAddr, &Object)> {
        let stored = self.objects.iter().map(|(addr, object)| (&addr.instance, &**object));
        let intents = self.intents.values();
        stored.chain(intents.filter_map(|it| Some((&it.object.instance, it.planned.as_deref()?))))
    }
}

impl Output {
    pub fn add_secrets_to(&self, known_secrets: &SecretSet) {
        if self.sensitive {
            known_secrets.add_all(&self.value);
        }
        known_secrets.add_marked(&self.value);
    }
}

impl Object {
    pub fn add_secrets_to(&self, known_secrets: &SecretSet) {
        // Format 1 has another state's secrets in `also_hidden`. The rest of that is a precaution.
        let is_remote_output = |path: &&Path| {
            self.provider.block.source.is_built_in()
                && path.steps().len() >= 2
                && path.starts_with(&Path::attr("outputs"))
        };
        let remote = self.also_hidden.iter().filter(is_remote_output);
        let paths = Vec::from_iter(
            self.sensitive.iter().chain(&self.hidden).chain(remote).map(Path::steps),
        );
        self.add_parts_to(known_secrets, &paths);
        self.import_secrets.iter().for_each(|secret| known_secrets.add(secret));
    }

    /// Counts the attributes that `patterns` name among the secrets, so that their copies are hidden too.
    pub fn add_masked_to(
        &self,
        known_secrets: &SecretSet,
        patterns: &[AttributePattern],
        addr: &InstanceAddr,
    ) {
        self.add_parts_to(known_secrets, &AttributePattern::ways(patterns, addr));
    }

    /// Adds what lies at the end of each of the `ways`.
    fn add_parts_to(&self, known_secrets: &SecretSet, ways: &[&[impl WayStep]]) {
        if !ways.is_empty()
            && let Attributes::Json(text) = &self.attributes
            && let Ok(json) = serde_json::from_str(text)
        {
            ways.iter().for_each(|way| add_along(known_secrets, &json, way));
        }
    }
}

/// One step of a way.
trait WayStep {
    fn selects(&self, step: &Step) -> bool;
    fn is_name(&self) -> bool;
}

impl WayStep for Step {
    fn selects(&self, step: &Step) -> bool {
        self.selects_same(step)
    }

    fn is_name(&self) -> bool {
        self.name().is_some()
    }
}

impl WayStep for KeyPattern {
    fn selects(&self, step: &Step) -> bool {
        self.is_wildcard() || self.matches(step)
    }

    fn is_name(&self) -> bool {
        KeyPattern::is_name(self)
    }
}

fn add_along(known_secrets: &SecretSet, json: &Json, way: &[impl WayStep]) {
    let inside = |step: Step, member: &Json| match way.split_first() {
        None => add_along(known_secrets, member, way),
        Some((first, rest)) if first.selects(&step) => add_along(known_secrets, member, rest),
        Some(_) => {}
    };
    match json {
        Json::String(text) if way.is_empty() => known_secrets.add(text),
        Json::Number(number) if way.is_empty() => known_secrets.add(&number.to_string()),
        // A name that follows a set or a list is meant for each element.
        Json::Array(items) if way.first().is_some_and(WayStep::is_name) => {
            items.iter().for_each(|item| add_along(known_secrets, item, way));
        }
        Json::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| inside(Step::Index(index), item));
        }
        // A value of dynamic type is stored beside its type.
        Json::Object(fields)
            if fields.len() == 2
                && fields.contains_key("value")
                && fields.get("type").is_some_and(|ty| Type::from_json(ty).is_ok()) =>
        {
            add_along(known_secrets, &json["value"], way);
        }
        Json::Object(fields) => {
            fields.iter().for_each(|(name, field)| inside(Step::Key(name.as_str().into()), field));
        }
        _ => {}
    }
}

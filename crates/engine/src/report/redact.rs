//! What the daemon hides although it has no mark: copies of secrets, and what a stack's `mask` names.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::secrets::hide;
use super::stored::{object_attributes, output_value};
use crate::engine::Plan;
use crate::lang::{HIDDEN, SecretSet};
use crate::module::addr::{AttributePattern, InstanceAddr, KeyPattern};
use crate::module::blocks::ImportBy;
use crate::state::{Attributes, Object, Output, masked_paths};
use crate::value::{Marks, Path, Step, Type, Value};

#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    pub secrets: &'a SecretSet,
    pub patterns: &'a [AttributePattern],
}

impl Redactor<'_> {
    /// A copy with more marks. It is only for showing: an apply would store them.
    pub fn plan(&self, plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        let changes = plan.changes.iter_mut();
        let changes = changes.map(|it| (&it.object.instance, vec![&mut it.before, &mut it.after]));
        let drift = plan.drift.iter_mut();
        let drift = drift.map(|it| (&it.instance, vec![&mut it.stored, &mut it.actual]));
        let readings = plan.readings.iter_mut().map(|it| {
            (&it.instance, Vec::from_iter([&mut it.value].into_iter().chain(&mut it.earlier)))
        });
        let mut objects: Vec<_> = changes.chain(drift).chain(readings).collect();
        for (addr, versions) in &mut objects {
            mark(versions, |value| masked_paths(self.patterns, addr, value, self.secrets));
        }
        let copies = |value: &Value| self.secrets.copies_in(value);
        objects.iter_mut().for_each(|(_, versions)| mark(versions, copies));
        plan.variables.values_mut().for_each(|value| mark(&mut [value], copies));
        for output in &mut plan.outputs {
            let has_secret =
                |side: &Value| side.deep_marks().is_hidden() || !copies(side).is_empty();
            if has_secret(&output.before) || has_secret(&output.after) {
                (output.was_sensitive, output.sensitive) = (true, true);
            }
        }
        for change in &mut plan.changes {
            if let Some(ImportBy::Id(by) | ImportBy::Identity(by)) = &mut change.imported {
                mark(&mut [&mut *by], copies);
                *by = hide(by).unmarked_deep();
            }
        }
        plan.warnings = self.secrets.hide_in(plan.warnings);
        plan
    }

    /// The attributes as they are stored: one of dynamic type is an object of `value` and `type`.
    pub fn attributes(&self, addr: &InstanceAddr, object: &Object) -> Json {
        let (ways, mut masked) = (AttributePattern::ways(self.patterns, addr), Vec::new());
        if !ways.is_empty()
            && let Attributes::Json(text) = &object.attributes
            && let Ok(json) = serde_json::from_str(text)
        {
            ways.iter().for_each(|way| find_in_stored(way, Path::default(), &json, &mut masked));
        }
        let mut json = object_attributes(object, &masked);
        let attributes = json.as_object_mut().into_iter().flat_map(|fields| fields.values_mut());
        attributes.for_each(|attribute| self.hide_copies(attribute));
        json
    }

    pub fn output(&self, output: &Output) -> Json {
        let mut json = output_value(output);
        self.hide_copies(&mut json);
        json
    }

    fn hide_copies(&self, json: &mut Json) {
        let is_secret = match &*json {
            Json::String(text) => self.secrets.is_in(text),
            Json::Number(number) => self.secrets.is_in(&number.to_string()),
            Json::Object(fields) => fields.keys().any(|key| self.secrets.is_in(key)),
            _ => false,
        };
        match json {
            _ if is_secret => *json = HIDDEN.into(),
            Json::Array(items) => items.iter_mut().for_each(|item| self.hide_copies(item)),
            Json::Object(fields) => fields.values_mut().for_each(|field| self.hide_copies(field)),
            _ => {}
        }
    }
}

/// What is hidden or found in one version becomes sensitive in all.
fn mark(versions: &mut [&mut Value], find: impl Fn(&Value) -> BTreeSet<Path>) {
    let places =
        versions.iter().flat_map(|value| find(value).into_iter().chain(value.hidden_paths()));
    let places = Vec::from_iter(BTreeSet::from_iter(places));
    for value in versions {
        **value = value.without_marks(Marks::HIDDEN).with_sensitive_paths(&places);
    }
}

/// Without a schema a set looks like a list, so a way that does not fit a list ends there.
fn find_in_stored(way: &[KeyPattern], here: Path, json: &Json, found: &mut Vec<Path>) {
    let Some((first, rest)) = way.split_first() else { return found.push(here) };
    let members: Vec<_> = match json {
        Json::Array(_) if matches!(first, KeyPattern::Name(_)) => return found.push(here),
        Json::Array(items) => (0..).map(Step::Index).zip(items).collect(),
        Json::Object(fields) => {
            if fields.len() == 2
                && fields.get("type").is_some_and(|ty| Type::from_json(ty).is_ok())
                && let Some(wrapped) = fields.get("value")
            {
                find_in_stored(way, here.clone(), wrapped, found);
            }
            fields.iter().map(|(name, field)| (Step::Attr(name.as_str().into()), field)).collect()
        }
        _ => Vec::new(),
    };
    for (step, member) in members.into_iter().filter(|(step, _)| first.matches(step)) {
        find_in_stored(rest, here.join(step), member, found);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::plan::Action;
    use crate::report::fixture::{drifted, object, output, plan_of};
    use crate::report::{Secrets, drift, json, outline};

    #[test]
    fn what_a_way_names_in_the_elements_of_a_set_becomes_a_secret() {
        let element = |text: &str| Value::object([("name", "plain".into()), ("key", text.into())]);
        let set = Value::set(element("").ty(), ["first", "second"].map(element));
        let planned = Value::object([("rule", set)]);
        let rule = ["first", "second"].map(|key| json!({"name": "plain", "key": key}));
        let (addr, stored) = ("thing.a".parse().unwrap(), object(&json!({ "rule": rule })));
        for text in ["thing.a.rule.key", "thing.a.rule[*].key", "thing.a.rule.*.key"] {
            let patterns: [AttributePattern; 1] = [text.parse().unwrap()];
            let (of_plan, of_state) = (SecretSet::default(), SecretSet::default());
            let found = masked_paths(&patterns, &addr, &planned, &of_plan);
            assert_eq!(Vec::from_iter(found), [Path::attr("rule")]);
            stored.add_masked_to(&of_state, &patterns, &addr);
            for known_secrets in [of_plan, of_state] {
                assert_eq!(
                    known_secrets.hide("first second plain"),
                    format!("{HIDDEN} {HIDDEN} plain"),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn copies_and_masked_attributes_are_hidden_in_every_version_and_nothing_else_is() {
        let version = |n: u8| {
            let tags =
                json!({"key": format!("masked-{n}"), "short": format!("q{n}"), "open": "plain"});
            json!({"name": format!("is hunter2 no. {n}"), "zones": ["hunter2", "a"], "tags": tags})
        };
        let mut plan = drifted(version(1), plan_of(Action::Update, version(2), version(3)));
        plan.outputs = vec![output("copy", Value::NULL, "a masked-3".into())];
        let secrets = SecretSet::default();
        secrets.add("hunter2");
        let patterns = ["thing.a.tags.key", "thing.*.tags.sh*"].map(|it| it.parse().unwrap());
        let redactor = Redactor { secrets: &secrets, patterns: &patterns };
        let shown = redactor.plan(&plan);
        let stored = redactor.attributes(&"thing.a".parse().unwrap(), &object(&version(4)));
        let whole = json(&shown, Secrets::Hidden).to_string();
        assert!(whole.contains("plain") && stored["tags"]["open"] == "plain");
        let drift = json!(drift(&shown)).to_string();
        for outlet in [whole, outline(&shown).text(), drift, stored.to_string()] {
            for secret in ["hunter2", "masked-", "q1", "q2", "q3", "q4"] {
                assert!(outlet.contains(HIDDEN) && !outlet.contains(secret), "{secret}: {outlet}");
            }
        }
    }
}

//! The modules as they are written, before any expansion.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value as Json, json};

use super::expressions::{Constants, Place};
use super::{put, values};
use crate::engine::Plan;
use crate::lang::{HIDDEN, SecretSet};
use crate::module::Module;
use crate::module::addr::{Mode, ProviderAddr, ResourceAddr};
use crate::module::blocks::{ModuleCall, Output, Repetition, ResourceBlock, Variable};
use crate::report::secrets::{Secrets, plain};
use crate::value::{Name, Type, Value};

struct Writer<'a> {
    plan: &'a Plan,
    constants: Constants<'a>,
    /// The other parts of the JSON plan.
    rest: &'a Json,
    /// The values that those have for the objects of each resource.
    objects: &'a HashMap<ResourceAddr, Vec<Json>>,
}

pub fn configuration(plan: &Plan, secrets: Secrets, constants: Constants<'_>, rest: &Json) -> Json {
    let objects = if matches!(constants, Constants::All) {
        HashMap::new()
    } else {
        values_at_constants(plan, secrets)
    };
    let writer = Writer { plan, constants, rest, objects: &objects };
    let mut json = json!({});
    json["root_module"] = writer.module(&plan.program.root);
    put(&mut json, "provider_config", writer.providers());
    json
}

/// For each version of each object, the attributes in which its block may have a constant.
fn values_at_constants(plan: &Plan, secrets: Secrets) -> HashMap<ResourceAddr, Vec<Json>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for (addr, .., value) in
        values::planned_objects(plan, secrets).chain(values::prior_objects(plan, secrets))
    {
        let block = addr.instance.block();
        let Some(node) = plan.program.resource(&block) else { continue };
        let is_written = |name: &Name| {
            node.form.arguments.get(name).is_some_and(|(expr, _)| expr.uses().traversals.is_empty())
                || node.form.nested.get(name).is_some_and(|it| !it.items.is_empty())
        };
        let written = value.fields().map(|fields| {
            Value::object(
                fields
                    .iter()
                    .filter(|(name, _)| is_written(name))
                    .map(|(name, it)| (name.clone(), it.clone())),
            )
        });
        all.entry(block).or_default().push(plain(&written.unwrap_or(value)));
    }
    all
}

/// Names stay whole, or a password such as `postgres` would garble the types that policies read.
pub fn hide_in_free_text(json: &mut Json, known: &SecretSet) {
    for (key, field) in json.as_object_mut().into_iter().flatten() {
        match (key.as_str(), field) {
            ("description" | "deprecated" | "source", Json::String(text)) => {
                *text = known.hide(text)
            }
            (_, other) => hide_in_free_text(other, known),
        }
    }
}

impl<'a> Writer<'a> {
    fn place(&self, shown: impl IntoIterator<Item = &'a Json>) -> Place<'a> {
        Place { constants: self.constants, shown: shown.into_iter().collect() }
    }

    /// A plan has the variables and outputs of the root module alone.
    fn place_of(&self, module: &Module, all: &'a Json, name: &str) -> Place<'a> {
        self.place(all[name].get("value").filter(|_| module.path.is_root()))
    }

    fn module(&self, module: &Module) -> Json {
        let declared = &module.declared;
        let mut resources: Vec<_> = declared.resources.values().collect();
        resources.sort_by_cached_key(|it| (it.addr.mode != Mode::Managed, it.addr.to_string()));
        let resources = resources.into_iter().filter_map(|it| self.resource(module, it));
        let variables =
            declared.variables.values().map(|it| (&*it.name, self.variable(module, it)));
        let outputs = declared.outputs.values().map(|it| (&*it.name, self.output(module, it)));
        let calls = declared.calls.values().map(|it| (&*it.name, self.call(module, it)));
        let mut json = json!({});
        put(&mut json, "resources", Json::from_iter(resources));
        put(&mut json, "variables", Json::from_iter(variables));
        put(&mut json, "outputs", Json::from_iter(outputs));
        put(&mut json, "module_calls", Json::from_iter(calls));
        json
    }

    fn resource(&self, module: &Module, block: &ResourceBlock) -> Option<Json> {
        let addr = ResourceAddr { module: module.path.clone(), resource: block.addr.clone() };
        let node = self.plan.program.resource(&addr)?;
        let mut json = json!({
            "address": block.addr.to_string(),
            "mode": block.addr.mode.as_str(),
            "type": block.addr.kind,
            "name": block.addr.name,
            "provider_config_key": self.provider_key(&node.provider.addr),
            "schema_version": node.kind.version,
        });
        let place = self.place(self.objects.get(&addr).into_iter().flatten());
        put(
            &mut json,
            "expressions",
            place.body(block.body.clone(), &block.span, &node.kind.block),
        );
        let provisioners = block.provisioners.iter().map(|provisioner| {
            json!({ "type": provisioner.kind.name(), "expressions": self.place([]).arguments(&provisioner.body) })
        });
        put(&mut json, "provisioners", Json::from_iter(provisioners));
        put(&mut json, "depends_on", place.depends_on(&block.depends_on));
        self.put_repetition(&mut json, &block.repetition);
        Some(json)
    }

    fn call(&self, module: &Module, call: &ModuleCall) -> Json {
        let (mut json, place) = (json!({}), self.place([]));
        let source = call.source.as_ref().and_then(|expr| expr.literal_text());
        let is_shown =
            |source| matches!(self.constants, Constants::All) || has_no_credentials(source);
        put(&mut json, "source", source.map(|it| if is_shown(it) { it } else { HIDDEN }));
        put(
            &mut json,
            "version_constraint",
            call.version.as_ref().and_then(|it| it.literal_text()),
        );
        let child = module.children.get(&call.name);
        let arguments = call.arguments.iter().map(|(name, it)| {
            let variable = child.and_then(|child| child.declared.variables.get(name));
            let is_secret = variable.is_none_or(|variable| !variable.marks.is_empty());
            (&**name, place.clone().secret_if(is_secret).expression(&it.value))
        });
        put(&mut json, "expressions", Json::from_iter(arguments));
        put(&mut json, "depends_on", place.depends_on(&call.depends_on));
        self.put_repetition(&mut json, &call.repetition);
        if let Some(child) = child {
            json["module"] = self.module(child);
        }
        json
    }

    fn put_repetition(&self, json: &mut Json, repetition: &Repetition) {
        let (key, expr) = match repetition {
            Repetition::Count(expr) => ("count_expression", expr),
            Repetition::ForEach(expr) => ("for_each_expression", expr),
            Repetition::Single | Repetition::Enabled(_) => return,
        };
        put(json, key, self.place([]).expression(expr));
    }

    fn variable(&self, module: &Module, variable: &Variable) -> Json {
        let mut json = json!({});
        match variable.resolve(None) {
            Ok(default) => {
                let place = self.place_of(module, &self.rest["variables"], &variable.name);
                json["default"] = place.secret_if(!variable.marks.is_empty()).value(&default);
            }
            Err(_) => json["required"] = true.into(),
        }
        let ty = Some(&variable.constraint.ty).filter(|ty| **ty != Type::Dynamic);
        put(&mut json, "type", ty.map(Type::to_json));
        put(&mut json, "description", variable.description.as_deref());
        put(&mut json, "deprecated", variable.deprecated.as_deref());
        put(&mut json, "sensitive", variable.marks.is_sensitive());
        put(&mut json, "ephemeral", variable.marks.is_ephemeral());
        json
    }

    fn output(&self, module: &Module, output: &Output) -> Json {
        let place = self.place_of(module, &self.rest["planned_values"]["outputs"], &output.name);
        let place = place.secret_if(output.sensitive || output.ephemeral);
        let mut json = json!({ "expression": place.expression(&output.value) });
        put(&mut json, "description", output.description.as_deref());
        put(&mut json, "deprecated", output.deprecated.as_deref());
        put(&mut json, "sensitive", output.sensitive);
        put(&mut json, "ephemeral", output.ephemeral);
        put(&mut json, "depends_on", place.depends_on(&output.depends_on));
        json
    }

    /// Each configuration that is written or used, under the module that has it.
    fn providers(&self) -> Json {
        let program = &self.plan.program;
        let entry = |addr: &ProviderAddr| {
            let module = program.root.descendant(&addr.module.0)?;
            let name = self.provider_name(addr);
            let mut json = json!({ "name": name, "full_name": addr.source });
            put(&mut json, "alias", addr.alias.as_deref());
            put(&mut json, "module_address", addr.module.to_string());
            let requirement = module.declared.requirements.get(&name);
            put(&mut json, "version_constraint", requirement.map(|it| it.version.in_full()));
            let mut blocks = module.declared.providers.values();
            let block = blocks.find(|it| it.name.local == name && it.name.alias == addr.alias);
            if let Some((block, schema)) = block.zip(program.schemas.get(&addr.source)) {
                let body = self.place([]).body(block.body.clone(), &block.span, &schema.config);
                put(&mut json, "expressions", body);
            }
            Some((self.provider_key(addr), json))
        };
        let required = program.root.declared.requirements.values().map(|it| ProviderAddr {
            module: Default::default(),
            source: it.source.clone(),
            alias: None,
        });
        required.chain(program.providers.keys().cloned()).filter_map(|addr| entry(&addr)).collect()
    }

    fn provider_name(&self, addr: &ProviderAddr) -> Name {
        let module = self.plan.program.root.descendant(&addr.module.0);
        let mut names = module.into_iter().flat_map(|module| {
            let declared = &module.declared;
            let written = declared.providers.keys().filter(|it| it.alias == addr.alias);
            let names = written.map(|it| &it.local).chain(declared.requirements.keys());
            names.filter(|name| {
                declared.requirements.get(*name).is_some_and(|it| it.source == addr.source)
            })
        });
        names.next().unwrap_or(&addr.source.name).clone()
    }

    fn provider_key(&self, addr: &ProviderAddr) -> String {
        let module =
            if addr.module.is_root() { String::new() } else { format!("{}:", addr.module) };
        let alias = addr.alias.as_ref().map(|alias| format!(".{alias}")).unwrap_or_default();
        format!("{module}{}{alias}", self.provider_name(addr))
    }
}

/// It has no login but the user `git`, and no query but a `ref` and a `depth`.
fn has_no_credentials(source: &str) -> bool {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^((git::)?(ssh://)?git@)?[^@?]*(\?((ref|depth)=[^&@]*&?)+)?$")
            .expect("the pattern is valid")
    });
    PLAIN.is_match(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_shown_unless_it_could_hold_a_credential() {
        for (source, is_shown) in [
            ("./network", true),
            ("example/vpc/aws", true),
            ("git@example.com:ops/a.git//b?ref=v1.2&depth=1", true),
            ("git::ssh://git@example.com/a?ref=main", true),
            ("git::https://me:hunter2@example.com/a", false),
            ("git::https://me:hunter?ref=2@example.com/a", false),
            ("hunter2@example.com:a", false),
            ("git@example.com:a?ref=main&sshkey=hunter2", false),
            ("https://example.com/a.zip?token=hunter2", false),
        ] {
            assert_eq!(has_no_credentials(source), is_shown, "{source}");
        }
    }
}

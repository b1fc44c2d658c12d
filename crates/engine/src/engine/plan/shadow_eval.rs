//! A second evaluation beside the plan's own, which shows what is [volatile](crate::engine::volatile).
//!
//! It calls no provider for an object, and its errors do not count: without a shadow evaluation, nothing is kept.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use super::Volatile;
use super::planner::Planner;
use crate::engine::form::DecodedBody;
use crate::engine::ignore;
use crate::engine::program::{Node, NodeKind, ProviderNode, ResourceNode};
use crate::engine::run::{Each, EvalScope, Frame};
use crate::engine::stored::StoredObject;
use crate::engine::volatile::{self, Kept};
use crate::lang::{Diagnostic, Span};
use crate::module::Reference;
use crate::module::addr::{InstanceAddr, InstanceKey, Mode, ProviderInstance};
use crate::state::Output;
use crate::value::{Fields, Name, Path, Step, Type, Value};

/// The shadow evaluations of a block's instances in one instance of its module.
pub struct ShadowInstances {
    frame: Arc<Frame>,
    instances: BTreeMap<Option<InstanceKey>, Each>,
}

impl Planner<'_> {
    /// Follows the plan's own evaluation of any node but a resource's.
    pub fn shadow_node(&self, node: &Node) {
        let Some(shadow) = &self.shadow else { return };
        if matches!(node.kind, NodeKind::Check(_)) || shadow.evaluate_node(node).is_err() {
            return;
        }
        if let NodeKind::Provider(provider) = &node.kind {
            self.steady_provider(provider, shadow.provider_configs(&provider.addr));
        }
    }

    pub fn shadows(&self, node: &ResourceNode, frame: &Frame) -> Option<ShadowInstances> {
        let frame = self
            .shadow
            .as_ref()?
            .frames(&node.addr.module)
            .iter()
            .find(|it| it.addr == frame.addr)?
            .clone();
        let instances =
            EvalScope::new(self.shadow.as_ref()?, &frame).expand(&node.block.repetition);
        let instances = instances.into_iter().flatten().map(|each| (each.key(), each)).collect();
        Some(ShadowInstances { frame, instances })
    }

    pub fn shadow_config(
        &self,
        node: &ResourceNode,
        shadows: &ShadowInstances,
        each: &Each,
    ) -> Option<Value> {
        let each = shadows.instances.get(&each.key()).unwrap_or(each);
        EvalScope::new(self.shadow.as_ref()?, &shadows.frame).with_each(each).fill(&node.form).ok()
    }

    /// What differs from the state is a real input, and must not hide behind a volatile value that
    /// is made from it. So the shadow evaluation takes it for unknown.
    pub fn shadow_values(
        &self,
        node: &ResourceNode,
        shadows: &ShadowInstances,
        values: &[(&InstanceAddr, Value)],
    ) {
        let shadow = |(addr, value): &(&InstanceAddr, Value)| {
            let stored = self.stored_value(node, addr);
            (
                addr.key.clone(),
                stored.map_or_else(|| value.clone(), |it| volatile::blurred(value, &it)),
            )
        };
        let (block, values) = (&node.block, values.iter().map(shadow).collect());
        let value = Each::assemble(&block.repetition, values, &node.kind.block.ty);
        shadows.frame.set(Reference::Resource(block.addr.clone()), value);
    }

    pub fn stored_value(&self, node: &ResourceNode, addr: &InstanceAddr) -> Option<Value> {
        self.state.objects.get(&addr.current())?.decode(&node.kind)
    }

    /// Warns of the volatile places in a configuration, and gives them if they are to be kept.
    pub fn volatile_places(
        &self,
        node: &ResourceNode,
        config: &Value,
        shadow: Option<&Value>,
    ) -> Vec<(Path, Value)> {
        let mut places = shadow.map(|shadow| volatile::places(config, shadow)).unwrap_or_default();
        // These are never stored, so there is nothing to differ from.
        let write_only = node.kind.block.paths_where(config, &|attribute| attribute.write_only);
        places.retain(|(path, _)| !write_only.iter().any(|outer| path.starts_with(outer)));
        let ignored = &node.block.lifecycle.ignore_changes;
        let shown = node.kind.block.mark_sensitive(config);
        for (path, _) in places.iter().filter(|(path, _)| !ignore::covers(ignored, path)) {
            self.warn(&node.addr, &shown, path, node.form.locate(path));
        }
        if self.options.volatile == Volatile::Keep { places } else { Vec::new() }
    }

    /// Gives the root outputs their stored values in volatile places.
    pub fn steady_outputs(&self) -> Fields {
        let mut outputs = self.run.outputs();
        let shadows = self.shadow.as_ref().map(|shadow| shadow.outputs()).unwrap_or_default();
        for (name, value) in &mut outputs {
            let declared = self.run.program.root.declared.outputs.get(name);
            let Some((shadow, declared)) = shadows.get(name).zip(declared) else { continue };
            let places = volatile::places(value, shadow);
            if !places.is_empty() {
                self.warn(&format!("output.{name}"), value, &Path::default(), &declared.span);
            }
            if let (Volatile::Keep, Some(stored)) =
                (self.options.volatile, self.state.outputs.get(name))
            {
                *value = Kept::from_prior(&places, &stored.value).put_into(value);
            }
        }
        outputs
    }

    /// No provider's configuration is stored. But the part of one that can make objects differ is a
    /// map of default tags or labels, and each object has a copy of that.
    fn steady_provider(&self, node: &ProviderNode, shadows: BTreeMap<ProviderInstance, Value>) {
        let Ok(form) = &node.form else { return };
        for (instance, config) in self.run.provider_configs(&node.addr) {
            let Some(shadow) = shadows.get(&instance) else { continue };
            let mut kept = Kept::default();
            for (path, _) in volatile::places(&config, shadow) {
                self.warn_of_provider(&instance, &config, &path, form);
                let inherited = match (self.options.volatile, path.steps().last()) {
                    (Volatile::Keep, Some(Step::Key(key))) => self.inherited(&instance, key),
                    _ => None,
                };
                let is_known = config.at(&path).is_some_and(Value::is_wholly_known);
                let fresh =
                    || self.pin_argument(&instance, &path, shadow.at(&path).filter(|_| !is_known)?);
                kept.0.extend(inherited.or_else(fresh).map(|value| (path.clone(), value)));
            }
            self.run.kept.lock().insert(instance, kept);
        }
    }

    /// Gives a volatile argument its value now, since an unattended plan uses no unknown provider.
    fn pin_argument(
        &self,
        provider: &ProviderInstance,
        path: &Path,
        fresh: &Value,
    ) -> Option<Value> {
        let mut earlier =
            self.options.unattended.as_ref()?.pinned.providers.get(provider).into_iter().flatten();
        let value = earlier.find(|(own, _)| own == path).map_or(fresh, |(_, it)| &it.value).clone();
        let pinned = (path.clone(), Output { value: value.clone(), sensitive: true });
        self.findings
            .lock()
            .unattended
            .pinned
            .providers
            .entry(provider.clone())
            .or_default()
            .push(pinned);
        Some(value)
    }

    /// What most of a provider's objects have under `key` in a computed map, such as `tags_all`,
    /// without having been given it themselves.
    fn inherited(&self, provider: &ProviderInstance, key: &Name) -> Option<Value> {
        let mut votes = BTreeMap::<String, usize>::new();
        let objects = self.state.objects.iter().filter(|(addr, object)| {
            object.provider == *provider && addr.instance.resource.mode == Mode::Managed
        });
        for (addr, object) in objects {
            let Some(node) = self.run.program.resource(&addr.instance.block()) else { continue };
            let Some(value) = object.decode(&node.kind) else { continue };
            let maps =
                node.kind.block.attributes.iter().filter(|(_, it)| matches!(it.ty, Type::Map(_)));
            let entries = maps.filter_map(|(name, attribute)| {
                Some((attribute.computed, value.field(name)?.field(key)?.as_str()?))
            });
            let (copies, own): (Vec<_>, Vec<_>) = entries.partition(|(computed, _)| *computed);
            for (_, text) in copies {
                // A refresh with another default moves the old one among the object's own tags.
                *votes.entry(text.to_owned()).or_default() += usize::from(own.is_empty());
            }
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(text, _)| text.into())
    }

    /// The marks are gone from a provider's configuration, so no key in it is named.
    fn warn_of_provider(
        &self,
        instance: &ProviderInstance,
        config: &Value,
        path: &Path,
        form: &DecodedBody,
    ) {
        let steps = path.steps().iter().take_while(|step| !matches!(step, Step::Key(_)));
        self.warn(instance, config, &steps.cloned().collect(), form.locate(path));
    }

    fn warn(&self, subject: &dyn Display, value: &Value, path: &Path, span: &Span) {
        // The keys of a secret are secret too.
        let mut secrets = value.path_marks().into_iter().map(|(secret, _)| secret);
        let shown = secrets.find(|secret| path.starts_with(secret));
        let name = match shown.as_ref().unwrap_or(path) {
            path if path.is_empty() => "the value".to_owned(),
            path => format!("`{path}`"),
        };
        let warning = Diagnostic::warning(format!("{name} depends on the time or on chance"));
        self.run.report(warning.at(span).about(subject).detail(
            "it gets a fresh value along with new inputs, and never starts a run by itself",
        ));
    }
}

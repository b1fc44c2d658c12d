//! The providers of one run. Each starts when it is first needed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{Done, Each, EvalScope, Failed, Frame, Phase, Run, all};
use crate::engine::form::DecodedBody;
use crate::engine::program::{ProviderKey, ProviderNode, ProviderUse};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Module;
use crate::module::addr::{InstanceKey, ProviderAddr, ProviderInstance};
use crate::module::blocks::Repetition;
use crate::provider::{Problem, Provider, Reply};
use crate::value::{Name, Path, Step, Type, Value};

pub struct Slot {
    form: Arc<DecodedBody>,
    config: Value,
    started: OnceCell<Done<Arc<dyn Provider>>>,
}

impl Run<'_> {
    pub(super) fn prepare_provider(&self, module: &Arc<Module>, node: &ProviderNode) -> Done {
        if self.phase == Phase::Validate && node.block.as_ref().is_none_or(|block| block.is_empty())
        {
            return Ok(());
        }
        let form = node.form.as_ref().map_err(|errors| self.fail(errors.clone()))?;
        let repetition = node
            .block
            .as_ref()
            .and_then(|block| block.for_each.clone())
            .map_or(Repetition::Single, Repetition::ForEach);
        // Only an empty block can be in a module that has no instance, or several.
        let frame = self
            .frames(&module.path)
            .first()
            .cloned()
            .unwrap_or_else(|| Frame::detached(module, Default::default()));
        let scope = EvalScope::new(self, &frame);
        let prepare = |each: Each| {
            let slot = Slot {
                form: form.clone(),
                config: scope.with_each(&each).fill(form)?.unmarked_deep(),
                started: OnceCell::new(),
            };
            self.providers.lock().insert(
                ProviderInstance { block: node.addr.clone(), key: each.key() },
                Arc::new(slot),
            );
            Ok(())
        };
        all(scope.expand(&repetition)?.into_iter().map(prepare)).map(drop)
    }

    pub fn provider_configs(&self, block: &ProviderAddr) -> BTreeMap<ProviderInstance, Value> {
        let providers = self.providers.lock();
        let own = providers.iter().filter(|(instance, _)| instance.block == *block);
        own.map(|(instance, slot)| (instance.clone(), slot.config.clone())).collect()
    }

    /// Whether the configuration of each of the block's instances is wholly known.
    pub fn knows_provider(&self, block: &ProviderAddr) -> bool {
        self.provider_configs(block).values().all(Value::is_wholly_known)
    }

    /// Whether its configuration is wholly known, with what stands in for volatile values.
    pub fn knows_instance(&self, instance: &ProviderInstance) -> bool {
        let Some(slot) = self.providers.lock().get(instance).cloned() else { return true };
        slot.config.is_wholly_known()
            || self
                .kept
                .lock()
                .get(instance)
                .is_some_and(|it| it.put_into(&slot.config).is_wholly_known())
    }

    /// The arguments of each started provider that say where it acts and as whom. Those that are
    /// looked up are left out, since such a token is new at every read.
    pub fn logins(&self) -> BTreeMap<ProviderInstance, Value> {
        self.logins_where(|slot| slot.started.initialized())
    }

    /// Also of those that have not started.
    pub fn all_logins(&self) -> BTreeMap<ProviderInstance, Value> {
        self.logins_where(|_| true)
    }

    fn logins_where(&self, counts: impl Fn(&Slot) -> bool) -> BTreeMap<ProviderInstance, Value> {
        let login = |instance: &ProviderInstance, slot: &Slot| {
            let looked_up = self.program.looked_up.get(&instance.block);
            let counts = |name: &Name| {
                !looked_up.is_some_and(|all| all.contains(name))
                    && !["tags", "labels", "annotations"].iter().any(|it| name.ends_with(it))
            };
            let arguments = slot.config.fields().into_iter().flatten().filter(|(it, _)| counts(it));
            Value::object(arguments.map(|(name, value)| (name.clone(), value.unknowns_as_null())))
        };
        let providers = self.providers.lock();
        let remote = providers.iter().filter(|(instance, slot)| {
            counts(slot) && !instance.block.source.keeps_nothing_remote()
        });
        remote.map(|(instance, slot)| (instance.clone(), login(instance, slot))).collect()
    }

    /// The blocks of the providers that were started with unknowns in their configuration.
    pub fn unknown_providers(&self) -> Vec<ProviderAddr> {
        let providers = self.providers.lock();
        let unknown = providers
            .iter()
            .filter(|(_, slot)| slot.started.initialized() && !slot.config.is_wholly_known());
        unknown.map(|(instance, _)| instance.block.clone()).collect()
    }

    /// Has the provider check its configuration, without acting on it.
    pub async fn validate_provider(&self, node: &ProviderNode) -> Done {
        let slot = self
            .providers
            .lock()
            .get(&ProviderInstance { block: node.addr.clone(), key: None })
            .cloned();
        let Some(slot) = slot else { return Ok(()) };
        let provider = self
            .context
            .providers
            .unconfigured(&node.addr.source)
            .await
            .map_err(|error| self.fail(error))?;
        self.answer(provider.validate_config(&slot.config).await, Some(&slot.form), &node.addr)
    }

    /// The only way to a configured provider.
    pub async fn provider(&self, instance: &ProviderInstance) -> Done<Arc<dyn Provider>> {
        let slot = self.providers.lock().get(instance).cloned().ok_or_else(|| {
            let error = Diagnostic::error(format!("there is no provider configuration {instance}"));
            self.fail(error.detail("a provider's instance must stay until the objects that it manages have been deleted"))
        })?;
        let start = || async {
            let kept = self.kept.lock().get(instance).cloned().unwrap_or_default();
            let config = kept.put_into(&slot.config).unmarked_deep();
            if self.needs_known_providers {
                self.check(unknown_arguments(&config, &slot.form, instance))?;
            }
            let reply = self.context.providers.configured(&instance.block.source, &config).await;
            self.answer(reply, Some(&slot.form), instance)
        };
        slot.started.get_or_init(start).await.clone()
    }

    /// Reports a provider's errors and warnings where they belong, and fails on an error.
    pub fn answer<T>(
        &self,
        reply: Reply<T>,
        form: Option<&DecodedBody>,
        subject: &dyn Display,
    ) -> Done<T> {
        self.check(place(reply.problems, form, subject))?;
        reply.value.ok_or(Failed)
    }
}

/// Providers take an unknown argument for an absent one, and fall back on their defaults.
fn unknown_arguments(
    config: &Value,
    form: &DecodedBody,
    provider: &ProviderInstance,
) -> Diagnostics {
    let mut arguments = BTreeSet::<Path>::new();
    config.walk(&mut Path::default(), &mut |path, value| {
        if !value.is_known() {
            // The marks are gone, so the key of a map may be a secret.
            let steps = path.steps().iter().take_while(|step| !matches!(step, Step::Key(_)));
            arguments.insert(steps.cloned().collect());
        }
        !value.is_wholly_known()
    });
    let refuse = |path: Path| {
        Diagnostic::error(format!("its argument `{path}` is not known, so it cannot be used"))
            .at(form.locate(&path))
            .about(provider)
            .detail(
                "without that value the provider could act in another account: create what the \
                 value comes from, or set it directly",
            )
    };
    arguments.into_iter().map(refuse).collect()
}

pub fn place(
    problems: Vec<Problem>,
    form: Option<&DecodedBody>,
    subject: &dyn Display,
) -> Diagnostics {
    let place = |Problem { diagnostic, attribute }| {
        Diagnostic { span: form.map(|form| form.locate(&attribute).clone()), ..diagnostic }
            .about(subject)
    };
    problems.into_iter().map(place).collect()
}

impl EvalScope<'_> {
    /// The provider instance that a resource instance in this scope uses.
    pub fn pick_provider(&self, used: &ProviderUse) -> Done<ProviderInstance> {
        let (scope, expr) = match &used.key {
            None => return Ok(used.without_key()),
            Some(ProviderKey::Own(expr)) => (*self, expr),
            Some(ProviderKey::Passed { expr, depth }) => {
                let mut callers = std::iter::successors(Some(*self), |scope| scope.caller());
                (callers.find(|scope| scope.frame.addr.0.len() < *depth).unwrap_or(*self), expr)
            }
        };
        let key = scope
            .evaluate(expr)?
            .convert(&Type::String)
            .ok()
            .filter(|key| key.marks().declared().is_empty());
        let invalid = || {
            self.run.fail(expr.error(
                "a provider's key must be a string that is known at plan and is not sensitive",
            ))
        };
        Ok(ProviderInstance {
            block: used.addr.clone(),
            key: Some(key.as_ref().and_then(InstanceKey::from_value).ok_or_else(invalid)?),
        })
    }
}

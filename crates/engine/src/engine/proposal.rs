//! Asking a provider to plan one object, which a plan does and its apply does again.

use super::ignored_drift::IgnoredDrift;
use super::instance_context::InstanceContext;
use super::plan::Action;
use super::program::ResourceNode;
use super::run::Done;
use super::volatile::Kept;
use super::{contract, ignore};
use crate::module::addr::AttributePattern;
use crate::provider::{PlanRequest, Planned, Remote};
use crate::value::{Path, PathError, Value};

pub struct Proposal {
    /// A replacement is always `DeleteThenCreate` here.
    pub action: Action,
    /// With the marks of the configuration and the schema.
    pub planned: Remote,
    pub replace_paths: Vec<Path>,
}

/// What an update leaves as it is, besides what the block's own `ignore_changes` names.
#[derive(Clone, Copy)]
pub struct Spared<'a> {
    pub drift: &'a [AttributePattern],
    pub volatile: &'a Kept,
}

impl InstanceContext<'_> {
    /// What it would take to get from `prior`, which may be null, to `config`.
    pub async fn propose(
        &self,
        node: &ResourceNode,
        prior: &Remote,
        config: &Value,
        spared: Spared<'_>,
        force_replace: bool,
    ) -> Done<Proposal> {
        let block = &self.kind.block;
        self.answer(self.provider.validate(self.kind, &config.unmarked_deep()).await)?;
        let ignored = &node.block.lifecycle.ignore_changes;
        let drift = IgnoredDrift::new(spared.drift, &self.addr.instance, block);
        let effective = drift.in_config(&prior.value, &spared.volatile.put_into(config));
        let effective = ignore::keep_prior(ignored, &prior.value, &effective, Some(block));
        let (before, wanted) = (prior.unmarked(), effective.unmarked_deep());

        let Planned { object: mut planned, requires_replace, legacy } =
            self.ask(&before, &wanted).await?;
        if legacy {
            // The old SDK may put its own defaults into ignored places.
            planned.value = ignore::keep_prior(ignored, &before.value, &planned.value, None);
            // It may also hash a kept value, which is a hash already.
            planned.value = spared.volatile.unchanged_from(&before.value).put_into(&planned.value);
        } else {
            self.hold_provider_to(
                "an invalid plan",
                contract::plan_faults(block, &before.value, &wanted, &planned.value),
            )?;
        }
        planned.value = drift.in_plan(&before.value, &planned.value, legacy);
        let replace_paths = self.forcing(requires_replace, &before.value, &planned.value)?;
        let mut action = match planned.value.same_as(&before.value) {
            _ if before.value.is_null() => Action::Create,
            _ if force_replace || !replace_paths.is_empty() => Action::DeleteThenCreate,
            true => Action::NoOp,
            false => Action::Update,
        };
        let mut marks = effective.path_marks();
        if action == Action::DeleteThenCreate {
            // The new object starts from nothing, so nothing is ignored.
            let nothing = Remote::new(self.null(), planned.private);
            planned = self.ask(&nothing, &config.unmarked_deep()).await?.object;
            marks.extend(config.path_marks());
        }
        planned.value = self.marked(&planned.value.with_path_marks(&marks));
        if action == Action::NoOp
            && planned.value.sensitive_paths() != prior.value.sensitive_paths()
        {
            action = Action::Update;
        }
        Ok(Proposal { action, planned, replace_paths })
    }

    async fn ask(&self, prior: &Remote, config: &Value) -> Done<Planned> {
        let proposed = contract::proposed_new(&self.kind.block, &prior.value, config);
        let planned = self.answer(
            self.provider.plan(self.kind, PlanRequest { prior, proposed: &proposed, config }).await,
        )?;
        let nothing =
            planned.object.value.fields().is_none().then(|| PathError::new("it planned no object"));
        self.hold_provider_to("an invalid plan", nothing.into_iter().collect())?;
        Ok(planned)
    }

    /// Providers name every attribute that would force a replacement, changed or not.
    fn forcing(&self, mut named: Vec<Path>, before: &Value, after: &Value) -> Done<Vec<Path>> {
        if before.is_null() {
            return Ok(Vec::new());
        }
        let write_only = self.kind.block.paths_where(after, &|attribute| attribute.write_only);
        named.sort();
        named.dedup();
        let nowhere = named
            .iter()
            .filter(|path| reach(before, path).is_none() && reach(after, path).is_none());
        let fault = |path: &Path| PathError {
            path: path.clone(),
            message: "this does not exist, so it cannot force a replacement".to_owned(),
        };
        self.hold_provider_to("an invalid plan", nowhere.map(fault).collect())?;
        let or_null = |value: &Value, path: &Path| reach(value, path).unwrap_or(Value::NULL);
        named.retain(|path| {
            write_only.contains(path) || !or_null(before, path).same_as(&or_null(after, path))
        });
        Ok(named)
    }

    /// Gives the bytes that the provider wants with the deletion.
    pub async fn propose_deletion(&self, prior: &Remote) -> Done<Vec<u8>> {
        let (null, prior) = (self.null(), prior.unmarked());
        let planned = self.answer(
            self.provider
                .plan(self.kind, PlanRequest { prior: &prior, proposed: &null, config: &null })
                .await,
        )?;
        let kept = (!planned.object.value.is_null())
            .then(|| PathError::new("it planned to keep an object that is to be deleted"));
        self.hold_provider_to("an invalid plan", kept.into_iter().collect())?;
        Ok(planned.object.private)
    }
}

/// The value at `path`. What lies inside an unknown is unknown.
fn reach(value: &Value, path: &Path) -> Option<Value> {
    path.steps()
        .iter()
        .try_fold(
            value,
            |value, step| if value.is_known() { value.child(step) } else { Some(value) },
        )
        .cloned()
}

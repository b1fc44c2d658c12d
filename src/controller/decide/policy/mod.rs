//! What the settings allow a plan to do. `docs/policies.md` says the same for people.

mod holds;
mod recreate;
#[cfg(test)]
mod tests;
mod windows;

use jiff::Timestamp;

pub use self::recreate::may_recreate;
use super::Context;
use crate::module::addr::AddressPattern;
use crate::settings::{ApplyMode, DriftMode, Settings, Stack, Window};
use crate::store::{Cause, Pause, Predecessor, RunId};

/// The settings of a stack that decisions depend on.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub apply: ApplyMode,
    pub drift: DriftMode,
    pub new: bool,
    /// Its state is a copy of a backend's, so every plan is only shown.
    pub is_watched: bool,
    /// It is written back to a backend that has no lock, so drift may be another program's apply.
    pub backend_lacks_lock: bool,
    pub windows: Vec<Window>,
    pub protect: Vec<AddressPattern>,
    pub recreate: Vec<AddressPattern>,
    pub follow: Vec<AddressPattern>,
    /// It has `approvals` or `approvers`.
    pub has_strict_approval: bool,
    /// Its applies get credentials that its plans do not.
    pub has_apply_credentials: bool,
    pub has_policy_command: bool,
    pub has_after_apply: bool,
    /// The glob whose settings its table starts from.
    pub inherits: Option<String>,
    /// The tables that depend on it.
    pub consumers: Vec<String>,
}

impl Policy {
    pub fn of(settings: &Settings, stack: &Stack) -> Self {
        Self {
            apply: stack.apply,
            drift: stack.drift,
            new: stack.new,
            is_watched: false,
            backend_lacks_lock: false,
            windows: stack.windows.clone(),
            protect: stack.protect.clone(),
            recreate: stack.recreate.clone(),
            follow: stack.follow.clone(),
            has_strict_approval: stack.approval.is_strict(),
            has_apply_credentials: stack.phases.differ(),
            has_policy_command: stack.policy_command.is_some(),
            has_after_apply: stack.after_apply.is_some(),
            inherits: stack.inherits.clone(),
            consumers: settings.consumers(stack).into_iter().map(Into::into).collect(),
        }
    }

    pub fn watching(&self) -> Self {
        Self { is_watched: true, apply: ApplyMode::Never, has_after_apply: false, ..self.clone() }
    }
}

/// What policy needs to know of a plan that is not empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// The changes that follow from new inputs, if there are any.
    pub inputs: Option<Part>,
    /// The changes that undo drift, if there are any.
    pub correction: Option<Part>,
    /// The stack has never held an object.
    pub first: bool,
    /// Where its backend was found to hold no state.
    pub empty_backend: Option<String>,
    /// A person has written the state, and no run has converged since.
    pub edited: bool,
    /// Its table has begun or ceased to inherit from a glob, and it has not been in sync since.
    pub inherits_changed: bool,
    /// The run that began to destroy it, if no run has converged since.
    pub destroyed_by: Option<RunId>,
    /// Set if the plan is that of a person's request.
    pub asked: Option<Asked>,
    /// It looks like a stack that has vanished.
    pub predecessor: Option<Predecessor>,
    /// The other folder that its state was made from.
    pub moved_from: Option<String>,
    /// An earlier plan of these same new inputs waits, or has just been approved.
    pub held_before: bool,
    /// A person has rejected a plan of these same inputs.
    pub rejected_before: bool,
    /// Objects to delete, replacements aside.
    pub deletes: usize,
    /// Objects to take out of the state and leave as they are, replacements aside.
    pub forgets: usize,
    /// Objects that exist.
    pub objects: usize,
    /// Protected objects to delete or replace.
    pub protected: Vec<String>,
    /// Protected objects to take out of the state.
    pub protected_forgotten: Vec<String>,
    /// Protected objects that have disappeared, and would be created again.
    pub protected_gone: Vec<String>,
    /// Other objects that have disappeared, and that `recreate` does not let come back.
    pub recreated: Vec<String>,
    /// The sources of changes that are neither new input nor drift, and that are not followed.
    pub sources: Vec<Cause>,
    /// Why what the plan has read may be false.
    pub doubts: Vec<Cause>,
    /// The database was restored, and no run has converged since.
    pub is_restored: bool,
    /// The working folder lacks what applies left there.
    pub has_lost_files: bool,
    /// Objects that a person has just adopted, and that the plan changes.
    pub adopted: Vec<String>,
    /// Objects that it changes, and whose drift a pull request would keep.
    pub being_kept: Vec<String>,
    /// All that the plan changes, if applies have failed to remove just that.
    pub stuck: Vec<String>,
    /// What `policy_command` says.
    pub command_result: PolicyCommandResult,
    pub pause: Option<Deferral>,
    /// Why a stack that it depends on is not ready.
    pub producers: Option<Cause>,
    /// A later read has yet to agree that objects are gone.
    pub unconfirmed: Option<Deferral>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Asked {
    /// Unless the stack is `in_sync`, the plan may do more than replace, or use an older commit.
    Replace { in_sync: bool },
    /// With the protected objects that it would drop from the state. Without a baseline, its
    /// outputs and moves come from inputs that nobody has let through.
    Refresh { has_baseline: bool, protected_gone: Vec<String> },
    /// With the stacks that depend on this one.
    Destroy { consumers: Vec<String> },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PolicyCommandResult {
    #[default]
    Pass,
    Hold(String),
    Deny(String),
}

/// Why nothing may be applied just now, approved or not.
#[derive(Clone, Debug, PartialEq)]
pub struct Deferral {
    pub cause: Cause,
    /// When to look again.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    /// The addresses that it deletes or replaces.
    pub destroys: Vec<String>,
    /// Those whose provisioners it runs.
    pub provisions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Apply,
    /// Wait for approval.
    Ask(Vec<Cause>),
    /// Change nothing and offer nothing.
    Show(Cause),
    /// Not even an approval lets it through.
    Deny(Cause),
    /// With any causes for which it needs approval as well. That may be given meanwhile.
    Defer(Deferral, Vec<Cause>),
}

impl From<Pause> for Deferral {
    fn from(pause: Pause) -> Self {
        Self { until: pause.until.map(|time| time.0), cause: Cause::Paused(pause) }
    }
}

pub fn evaluate(facts: &Facts, policy: &Policy, now: Timestamp) -> Decision {
    if policy.apply == ApplyMode::Never {
        return Decision::Show(if policy.is_watched { Cause::Watched } else { Cause::ApplyNever });
    }
    if facts.inputs.is_none() && facts.correction.is_some() && policy.drift == DriftMode::Report {
        return Decision::Show(Cause::DriftReported);
    }
    // Nobody who has just destroyed a stack wants to be asked whether to build it again.
    if let Some(pause) = facts.pause.as_ref().filter(|_| facts.destroyed_by.is_some()) {
        return Decision::Show(pause.cause.clone());
    }
    if let PolicyCommandResult::Deny(output) = &facts.command_result {
        return Decision::Deny(Cause::PolicyCommandDenies(output.clone()));
    }
    let ask = holds::causes(facts, policy);
    let takes_inputs = matches!(facts.asked, None | Some(Asked::Replace { .. }));
    let producers = facts.producers.clone().filter(|_| facts.inputs.is_some() && takes_inputs);
    let deferral = standstill(facts.pause.clone(), &policy.windows, now)
        .or(producers.map(|cause| Deferral { cause, until: None }))
        .or(facts.unconfirmed.clone());
    match deferral {
        Some(deferral) => Decision::Defer(deferral, ask),
        None if ask.is_empty() => Decision::Apply,
        None => Decision::Ask(ask),
    }
}

/// Whether [`evaluate`] would show the plan or ask about it, whatever the time.
pub fn holds_back(facts: &Facts, policy: &Policy) -> bool {
    policy.apply == ApplyMode::Never || !holds::causes(facts, policy).is_empty()
}

/// Why nothing at all may be changed just now.
pub(super) fn standstill_of(Context { snapshot, now, .. }: Context) -> Option<Deferral> {
    standstill(snapshot.stored.pause.clone().map(Deferral::from), &snapshot.policy.windows, now)
}

fn standstill(pause: Option<Deferral>, windows: &[Window], now: Timestamp) -> Option<Deferral> {
    let pause = pause.filter(|pause| pause.until.is_none_or(|end| end > now));
    pause.or_else(|| windows::closed(windows, now))
}

//! Why a plan needs approval.

use super::{Asked, Facts, Part, Policy, PolicyCommandResult, some_of};
use crate::settings::{ApplyMode, DriftMode};

const MANUAL: &str = "`apply` is `manual`";
const NO_BASELINE: &str =
    "the stack has no baseline, so check the plan's commit and what it writes to the state";

/// `None` if it needs none.
pub fn reason(facts: &Facts, policy: Policy) -> Option<String> {
    let protected = about(&facts.protected, "the plan deletes or replaces what is protected: {}");
    let mut holds = match &facts.asked {
        Some(Asked::Destroy { consumers }) => vec![
            Some("a destroy always needs approval".into()),
            protected,
            about(consumers, "other stacks depend on this one: {}"),
        ],
        Some(Asked::Refresh { has_baseline, protected_gone }) => vec![
            (!has_baseline).then(|| NO_BASELINE.into()),
            about(protected_gone, "what is protected has disappeared, and would be forgotten: {}"),
            (policy.apply == ApplyMode::Manual).then(|| MANUAL.into()),
        ],
        None | Some(Asked::Replace { .. }) => vec![
            (facts.asked == Some(Asked::Replace { in_sync: false })).then(|| {
                "the stack is not in sync, so check the plan's commit and all that it changes"
                    .into()
            }),
            about(
                &facts.stuck,
                "applying has not removed this difference, so it is not tried again unasked: {}",
            ),
            for_history(facts),
            about(&facts.adopted, "the plan changes what was just adopted, so check its id: {}"),
            protected,
            about(&facts.protected_forgotten, "the plan forgets what is protected: {}"),
            about(
                &facts.protected_gone,
                "what is protected has disappeared, and would come back empty: {}",
            ),
            for_most_of_the_stack(facts, policy),
            facts.inputs.as_ref().and_then(|part| for_inputs(part, facts, policy)),
            facts.correction.as_ref().and_then(|part| for_correction(part, policy)),
        ],
    };
    if let PolicyCommandResult::Hold(reason) = &facts.command_result {
        holds.push(Some(reason.clone()));
    }
    let reasons: Vec<_> = holds.into_iter().flatten().collect();
    if !reasons.is_empty() {
        return Some(reasons.join("; "));
    }
    // Deleting an object by hand turns its replacement into a harmless-looking create.
    (facts.held_before && facts.correction.is_some())
        .then(|| "these inputs were waiting before drift changed their plan".into())
}

fn for_most_of_the_stack(facts: &Facts, policy: Policy) -> Option<String> {
    let Facts { deletes, forgets, objects, .. } = *facts;
    let verb = match (deletes, forgets) {
        // The other modes ask about any deletion.
        (_, 0) if policy.apply != ApplyMode::Auto => return None,
        (_, 0) => "deletes",
        (0, _) => "forgets",
        _ => "deletes or forgets",
    };
    let lost = deletes + forgets;
    (lost * 2 > objects)
        .then(|| format!("the plan {verb} most of the stack: {lost} of {objects} objects"))
}

fn for_history(facts: &Facts) -> Option<String> {
    if let Some(predecessor) = &facts.predecessor {
        return Some(format!("{predecessor} and do not approve"));
    }
    if let Some(folder) = facts.moved_from.as_ref().filter(|_| facts.inputs.is_some()) {
        return Some(format!(
            "the stack's state is that of the folder `{folder}`, which had its name"
        ));
    }
    if let Some(run) = facts.destroyed_by {
        return Some(format!("the plan builds again what run {run} was to destroy"));
    }
    if facts.inherits_changed {
        return Some(
            "the settings that the stack inherits from a glob have changed; check its policy and \
             its variables"
                .into(),
        );
    }
    if facts.edited {
        return Some(
            "the state was written from outside; check that the plan undoes nothing, and creates \
             nothing twice"
                .into(),
        );
    }
    facts.rejected_before.then(|| "an earlier plan of these inputs was rejected".into())
}

fn for_inputs(part: &Part, facts: &Facts, policy: Policy) -> Option<String> {
    match policy.apply {
        ApplyMode::Safe if facts.first && !policy.new => {
            Some("the stack has no state yet, and is not set to `new`".into())
        }
        ApplyMode::Safe if !part.destroys.is_empty() => {
            Some(format!("the plan deletes or replaces {}", some_of(&part.destroys)))
        }
        ApplyMode::Auto | ApplyMode::Safe => None,
        ApplyMode::Manual | ApplyMode::Never => Some(MANUAL.into()),
    }
}

fn for_correction(part: &Part, policy: Policy) -> Option<String> {
    match policy.drift {
        DriftMode::Correct if policy.apply == ApplyMode::Auto || part.destroys.is_empty() => None,
        DriftMode::Correct => {
            Some(format!("undoing drift deletes or replaces {}", some_of(&part.destroys)))
        }
        DriftMode::Approve => Some("the plan undoes drift, and `drift` is `approve`".into()),
        DriftMode::Report => Some("the plan also undoes drift, and `drift` is `report`".into()),
    }
}

fn about(names: &[String], words: &str) -> Option<String> {
    (!names.is_empty()).then(|| words.replace("{}", &some_of(names)))
}

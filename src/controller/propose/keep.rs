//! Turns drift into a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use aplomb_runner::{KeepSpec, PatchReport};

use super::publish::Description;
use super::{Draft, Proposal, ProposalError, ProposalRequest, Refused, TIME_LIMIT, with_draft};
use crate::controller::Controller;
use crate::controller::scratch_run::{ScratchError, ScratchStack};
use crate::engine::keep::{Obstacle, Patch, Refusal};
use crate::engine::plan::Pinned;
use crate::module::addr::InstanceAddr;
use crate::report::{Claim, DriftKind, DriftedObject, Proof};
use crate::settings::Stack;
use crate::source::git::{Commit, FileChange};
use crate::store::{self, DriftFilter, DriftRecord, Page, StoreError, some_of};

/// Each leaves out the files or the objects that the one before has failed on.
const MAX_TRIES: usize = 4;

pub enum DriftChoice {
    /// Without any, all open drift.
    Objects(Vec<InstanceAddr>),
    Record(i64),
}

pub async fn keep(
    controller: &Arc<Controller>,
    request: ProposalRequest,
    choice: DriftChoice,
) -> Result<Proposal, ProposalError> {
    with_draft(controller, request, async move |draft| {
        let (store, records) = (&draft.own.controller.store, records(&draft.own, &choice).await?);
        if draft.request.only_patch {
            return Ok(find(&draft, &choice, &records).await?.1);
        }
        // Or a correction could undo the change while its patch is being found.
        let mut addresses = Vec::from_iter(records.iter().map(|it| it.address.clone()));
        if let DriftChoice::Objects(named) = &choice {
            addresses.extend(named.iter().map(ToString::to_string));
            addresses.extend(named.is_empty().then(|| store::proposals::ALL_OBJECTS.into()));
        }
        let ids = Vec::from_iter(records.iter().map(|it| it.id));
        let id = store::proposals::begin(
            store,
            draft.own.id,
            (&addresses, &ids),
            &draft.request.by,
            TIME_LIMIT,
        )
        .await?;
        let id = id.ok_or(ProposalError::AlreadyProposed)?;
        let proposed = propose(&draft, &choice, &records, id).await;
        if proposed.is_err() {
            store::proposals::abandon(store, id).await?;
        }
        store::requests::request_check(store, draft.own.id).await?;
        draft.own.controller.wake(&draft.request.stack);
        proposed
    })
    .await
}

async fn propose(
    draft: &Draft,
    choice: &DriftChoice,
    records: &[DriftRecord],
    id: i64,
) -> Result<Proposal, ProposalError> {
    let (commit, mut proposal) = find(draft, choice, records).await?;
    let line = |address: &String| {
        let by = records.iter().find(|it| it.address == *address).map(|it| it.attribution.phrase());
        format!("{address} {}", by.unwrap_or_default())
    };
    let description = Description {
        verb: "keep",
        summary: "This makes the configuration say what these objects were changed to outside aplomb. \
                  Their corrections are put off until it is merged or closed, for a day at most.",
        objects: proposal.addresses.iter().map(line).collect(),
    };
    let (branch, request) = draft.publish(&commit, &description, &mut proposal)?;
    store::proposals::publish(
        &draft.own.controller.store,
        id,
        &proposal.addresses,
        &branch,
        request.as_ref(),
    )
    .await?;
    Ok(proposal)
}

/// For an object, its open drift, else its unplanned change, else the drift that it last had.
async fn records(
    own: &ScratchStack,
    choice: &DriftChoice,
) -> Result<Vec<DriftRecord>, ProposalError> {
    let store = &own.controller.store;
    let any = || DriftFilter { stack: Some(own.id), resolved_too: true, ..DriftFilter::default() };
    let mut records = Vec::new();
    match choice {
        DriftChoice::Record(id) => {
            let found =
                store::drift::list(store, &DriftFilter { id: Some(*id), ..any() }, &Page::ALL)
                    .await?
                    .pop();
            records.push(found.ok_or_else(|| ProposalError::NoRecord(format!("the number {id}")))?);
        }
        DriftChoice::Objects(all) if all.is_empty() => {
            records = store::drift::list(store, &DriftFilter::open_in(own.id), &Page::ALL).await?
        }
        DriftChoice::Objects(all) => {
            for address in all {
                let filter = DriftFilter { address: Some(address.to_string()), ..any() };
                let newest =
                    store::drift::list(store, &filter, &Page { after: None, limit: 100 }).await?;
                records.extend(newest.into_iter().min_by_key(|it| {
                    (it.resolved_at.is_some(), it.detail.kind == DriftKind::Unplanned)
                }));
            }
        }
    }
    Ok(records)
}

/// The records, and the drift that no check has recorded yet.
fn objects(
    choice: &DriftChoice,
    records: &[DriftRecord],
    found: &[DriftedObject],
) -> Result<Vec<DriftedObject>, ProposalError> {
    let recorded = records.iter().filter_map(|DriftRecord { address, detail, .. }| {
        Some(DriftedObject {
            address: address.parse().ok()?,
            id: detail.id.clone(),
            kind: detail.kind,
            attributes: detail.attributes.clone(),
        })
    });
    let mut all = BTreeMap::from_iter(recorded.map(|it| (it.address.clone(), it)));
    if let DriftChoice::Objects(named) = choice {
        let wanted = found.iter().filter(|it| named.is_empty() || named.contains(&it.address));
        all.extend(wanted.map(|it| (it.address.clone(), it.clone())));
        if let Some(missing) = named.iter().find(|it| !all.contains_key(it)) {
            return Err(ProposalError::NoRecord(missing.to_string()));
        }
    }
    if all.is_empty() { Err(ProposalError::NoDrift) } else { Ok(all.into_values().collect()) }
}

async fn find(
    draft: &Draft,
    choice: &DriftChoice,
    records: &[DriftRecord],
) -> Result<(Commit, Proposal), ProposalError> {
    let Draft { own, request, mirror, .. } = draft;
    let _turn = own.controller.scratch_runs.acquire().await;
    let base = draft.fetch_tip()?;
    let run = own.load(&base).await?;
    let (plan, report) = own.plan(&run, Pinned::default()).await?;
    let (without_patch, takes_newest) =
        (plan.effects().await?, matches!(choice, DriftChoice::Objects(_)));
    let mut spec = KeepSpec {
        records: objects(choice, records, &report.drift)?,
        takes_newest,
        avoided: BTreeSet::new(),
    };
    let secrets = draft.secrets_of_all_stacks();
    let is_secret = |it: &mut DriftedObject| {
        it.attributes.iter().any(|it| secrets.is_in(&it.actual.to_string()))
    };
    let secret = |it: DriftedObject| Refusal { obstacle: Obstacle::Secret, ..unproven(&it, "") };
    let mut refusals = Vec::from_iter(spec.records.extract_if(.., is_secret).map(secret));
    for _ in 0..MAX_TRIES {
        let PatchReport { patch, kept, refusals: more } =
            plan.find_patch(spec.clone(), &own.signals.stop).await?;
        refusals.extend(more);
        spec.records.clone_from(&kept);
        if kept.is_empty() {
            break;
        }
        let addresses = Vec::from_iter(kept.iter().map(|it| it.address.to_string()));
        let change = |(path, file): (&PathBuf, &crate::engine::keep::EditedFile)| FileChange {
            path: path.clone(),
            old: Some(file.old.clone()),
            new: file.new.clone(),
        };
        let subject = format!("Keep the change to {} in {}", some_of(&addresses), request.stack);
        let (commit, diff) = mirror.commit(
            &base.id,
            &Vec::from_iter(patch.iter().map(change)),
            &request.by,
            &subject,
        )?;

        let claim = Claim { without_patch: without_patch.clone(), kept, imported: Vec::new() };
        let (at_fault, why) = match prove(own, &commit, report.pinned.clone(), claim).await {
            Err(ScratchError::Evaluation(cause)) => {
                (Vec::new(), format!("its plan fails: {cause}"))
            }
            Err(error) => return Err(error.into()),
            Ok(Proof { unexpected, .. }) if !unexpected.is_empty() => {
                let why = format!("its plan still changes {}", some_of(&unexpected));
                (unexpected.into_iter().filter(|it| addresses.contains(it)).collect(), why)
            }
            Ok(Proof { outputs, .. }) if !outputs.is_empty() && has_consumers(own).await? => (
                Vec::new(),
                format!(
                    "it changes the output {}, and other stacks read this one",
                    some_of(&outputs)
                ),
            ),
            Ok(Proof { to_apply, .. }) => {
                match shared_files(draft, &base, &commit, &patch).await? {
                    Ok(shared) if shared.is_empty() => {
                        let (patch, refused) = (
                            run.session.stack.hide(diff).await?,
                            refusals.into_iter().map(refused).collect(),
                        );
                        return Ok((
                            commit,
                            Proposal { patch, addresses, to_apply, refused, ..Proposal::default() },
                        ));
                    }
                    Ok(shared) => {
                        spec.avoided.extend(shared);
                        continue;
                    }
                    Err(file) => (
                        Vec::new(),
                        format!("another stack that may read {} cannot be planned", file.display()),
                    ),
                }
            }
        };
        let failed = spec
            .records
            .extract_if(.., |it| at_fault.is_empty() || at_fault.contains(&it.address.to_string()));
        refusals.extend(failed.map(|it| unproven(&it, &why)));
    }
    refusals.extend(
        spec.records
            .iter()
            .map(|it| unproven(it, "each one that was tried changes something else too")),
    );
    Err(ProposalError::Refused(refusals.into_iter().map(refused).collect()))
}

pub(super) async fn prove(
    stack: &ScratchStack,
    commit: &Commit,
    pinned: Pinned,
    claim: Claim,
) -> Result<Proof, ScratchError> {
    let run = stack.load(commit).await?;
    let (plan, report) = stack.plan(&run, pinned).await?;
    let mut proof = plan.prove(claim).await?;
    // A plan that leaves objects out says nothing about them.
    proof.unexpected.extend(
        report.coverage.omitted().iter().map(|it| format!("{} (it is left out)", it.instance)),
    );
    Ok(proof)
}

async fn has_consumers(
    ScratchStack { controller, setup, stack, .. }: &ScratchStack,
) -> Result<bool, StoreError> {
    let all = store::stacks::list(&controller.store, &Page::ALL).await?;
    Ok(!setup.settings.consumers(stack).is_empty()
        || setup.settings.remote_states.iter().any(|it| it.stack == stack.name)
        || all.iter().any(|it| it.reads.contains(&stack.name)))
}

/// The files through which the patch changes another stack. The inner error is a file for which
/// that cannot be told. Neither names the stack, which the caller may not see.
async fn shared_files(
    draft: &Draft,
    base: &Commit,
    commit: &Commit,
    patch: &Patch,
) -> Result<Result<Vec<PathBuf>, PathBuf>, StoreError> {
    for (stack, mut files) in draft.readers_of(base, &Vec::from_iter(patch.keys().cloned())).await?
    {
        match is_changed(&draft.own, stack, base, commit, patch).await {
            Ok(false) => {}
            Ok(true) => return Ok(Ok(files)),
            Err(ScratchError::Store(error)) => return Err(error),
            Err(error) => {
                tracing::warn!(stack = stack.name, "cannot prove a patch: {error}");
                return Ok(Err(files.swap_remove(0)));
            }
        }
    }
    Ok(Ok(Vec::new()))
}

async fn is_changed(
    own: &ScratchStack,
    stack: &Stack,
    base: &Commit,
    commit: &Commit,
    patch: &Patch,
) -> Result<bool, ScratchError> {
    let other = ScratchStack::read(&own.controller, &own.setup, stack, &own.signals).await?;
    let run = other.load(base).await?;
    let (plan, report) = other.plan(&run, Pinned::default()).await?;
    // So that its providers, with its credentials, never get a value that nobody has reviewed.
    if plan.is_reached_by(patch.clone(), &other.signals.stop).await? {
        return Ok(true);
    }
    let claim = Claim { without_patch: plan.effects().await?, ..Claim::default() };
    let Proof { unexpected, outputs, .. } = prove(&other, commit, report.pinned, claim).await?;
    Ok(!unexpected.is_empty() || !outputs.is_empty())
}

fn unproven(object: &DriftedObject, why: &str) -> Refusal {
    let attribute =
        Some(&object.attributes).filter(|it| it.len() == 1).map(|it| it[0].path.clone());
    Refusal { address: object.address.clone(), attribute, obstacle: Obstacle::Unproven(why.into()) }
}

fn refused(Refusal { address, attribute, obstacle }: Refusal) -> Refused {
    let can_ignore =
        !matches!(obstacle, Obstacle::Deleted | Obstacle::NotDeclared | Obstacle::NothingToChange);
    let ignore_drift =
        attribute.as_ref().filter(|_| can_ignore).map(|it| format!("{address}.{it}"));
    Refused { object: address.to_string(), attribute, reason: obstacle.to_string(), ignore_drift }
}

//! Turns unmanaged objects into a commit that imports them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::keep::prove;
use super::publish::Description;
use super::{Draft, Proposal, ProposalError, ProposalRequest, Refused, with_draft};
use crate::controller::Controller;
use crate::controller::scratch_run::ScratchError;
use crate::engine::discovery::{Generated, ToImport};
use crate::engine::plan::Pinned;
use crate::module::addr::InstanceAddr;
use crate::report::{Claim, DriftedObject, Proof, holds_secret};
use crate::source::git::{Commit, FileChange};
use crate::store::{self, Page, Scope, some_of};

/// The second leaves out the objects that the first would have changed.
const MAX_TRIES: usize = 2;

/// Each of `ids` is an id or a name, which may follow its type and a dot.
pub async fn import(
    controller: &Arc<Controller>,
    request: ProposalRequest,
    ids: Vec<String>,
) -> Result<Proposal, ProposalError> {
    with_draft(controller, request, async move |draft| {
        let own = Scope::only([draft.request.stack.clone()].into());
        let found =
            store::unmanaged::list(&draft.own.controller.store, &own, true, &Page::ALL).await?;
        let chosen = store::unmanaged::choose(&found, &ids)?;
        let (commit, mut proposal) =
            find(&draft, chosen.iter().map(|it| it.object.clone()).collect()).await?;
        if !draft.request.only_patch {
            let summary =
                "This imports objects that no stack manages. Its plan changes none of them.";
            draft.publish(
                &commit,
                &Description { verb: "import", summary, objects: proposal.addresses.clone() },
                &mut proposal,
            )?;
        }
        Ok(proposal)
    })
    .await
}

async fn find(draft: &Draft, objects: Vec<ToImport>) -> Result<(Commit, Proposal), ProposalError> {
    let Draft { own, request, mirror, .. } = draft;
    let _turn = own.controller.scratch_runs.acquire().await;
    let base = draft.fetch_tip()?;
    let run = own.load(&base).await?;
    let generated = run.session.stack.generate(&own.state, objects.clone(), &own.signals).await?;
    let (plan, report) = own.plan(&run, Pinned::default()).await?;
    let without_patch = plan.effects().await?;

    let refusal = |object: String, reason: &str| Refused {
        object,
        attribute: None,
        reason: reason.into(),
        ignore_drift: None,
    };
    let (mut blocks, mut refused) = (BTreeMap::new(), Vec::new());
    let secrets = draft.secrets_of_all_stacks();
    for (ToImport { id, .. }, generated) in objects.into_iter().zip(generated) {
        let owner = generated.as_ref().ok().and_then(|it| drifted_owner(it, &report.drift));
        if let Some(owner) = owner {
            let reason = format!(
                "it belongs to {owner}, whose drift a plan would undo, and that may delete it; \
                 `aplomb keep {} '{owner}'` keeps it there",
                request.stack
            );
            refused.push(refusal(id, &reason));
            continue;
        }
        match generated {
            Ok(it)
                if holds_secret(None, &it.values, &serde_json::Value::Null)
                    || secrets.is_in(&it.text)
                    || run.session.stack.hide(it.text.clone()).await? != it.text =>
            {
                refused.push(refusal(
                    id,
                    "one of its values is a secret or looks like one, and none is written into Git",
                ));
            }
            Ok(it) => drop(blocks.insert(it.address.to_string(), (id, it))),
            Err(reason) => refused.push(refusal(id, &reason)),
        }
    }
    for is_last in (1..=MAX_TRIES).map(|number| number == MAX_TRIES) {
        if blocks.is_empty() {
            break;
        }
        let file = |(_, Generated { address, text, .. }): &(String, Generated)| {
            let name = format!("{}_{}_import.tf", address.resource.kind, address.resource.name);
            FileChange {
                path: own
                    .stack
                    .path
                    .join(name)
                    .components()
                    .filter(|it| it.as_os_str() != ".")
                    .collect(),
                old: None,
                new: text.clone(),
            }
        };
        let (files, addresses) =
            (Vec::from_iter(blocks.values().map(file)), Vec::from_iter(blocks.keys().cloned()));
        let subject = format!("Import {} into {}", some_of(&addresses), request.stack);
        let (commit, patch) = mirror.commit(&base.id, &files, &request.by, &subject)?;
        let imported = blocks.values().map(|(_, it)| it.address.clone()).collect();
        let claim = Claim { without_patch: without_patch.clone(), kept: Vec::new(), imported };
        let (mut at_fault, why) = match is_folder_shared(draft, &base, &files[0]).await? {
            true => (
                Vec::new(),
                "another stack uses this stack's folder, and would import it too".into(),
            ),
            false => match prove(own, &commit, report.pinned.clone(), claim).await {
                Ok(Proof { unexpected, .. }) if unexpected.is_empty() => {
                    return Ok((
                        commit,
                        Proposal { patch, addresses, refused, ..Proposal::default() },
                    ));
                }
                Ok(Proof { unexpected, .. }) => {
                    let why = format!("the plan of its blocks changes {}", some_of(&unexpected));
                    (unexpected, why)
                }
                Err(ScratchError::Evaluation(cause)) => {
                    (Vec::new(), format!("the plan of its blocks fails: {cause}"))
                }
                Err(error) => return Err(error.into()),
            },
        };
        at_fault.retain(|it| !is_last && blocks.contains_key(it));
        let failed =
            blocks.extract_if(.., |address, _| at_fault.is_empty() || at_fault.contains(address));
        refused.extend(failed.map(|(_, (id, _))| refusal(id, &why)));
    }
    Err(ProposalError::Refused(refused))
}

/// An object that `generated` names by its id, and in which more than tags have drifted. A group
/// with its rules written inline is one.
fn drifted_owner<'a>(
    generated: &Generated,
    drift: &'a [DriftedObject],
) -> Option<&'a InstanceAddr> {
    let names =
        |id: &String| generated.values.as_object().into_iter().flatten().any(|(_, it)| it == id);
    let is_owner = |it: &&DriftedObject| {
        it.id.as_ref().is_some_and(names)
            && it.attributes.iter().any(|it| !it.path.starts_with("tags"))
    };
    drift.iter().find(is_owner).map(|it| &it.address)
}

/// Whether another stack has the folder of the new `file` as one of its modules.
async fn is_folder_shared(
    draft: &Draft,
    base: &Commit,
    file: &FileChange,
) -> Result<bool, ProposalError> {
    let own = &draft.own;
    for (stack, _) in draft.readers_of(base, std::slice::from_ref(&file.path)).await? {
        let other =
            super::ScratchStack::read(&own.controller, &own.setup, stack, &own.signals).await?;
        let is_shared = match other.load(base).await {
            Ok(run) => file
                .path
                .parent()
                .is_some_and(|it| run.session.stack.workspace.input_paths().modules().contains(it)),
            Err(_) => stack.path == own.stack.path,
        };
        if is_shared {
            return Ok(true);
        }
    }
    Ok(false)
}

//! Which stacks a pull request touches.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::attempt::{Attempt, PreviewError};
use crate::controller::inputs::InputFingerprint;
use crate::controller::roster::{Layout, roster};
use crate::settings::Stack;
use crate::source::git::{Commit, Mirror, Survey};
use crate::store::{self, Member, StackId};

pub struct Proposal {
    /// The tip of the tracked branch.
    pub base: String,
    pub head: Commit,
    /// What is planned. The head alone would seem to undo all that the base has gained since.
    pub merged: String,
}

pub struct AffectedStack {
    pub stack: Stack,
    /// `None` for a stack that the pull request adds.
    pub id: Option<StackId>,
    /// The pull request takes its folder away.
    pub vanishes: bool,
}

pub async fn affected_stacks(
    Attempt { controller, setup, lease, .. }: &Attempt,
    mirror: &Mirror,
    proposal: &Proposal,
) -> Result<Vec<AffectedStack>, PreviewError> {
    let (store, settings) = (&controller.store, &setup.settings);
    let repository = &lease.repository;
    let changed = mirror.changed(&proposal.base, &proposal.merged)?;
    let (known, mut survey) = (store::roster::members(store).await?, Survey::default());
    let mut stacks_at = |commit: &String| {
        let layout = Layout::read(settings, repository, mirror, commit.clone(), &mut survey)?;
        let all = roster(settings, &BTreeMap::from([(repository.clone(), layout)]), &known);
        let counts = |(member, stack): &(Member, Stack)| {
            !member.gone && stack.repository == *repository && !stack.preview.disabled
        };
        let stacks = all.into_iter().filter(counts).map(|(member, stack)| (member.name, stack));
        Ok::<BTreeMap<_, _>, PreviewError>(stacks.collect())
    };
    let (mut stacks, after) = (stacks_at(&proposal.base)?, stacks_at(&proposal.merged)?);
    stacks.extend(after.clone());

    let mut affected_stacks = Vec::new();
    for (name, stack) in stacks {
        let id = store::stacks::find(store, &name).await?.map(|record| record.id);
        let fingerprint: Option<InputFingerprint> = match id {
            Some(id) => store::memos::load(store, id).await?,
            None => None,
        };
        let is_untouched = |fingerprint: InputFingerprint| {
            let spares = |paths: &[PathBuf]| {
                !paths.iter().any(|path| fingerprint.input_paths.is_touched_by(path))
            };
            // Input paths hold only until one of them changes.
            let since = || mirror.changed(&fingerprint.latest, &proposal.base);
            spares(&changed) && since().is_ok_and(|paths| spares(&paths))
        };
        let vanishes = !after.contains_key(&name);
        if vanishes || !fingerprint.is_some_and(is_untouched) {
            affected_stacks.push(AffectedStack { stack, id, vanishes });
        }
    }
    Ok(affected_stacks)
}

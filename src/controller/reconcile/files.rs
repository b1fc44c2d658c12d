//! Keeps what an apply leaves in the working folder, and what a plan that waits will need again.

use std::collections::BTreeSet;

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::controller::decide::{PlanKind, PlanOrder, Planned};
use crate::controller::kept_files::{FilesError, KeptFiles, SavedLayer, SetAside};
use crate::engine::apply::Status;
use crate::module::addr::ObjectAddr;
use crate::runner::{ApplyReport, Errors, Workspace};
use crate::source::git::{ContentId, Layer, WorkingFolder};
use crate::state::{Edit, Journal, JournalError};
use crate::store::{Lease, Memos, StoreError};

pub struct Files<'a> {
    lease: &'a Lease,
    folder: &'a WorkingFolder,
    kept: KeptFiles,
    /// Neither this disk nor the database has what the applies left.
    pub is_lost: bool,
    /// What the plan that is being applied has written.
    of_plan: Layer,
}

impl<'a> Files<'a> {
    pub fn new(lease: &'a Lease, folder: &'a WorkingFolder) -> Self {
        Self {
            lease,
            folder,
            kept: KeptFiles::default(),
            is_lost: false,
            of_plan: Layer::default(),
        }
    }

    /// Call it with each new snapshot.
    pub fn update(&mut self, memos: &Memos) -> Result<(), StoreError> {
        self.kept = memos.get()?.unwrap_or_default();
        Ok(())
    }

    /// Whether another replica could not rebuild the folder.
    pub fn are_only_here(&self) -> bool {
        self.kept.applied.as_ref().is_some_and(|it| !it.is_stored)
    }

    /// Gives the layer for a load, once it is on this disk.
    pub async fn prepare(&mut self) -> Result<Option<ContentId>, FilesError> {
        if let Some(unsaved) = self.folder.unsaved(self.applied())? {
            self.keep(&unsaved, None).await?;
        }
        self.folder.mark_saved()?;
        let Some(applied) = &self.kept.applied else { return Ok(None) };
        self.is_lost = self.fetch(applied).await?.is_none();
        Ok(self.applied().filter(|_| !self.is_lost).cloned())
    }

    /// Brings back what the earlier plan that `order` repeats wrote. False if that is lost.
    pub async fn before_plan(
        &mut self,
        order: &PlanOrder,
        workspace: &Workspace,
    ) -> Result<bool, FilesError> {
        let is_repeated = |it: &SetAside| {
            it.inputs_digest == order.target.inputs_digest && order.spec.pinned.answers.is_some()
        };
        self.bring_back(order.kind, is_repeated, workspace).await
    }

    pub async fn after_plan(
        &mut self,
        kind: PlanKind,
        Planned { target, digest, report, .. }: &Planned,
        workspace: &Workspace,
    ) -> Result<(), FilesError> {
        let mut next = self.kept.clone();
        let slot = slot(&mut next, kind)
            .filter(|it| it.as_ref().is_none_or(|it| it.plan_digest != *digest));
        let Some(slot) = slot else { return Ok(()) };
        *slot = None;
        // Which of its new answers are volatile may show only when it is made again.
        if !report.is_empty && report.pinned.answers.is_some() {
            let layer = self.store(&workspace.capture_new()?).await?;
            let (inputs_digest, plan_digest) = (target.inputs_digest.clone(), digest.clone());
            *slot = layer.map(|layer| SetAside { inputs_digest, plan_digest, layer });
        }
        self.save(next).await
    }

    /// The plan that was made again has its earlier answers, so it gets the files of those.
    pub async fn before_apply(
        &mut self,
        kind: PlanKind,
        planned: &Planned,
        workspace: &Workspace,
    ) -> Result<(), FilesError> {
        if self.stays_lost(planned) {
            return Ok(());
        }
        self.bring_back(kind, |it| it.plan_digest == planned.digest, workspace).await?;
        self.of_plan = workspace.capture_new()?;
        Ok(workspace.mark_unsaved(self.applied())?)
    }

    pub async fn after_apply(
        &mut self,
        kind: PlanKind,
        planned: &Planned,
        report: &ApplyReport,
        workspace: &Workspace,
    ) -> Result<(), FilesError> {
        if self.stays_lost(planned) {
            return Ok(());
        }
        // No object rests on the plan's files then, and a revert must not deploy them.
        let has_done_nothing = report.notes.reason.is_some()
            && report.operations.iter().all(|it| it.status != Status::Done);
        let layer = match has_done_nothing {
            true => workspace.capture_without(&self.of_plan)?,
            false => workspace.capture()?,
        };
        self.keep(&layer, Some(kind)).await?;
        Ok(self.folder.mark_saved()?)
    }

    /// An empty plan needs no approval, so it is nobody's word that lost files are not needed.
    fn stays_lost(&self, planned: &Planned) -> bool {
        self.is_lost && planned.report.is_empty
    }

    async fn keep_so_far(&mut self, workspace: &Workspace) -> Result<(), FilesError> {
        self.keep(&workspace.capture()?, None).await?;
        Ok(workspace.mark_unsaved(self.applied())?)
    }

    /// What was set aside for an `applied` plan is a part of `layer` now.
    async fn keep(&mut self, layer: &Layer, applied: Option<PlanKind>) -> Result<(), FilesError> {
        let mut next = KeptFiles { applied: self.store(layer).await?, ..self.kept.clone() };
        applied.and_then(|kind| slot(&mut next, kind)).map(Option::take);
        self.save(next).await?;
        self.is_lost = false;
        Ok(())
    }

    async fn bring_back(
        &mut self,
        kind: PlanKind,
        fits: impl Fn(&SetAside) -> bool,
        workspace: &Workspace,
    ) -> Result<bool, FilesError> {
        let found = slot(&mut self.kept, kind).and_then(|it| it.clone()).filter(fits);
        let Some(SetAside { layer, .. }) = found else { return Ok(true) };
        let Some(layer) = self.fetch(&layer).await? else { return Ok(false) };
        workspace.overlay(&layer)?;
        Ok(true)
    }

    fn applied(&self) -> Option<&ContentId> {
        self.kept.applied.as_ref().map(|it| &it.id)
    }

    async fn fetch(&self, layer: &SavedLayer) -> Result<Option<Layer>, FilesError> {
        layer.fetch(self.lease.store(), self.lease.stack, &self.folder.contents()).await
    }

    async fn store(&self, layer: &Layer) -> Result<Option<SavedLayer>, FilesError> {
        SavedLayer::store(layer, self.kept.applied.as_ref(), self.lease, &self.folder.contents())
            .await
    }

    async fn save(&mut self, next: KeptFiles) -> Result<(), FilesError> {
        if next != self.kept {
            next.save(self.lease, &self.folder.contents()).await?;
            self.kept = next;
        }
        Ok(())
    }
}

/// A fault of the disk fails the stack's run. One of the database ends the reconciliation.
pub fn errors_of(error: FilesError) -> Result<Errors, StoreError> {
    match error {
        FilesError::Store(error) => Err(error),
        other => Ok(Errors::saying(other)),
    }
}

/// Only these kinds of plan keep their answers while they wait.
fn slot(kept: &mut KeptFiles, kind: PlanKind) -> Option<&mut Option<SetAside>> {
    match kind {
        PlanKind::NewInputs => Some(&mut kept.of_new_inputs),
        PlanKind::Baseline => Some(&mut kept.of_baseline),
        _ => None,
    }
}

/// Keeps a provisioner's files before the state says that it has run, since it will not run again.
/// Its object is stored as tainted until then.
pub struct FileKeepingJournal<'a, 'b> {
    inner: &'a dyn Journal,
    workspace: &'a Workspace,
    files: Mutex<&'a mut Files<'b>>,
    tainted: parking_lot::Mutex<BTreeSet<ObjectAddr>>,
}

impl<'a, 'b> FileKeepingJournal<'a, 'b> {
    pub fn new(inner: &'a dyn Journal, workspace: &'a Workspace, files: &'a mut Files<'b>) -> Self {
        Self { inner, workspace, files: files.into(), tainted: Default::default() }
    }
}

#[async_trait]
impl Journal for FileKeepingJournal<'_, '_> {
    async fn serial(&self) -> Result<u64, JournalError> {
        self.inner.serial().await
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<(), JournalError> {
        let mut has_provisioned = false;
        for edit in &edits {
            match edit {
                Edit::Put(addr, object) if object.tainted => {
                    _ = self.tainted.lock().insert(addr.clone())
                }
                Edit::Put(addr, _) => has_provisioned |= self.tainted.lock().remove(addr),
                _ => {}
            }
        }
        if has_provisioned
            && let Err(error) = self.files.lock().await.keep_so_far(self.workspace).await
        {
            tracing::warn!("a provisioner's files are only on this disk so far: {error}");
        }
        self.inner.commit(edits).await
    }
}

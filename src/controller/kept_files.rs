//! Moves the files that a stack keeps between its working folder and the database.

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};

use crate::runner::FolderError;
use crate::source::git::{ContentId, ContentStore, GitError, Layer};
use crate::store::{self, Lease, Memo, StackId, Store, StoreError};

/// A larger layer is kept only on the disk of the replica that made it.
const MAX_STORED_BYTES: u64 = 256 << 20;
const MAX_STORED_FILES: usize = 100_000;
/// What one statement carries, unless one file is larger.
const BATCH_BYTES: u64 = 8 << 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptFiles {
    /// What applies have left.
    pub applied: Option<SavedLayer>,
    /// What the plan that waits has written along with its new answers.
    pub of_new_inputs: Option<SetAside>,
    pub of_baseline: Option<SetAside>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SetAside {
    pub inputs_digest: Vec<u8>,
    pub plan_digest: Vec<u8>,
    pub layer: SavedLayer,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedLayer {
    /// The content that lists its files.
    pub id: ContentId,
    /// Whether the database has it.
    pub is_stored: bool,
}

impl Memo for KeptFiles {
    const SUBJECT: &'static str = "files";
}

#[derive(Debug, thiserror::Error)]
pub enum FilesError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Git(#[from] GitError),
    #[error("cannot keep the files of the working folder: {0}")]
    Disk(#[from] io::Error),
}

impl KeptFiles {
    /// Also drops the contents that no layer has any more.
    pub async fn save(&self, lease: &Lease, contents: &ContentStore) -> Result<(), FilesError> {
        let set_aside = [&self.of_new_inputs, &self.of_baseline].into_iter().flatten();
        let (mut on_disk, mut stored) = (BTreeSet::new(), BTreeSet::new());
        for saved in set_aside.map(|it| &it.layer).chain(&self.applied) {
            let layer = saved.list(lease.store(), lease.stack, contents).await?.unwrap_or_default();
            let own = layer.contents().into_iter().chain([saved.id.clone()]);
            if saved.is_stored { &mut stored } else { &mut on_disk }.extend(own);
        }
        store::memos::save(lease, self).await?;
        store::folders::retain(lease, &stored).await?;
        Ok(contents.retain(&(&on_disk | &stored))?)
    }
}

impl SavedLayer {
    /// `None` for an empty layer. Its contents must be on disk. `known` spares storing it again.
    pub async fn store(
        layer: &Layer,
        known: Option<&Self>,
        lease: &Lease,
        contents: &ContentStore,
    ) -> Result<Option<Self>, FilesError> {
        if layer.is_empty() {
            return Ok(None);
        }
        let (id, mut all) = (contents.add(&*layer.encode())?, layer.contents());
        if let Some(known) = known.filter(|it| it.id == id) {
            return Ok(Some(known.clone()));
        }
        let bytes: u64 = all.iter().map(ContentId::size).sum();
        let is_stored = bytes <= MAX_STORED_BYTES && layer.len() <= MAX_STORED_FILES;
        if is_stored {
            all.insert(id.clone());
            for batch in batches(&store::folders::unstored(lease, all).await?) {
                let read = batch.iter().map(|id| Ok((id, contents.read(id)?)));
                store::folders::write(lease, &read.collect::<io::Result<Vec<_>>>()?).await?;
            }
        } else {
            let (files, mib) = (layer.len(), bytes >> 20);
            tracing::warn!(files, mib, "the working folder is too large to keep in the database");
        }
        Ok(Some(Self { id, is_stored }))
    }

    /// Puts all of it into `contents`. `None` if a part of it is lost.
    pub async fn fetch(
        &self,
        store: &Store,
        stack: StackId,
        contents: &ContentStore,
    ) -> Result<Option<Layer>, FilesError> {
        let Some(layer) = self.list(store, stack, contents).await? else { return Ok(None) };
        Ok(download(store, stack, layer.contents(), contents).await?.then_some(layer))
    }

    async fn list(
        &self,
        store: &Store,
        stack: StackId,
        contents: &ContentStore,
    ) -> Result<Option<Layer>, FilesError> {
        let is_there = download(store, stack, [self.id.clone()].into(), contents).await?;
        Ok(is_there.then(|| contents.read(&self.id)).transpose()?.as_deref().map(Layer::decode))
    }

    /// Gives a preview's folder a copy, without credentials. `own` is the stack's store on this disk.
    pub async fn copy_for_preview(
        &self,
        store: &Store,
        stack: StackId,
        own: &ContentStore,
        scratch: &ContentStore,
    ) -> Result<Option<ContentId>, FilesError> {
        // An apply may be removing it.
        let copy = |id: &ContentId| drop(own.open(id).and_then(|file| scratch.add(file)));
        copy(&self.id);
        let Some(layer) = self.list(store, stack, scratch).await? else { return Ok(None) };
        let layer = layer.without_private_files();
        layer.contents().iter().for_each(copy);
        let is_whole = download(store, stack, layer.contents(), scratch).await?;
        Ok(is_whole.then(|| scratch.add(&*layer.encode())).transpose()?)
    }
}

/// Whether `contents` has all of `wanted` afterwards.
async fn download(
    store: &Store,
    stack: StackId,
    wanted: BTreeSet<ContentId>,
    contents: &ContentStore,
) -> Result<bool, FilesError> {
    let missing = Vec::from_iter(wanted.into_iter().filter(|id| !contents.has(id)));
    for batch in batches(&missing) {
        for bytes in store::folders::read(store, stack, batch).await? {
            contents.add(&*bytes)?;
        }
    }
    Ok(missing.iter().all(|id| contents.has(id)))
}

fn batches(mut rest: &[ContentId]) -> Vec<&[ContentId]> {
    let mut all = Vec::new();
    while !rest.is_empty() {
        let totals =
            rest.iter().scan(0, |total, id| Some(std::mem::replace(total, *total + id.size())));
        let (batch, later) =
            rest.split_at(totals.take_while(|before| *before < BATCH_BYTES).count());
        all.push(batch);
        rest = later;
    }
    all
}

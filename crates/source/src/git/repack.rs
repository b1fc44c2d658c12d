//! Merges a mirror's small packs. Each fetch adds one, and each takes an open file.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use git2::{Odb, Repository};

use super::GitError;

const MAX_PACKS: usize = 50;
/// The largest stay as they are, so the work follows what was fetched lately.
const KEPT_PACKS: usize = 10;
/// So many can be open at once under the usual limit.
const MAX_MERGED: usize = 200;

/// No object is dropped, whether or not a ref leads to it. Nothing else may write to `store` meanwhile.
pub fn if_due(store: &Path) -> Result<(), GitError> {
    let folder = store.join("objects/pack");
    loop {
        let packs = by_size(&folder).map_err(GitError::disk(&folder))?;
        if packs.len() <= MAX_PACKS {
            return Ok(());
        }
        merge(store, &packs[..(packs.len() - KEPT_PACKS).min(MAX_MERGED)])?;
    }
}

fn by_size(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut packs = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "pack") && path.with_extension("idx").exists() {
            packs.push((path.metadata()?.len(), path));
        }
    }
    packs.sort();
    Ok(packs.into_iter().map(|(_, path)| path).collect())
}

fn merge(store: &Path, packs: &[PathBuf]) -> Result<(), GitError> {
    // A repository that has only these packs tells which objects are in them.
    let scratch = tempfile::tempdir().map_err(GitError::disk(store))?;
    let link = |file: PathBuf| {
        symlink(
            std::path::absolute(&file)?,
            scratch.path().join("pack").join(file.file_name().unwrap_or_default()),
        )
    };
    let files = || packs.iter().flat_map(|it| [it.with_extension("idx"), it.clone()]);
    fs::create_dir(scratch.path().join("pack"))
        .and_then(|()| files().try_for_each(link))
        .map_err(GitError::disk(store))?;
    let write = || {
        let objects = Odb::new()?;
        objects.add_disk_alternate(&scratch.path().to_string_lossy())?;
        let mut ids = Vec::new();
        objects.foreach(|id| {
            ids.push(*id);
            true
        })?;
        let repository = Repository::from_odb(objects)?;
        let mut builder = repository.packbuilder()?;
        ids.into_iter().try_for_each(|id| builder.insert_object(id, None))?;
        builder.write(&store.join("objects/pack"), 0)?;
        Ok(store.join(format!("objects/pack/pack-{}", builder.name()?.unwrap_or_default())))
    };
    let new = write().map_err(GitError::mirror(store))?;
    // The old packs go, so the new one must outlast a power cut first.
    let sync = |path: PathBuf| fs::File::open(path)?.sync_all();
    let synced =
        [new.with_extension("pack"), new.with_extension("idx"), store.join("objects/pack")]
            .into_iter()
            .try_for_each(sync);
    let mut old = files().filter(|it| it.with_extension("") != new);
    synced.and_then(|()| old.try_for_each(fs::remove_file)).map_err(GitError::disk(store))
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Origin;
    use super::*;

    #[test]
    fn many_fetches_leave_few_packs_and_every_commit() {
        let origin = Origin::new();
        let mirror = origin.mirror();
        let first = origin.commit(&[("a", "first")]);
        let fetch = |number: usize| {
            origin.git(&["reset", "--hard", &first]);
            origin.commit(&[("a", &number.to_string())]);
            mirror.fetch_default().unwrap().id
        };
        let commits = Vec::from_iter((0..MAX_PACKS + 2).map(fetch));
        assert_eq!(by_size(&mirror.folder.join("objects/pack")).unwrap().len(), KEPT_PACKS + 2);
        for (number, commit) in commits.iter().enumerate() {
            let folder = tempfile::tempdir().unwrap();
            mirror.export(commit, folder.path()).unwrap();
            assert_eq!(fs::read_to_string(folder.path().join("a")).unwrap(), number.to_string());
        }
    }
}

//! Finds how a working folder differs from what was checked out.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use git2::{ObjectType, Oid};

use super::layer::{Content, KeptFile, Layer};
use super::manifest::Manifest;
use super::restore::mode_of;
use super::{ContentStore, WorkingFolder};
use crate::disk::{entries_of, open_unfollowed};
use crate::git::GitError;
use crate::git::tree::{Kind, Tree};
use crate::modules::placed_files;

struct Capture<'a> {
    root: &'a Path,
    manifest: &'a Manifest,
    /// It also has what was not checked out. After a crash there is only the manifest.
    tree: Option<&'a Tree>,
    contents: ContentStore,
}

/// An apply may still be at work in the folder, so anything may vanish. Sockets and pipes are left out.
pub fn capture(
    folder: &WorkingFolder,
    manifest: &Manifest,
    tree: Option<&Tree>,
) -> Result<Layer, GitError> {
    let root = &folder.root;
    let capture = Capture { root, manifest, tree, contents: folder.contents() };
    let (mut layer, mut placed) = (Layer::default(), BTreeSet::new());
    let (mut missing, mut folders) = (BTreeSet::from_iter(manifest.paths()), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        placed.extend(placed_files(root, &folder));
        let place = root.join(&folder);
        let entries = entries_of(&place).map_err(GitError::disk(&place))?;
        if entries.is_empty() && !tree.is_some_and(|it| it.is_folder(&folder)) {
            let over = capture.blob(&folder);
            layer.0.insert(folder.clone(), KeptFile { over, content: Content::EmptyFolder });
        }
        for (name, found) in entries {
            let path = folder.join(name);
            if found.is_dir() {
                folders.push(path);
            } else if let Some(mode) = mode_of(&found).filter(|_| !placed.contains(&path)) {
                missing.remove(&path);
                match capture.file(&path, mode, &found) {
                    Ok(kept) => layer.0.extend(kept.map(|it| (path, it))),
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(GitError::disk(&root.join(path))(error)),
                }
            }
        }
    }
    for (path, blob) in missing.into_iter().filter_map(|it| Some((it, manifest.blob(it)?))) {
        layer
            .0
            .entry(path.clone())
            .or_insert(KeptFile { over: Some(blob), content: Content::Deleted });
    }
    layer.0.remove(Path::new(""));
    Ok(layer)
}

impl Capture<'_> {
    fn blob(&self, path: &Path) -> Option<Oid> {
        self.manifest.blob(path).or_else(|| Some(self.tree?.files.get(path)?.blob))
    }

    /// `None` if it is as Git has it.
    fn file(
        &self,
        path: &Path,
        mode: Option<u32>,
        found: &Metadata,
    ) -> io::Result<Option<KeptFile>> {
        if let Some(unchanged) = self.manifest.content(path, found) {
            return Ok(KeptFile::parse(unchanged));
        }
        let place = self.root.join(path);
        let id = match mode {
            Some(_) => self.contents.add(open_unfollowed(&place)?)?,
            None => self.contents.add(&*fs::read_link(&place)?.into_os_string().into_vec())?,
        };
        let kind = match mode {
            None => Kind::Symlink,
            Some(mode) if mode & 0o100 != 0 => Kind::Executable,
            Some(_) => Kind::Plain,
        };
        let over = self.blob(path);
        let is_tracked = self.manifest.kind(path) == Some(&format!("{kind:?}"))
            && Oid::hash_file(ObjectType::Blob, self.contents.path(&id)).ok() == over;
        let modified = found.modified()?.duration_since(UNIX_EPOCH).ok().filter(|_| mode.is_some());
        let modified = modified.and_then(|it| it.as_nanos().try_into().ok()).unwrap_or(0);
        let content = Content::File { mode, id, modified };
        Ok((!is_tracked).then_some(KeptFile { over, content }))
    }
}

//! Tells a damaged mirror from a sound one, and saves what it still holds.

use std::collections::HashSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use git2::{ObjectType, Odb, Oid, Repository};

use super::{GitError, submodules};

/// Reads commits' files, and none of them twice.
pub struct Inspection<'r> {
    repository: &'r Repository,
    /// Otherwise a file only has to be there.
    reads_files: bool,
    seen: HashSet<Oid>,
}

impl<'r> Inspection<'r> {
    pub fn new(repository: &'r Repository, reads_files: bool) -> Self {
        Self { repository, reads_files, seen: HashSet::new() }
    }

    pub fn commit(&mut self, id: Oid) -> Result<(), git2::Error> {
        let (repository, objects) = (self.repository, self.repository.odb()?);
        let mut trees = vec![repository.find_commit(id)?.tree_id()];
        while let Some(tree) = trees.pop() {
            for entry in &repository.find_tree(tree)? {
                let id = entry.id();
                match entry.kind() {
                    _ if !self.seen.insert(id) => {}
                    Some(ObjectType::Tree) => trees.push(id),
                    // A submodule may have been left out.
                    Some(ObjectType::Commit) => {
                        trees.extend(repository.find_commit(id).map(|it| it.tree_id()));
                    }
                    _ if !self.reads_files && objects.exists(id) => {}
                    _ => drop(objects.read(id)?),
                }
            }
        }
        Ok(())
    }
}

/// Checks what a fetch builds on: the settings, the refs, their history and their files.
pub fn check(mirror: &Path) -> Result<(), git2::Error> {
    for store in stores(mirror) {
        let repository = Repository::open_bare(store)?;
        repository.config()?;
        repository.find_reference("HEAD")?;
        // A listing of refs passes over those that are garbled.
        let mut paths = vec![repository.path().join("refs")];
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(entries(&path));
            } else if let Some(name) =
                path.strip_prefix(repository.path()).ok().and_then(Path::to_str)
                && !name.ends_with(".lock")
            {
                repository.find_reference(name)?;
            }
        }
        let (mut history, mut files) = (repository.revwalk()?, Inspection::new(&repository, true));
        for reference in repository.references()? {
            // A tag may name something other than a commit.
            if let Some(commit) = reference?.peel(ObjectType::Any)?.as_commit() {
                files.commit(commit.id())?;
                history.push(commit.id())?;
            }
        }
        history.try_for_each(|commit| commit.map(drop))?;
    }
    Ok(())
}

/// Copies each readable object that `new` lacks, such as a baseline that a force push has orphaned.
/// Only a failure to write is an error.
pub fn salvage(mirror: &Path, new: &Repository) -> Result<(), GitError> {
    let mirror = std::path::absolute(mirror).map_err(GitError::disk(mirror))?;
    // libgit2 stops listing at the first broken index. So it is shown one pack at a time, and then
    // the loose objects.
    for objects in stores(&mirror).map(|store| store.join("objects")) {
        let indexes = entries(&objects.join("pack")).filter(|path| has_extension(path, "idx"));
        let packs = indexes.map(|index| ("pack", vec![index.with_extension("pack"), index]));
        let loose =
            entries(&objects).filter(|path| path.file_name().is_some_and(|it| it.len() == 2));
        for (place, paths) in packs.chain([("", loose.collect())]) {
            let view = tempfile::tempdir_in(new.path()).map_err(GitError::disk(new.path()))?;
            link_into(&view.path().join(place), &paths).map_err(GitError::disk(view.path()))?;
            copy_readable(view.path(), new).map_err(GitError::mirror(new.path()))?;
        }
    }
    Ok(())
}

fn link_into(folder: &Path, paths: &[PathBuf]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    paths.iter().try_for_each(|it| symlink(it, folder.join(it.file_name().unwrap_or_default())))
}

fn copy_readable(objects: &Path, new: &Repository) -> Result<(), git2::Error> {
    let (old, new, mut ids) = (Odb::new()?, new.odb()?, Vec::new());
    let _ = old.add_disk_alternate(&objects.to_string_lossy()).and_then(|()| {
        old.foreach(|id| {
            ids.push(*id);
            true
        })
    });
    for object in ids.into_iter().filter(|id| !new.exists(*id)).flat_map(|id| old.read(id)) {
        new.write(object.kind(), object.data())?;
    }
    Ok(())
}

/// The mirror's own repository, and those of its submodules.
fn stores(mirror: &Path) -> impl Iterator<Item = PathBuf> {
    let inner = entries(&mirror.join(submodules::FOLDER)).filter(|it| has_extension(it, "git"));
    std::iter::once(mirror.to_owned()).chain(inner)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension)
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{Origin, git};
    use super::*;

    fn replace(path: &Path, bytes: &[u8]) {
        fs::remove_file(path).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// The pack or the index that came with `commit`.
    fn packed(mirror: &Path, commit: &str, extension: &str) -> PathBuf {
        let files = fs::read_dir(mirror.join("objects/pack")).unwrap().map(|it| it.unwrap().path());
        let mut indexes = files.filter(|path| path.extension().unwrap() == "idx");
        let has = |index: &PathBuf| {
            git(mirror, &["verify-pack", "-v", index.to_str().unwrap()]).contains(commit)
        };
        indexes.find(has).unwrap().with_extension(extension)
    }

    /// Unpacks what came with `commit`, and gives the file of one object.
    fn loose(mirror: &Path, commit: &str, object: &str) -> PathBuf {
        let id = git(mirror, &["rev-parse", &format!("{commit}{object}")]);
        let pack = packed(mirror, commit, "pack");
        fs::rename(&pack, mirror.join("taken")).unwrap();
        fs::remove_file(pack.with_extension("idx")).unwrap();
        git(mirror, &["-c", "alias.spill=!git unpack-objects <taken", "spill"]);
        mirror.join("objects").join(&id[..2]).join(&id[2..])
    }

    #[test]
    fn a_damaged_mirror_is_rebuilt_and_keeps_an_orphaned_commit() {
        type Damage = fn(&Path, &str);
        let damages: [(&str, Damage); 9] = [
            ("truncated pack", |at, tip| {
                let pack = packed(at, tip, "pack");
                replace(&pack, &fs::read(&pack).unwrap()[..40]);
            }),
            ("garbage index", |at, tip| replace(&packed(at, tip, "idx"), b"garbage")),
            ("missing file", |at, tip| fs::remove_file(loose(at, tip, ":a")).unwrap()),
            ("missing commit", |at, tip| fs::remove_file(loose(at, tip, "")).unwrap()),
            ("garbage file", |at, tip| replace(&loose(at, tip, ":a"), b"garbage")),
            ("garbage HEAD", |at, _| replace(&at.join("HEAD"), b"\0\xff")),
            ("no HEAD", |at, _| fs::remove_file(at.join("HEAD")).unwrap()),
            ("garbage config", |at, _| replace(&at.join("config"), b"[[[\xff")),
            ("garbage ref", |at, _| replace(&at.join("refs/heads/main"), b"garbage")),
        ];
        for (name, damage) in damages {
            for restarts in [false, true] {
                let origin = Origin::new();
                let (mut mirror, folder) = (origin.mirror(), origin.scratch("mirrors/origin.git"));
                let orphan = origin.commit(&[("a", "old")]);
                mirror.fetch_default().unwrap();
                origin.git(&["update-ref", "-d", "refs/heads/main"]);
                let tip = origin.commit(&[("a", "new")]);
                mirror.fetch_default().unwrap();

                damage(&folder, &tip);
                if restarts {
                    mirror = origin.mirror();
                } else if let Err(error) = origin.check_out(&mirror, &tip, "") {
                    assert!(error.to_string().contains("mirror"), "{name}: {error}");
                }
                let fetched = mirror.fetch_default().map_err(|error| error.to_string());
                assert_eq!(fetched.map(|it| it.id), Ok(tip.clone()), "{name}");
                for (commit, content) in [(&tip, "new"), (&orphan, "old")] {
                    let checkout = origin.check_out(&mirror, commit, "");
                    let checkout = checkout.unwrap_or_else(|error| panic!("{name}: {error}"));
                    let root = checkout.root();
                    assert_eq!(fs::read_to_string(root.join("a")).unwrap(), content, "{name}");
                }
            }
        }
    }
}

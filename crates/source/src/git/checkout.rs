//! A stack's working folder, which lasts between runs.
//!
//! Providers write files there that must survive a checkout, or each would look like drift. So a
//! manifest records which files came from Git, and only those are ever replaced or removed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use super::attributes::files_to_write;
use super::blobs::Blobs;
use super::manifest::{Manifest, stamp};
use super::tree::{Kind, TrackedFile};
use super::{GitError, Mirror};
use crate::disk::{Confined, is_folder, unless_missing};

/// One stack's place on disk. It takes one checkout at a time.
#[derive(Clone, Debug)]
pub struct WorkingFolder {
    /// Holds `files/`, and beside it the manifest and the file that is being written.
    home: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Checkout {
    /// Where the top of the repository is.
    pub root: PathBuf,
    /// Where the stack's root module is.
    pub dir: PathBuf,
    /// The commit's files and symlinks, relative to `root`.
    pub tracked: BTreeSet<PathBuf>,
}

impl WorkingFolder {
    pub fn new(home: PathBuf) -> Self {
        Self { home }
    }

    /// Makes the tracked files those of `commit`. If the commit is refused, nothing is touched.
    pub fn check_out(
        &self,
        mirror: &Mirror,
        commit: &str,
        stack_path: &Path,
    ) -> Result<Checkout, GitError> {
        self.write(mirror, commit, stack_path).inspect_err(|error| mirror.doubt(commit, error))
    }

    fn write(
        &self,
        mirror: &Mirror,
        commit: &str,
        stack_path: &Path,
    ) -> Result<Checkout, GitError> {
        let stack_path: PathBuf =
            stack_path.components().filter(|part| *part != Component::CurDir).collect();
        let repository = mirror.open_for(commit)?;
        let files = files_to_write(&repository, &mirror.find(&repository, commit)?, &stack_path)?;

        let root = self.home.join("files");
        let (mut disk, draft) = (Confined::to(&root), self.home.join("draft"));
        fs::create_dir_all(&self.home).map_err(GitError::disk(&self.home))?;
        let manifest_path = self.home.join("manifest");
        let mut manifest =
            Manifest::load(&manifest_path).map_err(GitError::disk(&manifest_path))?;

        // New paths are claimed before they are written, so that a crash cannot disown them.
        let claimed = manifest.stamps.len();
        for path in files.keys() {
            manifest.stamps.entry(path.clone()).or_default();
        }
        if manifest.stamps.len() > claimed {
            manifest.save(&manifest_path).map_err(GitError::disk(&manifest_path))?;
        }

        let mut changed = false;
        for (path, _) in manifest.stamps.extract_if(.., |path, _| !files.contains_key(path)) {
            disk.remove(&path).map_err(GitError::disk(&root.join(&path)))?;
            changed = true;
        }
        let blobs = Blobs::new(&repository);
        for (path, &file) in &files {
            let place = root.join(path);
            let found = disk.make_room(path).map_err(GitError::disk(&place))?;
            if found.as_ref().is_some_and(|found| manifest.vouches_for(path, file, found)) {
                continue;
            }
            let blob = blobs.read(file.blob, path)?;
            let content = file.conversion.apply(&blob);
            let on_disk = match found {
                Some(found) if holds(&place, &found, file, &content) => found,
                _ => write_file(&mut disk, &draft, &place, file.kind, &content)
                    .map_err(GitError::disk(&place))?,
            };
            manifest.stamps.insert(path.clone(), stamp(file, &on_disk));
            changed = true;
        }
        let dir: PathBuf = root.join(&stack_path).components().collect();
        disk.make_folder(&stack_path).map_err(GitError::disk(&dir))?;
        if changed {
            manifest.save(&manifest_path).map_err(GitError::disk(&manifest_path))?;
        }
        Ok(Checkout { root, dir, tracked: files.into_keys().collect() })
    }
}

impl Mirror {
    /// Writes the files of `commit` and of its submodules into `folder`, which is new or empty.
    pub fn export(&self, commit: &str, folder: &Path) -> Result<(), GitError> {
        let repository = self.open_for(commit)?;
        let files = files_to_write(&repository, &self.find(&repository, commit)?, Path::new(""))?;
        fs::create_dir_all(folder).map_err(GitError::disk(folder))?;
        // No commit may hold this name.
        let draft = folder.join(".git");
        let mut disk = Confined::to(folder);
        let blobs = Blobs::new(&repository);
        for (path, file) in files {
            let blob = blobs.read(file.blob, &path)?;
            let (place, content) = (folder.join(&path), file.conversion.apply(&blob));
            disk.make_room(&path)
                .and_then(|_| write_file(&mut disk, &draft, &place, file.kind, &content))
                .map_err(GitError::disk(&place))?;
        }
        Ok(())
    }
}

/// Renames `draft` into place, which replaces a link instead of writing through it.
fn write_file(
    disk: &mut Confined<'_>,
    draft: &Path,
    place: &Path,
    kind: Kind,
    content: &[u8],
) -> io::Result<Metadata> {
    unless_missing(fs::remove_file(draft))?;
    if kind == Kind::Symlink {
        symlink(OsStr::from_bytes(content), draft)?;
    } else {
        let mode = if kind == Kind::Executable { 0o777 } else { 0o666 };
        File::options().write(true).create_new(true).mode(mode).open(draft)?.write_all(content)?;
    }
    if is_folder(place)? {
        disk.clear(place)?;
    }
    fs::rename(draft, place)?;
    fs::symlink_metadata(place)
}

/// Whether the file is right already. Leaving it alone keeps its modification time.
fn holds(place: &Path, found: &Metadata, file: TrackedFile, content: &[u8]) -> bool {
    if file.kind == Kind::Symlink {
        return fs::read_link(place)
            .is_ok_and(|target| target.into_os_string().into_vec() == content);
    }
    found.is_file()
        && (found.mode() & 0o100 != 0) == (file.kind == Kind::Executable)
        && found.size() == content.len() as u64
        && fs::read(place).is_ok_and(|bytes| bytes == content)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::thread;

    use git2::{ObjectType, Repository};

    use super::super::fixture::Origin;
    use super::super::tree::list_files;
    use super::*;

    /// Checks out the origin's newest commit.
    fn check_out(origin: &Origin, stack_path: &str) -> Result<Checkout, GitError> {
        let mirror = origin.mirror();
        let commit = mirror.fetch_default().unwrap();
        WorkingFolder::new(origin.scratch("work")).check_out(
            &mirror,
            &commit.id,
            Path::new(stack_path),
        )
    }

    /// Everything under `folder`: `*` marks an executable, and `/` an empty folder.
    fn contents(folder: &Path) -> Vec<String> {
        let mut lines = Vec::new();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let (name, path, found) =
                (entry.file_name().display().to_string(), entry.path(), entry.metadata().unwrap());
            if found.is_symlink() {
                lines.push(format!("{name} -> {}", fs::read_link(path).unwrap().display()));
            } else if found.is_file() {
                let mark = if found.mode() & 0o100 == 0 { "" } else { "*" };
                lines.push(format!("{name}{mark}={}", fs::read_to_string(path).unwrap()));
            } else {
                let inner = contents(&path);
                lines.extend(inner.is_empty().then(|| format!("{name}/")));
                lines.extend(inner.iter().map(|line| format!("{name}/{line}")));
            }
        }
        lines.sort();
        lines
    }

    /// Commits a tree that `git add` could not make, from (mode, name, content) entries.
    fn commit_raw(origin: &Origin, entries: &[(&str, &str, &str)]) {
        let repository = Repository::open(origin.file("")).unwrap();
        let mut tree = Vec::new();
        for (mode, name, content) in entries {
            tree.extend(format!("{mode} {name}\0").bytes());
            tree.extend(repository.blob(content.as_bytes()).unwrap().as_bytes());
        }
        let tree = repository.odb().unwrap().write(ObjectType::Tree, &tree).unwrap();
        let commit = origin.git(&["commit-tree", "-m", "Raw", &tree.to_string()]);
        origin.git(&["update-ref", "refs/heads/main", &commit]);
    }

    #[test]
    fn tracked_files_follow_the_commit_and_other_files_stay() {
        let origin = Origin::new();
        origin.commit(&[
            ("app/main.tf", "1"),
            ("app/old.tf", "x"),
            ("gone/deep/a", "x"),
            ("was-file", "x"),
            ("was-dir/a", "x"),
        ]);
        let first = check_out(&origin, "app").unwrap();
        fs::write(first.dir.join("made.txt"), "provider").unwrap();

        origin.git(&["rm", "-r", "app/old.tf", "gone", "was-file", "was-dir"]);
        origin.commit(&[("app/main.tf", "2"), ("was-file/a", "y"), ("was-dir", "y")]);
        let second = check_out(&origin, "app").unwrap();
        assert_eq!(
            contents(&second.root),
            ["app/made.txt=provider", "app/main.tf=2", "was-dir=y", "was-file/a=y"]
        );
        assert_eq!(
            second.tracked,
            ["app/main.tf", "was-dir", "was-file/a"].map(PathBuf::from).into()
        );
    }

    #[test]
    fn edits_by_hand_are_undone_and_modes_and_symlinks_are_kept() {
        let origin = Origin::new();
        origin.commit(&[("edited", "abc"), ("deleted", "1"), ("run", "2"), ("plain", "3")]);
        fs::set_permissions(origin.file("run"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("edited", origin.file("link")).unwrap();
        origin.commit(&[]);
        let root = check_out(&origin, ".").unwrap().root;
        let expected = ["deleted=1", "edited=abc", "link -> edited", "plain=3", "run*=2"];
        assert_eq!(contents(&root), expected);

        let modified = fs::metadata(root.join("edited")).unwrap().modified().unwrap();
        fs::write(root.join("edited"), "xyz").unwrap();
        File::open(root.join("edited")).unwrap().set_modified(modified).unwrap();
        fs::remove_file(root.join("deleted")).unwrap();
        fs::remove_file(root.join("link")).unwrap();
        symlink("plain", root.join("link")).unwrap();
        fs::set_permissions(root.join("run"), fs::Permissions::from_mode(0o644)).unwrap();
        fs::set_permissions(root.join("plain"), fs::Permissions::from_mode(0o755)).unwrap();
        check_out(&origin, ".").unwrap();
        assert_eq!(contents(&root), expected);
    }

    #[test]
    fn an_unchanged_file_is_not_written_again() {
        let origin = Origin::new();
        origin.commit(&[("same", "1"), ("other", "1")]);
        let file = check_out(&origin, "").unwrap().root.join("same");
        let before = File::open(&file).unwrap();
        origin.commit(&[("other", "2")]);
        check_out(&origin, "").unwrap();
        assert_eq!(fs::metadata(&file).unwrap().ino(), before.metadata().unwrap().ino());
    }

    #[test]
    fn links_never_lead_a_write_or_a_removal_outside() {
        let origin = Origin::new();
        let outside = origin.scratch("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("a"), "safe").unwrap();
        symlink(&outside, origin.file("tracked-link")).unwrap();
        origin.commit(&[("kept/a", "1"), ("removed/a", "1"), ("soft", "1"), ("hard", "1")]);
        let root = check_out(&origin, "").unwrap().root;

        for folder in ["kept", "removed"] {
            fs::remove_dir_all(root.join(folder)).unwrap();
            symlink(&outside, root.join(folder)).unwrap();
        }
        fs::remove_file(root.join("soft")).unwrap();
        symlink(outside.join("a"), root.join("soft")).unwrap();
        fs::remove_file(root.join("hard")).unwrap();
        fs::hard_link(outside.join("a"), root.join("hard")).unwrap();
        origin.git(&["rm", "-r", "removed", "tracked-link"]);
        origin.commit(&[("tracked-link/a", "2")]);

        check_out(&origin, "").unwrap();
        assert_eq!(contents(&outside), ["a=safe"]);
        let foreign = format!("removed -> {}", outside.display());
        assert_eq!(contents(&root), ["hard=1", "kept/a=1", &foreign, "soft=1", "tracked-link/a=2"]);
    }

    #[test]
    fn a_commit_with_an_unsafe_name_is_refused() {
        for name in ["..", "../escape", ".git", ".GIT"] {
            let origin = Origin::new();
            commit_raw(&origin, &[("100644", name, "x")]);
            assert!(matches!(check_out(&origin, ""), Err(GitError::UnsafePath { .. })), "{name}");
            assert!(!origin.scratch("work").exists());
        }
    }

    #[test]
    fn a_few_trees_that_describe_endless_paths_are_refused() {
        let origin = Origin::new();
        let repository = Repository::open(origin.file("")).unwrap();
        let mut tree = repository.treebuilder(None).unwrap().write().unwrap();
        for _ in 0..15 {
            let mut builder = repository.treebuilder(None).unwrap();
            for n in 0..10 {
                builder.insert(n.to_string().repeat(250), tree, 0o040000).unwrap();
            }
            tree = builder.write().unwrap();
        }
        let commit = origin.git(&["commit-tree", "-m", "Wide", &tree.to_string()]);
        let commit = repository.find_commit(commit.parse().unwrap()).unwrap();
        assert!(matches!(
            list_files(&repository, &commit, Path::new("")),
            Err(GitError::TooManyFiles { .. })
        ));
    }

    #[test]
    fn the_files_of_a_checkout_that_stopped_half_way_are_removed_later() {
        let origin = Origin::new();
        commit_raw(&origin, &[("100644", "a", "1"), ("100644", &"z".repeat(300), "name too long")]);
        assert!(matches!(check_out(&origin, ""), Err(GitError::Disk { .. })));
        assert_eq!(contents(&origin.scratch("work/files")), ["a=1"]);

        commit_raw(&origin, &[("100644", "b", "2")]);
        assert_eq!(contents(&check_out(&origin, "").unwrap().root), ["b=2"]);
    }

    #[test]
    fn the_stack_path_must_be_a_folder_without_undeclared_submodules() {
        let origin = Origin::new();
        symlink("app", origin.file("link")).unwrap();
        origin.commit(&[("app/main.tf", ""), ("other/main.tf", "")]);
        let id = "1".repeat(40);
        origin.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{id},other/vendor")]);
        origin.git(&["commit", "-m", "Add a submodule"]);

        for (path, expected) in [
            ("absent", "the stack's path `absent` does not exist in commit"),
            ("app/main.tf", "`app/main.tf` is a file or a symlink"),
            ("link/inner", "`link` is a file or a symlink"),
            ("", "`other/vendor` is a Git submodule"),
            ("other", "`other/vendor` is a Git submodule"),
            ("other/vendor", "`other/vendor` is a Git submodule"),
            ("other/vendor/inner", "`other/vendor` is a Git submodule"),
        ] {
            let error = check_out(&origin, path).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{path}: {error}");
        }
        assert!(check_out(&origin, "app").unwrap().dir.join("main.tf").exists());
    }

    #[test]
    fn stacks_share_a_mirror_while_it_fetches() {
        let origin = Origin::new();
        let mirror = origin.mirror();
        origin.commit(&[("n", "0")]);
        thread::scope(|scope| {
            for stack in 0..4 {
                let (origin, mirror) = (&origin, &mirror);
                scope.spawn(move || {
                    let folder = WorkingFolder::new(origin.scratch(&format!("work/{stack}")));
                    for _ in 0..10 {
                        let id = mirror.fetch_default().unwrap().id;
                        let root = folder.check_out(mirror, &id, Path::new("")).unwrap().root;
                        assert_eq!(
                            contents(&root),
                            [format!("n={}", origin.git(&["show", &format!("{id}:n")]))]
                        );
                    }
                });
            }
            for n in 1..10 {
                origin.commit(&[("n", &n.to_string())]);
            }
        });
    }
}

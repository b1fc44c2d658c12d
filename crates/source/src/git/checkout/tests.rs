use std::fs::File;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::thread;

use git2::{ObjectType, Repository};

use super::*;
use crate::git::fixture::{Origin, git};
use crate::git::tree::Tree;
use crate::lang::functions::Usage;

/// Checks out the origin's newest commit.
fn check_out_with(origin: &Origin, stack_path: &str, kept: &Layer) -> Result<Checkout, GitError> {
    let (mirror, stack_path) = (origin.mirror(), Path::new(stack_path));
    let commit = &mirror.fetch_default().unwrap().id;
    origin.folder().check_out(&mirror, &CheckoutSpec { commit, stack_path, declared: &[], kept })
}

/// Gives the top of the checkout.
fn check_out(origin: &Origin, stack_path: &str) -> Result<PathBuf, GitError> {
    check_out_with(origin, stack_path, &Layer::default()).map(|it| it.root().to_owned())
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
fn a_folder_is_its_commit_and_the_kept_files_that_the_commit_has_not_overtaken() {
    let origin = Origin::new();
    let tracked = ["deleted", "edited", "overtaken", "old", "was-file", "was-dir/a"];
    origin.commit(&tracked.map(|name| (name, "1")));
    let first = check_out_with(&origin, "", &Layer::default()).unwrap();
    let root = first.root();
    fs::create_dir_all(root.join("built/empty")).unwrap();
    for name in ["built/a", "edited", "overtaken", "added"] {
        fs::write(root.join(name), "apply").unwrap();
    }
    fs::set_permissions(root.join("built/a"), fs::Permissions::from_mode(0o700)).unwrap();
    symlink("a", root.join("built/link")).unwrap();
    fs::remove_file(root.join("deleted")).unwrap();
    let kept = Layer::decode(&first.capture().unwrap().encode());
    let applied = contents(root);

    fs::write(root.join("built/a"), "plan").unwrap();
    fs::create_dir_all(root.join("vendor/locked")).unwrap();
    fs::write(root.join("vendor/locked/a"), "plan").unwrap();
    fs::set_permissions(root.join("vendor/locked"), fs::Permissions::from_mode(0o500)).unwrap();
    assert_eq!(check_out_with(&origin, "", &kept).unwrap().capture().unwrap(), kept);
    assert_eq!(contents(root), applied);

    origin.git(&["rm", "-r", "old", "was-file", "was-dir"]);
    origin.commit(&["overtaken", "added", "was-file/a", "was-dir"].map(|name| (name, "2")));
    fs::remove_dir_all(root).unwrap();
    check_out_with(&origin, "", &kept).unwrap();
    let expected = "added=2,built/a*=apply,built/empty/,built/link -> a,edited=apply,overtaken=2,\
                    was-dir=2,was-file/a=2";
    assert_eq!(contents(root).join(","), expected);
}

#[test]
fn the_files_of_an_apply_that_was_cut_short_are_found_until_another_layer_is_current() {
    let origin = Origin::new();
    origin.commit(&[("a", "1")]);
    let (folder, mut checkout) =
        (origin.folder(), check_out_with(&origin, "", &Layer::default()).unwrap());
    fs::write(folder.root.join("built"), "apply").unwrap();
    assert_eq!(folder.unsaved(None).unwrap(), None);
    checkout.mark_unsaved(None).unwrap();
    assert_eq!(folder.unsaved(None).unwrap().map(|it| it.len()), Some(1));
    let other = folder.contents().add(&b"another replica's"[..]).unwrap();
    assert_eq!(folder.unsaved(Some(&other)).unwrap(), None);
    folder.mark_saved().unwrap();
    assert_eq!(folder.unsaved(None).unwrap(), None);
}

#[test]
fn only_what_is_used_is_checked_out_and_it_stays_whole() {
    let origin = Origin::new();
    let names =
        ["app/a", "lib/a", "src/deep/a", "list/a", "list/deep/a", "one/a", "one/b", "far/a"];
    origin.commit(&names.map(|name| (name, "")));
    symlink("../lib", origin.file("src/link")).unwrap();
    origin.commit(&[]);
    let mut checkout = check_out_with(&origin, "app", &Layer::default()).unwrap();
    let root = origin.folder().root;
    assert_eq!(contents(&root), ["app/a="]);
    for (path, usage) in [
        ("../src", Usage::Argument),
        ("../list", Usage::Names),
        ("../one/a", Usage::Entry),
        ("../nothing", Usage::Argument),
        ("/etc", Usage::Argument),
    ] {
        checkout.provide(&[root.join("app").join(path)], usage).unwrap();
    }
    checkout.save().unwrap();
    origin.commit(&[("src/new", ""), ("far/new", "")]);
    check_out(&origin, "app").unwrap();
    let expected =
        "app/a=,lib/a=,list/a=,list/deep/,one/a=,src/deep/a=,src/link -> ../lib,src/new=";
    assert_eq!(contents(&root).join(","), expected);
}

#[test]
fn git_knows_the_commit_and_finds_a_part_of_it_clean() {
    let origin = Origin::new();
    origin.commit(&[("app/a", "1")]);
    let (commit, mirror) = (origin.commit(&[("other/a", "1")]), origin.mirror());
    let checkout = check_out_with(&origin, "app", &Layer::default()).unwrap();
    checkout.write_git_dir(&mirror, &commit, &commit).unwrap();
    let ask =
        |question: &str| git(&checkout.root().join("app"), &Vec::from_iter(question.split(' ')));
    assert_eq!(ask("rev-parse HEAD"), commit);
    assert_eq!(Path::new(&ask("rev-parse --show-toplevel")), checkout.root());
    assert_eq!(ask("log --format=%an"), "Ada");
    assert_eq!(ask("status --porcelain"), "");
    assert_eq!(mirror.clone_name(), "origin");
}

#[test]
fn damaged_records_cost_no_file() {
    let origin = Origin::new();
    origin.commit(&[("a", "1")]);
    let checkout = check_out_with(&origin, "", &Layer::default()).unwrap();
    fs::write(checkout.root().join("built"), "kept").unwrap();
    let kept = checkout.capture().unwrap();
    for garbage in [&b""[..], b"\xff\0\t\0x\t../y\0cut", b"stamp\ta"] {
        for record in [MANIFEST, SELECTION] {
            fs::write(origin.scratch("work").join(record), garbage).unwrap();
        }
        fs::write(checkout.root().join("a"), "2").unwrap();
        check_out_with(&origin, "", &kept).unwrap();
        assert_eq!(contents(checkout.root()), ["a=1", "built=kept"]);
    }
}

#[test]
fn edits_by_hand_are_undone_and_modes_and_symlinks_are_kept() {
    let origin = Origin::new();
    origin.commit(&[("edited", "abc"), ("deleted", "1"), ("run", "2"), ("plain", "3")]);
    fs::set_permissions(origin.file("run"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("edited", origin.file("link")).unwrap();
    origin.commit(&[]);
    let root = check_out(&origin, ".").unwrap();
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
    let file = check_out(&origin, "").unwrap().join("same");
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
    let root = check_out(&origin, "").unwrap();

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
    assert_eq!(contents(&root), ["hard=1", "kept/a=1", "soft=1", "tracked-link/a=2"]);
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
    assert!(matches!(Tree::read(&repository, &commit), Err(GitError::TooManyFiles { .. })));
}

#[test]
fn the_files_of_a_checkout_that_stopped_half_way_are_removed_later() {
    let origin = Origin::new();
    commit_raw(&origin, &[("100644", "a", "1"), ("100644", &"z".repeat(300), "name too long")]);
    assert!(matches!(check_out(&origin, ""), Err(GitError::Disk { .. })));
    assert_eq!(contents(&origin.scratch("work/files")), ["a=1"]);

    commit_raw(&origin, &[("100644", "b", "2")]);
    assert_eq!(contents(&check_out(&origin, "").unwrap()), ["b=2"]);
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
    assert!(check_out(&origin, "app").unwrap().join("app/main.tf").exists());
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
                let home = origin.scratch(&format!("work/{stack}"));
                let folder = WorkingFolder { root: home.join("files"), home, is_confined: true };
                for _ in 0..10 {
                    let id = mirror.fetch_default().unwrap().id;
                    let (stack_path, kept) = (Path::new(""), &Layer::default());
                    let spec = CheckoutSpec { commit: &id, stack_path, declared: &[], kept };
                    let root = folder.check_out(mirror, &spec).unwrap().root().to_owned();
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

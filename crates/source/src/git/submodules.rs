//! Fetches the commits that a commit's submodules pin.
//!
//! Each submodule's URL has a bare repository inside the mirror. A reader sees the objects of all of
//! them, so a checkout needs no URL, and works after a submodule has moved or gone.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use git2::{Config, ObjectType, Oid, Repository};

use super::blobs::Blobs;
use super::remote::Remote;
use super::tree::{self, Link};
use super::{GitError, Target};

pub const FOLDER: &str = "submodules";
const DECLARATIONS: &str = ".gitmodules";

/// What `.gitmodules` says of one path.
#[derive(Clone, Default)]
pub struct Declaration {
    url: Option<String>,
    /// `update = none`, with which Git too leaves the folder empty.
    pub is_left_out: bool,
}

/// Lets `repository`, a mirror, read the objects of every submodule that it ever fetched.
pub fn attach_all(repository: &Repository) -> Result<(), GitError> {
    let folder = repository.path().join(FOLDER);
    let entries = match fs::read_dir(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(GitError::disk(&folder))?,
    };
    for entry in entries {
        let store = entry.map_err(GitError::disk(&folder))?.path();
        if store.extension().is_some_and(|extension| extension == "git") {
            attach(repository, &store)?;
        }
    }
    Ok(())
}

fn attach(repository: &Repository, store: &Path) -> Result<(), GitError> {
    let objects = store.join("objects");
    repository
        .odb()
        .and_then(|database| database.add_disk_alternate(&objects.to_string_lossy()))
        .map_err(GitError::mirror(store))
}

/// Asks a submodule's server only for a commit that is not here yet.
pub fn fetch(
    repository: &Repository,
    commit: &git2::Commit<'_>,
    top: &Remote<'_>,
) -> Result<(), GitError> {
    let tree = commit.tree().map_err(GitError::mirror(repository.path()))?;
    if tree.get_name(DECLARATIONS).is_none() {
        return Ok(());
    }
    let mut urls = HashMap::from([(PathBuf::new(), top.url.clone())]);
    let mut enter = |link: &Link<'_>| {
        let declaration = declaration(repository, link)?;
        let (Some(text), Some(owner), false) =
            (declaration.url, urls.get(link.owner_path), declaration.is_left_out)
        else {
            return Ok(None);
        };
        let url = owner.of_submodule(&text).map_err(GitError::SubmoduleUrl)?;
        if repository.find_commit(link.commit).is_err() {
            // The name leaves out the URL's credentials, which may change.
            let name = Oid::hash_object(ObjectType::Blob, url.to_string().as_bytes())
                .map_err(GitError::mirror(repository.path()))?;
            let store = repository.path().join(FOLDER).join(format!("{name}.git"));
            Remote { url: &url, ..*top }.fetch(&store, &Target::Commit(link.commit.to_string()))?;
            attach(repository, &store)?;
        }
        urls.insert(link.path.to_owned(), url);
        let pinned = repository.find_commit(link.commit);
        Ok(Some(pinned.map_err(GitError::mirror(repository.path()))?.tree_id()))
    };
    tree::walk(
        repository,
        commit,
        |_, _| Ok(()),
        |link| {
            enter(link).map_err(|cause| GitError::Submodule {
                path: link.path.to_owned(),
                commit: commit.id().to_string(),
                cause: Box::new(cause),
            })
        },
    )
}

pub fn declaration(repository: &Repository, link: &Link<'_>) -> Result<Declaration, GitError> {
    let tree =
        repository.find_tree(link.owner_tree).map_err(GitError::mirror(repository.path()))?;
    let file = tree.get_name(DECLARATIONS).filter(|file| file.kind() == Some(ObjectType::Blob));
    let Some(file) = file else { return Ok(Declaration::default()) };
    let blob = Blobs::new(repository).read(file.id(), Path::new(DECLARATIONS))?;
    // libgit2 reads settings only from a file.
    let copy = tempfile::NamedTempFile::new()
        .and_then(|mut copy| copy.write_all(blob.content()).map(|()| copy))
        .map_err(GitError::disk(&env::temp_dir()))?;
    let path = link.path.strip_prefix(link.owner_path).unwrap_or(link.path);
    read(copy.path(), path).map_err(|error| {
        GitError::Gitmodules(error.message().replace(&*copy.path().to_string_lossy(), DECLARATIONS))
    })
}

fn read(file: &Path, path: &Path) -> Result<Declaration, git2::Error> {
    let mut values = HashMap::new();
    Config::open(file)?.entries(None)?.for_each(|entry| {
        if entry.include_depth() == 0 && entry.has_value() {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            values.insert(text(entry.name_bytes()), text(entry.value_bytes()));
        }
    })?;
    let sections = values.iter().filter(|(_, value)| Path::new(value) == path);
    let section = sections.filter_map(|(key, _)| key.strip_suffix(".path")).max();
    let value = |key| values.get(&format!("{}.{key}", section?));
    Ok(Declaration {
        url: value("url").cloned(),
        is_left_out: value("update").is_some_and(|update| update == "none"),
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::super::fixture::Origin;
    use super::*;

    /// Commits `origin` with one submodule. `lines` go into its declaration.
    fn pin(origin: &Origin, path: &str, commit: &str, lines: &str) -> String {
        fs::create_dir_all(origin.file(path)).unwrap();
        origin.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
        origin.commit(&[(DECLARATIONS, &format!("[submodule \"a.b\"]\npath = {path}\n{lines}\n"))])
    }

    /// Each origin is the folder `origin` in a temporary folder of its own.
    fn relative_url(origin: &Origin) -> String {
        format!("url = ../../{}/origin", origin.scratch("").file_name().unwrap().display())
    }

    #[test]
    fn nested_submodules_are_at_their_pinned_commits_even_after_their_servers_are_gone() {
        let [top, middle, inner] = [(); 3].map(|()| Origin::new());
        inner.commit(&[("app/run", "old")]);
        fs::set_permissions(inner.file("app/run"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("run", inner.file("app/link")).unwrap();
        let versions = [inner.commit(&[]), inner.commit(&[("app/run", "new")])];
        inner.commit(&[("app/run", "never pinned")]);
        let mirror = top.mirror();
        let commits = versions.map(|version| {
            let pinned = pin(&middle, "deep/inner", &version, &relative_url(&inner));
            pin(&top, "vendor", &pinned, &relative_url(&middle));
            mirror.fetch_default().unwrap().id
        });
        drop((middle, inner));

        let (mirror, path) = (top.mirror(), Path::new("vendor/deep/inner/app"));
        assert_eq!(mirror.fetch_default().unwrap().id, commits[1]);
        for (commit, content) in [(&commits[1], "new"), (&commits[0], "old")] {
            let checkout = top.check_out(&mirror, commit, "vendor/deep/inner/app");
            mirror.export(commit, &top.scratch(content)).unwrap();
            for folder in [checkout.unwrap().root().join(path), top.scratch(content).join(path)] {
                assert!(folder.join("link").is_symlink());
                assert_eq!(fs::read_to_string(folder.join("link")).unwrap(), content);
                assert_ne!(folder.join("run").metadata().unwrap().permissions().mode() & 0o100, 0);
            }
        }
    }

    #[test]
    fn a_submodule_that_cannot_be_had_fails_each_fetch_unless_it_is_left_out() {
        let [top, library] = [(); 2].map(|()| Origin::new());
        library.commit(&[("a", "1")]);
        let (mirror, absent) = (top.mirror(), "1".repeat(40));
        for (lines, cause) in [
            (relative_url(&library).as_str(), "has no commit 1111"),
            ("url = ../absent", "there is no such folder"),
            ("url = ftp://127.0.0.1/a", "its URL cannot be used"),
            ("[broken", "cannot read .gitmodules"),
        ] {
            pin(&top, "lib", &absent, lines);
            for _ in 0..2 {
                let error = mirror.fetch_default().unwrap_err().to_string();
                assert!(error.starts_with("cannot get the submodule `lib` of commit"), "{error}");
                assert!(error.contains(cause), "{error}");
            }
        }
        pin(&top, "lib", &absent, "url = ../absent\nupdate = none");
        mirror.export(&mirror.fetch_default().unwrap().id, &top.scratch("out")).unwrap();
        assert_eq!(fs::read_dir(top.scratch("out")).unwrap().count(), 1);
    }
}

//! Which commit of a repository is wanted.

use std::fmt;

use git2::{ErrorCode, Oid, Reference, Repository};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    DefaultBranch,
    Branch(String),
    Tag(String),
    /// A full hash.
    Commit(String),
    /// A tag, else a branch, else a full or short hash; or a whole name such as `refs/pull/1/head`.
    Any(String),
}

/// Whether a branch or a tag can have this name.
pub fn is_ref_name(name: &str) -> bool {
    name != "HEAD"
        && !name.contains('\0')
        && Reference::is_valid_name(&format!("refs/heads/{name}"))
}

pub fn is_commit_id(text: &str) -> bool {
    text.len() == 40 && is_hash_prefix(text)
}

fn is_hash_prefix(text: &str) -> bool {
    (4..=40).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Target {
    /// The commit, if the target alone settles it.
    pub(super) fn pinned(&self) -> Option<Oid> {
        match self {
            Self::Commit(id) | Self::Any(id) if is_commit_id(id) => id.parse().ok(),
            _ => None,
        }
    }

    pub(super) fn refspecs(&self) -> Vec<String> {
        let refs = match self {
            Self::DefaultBranch | Self::Branch(_) => vec!["refs/heads/*"],
            Self::Any(name) if is_unusual_ref(name) => vec![name.as_str()],
            _ => vec!["refs/heads/*", "refs/tags/*"],
        };
        refs.iter().map(|name| format!("+{name}:{name}")).collect()
    }

    /// `head` is the whole name of the remote's default branch.
    pub(super) fn resolve(
        &self,
        repository: &Repository,
        head: Option<&str>,
    ) -> Result<Option<Oid>, git2::Error> {
        let named = |name: &str| {
            if name.contains('\0') {
                return Ok(None);
            }
            found(repository.find_reference(name).and_then(|tip| tip.peel_to_commit()))
        };
        let hashed = |hash: &str| match is_hash_prefix(hash) {
            true => found(repository.find_commit_by_prefix(hash)),
            false => Ok(None),
        };
        match self {
            Self::DefaultBranch => head.map_or(Ok(None), named),
            Self::Branch(name) => named(&format!("refs/heads/{name}")),
            Self::Tag(name) => named(&format!("refs/tags/{name}")),
            Self::Commit(id) => hashed(id),
            Self::Any(name) if name == "HEAD" => head.map_or(Ok(None), named),
            Self::Any(name) if is_commit_id(name) => hashed(name),
            Self::Any(name) => {
                for prefix in ["refs/tags/", "refs/heads/", "refs/"] {
                    let short = name.strip_prefix(prefix).unwrap_or(name);
                    if let Some(id) = named(&format!("{prefix}{short}"))? {
                        return Ok(Some(id));
                    }
                }
                // In a clone, which is what OpenTofu makes, the branches have these names too.
                match name.strip_prefix("origin/").or(name.strip_prefix("remotes/origin/")) {
                    Some("HEAD") => head.map_or(Ok(None), named),
                    Some(branch) => named(&format!("refs/heads/{branch}")),
                    None => hashed(name),
                }
            }
        }
    }
}

fn is_unusual_ref(name: &str) -> bool {
    name.starts_with("refs/") && is_ref_name(name)
}

fn found(commit: Result<git2::Commit<'_>, git2::Error>) -> Result<Option<Oid>, git2::Error> {
    match commit {
        Ok(commit) => Ok(Some(commit.id())),
        Err(error) if matches!(error.code(), ErrorCode::NotFound | ErrorCode::InvalidSpec) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DefaultBranch => f.write_str("default branch"),
            Self::Branch(name) => write!(f, "branch `{name}`"),
            Self::Tag(name) => write!(f, "tag `{name}`"),
            Self::Commit(id) => write!(f, "commit {id}"),
            Self::Any(name) => write!(f, "tag, branch or commit `{name}`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Access;
    use super::super::fixture::Origin;
    use super::Target::*;

    #[test]
    fn each_kind_of_target_finds_its_commit() {
        let origin = Origin::new();
        let [first, second, main] = ["1", "2", "3"].map(|text| origin.commit(&[("a", text)]));
        origin.git(&["tag", "-am", "Release", "v1", &first]);
        origin.git(&["branch", "v1", &second]);
        origin.git(&["branch", "team/live", &second]);
        let proposed = origin.git(&["commit-tree", "-m", "Proposed", "HEAD^{tree}"]);
        origin.git(&["update-ref", "refs/pull/1/head", &proposed]);
        let mirror = origin.mirror();
        let fetch = |target| {
            let commit = mirror.fetch(&target, &Access::default());
            commit.map(|commit| commit.id).map_err(|error| error.to_string())
        };
        for (target, expected) in [
            (Commit(second.clone()), &second),
            (Tag("v1".into()), &first),
            (Branch("v1".into()), &second),
            (Any("v1".into()), &first),
            (Any("refs/heads/v1".into()), &second),
            (Any("team/live".into()), &second),
            (Any("origin/v1".into()), &second),
            (Any("origin/HEAD".into()), &main),
            (Any("HEAD".into()), &main),
            (Any(first[..7].into()), &first),
            (Any(first.to_uppercase()), &first),
            (Any("refs/pull/1/head".into()), &proposed),
        ] {
            assert_eq!(fetch(target.clone()).as_ref(), Ok(expected), "{target}");
        }

        origin.git(&["tag", "--force", "v1", &main]);
        assert_eq!(fetch(Tag("v1".into())), Ok(main));
        origin.git(&["tag", "--delete", "v1"]);
        let absent =
            ["main~1", "", "a\0", "refs/*", "refs/pull/2/head"].map(|name| Any(name.into()));
        for target in [Tag("v1".into()), Commit("1".repeat(40))].into_iter().chain(absent) {
            let error = fetch(target.clone()).unwrap_err();
            assert!(error.ends_with(&format!("has no {target}")), "{error}");
        }
        std::fs::remove_dir_all(origin.file("")).unwrap();
        assert_eq!(fetch(Commit(first.clone())), Ok(first));
    }
}

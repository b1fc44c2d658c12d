//! What the settings should follow, when `scan` is given a clone.

use std::path::Path;

use git2::Repository;

use crate::settings;
use crate::source::git::{RemoteUrl, Target};

/// The daemon must not follow whatever is checked out, or it would apply a person's experiments.
pub struct Upstream {
    pub url: RemoteUrl,
    pub target: Target,
    /// Whether `url` is the clone itself, which has no `origin`.
    pub is_clone: bool,
}

impl Upstream {
    /// Also gives what to scan.
    pub fn of(given: &settings::Repository) -> (Self, Target) {
        let plain = Self { url: given.url.clone(), target: given.target.clone(), is_clone: false };
        let of_clone = given.url.local_path().and_then(|it| Self::of_clone(it, given));
        of_clone.unwrap_or((plain, given.target.clone()))
    }

    fn of_clone(folder: &Path, given: &settings::Repository) -> Option<(Self, Target)> {
        let clone = Repository::open(folder).ok().filter(|it| !it.is_bare())?;
        let (head, config) = (clone.head().ok()?, clone.config().ok()?);
        let scanned = match &given.target {
            Target::DefaultBranch if head.is_branch() => {
                Target::Branch(String::from_utf8_lossy(head.shorthand_bytes()).into())
            }
            Target::DefaultBranch => Target::Commit(head.target()?.to_string()),
            named => named.clone(),
        };
        let origin = config.get_string("remote.origin.url").ok();
        let upstream = match origin.and_then(|it| RemoteUrl::parse(&it, folder).ok()) {
            Some(url) => Self { url, target: given.target.clone(), is_clone: false },
            None => Self { url: given.url.clone(), target: scanned.clone(), is_clone: true },
        };
        Some((upstream, scanned))
    }
}

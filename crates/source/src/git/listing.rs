//! A commit's files as they are to be written. All stacks of a repository share one listing.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::attributes::{self, Withheld};
use super::tree::{Submodule, Tree, below};
use super::{GitError, Mirror};

/// Most stacks are at the tip, and a few at a baseline or in a preview.
const MAX_LISTINGS: usize = 4;

pub struct Listing {
    pub tree: Tree,
    withheld: BTreeMap<PathBuf, Withheld>,
}

/// The last that were used, newest first.
#[derive(Default)]
pub struct Listings(Mutex<VecDeque<Arc<Listing>>>);

impl Listing {
    /// Fails unless the true content of the whole folder at `path` can be written.
    pub fn require_folder(&self, path: &Path) -> Result<(), GitError> {
        self.tree.require_folder(path)?;
        let Some((path, cause)) = below(&self.withheld, path).next() else { return Ok(()) };
        let (path, commit) = (path.clone(), self.tree.commit.to_string());
        Err(match cause {
            Withheld::Lfs => GitError::Lfs { path, commit },
            Withheld::Encoding => GitError::Encoding { path, commit },
        })
    }
}

impl Mirror {
    /// Stacks that ask at the same time wait for one reading.
    pub(super) fn listing(&self, commit: &str) -> Result<Arc<Listing>, GitError> {
        let mut recent = self.listings.0.lock();
        let known = recent.iter().position(|it| commit.parse() == Ok(it.tree.commit));
        let listing = match known.and_then(|position| recent.remove(position)) {
            Some(listing) => listing,
            None => {
                let repository = self.open_for(commit)?;
                let mut tree = Tree::read(&repository, &self.find(&repository, commit)?)?;
                let withheld = attributes::apply(&repository, &mut tree)?;
                Arc::new(Listing { tree, withheld })
            }
        };
        // A later fetch may bring what is missing.
        if !listing.tree.submodules.values().any(|it| *it == Submodule::Missing) {
            recent.push_front(Arc::clone(&listing));
            recent.truncate(MAX_LISTINGS);
        }
        Ok(listing)
    }
}

//! What a branch would become if another were merged into it.

use git2::Signature;

use super::{GitError, Mirror};

impl Mirror {
    /// Adds the merge to the mirror, under no name, and gives its hash. `None` if there are conflicts.
    pub fn merge(&self, base: &str, head: &str) -> Result<Option<String>, GitError> {
        let repository = self.open_for(head)?;
        let (base, head) = (self.find(&repository, base)?, self.find(&repository, head)?);
        let merge = || {
            let mut index = repository.merge_commits(&base, &head, None)?;
            if index.has_conflicts() {
                return Ok(None);
            }
            let tree = repository.find_tree(index.write_tree_to(&repository)?)?;
            // The same parents give the same commit, so a repeat adds nothing.
            let author = Signature::new("aplomb", "aplomb@localhost", &head.time())?;
            let id =
                repository.commit(None, &author, &author, "Preview", &tree, &[&base, &head])?;
            Ok(Some(id.to_string()))
        };
        merge().map_err(GitError::mirror(repository.path()))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::fixture::Origin;

    #[test]
    fn a_merge_differs_from_its_base_only_by_what_the_branch_changed() {
        let origin = Origin::new();
        origin.commit(&[("a", "1"), ("b", "1")]);
        origin.git(&["checkout", "-b", "topic"]);
        let head = origin.commit(&[("a", "2"), ("b", "1")]);
        origin.git(&["checkout", "main"]);
        let base = origin.commit(&[("a", "1"), ("b", "2")]);
        let rival = origin.commit(&[("a", "3"), ("b", "2")]);
        let mirror = origin.mirror();
        mirror.fetch_default().unwrap();

        let merged = mirror.merge(&base, &head).unwrap().unwrap();
        assert_eq!(mirror.changed(&base, &merged).unwrap(), [Path::new("a")]);
        assert_eq!(mirror.merge(&rival, &head).unwrap(), None);
    }
}

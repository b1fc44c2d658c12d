//! The contents of files. Git compresses and shares them, so a small push can hold terabytes.

use std::cell::Cell;
use std::path::Path;

use git2::{Blob, Oid, Repository};

use super::GitError;

const MAX_FILE_MIB: usize = 512;
const MAX_TOTAL_MIB: usize = 8192;

/// Reads the files of one commit.
pub struct Blobs<'a> {
    repository: &'a Repository,
    file_mib: usize,
    total_mib: usize,
    bytes: Cell<usize>,
}

impl<'a> Blobs<'a> {
    pub fn new(repository: &'a Repository) -> Self {
        Self { repository, file_mib: MAX_FILE_MIB, total_mib: MAX_TOTAL_MIB, bytes: Cell::new(0) }
    }

    pub fn read(&self, id: Oid, path: &Path) -> Result<Blob<'a>, GitError> {
        let place = self.repository.path();
        let header = self.repository.odb().and_then(|objects| objects.read_header(id));
        let (size, _) = header.map_err(GitError::mirror(place))?;
        self.bytes.set(self.bytes.get().saturating_add(size));
        if size > self.file_mib << 20 {
            return Err(GitError::FileTooLarge { path: path.to_owned(), mib: self.file_mib });
        } else if self.bytes.get() >> 20 > self.total_mib {
            return Err(GitError::CommitTooLarge { mib: self.total_mib });
        }
        self.repository.find_blob(id).map_err(GitError::mirror(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_all_files_together_have_a_limit() {
        let folder = tempfile::tempdir().unwrap();
        let repository = Repository::init_bare(folder.path()).unwrap();
        let [fitting, large] =
            [0, 1].map(|more| repository.blob(&vec![0; (1 << 20) + more]).unwrap());
        let blobs = || Blobs { file_mib: 1, total_mib: 2, ..Blobs::new(&repository) };
        let refusal = blobs().read(large, Path::new("big")).unwrap_err().to_string();
        assert_eq!(refusal, "`big` is larger than the limit of 1 MiB for a file in Git");
        let blobs = blobs();
        let read = [(); 3].map(|()| blobs.read(fitting, Path::new("same")));
        assert!(matches!(read, [Ok(_), Ok(_), Err(GitError::CommitTooLarge { mib: 2 })]));
    }
}

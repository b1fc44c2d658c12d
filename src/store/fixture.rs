//! A store for unit tests.

use tempfile::TempDir;

use super::{Cipher, DataDir, Member, PrivatePostgres, Store};

/// A PostgreSQL that lasts until it is dropped.
pub struct TestDatabase {
    pub postgres: PrivatePostgres,
    _folder: TempDir,
}

impl TestDatabase {
    pub async fn with_stacks(names: &[&str]) -> (Self, Store) {
        let folder = tempfile::tempdir().unwrap();
        let postgres =
            PrivatePostgres::start(&DataDir::open(folder.path()).unwrap()).await.unwrap();
        let store = Store::open(postgres.connect_options(), Cipher::new([1; 32])).await.unwrap();
        let members = names.iter().map(|&name| Member { name: name.into(), ..Member::default() });
        store.register(&members.collect::<Vec<_>>()).await.unwrap();
        (Self { postgres, _folder: folder }, store)
    }
}

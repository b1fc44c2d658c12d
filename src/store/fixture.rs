//! A store for unit tests.

use tempfile::TempDir;

use super::*;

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
        roster::register(&store, &members.collect::<Vec<_>>()).await.unwrap();
        (Self { postgres, _folder: folder }, store)
    }
}

/// For new inputs, and without a plan.
pub async fn write_run(lease: &Lease, run: RunTarget, change: RunChange) -> Result<RunId> {
    let write = RunWrite::new(RunKind::NewInputs, run, change);
    Ok(runs::write(lease, &write, None).await?.unwrap())
}

pub async fn create_run(lease: &Lease) -> RunId {
    write_run(lease, RunTarget::New(Trigger::Commit), RunChange::None).await.unwrap()
}

pub async fn live_runs(lease: &Lease) -> Vec<(RunId, RunKind)> {
    let (stored, ..) = snapshot::read(lease, i64::MAX, LEASE_TIME).await.unwrap();
    stored.runs.iter().map(|run| (run.id, run.kind)).collect()
}

/// Of the repository `infra`.
pub fn pinned_inputs(commit: &str) -> crate::runner::PinnedInputs {
    let commit = serde_json::json!({ "id": commit, "author": "", "subject": "" });
    let inputs = serde_json::json!({
        "repository": "infra", "commit": commit, "path": "", "workspace": "default",
        "plain_env": {}, "var_files": [], "variables": {}, "from_environment": {},
    });
    serde_json::from_value(serde_json::json!({ "inputs": inputs, "providers": {} })).unwrap()
}

/// Lets every stack's own lease time run out, and keeps its row locked until the result is dropped.
pub async fn expire_and_lock(store: &Store) -> sqlx::PgTransaction<'static> {
    let expire = sqlx::query("UPDATE stacks SET lease_until = now() - interval '1 hour'");
    expire.execute(&store.pool).await.unwrap();
    let mut transaction = store.pool.begin().await.unwrap();
    sqlx::query("SELECT FROM stacks FOR UPDATE").execute(&mut *transaction).await.unwrap();
    transaction
}

//! The store against a real PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::fixture::{create_run, live_runs, pinned_inputs, write_run};
use super::*;
use crate::module::addr::ObjectAddr;
use crate::state::{Attributes, Edit, Intent, Journal, Object, Operation, Output};

struct Fixture {
    store: Store,
    stack: StackId,
    database: TestDatabase,
}

impl Fixture {
    async fn new() -> Self {
        let (database, store) = TestDatabase::with_stacks(&["app"]).await;
        let stack = stacks::find(&store, "app").await.unwrap().unwrap().id;
        Self { store, stack, database }
    }

    async fn lease(&self, holder: &str) -> Option<Lease> {
        self.store.acquire("app", holder).await.unwrap().map(|(lease, _)| lease)
    }

    async fn sql(&self, statement: &'static str) {
        sqlx::raw_sql(statement).execute(&self.store.pool).await.unwrap();
    }
}

fn address(text: &str) -> ObjectAddr {
    text.parse().unwrap()
}

fn put(at: &str, attributes: &str) -> Edit {
    let object = Object {
        provider: r#"provider["example.com/acme/fake"]"#.parse().unwrap(),
        schema_version: 0,
        attributes: Attributes::Json(attributes.into()),
        sensitive: Vec::new(),
        hidden: Vec::new(),
        also_hidden: Vec::new(),
        import_secrets: Vec::new(),
        applied: None,
        private: String::new(),
        dependencies: Arc::new([]),
        create_before_destroy: false,
        tainted: false,
        other: Default::default(),
    };
    Edit::Put(address(at), object.into())
}

#[tokio::test]
async fn stored_state_follows_its_edits_and_is_bound_to_its_rows_and_key() {
    let fixture = Fixture::new().await;
    let lease = fixture.lease("me").await.unwrap();
    let intent = |at| Intent {
        id: Uuid::new_v4(),
        object: address(at),
        operation: Operation::Create,
        planned: None,
    };
    let (closed, left_open) = (intent("a.one"), intent("a.lost"));
    let long_key: String = (0..200).map(|_| Uuid::new_v4().to_string()).collect();
    let output =
        |name: &str| Edit::SetOutput(name.into(), Output { value: name.into(), sensitive: true });
    let commits = [
        vec![
            Edit::Open(closed.clone()),
            Edit::Open(left_open.clone()),
            output("kept"),
            output("gone"),
        ],
        vec![put("a.one", "1"), Edit::Close(closed.id), put("a.two", "2"), put("data.a.b", "3")],
        vec![
            Edit::Remove(address("a.one")),
            put("a.one", "4"),
            put("a.brief", "5"),
            Edit::Remove(address("a.brief")),
        ],
        vec![Edit::Remove(address("a.two")), Edit::RemoveOutput("gone".into())],
        vec![put(&format!("a.long[\"{long_key}\"]"), "6")],
    ];
    let mut expected = lease.state().await.unwrap();
    for edits in commits {
        edits.iter().for_each(|edit| expected.edit(edit.clone()));
        lease.journal(None, false).commit(edits).await.unwrap();
    }
    fixture.sql("UPDATE stacks SET name = 'renamed'").await;
    let state = lease.state().await.unwrap();
    assert_eq!(
        (state.serial, &state.objects, &state.outputs),
        (5, &expected.objects, &expected.outputs)
    );
    assert_eq!(state.intents.keys().collect::<Vec<_>>(), [&left_open.id]);
    let record = stacks::find(&fixture.store, "renamed").await.unwrap().unwrap();
    assert_eq!((record.resources, record.uncertain), (2, vec!["a.lost".to_owned()]));
    let history =
        "SELECT serial, sealed IS NULL FROM state_history WHERE name = 'a.two' ORDER BY 1";
    let history: Vec<(i64, bool)> =
        sqlx::query_as(history).fetch_all(&fixture.store.pool).await.unwrap();
    assert_eq!(history, [(2, false), (4, true)]);

    fixture
        .sql("UPDATE objects SET sealed = (SELECT sealed FROM objects WHERE address = 'a.one')")
        .await;
    assert!(matches!(lease.state().await, Err(StoreError::Cipher(CipherError::Damaged))));
    let reopen =
        |key| Store::open(fixture.database.postgres.connect_options(), Cipher::new([key; 32]));
    assert!(matches!(reopen(2).await, Err(StoreError::Cipher(CipherError::UnknownKey { .. }))));
    fixture.sql("INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)").await;
    assert!(matches!(reopen(1).await, Err(StoreError::TooNew(9999))));
}

#[tokio::test]
async fn a_holder_that_was_replaced_writes_nothing_and_a_partial_apply_voids_the_baseline() {
    let mut fixture = Fixture::new().await;
    let old = fixture.lease("old").await.unwrap();
    let converge = async |run, commit| {
        let end = Conclusion::new(RunPhase::Applied, Vec::new(), Default::default());
        let end = Conclusion { baseline: Some(pinned_inputs(commit)), ..end };
        write_run(&old, RunTarget::Existing(run), RunChange::Conclude(end.into())).await
    };
    let baseline = async |lease| {
        let (_, baseline, _) = snapshot::read(lease, 0, LEASE_TIME).await.unwrap();
        baseline.map(|baseline| baseline.inputs.commit.id)
    };
    converge(create_run(&old).await, "first").await.unwrap();
    let run =
        write_run(&old, RunTarget::New(Trigger::Commit), RunChange::BeginApply).await.unwrap();
    assert!(fixture.lease("new").await.is_none());

    // A lease that ran out goes on for as long as nobody takes it.
    fixture.sql("UPDATE stacks SET lease_until = now() - interval '1s'").await;
    assert!(fixture.lease("new").await.is_none(), "the database has only just started");
    fixture.store.lease_time = std::time::Duration::from_millis(2);
    old.journal(Some(run), false).commit(vec![put("a.one", "1")]).await.unwrap();
    let new = fixture.lease("new").await.unwrap();
    assert_eq!(
        history::run(&fixture.store, run).await.unwrap().unwrap().status,
        RunStatus::Interrupted
    );
    let heartbeat = Presence::new("old").renew(&fixture.store, &[old.stack], false).await.unwrap();
    assert!(heartbeat.held.is_empty());
    let late = old.journal(Some(run), true).commit(vec![put("a.two", "2")]).await;
    assert!(late.unwrap_err().to_string().contains("taken over"));
    assert!(matches!(converge(run, "other").await, Err(StoreError::LeaseLost)));
    assert_eq!(new.state().await.unwrap().objects.len(), 1);
    assert_eq!(baseline(&new).await.as_deref(), Some("first"));

    new.journal(None, true).commit(vec![put("a.two", "2")]).await.unwrap();
    assert_eq!(baseline(&new).await, None);
    fixture.store.release(Some("new")).await.unwrap();
    assert!(fixture.lease("old").await.is_some());
}

#[tokio::test]
async fn a_commit_reads_no_object_but_its_own() {
    let fixture = Fixture::new().await;
    let lease = fixture.lease("me").await.unwrap();
    // The planner's worst case: it knows that the table is empty, and then the table grows.
    fixture.sql("ANALYZE").await;
    for number in 0..300 {
        let edits = vec![put(&format!("a.many[{number}]"), "1"), Edit::Remove(address("a.absent"))];
        lease.journal(None, false).commit(edits).await.unwrap();
    }
    // A session reports its counts when it ends.
    fixture.store.close().await;
    let pool = sqlx::PgPool::connect_lazy_with(fixture.database.postgres.connect_options());
    let counts = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
                  WHERE relname = 'objects' AND n_tup_ins = 300";
    let reported = async {
        loop {
            match sqlx::query_scalar::<_, i64>(counts).fetch_optional(&pool).await.unwrap() {
                Some(rows_read) => return rows_read,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    assert_eq!(tokio::time::timeout(Duration::from_secs(90), reported).await.unwrap(), 0);
}

#[tokio::test]
async fn only_an_interrupted_create_asks_for_an_answer() {
    let fixture = Fixture::new().await;
    let lease = fixture.lease("me").await.unwrap();
    let calls = [
        ("a.new", Operation::Create),
        ("a.changed", Operation::Update),
        ("a.old", Operation::Delete),
    ];
    let edits = calls.map(|(at, operation)| {
        Edit::Open(Intent { id: Uuid::new_v4(), object: address(at), operation, planned: None })
    });
    lease.journal(None, false).commit(edits.into()).await.unwrap();
    assert_eq!(recovery::open_creates(&fixture.store, lease.stack).await.unwrap(), ["a.new"]);
}

#[tokio::test]
async fn a_person_writes_only_when_nothing_is_uncertain_and_ends_what_the_daemon_knew() {
    let fixture = Fixture::new().await;
    let (store, stack) = (&fixture.store, fixture.stack);
    let lease = fixture.lease("me").await.unwrap();
    let (id, object) = (Uuid::new_v4(), address("a.lost"));
    let intent = Intent { id, object, operation: Operation::Create, planned: None };
    lease.journal(None, false).commit(vec![Edit::Open(intent)]).await.unwrap();
    let since = jiff::Timestamp::now();
    let lock = ClientLock { id: "l".into(), who: "ada".into(), operation: String::new(), since };
    assert!(matches!(
        client_lock::lock(store, stack, &lock, "admin").await,
        Err(Refusal::Uncertain { .. })
    ));
    assert!(matches!(revision::revise(store, stack, None).await, Err(Refusal::Uncertain { .. })));

    // A revision that is given up leaves the lease as it was.
    lease.journal(None, false).commit(vec![Edit::Close(id), put("a.one", "1")]).await.unwrap();
    drop(revision::revise(store, stack, None).await.unwrap());
    let (address, kind) = ("a.one".parse().unwrap(), Default::default());
    drift::record(
        &lease,
        &[crate::report::DriftedObject { address, id: None, kind, attributes: Vec::new() }],
        &[],
    )
    .await
    .unwrap();

    let revision = revision::revise(store, stack, None).await.unwrap();
    let mut state = revision.before.state.clone();
    state.objects.clear();
    let entry = AuditEntry { actor: "admin", action: "state.rm", detail: serde_json::json!({}) };
    assert_eq!(revision.commit(&state, entry).await.unwrap(), 3);
    assert!(lease.journal(None, false).commit(vec![put("a.one", "2")]).await.is_err());
    let record = stacks::find(store, "app").await.unwrap().unwrap();
    assert_eq!((record.resources, record.drifted), (0, 0));

    client_lock::lock(store, stack, &lock, "admin").await.unwrap();
    assert!(fixture.lease("me").await.is_none());
    client_lock::unlock(store, stack, Some("l"), false, "admin").await.unwrap();
    assert!(fixture.lease("me").await.is_some());
}

#[tokio::test]
async fn every_sealed_column_is_rotated() {
    let fixture = Fixture::new().await;
    let not_sealed = [
        "answers.digest",
        "hints.address_hash",
        "objects.address_hash",
        "observations.address_hash",
        "observations.digest",
        "runs.digest",
        "runs.inputs_digest",
        "sessions.hash",
        "tokens.hash",
    ];
    let mut listed: std::collections::BTreeSet<_> = not_sealed.map(String::from).into();
    for column in rotation::SEALED {
        listed.extend([column.key_id, column.sealed].map(|it| format!("{}.{it}", column.table)));
    }
    let catalog = sqlx::query_scalar(
        "SELECT table_name || '.' || column_name FROM information_schema.columns
         WHERE table_schema = 'public' AND table_name <> '_sqlx_migrations'
             AND (udt_name IN ('bytea', '_bytea') OR column_name LIKE '%key_id')",
    );
    let catalog: Vec<String> = catalog.fetch_all(&fixture.store.pool).await.unwrap();
    assert_eq!(listed, catalog.into_iter().collect());
}

#[tokio::test]
async fn a_rotation_keeps_values_and_digests_and_passes_over_what_is_locked_or_damaged() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let fixture = Fixture::new().await;
    let lease = fixture.lease("old").await.unwrap();
    let edits = (0..100).map(|n| put(&format!("a.n{n}"), &format!("{{\"n\":{n}}}"))).collect();
    lease.journal(None, false).commit(edits).await.unwrap();
    let before = lease.state().await.unwrap().objects;
    fixture.sql("DELETE FROM key_users").await;
    let open = |old: &[u8]| {
        let cipher = Cipher::new([2; 32]).also_reading(&BASE64_STANDARD.encode(old)).unwrap();
        Store::open(fixture.database.postgres.connect_options(), cipher)
    };
    let digest = |store: &Store| BASE64_STANDARD.encode(store.cipher.digester("plan").finish());
    let (store, old) = (open(&[1; 32]).await.unwrap(), fixture.store.cipher.key_id());
    assert_eq!(digest(&store), digest(&fixture.store));

    let mut writer = store.pool.begin().await.unwrap();
    let lock = sqlx::query("SELECT FROM objects WHERE address = 'a.n7' FOR UPDATE");
    lock.execute(&mut *writer).await.unwrap();
    fixture.sql("UPDATE state_history SET sealed = 'x' WHERE name = 'a.n9'").await;
    let pass = rotation::rotate_from(&store, old).await.unwrap();
    assert_eq!((pass.sealed, pass.damaged.len(), pass.retired), (199, 1, false));
    writer.commit().await.unwrap();
    fixture.sql("DELETE FROM state_history WHERE name = 'a.n9'").await;
    keys::announce_own(&fixture.store).await.unwrap();
    let pass = rotation::rotate_from(&store, old).await.unwrap();
    assert_eq!((pass.sealed, pass.retired), (1, false));
    assert!(matches!(open(&[]).await, Err(StoreError::Cipher(CipherError::UnknownKey { .. }))));

    fixture.store.close().await;
    assert!(rotation::rotate_from(&store, old).await.unwrap().retired);
    let without = open(&[]).await.unwrap();
    assert_eq!(revision::snapshot(&without, fixture.stack).await.unwrap().state.objects, before);
    assert_eq!(digest(&without), digest(&store));
}

#[tokio::test]
async fn pruning_keeps_what_still_matters_and_every_version_that_it_lists() {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let fixture = Fixture::new().await;
    let (store, stack) = (&fixture.store, fixture.stack);
    let lease = fixture.lease("me").await.unwrap();
    let commits = [
        vec![put("a.still", "1"), put("a.busy", "1"), put("a.gone", "1"), put("a.late", "1")],
        vec![put("a.busy", "2"), put("a.gone", "2")],
        vec![put("a.busy", "3"), Edit::Remove(address("a.gone"))],
        vec![put("a.busy", "4")],
        vec![put("a.busy", "5"), Edit::Remove(address("a.late"))],
    ];
    let run = create_run(&lease).await;
    for edits in commits {
        lease.journal(Some(run), false).commit(edits).await.unwrap();
    }
    let version =
        async |serial| versions::find(store, stack, serial).await.map(|it| format!("{it:?}"));
    let before = [version(4).await.unwrap(), version(5).await.unwrap()];
    fixture
        .sql(
            "UPDATE state_history SET run_id = NULL;
             UPDATE state_history SET written_at = now() - interval '2d' WHERE serial <= 4;
             INSERT INTO runs (stack_id, basis, trigger, status, standing, commit_id, apply_started_at)
             SELECT id, 'new_inputs', 'commit', given.status, standing, label, now() - applied::interval
             FROM stacks, (VALUES ('applied', false, 'old', '4d'), ('failed', false, 'old', NULL),
                 ('superseded', false, 'old', NULL), ('failed', true, 'standing', NULL),
                 ('rejected', false, 'rejected', NULL), ('interrupted', false, 'intent', NULL),
                 ('applied', false, 'last apply', '3d'), ('failed', false, 'young', NULL),
                 ('no_changes', false, 'newest', NULL)) AS given (status, standing, label, applied);
             UPDATE runs SET finished_at = now() - interval '2d' WHERE commit_id IS NOT NULL;
             UPDATE runs SET finished_at = now() WHERE commit_id = 'young';
             INSERT INTO plans SELECT id, 'text', '', '' FROM runs;
             INSERT INTO intents SELECT stack_id, 'i', 'a.b', id, now(), '', '' FROM runs
                 WHERE commit_id = 'intent';
             INSERT INTO drift (stack_id, address, key_id, sealed, detected_at, resolved_at)
             SELECT id, label, '', '', now() - interval '9d', now() - age::interval
             FROM stacks, (VALUES ('old', '2d'), ('young', '1h'), ('open', NULL)) AS given (label, age);
             INSERT INTO audit_log (actor, action, detail, at)
             SELECT 'more than a batch', 'run.approve', '{}', now() - interval '2d' FROM generate_series(1, 500);
             INSERT INTO audit_log (stack_id, actor, action, detail, at)
             SELECT id, label, action, jsonb_build_object('serial', written), now() - age::interval
             FROM stacks, (VALUES ('old', 'run.approve', 0, '2d'), ('old', 'state.push', 2, '2d'),
                 ('author', 'state.push', 4, '2d'), ('young', 'run.approve', 0, '1h'))
                 AS given (label, action, written, age)",
        )
        .await;
    let column = async |query: &'static str| -> Vec<String> {
        sqlx::query_scalar(query).fetch_all(&store.pool).await.unwrap()
    };
    let runs =
        "SELECT coalesce(commit_id, 'active') FROM runs JOIN plans ON run_id = id ORDER BY 1";
    let counts = "SELECT sum(count)::text FROM run_counts";
    let counted = column(counts).await;

    for hold in [
        "INSERT INTO memos SELECT id, 'after_apply', '', '' FROM stacks",
        "DELETE FROM memos; INSERT INTO notices (stack_id, key_id, sealed) SELECT id, '', '' FROM stacks",
        "DELETE FROM notices; INSERT INTO deliveries SELECT 'd', 't', id, 1, '', '', 0, false, now(), now() FROM stacks",
    ] {
        fixture.sql(hold).await;
        retention::prune_history(store, DAY).await.unwrap();
        assert_eq!(column(runs).await.len(), 10, "{hold}");
    }
    fixture.sql("DELETE FROM deliveries").await;
    assert_eq!(retention::prune_history(store, DAY).await.unwrap(), 3);
    retention::prune_audit_log(store, DAY).await.unwrap();

    let kept = ["active", "intent", "last apply", "newest", "rejected", "standing", "young"];
    assert_eq!(column(runs).await, kept);
    assert_eq!(column(counts).await, counted);
    assert_eq!(column("SELECT address FROM drift ORDER BY 1").await, ["open", "young"]);
    assert_eq!(column("SELECT actor FROM audit_log ORDER BY 1").await, ["author", "young"]);
    assert_eq!(
        column("SELECT serial || name FROM state_history ORDER BY 1").await,
        ["1a.late", "1a.still", "4a.busy", "5a.busy", "5a.late"]
    );
    assert_eq!([version(4).await.unwrap(), version(5).await.unwrap()], before);
    for serial in 1..4 {
        assert!(matches!(version(serial).await, Err(StoreError::Pruned { oldest: 4, .. })));
    }
    let listed = versions::list(store, stack, &Page { after: None, limit: 9 }).await.unwrap();
    assert_eq!(listed.len(), 2);
}

#[tokio::test]
async fn filters_find_the_same_runs_of_all_stacks_of_a_scope_and_of_one_stack() {
    let fixture = Fixture::new().await;
    fixture
        .sql(
            r#"INSERT INTO stacks (name, lineage) VALUES ('other', '');
               INSERT INTO runs (stack_id, basis, trigger, status, commit_id, addresses)
               SELECT stacks.id, 'new_inputs', 'commit', 'applied', given.commit, addresses::text[]
               FROM stacks JOIN (VALUES
                   (1, 'app', 'ab12', '{a.b[0],a.b[1]}'), (2, 'other', 'abff', '{a.b}'),
                   (3, 'app', 'ac00', '{module.m[0].a.b[1]}'), (4, 'app', NULL, '{a.old}'),
                   (5, 'other', 'ab12', '{a.bc}')
               ) AS given (place, name, commit, addresses) USING (name) ORDER BY place;
               UPDATE runs SET addresses = '{a.b[1]}' WHERE id = 4"#,
        )
        .await;
    let cases: [(Option<&str>, Option<&str>, &[i64]); 11] = [
        (None, None, &[5, 4, 3, 2, 1]),
        (Some("a.b"), None, &[4, 2, 1]),
        (Some("a.b[0]"), None, &[1]),
        (Some("a.old"), None, &[]),
        (Some("module.m"), None, &[3]),
        (Some("module.m[0].a.b"), None, &[3]),
        (None, Some("AB"), &[5, 2, 1]),
        (None, Some("ab12"), &[5, 1]),
        (None, Some("ab123"), &[]),
        (None, Some(""), &[5, 3, 2, 1]),
        (Some("a.b"), Some("abf"), &[2]),
    ];
    let scope = |pattern: &str| Scope::of(vec![pattern.into()]).unwrap();
    for (address, commit, matches) in cases {
        for (scope, stack, hidden) in [
            (Scope::ALL, None, &[][..]),
            (scope("*"), None, &[]),
            (scope("o*"), None, &[1, 3, 4]),
            (Scope::ALL, Some(fixture.stack), &[2, 5]),
        ] {
            let (address, commit) = (address.map(Into::into), commit.map(Into::into));
            let filter = RunFilter { scope, stack, address, commit, ..RunFilter::default() };
            let mut found = Vec::new();
            loop {
                let page = Page { after: found.last().copied(), limit: 2 };
                let runs = history::runs(&fixture.store, &filter, &page).await.unwrap();
                if runs.is_empty() {
                    break;
                }
                found.extend(runs.iter().map(|run| run.id.0));
            }
            let expected: Vec<_> =
                matches.iter().copied().filter(|id| !hidden.contains(id)).collect();
            assert_eq!(found, expected, "{:?} and {:?}", filter.address, filter.commit);
        }
    }
}

#[tokio::test]
async fn the_rows_that_migrations_rewrite_keep_their_meaning() {
    let folder = tempfile::tempdir().unwrap();
    let postgres = PrivatePostgres::start(&DataDir::open(folder.path()).unwrap()).await.unwrap();
    let old = sqlx::PgPool::connect_with(postgres.connect_options()).await.unwrap();
    sqlx::migrate!().run_to(14, &old).await.unwrap();
    let rows = "INSERT INTO stacks (name, lineage) VALUES ('app', 'old');
        INSERT INTO runs (stack_id, basis, trigger, status, standing, request_kind, finished_at)
        VALUES (1, 'baseline', 'manual', 'cancelled', true, 'replace', now()),
            (1, 'new_inputs', 'preview', 'planned', false, NULL, now()),
            (1, 'baseline', 'drift', 'awaiting_approval', true, NULL, NULL),
            (1, 'baseline', 'manual', 'awaiting_approval', false, 'destroy', NULL)";
    sqlx::raw_sql(rows).execute(&old).await.unwrap();
    old.close().await;

    let store = Store::open(postgres.connect_options(), Cipher::new([1; 32])).await.unwrap();
    let (lease, _) = store.acquire("app", "me").await.unwrap().unwrap();
    let expected = [(4, RunKind::Request), (3, RunKind::Baseline), (1, RunKind::Baseline)];
    assert_eq!(live_runs(&lease).await, expected.map(|(id, kind)| (RunId(id), kind)));
    assert_eq!(history::runs(&store, &RunFilter::default(), &Page::ALL).await.unwrap().len(), 4);
}

//! Stored plans. Each is an outline and a JSON plan, and each of those is a tree of chunks.
//!
//! A text that is too long is cut where its content says, and replaced by the list of its chunks'
//! hashes, until that is short. A stack stores each chunk once, so a plan costs only what is new in it.

use std::collections::{BTreeMap, BTreeSet};

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use super::sealing::Place;
use super::{PlanFormat, Result, RunId, StackId, Store, StoreError, Time};
use crate::lang::functions::hex;
use crate::report::Outline;
use crate::runner::{PlanDocument, shared_values};

/// Of [`Root`], and of the form of an [`Outline`].
const VERSION: u32 = 1;
const MAX_ROOT_BYTES: usize = 32 << 10;
/// On average. Smaller chunks compress less, and take more rows.
const CONTENT_CHUNK_BYTES: usize = 16 << 10;
/// On average. Hashes hardly compress, so a changed one should take few others along.
const LIST_CHUNK_BYTES: usize = 2 << 10;
const HASH_BYTES: usize = 16;

#[derive(Serialize, Deserialize)]
struct Root {
    version: u32,
    outline: Tree,
    /// The two parts of the JSON plan, as in a [`PlanDocument`].
    json: Tree,
    values: Tree,
}

/// At depth 0 the text itself, and otherwise the hashes of the chunks of the level below.
#[derive(Serialize, Deserialize)]
struct Tree {
    depth: u32,
    text: String,
}

/// A plan that is cut into chunks, which takes too long to do in a transaction.
pub struct ChunkedPlan<'a> {
    document: &'a PlanDocument,
    root: Root,
    /// By hash.
    chunks: BTreeMap<String, Vec<u8>>,
}

/// What a plan shows to people.
pub enum ShownPlan {
    Outline(Outline),
    /// Format 1 stored only this.
    Text(String),
}

impl ShownPlan {
    pub fn text(self) -> String {
        match self {
            Self::Outline(outline) => outline.text(),
            Self::Text(text) => text,
        }
    }
}

impl<'a> ChunkedPlan<'a> {
    pub fn new(store: &Store, document: &'a PlanDocument) -> Self {
        let mut chunks = BTreeMap::new();
        let mut tree = |content: &str| {
            let (mut depth, mut list) = (0, None::<String>);
            while let text = list.as_deref().unwrap_or(content)
                && text.len() > MAX_ROOT_BYTES
            {
                let size = if depth == 0 { CONTENT_CHUNK_BYTES } else { LIST_CHUNK_BYTES };
                let hashes = FastCDC::new(text.as_bytes(), size / 4, size, size * 4).map(|chunk| {
                    let bytes = &text.as_bytes()[chunk.offset..][..chunk.length];
                    let hash =
                        hex(&store.cipher.digester("chunk").with(bytes).finish()[..HASH_BYTES]);
                    chunks.entry(hash.clone()).or_insert_with(|| bytes.to_vec());
                    hash + "\n"
                });
                (depth, list) = (depth + 1, Some(hashes.collect()));
            }
            Tree { depth, text: list.unwrap_or_else(|| content.to_owned()) }
        };
        let outline = tree(&serde_json::json!(document.outline).to_string());
        let root = Root {
            version: VERSION,
            outline,
            json: tree(&document.json),
            values: tree(&document.values),
        };
        Self { document, root, chunks }
    }

    /// The transaction must have locked the stack's row, and the run must have no plan.
    pub(super) async fn write(
        &self,
        store: &Store,
        connection: &mut PgConnection,
        stack: StackId,
        run: RunId,
    ) -> Result<()> {
        let PlanDocument { timestamp, summary, addresses, .. } = self.document;
        let root = serde_json::json!(self.root).to_string();
        let query = sqlx::query_as(
            "WITH summed AS (
                 UPDATE runs SET plan_timestamp = $5, addresses = $6, to_add = $7, to_change = $8,
                     to_destroy = $9, to_forget = $10, to_import = $11, to_move = $12
                 WHERE id = $1)
             INSERT INTO plan_trees (run_id, stack_id, key_id, sealed) VALUES ($1, $2, $3, $4)
             RETURNING serial,
                 ARRAY(SELECT hash FROM plan_chunks WHERE stack_id = $2 AND last_plan IS NULL)",
        );
        let query = query.bind(run).bind(stack).bind(store.cipher.key_id());
        let query = query.bind(store.seal_compressed(Place::PlanTree(run), root.as_bytes())?);
        let counts = [
            summary.add,
            summary.change,
            summary.destroy,
            summary.forget,
            summary.import,
            summary.moves,
        ];
        let query =
            counts.into_iter().fold(query.bind(Time(*timestamp)).bind(addresses), |query, it| {
                query.bind(i64::try_from(it).unwrap_or(i64::MAX))
            });
        let (serial, in_use): (i64, Vec<String>) = query.fetch_one(&mut *connection).await?;

        let in_use = BTreeSet::from_iter(in_use);
        let dropped = Vec::from_iter(in_use.iter().filter(|it| !self.chunks.contains_key(*it)));
        let mut wanted = Vec::from_iter(self.chunks.keys().filter(|it| !in_use.contains(*it)));
        if dropped.is_empty() && wanted.is_empty() {
            return Ok(());
        }
        let reused = sqlx::query_scalar(
            "WITH dropped AS (
                 UPDATE plan_chunks SET last_plan = $2 - 1 WHERE stack_id = $1 AND hash = ANY($3))
             UPDATE plan_chunks SET last_plan = NULL WHERE stack_id = $1 AND hash = ANY($4)
             RETURNING hash",
        );
        let reused = reused.bind(stack).bind(serial).bind(dropped).bind(&wanted);
        let reused = BTreeSet::<String>::from_iter(reused.fetch_all(&mut *connection).await?);
        wanted.retain(|hash| !reused.contains(*hash));
        let seal = |hash: &&String| {
            store.seal_compressed(Place::PlanChunk(stack, hash), &self.chunks[*hash])
        };
        let sealed = wanted.iter().map(seal).collect::<Result<Vec<_>, _>>()?;
        let insert = sqlx::query(
            "INSERT INTO plan_chunks (stack_id, first_plan, key_id, hash, sealed)
             SELECT $1, $2, $3, * FROM unnest($4::text[], $5::bytea[])",
        );
        let insert = insert.bind(stack).bind(serial).bind(store.cipher.key_id());
        insert.bind(wanted).bind(sealed).execute(connection).await?;
        Ok(())
    }
}

pub async fn json(store: &Store, run: RunId) -> Result<Option<String>> {
    let Some([json, values]) = read(store, run, |root| [root.json, root.values]).await? else {
        return read_format_1(store, run, PlanFormat::Json).await;
    };
    shared_values::join(&json, &values).map(Some).ok_or_else(|| malformed(run))
}

pub async fn shown(store: &Store, run: RunId) -> Result<Option<ShownPlan>> {
    let Some([outline]) = read(store, run, |root| [root.outline]).await? else {
        return Ok(read_format_1(store, run, PlanFormat::Text).await?.map(ShownPlan::Text));
    };
    Ok(Some(ShownPlan::Outline(serde_json::from_str(&outline).map_err(|_| malformed(run))?)))
}

async fn read<const N: usize>(
    store: &Store,
    run: RunId,
    parts: fn(Root) -> [Tree; N],
) -> Result<Option<[String; N]>> {
    // The plan may be pruned meanwhile.
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    let mut transaction = store.pool.begin_with(begin).await?;
    let row = sqlx::query_as("SELECT stack_id, key_id, sealed FROM plan_trees WHERE run_id = $1");
    let Some((stack, key_id, sealed)) = row.bind(run).fetch_optional(&mut *transaction).await?
    else {
        return Ok(None);
    };
    let root = store.unseal_compressed(Place::PlanTree(run), key_id, sealed)?;
    let root = serde_json::from_slice(&root).ok().filter(|root: &Root| root.version == VERSION);
    let mut trees = parts(root.ok_or_else(|| malformed(run))?);
    for tree in &mut trees {
        expand(store, &mut transaction, (stack, run), tree).await?;
    }
    Ok(Some(trees.map(|tree| tree.text)))
}

async fn expand(
    store: &Store,
    connection: &mut PgConnection,
    (stack, run): (StackId, RunId),
    Tree { depth, text }: &mut Tree,
) -> Result<()> {
    for _ in 0..std::mem::take(depth) {
        let hashes = Vec::from_iter(text.lines());
        let chunks = sqlx::query_as(
            "SELECT hash, key_id, sealed FROM unnest($2::text[]) WITH ORDINALITY AS list (hash, place)
             JOIN plan_chunks USING (hash) WHERE stack_id = $1 ORDER BY place",
        );
        let chunks: Vec<(String, _, _)> =
            chunks.bind(stack).bind(&hashes).fetch_all(&mut *connection).await?;
        if chunks.len() != hashes.len() {
            return Err(malformed(run));
        }
        let mut bytes = Vec::new();
        for (hash, key_id, sealed) in chunks {
            bytes.extend(store.unseal_compressed(
                Place::PlanChunk(stack, &hash),
                key_id,
                sealed,
            )?);
        }
        *text = String::from_utf8(bytes).map_err(|_| malformed(run))?;
    }
    Ok(())
}

async fn read_format_1(store: &Store, run: RunId, format: PlanFormat) -> Result<Option<String>> {
    let query =
        sqlx::query_as("SELECT key_id, sealed FROM plans WHERE run_id = $1 AND format = $2");
    let row = query.bind(run).bind(format).fetch_optional(&store.pool).await?;
    row.map(|(key_id, sealed)| store.unseal(Place::Plan(run, format), key_id, sealed)).transpose()
}

fn malformed(run: RunId) -> StoreError {
    StoreError::Malformed(Place::PlanTree(run).to_string())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::{
        Conclusion, Lease, RunChange, RunKind, RunPhase, RunTarget, RunWrite, TestDatabase,
        Trigger, retention, runs,
    };

    /// Some megabytes that do not compress to nothing, with a part that is not ASCII in each object.
    fn plan_of_many(changed: usize) -> String {
        let mut random = fastrand::Rng::with_seed(1);
        let object = |index| {
            let id = (random.u128(..), random.u128(..));
            format!(
                r#"{{"id":"{id:x?}","is_changed":{},"text":"{}"}}"#,
                index == changed,
                "é ".repeat(200)
            )
        };
        format!("[{}]", Vec::from_iter((0..12_000).map(object)).join(","))
    }

    async fn write(lease: &Lease, json: &str) -> RunId {
        let (timestamp, summary, addresses, outline) = Default::default();
        let plan = PlanDocument {
            timestamp,
            summary,
            addresses,
            outline,
            json: json.into(),
            values: String::new(),
        };
        let end = Conclusion::new(RunPhase::NoChanges, Vec::new(), Default::default());
        let (run, change) = (RunTarget::New(Trigger::Commit), RunChange::Conclude(end.into()));
        let write = RunWrite::new(RunKind::NewInputs, run, change);
        runs::write(lease, &write, Some(&plan)).await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn a_plan_costs_what_is_new_in_it_and_outlasts_the_plans_that_it_shares_with() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let (lease, _) = store.acquire("app", "me").await.unwrap().unwrap();
        let stored_bytes = async || -> i64 {
            let sum = "SELECT sum(length(sealed)) FROM
                (SELECT sealed FROM plan_trees UNION ALL SELECT sealed FROM plan_chunks) AS stored";
            sqlx::query_scalar(sum).fetch_one(&store.pool).await.unwrap()
        };
        let prune = async |run: RunId| {
            let age =
                sqlx::query("UPDATE runs SET finished_at = now() - interval '2d' WHERE id = $1");
            age.bind(run).execute(&store.pool).await.unwrap();
            retention::prune_history(&store, Duration::from_secs(3600)).await.unwrap();
            assert!(json(&store, run).await.unwrap().is_none());
        };
        let (one, other) = (plan_of_many(7), plan_of_many(9_000));
        let first = write(&lease, &one).await;
        let of_one = stored_bytes().await;
        assert!(of_one < one.len() as i64 / 5, "{of_one}");
        // A small plan in between ends the use of every chunk, and the next takes them up again.
        let (small, second) = (write(&lease, "{}").await, write(&lease, &other).await);
        let added = stored_bytes().await - of_one;
        assert!(added < 30_000, "{added} for a change in {} bytes", other.len());
        write(&lease, "{}").await;

        assert!(json(&store, first).await.unwrap().unwrap() == one);
        assert_eq!(json(&store, small).await.unwrap().unwrap(), "{}");
        prune(first).await;
        assert!(stored_bytes().await < of_one + added);
        assert!(json(&store, second).await.unwrap().unwrap() == other);
        prune(second).await;
        prune(small).await;
        assert!(stored_bytes().await < 1000);
    }

    #[tokio::test]
    async fn a_plan_that_has_lost_a_chunk_is_an_error_and_not_a_shorter_plan() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let (lease, _) = store.acquire("app", "me").await.unwrap().unwrap();
        let run = write(&lease, &format!("{:?}", Vec::from_iter(0..50_000))).await;
        let lose = "DELETE FROM plan_chunks WHERE hash = (SELECT min(hash) FROM plan_chunks)";
        sqlx::query(lose).execute(&store.pool).await.unwrap();
        assert!(matches!(json(&store, run).await, Err(StoreError::Malformed(_))));
    }
}

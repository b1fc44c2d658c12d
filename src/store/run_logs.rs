//! What a run's operations and programs said. Of a long log, the start and the end are kept.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sealing::Place;
use super::{Lease, Result, RunId, Store, Time};

/// Of the start, and as much of the end.
const KEPT_BYTES: i64 = 512 << 10;
const MAX_LINE_BYTES: usize = 4096;
/// What a line costs besides its text.
const LINE_OVERHEAD: usize = 32;
const LINES_PER_CHUNK: usize = 64;

/// Stored data has this form.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    /// Null for a remark of aplomb's, such as that lines are left out.
    pub at: Option<Time>,
    /// The object that it is about, or `after_apply`.
    pub source: Option<String>,
    pub text: String,
}

impl LogLine {
    /// Secrets must be hidden in `text` already, since half of one could not be found.
    pub fn new(source: &impl ToString, text: &str) -> Self {
        let text = match text.split_at(text.floor_char_boundary(MAX_LINE_BYTES)) {
            (whole, "") => whole.to_owned(),
            (start, rest) => format!("{start} ({} more bytes are left out)", rest.len()),
        };
        Self { at: Some(Time(Timestamp::now())), source: Some(source.to_string()), text }
    }
}

impl std::fmt::Display for LogLine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.at.iter().try_for_each(|at| write!(f, "{} ", at.0.strftime("%T")))?;
        self.source.iter().try_for_each(|source| write!(f, "{source}: "))?;
        f.write_str(&self.text)
    }
}

/// Not fenced: what happened is worth keeping, whoever has the stack by now.
pub async fn append(Lease { store, .. }: &Lease, run: RunId, lines: &[LogLine]) -> Result<()> {
    for chunk in lines.chunks(LINES_PER_CHUNK) {
        let size = |it: &LogLine| {
            it.text.len() + it.source.as_ref().map_or(0, String::len) + LINE_OVERHEAD
        };
        let query = sqlx::query(
            "WITH last AS (
                 SELECT coalesce(max(end_line), 0) AS line, coalesce(max(end_byte), 0) AS byte
                 FROM run_logs WHERE run_id = $1),
             middle AS (
                 DELETE FROM run_logs USING last
                 WHERE run_id = $1 AND start_byte >= $4 AND end_byte <= byte + $3 - $4)
             INSERT INTO run_logs SELECT $1, line, line + $2, byte, byte + $3, $5, $6 FROM last",
        );
        let query = query
            .bind(run)
            .bind(chunk.len() as i64)
            .bind(chunk.iter().map(size).sum::<usize>() as i64);
        let query = query.bind(KEPT_BYTES).bind(store.cipher.key_id());
        query.bind(store.seal(Place::RunLog(run), &chunk)?).execute(&store.pool).await?;
    }
    Ok(())
}

/// The lines after the first `after`, and the number to go on from.
pub async fn read(store: &Store, run: RunId, after: i64) -> Result<(Vec<LogLine>, i64)> {
    let query = sqlx::query_as(
        "SELECT start_line, end_line, key_id, sealed FROM run_logs
         WHERE run_id = $1 AND end_line > $2 ORDER BY start_line",
    );
    let chunks: Vec<(i64, i64, _, _)> = query.bind(run).bind(after).fetch_all(&store.pool).await?;
    let remark = |text| LogLine { at: None, source: None, text };
    let (mut lines, mut next) = (Vec::new(), after);
    for (start, end, key_id, sealed) in chunks {
        if start > next {
            lines.push(remark(format!(
                "({} lines are left out, since the log is too long)",
                start - next
            )));
        }
        let chunk: Vec<_> =
            store.unseal_for_display(Place::RunLog(run), key_id, sealed, |why| vec![remark(why)]);
        lines.extend(chunk.into_iter().skip(usize::try_from(next - start).unwrap_or(0)));
        next = end;
    }
    Ok((lines, next))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::TestDatabase;
    use crate::store::fixture::create_run;

    #[tokio::test]
    async fn a_long_log_keeps_its_start_and_its_end_and_says_what_it_lacks() {
        let (_database, store) = TestDatabase::with_stacks(&["app"]).await;
        let (lease, _) = store.acquire("app", "me").await.unwrap().unwrap();
        let run = create_run(&lease).await;
        let all =
            Vec::from_iter((0..3000).map(|number| LogLine::new(&"a.b", &format!("{number:1000}"))));
        append(&lease, run, &all).await.unwrap();

        let (lines, next) = read(&store, run, 0).await.unwrap();
        let texts = Vec::from_iter(lines.iter().map(|it| it.text.trim()));
        let gap = format!("({} lines are left out, since the log is too long)", 3001 - texts.len());
        assert_eq!((texts[0], texts[texts.len() - 1], next), ("0", "2999", 3000));
        assert!(texts.contains(&&*gap) && (1000..1200).contains(&texts.len()), "{}", texts.len());
        assert_eq!(read(&store, run, 2999).await.unwrap().0.len(), 1);
    }
}

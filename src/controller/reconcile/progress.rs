//! Saves what an apply tells as it runs, so that people can watch and a killed daemon leaves an account.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::controller::tasks::alongside;
use crate::engine::apply::{OperationResult, Status};
use crate::module::addr::ObjectAddr;
use crate::runner::ApplyEvent;
use crate::state::Operation;
use crate::store::run_logs::{self, LogLine};
use crate::store::{self, Lease, RunId, Time, UnderWay};

/// How many results one statement saves at most.
const MAX_RESULTS: usize = 1000;
/// Progress is saved at most this often, so a quick apply writes none and a large one little.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_millis(250);

/// What an apply is busy with. Intents cannot tell, since a provisioner runs without one.
type Running = BTreeMap<(ObjectAddr, Operation), Timestamp>;

pub struct Observer {
    running: watch::Sender<Running>,
    results: mpsc::UnboundedSender<OperationResult>,
    lines: mpsc::UnboundedSender<LogLine>,
}

/// Returns once `apply` has, and all that it told its observer is saved.
pub async fn recorded<T>(lease: &Lease, run: RunId, apply: impl AsyncFnOnce(&Observer) -> T) -> T {
    let (running, changes) = watch::channel(Running::new());
    let ((results, finished), (lines, said)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let ended = CancellationToken::new();
    let applying = async {
        let _end = ended.drop_guard_ref();
        alongside(apply(&Observer { running, results, lines }), publish(lease, run, changes)).await
    };
    tokio::join!(applying, save_results(lease, run, finished), save_log(lease, run, said, &ended)).0
}

impl Observer {
    pub fn observe(&self, event: ApplyEvent) {
        match event {
            ApplyEvent::Started { object, operation } => {
                tracing::debug!(address = %object, %operation, "started");
                let _ = self.lines.send(LogLine::new(&object, &format!("{operation} started")));
                self.running
                    .send_modify(|all| _ = all.insert((object, operation), Timestamp::now()));
            }
            ApplyEvent::Provisioner { object, line } => {
                tracing::info!(address = %object, "{line}");
                let _ = self.lines.send(LogLine::new(&object, &line));
            }
            ApplyEvent::Finished(result) => {
                let OperationResult { object, operation, status, elapsed } = &result;
                if *status != Status::Skipped {
                    let word = if *status == Status::Done { "done" } else { "failed" };
                    tracing::info!(address = %object, %operation, ?elapsed, "{word}");
                    let _ = self.lines.send(LogLine::new(
                        object,
                        &format!("{operation} {word} after {elapsed:.1?}"),
                    ));
                }
                self.running.send_modify(|all| _ = all.remove(&(object.clone(), *operation)));
                let _ = self.results.send(result);
            }
        }
    }
}

async fn save_results(
    lease: &Lease,
    run: RunId,
    mut results: mpsc::UnboundedReceiver<OperationResult>,
) {
    let mut batch = Vec::new();
    while results.recv_many(&mut batch, MAX_RESULTS).await > 0 {
        if let Err(error) = store::runs::record_operations(lease, run, &batch).await {
            tracing::warn!("the run's list of operations is incomplete: {error}");
        }
        batch.clear();
    }
}

async fn save_log(
    lease: &Lease,
    run: RunId,
    mut lines: mpsc::UnboundedReceiver<LogLine>,
    ended: &CancellationToken,
) {
    while let Some(first) = lines.recv().await {
        ended.run_until_cancelled(tokio::time::sleep(LOG_INTERVAL)).await;
        let batch =
            Vec::from_iter([first].into_iter().chain(std::iter::from_fn(|| lines.try_recv().ok())));
        if let Err(error) = run_logs::append(lease, run, &batch).await {
            tracing::warn!("the run's log is incomplete: {error}");
        }
    }
}

async fn publish(lease: &Lease, run: RunId, mut changes: watch::Receiver<Running>) {
    while changes.changed().await.is_ok() {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let under_way =
            |((object, operation), since): (&(ObjectAddr, Operation), &Timestamp)| UnderWay {
                address: object.to_string(),
                operation: operation.to_string(),
                since: Time(*since),
            };
        let all = Vec::from_iter(changes.borrow_and_update().iter().map(under_way));
        if let Err(error) = store::under_way::record(lease, run, &all).await {
            tracing::debug!("cannot record what is under way: {error}");
            changes.mark_changed();
        }
    }
}

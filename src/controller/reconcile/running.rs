//! What an apply is busy with. Intents cannot tell, since a provisioner runs without one.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use crate::engine::apply::{Event, OperationResult};
use crate::module::addr::ObjectAddr;
use crate::state::Operation;
use crate::store::{Lease, RunId, Time, UnderWay};

/// Progress is saved at most this often, so a quick apply writes none and a large one little.
const PACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Running(watch::Sender<BTreeMap<(ObjectAddr, Operation), Timestamp>>);

impl Running {
    pub fn note(&self, event: &Event<'_>) {
        match *event {
            Event::Started { object, operation } => self.0.send_modify(|all| {
                all.insert((object.clone(), operation), Timestamp::now());
            }),
            Event::Finished(OperationResult { object, operation, .. }) => {
                self.0.send_modify(|all| {
                    all.remove(&(object.clone(), *operation));
                })
            }
            Event::Provisioner { .. } => {}
        }
    }

    /// Never ends, if there is a run.
    pub async fn publish(&self, lease: &Lease, run: Option<RunId>) {
        let (Some(run), mut changes) = (run, self.0.subscribe()) else { return };
        while changes.changed().await.is_ok() {
            tokio::time::sleep(PACE).await;
            let all: Vec<_> = (changes.borrow_and_update().iter())
                .map(|((object, operation), since)| UnderWay {
                    address: object.to_string(),
                    operation: operation.to_string(),
                    since: Time(*since),
                })
                .collect();
            if let Err(error) = lease.record_under_way(run, &all).await {
                tracing::debug!("cannot record what is under way: {error}");
                changes.mark_changed();
            }
        }
    }
}

//! Brings the notices of the outbox to the targets of `[notifications]`.
//!
//! Each target has a sender of its own, so one that is slow or dead delays no other.

mod sender;
mod slack;
mod webhook;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::sender::Sender;
use super::Controller;
use crate::settings::Labels;
use crate::source::http::Client;
use crate::store::{self, Expired, Member, Notice, StoreError};

/// The values of the label `result`.
const DELIVERED: &str = "delivered";
const FAILED: &str = "failed";
const GIVEN_UP: &str = "given_up";

struct Dispatcher {
    controller: Arc<Controller>,
    client: Client,
    shutdown: CancellationToken,
    /// By target. One ends when nothing is due.
    senders: HashMap<String, JoinHandle<()>>,
}

/// After `shutdown`, sees the requests under way to their end, so that a restart repeats none.
pub async fn run(controller: Arc<Controller>, shutdown: CancellationToken) {
    let client = Client::new(&std::env::vars_os().collect());
    let mut dispatcher = Dispatcher { controller, client, shutdown, senders: HashMap::new() };
    let shutdown = dispatcher.shutdown.clone();
    let mut was_failing = false;
    while let Some(result) = shutdown.run_until_cancelled(dispatcher.round()).await {
        if let (Err(error), false) = (&result, was_failing) {
            tracing::warn!("notifications have to wait: {error}");
        }
        was_failing = result.is_err();
        shutdown.run_until_cancelled(dispatcher.controller.outbox.notified()).await;
    }
    for sender in dispatcher.senders.into_values() {
        let _ = sender.await;
    }
}

impl Dispatcher {
    async fn round(&mut self) -> Result<(), StoreError> {
        let Controller { store, metrics, .. } = &*self.controller;
        let setup = self.controller.setup();
        let targets = &setup.settings.notifications;
        // A counter that first appears at 1 shows no increase.
        for name in targets.keys() {
            for result in [DELIVERED, FAILED, GIVEN_UP] {
                metrics.notifications.with_label_values(&[name, result]);
            }
        }
        for Expired { id, target, stack, attempts } in
            store::outbox::expire_deliveries(store).await?
        {
            tracing::error!(target, stack, id, attempts, "gave up a notification: its time is up");
            metrics.notifications.with_label_values(&[&target, GIVEN_UP]).inc();
        }
        let (members, none) = (store::roster::members(store).await?, Labels::new());
        let wanting = |notice: &Notice| {
            let is_meant = |it: &&Member| {
                it.name == notice.stack || notice.about.repository.as_ref() == Some(&it.repository)
            };
            let meant = members.iter().filter(is_meant).map(|it| (&it.name, it.pattern.as_deref()));
            let meant = meant.chain([(&notice.stack, None)]);
            let wanting = targets.iter().filter(|(_, target)| {
                meant.clone().any(|(name, glob)| {
                    let labels = setup.settings.table_of(name, glob).map_or(&none, |it| &it.labels);
                    target.wants(notice.event, name) && target.labels.matches(labels)
                })
            });
            wanting.map(|(name, target)| (name.as_str(), target.give_up_after)).collect()
        };
        store::outbox::address_notices(store, wanting).await?;

        self.senders.retain(|_, sender| !sender.is_finished());
        for target in targets.keys() {
            self.senders.entry(target.clone()).or_insert_with(|| {
                let sender = Sender {
                    controller: Arc::clone(&self.controller),
                    client: self.client.clone(),
                    shutdown: self.shutdown.clone(),
                    target: target.clone(),
                };
                tokio::spawn(sender.run())
            });
        }
        Ok(())
    }
}

//! Sends what is due to one target, one message at a time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::{JoinError, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::{DELIVERED, FAILED, GIVEN_UP, slack, webhook};
use crate::controller::Controller;
use crate::controller::secrets::secrets_of_stack;
use crate::settings::{Endpoint, EndpointError, Event, Notification, Settings};
use crate::source::Backoff;
use crate::source::http::{Cause, Client};
use crate::state::State;
use crate::store::{self, Delivery, StoreError};

const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a delivery waits for a daemon that died while sending it.
const LEASE: Duration = Duration::from_secs(60);
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };
/// Whatever `Retry-After` says.
const MAX_PAUSE: Duration = Duration::from_secs(3600);
const MAX_REASON_BYTES: usize = 16 * 1024;

pub struct Sender {
    pub controller: Arc<Controller>,
    pub client: Client,
    pub shutdown: CancellationToken,
    pub target: String,
}

/// None of them shows the target's address or its answer's body.
#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Endpoint(#[from] EndpointError),
    #[error(transparent)]
    Http(#[from] Cause),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Bug(#[from] JoinError),
}

#[derive(Debug, PartialEq)]
enum Next {
    GiveUp,
    Retry(Duration),
    /// The target has asked to be left alone, which goes for all its messages.
    Pause(Duration),
}

impl Sender {
    pub async fn run(self) {
        if let Err(error) = self.deliver_all().await {
            tracing::warn!(target = self.target, "notifications have to wait: {error}");
        }
    }

    async fn deliver_all(&self) -> Result<(), StoreError> {
        let Controller { store, metrics, .. } = &*self.controller;
        let target = self.target.as_str();
        let count = |result| metrics.notifications.with_label_values(&[target, result]).inc();
        while !self.shutdown.is_cancelled() {
            let setup = self.controller.setup();
            let Some(notification) = setup.settings.notifications.get(target) else { break };
            let Some(delivery) = store::outbox::claim_delivery(store, target, LEASE).await? else {
                break;
            };
            let Delivery { id, attempts, .. } = &delivery;
            let Err(trouble) = self.send(&setup.settings, notification, &delivery).await else {
                store::outbox::end_delivery(store, &delivery).await?;
                tracing::debug!(target, id, "sent a notification");
                count(DELIVERED);
                continue;
            };
            count(FAILED);
            let next = next_after(&trouble, *attempts);
            let (Next::Retry(wait) | Next::Pause(wait)) = next else {
                store::outbox::end_delivery(store, &delivery).await?;
                tracing::error!(target, id, attempts, "gave up a notification: {trouble}");
                count(GIVEN_UP);
                continue;
            };
            tracing::warn!(target, id, attempts, ?wait, "cannot send a notification: {trouble}");
            store::outbox::postpone_delivery(store, &delivery, wait).await?;
            if next == Next::Pause(wait) {
                self.shutdown.run_until_cancelled(tokio::time::sleep(wait)).await;
            }
        }
        Ok(())
    }

    async fn send(
        &self,
        settings: &Settings,
        notification: &Notification,
        delivery: &Delivery,
    ) -> Result<(), Trouble> {
        let store = &self.controller.store;
        let endpoint = settings.endpoint_of(notification)?;
        let mut notice = store::outbox::notice_of(store, delivery)?;
        let stack = store::stacks::find(store, &notice.stack).await?;
        let table = stack.and_then(|stack| stack.table_in(settings));
        let run = notice.about.run.as_ref().map(|it| it.id);
        let page = run.map_or(format!("/stacks/{}", notice.stack), |id| format!("/runs/{id}"));
        notice.about.url = settings.link(&page);
        if let Some((run, table)) = run.zip(table).filter(|_| notice.event == Event::ApprovalNeeded)
        {
            notice.about.approval =
                Some(store::approvals::of_run(store, run).await?.summary(&table.approval));
        }
        if let Some(reason) = &mut notice.about.reason {
            // An error may quote what a provider or a provisioner was given.
            let state = match delivery.stack {
                Some(id) => store::revision::snapshot(store, id).await?.state,
                None => State::default(),
            };
            let known_secrets = secrets_of_stack(store, settings, table, &state).await?;
            *reason = known_secrets.hide(reason);
            if reason.len() > MAX_REASON_BYTES {
                reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
                reason.push('…');
            }
        }
        let (url, headers, body) = match endpoint {
            Endpoint::Slack { url } => (url, Vec::new(), slack::message(&notice).to_string()),
            Endpoint::Webhook { url, secret } => {
                let body = webhook::body(&delivery.id, &notice);
                (
                    url,
                    webhook::headers(&delivery.id, &body, secret.expose(), Timestamp::now()),
                    body,
                )
            }
        };
        let client = self.client.clone();
        Ok(spawn_blocking(move || client.post_json(&url, &headers, &body, TIMEOUT)).await??)
    }
}

fn next_after(trouble: &Trouble, attempts: i32) -> Next {
    let backoff = RETRY.after(attempts);
    match trouble {
        // It is this message that is refused, and it would hold up those behind it.
        Trouble::Http(Cause::Status { status, .. })
            if matches!(status.as_u16(), 400 | 413 | 422) =>
        {
            Next::GiveUp
        }
        Trouble::Http(Cause::Status { retry_after: Some(asked), .. }) => {
            Next::Pause(backoff.max(MAX_PAUSE.min(*asked)))
        }
        _ => Next::Retry(backoff),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_cap_and_heeds_the_target() {
        let seconds = Duration::from_secs;
        let table = [
            (500, None, 1, Next::Retry(seconds(1))),
            (404, None, 4, Next::Retry(seconds(8))),
            (302, None, i32::MAX, Next::Retry(seconds(300))),
            (429, Some(30), 1, Next::Pause(seconds(30))),
            (429, Some(0), 3, Next::Pause(seconds(4))),
            (503, Some(u64::MAX), 1, Next::Pause(seconds(3600))),
            (400, Some(30), 1, Next::GiveUp),
        ];
        for (status, asked, attempts, expected) in table {
            let status = ureq::http::StatusCode::from_u16(status).unwrap();
            let trouble = Cause::Status { status, retry_after: asked.map(seconds) }.into();
            assert_eq!(next_after(&trouble, attempts), expected, "{status}");
        }
    }
}

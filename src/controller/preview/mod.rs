//! Acts on what Git hosts tell: a push asks for a fetch, and a pull request for a preview.
//!
//! Both go through the database, so it does not matter which replica heard of them. A preview holds
//! no stack's lease, and so cannot write to a stack.

mod attempt;
mod comment;
mod plan;
mod survey;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::attempt::Attempt;
use super::Controller;
use super::leases::RENEWAL_INTERVAL;
use crate::runner::Scratch;
use crate::settings::Repository;
use crate::source::git::Target;
use crate::source::hosts::{Action, Event, PullRequest};
use crate::store::{self, StoreError};

/// Pull requests on each replica. They take none of the reconciliations' turns.
const AT_ONCE: usize = 2;

impl Controller {
    /// Says what became of the event.
    pub async fn hear(
        &self,
        repository: &Repository,
        event: Event,
    ) -> Result<&'static str, StoreError> {
        let outcome = match event {
            Event::Push => store::previews::note_push(&self.store, &repository.name)
                .await
                .map(|()| "fetching")?,
            Event::PullRequest(request) => self.hear_of_request(repository, request).await?,
            Event::Other => return Ok("ignored: neither a push nor a change to a pull request"),
        };
        self.heard.notify_one();
        Ok(outcome)
    }

    async fn hear_of_request(
        &self,
        repository: &Repository,
        request: PullRequest,
    ) -> Result<&'static str, StoreError> {
        let Some(previews) = &repository.previews else { return Ok("ignored: previews are off") };
        if !request.project.eq_ignore_ascii_case(&previews.project.path) {
            return Ok("ignored: the event is not about `previews.project`");
        }
        let Some(branch) = &request.own_branch else { return Ok("ignored: from a fork") };
        let tracked = match &repository.target {
            Target::Branch(name) => name,
            _ => &request.default_branch,
        };
        let (name, number) = (&repository.name, request.number);
        let outcome = match request.action {
            Action::Closed => "ignored: closed",
            Action::Changed if request.base != *tracked => "ignored: not into the tracked branch",
            Action::Changed => {
                store::previews::request(&self.store, name, number, branch, &request.commit)
                    .await?;
                return Ok("preview queued");
            }
        };
        store::previews::withdraw(&self.store, name, number).await?;
        Ok(outcome)
    }
}

/// Returns after a shutdown, once every preview is back in the queue.
pub async fn serve(controller: Arc<Controller>, shutdown: CancellationToken) {
    if let Err(error) =
        block_in_place(|| Scratch::remove_leftovers(&controller.setup().settings.data_dir))
    {
        tracing::warn!("cannot remove the folders of earlier previews: {error}");
    }
    let mut queue =
        PreviewQueue { controller, shutdown, pushes: HashMap::new(), attempts: JoinSet::new() };
    let (controller, shutdown) = (Arc::clone(&queue.controller), queue.shutdown.clone());
    while let Some(result) = shutdown.run_until_cancelled(queue.poll()).await {
        if let Err(error) = result {
            tracing::warn!("cannot look for pushes and previews: {error}");
        }
        tokio::select! {
            () = shutdown.cancelled() => {}
            () = controller.heard.notified() => {}
            Some(_) = queue.attempts.join_next() => {}
            () = tokio::time::sleep(RENEWAL_INTERVAL) => {}
        }
    }
    while queue.attempts.join_next().await.is_some() {}
}

struct PreviewQueue {
    controller: Arc<Controller>,
    shutdown: CancellationToken,
    /// The count of each repository's pushes when this replica last fetched for one.
    pushes: HashMap<String, i64>,
    attempts: JoinSet<()>,
}

impl PreviewQueue {
    async fn poll(&mut self) -> Result<(), StoreError> {
        let Controller { store, leases, .. } = &*self.controller;
        let setup = self.controller.setup();
        let repositories = || setup.settings.repositories.values();
        if !repositories().any(Repository::takes_webhooks) {
            return Ok(());
        }
        for (name, count) in store::previews::pushes(store).await? {
            if let Some(source) = setup.sources.get(&name)
                && self.pushes.insert(name, count) != Some(count)
            {
                source.request_fetch();
            }
        }
        let previewed = repositories().filter(|it| it.previews.is_some()).map(|it| &*it.name);
        let previewed: Vec<_> = previewed.collect();
        while !previewed.is_empty()
            && self.attempts.len() < AT_ONCE
            && let Some(lease) = store::previews::take(store, &leases.holder, &previewed).await?
        {
            let (repository, pull_request) = (&lease.repository, lease.number);
            let span = tracing::error_span!("preview", repository, pull_request);
            let (controller, setup) = (Arc::clone(&self.controller), Arc::clone(&setup));
            let attempt = Attempt { controller, setup, lease, stop: self.shutdown.child_token() };
            self.attempts.spawn(attempt.run().instrument(span));
        }
        Ok(())
    }
}

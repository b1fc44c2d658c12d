//! Asks Git hosts about open proposals, so that a correction goes ahead once one is closed.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;

use crate::controller::{Controller, Setup};
use crate::settings::LoginError;
use crate::source::git::{GitError, Target};
use crate::store::StoreError;
use crate::store::proposals::{self, OpenProposal};

const TICK: Duration = Duration::from_secs(5);
const MAX_INTERVAL: Duration = Duration::from_secs(60);

/// Never returns, and may be dropped at any time.
pub async fn follow(controller: Arc<Controller>) {
    loop {
        tokio::time::sleep(TICK).await;
        if let Err(error) = close_ended(&controller).await {
            tracing::debug!("cannot follow pull requests: {error}");
        }
    }
}

async fn close_ended(controller: &Controller) -> Result<(), StoreError> {
    let (store, setup) = (&controller.store, controller.setup());
    for name in proposals::open_repositories(store).await? {
        let Some(repository) = setup.settings.repositories.get(&name) else { continue };
        for proposal in proposals::take_due(store, &name, repository.poll.min(MAX_INTERVAL)).await?
        {
            let (id, stack, setup, name) =
                (proposal.id, proposal.stack.clone(), Arc::clone(&setup), name.clone());
            let asking = spawn_blocking(move || {
                has_ended(&setup, &name, &proposal)
                    .inspect_err(|error| tracing::warn!(branch = proposal.branch, "{error}"))
                    .unwrap_or(false)
            });
            if asking.await.unwrap_or(false) {
                proposals::close(store, id).await?;
                controller.wake(&stack);
            }
        }
    }
    Ok(())
}

/// One that is only a branch ends when that is deleted. Blocks.
fn has_ended(setup: &Setup, name: &str, proposal: &OpenProposal) -> Result<bool, LoginError> {
    let (repository, source) = (&setup.settings.repositories[name], &setup.sources[name]);
    if let Some((number, api)) = proposal.number.zip(repository.pull_request_api()?) {
        return Ok(api.has_ended(number)?);
    }
    let fetched =
        source.mirror.fetch(&Target::Branch(proposal.branch.clone()), &repository.access()?);
    Ok(matches!(fetched, Err(GitError::NoSuchTarget { .. })))
}

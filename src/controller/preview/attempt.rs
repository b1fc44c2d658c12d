//! One attempt at a request: plan unless that is done, and tell the host.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::comment::{self, Report};
use super::plan::preview;
use super::survey::{Proposal, affected_stacks};
use crate::controller::Controller;
use crate::controller::leases::RENEWAL_INTERVAL;
use crate::controller::setup::Setup;
use crate::controller::tasks::{alongside, on_own_thread};
use crate::settings::{LoginError, Previews, Repository, SecretError};
use crate::source::Backoff;
use crate::source::git::{GitError, Mirror, Target};
use crate::source::hosts::{Api, ApiError, Status, Verdict};
use crate::store::{self, LEASE_TIME, PreviewLease, RunId, StoreError};

/// They span more than an hour, which is how long a rate limit can last.
const MAX_ATTEMPTS: i32 = 16;
/// After these, a failure to fetch is the preview's result.
const MAX_FETCHES: i32 = 4;
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(600) };
const MAX_ASKED_WAIT: Duration = Duration::from_secs(3600);

pub struct Attempt {
    pub controller: Arc<Controller>,
    pub setup: Arc<Setup>,
    pub lease: PreviewLease,
    /// Cancelled by a shutdown, or when the request is no longer this attempt's.
    pub stop: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    #[error("the preview was stopped")]
    Stopped,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error(transparent)]
    Git(#[from] GitError),
    #[error(transparent)]
    Host(#[from] ApiError),
}

impl From<LoginError> for PreviewError {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Secret(error) => error.into(),
            LoginError::Host(error) => error.into(),
        }
    }
}

impl PreviewError {
    /// `None` if another attempt is of no use.
    fn wait(&self, attempts: i32) -> Option<Duration> {
        let asked = match self {
            Self::Stopped => return Some(Duration::ZERO),
            Self::Git(GitError::NoSuchTarget { .. }) => return None,
            Self::Host(error) => error.passes_after()?,
            Self::Store(_) | Self::Secret(_) | Self::Git(_) => Duration::ZERO,
        };
        (attempts < MAX_ATTEMPTS).then(|| RETRY.after(attempts).max(asked.min(MAX_ASKED_WAIT)))
    }
}

impl Attempt {
    pub async fn run(self) {
        let this = Arc::new(self);
        let worker = Arc::clone(&this);
        let work = on_own_thread(async move { worker.work().await });
        let ended = alongside(work, this.hold()).await;
        let again_in = match ended {
            Ok(Ok(())) => None,
            Ok(Err(error)) => {
                let wait = error.wait(this.lease.attempts);
                match wait {
                    Some(Duration::ZERO) => tracing::info!("{error}"),
                    Some(wait) => tracing::warn!("{error}; trying again in {wait:?}"),
                    None => tracing::error!("{error}; giving up"),
                }
                wait
            }
            Err(panic) => {
                tracing::error!("{panic}");
                None
            }
        };
        if let Err(error) =
            store::previews::give_back(&this.controller.store, &this.lease, again_in).await
        {
            tracing::warn!("the request is left to be taken again: {error}");
        }
    }

    /// Renews the lease, also while stopped work winds down. Returns once that is of no use.
    async fn hold(&self) {
        let patience = LEASE_TIME - 2 * RENEWAL_INTERVAL;
        let mut deadline = Instant::now() + patience;
        loop {
            sleep(RENEWAL_INTERVAL).await;
            let began = Instant::now();
            match timeout_at(deadline, store::previews::renew(&self.controller.store, &self.lease))
                .await
            {
                Ok(Ok(is_desired)) => {
                    deadline = began + patience;
                    if !is_desired {
                        self.stop.cancel();
                    }
                }
                Ok(Err(_)) if Instant::now() < deadline => {}
                _ => return self.stop.cancel(),
            }
        }
    }

    /// Blocks at times, so it needs a thread of its own.
    async fn work(&self) -> Result<(), PreviewError> {
        let Self { controller, setup, lease, .. } = self;
        let repository = setup.settings.repositories.get(&lease.repository);
        let source = setup.sources.get(&lease.repository);
        let Some((repository, source)) = repository.zip(source) else { return Ok(()) };
        let Some(previews) = &repository.previews else { return Ok(()) };
        let api = repository.api(previews)?;
        if let Some(report) = store::previews::result(&controller.store, lease)? {
            return self.tell(&api, &report);
        }
        let report = match self.report(repository, previews, &source.mirror, &api).await {
            Err(PreviewError::Git(error)) if lease.attempts >= MAX_FETCHES => {
                Report::of_failure(lease, &lease.commit_id, &error.to_string())
            }
            other => other?,
        };
        if !store::previews::keep_result(&controller.store, lease, &report).await? {
            return Err(PreviewError::Stopped);
        }
        self.tell(&api, &report)
    }

    async fn report(
        &self,
        repository: &Repository,
        previews: &Previews,
        mirror: &Mirror,
        api: &Api,
    ) -> Result<Report, PreviewError> {
        let (lease, deadline) = (&self.lease, Instant::now() + previews.timeout);
        // Only a process that died in the middle leaves a request after its last attempt.
        if lease.attempts > MAX_ATTEMPTS {
            let cause = "the preview was begun too many times without coming to an end";
            return Ok(Report::of_failure(lease, &lease.commit_id, cause));
        }
        // By name and never by hash: a host also serves the commits of forks by their hashes.
        let access = repository.access()?;
        let head = mirror.fetch(&Target::Branch(lease.branch.clone()), &access)?;
        let base = mirror.fetch(&repository.target, &access)?.id;
        if let Err(error) = self.set_status(api, &head.id, (Verdict::Pending, "Planning"), None) {
            tracing::warn!("{error}");
        }
        let Some(merged) = mirror.merge(&base, &head.id)? else {
            let cause = "the branch has conflicts with the tracked branch";
            return Ok(Report::of_failure(lease, &head.id, cause));
        };
        let proposal = Proposal { base, head, merged };
        let mut sections = Vec::new();
        for affected in affected_stacks(self, mirror, &proposal).await? {
            sections.push(preview(self, &affected, &proposal, deadline).await?);
        }
        Ok(Report::of_stacks(lease, &proposal.head, sections))
    }

    /// The status comes last, so that it is not set twice, and also when comments are refused.
    fn tell(&self, api: &Api, report: &Report) -> Result<(), PreviewError> {
        let number = self.lease.number;
        let found = api.find_comment(number, &comment::marker(&self.lease.repository));
        let commented = found.and_then(|id| match id {
            None if report.is_quiet => Ok(()),
            _ => api.write_comment(number, id, &report.comment),
        });
        if commented.as_ref().err().and_then(ApiError::passes_after).is_none() {
            self.set_status(
                api,
                &report.commit,
                (report.verdict, &report.description),
                report.run,
            )?;
        }
        commented?;
        tracing::info!(commit = report.commit, result = report.description, "told the host");
        Ok(())
    }

    /// It links to the `run`, or else to all those of the commit.
    fn set_status(
        &self,
        api: &Api,
        commit: &str,
        (verdict, description): (Verdict, &str),
        run: Option<RunId>,
    ) -> Result<(), ApiError> {
        let page = run.map_or(format!("/runs?commit={commit}"), |id| format!("/runs/{id}"));
        let (context, url) =
            (&format!("aplomb/{}", self.lease.repository), self.setup.settings.link(&page));
        api.set_status(Status {
            commit,
            branch: &self.lease.branch,
            context,
            verdict,
            description,
            url: url.as_deref(),
        })
    }
}

//! The main loop of a runner process.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{process, thread};

use aplomb_engine::provider::pool::{Pool, Rules};
use aplomb_engine::provider::{Binary, SchemaCache};
use aplomb_lang::state::State;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::callbacks::ApplyCallbacks;
use super::daemon_link::{DaemonLink, give_up};
use super::protocol::{FromRunner, Request, STOPPED, ToRunner};
use super::watchdog::Watchdog;
use crate::Signals;
use crate::evaluation::{EvaluatedPlan, Evaluation, Parsed, Services};
use aplomb_engine::report;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// How long a plan may wait for its providers once a newer commit has made it pointless.
const OVERTAKEN_GRACE: Duration = Duration::from_secs(10);

struct Server {
    daemon: Arc<DaemonLink>,
    watchdog: Arc<Watchdog>,
    signals: Signals,
    interrupt: CancellationToken,
    overtaken: CancellationToken,
    state: State,
    parsed: Option<Parsed>,
    evaluation: Option<Arc<Evaluation>>,
    plan: Option<EvaluatedPlan>,
}

/// Answers the daemon on standard input, and exits when that closes. Blocks at times.
pub async fn serve(memory_limit: u64) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (incoming, daemon) =
        (BufReader::new(socket.try_clone()?), Arc::new(DaemonLink::new(socket)));
    let (watchdog, signals, interrupt) =
        (Watchdog::start(memory_limit), Signals::default(), CancellationToken::new());
    // Only routine checks wait for the limits on reads.
    signals.urgent.cancel();
    let overtaken = CancellationToken::new();
    let (sender, mut requests) = mpsc::unbounded_channel();
    let (state, parsed, evaluation, plan) = Default::default();
    let mut server = Server {
        daemon: Arc::clone(&daemon),
        watchdog: Arc::clone(&watchdog),
        signals: signals.clone(),
        interrupt: interrupt.clone(),
        overtaken: overtaken.clone(),
        state,
        parsed,
        evaluation,
        plan,
    };
    // A stored value nests deeply, and this thread decodes it.
    thread::Builder::new().stack_size(16 << 20).spawn(move || {
        for line in incoming.lines().map_while(Result::ok) {
            match serde_json::from_str(&line).unwrap_or_else(|_| give_up("a message is malformed"))
            {
                ToRunner::Request(request) => drop(sender.send(*request)),
                ToRunner::Answer(id, answer) => daemon.deliver(id, answer),
                ToRunner::Interrupt => interrupt.cancel(),
                ToRunner::Overtaken => {
                    overtaken.cancel();
                    watchdog.end_evaluation();
                }
                ToRunner::Stop => {
                    signals.stop.cancel();
                    watchdog.end_evaluation();
                }
            }
        }
        process::exit(0)
    })?;
    while let Some(request) = requests.recv().await {
        let result =
            server.answer(request).await.unwrap_or_else(|| give_up("a request came too early"));
        server.daemon.send(&FromRunner::Done(result));
    }
    Ok(())
}

impl Server {
    async fn answer(&mut self, request: Request) -> Option<Box<RawValue>> {
        let Self { daemon, signals, state, evaluation, plan, .. } = self;
        Some(match request {
            Request::SetState(new) => {
                *state = new;
                encode(())
            }
            Request::Parse(spec) => {
                let parsed =
                    Parsed::new(*spec, state, daemon.clone(), &mut &**daemon, &signals.stop);
                encode(parsed.map(|(parsed, requirements)| {
                    self.parsed = Some(parsed);
                    requirements
                }))
            }
            Request::WithProviders { binaries, schemas } => {
                let binaries = binaries.into_iter().map(|(source, (path, version))| {
                    Some((source, Binary { path, version: version.parse().ok()? }))
                });
                let (binaries, services) =
                    (binaries.collect::<Option<_>>()?, services(daemon, SchemaCache::new(schemas)));
                *evaluation =
                    Some(Arc::new(self.parsed.take()?.with_providers(binaries, services)));
                encode(())
            }
            Request::Resolve(object, resolution) => encode(
                evaluation.as_ref()?.resolve(state, &object, &resolution, &signals.stop).await,
            ),
            Request::InterruptedCreates(secrets) => {
                encode(evaluation.as_ref()?.interrupted_creates(state, &secrets))
            }
            Request::Hide(text) => encode(evaluation.as_ref()?.hide(&text)),
            Request::Plan(spec) => {
                let (planned, _) = tokio::select! {
                    planned = evaluation.as_ref()?.plan(*spec, state, signals) => planned,
                    never = exit_once_overtaken(&self.overtaken) => never,
                };
                encode(planned.map(|planned| plan.insert(planned).report()))
            }
            Request::Document { is_public } => encode(plan.as_ref()?.document(is_public)),
            Request::PolicyInput => encode(plan.as_ref()?.policy_input()),
            Request::Findings(written) => encode(plan.as_ref()?.findings(&written)),
            Request::Effects => encode(report::effects(&plan.as_ref()?.plan)),
            Request::FindPatch(spec) => {
                encode(plan.as_ref()?.find_patch(spec, &signals.stop).await)
            }
            Request::IsReachedBy(patch) => {
                encode(plan.as_ref()?.is_reached_by(patch, &signals.stop).await)
            }
            Request::Prove(claim) => encode(report::prove(&plan.as_ref()?.plan, &claim)),
            Request::Listings(kinds) => {
                encode(evaluation.as_ref()?.listings(state, kinds, signals).await)
            }
            Request::List(wanted) => {
                encode(evaluation.as_ref()?.list(state, wanted, signals).await)
            }
            Request::Generate(objects) => {
                encode(evaluation.as_ref()?.generate(state, objects, signals).await)
            }
            Request::Apply(credentials) => {
                self.watchdog.begin_apply(signals.stop.is_cancelled());
                let observer = &|event| daemon.send(&FromRunner::Event(event));
                let (stop, interrupt) = (&signals.stop, &self.interrupt);
                let applying = plan.as_ref()?.apply(
                    credentials,
                    ApplyCallbacks { journal: &**daemon, observer, stop, interrupt },
                );
                tokio::select! {
                    report = applying => encode(report),
                    never = note_progress(&self.watchdog) => never,
                }
            }
        })
    }
}

fn services(daemon: &Arc<DaemonLink>, schemas: SchemaCache) -> Services {
    let link = Arc::clone(daemon);
    Services {
        others: daemon.clone(),
        on_call: Arc::new(move |source, call, succeeded| {
            link.send(&FromRunner::Called(source.clone(), call.to_owned(), succeeded));
        }),
        schemas: Arc::new(schemas),
        // It lends nothing, since no quick check runs here.
        pool: Arc::new(Pool::new(Rules::default(), Default::default())),
    }
}

async fn exit_once_overtaken<T>(overtaken: &CancellationToken) -> T {
    overtaken.cancelled().await;
    tokio::time::sleep(OVERTAKEN_GRACE).await;
    process::exit(STOPPED)
}

async fn note_progress<T>(watchdog: &Watchdog) -> T {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        watchdog.note_progress();
    }
}

fn encode(result: impl Serialize) -> Box<RawValue> {
    to_raw_value(&result).unwrap_or_else(|error| give_up(error))
}

//! The event stream. An event only says what to read again, so a lost one is made good by `resync`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{self, Sse};
use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};
use tokio::time::{Interval, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::App;
use super::auth::{self, Caller};
use super::problem::Problem;
use crate::store::{self, Event, Store};

/// How many events a slow client may fall behind.
const BACKLOG: usize = 1024;
const MAX_STREAMS: usize = 1024;
const MAX_STREAMS_OF_CALLER: usize = 64;
const RECONNECT: Duration = Duration::from_secs(1);
/// Keeps a proxy from closing a quiet stream.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub type Events = Sse<BoxStream<'static, Result<sse::Event, Infallible>>>;

/// Passes what the database announces on to every stream of this replica.
#[derive(Clone)]
pub struct Feed {
    sender: Sender<Heard>,
    closed: CancellationToken,
    /// By caller. Each open stream holds a clone.
    open: Arc<Mutex<HashMap<String, Arc<()>>>>,
}

#[derive(Clone)]
enum Heard {
    Event(Event),
    /// Some may have been missed.
    Gap,
}

struct Subscription {
    app: App,
    caller: Caller,
    receiver: Receiver<Heard>,
    heartbeat: Interval,
    _place: Arc<()>,
}

impl Feed {
    /// It and its streams end with `closed`.
    pub fn start(store: Store, closed: CancellationToken) -> Self {
        let sender = broadcast::Sender::new(BACKLOG);
        tokio::spawn(closed.clone().run_until_cancelled_owned(relay(store, sender.clone())));
        Self { sender, closed, open: Arc::default() }
    }

    fn admit(&self, caller: &str) -> Result<Arc<()>, Problem> {
        let (mut open, streams) = (self.open.lock(), |it: &Arc<()>| Arc::strong_count(it) - 1);
        open.retain(|_, it| streams(it) > 0);
        let all: usize = open.values().map(streams).sum();
        let own = open.entry(caller.into()).or_default();
        if all >= MAX_STREAMS || streams(own) >= MAX_STREAMS_OF_CALLER {
            let detail = format!(
                "too many event streams are open: at most {MAX_STREAMS_OF_CALLER} for one caller, and {MAX_STREAMS} in all"
            );
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        Ok(Arc::clone(own))
    }
}

/// A send fails only while there is no stream.
async fn relay(store: Store, sender: Sender<Heard>) {
    loop {
        match store::events::listen(&store).await {
            Ok(mut listener) => {
                let _ = sender.send(Heard::Gap);
                while let Some(event) = listener.next().await {
                    let _ = sender.send(Heard::Event(event));
                }
            }
            Err(error) => tracing::debug!("cannot listen for events: {error}"),
        }
        tokio::time::sleep(RECONNECT).await;
    }
}

pub async fn stream(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
) -> Result<Events, Problem> {
    let _place = app.feed.admit(&caller.name)?;
    let (receiver, closed) = (app.feed.sender.subscribe(), app.feed.closed.clone());
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    heartbeat.reset();
    let subscription = Subscription { app, caller, receiver, heartbeat, _place };
    let later = stream::unfold(subscription, |mut it| async { Some((it.next().await?, it)) });
    let events = stream::iter([resync()]).chain(later).take_until(closed.cancelled_owned());
    Ok(Sse::new(events.map(Ok).boxed()))
}

impl Subscription {
    /// `None` once the token or the session is no longer known to be valid.
    async fn next(&mut self) -> Option<sse::Event> {
        loop {
            let heard = tokio::select! {
                heard = self.receiver.recv() => heard,
                _ = self.heartbeat.tick() => {
                    self.caller = auth::recall(&self.app, &self.caller).await?;
                    return Some(sse::Event::DEFAULT_KEEP_ALIVE);
                }
            };
            match heard {
                Ok(Heard::Event(event)) if self.caller.stacks.has(event.stack()) => {
                    return sse::Event::default().event(event.name()).json_data(event).ok();
                }
                Ok(Heard::Event(_)) => {}
                Ok(Heard::Gap) | Err(RecvError::Lagged(_)) => return Some(resync()),
                Err(RecvError::Closed) => return None,
            }
        }
    }
}

fn resync() -> sse::Event {
    sse::Event::default().event("resync").data(r#"{"event":"resync"}"#)
}

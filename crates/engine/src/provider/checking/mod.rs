//! The providers of one plan in the daemon. The planner cannot tell a quick check from a full run:
//! the whole difference is here.

mod answers;
mod watched;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::answers::Answers;
use self::watched::Watched;
use super::pool::{Key, KeyBuilder, Loans, Member, Pool, ReadLimit};
use super::{Processes, Provider, ProviderSchema, Providers, Reply};
use crate::lang::Diagnostic;
use crate::module::addr::ProviderSource;
use crate::value::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Fresh processes answer every call, and their answers are noted.
    Full,
    /// Noted answers are reused, and pooled processes give the rest.
    Quick,
}

#[derive(Clone)]
pub struct Checking(Arc<Check>);

struct Check {
    depth: Depth,
    processes: Arc<Processes>,
    pool: Arc<Pool>,
    answers: Arc<Answers>,
    /// Once it is cancelled, reads no longer wait for their limits.
    urgent: CancellationToken,
    lent: Mutex<Vec<Arc<Member>>>,
    read_limits: Mutex<BTreeSet<Key>>,
    was_throttled: AtomicBool,
}

impl Checking {
    pub fn new(
        depth: Depth,
        processes: &Arc<Processes>,
        pool: &Arc<Pool>,
        answers: &Arc<Answers>,
        urgent: &CancellationToken,
    ) -> Self {
        Self(Arc::new(Check {
            depth,
            processes: Arc::clone(processes),
            pool: Arc::clone(pool),
            answers: Arc::clone(answers),
            urgent: urgent.clone(),
            lent: Mutex::default(),
            read_limits: Mutex::default(),
            was_throttled: AtomicBool::new(false),
        }))
    }

    /// Those that the plan was under.
    pub fn read_limits(&self) -> BTreeSet<Key> {
        self.0.read_limits.lock().clone()
    }

    pub fn was_throttled(&self) -> bool {
        self.0.was_throttled.load(Ordering::Relaxed)
    }

    /// Gives the pool its processes back. Unless they are `trusted`, it replaces them. Blocks.
    pub fn finish(&self, trusted: bool, loans: &mut Loans) {
        let lent = std::mem::take(&mut *self.0.lent.lock());
        self.0.pool.take_back(lent, trusted, loans);
    }
}

impl Check {
    /// Stands for the program and its configuration.
    async fn scope(
        &self,
        source: &ProviderSource,
        config: Option<&Value>,
    ) -> Result<Key, Diagnostic> {
        let binary = self.processes.binary(source)?;
        let key = KeyBuilder::default().with(binary.path.as_os_str().as_encoded_bytes());
        let Some(config) = config else { return Ok(key.finish()) };
        let schema = self.processes.schema(source).await?;
        key.value(config, &schema.config.ty).map(KeyBuilder::finish)
    }

    async fn borrow(
        &self,
        source: &ProviderSource,
        config: Option<&Value>,
        scope: Key,
    ) -> Reply<Arc<dyn Provider>> {
        let (member, reply) = self.pool.lend(&self.processes, source, config, scope).await;
        self.lent.lock().push(member);
        reply.and_then(|plugin| Ok(plugin as _))
    }

    fn note_throttling<T>(&self, reply: &Reply<T>, limit: Option<&ReadLimit>) {
        if let Some(limit) = limit.filter(|_| reply.problems.iter().any(ReadLimit::is_complaint)) {
            limit.back_off();
            self.was_throttled.store(true, Ordering::Relaxed);
        }
    }
}

#[async_trait]
impl Providers for Checking {
    async fn schema(&self, source: &ProviderSource) -> Result<Arc<ProviderSchema>, Diagnostic> {
        self.0.processes.schema(source).await
    }

    async fn unconfigured(&self, source: &ProviderSource) -> Result<Arc<dyn Provider>, Diagnostic> {
        let check = &self.0;
        if source.is_built_in() {
            return check.processes.unconfigured(source).await;
        }
        // In a quick check it is seldom asked anything new, so it starts only then.
        let provider = match check.depth {
            Depth::Full => Some(check.processes.unconfigured(source).await?),
            Depth::Quick => None,
        };
        let scope = check.scope(source, None).await?;
        Ok(Arc::new(Watched::new(check, source, scope, provider, None)))
    }

    async fn configured(
        &self,
        source: &ProviderSource,
        config: &Value,
    ) -> Reply<Arc<dyn Provider>> {
        let check = &self.0;
        if source.is_built_in() {
            return check.processes.configured(source, config).await;
        }
        let scope = match check.scope(source, Some(config)).await {
            Ok(scope) => scope,
            Err(error) => return Reply::failed(error),
        };
        let (key, limit) = check.pool.read_limit(&check.processes, source, scope).unzip();
        check.read_limits.lock().extend(key);
        let reply = match check.depth {
            Depth::Full => check.processes.configured(source, config).await,
            Depth::Quick => check.borrow(source, Some(config), scope).await,
        };
        check.note_throttling(&reply, limit.as_deref());
        reply.and_then(|it| Ok(Arc::new(Watched::new(check, source, scope, Some(it), limit)) as _))
    }

    async fn release(&self) {
        self.0.processes.release().await;
    }
}

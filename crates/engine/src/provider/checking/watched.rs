//! A provider whose reads are limited, whose other answers are remembered, and which changes nothing.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::answers::{Memorable, Proposed};
use super::{Check, Depth};
use crate::lang::Diagnostic;
use crate::lang::functions::FunctionError;
use crate::module::addr::ProviderSource;
use crate::provider::pool::{Key, KeyBuilder, ReadLimit};
use crate::provider::{
    Applied, ApplyRequest, KeepAlive, MoveSource, PlanRequest, Planned, Problem, Provider, Remote,
    Reply, ResourceType, Signature,
};
use crate::provider::{Listed, Pace};
use crate::state::Attributes;
use crate::value::{Type, Value};
use futures_util::FutureExt;

pub struct Watched {
    check: Arc<Check>,
    source: ProviderSource,
    scope: Key,
    provider: OnceCell<Result<Arc<dyn Provider>, Vec<Problem>>>,
    limit: Option<Arc<ReadLimit>>,
    never_remember: Vec<String>,
}

impl Watched {
    /// Without a `provider`, it borrows an unconfigured one when it needs to.
    pub(super) fn new(
        check: &Arc<Check>,
        source: &ProviderSource,
        scope: Key,
        provider: Option<Arc<dyn Provider>>,
        limit: Option<Arc<ReadLimit>>,
    ) -> Self {
        Self {
            never_remember: check.pool.rules.of(source).never_remember.clone(),
            provider: OnceCell::new_with(provider.map(Ok)),
            check: Arc::clone(check),
            source: source.clone(),
            scope,
            limit,
        }
    }

    async fn provider(&self) -> Result<&dyn Provider, Vec<Problem>> {
        let borrow = || {
            Box::pin(async {
                let reply = self.check.borrow(&self.source, None, self.scope).await;
                reply.value.ok_or(reply.problems)
            })
        };
        self.provider.get_or_init(borrow).await.as_deref().map_err(Clone::clone)
    }

    async fn ask<'a, T, F: Future<Output = Reply<T>>>(
        &'a self,
        call: impl FnOnce(&'a dyn Provider) -> F,
    ) -> Reply<T> {
        let reply = match self.provider().await {
            Ok(provider) => call(provider).await,
            Err(problems) => Reply { value: None, problems },
        };
        self.check.note_throttling(&reply, self.limit.as_deref());
        reply
    }

    async fn wait_to_read(&self) {
        if let Some(limit) = &self.limit {
            self.check.urgent.run_until_cancelled(limit.read()).await;
        }
    }

    /// The start of a question, unless the type's answers are not to be remembered.
    fn about(&self, call: &str, kind: &ResourceType) -> Option<KeyBuilder> {
        if self.never_remember.iter().any(|name| **name == *kind.name) {
            return None;
        }
        let key = KeyBuilder::within(self.scope).with(call).with(kind.mode.as_str());
        let key = key.with(&*kind.name);
        match &kind.meta {
            Some(meta) => key.value(meta, &Type::Dynamic).ok(),
            None => Some(key),
        }
    }

    fn recall<T: Memorable>(&self, question: Option<Key>) -> Option<T> {
        let question = question.filter(|_| self.check.depth == Depth::Quick)?;
        T::from_answer(self.check.answers.recall(question)?)
    }

    fn remember<T: Memorable>(&self, question: Option<Key>, answer: Option<&T>) {
        if let Some((question, answer)) = question.zip(answer) {
            self.check.answers.remember(question, answer.to_answer());
        }
    }

    async fn ask_once<'a, T: Memorable, F: Future<Output = Reply<T>>>(
        &'a self,
        question: Option<KeyBuilder>,
        call: impl FnOnce(&'a dyn Provider) -> F,
    ) -> Reply<T> {
        let question = question.map(KeyBuilder::finish);
        if let Some(answer) = self.recall(question) {
            return Reply::ok(answer);
        }
        let reply = self.ask(call).await;
        self.remember(question, reply.value.as_ref().filter(|_| !reply.has_errors()));
        reply
    }
}

#[async_trait]
impl Provider for Watched {
    async fn validate_config(&self, config: &Value) -> Reply<()> {
        let question = KeyBuilder::within(self.scope).with("config").value(config, &Type::Dynamic);
        self.ask_once(question.ok(), |it| it.validate_config(config)).await
    }

    async fn validate(&self, kind: &ResourceType, config: &Value) -> Reply<()> {
        let question =
            self.about("validate", kind).and_then(|it| it.value(config, &kind.block.ty).ok());
        self.ask_once(question, |it| it.validate(kind, config)).await
    }

    async fn upgrade(
        &self,
        kind: &ResourceType,
        version: u64,
        stored: &Attributes,
    ) -> Reply<Value> {
        let question = self.about("upgrade", kind).and_then(|key| match stored {
            Attributes::Json(text) => Some(key.with(version.to_le_bytes()).with(text)),
            Attributes::Flat(_) => None,
        });
        self.ask_once(question, |it| it.upgrade(kind, version, stored)).await
    }

    async fn read(&self, kind: &ResourceType, current: &Remote) -> Reply<Remote> {
        self.wait_to_read().await;
        self.ask(|it| it.read(kind, current)).await
    }

    async fn plan(&self, kind: &ResourceType, request: PlanRequest<'_>) -> Reply<Planned> {
        let question = || {
            let (PlanRequest { prior, proposed, config }, ty) = (request, &kind.block.ty);
            let identity = prior.identity.as_ref().map(|it| format!("{} {}", it.version, it.data));
            let key = self.about("plan", kind)?.with(&prior.private);
            let key = key.with(identity.unwrap_or_default());
            [&prior.value, proposed, config].iter().try_fold(key, |key, it| key.value(it, ty)).ok()
        };
        let prior = &request.prior.value;
        let reply = self.ask_once(question(), |it| async move {
            it.plan(kind, request).await.and_then(|planned| Ok(Proposed::new(planned, prior)))
        });
        reply.await.and_then(|proposed| Ok(proposed.into_planned(prior)))
    }

    async fn apply(&self, _: &ResourceType, _: ApplyRequest<'_>) -> Reply<Applied> {
        Reply::failed(Diagnostic::error("a check changes nothing"))
    }

    async fn read_data(&self, kind: &ResourceType, config: &Value) -> Reply<Value> {
        self.wait_to_read().await;
        self.ask(|it| it.read_data(kind, config)).await
    }

    /// A provider reads each object that it lists.
    async fn list(&self, kind: &ResourceType, _: &Pace<'_>) -> Reply<Vec<Listed>> {
        self.wait_to_read().await;
        let pace = || self.wait_to_read().boxed();
        self.ask(|it| it.list(kind, &pace)).await
    }

    async fn import(&self, kind: &ResourceType, id: &str) -> Reply<Remote> {
        self.wait_to_read().await;
        self.ask(|it| it.import(kind, id)).await
    }

    async fn import_by_identity(&self, kind: &ResourceType, identity: &Value) -> Reply<Remote> {
        self.wait_to_read().await;
        self.ask(|it| it.import_by_identity(kind, identity)).await
    }

    async fn move_state(&self, kind: &ResourceType, source: MoveSource<'_>) -> Reply<Remote> {
        self.ask(|it| it.move_state(kind, source)).await
    }

    async fn open(&self, kind: &ResourceType, config: &Value) -> Reply<(Value, KeepAlive)> {
        self.wait_to_read().await;
        self.ask(|it| it.open(kind, config)).await
    }

    async fn renew(&self, kind: &ResourceType, private: &[u8]) -> Reply<KeepAlive> {
        self.ask(|it| it.renew(kind, private)).await
    }

    async fn close(&self, kind: &ResourceType, private: &[u8]) -> Reply<()> {
        self.ask(|it| it.close(kind, private)).await
    }

    /// The protocol requires a function's result to follow from its arguments.
    async fn call(
        &self,
        name: &str,
        signature: &Signature,
        arguments: &[Value],
    ) -> Result<Value, FunctionError> {
        let key = KeyBuilder::within(self.scope).with("call").with(name);
        let key = arguments.iter().try_fold(key, |key, it| key.value(it, &Type::Dynamic));
        let question = key.ok().map(KeyBuilder::finish);
        if let Some(result) = self.recall(question) {
            return Ok(result);
        }
        let absent = |_| FunctionError::new("its provider did not start");
        let result = self.provider().await.map_err(absent)?.call(name, signature, arguments).await;
        self.remember(question, result.as_ref().ok());
        result
    }
}

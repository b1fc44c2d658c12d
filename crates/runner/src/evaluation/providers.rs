//! Providers whose arguments and answers pass through [`Paths`].

use std::sync::Arc;

use aplomb_engine::provider::{
    Applied, ApplyRequest, KeepAlive, MoveSource, PlanRequest, Planned, Provider, ProviderSchema,
    Providers, Remote, Reply, ResourceType, Signature,
};
use aplomb_lang::lang::Diagnostic;
use aplomb_lang::lang::functions::FunctionError;
use aplomb_lang::module::addr::ProviderSource;
use aplomb_lang::state::Attributes;
use aplomb_lang::value::Value;
use async_trait::async_trait;

use super::paths::Paths;

pub struct PathProviders<'a> {
    pub inner: &'a dyn Providers,
    pub paths: Arc<Paths>,
}

struct PathProvider {
    inner: Arc<dyn Provider>,
    paths: Arc<Paths>,
}

impl PathProviders<'_> {
    fn wrap(&self, inner: Arc<dyn Provider>) -> Arc<dyn Provider> {
        Arc::new(PathProvider { inner, paths: Arc::clone(&self.paths) })
    }
}

#[async_trait]
impl Providers for PathProviders<'_> {
    async fn schema(&self, source: &ProviderSource) -> Result<Arc<ProviderSchema>, Diagnostic> {
        self.inner.schema(source).await
    }

    async fn unconfigured(&self, source: &ProviderSource) -> Result<Arc<dyn Provider>, Diagnostic> {
        Ok(self.wrap(self.inner.unconfigured(source).await?))
    }

    async fn configured(
        &self,
        source: &ProviderSource,
        config: &Value,
    ) -> Reply<Arc<dyn Provider>> {
        match self.paths.given(config) {
            Ok(config) => {
                self.inner.configured(source, &config).await.and_then(|it| Ok(self.wrap(it)))
            }
            Err(error) => Reply::failed(error),
        }
    }

    async fn interrupt(&self) {
        self.inner.interrupt().await;
    }

    async fn release(&self) {
        self.inner.release().await;
    }
}

impl PathProvider {
    async fn with_config<T>(
        &self,
        config: &Value,
        call: impl AsyncFnOnce(Value) -> Reply<T>,
    ) -> Reply<T> {
        match self.paths.given(config) {
            Ok(config) => call(config).await,
            Err(error) => Reply::failed(error),
        }
    }

    fn inward(&self, object: &Remote) -> Remote {
        Remote { value: self.paths.inward(&object.value), ..object.clone() }
    }

    fn outward(&self, object: Remote) -> Remote {
        Remote { value: self.paths.outward(object.value), ..object }
    }
}

/// A preview neither applies nor keeps anything open for long, so those calls go through as they are.
#[async_trait]
impl Provider for PathProvider {
    async fn validate_config(&self, config: &Value) -> Reply<()> {
        self.with_config(config, async |it| self.inner.validate_config(&it).await).await
    }

    async fn validate(&self, kind: &ResourceType, config: &Value) -> Reply<()> {
        self.with_config(config, async |it| self.inner.validate(kind, &it).await).await
    }

    async fn upgrade(
        &self,
        kind: &ResourceType,
        version: u64,
        stored: &Attributes,
    ) -> Reply<Value> {
        self.inner.upgrade(kind, version, stored).await
    }

    async fn read(&self, kind: &ResourceType, current: &Remote) -> Reply<Remote> {
        self.inner.read(kind, &self.inward(current)).await.and_then(|it| Ok(self.outward(it)))
    }

    async fn plan(&self, kind: &ResourceType, request: PlanRequest<'_>) -> Reply<Planned> {
        let (prior, proposed) = (&self.inward(request.prior), &self.paths.inward(request.proposed));
        let plan =
            async |it| self.inner.plan(kind, PlanRequest { prior, proposed, config: &it }).await;
        let planned = self.with_config(request.config, plan).await;
        planned.and_then(|it| Ok(Planned { object: self.outward(it.object), ..it }))
    }

    async fn apply(&self, kind: &ResourceType, request: ApplyRequest<'_>) -> Reply<Applied> {
        self.inner.apply(kind, request).await
    }

    async fn read_data(&self, kind: &ResourceType, config: &Value) -> Reply<Value> {
        let is_command = &*kind.name == "external";
        let config = if is_command { self.paths.inward_everywhere(config) } else { config.clone() };
        let answer =
            self.with_config(&config, async |it| self.inner.read_data(kind, &it).await).await;
        answer.and_then(|it| Ok(self.paths.outward(it)))
    }

    async fn import(&self, kind: &ResourceType, id: &str) -> Reply<Remote> {
        self.inner.import(kind, id).await
    }

    async fn import_by_identity(&self, kind: &ResourceType, identity: &Value) -> Reply<Remote> {
        self.inner.import_by_identity(kind, identity).await
    }

    async fn move_state(&self, kind: &ResourceType, source: MoveSource<'_>) -> Reply<Remote> {
        self.inner.move_state(kind, source).await
    }

    async fn open(&self, kind: &ResourceType, config: &Value) -> Reply<(Value, KeepAlive)> {
        self.with_config(config, async |it| self.inner.open(kind, &it).await).await
    }

    async fn renew(&self, kind: &ResourceType, private: &[u8]) -> Reply<KeepAlive> {
        self.inner.renew(kind, private).await
    }

    async fn close(&self, kind: &ResourceType, private: &[u8]) -> Reply<()> {
        self.inner.close(kind, private).await
    }

    async fn call(
        &self,
        name: &str,
        signature: &Signature,
        arguments: &[Value],
    ) -> Result<Value, FunctionError> {
        let arguments = arguments.iter().map(|it| self.paths.given(it));
        let arguments: Vec<_> =
            arguments.collect::<Result<_, _>>().map_err(FunctionError::limit)?;
        Ok(self.paths.outward(self.inner.call(name, signature, &arguments).await?))
    }
}

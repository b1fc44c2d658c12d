//! Asking providers to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;

use super::Fixture;
use crate::engine::apply::Event;
use crate::engine::{self, Context};
use crate::lang::Diagnostic;
use crate::module::addr::ProviderSource;
use crate::provider::{Provider, ProviderSchema, Providers, Reply};
use crate::value::Value;

/// Makes the file `stopped` when it is asked for the second time.
struct DeafAtFirst<'a>(&'a Fixture, AtomicUsize);

#[async_trait]
impl Providers for DeafAtFirst<'_> {
    async fn schema(&self, source: &ProviderSource) -> Result<Arc<ProviderSchema>, Diagnostic> {
        self.0.providers.schema(source).await
    }

    async fn unconfigured(&self, source: &ProviderSource) -> Result<Arc<dyn Provider>, Diagnostic> {
        self.0.providers.unconfigured(source).await
    }

    async fn configured(
        &self,
        source: &ProviderSource,
        config: &Value,
    ) -> Reply<Arc<dyn Provider>> {
        self.0.providers.configured(source, config).await
    }

    async fn interrupt(&self) {
        if self.1.fetch_add(1, Ordering::Relaxed) == 1 {
            std::fs::write(self.0.folder.path().join("stopped"), "").unwrap();
        }
    }

    async fn release(&self) {}
}

#[tokio::test]
async fn providers_are_asked_to_stop_for_as_long_as_anything_runs() {
    let fixture = Fixture::new();
    let wait = r#"until [ -e stopped ]\ndo /bin/sleep 0.05\ndone"#;
    let source = format!(r#"R "a" {{; provisioner "local-exec" {{ command = "{wait}" }}; }}"#);
    let plan = fixture.plan(&source).await.unwrap();
    let providers = DeafAtFirst(&fixture, AtomicUsize::new(0));
    let context = Context { providers: &providers, ..fixture.context() };
    let observer = |event: Event<'_>| {
        if matches!(event, Event::Provisioner { .. }) {
            context.interrupt.cancel();
        }
    };
    let report = engine::apply(&plan, &fixture, &observer, &context).await;
    assert!(!report.diagnostics.has_errors(), "{}", report.diagnostics);
}

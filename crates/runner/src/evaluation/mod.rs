//! All that evaluates a configuration or calls a provider. It runs in the daemon or in a runner process.

mod backend;
pub(crate) mod canonical;
mod discovery;
mod keep;
mod parse;
mod paths;
mod plan;
mod providers;
pub(crate) mod reads;
mod remote_state;

use std::sync::Arc;

use aplomb_engine::engine::plan::{Goal, PlanOptions, Selection, Unattended};
use aplomb_engine::engine::recovery::{self, Resolution};
use aplomb_engine::engine::{self, Context};
use aplomb_engine::provider::pool::Pool;
use aplomb_engine::provider::sandbox::Sandbox;
use aplomb_engine::provider::{Checking, Depth, Processes, Providers};
use aplomb_engine::report::{Advice, Redactor};
use aplomb_lang::lang::functions::TrackedFiles;
use aplomb_lang::lang::{Diagnostic, Diagnostics, SecretSet};
use aplomb_lang::module::Configuration;
use aplomb_lang::module::addr::ObjectAddr;
use aplomb_lang::state::{Edit, Intent, State};
use tokio_util::sync::CancellationToken;

pub use self::backend::DeclaredBackend;
pub use self::discovery::{ListedObject, Listing};
pub use self::keep::{KeepSpec, PatchReport};
pub(crate) use self::parse::{Parsed, Requirements, Services, configuration};
use self::paths::Paths;
pub(crate) use self::plan::EvaluatedPlan;
use self::providers::PathProviders;
pub use self::reads::{Gone, Observation, ProviderReads};
pub use self::remote_state::{OtherStacks, SharedState};
use crate::{EngineSettings, Errors, PlanSpec, ReadLimits, Signals};

/// A configuration with its providers. Quick checks keep it.
pub(crate) struct Evaluation {
    pub configuration: Configuration,
    pub providers: Arc<Processes>,
    pub pool: Arc<Pool>,
    tracked: Arc<dyn TrackedFiles>,
    settings: EngineSettings,
    /// Only in a process of its own, where nothing is kept for long.
    reloader: Option<Box<keep::Reloader>>,
}

impl Evaluation {
    pub fn context<'a>(
        &'a self,
        providers: &'a dyn Providers,
        stop: &CancellationToken,
    ) -> Context<'a> {
        Context {
            providers,
            parallelism: self.settings.parallelism,
            environment: self.providers.environment(),
            sandbox: self.providers.sandbox(),
            secrets: self.providers.secrets(),
            masked: &self.settings.mask,
            hides_copies: true,
            stop: stop.clone(),
            interrupt: CancellationToken::new(),
            operation_timeout: self.settings.operation_timeout,
            on_visit: None,
        }
    }

    /// Names the settings that widen the sandbox, in each error that may come from it.
    fn with_advice(&self, diagnostics: Diagnostics) -> Diagnostics {
        let advised = |mut it: Diagnostic| {
            let text = format!("{} {}", it.summary, it.detail.as_deref().unwrap_or_default());
            if let Some(advice) = self.providers.sandbox().and(Sandbox::advice_on(&text)) {
                it.detail = Some(it.detail.map_or(advice.into(), |old| format!("{old}\n{advice}")));
            }
            it
        };
        diagnostics.into_iter().map(advised).collect()
    }

    fn with_paths<'a>(&self, inner: &'a dyn Providers) -> PathProviders<'a> {
        let Configuration { folder, file_access, .. } = &self.configuration;
        let paths =
            Paths::new(folder.clone(), Arc::clone(&self.tracked), file_access.relocation.clone());
        PathProviders { inner, paths: Arc::new(paths) }
    }

    /// Blocks at times. Gives the read limits even if it fails.
    pub async fn plan(
        self: &Arc<Self>,
        spec: PlanSpec,
        state: &State,
        signals: &Signals,
    ) -> (Result<EvaluatedPlan, Errors>, ReadLimits) {
        let Self { configuration, providers, pool, settings, .. } = &**self;
        let is_emptied = spec.destroys_if_emptied && !configuration.root.declared.has_files;
        let options = PlanOptions {
            goal: if is_emptied { Goal::Destroy } else { spec.goal },
            timestamp: spec.timestamp,
            replace: spec.replace,
            volatile: spec.volatile,
            ignored: settings.ignore_drift.clone(),
            retry_creates: settings.retry_creates,
            selection: spec.correction.map_or(Selection::Everything, Selection::Correction),
            unattended: Some(Unattended { is_quick: false, pinned: spec.pinned }),
            refresh: true,
        };
        let answers = Arc::default();
        let providers = Checking::new(Depth::Full, providers, pool, &answers, &signals.urgent);
        let with_paths = self.with_paths(&providers);
        let context = self.context(&with_paths, &signals.stop);
        let plan = engine::plan(configuration, state, options, &context).await;
        let plan = plan.map(|plan| EvaluatedPlan::new(Arc::clone(self), plan, answers));
        (plan.map_err(|errors| self.with_advice(errors).into()), providers.read_limits())
    }

    pub async fn resolve(
        &self,
        state: &State,
        object: &ObjectAddr,
        resolution: &Resolution,
        stop: &CancellationToken,
    ) -> Result<Vec<Edit>, Errors> {
        let providers = self.with_paths(&*self.providers);
        let context = self.context(&providers, stop);
        Ok(recovery::resolve(&self.configuration, state, object, resolution, &context).await?)
    }

    pub fn interrupted_creates(&self, state: &State, secrets: &SecretSet) -> Vec<(Intent, Advice)> {
        let Self { configuration, settings, .. } = self;
        let redactor = Redactor { secrets, patterns: &settings.mask };
        let held = recovery::held(&configuration.root, state, settings.retry_creates);
        held.iter().map(|it| (it.intent.clone(), Advice::on(&it.intent, redactor))).collect()
    }

    pub fn hide(&self, text: &str) -> String {
        self.providers.secrets().hide(text)
    }
}

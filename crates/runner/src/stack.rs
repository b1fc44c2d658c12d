//! A stack that is checked out and loaded.

use std::path::PathBuf;
use std::sync::Arc;

use aplomb_engine::engine::plan::{Goal, PlanOptions, Selection, Unattended};
use aplomb_engine::engine::recovery::{self, Resolution};
use aplomb_engine::engine::{self, Context};
use aplomb_engine::provider::pool::Pool;
use aplomb_engine::provider::sandbox::Sandbox;
use aplomb_engine::provider::{Checking, Depth, Processes};
use aplomb_engine::report::{Advice, Redactor};
use aplomb_lang::lang::{Diagnostic, Diagnostics, SecretSet};
use aplomb_lang::module::addr::ObjectAddr;
use aplomb_lang::module::{Configuration, layout};
use aplomb_lang::state::{Edit, Intent, State};
use aplomb_source::git::Checkout;
use aplomb_source::modules::Pins;
use tokio_util::sync::CancellationToken;

use crate::{
    EngineSettings, Errors, Folders, InputPaths, Inputs, PlanHandle, PlanSpec, ReadLimits, Signals,
};

/// It can be planned, and its plan applied, until its working folder is given to another load.
#[derive(Clone)]
pub struct LoadedStack {
    pub(crate) prepared: Arc<Prepared>,
    pub(crate) checkout: Arc<Checkout>,
}

/// Quick checks keep it, so it holds nothing as large as a repository.
pub(crate) struct Prepared {
    pub configuration: Configuration,
    pub providers: Arc<Processes>,
    pub pool: Arc<Pool>,
    pub inputs: Inputs,
    pub modules: Pins,
    pub folders: Folders,
    pub settings: EngineSettings,
}

impl Prepared {
    pub fn context(&self, stop: &CancellationToken) -> Context<'_> {
        Context {
            providers: &*self.providers,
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
    pub fn with_advice(&self, diagnostics: Diagnostics) -> Diagnostics {
        let advised = |mut it: Diagnostic| {
            let text = format!("{} {}", it.summary, it.detail.as_deref().unwrap_or_default());
            if let Some(advice) = self.providers.sandbox().and(Sandbox::advice_on(&text)) {
                it.detail = Some(it.detail.map_or(advice.into(), |old| format!("{old}\n{advice}")));
            }
            it
        };
        diagnostics.into_iter().map(advised).collect()
    }
}

impl LoadedStack {
    /// Blocks at times. Gives the read limits even if it fails.
    pub async fn plan(
        &self,
        spec: PlanSpec,
        state: &State,
        signals: &Signals,
    ) -> (Result<PlanHandle, Errors>, ReadLimits) {
        let Prepared { configuration, providers, pool, settings, .. } = &*self.prepared;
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
        let context = Context { providers: &providers, ..self.prepared.context(&signals.stop) };
        let plan = engine::plan(configuration, state, options, &context).await;
        let handle = plan.map(|plan| PlanHandle::new(self.clone(), plan, answers));
        (handle.map_err(|errors| self.prepared.with_advice(errors).into()), providers.read_limits())
    }

    /// The edits that settle the interrupted create of `object`.
    pub async fn resolve(
        &self,
        state: &State,
        object: &ObjectAddr,
        resolution: &Resolution,
        stop: &CancellationToken,
    ) -> Result<Vec<Edit>, Errors> {
        let (configuration, context) = (&self.prepared.configuration, self.prepared.context(stop));
        Ok(recovery::resolve(configuration, state, object, resolution, &context).await?)
    }

    /// The interrupted creates that wait for a person.
    pub fn interrupted_creates(&self, state: &State, secrets: &SecretSet) -> Vec<(Intent, Advice)> {
        let Prepared { configuration, settings, .. } = &*self.prepared;
        let redactor = Redactor { secrets, patterns: &settings.mask };
        let held = recovery::held(&configuration.root, state, settings.retry_creates);
        held.iter().map(|it| (it.intent.clone(), Advice::on(&it.intent, redactor))).collect()
    }

    /// `text` without any secret that its plans and applies have seen.
    pub fn hide(&self, text: &str) -> String {
        self.prepared.providers.secrets().hide(text)
    }

    /// What its plans and applies have read so far.
    pub fn input_paths(&self) -> InputPaths {
        let Prepared { configuration, inputs, .. } = &*self.prepared;
        InputPaths::of(configuration, &self.checkout, &inputs.var_files)
    }

    /// Whether a function has looked at a file that Git does not track.
    pub(crate) fn reads_untracked_files(&self) -> bool {
        let Checkout { root, tracked, .. } = &*self.checkout;
        let is_tracked = |file: &PathBuf| {
            layout::cleaned(file).strip_prefix(root).is_ok_and(|it| tracked.contains(it))
        };
        !self.prepared.configuration.file_access.seen().iter().all(is_tracked)
    }

    /// Whether providers may have left files on this machine. True if that cannot be determined.
    pub fn has_local_files(&self) -> bool {
        let Checkout { root, tracked, .. } = &*self.checkout;
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let Ok(entries) = std::fs::read_dir(root.join(&folder)) else { return true };
            for entry in entries {
                let Ok(entry) = entry else { return true };
                let path = folder.join(entry.file_name());
                if tracked.contains(&path) || path.ends_with(".terraform/modules") {
                    continue;
                } else if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    return true;
                }
                folders.push(path);
            }
        }
        let providers = self.prepared.configuration.providers();
        providers.keys().any(|source| source.to_string().ends_with("/local"))
    }
}

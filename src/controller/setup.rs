//! The settings, and all that is made from them. A reload swaps the whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use clap::ValueEnum;

use super::metrics::Metrics;
use super::repository::Source;
use crate::provider::pool::Pool;
use crate::provider::sandbox::Protected;
use crate::runner::{Runner, RunnerProgram};
use crate::settings::{Settings, Stack};
use crate::source::providers::Installer;
use crate::store::FolderNames;

pub struct Setup {
    pub settings: Settings,
    /// By repository name.
    pub sources: BTreeMap<String, Arc<Source>>,
    pub runner: Runner,
    pub protected: Arc<Protected>,
}

impl Setup {
    /// A repository that is as it was in `old` goes on being followed without a break.
    pub fn new(settings: Settings, old: Option<&Self>, metrics: &Metrics) -> Self {
        let sources = settings.repositories.iter().map(|(name, repository)| {
            let kept = old.filter(|old| old.settings.repositories.get(name) == Some(repository));
            let source = kept.and_then(|old| old.sources.get(name).cloned()).unwrap_or_else(|| {
                let folder = settings.data_dir.join("mirrors").join(format!("{name}.git"));
                Arc::new(Source::new(repository, folder))
            });
            (name.clone(), source)
        });
        let sources = BTreeMap::from_iter(sources);
        let (cache, calls) = (settings.data_dir.join("cache"), metrics.provider_calls.clone());
        let installer =
            || Installer::new(Some(cache.join("providers")), std::env::vars_os().collect());
        let runner = Runner {
            mirrors: sources
                .iter()
                .map(|(name, it)| (name.clone(), Arc::clone(&it.mirror)))
                .collect(),
            modules: settings.modules(),
            providers: old
                .map_or_else(|| installer().into(), |old| Arc::clone(&old.runner.providers)),
            pool: Arc::new(Pool::new(settings.pool.clone(), cache.join("empty"))),
            program: runner_program(&settings),
            on_call: Arc::new(move |source, call, succeeded| {
                let result = if succeeded { "ok" } else { "failed" };
                calls.with_label_values(&[&source.to_string(), call, result]).inc();
            }),
        };
        Self { protected: Arc::new(settings.protected()), settings, sources, runner }
    }

    /// Those that the stack gets if it has none yet.
    pub fn usual_folder_names(&self, stack: &Stack) -> FolderNames {
        let name = self.sources.get(&stack.repository).map(|it| it.mirror.clone_name());
        FolderNames::usual(&stack.name, name.as_ref().unwrap_or(&stack.repository))
    }
}

fn runner_program(settings: &Settings) -> RunnerProgram {
    // It stays this very program when an upgrade replaces the file.
    let own = Some("/proc/self/exe".into()).filter(|_| cfg!(target_os = "linux"));
    let format = settings.log_format.to_possible_value().unwrap_or_default();
    RunnerProgram {
        path: own.or_else(|| std::env::current_exe().ok()).unwrap_or_default(),
        arguments: vec!["runner".into(), format!("--log-format={}", format.get_name()).into()],
    }
}

//! From inputs to something that can be planned: check out, load, and install modules and providers.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Controller;
use super::input_paths::InputPaths;
use super::inputs::{Baseline, Inputs};
use super::remote_state::RemoteStates;
use super::setup::Setup;
use super::versions::Versions;
use crate::engine::Context;
use crate::lang::functions::{self, FileAccess};
use crate::lang::{Budget, Diagnostic, Diagnostics, SecretSet};
use crate::module::addr::ProviderSource;
use crate::module::{Configuration, Files};
use crate::provider::{Binary, Processes};
use crate::settings::Stack;
use crate::source::Environment;
use crate::source::git::{Checkout, WorkingFolder};
use crate::source::modules::{Choice, Pins};
use crate::source::providers::{LOCK_FILE, Needs};
use crate::state::State;

/// A checkout, and the tools to plan and apply it.
pub struct RunEnvironment {
    pub loaded: Arc<LoadedStack>,
    checkout: Checkout,
}

/// What a plan and its apply work with. Quick checks keep it, so it holds nothing as large as a repository.
pub struct LoadedStack {
    pub configuration: Configuration,
    pub providers: Arc<Processes>,
}

impl Deref for RunEnvironment {
    type Target = LoadedStack;

    fn deref(&self) -> &LoadedStack {
        &self.loaded
    }
}

impl LoadedStack {
    pub fn context<'a>(&'a self, stack: &'a Stack, stop: &CancellationToken) -> Context<'a> {
        Context {
            providers: &*self.providers,
            parallelism: stack.parallelism,
            environment: self.providers.environment(),
            secrets: self.secrets(),
            masked: &stack.mask,
            hides_copies: true,
            stop: stop.clone(),
            interrupt: CancellationToken::new(),
            operation_timeout: stack.operation_timeout,
            on_visit: None,
        }
    }

    pub fn secrets(&self) -> &SecretSet {
        self.providers.secrets()
    }
}

impl RunEnvironment {
    /// Whether providers may have left files on this machine. True if that cannot be determined.
    pub fn has_local_files(&self) -> bool {
        let Checkout { root, tracked, .. } = &self.checkout;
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
        self.configuration.providers().keys().any(|source| source.to_string().ends_with("/local"))
    }

    pub fn input_paths(&self, inputs: &Inputs) -> InputPaths {
        InputPaths::of(&self.configuration, &self.checkout, &inputs.var_files)
    }
}

/// How to set up a run environment. Each step blocks, and none writes to the database.
pub struct RunEnvironmentBuilder<'a> {
    pub controller: &'a Controller,
    pub setup: &'a Setup,
    pub stack: &'a Stack,
    pub inputs: &'a Inputs,
    /// With one, providers and modules are exactly the ones that it had.
    pub baseline: Option<&'a Baseline>,
    pub versions: &'a Versions,
    /// What may be read besides the checkout.
    pub readable: &'a [PathBuf],
    /// What `~` stands for, if not the daemon's home folder.
    pub user_home: Option<PathBuf>,
    pub stop: &'a CancellationToken,
}

impl RunEnvironmentBuilder<'_> {
    /// Checks out into the working folder `home`. With `afresh`, no earlier answer about a module is reused.
    pub fn load(
        &self,
        home: PathBuf,
        afresh: bool,
    ) -> Result<(Checkout, Configuration, Pins), Diagnostics> {
        let Self { setup, inputs, baseline, versions, .. } = self;
        let source = setup.sources.get(&inputs.repository).ok_or_else(|| {
            Diagnostic::error(format!(
                "the settings no longer have the repository `{}`",
                inputs.repository
            ))
        })?;
        let checkout = WorkingFolder::new(home)
            .check_out(&source.mirror, &inputs.commit.id, &inputs.path)
            .map_err(Diagnostic::error)?;
        let tracked = checkout.tracked.iter().map(|path| checkout.root.join(path));
        let files = Files { folder: checkout.dir.clone(), only: Some(tracked.collect()) };
        let mut installer = setup.modules.installer(match baseline {
            Some(baseline) => Choice::Exact(&baseline.modules),
            None => Choice::Remembered(&versions.modules),
        });
        if afresh {
            installer = installer.afresh();
        }
        let access = FileAccess::confined(self.readable.iter().chain([&checkout.root]).cloned());
        let stop = self.stop.clone();
        let environment = functions::Environment {
            file_access: Arc::new(
                self.user_home.iter().cloned().fold(access, FileAccess::with_home),
            ),
            budget: Arc::new(Budget::until(move || stop.is_cancelled())),
            ..functions::Environment::new(checkout.dir.clone())
        };
        let configuration = Configuration::load_in(
            &environment,
            &files,
            &inputs.for_loader(&checkout)?,
            &mut installer,
        )?;
        Ok((checkout, configuration, installer.into_pins()))
    }

    /// Also gives the version of each provider that the configuration uses. `environment` is all
    /// that providers and provisioners get.
    pub fn build(
        &self,
        state: &State,
        checkout: Checkout,
        mut configuration: Configuration,
        environment: Environment,
        remote_states: RemoteStates,
        secrets: &SecretSet,
    ) -> Result<(BTreeMap<String, String>, RunEnvironment), Diagnostics> {
        let Self { controller, inputs, baseline, versions, .. } = self;
        let mut required = configuration.providers();
        for (source, constraint) in &mut required {
            if let Some(version) = baseline.and_then(|it| it.providers.get(&source.to_string())) {
                *constraint = version.parse().map_err(Diagnostic::error)?;
            }
        }
        let remembered = versions.providers.iter();
        let remembered = remembered
            .filter_map(|(source, version)| source.parse().ok().zip(version.parse().ok()));
        let lock_file = checkout.dir.join(LOCK_FILE);
        let is_locked = checkout.tracked.contains(&inputs.path.join(LOCK_FILE));
        let binaries: BTreeMap<ProviderSource, Binary> = controller.providers.install(&Needs {
            required: &required,
            state,
            root_folder: &checkout.dir,
            lock_file: is_locked.then_some(&lock_file),
            remembered: &remembered.collect(),
        })?;
        let used = binaries.iter().filter(|(source, _)| required.contains_key(source));
        let versions =
            used.map(|(source, binary)| (source.to_string(), binary.version.to_string())).collect();

        let calls = controller.metrics.provider_calls.clone();
        let providers = Processes::new(binaries, checkout.dir.clone(), environment)
            .within(self.stack.operation_timeout)
            .on_call(move |source, call, succeeded| {
                let result = if succeeded { "ok" } else { "failed" };
                calls.with_label_values(&[&source.to_string(), call, result]).inc();
            })
            .sharing(controller.providers.schemas())
            .confined_to(configuration.file_access.clone())
            .reading(remote_states);
        providers.secrets().absorb(secrets);
        // A `TF_VAR_*` has no mark, nor has an output in which only a search finds a secret.
        configuration.variables.values_mut().for_each(|it| *it = secrets.hiding_copies(it));
        let loaded = Arc::new(LoadedStack { configuration, providers: Arc::new(providers) });
        Ok((versions, RunEnvironment { loaded, checkout }))
    }
}

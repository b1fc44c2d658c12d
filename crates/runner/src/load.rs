//! From a spec to something that can be planned: check out, load, and install modules and providers.
//!
//! Everything here blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use aplomb_engine::provider::{Binary, Processes};
use aplomb_lang::lang::functions::{self, FileAccess};
use aplomb_lang::lang::{Budget, Diagnostic, Diagnostics};
use aplomb_lang::module::addr::{ProviderSource, ResourceAddr};
use aplomb_lang::module::{Configuration, Files};
use aplomb_lang::state::State;
use aplomb_source::Environment;
use aplomb_source::git::{Checkout, WorkingFolder};
use aplomb_source::modules::{Choice, Pins};
use aplomb_source::providers::{LOCK_FILE, Needs};
use tokio_util::sync::CancellationToken;

use crate::remote_state::RemoteStates;
use crate::stack::Prepared;
use crate::{
    Folders, Inputs, LoadError, LoadReport, LoadedStack, OtherStacks, RunSpec, Runner,
    VersionChoice,
};

impl Runner {
    /// Replaces what the working folder had checked out. Once `stop` is cancelled, the loaded
    /// configuration evaluates nothing more.
    pub fn load(
        &self,
        spec: RunSpec,
        state: &State,
        others: Arc<dyn OtherStacks>,
        stop: &CancellationToken,
    ) -> Result<(LoadedStack, LoadReport), LoadError> {
        let RunSpec { inputs, versions, folders, settings, secrets, .. } = spec;
        let failed = |errors| {
            state.add_secrets_to(&secrets);
            LoadError::Failed(secrets.hide_in(errors).into())
        };
        let (checkout, mut configuration, modules) =
            self.check_out(&inputs, &versions, &folders, stop).map_err(failed)?;
        let blocks = blocks(&configuration);
        if spec.refuses_other_state
            && let Some(sign) = sign_of_other_state(&inputs, &configuration, &checkout)
        {
            return Err(LoadError::OtherState { sign, blocks });
        }
        let binaries =
            self.install(&inputs, &versions, &configuration, &checkout, state).map_err(failed)?;
        let required = configuration.providers();
        let used = binaries.iter().filter(|(source, _)| required.contains_key(source));
        let report = LoadReport {
            providers: used.map(|(name, it)| (name.to_string(), it.version.to_string())).collect(),
            modules,
            blocks,
            uses_cloud: required.keys().any(|source| self.pool.rules.of(source).shared),
        };

        let environment = Environment::from_iter(spec.environment);
        let (remote_states, on_call) =
            (RemoteStates::new(others, &environment), Arc::clone(&self.on_call));
        let providers = Processes::new(binaries, checkout.dir.clone(), environment)
            .in_sandbox(spec.sandbox)
            .within(settings.operation_timeout)
            .on_call(move |source, call, succeeded| on_call(source, call, succeeded))
            .sharing(self.providers.schemas())
            .confined_to(configuration.file_access.clone())
            .reading(remote_states);
        providers.secrets().absorb(&secrets);
        // A `TF_VAR_*` has no mark, nor has an output in which only a search finds a secret.
        configuration.variables.values_mut().for_each(|it| *it = secrets.hiding_copies(it));
        let (providers, modules, pool) =
            (Arc::new(providers), report.modules.clone(), Arc::clone(&self.pool));
        let prepared =
            Prepared { configuration, providers, pool, inputs, modules, folders, settings };
        Ok((LoadedStack { prepared: Arc::new(prepared), checkout: Arc::new(checkout) }, report))
    }

    pub(crate) fn check_out(
        &self,
        inputs: &Inputs,
        versions: &VersionChoice,
        folders: &Folders,
        stop: &CancellationToken,
    ) -> Result<(Checkout, Configuration, Pins), Diagnostics> {
        let mirror = self.mirrors.get(&inputs.repository).ok_or_else(|| {
            let name = &inputs.repository;
            Diagnostic::error(format!("the settings no longer have the repository `{name}`"))
        })?;
        let checkout = WorkingFolder::new(folders.working.clone())
            .check_out(mirror, &inputs.commit.id, &inputs.path)
            .map_err(Diagnostic::error)?;
        let tracked = checkout.tracked.iter().map(|path| checkout.root.join(path));
        let files = Files { folder: checkout.dir.clone(), only: Some(tracked.collect()) };
        let mut installer = match versions {
            VersionChoice::Exact(exact) => self.modules.installer(Choice::Exact(&exact.modules)),
            VersionChoice::Remembered { versions, afresh } => {
                let installer = self.modules.installer(Choice::Remembered(&versions.modules));
                if *afresh { installer.afresh() } else { installer }
            }
        };
        let access = FileAccess::confined(folders.readable.iter().chain([&checkout.root]).cloned());
        let stop = stop.clone();
        let environment = functions::Environment {
            file_access: Arc::new(folders.home.iter().cloned().fold(access, FileAccess::with_home)),
            budget: Arc::new(Budget::until(move || stop.is_cancelled())),
            ..functions::Environment::new(checkout.dir.clone())
        };
        let given = inputs.for_loader(&checkout)?;
        let configuration = Configuration::load_in(&environment, &files, &given, &mut installer)?;
        Ok((checkout, configuration, installer.into_pins()))
    }

    fn install(
        &self,
        inputs: &Inputs,
        choice: &VersionChoice,
        configuration: &Configuration,
        checkout: &Checkout,
        state: &State,
    ) -> Result<BTreeMap<ProviderSource, Binary>, Diagnostics> {
        let (VersionChoice::Exact(versions) | VersionChoice::Remembered { versions, .. }) = choice;
        let mut required = configuration.providers();
        for (source, constraint) in &mut required {
            if let VersionChoice::Exact(_) = choice
                && let Some(version) = versions.providers.get(&source.to_string())
            {
                *constraint = version.parse().map_err(Diagnostic::error)?;
            }
        }
        let remembered = (versions.providers.iter())
            .filter_map(|(source, version)| source.parse().ok().zip(version.parse().ok()));
        let lock_file = checkout.dir.join(LOCK_FILE);
        let is_locked = checkout.tracked.contains(&inputs.path.join(LOCK_FILE));
        self.providers.install(&Needs {
            required: &required,
            state,
            root_folder: &checkout.dir,
            lock_file: is_locked.then_some(&lock_file),
            remembered: &remembered.collect(),
        })
    }
}

fn blocks(configuration: &Configuration) -> Vec<String> {
    let mut blocks = Vec::new();
    for module in configuration.root.with_descendants() {
        blocks.extend(module.declared.resources.keys().map(|resource| {
            ResourceAddr { module: module.path.clone(), resource: resource.clone() }.to_string()
        }));
    }
    blocks
}

fn sign_of_other_state(
    inputs: &Inputs,
    configuration: &Configuration,
    checkout: &Checkout,
) -> Option<String> {
    let file = match inputs.workspace.as_str() {
        "default" => inputs.path.join("terraform.tfstate"),
        other => inputs.path.join(format!("terraform.tfstate.d/{other}/terraform.tfstate")),
    };
    Some(match &configuration.root.declared.backend {
        Some(backend) if &*backend.kind == "cloud" => {
            format!("a `cloud` block at {}", backend.span)
        }
        Some(backend) => format!("the backend `{}` at {}", backend.kind, backend.span),
        None if checkout.tracked.contains(&file) => format!("the state file {}", file.display()),
        None => return None,
    })
}

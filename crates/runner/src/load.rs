//! From a spec to something that can be planned: check out, parse, and install modules and providers.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use aplomb_engine::provider::Binary;
use aplomb_lang::lang::{Diagnostic, Diagnostics, SecretSet};
use aplomb_lang::module::addr::ProviderSource;
use aplomb_lang::state::State;
use aplomb_source::modules::{self, Choice};
use aplomb_source::providers::{LOCK_FILE, Needs};

use crate::evaluation::{Parsed, Requirements, Services};
use crate::process::protocol::Request;
use crate::process::{Callbacks, LoadCallbacks, RunnerProcess};
use crate::stack::{LoadedFrom, Place};
use crate::{
    Errors, Folders, LoadError, LoadReport, LoadedStack, OtherStacks, RunSpec, Runner, Signals,
    VersionChoice, Workspace,
};

impl Runner {
    /// Replaces what the working folder held. Blocks at times.
    pub async fn load(
        &self,
        spec: RunSpec,
        state: &State,
        others: Arc<dyn OtherStacks>,
        signals: &Signals,
    ) -> Result<(LoadedStack, LoadReport), LoadError> {
        let (inputs, folders, choice) =
            (spec.inputs.clone(), spec.folders.clone(), spec.versions.clone());
        let (secrets, refuses_other_state) = (SecretSet::default(), spec.refuses_other_state);
        secrets.absorb(&spec.secrets);
        let failed = |errors| LoadError::Failed(Errors::of_load(errors, state, &secrets));
        let workspace = Workspace::open(self, &inputs, &folders).map_err(|it| failed(it.into()))?;
        let (folder, on_call) = (folders.root_module(&inputs), Arc::clone(&self.on_call));

        let mut installer = self.module_installer(&choice, &folders);
        let (parsed, requirements) = match spec.own_process.clone() {
            None => {
                let parsed =
                    Parsed::new(spec, state, workspace.clone(), &mut installer, &signals.stop);
                parsed
                    .map(|(it, requirements)| (Place::Daemon(it), requirements))
                    .map_err(LoadError::Failed)?
            }
            Some(limits) => {
                let (workspace, folder) = (Arc::clone(&workspace), folder.clone());
                let callbacks = LoadCallbacks {
                    workspace,
                    folder,
                    others: Arc::clone(&others),
                    on_call: Arc::clone(&on_call),
                };
                let process = RunnerProcess::start(
                    &self.program,
                    &limits.stack,
                    limits.memory,
                    callbacks,
                    signals,
                )?;
                process.set_state(state).await?;
                let callbacks = Callbacks { packages: Some(&mut installer), apply: None };
                let parsed: Result<_, _> =
                    process.call_with(Request::Parse(spec.into()), callbacks).await?;
                (Place::Process(process), parsed.map_err(LoadError::Failed)?)
            }
        };
        let (modules, Requirements { providers, blocks, .. }) =
            (installer.into_pins(), &requirements);
        if let Some(sign) = requirements.other_state.clone().filter(|_| refuses_other_state) {
            return Err(LoadError::OtherState { sign, blocks: requirements.blocks });
        }
        let complete = || {
            if requirements.runs_programs {
                workspace.prepare_for_programs(folders.paths.is_empty(), &inputs.origin().id)?;
            }
            workspace.restore_files_in_packages()
        };
        complete().map_err(|error| failed(Diagnostic::error(error).into()))?;
        let binaries = self.install(&requirements, &choice, &folder, state).map_err(failed)?;
        let used = binaries.iter().filter(|(source, _)| providers.contains_key(source));
        let report = LoadReport {
            providers: used.map(|(name, it)| (name.to_string(), it.version.to_string())).collect(),
            modules: modules.clone(),
            blocks: blocks.clone(),
            backend: requirements.backend.clone(),
            uses_cloud: providers.keys().any(|source| self.pool.rules.of(source).shared),
        };

        let schemas = self.providers.schemas();
        let evaluation = match parsed {
            Place::Daemon(parsed) => {
                let services = Services { others, on_call, schemas, pool: Arc::clone(&self.pool) };
                Place::Daemon(Arc::new(parsed.with_providers(binaries, services)))
            }
            Place::Process(process) => {
                let binaries = binaries
                    .into_iter()
                    .map(|(source, it)| (source, (it.path, it.version.to_string())));
                let (binaries, schemas) =
                    (binaries.collect(), schemas.folder().map(Path::to_owned));
                process.call::<()>(Request::WithProviders { binaries, schemas }).await?;
                Place::Process(process)
            }
        };
        let from = Arc::new(LoadedFrom { inputs, modules, folders });
        Ok((LoadedStack { evaluation, workspace, from }, report))
    }

    pub(crate) fn module_installer<'a>(
        &'a self,
        choice: &'a VersionChoice,
        Folders { working, .. }: &'a Folders,
    ) -> modules::Installer<'a> {
        let installer = match choice {
            VersionChoice::Exact(exact) => self.modules.installer(Choice::Exact(&exact.modules)),
            VersionChoice::Remembered { versions, afresh } => {
                let installer = self.modules.installer(Choice::Remembered(&versions.modules));
                if *afresh { installer.afresh() } else { installer }
            }
        };
        installer.confined_to(working.is_confined.then_some(&working.root))
    }

    fn install(
        &self,
        requirements: &Requirements,
        choice: &VersionChoice,
        folder: &Path,
        state: &State,
    ) -> Result<BTreeMap<ProviderSource, Binary>, Diagnostics> {
        let (VersionChoice::Exact(versions) | VersionChoice::Remembered { versions, .. }) = choice;
        let mut required = requirements.providers.clone();
        for (source, constraint) in &mut required {
            if let VersionChoice::Exact(_) = choice
                && let Some(version) = versions.providers.get(&source.to_string())
            {
                *constraint = version.parse().map_err(Diagnostic::error)?;
            }
        }
        let remembered = (versions.providers.iter())
            .filter_map(|(source, version)| source.parse().ok().zip(version.parse().ok()));
        self.providers.install(&Needs {
            required: &required,
            state,
            root_folder: folder,
            lock_file: requirements.has_lock_file.then_some(&folder.join(LOCK_FILE)),
            remembered: &remembered.collect(),
        })
    }
}

//! Reads a stack's configuration, and says what must be installed for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use aplomb_engine::provider::pool::Pool;
use aplomb_engine::provider::{Binary, Processes, SchemaCache};
use aplomb_lang::lang::functions::{self, FileAccess, Relocation, TrackedFiles};
use aplomb_lang::lang::{Budget, Diagnostic, Diagnostics};
use aplomb_lang::module::addr::{ProviderSource, ResourceAddr};
use aplomb_lang::module::{Configuration, Files, Packages, VersionConstraint};
use aplomb_lang::state::State;
use aplomb_source::Environment;
use aplomb_source::backends::BackendAccess;
use aplomb_source::providers::LOCK_FILE;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Evaluation;
use super::backend::{self, DeclaredBackend};
use super::keep::{RecordedPackages, Recorder, Reloader};
use super::remote_state::RemoteStates;
use crate::{CallObserver, Errors, Folders, Inputs, OtherStacks, RunSpec};
use aplomb_engine::engine::keep::Patch;

/// Providers whose purpose is to run a program, by name.
const RUN_PROGRAMS: [&str; 9] =
    ["ansible", "cmd", "command", "exec", "external", "run", "script", "shell", "toolbox"];

pub struct Parsed {
    spec: RunSpec,
    configuration: Configuration,
    tracked: Arc<dyn TrackedFiles>,
    packages: RecordedPackages,
}

#[derive(Serialize, Deserialize)]
pub struct Requirements {
    pub providers: BTreeMap<ProviderSource, VersionConstraint>,
    pub has_lock_file: bool,
    pub runs_programs: bool,
    /// The addresses of its resources.
    pub blocks: Vec<String>,
    /// What shows that the stack has a state which aplomb cannot read.
    pub other_state: Option<String>,
    pub backend: Option<Result<DeclaredBackend, String>>,
}

/// What an evaluation gets from the process that it is in.
pub struct Services {
    pub others: Arc<dyn OtherStacks>,
    pub on_call: Arc<CallObserver>,
    pub schemas: Arc<SchemaCache>,
    pub pool: Arc<Pool>,
}

impl Parsed {
    /// Once `stop` is cancelled, the configuration evaluates nothing more. Blocks.
    pub fn new(
        spec: RunSpec,
        state: &State,
        tracked: Arc<dyn TrackedFiles>,
        packages: &mut dyn Packages,
        stop: &CancellationToken,
    ) -> Result<(Self, Requirements), Errors> {
        let mut recorder = Recorder { inner: packages, recorded: RecordedPackages::default() };
        let parsed = configuration(
            &spec.inputs,
            &spec.folders,
            &tracked,
            &mut recorder,
            &Patch::new(),
            stop,
        )
        .and_then(|it| Ok((requirements(&spec, &it)?, it)));
        let (requirements, configuration) =
            parsed.map_err(|errors| Errors::of_load(errors, state, &spec.secrets))?;
        Ok((Self { spec, configuration, tracked, packages: recorder.recorded }, requirements))
    }

    pub fn with_providers(
        self,
        binaries: BTreeMap<ProviderSource, Binary>,
        Services { others, on_call, schemas, pool }: Services,
    ) -> Evaluation {
        let Self { spec, mut configuration, tracked, packages } = self;
        let reloader = Reloader {
            inputs: spec.inputs,
            folders: spec.folders,
            tracked: Arc::clone(&tracked),
            packages,
        };
        let reloader = spec.own_process.map(|_| Box::new(reloader));
        let RunSpec { settings, secrets, .. } = spec;
        let environment = Environment::from_iter(spec.environment);
        let access = BackendAccess {
            environment: environment.clone(),
            folder: configuration.folder.clone(),
            sandbox: spec.sandbox.clone(),
            passphrases: configuration.passphrases(),
        };
        access.passphrases.iter().for_each(|it| secrets.add(it));
        let remote_states = RemoteStates::new(others, access);
        let providers = Processes::new(binaries, configuration.folder.clone(), environment)
            .in_sandbox(spec.sandbox)
            .within(settings.operation_timeout)
            .on_call(move |source, call, succeeded| on_call(source, call, succeeded))
            .sharing(schemas)
            .confined_to(configuration.file_access.clone())
            .reading(remote_states);
        providers.secrets().absorb(&secrets);
        // A `TF_VAR_*` has no mark, nor has an output in which only a search finds a secret.
        configuration.variables.values_mut().for_each(|it| *it = secrets.hiding_copies(it));
        Evaluation {
            configuration,
            providers: Arc::new(providers),
            pool,
            tracked,
            settings,
            reloader,
        }
    }
}

pub fn configuration(
    inputs: &Inputs,
    folders @ Folders { working, readable, home, shown_root, .. }: &Folders,
    tracked: &Arc<dyn TrackedFiles>,
    packages: &mut dyn Packages,
    patch: &Patch,
    stop: &CancellationToken,
) -> Result<Configuration, Diagnostics> {
    let access = FileAccess::confined(readable.iter().chain([&working.root]).cloned());
    let mut access = home.iter().cloned().fold(access, FileAccess::with_home);
    let edited = patch.iter().filter_map(|(path, it)| {
        Some((working.root.join(path).canonicalize().ok()?, it.new.clone()))
    });
    access.edited = edited.collect();
    access.relocation =
        shown_root.clone().map(|shown| Relocation { shown, actual: working.root.clone() });
    let (files, stop) = (Files { folder: folders.root_module(inputs), only: None }, stop.clone());
    let environment = functions::Environment {
        file_access: Arc::new(access.in_checkout(Arc::clone(tracked))),
        budget: Arc::new(Budget::until(move || stop.is_cancelled())),
        ..functions::Environment::new(files.folder.clone())
    };
    let given = inputs.for_loader(&working.root, &**tracked)?;
    Configuration::load_in(&environment, &files, &given, packages)
}

fn requirements(spec: &RunSpec, configuration: &Configuration) -> Result<Requirements, Diagnostic> {
    let (access, lock_file) = (&configuration.file_access, configuration.folder.join(LOCK_FILE));
    let has_lock_file = access.is_tracked(&lock_file) == Some(true);
    if has_lock_file {
        let refused = |cause| Diagnostic::error(format!("cannot read {LOCK_FILE}: {cause}"));
        access.admit(&lock_file).map_err(refused)?;
    }
    let providers = configuration.providers();
    let mut runs_programs = providers.keys().any(|it| RUN_PROGRAMS.contains(&&*it.name));
    let mut blocks = Vec::new();
    for module in configuration.root.with_descendants() {
        let (resources, removals) = (&module.declared.resources, &module.declared.removals);
        runs_programs |= resources.values().any(|it| !it.provisioners.is_empty())
            || removals.iter().any(|it| !it.provisioners.is_empty());
        blocks.extend(resources.keys().map(|resource| {
            ResourceAddr { module: module.path.clone(), resource: resource.clone() }.to_string()
        }));
    }
    let backend = backend::declared(spec, configuration);
    let other_state = backend::sign_of_other_state(&spec.inputs, configuration);
    Ok(Requirements {
        providers,
        has_lock_file,
        runs_programs,
        blocks,
        other_state: other_state.filter(|_| backend.is_none()),
        backend,
    })
}

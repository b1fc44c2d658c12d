//! One run of the engine on a folder and a state file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroUsize;

use clap::ArgMatches;
use tokio_util::sync::CancellationToken;

use super::options::{ModuleOptions, Options};
use super::progress::{News, Progress};
use super::{console, providers, signals};
use crate::engine::plan::PlanOptions;
use crate::engine::recovery::{self, HeldCreate, Resolution};
use crate::engine::{self, Context, Plan, Visit};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::{InstanceAddr, ObjectAddr};
use crate::module::{Configuration, Files, Inputs};
use crate::provider::{OperationTimeout, Processes};
use crate::report::{Advice, Redactor};
use crate::settings::adds_arguments;
use crate::source::backends::{BackendAccess, BackendReader};
use crate::source::is_own_variable;
use crate::source::modules::{Choice, Modules, Pins};
use crate::state::{Journal, State, StateFile};

/// A folder's configuration, with what its providers and provisioners get.
pub struct Loaded {
    pub configuration: Configuration,
    environment: BTreeMap<OsString, OsString>,
    parallelism: NonZeroUsize,
    operation_timeout: OperationTimeout,
    upgrade_providers: bool,
}

pub struct OneShot {
    loaded: Loaded,
    plan_options: PlanOptions,
    state: State,
    providers: Processes,
    pub stop: CancellationToken,
    interrupt: CancellationToken,
}

impl Loaded {
    pub fn read(options: &ModuleOptions, matches: &ArgMatches) -> Result<Self, Diagnostics> {
        let environment: BTreeMap<_, _> =
            std::env::vars_os().filter(|(name, _)| !is_own_variable(name)).collect();
        if let Some((name, _)) = environment.iter().find(|(it, value)| adds_arguments(it, value)) {
            let refusal = format!("{} is set, and aplomb does not follow it", name.display());
            let advice = "Unset it, and give the flags on the command line.";
            return Err(Diagnostic::error(refusal).detail(advice).into());
        }
        let inputs = Inputs {
            workspace: options.workspace()?,
            environment: environment.clone(),
            assignments: options.assignments(matches)?,
        };
        let folder = options.folder.canonicalize().map_err(|error| {
            Diagnostic::error(format!(
                "cannot use the folder {}: {error}",
                options.folder.display()
            ))
        })?;
        // A user without a home gets a cache in the root module.
        let cache = providers::user_cache(&environment, "modules")
            .unwrap_or_else(|| folder.join(".terraform/aplomb/cache"));
        let modules = Modules::new(cache, options.module_sources()?, environment.clone());
        let pins = Pins::new();
        let installer = modules.installer(Choice::Remembered(&pins)).beside_opentofu(&folder);
        let mut installer = if options.upgrade_modules { installer.afresh() } else { installer };
        let files = Files { folder, only: None };
        let configuration = Configuration::load(&files, &inputs, &mut installer)?;
        Ok(Self {
            configuration,
            environment,
            parallelism: options.parallelism,
            operation_timeout: OperationTimeout(options.operation_timeout),
            upgrade_providers: options.upgrade_providers,
        })
    }

    /// Installs them. None starts yet.
    pub fn providers(&self, state: &State) -> Result<Processes, Diagnostics> {
        let binaries = providers::install(
            &self.configuration,
            state,
            &self.environment,
            self.upgrade_providers,
        )?;
        Ok(Processes::new(binaries, self.configuration.folder.clone(), self.environment.clone())
            .sharing(providers::installer(&self.environment).schemas())
            .within(self.operation_timeout)
            .reading(BackendReader::new(BackendAccess {
                environment: self.environment.clone(),
                folder: self.configuration.folder.clone(),
                sandbox: None,
                passphrases: self.configuration.passphrases(),
            })))
    }

    pub fn context<'a>(&'a self, providers: &'a Processes) -> Context<'a> {
        Context {
            providers,
            parallelism: self.parallelism,
            environment: &self.environment,
            secrets: providers.secrets(),
            masked: &[],
            hides_copies: false,
            stop: CancellationToken::new(),
            interrupt: CancellationToken::new(),
            sandbox: None,
            operation_timeout: self.operation_timeout,
            on_visit: None,
        }
    }
}

impl OneShot {
    /// Reads the configuration, then locks and reads the state.
    pub async fn prepare(
        options: Options,
        matches: &ArgMatches,
    ) -> Result<(Self, StateFile), Diagnostics> {
        let plan_options = options.for_plan()?;
        let loaded = Loaded::read(&options.module, matches)?;
        let path = options.state_path(&loaded.configuration)?;
        let file = StateFile::open(&path).map_err(Diagnostic::error)?;
        let state = file.state().await;
        let providers = loaded.providers(&state)?;
        // Until here, as in a download, a signal may simply end the process.
        let stop =
            signals::stop_on_signal(|| console::complain(Diagnostic::warning(signals::STOPPING)))
                .map_err(Diagnostic::error)?;
        let interrupt = signals::interrupt_on_ctrl_c(&stop).map_err(Diagnostic::error)?;
        Ok((Self { loaded, plan_options, state, providers, stop, interrupt }, file))
    }

    pub fn context(&self) -> Context<'_> {
        Context {
            stop: self.stop.clone(),
            interrupt: self.interrupt.clone(),
            ..self.loaded.context(&self.providers)
        }
    }

    /// Refuses to go on where OpenTofu would encrypt the file that an apply writes in clear.
    pub fn check_clear_state_is_wanted(&self) -> Result<(), Diagnostic> {
        let Loaded { configuration, environment, .. } = &self.loaded;
        let refusal = Diagnostic::error("aplomb cannot write an encrypted state file").detail(
            "An apply would save the state in clear. Use `tofu apply`, or `aplomb serve`, which \
             encrypts what it stores.",
        );
        let variable = environment.get(&OsString::from("TF_ENCRYPTION"));
        match &configuration.root.declared.state_encryption {
            Some(span) => Err(refusal.at(span)),
            None if variable.is_some_and(|text| !text.is_empty()) => {
                Err(refusal.about("TF_ENCRYPTION is set"))
            }
            None => Ok(()),
        }
    }

    /// Plans, and shows the warnings.
    pub async fn plan(&self) -> Result<Plan, Diagnostics> {
        console::complain(self.held(&self.state, Diagnostic::warning));
        let options = self.plan_options.clone();
        let progress = Progress::start("Planning");
        let on_visit = |addr: &InstanceAddr, visit| {
            progress.tell(match visit {
                Visit::Began => News::Began(addr.to_string(), "checking"),
                Visit::Ended => News::Ended(addr.to_string(), "checking"),
            });
        };
        let context = Context { on_visit: Some(&on_visit), ..self.context() };
        let plan = engine::plan(&self.loaded.configuration, &self.state, options, &context).await?;
        drop(progress);
        console::complain(plan.warnings.clone());
        Ok(plan)
    }

    /// What to do about each object that is held in `state`.
    pub fn held(&self, state: &State, say: fn(&'static str) -> Diagnostic) -> Diagnostics {
        let redactor = Redactor { secrets: self.providers.secrets(), patterns: &[] };
        if !state.intents.is_empty() {
            state.add_secrets_to(redactor.secrets);
        }
        let advise = |HeldCreate { intent, .. }: &HeldCreate| {
            let Advice { address, id, origin } = Advice::on(intent, redactor);
            let summary = "its creation was interrupted, so it and what depends on it are held";
            say(summary).about(&intent.object).detail(format!(
                "If it exists, apply with `--adopt {address}={id}`{origin}; if not, with `--retry \
                 {address}`."
            ))
        };
        let root = &self.loaded.configuration.root;
        recovery::held(root, state, self.plan_options.retry_creates).iter().map(advise).collect()
    }

    pub async fn resolve(
        &mut self,
        file: &StateFile,
        object: &ObjectAddr,
        resolution: &Resolution,
    ) -> Result<(), Diagnostics> {
        let (configuration, context) = (&self.loaded.configuration, self.context());
        let edits =
            recovery::resolve(configuration, &self.state, object, resolution, &context).await?;
        file.commit(edits).await.map_err(Diagnostic::error)?;
        self.state = file.state().await;
        Ok(())
    }
}

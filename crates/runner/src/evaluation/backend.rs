//! Where a stack's configuration says that its state is.

use aplomb_engine::provider::Location;
use aplomb_lang::lang::Diagnostics;
use aplomb_lang::lang::functions::Usage;
use aplomb_lang::module::{Configuration, local_state_path};
use aplomb_lang::value::Value;
use aplomb_source::backends::{is_readable, place, state_file};
use serde::{Deserialize, Serialize};

use crate::{Inputs, RunSpec};

/// A backend that aplomb can read. It may hold secrets. Stored data has this form.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DeclaredBackend {
    pub location: Location,
    pub passphrases: Vec<String>,
    /// Whether OpenTofu encrypts what it writes there.
    pub is_encrypted: bool,
}

/// `None` too if nothing says where its state is. The error says why its arguments have no value.
pub fn declared(
    spec: &RunSpec,
    configuration: &Configuration,
) -> Option<Result<DeclaredBackend, String>> {
    let (declared, access) = (&configuration.root.declared, &configuration.file_access);
    let backend = declared.backend.as_ref().filter(|it| is_readable(&it.kind))?;
    let evaluate = || -> Result<_, Diagnostics> {
        let files =
            Vec::from_iter(spec.backend_files.iter().map(|it| spec.folders.working.root.join(it)));
        // If one cannot be checked out, reading it gives the error.
        let _ = access.provide(files.clone(), Usage::Argument);
        let arguments = Value::object(configuration.backend_arguments(&files)?);
        let location = Location::new(&backend.kind, &configuration.workspace, &arguments);
        // Git may track a local state.
        let _ = access
            .provide(Vec::from_iter(state_file(&location, &configuration.folder)), Usage::Entry);
        let (passphrases, is_encrypted) =
            (configuration.passphrases(), declared.state_encryption.is_some());
        Ok(DeclaredBackend { location, passphrases, is_encrypted })
    };
    let has_place = |DeclaredBackend { location, .. }: &DeclaredBackend| {
        spec.has_backend_arguments
            || state_file(location, &configuration.folder).is_some()
            || place(location, &spec.environment.iter().cloned().collect()).is_some()
    };
    let reason =
        |errors| crate::Errors::of_load(errors, &Default::default(), &spec.secrets).reason();
    Some(evaluate().map_err(reason)).filter(|it| it.as_ref().map_or(true, has_place))
}

/// For a stack without a [`declared`] backend.
pub fn sign_of_other_state(inputs: &Inputs, configuration: &Configuration) -> Option<String> {
    let file = local_state_path(&inputs.workspace, None, None);
    Some(match &configuration.root.declared.backend {
        Some(backend) => {
            let what = match &*backend.kind {
                "cloud" => "a `cloud` block".to_owned(),
                kind => format!("the backend `{kind}`"),
            };
            let why = match is_readable(&backend.kind) {
                true => "needs `backend_config` or a `workspace` to be watched",
                false => "aplomb cannot read",
            };
            format!("{what} at {}, which {why}", backend.span)
        }
        None if configuration.file_access.is_tracked(&configuration.folder.join(&file))? => {
            format!("the state file {}", inputs.path.join(file).display())
        }
        None => return None,
    })
}

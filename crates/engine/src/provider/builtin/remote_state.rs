//! `terraform_remote_state`. State files on disk are read here, and any other state by a [`Backends`].

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;

use super::{BuiltIn, field};
use crate::lang::{Diagnostic, SecretSet};
use crate::module::local_state_path;
use crate::provider::Problem;
use crate::state::{self, State};
use crate::value::{Data, Fields, Marks, Path, Type, Value};

const LOCAL_SETTINGS: [&str; 2] = ["path", "workspace_dir"];
/// The settings of common backends that say where a state is, and hold no secret.
const PLACE_SETTINGS: [&str; 11] = [
    "bucket",
    "container_name",
    "key",
    "organization",
    "path",
    "prefix",
    "schema_name",
    "secret_suffix",
    "storage_account_name",
    "workspaces.name",
    "workspaces.prefix",
];

/// Where a data source or a `backend` block says that a state is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Location {
    pub backend: String,
    pub workspace: String,
    /// The backend's settings as text. A nested one or a list's item has a dotted name, and a null one is left out.
    pub config: BTreeMap<String, String>,
}

#[async_trait]
pub trait Backends: Send + Sync {
    /// `None` for a location that it knows nothing of. It adds to `secrets` those of the state's
    /// owner that the state does not tell. An output that the reader may not have is unknown.
    async fn read(
        &self,
        location: &Location,
        secrets: &SecretSet,
    ) -> Option<Result<State, Diagnostic>>;

    /// For a state from a file, which has no hidden marks. If it knows the state's owner, it adds
    /// those marks and the owner's `secrets`, and replaces a copy that is out of date.
    async fn recognise(
        &self,
        _location: &Location,
        _state: &mut State,
        _secrets: &SecretSet,
    ) -> Result<(), Diagnostic> {
        Ok(())
    }
}

pub fn check(config: &Value) -> Result<(), Problem> {
    for name in ["config", "defaults"] {
        let ty = field(config, name).ty();
        if !ty.is_mapping() && !ty.is_dynamic() {
            return Err(at(name, Diagnostic::error(format!("`{name}` must be an object"))));
        }
    }
    match field(config, "backend").as_str() {
        Some(backend) if is_local(backend) => local_settings(config).map(drop),
        _ => Ok(()),
    }
}

/// `config` with the state's outputs, whose secrets have the hidden mark.
pub async fn read(provider: &BuiltIn, config: &Value) -> Result<Value, Problem> {
    check(config)?;
    let location = Location::of(config);
    let theirs = SecretSet::default();
    let elsewhere = match &provider.backends {
        Some(backends) => backends.read(&location, &theirs).await,
        None => None,
    };
    let stored = match elsewhere {
        Some(state) => state?,
        None if is_local(&location.backend) => {
            let mut state = read_file(provider, &location, config).await?;
            if let Some(backends) = &provider.backends {
                backends.recognise(&location, &mut state, &theirs).await?;
            }
            state
        }
        None => return Err(at("backend", location.refusal())),
    };
    stored.add_secrets_to(&theirs);
    for output in stored.outputs.values() {
        output.add_secrets_to(&provider.secrets);
        provider.secrets.add_found(&theirs, &output.value);
    }
    let mut outputs = field(config, "defaults").fields().cloned().unwrap_or_default();
    outputs.extend(stored.outputs.into_iter().map(|(name, output)| match output.sensitive {
        true => (name, output.value.with_marks(Marks::HIDDEN)),
        false => (name, theirs.hiding_copies(&output.value)),
    }));
    let mut result = config.fields().cloned().unwrap_or_default();
    result.insert("outputs".into(), Value::object(outputs));
    Ok(Value::object(result))
}

impl Location {
    pub fn new(backend: &str, workspace: &str, config: &Value) -> Self {
        let workspace = if workspace.is_empty() { "default" } else { workspace }.into();
        let mut location = Self { backend: backend.into(), workspace, config: BTreeMap::new() };
        for (name, value) in config.unmarked_deep().fields().into_iter().flatten() {
            location.note(name, value);
        }
        location
    }

    fn of(config: &Value) -> Self {
        let [backend, workspace] = ["backend", "workspace"].map(|name| field(config, name));
        let [backend, workspace] = [&backend, &workspace].map(|it| it.as_str().unwrap_or_default());
        Self::new(backend, workspace, &field(config, "config"))
    }

    fn note(&mut self, name: &str, value: &Value) {
        match value.data() {
            Data::Map(fields) | Data::Object(fields) => {
                fields.iter().for_each(|(key, inner)| self.note(&format!("{name}.{key}"), inner));
            }
            // A nested block can be written as a list of one.
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => match &items[..] {
                [only] => self.note(name, only),
                all => (0..).zip(all).for_each(|(n, it)| self.note(&format!("{name}.{n:03}"), it)),
            },
            _ => {
                let text = value.convert(&Type::String).ok();
                let text = text.as_ref().and_then(Value::as_str);
                self.config.extend(text.map(|text| (name.to_owned(), text.to_owned())));
            }
        }
    }

    fn refusal(&self) -> Diagnostic {
        let Self { backend, workspace, config } = self;
        let place = config.iter().filter(|(name, _)| PLACE_SETTINGS.contains(&name.as_str()));
        let place: Vec<_> = place.map(|(name, value)| format!("{name} = {value:?}")).collect();
        Diagnostic::error(format!("aplomb does not read state from the `{backend}` backend"))
            .detail(format!(
                "move that state into a daemon's stack, and add to the settings a \
                 `[[remote_states]]` with `backend = {backend:?}`, `config = {{ {} }}`, \
                 `workspace = {workspace:?}` and `stack = \"NAME\"`",
                place.join(", ")
            ))
    }
}

fn is_local(backend: &str) -> bool {
    matches!(backend, "local" | "_local")
}

async fn read_file(
    provider: &BuiltIn,
    location: &Location,
    config: &Value,
) -> Result<State, Problem> {
    let settings = local_settings(config)?;
    let setting = |name| settings.get(name).and_then(Value::as_str);
    let path = local_state_path(&location.workspace, setting("path"), setting("workspace_dir"));
    let unreadable = |cause: String| {
        let summary = format!("cannot read the remote state {}", path.display());
        Problem::from(Diagnostic::error(summary).detail(cause))
    };
    let bytes = contents(provider, provider.folder.join(&path)).await;
    let bytes = bytes.map_err(|cause| unreadable(cause.to_string()))?;
    state::decode(&bytes).map_err(|cause| unreadable(cause.to_string()))
}

async fn contents(provider: &BuiltIn, path: PathBuf) -> std::io::Result<Vec<u8>> {
    let (access, most_mib) = (provider.file_access.clone(), state::MAX_FILE_BYTES as u64 >> 20);
    let read = tokio::task::spawn_blocking(move || access.read(&path, most_mib));
    read.await?.map_err(std::io::Error::other)?
}

fn local_settings(config: &Value) -> Result<Fields, Problem> {
    let written = field(config, "config").fields().cloned().unwrap_or_default();
    let read = written.into_iter().map(|(name, value)| {
        if !LOCAL_SETTINGS.contains(&&*name) {
            let summary = format!("the `local` backend has no setting `{name}`");
            return Err(Diagnostic::error(summary).suggest(&name, LOCAL_SETTINGS));
        }
        let value = value.convert(&Type::String).ok().filter(|value| value.as_str() != Some(""));
        let value = value.ok_or_else(|| Diagnostic::error(format!("`{name}` must be a path")))?;
        Ok((name, value))
    });
    read.collect::<Result<_, _>>().map_err(|diagnostic| at("config", diagnostic))
}

fn at(name: &str, diagnostic: Diagnostic) -> Problem {
    Problem { diagnostic, attribute: Path::attr(name) }
}

//! Loads a root module for each of its environments, and notes what will not work.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::{Environment, ScannedStack};
use crate::lang::ast::Expr;
use crate::lang::functions::{self, FileAccess};
use crate::lang::{Diagnostic, Diagnostics, Span};
use crate::module::addr::Mode;
use crate::module::blocks::{ProvisionerKind, ResourceBlock};
use crate::module::{Assignment, Configuration, Files, Inputs, layout};
use crate::provider::Location;
use crate::source::backends;
use crate::value::{Fields, Value};

pub fn outline(
    top: &Path,
    folder: &Path,
    environment: &Environment,
) -> Result<Configuration, Diagnostics> {
    let files = Files { folder: top.join(folder), only: None };
    let file_access = Arc::new(FileAccess::confined([top.to_owned()]));
    let inputs = Inputs {
        workspace: environment.workspace.clone().unwrap_or_else(|| "default".into()),
        environment: Default::default(),
        assignments: environment.var_files.iter().cloned().map(Assignment::File).collect(),
    };
    Configuration::outline(
        &functions::Environment {
            file_access,
            ..functions::Environment::new(files.folder.clone())
        },
        &files,
        &inputs,
    )
}

pub fn missing_variables(configuration: Option<&Configuration>) -> Vec<(&str, &Span)> {
    let Some(Configuration { root, variables, .. }) = configuration else { return Vec::new() };
    let missing = root
        .declared
        .variables
        .values()
        .filter(|it| it.is_required() && !variables.contains_key(&it.name));
    missing.map(|it| (&*it.name, &it.span)).collect()
}

pub fn stacks(top: &Path, folder: &Path, environments: Vec<Environment>) -> Vec<ScannedStack> {
    let all = Vec::from_iter(environments.into_iter().map(|it| stack(top, folder, it)));
    let places = Vec::from_iter(all.iter().map(|it| it.place.clone()));
    // Environments that would share a state must be workspaces.
    let as_workspace = |found: ScannedStack| {
        let Environment { name, workspace, backend_files, uses_workspace, .. } = &found.environment;
        let is_shared = places.iter().filter(|it| **it == found.place).count() > 1;
        let must_be =
            is_shared && found.place.is_some() || *uses_workspace && backend_files.is_empty();
        let Some(name) = name.clone().filter(|_| workspace.is_none() && must_be) else {
            return found;
        };
        let mut other =
            stack(top, folder, Environment { workspace: Some(name), ..found.environment });
        other.notes.push("its `workspace` is a guess from the name of a file".into());
        other
    };
    all.into_iter().map(as_workspace).collect()
}

fn stack(top: &Path, folder: &Path, environment: Environment) -> ScannedStack {
    let loaded = outline(top, folder, &environment);
    let errors = loaded
        .as_ref()
        .map_or_else(|errors| errors, |it| &it.warnings)
        .iter()
        .filter(|it| it.is_error());
    let mut notes = Vec::from_iter(errors.cloned());
    let (loads, mut place, mut reads) = (notes.is_empty(), None, BTreeSet::new());
    if let Ok(configuration) = &loaded {
        if let missing @ [(_, first), ..] = &*missing_variables(Some(configuration)) {
            let names = Vec::from_iter(missing.iter().map(|(name, _)| *name)).join(", ");
            notes.push(Diagnostic::error(format!("`vars` needs a value for {names}")).at(first));
        }
        place = own_place(configuration, &environment, &mut notes);
        for module in configuration.root.with_descendants() {
            for resource in module.declared.resources.values() {
                notes.extend(winrm(resource));
                let is_root = module.path.0.is_empty();
                let read = remote_state(configuration, resource).filter(|_| is_root);
                reads.extend(
                    read.and_then(|it| {
                        checked_place(&it, configuration, &resource.span, &mut notes)
                    }),
                );
            }
        }
    }
    if environment.lacks_workspace() {
        notes.push(Diagnostic::error("it uses `terraform.workspace`: copy this table for each workspace, and set `workspace`"));
    }
    let describe = |note: &Diagnostic| {
        let file = |span: &Span| {
            format!("{}: ", layout::cleaned(&folder.join(span.to_string())).display())
        };
        let text = note.span.as_ref().map(file).unwrap_or_default() + &note.summary;
        text.replace(&format!("{}/", top.display()), "")
    };
    let mut notes = Vec::from_iter(notes.iter().map(describe));
    notes.dedup();
    ScannedStack {
        name: String::new(),
        path: folder.into(),
        environment,
        place,
        reads,
        depends_on: BTreeSet::new(),
        loads,
        notes,
    }
}

fn own_place(
    configuration: &Configuration,
    environment: &Environment,
    notes: &mut Vec<Diagnostic>,
) -> Option<String> {
    let Some(backend) = &configuration.root.declared.backend else {
        notes.push(Diagnostic::error(
            "it has no backend to watch: `aplomb state push` its state, or approve its first plan",
        ));
        let location =
            Location::new("local", &configuration.workspace, &Value::object(Fields::new()));
        return place(&location, configuration);
    };
    let arguments = configuration
        .backend_arguments(&environment.backend_files)
        .map_err(|errors| notes.extend(errors))
        .ok()?;
    let location =
        Location::new(&backend.kind, &configuration.workspace, &Value::object(arguments));
    let place = checked_place(&location, configuration, &backend.span, notes);
    if place.is_none() && backends::is_readable(&backend.kind) {
        notes.push(Diagnostic::error("the backend does not say where the state is: give `backend_config`, or set `workspace`").at(&backend.span));
    }
    place
}

fn checked_place(
    location: &Location,
    configuration: &Configuration,
    span: &Span,
    notes: &mut Vec<Diagnostic>,
) -> Option<String> {
    notes
        .extend(backends::check_arguments(location).err().map(|it| Diagnostic::error(it).at(span)));
    place(location, configuration)
}

fn place(location: &Location, configuration: &Configuration) -> Option<String> {
    let file =
        backends::state_file(location, &configuration.folder).map(|it| it.display().to_string());
    file.or_else(|| backends::place(location, &Default::default()))
}

/// `None` too if only a plan could tell. The daemon then finds out by itself.
fn remote_state(configuration: &Configuration, block: &ResourceBlock) -> Option<Location> {
    if (block.addr.mode, &*block.addr.kind) != (Mode::Data, "terraform_remote_state") {
        return None;
    }
    let argument = |name: &str| {
        block.body.attributes.iter().find(|it| &*it.name.name == name).map(|it| &it.value)
    };
    let value = |expr: &Expr| configuration.early_value(expr);
    let workspace = argument("workspace").map_or(Some("".into()), value)?;
    let config = argument("config").map_or(Some(Value::object(Fields::new())), value)?;
    Some(Location::new(
        value(argument("backend")?)?.as_str()?,
        workspace.as_str().unwrap_or_default(),
        &config,
    ))
}

fn winrm(block: &ResourceBlock) -> Option<Diagnostic> {
    let remote = block.provisioners.iter().filter(|it| it.kind != ProvisionerKind::LocalExec);
    let kind = remote
        .flat_map(|it| &it.connection)
        .find(|it| &*it.name.name == "type" && it.value.literal_text() == Some("winrm"))?;
    Some(Diagnostic::unsupported("WinRM").at(&kind.value.span))
}

//! From folders to a module tree.

mod early;
mod folder;
mod outline;
mod overrides;
mod package;
mod state_place;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::addr::ModulePath;
use super::blocks::{Declarations, ModuleCall};
use super::{Configuration, Files, Inputs, Module};
use crate::lang::functions::Environment;
use crate::lang::{Diagnostic, Diagnostics, Release};
use early::{EarlyScope, Given};
use folder::{Folder, Reader};
use package::Home;
pub use package::{Installed, PACKAGES_FOLDER, Packages, RemoteCall};
pub use state_place::local_state_path;

/// A module that calls itself would never end.
const MAX_MODULE_DEPTH: usize = 32;
const MAX_MODULE_CALLS: usize = 10_000;

/// Errors that leave something to look at are among the result's `warnings`.
pub fn configuration(
    files: &Files,
    inputs: &Inputs,
    packages: &mut dyn Packages,
    environment: &Environment,
) -> Result<Configuration, Diagnostics> {
    let reader = &Reader::new(&environment.file_access);
    let mut loader = Loader {
        packages,
        reader,
        read: HashMap::new(),
        calls: 0,
        diagnostics: Diagnostics::default(),
    };
    let folder = Folder::open(reader, files, ".")?;
    let declared = loader.declarations(&folder);
    if declared.incomplete {
        return Err(loader.diagnostics);
    }
    if !declared.has_files {
        refuse_terragrunt(&folder)?;
    }
    let (variables, variable_sources) =
        values::gather(&folder, &declared, inputs, &mut loader.diagnostics);
    let scope =
        EarlyScope::new(&declared, ".", Given::Root(&variables), environment, &inputs.workspace);
    let root = loader.module(ModulePath::default(), declared.clone(), &scope, &Home::Root(files));
    Ok(Configuration {
        root,
        folder: files.folder.clone(),
        file_access: environment.file_access.clone(),
        workspace: inputs.workspace.clone(),
        variables,
        variable_sources,
        warnings: loader.diagnostics,
    })
}

/// A Terragrunt unit has no `.tf` files, and must not pass for a module that was emptied.
fn refuse_terragrunt(folder: &Folder<'_>) -> Result<(), Diagnostic> {
    let names = ["terragrunt.hcl", "terragrunt.hcl.json", "terragrunt.stack.hcl"];
    let Some(name) = names.into_iter().find(|name| folder.has_file(name)) else { return Ok(()) };
    let summary = format!(
        "the root module's folder has {name} and no .tf files, and aplomb does not run Terragrunt"
    );
    Err(Diagnostic::error(summary)
        .detail("add a .tf file that calls its `source` as a module, with its `inputs`"))
}

struct Loader<'a> {
    packages: &'a mut dyn Packages,
    reader: &'a Reader<'a>,
    read: HashMap<String, Arc<Declarations>>,
    calls: usize,
    diagnostics: Diagnostics,
}

impl Loader<'_> {
    fn declarations(&mut self, folder: &Folder<'_>) -> Arc<Declarations> {
        let entry = self.read.entry(folder.relative.clone());
        entry.or_insert_with(|| Arc::new(folder.declarations(&mut self.diagnostics))).clone()
    }

    fn module(
        &mut self,
        path: ModulePath,
        declared: Arc<Declarations>,
        scope: &EarlyScope<'_>,
        home: &Home<'_>,
    ) -> Arc<Module> {
        let mut children = BTreeMap::new();
        for call in declared.calls.values() {
            let child = self.child(&path, call, scope, home);
            children.extend(self.diagnostics.keep(child).map(|child| (call.name.clone(), child)));
        }
        let (folder, expects_newer) = (scope.folder.to_owned(), scope.environment.expects_newer);
        Arc::new(Module { path, folder, declared, expects_newer, children })
    }

    fn child(
        &mut self,
        parent: &ModulePath,
        call: &ModuleCall,
        scope: &EarlyScope<'_>,
        home: &Home<'_>,
    ) -> Result<Arc<Module>, Diagnostics> {
        self.calls += 1;
        if parent.0.len() >= MAX_MODULE_DEPTH || self.calls > MAX_MODULE_CALLS {
            let error = format!(
                "modules are nested more than {MAX_MODULE_DEPTH} deep, or called more than {MAX_MODULE_CALLS} times"
            );
            return Err(Diagnostic::error(error)
                .at(&call.span)
                .detail("does a module call itself?")
                .into());
        }
        let written = call.source.as_ref().ok_or_else(Diagnostics::default)?;
        let source = scope.text(written)?;
        let version =
            call.version.as_ref().map(|expr| scope.constraint(expr)).transpose()?.flatten();
        let path = parent.child(&call.name);
        let at_source = |error: Diagnostic| error.at(&written.span);
        let installed;
        let (home, relative) =
            if ["./", "../", ".\\", "..\\"].iter().any(|prefix| source.starts_with(prefix)) {
                if let Some(expr) = call.version.as_ref().filter(|_| version.is_some()) {
                    return Err(expr.error("a local module has no version").into());
                }
                (home, folder::join(scope.folder, &source))
            } else {
                let root = &home.files().folder;
                let call = RemoteCall::new(root, &path, &source, version.as_ref());
                installed = Home::install(self.packages, &call).map_err(at_source)?;
                (&installed.0, installed.1.clone())
            };
        let folder = home.open(self.reader, &relative).map_err(at_source)?;
        let declared = self.declarations(&folder);
        if declared.incomplete {
            return Err(Diagnostics::default());
        }
        self.check_arguments(call, &declared);
        self.diagnostics.extend(declared.backend.iter().map(|backend| {
            Diagnostic::warning("only the root module's backend counts").at(&backend.span)
        }));
        let given = Given::Call(call, scope);
        let inner = EarlyScope::new(
            &declared,
            &folder.relative,
            given,
            &scope.environment,
            scope.workspace,
        );
        self.diagnostics.extend(inner.check_constants());
        Ok(self.module(path, declared.clone(), &inner, home))
    }

    fn check_arguments(&mut self, call: &ModuleCall, child: &Declarations) {
        for (name, argument) in &call.arguments {
            let note = child.variables.get(name).and_then(|variable| variable.deprecated.as_ref());
            let warn = |note| {
                Diagnostic::warning(format!("`{name}` is deprecated"))
                    .at(&argument.name.span)
                    .detail(note)
            };
            self.diagnostics.extend(note.map(warn));
        }
        for (name, argument) in
            call.arguments.iter().filter(|(name, _)| !child.variables.contains_key(*name))
        {
            let error = match &**name {
                "ignore_nested_deprecations" => Release::Terraform1_15.refuse(format!("`{name}`")),
                _ => Diagnostic::error(format!("the module has no variable `{name}`"))
                    .suggest(name, child.variables.keys()),
            };
            self.diagnostics.push(error.at(&argument.name.span));
        }
        for (name, _) in child
            .variables
            .iter()
            .filter(|(name, it)| it.is_required() && !call.arguments.contains_key(*name))
        {
            self.diagnostics.push(
                Diagnostic::error(format!("the argument `{name}` is required")).at(&call.span),
            );
        }
    }
}

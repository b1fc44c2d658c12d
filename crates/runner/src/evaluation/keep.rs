//! Finds the patch that keeps drift, by loading a plan's configuration again with edits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use aplomb_engine::engine::keep::{self, Goals, Patch, Refusal, Sources};
use aplomb_engine::report::{self, DriftedObject};
use aplomb_lang::lang::functions::TrackedFiles;
use aplomb_lang::lang::{Diagnostic, Diagnostics, Source};
use aplomb_lang::module::{Configuration, Installed, PACKAGES_FOLDER, Packages, RemoteCall};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{EvaluatedPlan, configuration};
use crate::{Errors, Folders, Inputs};

#[derive(Clone, Serialize, Deserialize)]
pub struct KeepSpec {
    pub records: Vec<DriftedObject>,
    /// Whether the drift that the plan has found takes the place of an object's record.
    pub takes_newest: bool,
    /// The files that must stay as they are.
    pub avoided: BTreeSet<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct PatchReport {
    pub patch: Patch,
    pub kept: Vec<DriftedObject>,
    pub refusals: Vec<Refusal>,
}

pub struct Reloader {
    pub inputs: Inputs,
    pub folders: Folders,
    pub tracked: Arc<dyn TrackedFiles>,
    pub packages: RecordedPackages,
}

/// Those of an earlier load, by their calls. They are still in their folders.
#[derive(Default)]
pub struct RecordedPackages(BTreeMap<String, Installed>);

pub struct Recorder<'a> {
    pub inner: &'a mut dyn Packages,
    pub recorded: RecordedPackages,
}

impl EvaluatedPlan {
    pub async fn find_patch(
        &self,
        spec: KeepSpec,
        stop: &CancellationToken,
    ) -> Result<PatchReport, Errors> {
        let (newest, context) = (
            report::drift(&self.shown),
            self.evaluation.context(&*self.evaluation.providers, stop),
        );
        let (mut goals, mut kept, mut refusals) = (Goals::new(), Vec::new(), Vec::new());
        for record in &spec.records {
            let object = newest
                .iter()
                .find(|it| spec.takes_newest && it.address == record.address)
                .unwrap_or(record);
            match report::goals(&self.shown, object, context.secrets) {
                Ok(own) => drop(goals.insert(object.address.clone(), own)),
                Err(refusal) => refusals.push(*refusal),
            }
            kept.push(object.clone());
        }
        let (patch, more) =
            keep::find_patch(&self.plan, &goals, self.reloader()?, &spec.avoided, &context).await;
        refusals.extend(more);
        kept.retain(|object| refusals.iter().all(|it| it.address != object.address));
        Ok(PatchReport { patch, kept, refusals })
    }

    pub async fn is_reached_by(
        &self,
        patch: Patch,
        stop: &CancellationToken,
    ) -> Result<bool, Errors> {
        let context = self.evaluation.context(&*self.evaluation.providers, stop);
        Ok(keep::reached_by(&self.plan, patch, self.reloader()?, &context).await)
    }

    fn reloader(&self) -> Result<&Reloader, Errors> {
        self.evaluation
            .reloader
            .as_deref()
            .ok_or_else(|| Errors::saying("a patch needs a runner process"))
    }
}

impl Sources for Reloader {
    fn load(&self, patch: &Patch) -> Result<Configuration, Diagnostics> {
        configuration(
            &self.inputs,
            &self.folders,
            &self.tracked,
            &mut &self.packages,
            patch,
            &CancellationToken::new(),
        )
    }

    /// A symlink stands for its target.
    fn path_of(&self, source: &Source) -> Option<PathBuf> {
        let root = &self.folders.working.root;
        let real = self.folders.root_module(&self.inputs).join(&source.name).canonicalize().ok()?;
        let path = real.strip_prefix(root.canonicalize().ok()?).ok()?;
        (!source.name.starts_with(PACKAGES_FOLDER) && self.tracked.is_tracked(&root.join(path)))
            .then(|| path.into())
    }
}

impl Packages for Recorder<'_> {
    fn install(&mut self, call: &RemoteCall<'_>) -> Result<Installed, Diagnostic> {
        self.inner
            .install(call)
            .inspect(|it| drop(self.recorded.0.insert(call.key.clone(), it.clone())))
    }
}

impl Packages for &RecordedPackages {
    fn install(&mut self, call: &RemoteCall<'_>) -> Result<Installed, Diagnostic> {
        self.0
            .get(&call.key)
            .cloned()
            .ok_or_else(|| Diagnostic::error("a patch cannot add a module"))
    }
}

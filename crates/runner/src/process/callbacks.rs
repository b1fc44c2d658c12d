//! How the daemon answers the questions of a runner process.

use std::path::PathBuf;
use std::sync::Arc;

use aplomb_lang::lang::Diagnostic;
use aplomb_lang::lang::functions::TrackedFiles;
use aplomb_lang::module::{Installed, Packages, RemoteCall};
use aplomb_lang::state::Journal;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio_util::sync::CancellationToken;

use super::protocol::{InstallAnswer, Question};
use crate::{ApplyEvent, CallObserver, OtherStacks, Workspace};

/// Those that last as long as the process.
pub struct LoadCallbacks {
    pub workspace: Arc<Workspace>,
    /// The root module's.
    pub folder: PathBuf,
    pub others: Arc<dyn OtherStacks>,
    pub on_call: Arc<CallObserver>,
}

/// Those of one request.
#[derive(Default)]
pub struct Callbacks<'a> {
    pub packages: Option<&'a mut (dyn Packages + Send)>,
    pub apply: Option<ApplyCallbacks<'a>>,
}

/// After `stop`, running operations finish and are saved. After `interrupt`, providers are also
/// asked to cut them short.
#[derive(Clone, Copy)]
pub struct ApplyCallbacks<'a> {
    pub journal: &'a dyn Journal,
    /// It must not block.
    pub observer: &'a (dyn Fn(ApplyEvent) + Send + Sync),
    pub stop: &'a CancellationToken,
    pub interrupt: &'a CancellationToken,
}

type Answer<'a> = BoxFuture<'a, serde_json::Result<Box<RawValue>>>;

impl LoadCallbacks {
    /// Blocks for the questions on which the runner blocks too.
    pub fn answer<'a>(
        &'a self,
        question: Question,
        packages: &mut Option<&mut (dyn Packages + Send)>,
        apply: Option<ApplyCallbacks<'a>>,
    ) -> Answer<'a> {
        let journal =
            apply.map(|it| it.journal).ok_or_else(|| "nothing is being applied".to_owned());
        match question {
            Question::Provide(paths, usage) => later(ready(self.workspace.provide(paths, usage))),
            Question::IsTracked(path) => later(ready(self.workspace.is_tracked(&path))),
            Question::InstallModule { key, source, version } => {
                let (root, version) = (&self.folder, version.as_ref());
                let packages =
                    packages.as_mut().ok_or_else(|| Diagnostic::error("nothing is being loaded"));
                let answer: InstallAnswer = packages
                    .and_then(|it| it.install(&RemoteCall { root, key, source: &source, version }))
                    .map(|Installed { subdir, files }| {
                        (subdir, files.into_iter().filter(|it| it.to_str().is_some()).collect())
                    })
                    .map_err(|error| (error.summary, error.detail));
                later(ready(answer))
            }
            Question::StateAt(location) => later(async move { self.others.at(&location).await }),
            Question::StatesWithLineage(lineage, location) => {
                later(async move { self.others.with_lineage(&lineage, &location).await })
            }
            Question::Serial => {
                later(async { journal?.serial().await.map_err(|it| it.0.to_string()) })
            }
            Question::Commit(edits) => {
                later(async { journal?.commit(edits).await.map_err(|it| it.0.to_string()) })
            }
        }
    }
}

fn later<'a>(answer: impl Future<Output: Serialize> + Send + 'a) -> Answer<'a> {
    answer.map(|it| to_raw_value(&it)).boxed()
}

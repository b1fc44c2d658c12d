//! The loop of every run: read a snapshot, decide, carry the command out.

use jiff::Timestamp;

use super::decide::{Command, Ending, Report, Reports, Snapshot, decide};
use crate::runner::RunnerExit;
use crate::store::StoreError;

/// The longest reconciliation takes about fifty. More means that a rule asks for the same for ever.
const MAX_COMMANDS: usize = 200;

/// Does all that has an effect. There is one for a stack's holder, one for previews, and one that
/// the tests simulate.
pub trait Executor {
    async fn snapshot(&mut self) -> Result<Snapshot, Abort>;

    /// Never gets [`Command::Finish`].
    async fn execute(&mut self, command: Command, reports: &Reports) -> Result<Report, Abort>;

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

/// Why the loop ended without a result.
#[derive(Debug)]
pub enum Abort {
    Stopped,
    /// A fetch may change the stack's settings too, so the loop starts again after it.
    NeedsFetch,
    Store(StoreError),
    /// A runner process has ended after its plan was made.
    Runner(RunnerExit),
}

impl From<RunnerExit> for Abort {
    fn from(exit: RunnerExit) -> Self {
        Self::Runner(exit)
    }
}

impl From<StoreError> for Abort {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub async fn drive(executor: &mut impl Executor) -> Result<(Ending, Reports), Abort> {
    let (mut snapshot, mut reports) = (executor.snapshot().await?, Reports::default());
    for _ in 0..MAX_COMMANDS {
        match decide(&snapshot, &reports, executor.now()) {
            Command::Finish(ending) => return Ok((ending, reports)),
            command => reports.add(executor.execute(command, &reports).await?),
        }
        snapshot = executor.snapshot().await?.following(&snapshot);
    }
    panic!("a reconciliation has not ended after {MAX_COMMANDS} commands")
}

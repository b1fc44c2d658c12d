//! A plan's closing count.

use std::fmt;

use super::{Action, Change, Plan};
use crate::module::addr::Mode;

/// A replacement is one to add and one to destroy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Summary {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
    pub forget: usize,
    pub import: usize,
    pub moves: usize,
}

impl Plan {
    pub fn summary(&self) -> Summary {
        let count = |test: fn(&Change) -> bool| {
            self.changes.iter().filter(|it| it.kind.mode == Mode::Managed && test(it)).count()
        };
        Summary {
            add: count(|it| it.action.creates()),
            change: count(|it| it.action == Action::Update),
            destroy: count(|it| it.action.deletes()),
            forget: count(|it| it.action.forgets()),
            import: count(|it| it.imported.is_some()),
            moves: count(|it| it.previous.is_some() && it.object.deposed.is_none()),
        }
    }
}

impl Summary {
    /// The counts that change only the state, with their verbs. Those that are zero are left out.
    pub fn of_state_alone(self) -> impl Iterator<Item = (usize, &'static str)> {
        let all = [(self.forget, "forget"), (self.import, "import"), (self.moves, "move")];
        all.into_iter().filter(|(count, _)| *count > 0)
    }
}

/// In OpenTofu's order, which tools that read plans expect.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { add, change, destroy, import, .. } = self;
        if *import > 0 {
            write!(f, "{import} to import, ")?;
        }
        write!(f, "{add} to add, {change} to change, {destroy} to destroy")?;
        let mut rest = Self { import: 0, ..*self }.of_state_alone();
        rest.try_for_each(|(count, verb)| write!(f, ", {count} to {verb}"))
    }
}

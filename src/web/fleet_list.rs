//! Which stacks the home page lists, and how many there are of each kind.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use regex::RegexBuilder;

use super::parts::{Pager, words};
use crate::api::App;
use crate::store::fleet::{self, Group, Search};
use crate::store::{self, Scope, StackRecord, StackStatus, StoreError};

const PAGE_SIZE: usize = 50;
pub const BY_URGENCY: [StackStatus; 9] = [
    StackStatus::Failed,
    StackStatus::Blocked,
    StackStatus::AwaitingApproval,
    StackStatus::Drifted,
    StackStatus::OutOfSync,
    StackStatus::Applying,
    StackStatus::Paused,
    StackStatus::Pending,
    StackStatus::InSync,
];

pub struct FleetList {
    groups: Vec<Group>,
    /// Those that are not quiet, with the most urgent first, and whether the search finds each.
    others: Vec<(StackRecord, bool)>,
}

/// A word with `*` or `?` is a pattern for whole names.
pub fn search(text: &str) -> Search {
    let mut search = Search::default();
    for word in text.to_lowercase().split_whitespace() {
        match Scope::of(vec![word.into()]).ok().filter(|_| word.contains(['*', '?'])) {
            Some(pattern) => search.names.extend(pattern.regexes().into_iter().flatten()),
            None => search.words.push(word.into()),
        }
    }
    search
}

impl FleetList {
    pub async fn read(app: &App, scope: &Scope, search: &Search) -> Result<Self, StoreError> {
        let groups = fleet::groups(&app.store, scope, search).await?;
        let names = Vec::from_iter(groups.iter().filter_map(|it| it.other.clone()));
        let mut others = store::stacks::named(&app.store, &names).await?;
        others.sort_by_key(|stack| {
            let urgency = BY_URGENCY.iter().position(|status| has_status(stack, *status));
            (!needs_attention(stack), urgency, Reverse(stack.drifted))
        });
        let names =
            search.names.iter().flat_map(|it| RegexBuilder::new(it).case_insensitive(true).build());
        let names = Vec::from_iter(names);
        let with_match = |it: StackRecord| {
            let is_found =
                names.iter().all(|name| name.is_match(&it.name)) && has_the_rest(search, &it);
            (it, is_found)
        };
        Ok(Self { groups, others: others.into_iter().map(with_match).collect() })
    }

    pub async fn page(
        &self,
        app: &App,
        scope: &Scope,
        search: &Search,
        status: Option<StackStatus>,
        number: Option<usize>,
    ) -> Result<(Pager, Vec<StackRecord>), StoreError> {
        let pager = Pager::new(number, PAGE_SIZE, self.count_found(status));
        let (range, others) = (pager.range(), Vec::from_iter(self.found_others(status)));
        let rest = range.start.saturating_sub(others.len())..range.end.saturating_sub(others.len());
        let mut names = Vec::from_iter(pager.of(&others).iter().map(|it| it.name.clone()));
        names.extend(fleet::quiet(&app.store, scope, search, status, rest).await?);
        let mut stacks = store::stacks::named(&app.store, &names).await?;
        stacks.sort_by_key(|it| names.iter().position(|name| *name == it.name));
        Ok((pager, stacks))
    }

    pub fn count_all(&self) -> usize {
        self.count_quiet(|_| true) + self.others.len()
    }

    pub fn count_in_sync(&self) -> usize {
        let others = self.others.iter().filter(|(it, _)| it.status == StackStatus::InSync);
        self.count_quiet(|it| it.status == StackStatus::InSync) + others.count()
    }

    pub fn count_needing_attention(&self) -> usize {
        self.others.iter().filter(|(it, _)| needs_attention(it)).count()
    }

    pub fn count_found(&self, status: Option<StackStatus>) -> usize {
        self.count_quiet(|it| it.is_found && status.is_none_or(|status| it.status == status))
            + self.found_others(status).count()
    }

    pub fn repositories(&self) -> BTreeSet<&str> {
        self.groups.iter().filter_map(|it| it.repository.as_deref()).collect()
    }

    pub fn tables(&self) -> BTreeSet<&str> {
        self.groups.iter().map(|it| it.table.as_str()).collect()
    }

    fn count_quiet(&self, counts: impl Fn(&&Group) -> bool) -> usize {
        let quiet = self.groups.iter().filter(|it| it.other.is_none());
        quiet.filter(counts).map(|it| it.count as usize).sum()
    }

    fn found_others(&self, status: Option<StackStatus>) -> impl Iterator<Item = &StackRecord> {
        let found = self.others.iter().filter(|(_, is_found)| *is_found).map(|(it, _)| it);
        found.filter(move |it| status.is_none_or(|status| has_status(it, status)))
    }
}

/// As the database matches a quiet stack, and also in the reason.
fn has_the_rest(
    Search { repository, words: wanted, tables, .. }: &Search,
    stack: &StackRecord,
) -> bool {
    let statuses = [stack.status].into_iter().chain(stack.status_behind_pause());
    let fields = [&stack.repository, &stack.path, &stack.reason].into_iter().flatten().cloned();
    let fields = fields.chain(statuses.flat_map(|it| [it.to_string(), words(it)]));
    let text = fields.fold(stack.name.clone(), |text, field| text + " " + &field).to_lowercase();
    wanted.iter().all(|word| text.contains(word))
        && (repository.is_none() || stack.repository == *repository)
        && tables
            .as_ref()
            .is_none_or(|it| it.contains(stack.pattern.as_ref().unwrap_or(&stack.name)))
}

fn has_status(stack: &StackRecord, status: StackStatus) -> bool {
    stack.status == status || stack.status_behind_pause() == Some(status)
}

fn needs_attention(stack: &StackRecord) -> bool {
    use StackStatus::{Applying, AwaitingApproval, Blocked, Failed, InSync, Paused, Pending};
    match stack.status {
        Applying | InSync => false,
        Paused | Pending => {
            matches!(stack.status_behind_pause(), Some(Failed | Blocked | AwaitingApproval))
                || stack.conditions.iter().any(|it| it.code == store::CauseCode::CheckOverdue)
                || stack.drifted > 0
                || !stack.uncertain.is_empty()
        }
        _ => true,
    }
}

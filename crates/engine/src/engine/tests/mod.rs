//! The engine on the built-in provider: the order of operations, and what reaches the journal.

mod fake;
mod interrupt;
mod limits;
mod provider_configuration;
mod provider_rules;
mod steady;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use async_trait::async_trait;
use parking_lot::Mutex;
use petgraph::algo::has_path_connecting;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::apply::{ApplyReport, Status};
use super::plan::PlanOptions;
use super::{Context, Plan, order};
use crate::lang::Diagnostics;
use crate::module::{Configuration, Files, Inputs};
use crate::provider::{Processes, Providers};
use crate::state::{Edit, Journal, JournalError, State};

struct Fixture {
    folder: TempDir,
    providers: Box<dyn Providers>,
    environment: BTreeMap<std::ffi::OsString, std::ffi::OsString>,
    state: Mutex<State>,
    /// One line for each commit.
    log: Mutex<Vec<String>>,
    secrets: crate::lang::SecretSet,
    /// From this serial on, the journal is out of reach.
    capacity: u64,
}

#[async_trait]
impl Journal for Fixture {
    async fn serial(&self) -> Result<u64, JournalError> {
        let serial = self.state.lock().serial;
        if serial < self.capacity { Ok(serial) } else { Err(JournalError("no space left".into())) }
    }

    async fn commit(&self, edits: Vec<Edit>) -> Result<(), JournalError> {
        let mut state = self.state.lock();
        if state.serial >= self.capacity {
            return Err(JournalError("no space left".into()));
        }
        let describe = |edit: &Edit| match edit {
            Edit::Open(intent) => format!("open {}", intent.operation),
            Edit::Close(_) => "close".to_owned(),
            Edit::Put(addr, _) if addr.deposed.is_some() => "depose".to_owned(),
            Edit::Put(_, object) => if object.tainted { "put tainted" } else { "put" }.to_owned(),
            Edit::Remove(_) => "remove".to_owned(),
            Edit::SetOutput(..) | Edit::RemoveOutput(_) => "output".to_owned(),
        };
        self.log.lock().push(edits.iter().map(describe).collect::<Vec<_>>().join(", "));
        state.serial += 1;
        edits.into_iter().for_each(|edit| state.edit(edit));
        Ok(())
    }
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let providers =
            Box::new(Processes::new(BTreeMap::new(), folder.path().into(), BTreeMap::new()));
        Self {
            folder,
            providers,
            environment: BTreeMap::new(),
            secrets: Default::default(),
            state: Mutex::default(),
            log: Mutex::default(),
            capacity: u64::MAX,
        }
    }

    async fn applied(source: &str) -> Self {
        let fixture = Self::new();
        let report = fixture.apply(&fixture.plan(source).await.unwrap()).await;
        assert!(!report.diagnostics.has_errors(), "{}", report.diagnostics);
        fixture
    }

    fn context(&self) -> Context<'_> {
        Context {
            providers: &*self.providers,
            parallelism: NonZeroUsize::MIN,
            environment: &self.environment,
            secrets: &self.secrets,
            masked: &[],
            hides_copies: false,
            stop: CancellationToken::new(),
            interrupt: CancellationToken::new(),
            sandbox: None,
            operation_timeout: crate::provider::OperationTimeout::default(),
            on_visit: None,
        }
    }

    /// In `source`, `R "name"` is short for a `terraform_data` block, and `R.name` refers to one.
    async fn plan(&self, source: &str) -> Result<Plan, Diagnostics> {
        self.plan_with(source, PlanOptions::default()).await
    }

    async fn plan_with(&self, source: &str, options: PlanOptions) -> Result<Plan, Diagnostics> {
        let configuration = self.load(source)?;
        let state = self.state.lock().clone();
        super::plan(&configuration, &state, options, &self.context()).await
    }

    fn load(&self, source: &str) -> Result<Configuration, Diagnostics> {
        let source = source
            .replace("R \"", "resource \"terraform_data\" \"")
            .replace("R.", "terraform_data.");
        std::fs::write(self.folder.path().join("main.tf"), source.replace("; ", "\n")).unwrap();
        let inputs = Inputs {
            workspace: "default".into(),
            environment: BTreeMap::new(),
            assignments: Vec::new(),
        };
        let files = Files { folder: self.folder.path().into(), only: None };
        Configuration::load_local(&files, &inputs)
    }

    async fn apply(&self, plan: &Plan) -> ApplyReport {
        self.log.lock().clear();
        super::apply(plan, self, &|_| {}, &self.context()).await
    }
}

/// Every operation, after those that it waits for. `|` joins operations at the same depth.
async fn check_order(before: &str, after: &str, expected: &str) {
    let plan = Fixture::applied(before).await.plan(after).await.unwrap();
    let mut state = plan.base.clone();
    plan.refreshed.iter().for_each(|edit| state.edit(edit.clone()));
    let graph = order::arrange(&plan, &state).unwrap();
    let operations: Vec<_> =
        graph.node_indices().filter(|node| !graph[*node].to_string().is_empty()).collect();
    let mut by_depth = BTreeMap::<_, Vec<_>>::new();
    for &node in &operations {
        let depth = operations
            .iter()
            .filter(|other| has_path_connecting(&graph, **other, node, None))
            .count();
        by_depth
            .entry(depth)
            .or_default()
            .push(graph[node].to_string().replace("terraform_data.", ""));
    }
    assert_eq!(
        by_depth.values().map(|names| names.join(" | ")).collect::<Vec<_>>().join("; "),
        expected
    );
}

fn chain(version: u8, lifecycle: &str) -> String {
    format!(
        r#"R "net" {{ triggers_replace = {version} }}; R "vm" {{; triggers_replace = R.net.id; lifecycle {{ {lifecycle} }}; }}"#
    )
}

#[tokio::test]
async fn orphans_are_deleted_dependents_first() {
    check_order(&chain(1, ""), "", "delete vm; delete net").await;
}

#[tokio::test]
async fn a_replacement_deletes_dependents_first_and_creates_them_last() {
    check_order(&chain(1, ""), &chain(2, ""), "delete vm; delete net; create net; create vm").await;
}

#[tokio::test]
async fn creating_first_spreads_to_dependencies() {
    let first = "create_before_destroy = true";
    check_order(&chain(1, first), &chain(2, first), "create net; create vm; delete vm; delete net")
        .await;
}

#[tokio::test]
async fn a_reversed_dependency_is_deleted_in_the_old_order_and_created_in_the_new() {
    let reversed = r#"R "net" { triggers_replace = R.vm.id }; R "vm" { triggers_replace = 2 }"#;
    check_order(&chain(1, ""), reversed, "delete vm; delete net; create vm; create net").await;
}

#[tokio::test]
async fn each_call_has_its_intent_before_it_and_its_result_after_it() {
    let source = |version| {
        format!(
            r#"R "a" {{; triggers_replace = {version}; lifecycle {{ create_before_destroy = true }}; provisioner "local-exec" {{ command = "true" }}; }}"#
        )
    };
    let fixture = Fixture::applied(&source(1)).await;
    fixture.apply(&fixture.plan(&source(2)).await.unwrap()).await;
    let expected =
        ["open create", "close, depose, put tainted", "put", "open delete", "close, remove"];
    assert_eq!(*fixture.log.lock(), expected);
}

#[tokio::test]
async fn a_plan_is_refused_once_the_state_has_moved() {
    let fixture = Fixture::new();
    let plan = fixture.plan(r#"R "a" {}"#).await.unwrap();
    fixture.apply(&plan).await;
    let again = fixture.apply(&plan).await;
    assert!(again.diagnostics.to_string().contains("the state has changed"));
    assert!(fixture.log.lock().is_empty());
}

#[tokio::test]
async fn nothing_starts_after_a_write_has_failed_and_the_intent_stays_open() {
    let fixture = Fixture { capacity: 1, ..Fixture::new() };
    let report = fixture.apply(&fixture.plan(r#"R "a" { count = 3 }"#).await.unwrap()).await;
    let statuses: Vec<_> = report.outcomes.iter().map(|outcome| outcome.status).collect();
    assert_eq!(
        statuses.iter().filter(|status| **status == Status::Skipped).count(),
        2,
        "{statuses:?}"
    );
    assert!(report.diagnostics.to_string().contains("no space left"));
    assert_eq!(fixture.state.lock().intents.len(), 1);
}

#[tokio::test]
async fn a_destroy_provisioner_does_not_start_while_the_state_is_out_of_reach() {
    let source = |count| {
        format!(
            r#"R "a" {{; count = {count}; provisioner "local-exec" {{; when = destroy; command = "echo x >> ran"; }}; }}"#
        )
    };
    let mut fixture = Fixture::applied(&source(2)).await;
    let plan = fixture.plan(&source(0)).await.unwrap();
    fixture.capacity = plan.base.serial + 2;
    fixture.apply(&plan).await;
    assert_eq!(*fixture.log.lock(), ["open delete", "close, remove"]);
    assert_eq!(std::fs::read_to_string(fixture.folder.path().join("ran")).unwrap(), "x\n");
}

#[tokio::test]
async fn mistakes_are_named_even_where_nothing_evaluates_them() {
    let table = [
        (
            r#"R "a" {; count = 0; inptu = 1; }"#,
            "main.tf:3: no argument named `inptu` is expected here (did you mean `input`?)",
        ),
        (r#"output "a" { value = try(local.b, 1) }"#, "no local named `b`"),
        (r#"locals {; a = true ? 1 : local.b; b = local.a; }"#, "in a cycle (local.a, local.b)"),
        (
            r#"R "a" {}; R "b" { count = length(R.a.id) }"#,
            "invalid `count`: it is not known until apply",
        ),
        (
            r#"R "a" {; count = 2; provisioner "local-exec" { command = R.a[0].id }; }"#,
            "cannot refer to each other",
        ),
        (r#"R "a" { count = 1e9 }"#, "a whole number from 0 to the limit of 200000 instances"),
        (r#"R "a" {; provisioner "chef" {}; }"#, "does not support the `chef` provisioner"),
        (
            r#"R "a" {; provisioner "remote-exec" {}; }"#,
            "exactly one of `inline`, `script`, `scripts`",
        ),
        (
            r#"R "a" {; connection { user = "a" }; provisioner "remote-exec" { script = "a" }; }"#,
            "`host` is required",
        ),
        (r#"module "a" { source = "./" }"#, "nested more than 32 deep"),
    ];
    for (source, expected) in table {
        let message = Fixture::new().plan(source).await.err().unwrap().to_string();
        assert!(message.contains(expected), "{source} gave {message}");
    }
}

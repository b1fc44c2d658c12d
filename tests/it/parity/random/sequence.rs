//! A random graph that is created, edited three times and destroyed. Many share a run.

use std::sync::LazyLock;

use regex::Regex;

use super::accounts::Accounts;
use super::edits::Editor;
use super::graph::{Kind, Module, Provider, REMOTE_STATE};
use crate::parity::engine::Engine;
use crate::parity::facts::{self, Facts};
use crate::parity::scenario::{Cast, Step, play};
use crate::parity::suite::{Case, Observed};
use crate::parity::{answers, calls, order};

/// A flag that narrows a plan affects every graph in it, so neighbours use the same one.
pub const SEEDS_PER_ENDING: u64 = 10;
const ENDINGS: [Option<&str>; 4] = [None, Some("--target"), None, Some("--exclude")];
const EDITS: usize = 3;
const EMPTY_STATE: &str =
    r#"{"version": 4, "terraform_version": "1.11.5", "serial": 1, "lineage": "x", "outputs": {}}"#;

static ID: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").unwrap());

pub struct Sequence {
    name: String,
    prefix: String,
    provider: Provider,
    ending: Option<&'static str>,
    steps: Vec<Step>,
}

impl Sequence {
    pub fn new(name: String, seed: u64, provider: Provider) -> Self {
        let ending = ENDINGS[(seed / SEEDS_PER_ENDING % 4) as usize];
        let mut editor = Editor::new(seed, provider);
        let mut accounts = Accounts::new(seed);
        let mut root = editor.module(0);
        let mut steps = vec![Step::default(); EDITS + 2];
        for (index, step) in steps.iter_mut().take(EDITS + 1).enumerate() {
            let narrowing = ending.filter(|_| index == EDITS);
            if index > 0 {
                editor.edit(&mut root, 0, narrowing.is_none());
            }
            if let Some(flag) = narrowing {
                let absent = format!("{}.{}absent", provider.resource_type(), editor.prefix);
                let address = editor.rng.choice(addresses(&root, true)).unwrap_or(absent);
                step.flags.push(format!("{flag}={address}"));
            } else if index > 0 && editor.one_in(5) {
                let address = editor.rng.choice(addresses(&root, false));
                step.flags.extend(address.map(|address| format!("--replace={address}")));
            }
            root.write(&editor.prefix, "", &mut step.sections);
            if let Provider::Recorder = provider {
                accounts.edit();
                accounts.write(&editor.prefix, &mut step.sections);
            }
        }
        steps[0].sections.push((REMOTE_STATE.to_owned(), format!("{EMPTY_STATE}\n")));
        steps[EDITS + 1].flags.push("--destroy".to_owned());
        Self { name, prefix: editor.prefix, provider, ending, steps }
    }

    /// The same seed with the built-in provider compares the plans and the states.
    fn compared(&self, mut observed: Observed) -> Observed {
        if let Provider::Recorder = self.provider {
            observed.facts.retain(|subject, _| {
                let is_failure = matches!(facts::without_step(subject), "plan" | "apply");
                is_failure || calls::is_subject(subject) || order::is_subject(subject)
            });
        }
        observed
    }

    /// The same case as a scenario.
    fn script(&self) -> String {
        let mut text = String::new();
        for step in &self.steps {
            text += &format!("{}\n", format!("=== step {}", step.flags.join(" ")).trim_end());
            text.extend(step.sections.iter().map(|(name, body)| format!("--- {name}\n{body}")));
        }
        text
    }
}

/// Every instance of a managed resource and, with `wider`, all else that has an address.
fn addresses(module: &Module, wider: bool) -> Vec<String> {
    let mut found = Vec::new();
    for node in &module.nodes {
        if wider {
            found.push(node.address());
        }
        for instance in node.instances() {
            if let Kind::Call(inner) = &node.kind {
                found.extend(
                    addresses(inner, wider).iter().map(|rest| format!("{instance}.{rest}")),
                );
            }
            if wider || matches!(node.kind, Kind::Resource) {
                found.push(instance);
            }
        }
    }
    found
}

impl Case for Sequence {
    fn name(&self) -> &str {
        &self.name
    }

    fn key(&self) -> String {
        answers::digest(&self.script())
    }

    /// Saves the case, so that it can be run alone and kept.
    fn title(&self) -> String {
        let file = self.name.replace(['/', ':'], "-");
        let path = format!("{}/{file}.case", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(&path, self.script()).unwrap();
        path
    }

    fn record(cases: &[&Self]) -> Vec<Result<Facts, String>> {
        run(Cast::recording(false), cases).into_iter().map(|observed| Ok(observed.facts)).collect()
    }

    fn observe(cases: &[&Self], _: bool) -> Vec<Vec<Observed>> {
        run(Cast::solo(Engine::Aplomb, false), cases)
            .into_iter()
            .map(|observed| vec![observed])
            .collect()
    }
}

fn run(cast: Cast, cases: &[&Sequence]) -> Vec<Observed> {
    let all = cases.chunk_by(|a, b| a.ending == b.ending).flat_map(|alike| together(cast, alike));
    cases.iter().zip(all).map(|(case, observed)| case.compared(observed)).collect()
}

fn together(cast: Cast, cases: &[&Sequence]) -> Vec<Observed> {
    let mut steps = vec![Step::default(); EDITS + 2];
    for (index, step) in steps.iter_mut().enumerate() {
        step.flags.extend(cases.iter().flat_map(|case| case.steps[index].flags.clone()));
        step.flags.dedup();
        step.sections.extend(cases.iter().flat_map(|case| case.steps[index].sections.clone()));
    }
    let mut all = play(&steps, cast);
    for fact in all.facts.values_mut() {
        *fact = serde_json::from_str(&ID.replace_all(&fact.to_string(), "<id>")).unwrap();
    }
    if cases.len() == 1 {
        return vec![all];
    }
    if all.said.is_empty() {
        let own = |case: &&Sequence| {
            let facts = all.facts.iter().filter(|(subject, _)| subject.contains(&case.prefix));
            let facts = facts.map(|(subject, fact)| (subject.clone(), fact.clone())).collect();
            Observed { facts, said: String::new() }
        };
        return cases.iter().map(own).collect();
    }

    // One graph's failure stops them all. It runs again alone, and the others without it.
    let Some(blamed) = cases.iter().position(|case| all.said.contains(&case.prefix)) else {
        return cases.chunks(cases.len().div_ceil(2)).flat_map(|c| together(cast, c)).collect();
    };
    let mut others = cases.to_vec();
    let alone = together(cast, &[others.remove(blamed)]);
    let mut results = together(cast, &others);
    results.splice(blamed..blamed, alone);
    results
}

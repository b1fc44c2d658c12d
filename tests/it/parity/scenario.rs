//! Cases that plan and apply a folder, step by step.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value as Json;

use super::engine::{self, Engine, Failure, STATE, Workspace};
use super::facts::{self, Facts};
use super::suite::{Case, Observed};
use super::{answers, calls, order};

pub struct Scenario {
    name: String,
    /// The text from the first step on.
    script: String,
    steps: Vec<Step>,
}

#[derive(Clone, Default)]
pub struct Step {
    pub flags: Vec<String>,
    /// A file's name, or `$` for a script, and the text.
    pub sections: Vec<(String, String)>,
    fails_plan: bool,
    fails_apply: bool,
    plan_only: bool,
}

/// Who does what. With two engines, each has to read the state that the other wrote.
#[derive(Clone, Copy, Debug)]
pub struct Cast {
    planner: Engine,
    applier: Engine,
    /// Whether to plan once more after each apply.
    replans: bool,
    /// Whether to keep only as much of the order of operations as OpenTofu enforces.
    records: bool,
}

impl Scenario {
    pub fn read(name: &str, text: &str) -> Self {
        let (mut script, mut steps) = (String::new(), Vec::<Step>::new());
        for line in text.split_inclusive('\n') {
            if let Some(words) = line.strip_prefix("=== step") {
                steps.push(Step::from_header(words));
            }
            let Some(step) = steps.last_mut() else { continue };
            script += line;
            if let Some(name) = line.strip_prefix("--- ") {
                step.sections.push((name.trim().to_owned(), String::new()));
            } else if let Some((_, body)) = step.sections.last_mut() {
                *body += line;
            }
        }
        assert!(!steps.is_empty(), "{name} has no `=== step` line");
        Self { name: name.to_owned(), script, steps }
    }

    /// Runs OpenTofu twice, to find the values that vary, such as ids and keys.
    fn answer(&self) -> Result<Facts, String> {
        let Observed { mut facts, said } = play(&self.steps, Cast::recording(true));
        for (step, number) in self.steps.iter().zip(1..) {
            for (verb, fails) in [("plan", step.fails_plan), ("apply", step.fails_apply)] {
                let failure = facts.get(&format!("{number:02} {verb}"));
                if failure.and_then(Json::as_str) != fails.then_some("refused") {
                    return Err(format!("step {number}: OpenTofu's {verb} ends otherwise\n{said}"));
                }
            }
        }
        if self.steps.iter().any(|step| !step.fails_plan) {
            let mut again = play(&self.steps, Cast::solo(Engine::Tofu, false)).facts;
            calls::align(&facts, &mut again);
            order::restrict(&facts, &mut again);
            for (subject, second) in again {
                match facts.get_mut(&subject) {
                    Some(first) if *first == second => {}
                    Some(first) if may_vary(&subject, &second) => {
                        *first = facts::common(first, &second);
                    }
                    _ => return Err(format!("`{subject}` differs between two runs of OpenTofu")),
                }
            }
        }
        Ok(facts)
    }
}

/// Values may differ between two runs. An order or a number of calls may not.
fn may_vary(subject: &str, aligned: &Json) -> bool {
    match calls::is_subject(subject) {
        true => aligned.as_array().is_some_and(|calls| !calls.contains(&Json::Null)),
        false => !subject.ends_with("order.log") && !order::is_subject(subject),
    }
}

impl Case for Scenario {
    fn name(&self) -> &str {
        &self.name
    }

    fn key(&self) -> String {
        answers::digest(&self.script)
    }

    fn title(&self) -> String {
        String::new()
    }

    fn record(cases: &[&Self]) -> Vec<Result<Facts, String>> {
        cases.iter().map(|case| case.answer()).collect()
    }

    fn observe(cases: &[&Self], live: bool) -> Vec<Vec<Observed>> {
        let alone = Cast::solo(Engine::Aplomb, true);
        let mut casts = vec![alone];
        if live {
            casts.push(Cast { applier: Engine::Tofu, ..alone });
            casts.push(Cast { planner: Engine::Tofu, ..alone });
        }
        cases
            .iter()
            .map(|case| casts.iter().map(|&cast| play(&case.steps, cast)).collect())
            .collect()
    }
}

impl Step {
    fn from_header(words: &str) -> Self {
        let mut step = Self::default();
        for word in words.split_whitespace() {
            match word {
                "fails-plan" => step.fails_plan = true,
                "fails-apply" => step.fails_apply = true,
                "plan-only" => step.plan_only = true,
                flag => step.flags.push(flag.to_owned()),
            }
        }
        step
    }

    fn prepare(&self, folder: &Path) -> Result<(), String> {
        for (name, body) in &self.sections {
            if name == "$" {
                let status = Command::new("sh").args(["-ec", body]).current_dir(folder).status();
                if !status.unwrap().success() {
                    return Err(format!("this script failed:\n{body}"));
                }
            } else {
                fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
                fs::write(folder.join(name), body).unwrap();
            }
        }
        Ok(())
    }
}

impl Cast {
    pub fn solo(engine: Engine, replans: bool) -> Self {
        Self { planner: engine, applier: engine, replans, records: false }
    }

    pub fn recording(replans: bool) -> Self {
        Self { records: true, ..Self::solo(Engine::Tofu, replans) }
    }
}

/// Goes on until the end, or until a failure that no step announces.
pub fn play(steps: &[Step], cast: Cast) -> Observed {
    let workspace = Workspace::new();
    let mut observed = Observed::default();
    for (step, number) in steps.iter().zip(1..) {
        let mut facts = Facts::new();
        let ended = play_step(step, cast, &workspace, &mut facts);
        let facts =
            facts.into_iter().map(|(subject, fact)| (format!("{number:02} {subject}"), fact));
        observed.facts.extend(facts);
        if let Err(said) = ended {
            observed.said = format!("step {number}: {said}");
            break;
        }
    }
    if cast.planner != cast.applier {
        observed.said.insert_str(0, &format!("{cast:?}\n"));
    }
    observed
}

fn play_step(
    step: &Step,
    cast: Cast,
    workspace: &Workspace,
    facts: &mut Facts,
) -> Result<(), String> {
    let (Cast { planner, applier, replans, records }, folder) = (cast, workspace.folder());
    let failed = |facts: &mut Facts, verb: &str, failure: Failure, announced: bool| {
        facts.insert(verb.to_owned(), failure.fact());
        if announced { Ok(()) } else { Err(failure.to_string()) }
    };
    let under = |verb: &'static str, facts: Facts| {
        facts.into_iter().map(move |(subject, fact)| (format!("{verb} {subject}"), fact))
    };

    step.prepare(folder)?;
    workspace.take_calls();
    let plan = match planner.init(workspace).and_then(|()| planner.plan(workspace, &step.flags)) {
        Ok(plan) => plan,
        Err(failure) => return failed(facts, "plan", failure, step.fails_plan),
    };
    facts.extend(under("plan", facts::of_plan(&plan)));
    // An apply plans again, so it has these calls too.
    let log = workspace.take_calls();
    if step.plan_only || step.fails_plan {
        facts.extend(calls::facts(&log));
        return Ok(());
    }
    let mut graph = String::new();
    if records && !log.is_empty() {
        graph = workspace.apply_graph().map_err(|failure| failure.to_string())?;
    }

    let ready = if applier == planner { Ok(()) } else { applier.init(workspace) };
    if let Err(failure) = ready.and_then(|()| applier.apply(workspace, &step.flags)) {
        failed(facts, "apply", failure, step.fails_apply)?;
    }
    let text = fs::read_to_string(folder.join(STATE)).unwrap_or_default();
    let mut state = Facts::new();
    if !text.is_empty() {
        let json = serde_json::from_str(&engine::anywhere(&text, folder));
        state = facts::of_state(&json.map_err(|error| error.to_string())?);
    }
    let log = workspace.take_calls();
    let order = order::facts(&log, &plan, &state);
    facts.extend(if records { order::enforced(&order, &graph) } else { order });
    facts.extend(calls::facts(&log).into_iter().chain(under("state", state)));
    if let Ok(log) = fs::read_to_string(folder.join("order.log")) {
        facts.insert("order.log".to_owned(), log.lines().collect());
    }
    if replans {
        let mut flags = step.flags.clone();
        flags.retain(|flag| flag.starts_with("--var"));
        let next = planner.plan(workspace, &flags);
        let next = next.map_or_else(|failure| failure.fact(), |plan| facts::actions(&plan));
        facts.insert("then".to_owned(), next);
    }
    Ok(())
}

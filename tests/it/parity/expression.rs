//! Cases of one expression each. Many share a plan.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value as Json, json};

use super::engine::{Engine, Failure, Workspace};
use super::facts::{self, Facts};
use super::suite::{Case, Observed};

const SCOPE: &str = r#"
variable "secret" {
  default   = "hunter2"
  sensitive = true
}
resource "terraform_data" "pending" { input = "later" }
locals {
  unknown_string = terraform_data.pending.id
  unknown_number = length(terraform_data.pending.id)
  unknown_bool   = terraform_data.pending.id == "x"
  unknown_list   = split(",", terraform_data.pending.id)
}
"#;

pub struct Expression {
    pub name: String,
    pub text: String,
    /// What the case says of itself, if anything.
    pub must_fail: Option<bool>,
}

type Outcome = Result<Facts, Failure>;

impl Expression {
    pub fn read(name: &str, text: &str) -> Vec<Self> {
        let mut cases: Vec<Self> = Vec::new();
        for (line, number) in text.split('\n').zip(1..) {
            if let Some(more) = line.strip_prefix('|') {
                cases.last_mut().unwrap().text += &format!("\n{more}");
            } else if !line.trim().is_empty() && !line.starts_with('#') {
                let failing = line.strip_prefix("error: ");
                cases.push(Self {
                    name: format!("{name}:{number}"),
                    text: failing.unwrap_or(line).to_owned(),
                    must_fail: Some(failing.is_some()),
                });
            }
        }
        cases
    }
}

impl Case for Expression {
    fn name(&self) -> &str {
        &self.name
    }

    fn key(&self) -> String {
        let prefix = if self.must_fail == Some(true) { "error: " } else { "" };
        format!("{prefix}{}", self.text)
    }

    fn title(&self) -> String {
        self.key()
    }

    fn record(cases: &[&Self]) -> Vec<Result<Facts, String>> {
        let answer = |(case, outcome): (&&Self, Outcome)| match (outcome, case.must_fail) {
            (Ok(_), Some(true)) => Err("OpenTofu accepts it".to_owned()),
            (Err(failure @ Failure::Crashed(_)), Some(_)) | (Err(failure), Some(false)) => {
                Err(failure.to_string())
            }
            (outcome, _) => Ok(observed(outcome).facts),
        };
        cases.iter().zip(evaluate(Engine::Tofu, cases)).map(answer).collect()
    }

    fn observe(cases: &[&Self], _: bool) -> Vec<Vec<Observed>> {
        evaluate(Engine::Aplomb, cases).into_iter().map(|outcome| vec![observed(outcome)]).collect()
    }
}

fn observed(outcome: Outcome) -> Observed {
    match outcome {
        Ok(facts) => Observed { facts, said: String::new() },
        Err(failure) => Observed {
            facts: Facts::from([("plan".to_owned(), failure.fact())]),
            said: failure.to_string(),
        },
    }
}

fn evaluate(engine: Engine, cases: &[&Expression]) -> Vec<Outcome> {
    let (alone, together): (Vec<_>, _) =
        (0..cases.len()).partition(|&index| cases[index].must_fail == Some(true));
    let mut batches: Vec<_> = alone.into_iter().map(|index| vec![index]).collect();
    batches.push(together);

    let mut outcomes = HashMap::new();
    while let Some(mut batch) = batches.pop() {
        if batch.is_empty() {
            continue;
        }
        match plan(engine, cases, &batch) {
            Ok(plan) => outcomes.extend(batch.iter().map(|&index| (index, Ok(read(&plan, index))))),
            Err(failure) if batch.len() == 1 => drop(outcomes.insert(batch[0], Err(failure))),
            Err(failure) => {
                let before = batch.len();
                batch.retain(|&index| {
                    let blame = blame(&failure, index);
                    blame.map(|failure| outcomes.insert(index, Err(failure))).is_none()
                });
                if batch.len() == before {
                    batches.push(batch.split_off(before / 2));
                }
                batches.push(batch);
            }
        }
    }
    (0..cases.len()).map(|index| outcomes.remove(&index).unwrap()).collect()
}

/// Each expression has a file of its own, so an error's place says whose it is.
fn blame(failure: &Failure, index: usize) -> Option<Failure> {
    let Failure::Refused(said) = failure else { return None };
    let place = format!("probe{index}.tf");
    let starts = said.match_indices('\n').map(|(at, _)| at + 1).filter(|&at| {
        ["error", "Error", "warning", "Warning"].iter().any(|word| said[at..].starts_with(word))
    });
    let bounds: Vec<_> = [0].into_iter().chain(starts).chain([said.len()]).collect();
    let mut messages = bounds.windows(2).map(|pair| &said[pair[0]..pair[1]]);
    let error =
        messages.find(|message| message.starts_with(['e', 'E']) && message.contains(&place));
    error.map(|message| Failure::Refused(message.to_owned()))
}

fn plan(engine: Engine, cases: &[&Expression], batch: &[usize]) -> Result<Json, Failure> {
    let workspace = Workspace::new();
    let folder = workspace.folder();
    symlink(super::cases_folder().join("files"), folder.join("files")).unwrap();
    let mut inputs = String::new();
    for &index in batch {
        let (name, text) = (format!("probe{index}"), &cases[index].text);
        let output = format!("output \"{name}\" {{\nvalue = local.{name}\nsensitive = true\n}}");
        let file = format!("locals {{\n  {name} = {text}\n}}\n{output}\n");
        fs::write(folder.join(format!("{name}.tf")), file).unwrap();
        inputs += &format!("{name} = local.{name}\n");
    }
    // An output shows the type, and an argument shows which parts are sensitive.
    let probe = format!("resource \"terraform_data\" \"probe\" {{\ninput = {{\n{inputs}}}\n}}\n");
    fs::write(folder.join("main.tf"), format!("{SCOPE}{probe}")).unwrap();
    engine.plan(&workspace, &[])
}

fn read(plan: &Json, index: usize) -> Facts {
    let name = format!("probe{index}");
    let mut resources = plan["resource_changes"].as_array().unwrap().iter();
    let probe = &resources.find(|resource| resource["name"] == "probe").unwrap()["change"];
    let [value, unknown, sensitive] =
        ["after", "after_unknown", "after_sensitive"].map(|side| &probe[side]["input"][&name]);

    let mut found = json!({ "value": value });
    facts::put(&mut found, "type", facts::output_type(plan, &name));
    facts::put(&mut found, "unknown", facts::marked(unknown));
    facts::put(&mut found, "sensitive", facts::marked(sensitive));
    let output = &plan["output_changes"][&name];
    let output = json!([output["after"], facts::marked(&output["after_unknown"])]);
    if output != json!([value, facts::marked(unknown)]) {
        found["output"] = output;
    }
    Facts::from([("plan".to_owned(), found)])
}

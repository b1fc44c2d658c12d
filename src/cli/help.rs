//! The examples in `--help`, and `aplomb completions`.

use std::process::ExitCode;

use clap::{Args, Command};
use clap_complete::Shell;

use super::console;
use super::paint::BOLD;
use crate::lang::Diagnostics;

/// By the words that name the command.
const EXAMPLES: &[(&str, &[&str])] = &[
    ("", &["aplomb demo", "aplomb plan envs/prod", "aplomb status", "aplomb reconcile app --wait"]),
    (
        "serve",
        &[
            "aplomb serve --config /etc/aplomb/aplomb.toml",
            "aplomb serve --repo git@git.example.com:ops/infra.git --path envs/prod --apply manual",
        ],
    ),
    (
        "scan",
        &[
            "aplomb scan . > aplomb.toml",
            "aplomb scan git@git.example.com:ops/infra.git --branch prod",
        ],
    ),
    ("check-config", &["aplomb check-config aplomb.toml"]),
    ("demo", &["aplomb demo", "aplomb demo --listen 127.0.0.1:8080"]),
    (
        "plan",
        &[
            "aplomb plan",
            "aplomb plan envs/prod --var-file prod.tfvars --detailed-exitcode",
            "aplomb plan --json > plan.json",
        ],
    ),
    (
        "apply",
        &[
            "aplomb apply",
            "aplomb apply envs/dev --var region=eu-west-1 --auto-approve",
            "aplomb apply --replace 'aws_instance.web[0]'",
        ],
    ),
    ("validate", &["aplomb validate modules/network"]),
    ("graph", &["aplomb graph envs/prod | dot -Tsvg > graph.svg"]),
    ("providers", &["aplomb providers mirror /srv/providers hashicorp/random"]),
    (
        "providers mirror",
        &["aplomb providers mirror /srv/providers hashicorp/local@2.9.0 'hashicorp/aws@~>6.0'"],
    ),
    (
        "completions",
        &[
            "aplomb completions bash > ~/.local/share/bash-completion/completions/aplomb",
            "aplomb completions zsh > ~/.zfunc/_aplomb",
            "aplomb completions fish > ~/.config/fish/completions/aplomb.fish",
        ],
    ),
    ("status", &["aplomb status", "aplomb status app", "aplomb status app --json | jq -r .status"]),
    (
        "runs",
        &[
            "aplomb runs --status awaiting_approval",
            "aplomb runs app --trigger drift --since 2026-03-02 --until 2026-03-08",
        ],
    ),
    ("logs", &["aplomb logs 42", "aplomb logs 42 --follow"]),
    ("show", &["aplomb show 12", "aplomb show 12 --json | jq .plan.resource_changes"]),
    ("approve", &["aplomb approve 12", "aplomb approve 12 --wait --timeout 20m"]),
    ("reject", &["aplomb reject 12"]),
    ("reopen", &["aplomb reopen 12"]),
    ("cancel", &["aplomb cancel 12"]),
    (
        "resolve",
        &[
            "aplomb resolve app aws_instance.web --id i-0abc123",
            "aplomb resolve app aws_instance.web --retry",
        ],
    ),
    (
        "drift",
        &[
            "aplomb drift",
            "aplomb drift 'prod-*' --label team=payments",
            "aplomb drift app --all --json",
        ],
    ),
    ("keep", &["aplomb keep app", "aplomb keep app aws_sqs_queue.jobs --patch | git apply"]),
    (
        "unmanaged",
        &[
            "aplomb unmanaged",
            "aplomb unmanaged network --refresh",
            "aplomb unmanaged network --acknowledge sg-0abc",
        ],
    ),
    (
        "import",
        &["aplomb import network sg-0abc", "aplomb import network sg-0abc --patch | git apply"],
    ),
    (
        "find",
        &["aplomb find sg-0abc", "aplomb find aws_sqs_queue", "aplomb find hashicorp/aws 6.2"],
    ),
    ("outputs", &["aplomb outputs app", "aplomb outputs app --json | jq from_entries"]),
    (
        "reconcile",
        &[
            "aplomb reconcile app",
            "git push && aplomb reconcile app --wait --timeout 20m",
            "aplomb reconcile app --replace 'aws_instance.web[0]' --wait",
            "aplomb reconcile app --destroy",
        ],
    ),
    (
        "pause",
        &[
            "aplomb pause app --for 2h --reason 'failing over by hand'",
            "aplomb pause --label env=prod",
        ],
    ),
    ("login", &["APLOMB_URL=https://aplomb.example.com aplomb login"]),
    ("logout", &["aplomb logout"]),
    ("resume", &["aplomb resume app", "aplomb resume 'prod-*'"]),
    (
        "migrate",
        &[
            "aplomb migrate network",
            "aplomb migrate 'dev-*' --dry-run",
            "aplomb migrate network --undo",
        ],
    ),
    ("rename", &["aplomb rename network prod-network"]),
    ("state", &["aplomb state list app", "aplomb state pull app > state.json"]),
    (
        "state push",
        &["aplomb state push app state.json", "tofu state pull | aplomb state push app"],
    ),
    ("state pull", &["aplomb state pull app > state.json", "aplomb state pull app --serial 41"]),
    ("state list", &["aplomb state list app", "aplomb state list app module.database"]),
    ("state history", &["aplomb state history app --limit 10"]),
    ("state rm", &["aplomb state rm app aws_s3_bucket.logs --dry-run"]),
    ("state mv", &["aplomb state mv app aws_instance.web module.web.aws_instance.this"]),
    ("state rollback", &["aplomb state rollback app 41"]),
    ("unlock", &["aplomb unlock app"]),
    ("token", &["aplomb token create ci --role operator", "aplomb token list"]),
    ("token create", &["aplomb token create ci --role operator --stack 'prod-*' --expires-in 90d"]),
    ("token list", &["aplomb token list"]),
    ("token revoke", &["aplomb token revoke ci"]),
    ("audit", &["aplomb audit", "aplomb audit app --action state --actor ci"]),
];

#[derive(Args)]
pub struct Completions {
    /// The shell that is to read them
    shell: Shell,
}

pub fn completions(Completions { shell }: &Completions) -> Result<ExitCode, Diagnostics> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut super::command(), "aplomb", &mut script);
    console::print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}

/// `path` names `command`, and is empty for the program itself.
pub fn with_examples(command: Command, path: &str) -> Command {
    let lines: String = examples(path).iter().map(|line| format!("\n  {line}")).collect();
    let before = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
    let heading = BOLD.underline();
    let command = command.after_help(format!("{before}{heading}Examples:{heading:#}{lines}"));
    command.mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        with_examples(inner, path.trim_start())
    })
}

fn examples(path: &str) -> &'static [&'static str] {
    EXAMPLES.iter().find(|(name, _)| *name == path).map_or(&[], |(_, lines)| lines)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::{client, command};

    /// Each command under `outer` and itself, by its path.
    fn all(outer: &Command, path: &str) -> Vec<(String, Command)> {
        let inner = |it: &Command| all(it, format!("{path} {}", it.get_name()).trim_start());
        let own = (path.to_owned(), outer.clone());
        std::iter::once(own).chain(outer.get_subcommands().flat_map(inner)).collect()
    }

    /// What a shell would hand to `aplomb`.
    fn words(line: &str) -> Vec<&str> {
        let split = |(position, part): (usize, _)| match position % 2 {
            0 => str::split_whitespace(part).collect(),
            _ => vec![part],
        };
        let words = line.split('\'').enumerate().flat_map(split);
        words.skip_while(|it| *it != "aplomb").take_while(|it| !["|", ">"].contains(it)).collect()
    }

    #[test]
    fn each_command_explains_its_arguments_and_has_examples_that_parse() {
        let mut commands = all(&command(), "");
        commands.retain(|(_, command)| !command.is_hide_set());
        assert_eq!(commands.len(), EXAMPLES.len());
        for (path, mut own) in commands {
            assert!(!examples(&path).is_empty(), "`{path}` has no example");
            assert!(own.get_arguments().all(|it| it.get_help().is_some()), "in `{path}`");
            let help = own.render_help().to_string();
            for line in examples(&path) {
                assert!(help.contains(line) && line.contains(&format!("aplomb {path}")), "{line}");
                command().try_get_matches_from(words(line)).unwrap();
            }
        }
    }

    #[test]
    fn each_client_command_takes_json() {
        let clients = <client::Command as clap::Subcommand>::augment_subcommands(Command::new(""));
        for (path, _) in all(&clients, "").into_iter().skip(1) {
            let mut words = words(examples(&path)[0]);
            words.push("--json");
            command().try_get_matches_from(words).unwrap();
        }
    }
}

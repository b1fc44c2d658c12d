//! The `tofu` that applied a stack before aplomb came, in a folder of its own.

use std::process::Command;

use serde_json::Value as Json;

use crate::daemon::support::{Daemon, Process, Site, output_of};

pub struct Pipeline<'a> {
    pub site: &'a Site,
    pub stack: &'a str,
    /// The `terraform` block.
    backend: String,
    /// For both programs.
    environment: Vec<(String, String)>,
}

impl<'a> Pipeline<'a> {
    pub fn new(site: &'a Site, backend: String, environment: &[(&str, &str)]) -> Self {
        let environment =
            environment.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect();
        site.write("out/.keep", "");
        Self { site, stack: "app", backend, environment }
    }

    pub fn of(self, stack: &'a str) -> Self {
        Self { stack, ..self }
    }

    /// It keeps `out/STACK` with this content.
    pub fn file(&self, content: &str) -> String {
        format!(
            "resource \"local_file\" \"it\" {{\n filename = \"$SITE/out/{}\"\n content = {content}\n}}\n",
            self.stack
        )
    }

    /// Gives the commit.
    pub fn push(&self, resources: &str) -> String {
        self.write(resources);
        self.site.push(&[(self.stack, &(self.backend.clone() + resources))])
    }

    /// Only for `tofu`.
    pub fn write(&self, resources: &str) {
        self.site
            .write(&format!("laptop/{}/main.tf", self.stack), &(self.backend.clone() + resources));
    }

    pub fn tofu(&self, arguments: &[&str]) -> Command {
        let mut command = self.site.with_providers("tofu", arguments);
        command.current_dir(self.site.path(&format!("laptop/{}", self.stack)));
        command.env("TF_CLI_ARGS", "-no-color").envs(self.environment.iter().cloned());
        command
    }

    pub fn apply(&self) {
        if !self.site.path(&format!("laptop/{}/.terraform", self.stack)).exists() {
            output_of(&mut self.tofu(&["init"]));
        }
        output_of(&mut self.tofu(&["apply", "-auto-approve", "-lock-timeout=30s"]));
    }

    #[track_caller]
    pub fn assert_plans_nothing(&self) {
        output_of(&mut self.tofu(&["plan", "-detailed-exitcode"]));
    }

    /// Under the boldest policy, with more `lines`.
    pub fn settings(&self, lines: &str) -> String {
        let pairs = Vec::from_iter(
            self.environment.iter().map(|(name, value)| format!("{name} = '{value}'")),
        );
        format!(
            "apply = 'auto'\nwritable_paths = ['out']\nenv = {{ {} }}\n{lines}",
            pairs.join(", ")
        )
    }

    pub fn serve(&self, lines: &str) -> Daemon {
        self.site.configure(&[(self.stack, &self.settings(lines))]);
        self.site.serve()
    }

    /// The result and the reason that `aplomb migrate` gives.
    pub fn migrate(&self, daemon: &Daemon, flags: &[&str]) -> (String, String) {
        let mut command = Process::start(
            daemon.client(self.site, &["migrate", self.stack, "--json"]).args(flags),
        );
        let status = command.wait();
        let rows: Json = serde_json::from_str(&command.stdout())
            .unwrap_or_else(|_| panic!("{}", command.stderr()));
        let [result, reason] =
            ["result", "reason"].map(|name| rows[0][name].as_str().unwrap_or_default().to_owned());
        assert_eq!(status, Some(i32::from(!reason.is_empty())));
        (result, reason)
    }

    pub fn content(&self) -> String {
        self.site.read(&format!("out/{}", self.stack))
    }

    /// The stack's status after a check, and the codes of its conditions.
    pub fn check(&self, daemon: &Daemon) -> String {
        let stack = daemon.check(self.stack);
        println!("{}", stack["reason"]);
        let codes = stack["conditions"].as_array().unwrap().iter().map(|it| &it["code"]);
        Vec::from_iter([&stack["status"]].into_iter().chain(codes).map(|it| it.as_str().unwrap()))
            .join(" ")
    }
}

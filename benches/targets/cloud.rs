//! moto on loopback, with the AWS workload applied to it.

use std::cell::OnceCell;

use ureq::Agent;

use crate::lab::{Lab, settle};
use crate::meter::Cost;
use crate::support::{Daemon, Process, eventually, free_ports};
use crate::workloads::AWS;

pub struct Cloud {
    _moto: Process,
    environment: Vec<(&'static str, String)>,
    /// Has the module and its state in [`Cloud::FOLDER`].
    pub lab: Lab,
    tofu_plans: OnceCell<Vec<Cost>>,
}

impl Cloud {
    pub const FOLDER: &str = "network";

    pub fn start() -> Self {
        let [port] = free_ports().map(|port| port.to_string());
        let url = format!("http://127.0.0.1:{port}");
        let environment = vec![
            ("AWS_ENDPOINT_URL", url.clone()),
            ("AWS_ACCESS_KEY_ID", "test".into()),
            ("AWS_SECRET_ACCESS_KEY", "test".into()),
            ("AWS_MAX_ATTEMPTS", "2".into()),
        ];
        let lab = Lab::with(&environment);
        let moto =
            Process::start(lab.command("moto_server").args(["-H", "127.0.0.1", "-p", &port]));
        let agent: Agent = Agent::config_builder().proxy(None).build().into();
        eventually(|| agent.get(format!("{url}/moto-api/")).call().map(drop), Result::is_ok)
            .unwrap();
        lab.apply(Self::FOLDER, AWS);
        Self { _moto: moto, environment, lab, tofu_plans: OnceCell::new() }
    }

    /// Measured once, for all rows that compare with them.
    pub fn tofu_plans(&self, count: usize) -> &[Cost] {
        self.tofu_plans.get_or_init(|| self.lab.tofu_plans(Self::FOLDER, count))
    }

    pub fn url(&self) -> &str {
        &self.environment[0].1
    }

    pub fn new_lab(&self) -> Lab {
        Lab::with(&self.environment)
    }

    /// A daemon whose stacks all watch the same objects, once it has taken their state.
    pub fn serve(&self, lab: &Lab, stacks: usize, settings: &str) -> Daemon {
        // With a backend that aplomb cannot read, a stack is not planned until its state has come.
        let module = format!("{AWS}\nterraform {{\n  backend \"consul\" {{}}\n}}\n");
        let repository = lab.repository("aws", stacks, &module);
        let daemon = lab.serve(&format!("{repository}apply = 'never'\n{settings}"));
        let state = self.lab.read(&format!("{}/terraform.tfstate", Self::FOLDER));
        for stack in settle(&daemon, stacks, "blocked") {
            let answer = daemon.call_with("POST", &format!("/stacks/{stack}/state"), &state);
            assert_eq!(answer.status, 200, "{}", answer.text);
        }
        daemon
    }
}

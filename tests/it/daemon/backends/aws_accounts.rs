//! A destroy through a role in another account, whose ARN comes from a data source.

use serde_json::{Value as Json, json};

use super::moto::{Moto, OWN_KEY};
use super::{Managed, STACK};
use crate::daemon::support::{Site, output_of};

const ROLE: &str = "arn:aws:iam::222222222222:role/deploy";
const NAME: &str = "/app/shared";
const MODULE: &str = r#"
    provider "aws" {
      region                  = "eu-west-1"
      skip_metadata_api_check = true
    }
    data "aws_ssm_parameter" "role" { name = "/deploy/role" }
    provider "aws" {
      alias                   = "other"
      region                  = "eu-west-1"
      skip_metadata_api_check = true
      assume_role { role_arn = data.aws_ssm_parameter.role.value }
    }
    resource "aws_ssm_parameter" "managed" {
      provider = aws.other
      name     = "/app/shared"
      type     = "String"
      value    = "managed"
    }
"#;

/// The caller's own account has an unmanaged parameter with the name of the managed one.
struct Accounts {
    moto: Moto,
    other_key: String,
}

impl Accounts {
    fn new(site: &Site) -> Self {
        let moto = Moto::start(site);
        for (name, value) in [("/deploy/role", ROLE), (NAME, "unmanaged")] {
            let parameter = json!({ "Name": name, "Value": value, "Type": "String" });
            moto.ssm(OWN_KEY, "PutParameter", &parameter);
        }
        Self { other_key: moto.key_of_role(ROLE), moto }
    }

    /// The parameter's value in each account, or null.
    fn values(&self) -> Json {
        let value = |key: &str| {
            let found = self.moto.ssm(key, "GetParameters", &json!({ "Names": [NAME] }));
            found["Parameters"][0]["Value"].clone()
        };
        json!({ "own": value(OWN_KEY), "other": value(&self.other_key) })
    }

    #[track_caller]
    fn lose_only_the_managed_parameter(&self, destroy: impl FnOnce()) {
        assert_eq!(self.values(), json!({ "own": "unmanaged", "other": "managed" }));
        destroy();
        assert_eq!(self.values(), json!({ "own": "unmanaged", "other": null }));
    }
}

#[test]
fn a_one_shot_destroy_deletes_in_the_account_of_the_role() {
    let site = Site::new();
    let accounts = Accounts::new(&site);
    site.write("module/main.tf", MODULE);
    let apply = |flags: &[&str]| {
        let mut command = site.aplomb(&["apply", "--auto-approve"]);
        command.args(flags).current_dir(site.path("module")).envs(accounts.moto.environment());
        output_of(&mut command);
    };
    apply(&[]);
    accounts.lose_only_the_managed_parameter(|| apply(&["--destroy"]));
}

#[test]
fn a_requested_destroy_deletes_in_the_account_of_the_role() {
    let site = Site::new();
    let accounts = Accounts::new(&site);
    let Managed(daemon) = Managed::start(&site, MODULE, &accounts.moto.settings());
    accounts.lose_only_the_managed_parameter(|| {
        let asked = daemon.client(&site, &["reconcile", STACK, "--destroy", "--wait"]).output();
        let run = daemon.last_run(STACK);
        assert_eq!(run["status"], "awaiting_approval", "{asked:?}");
        output_of(&mut daemon.client(&site, &["approve", &run["id"].to_string(), "--wait"]));
    });
    assert_eq!(daemon.get(&format!("/stacks/{STACK}"))["resources"], 0);
}

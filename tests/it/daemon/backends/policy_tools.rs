//! The manual's lines for `policy_command`, against Conftest and Checkov.

use super::moto::Moto;
use crate::daemon::support::{Site, assert_mentions};

const RULES: &str = r#"package main

deny contains message if {
    region := input.configuration.provider_config.aws.expressions.region.constant_value
    region != "eu-west-1"
    message := sprintf("the region %s is not allowed", [region])
}

deny contains "a provisioner runs curl" if {
    some resource in input.configuration.root_module.resources
    some provisioner in resource.provisioners
    contains(provisioner.expressions.command.constant_value, "curl")
}
"#;

const PROVISIONED: &str = r#"resource "terraform_data" "a" {
    provisioner "local-exec" { command = "echo curl" }
}"#;

const MUTABLE_TAGS: &str = r#"
    resource "aws_ecr_repository" "app" {
      name                 = "app"
      image_tag_mutability = "MUTABLE"
    }
"#;

fn rule(region: &str) -> String {
    format!(
        r#"provider "aws" {{
             region                  = "{region}"
             skip_metadata_api_check = true
           }}
           resource "aws_security_group_rule" "ssh" {{
             description       = "SSH"
             security_group_id = "sg-1"
             type              = "ingress"
             protocol          = "tcp"
             from_port         = 22
             to_port           = 22
             cidr_blocks       = ["10.0.0.0/8"]
           }}"#
    )
}

#[test]
fn conftest_and_checkov_deny_hold_and_pass_as_the_manual_says() {
    let manual = include_str!("../../../../docs/guards.md").lines();
    let lines = Vec::from_iter(manual.filter(|line| line.starts_with("policy_command = ")));
    let [denies, holds, checkov] = lines[..] else { panic!("{lines:?}") };
    let (good, abroad) = (rule("eu-west-1"), rule("us-east-1"));
    let mutable = good.clone() + MUTABLE_TAGS;
    // A plan that passes goes on to `manual`, so nothing is applied.
    let cases = [
        ("region", denies, abroad.as_str(), "blocked", "the region us-east-1 is not allowed"),
        ("command", holds, PROVISIONED, "awaiting_approval", "a provisioner runs curl"),
        ("conforms", denies, &good, "awaiting_approval", "`apply` is `manual`"),
        ("mutable", checkov, &mutable, "blocked", "CKV_AWS_51"),
        ("passes", checkov, &good, "awaiting_approval", "`apply` is `manual`"),
    ];
    let site = Site::new();
    let moto = Moto::start(&site);
    site.write("policy/main.rego", RULES);
    let tables =
        cases.map(|(_, line, ..)| format!("apply = 'manual'\n{line}\n{}", moto.settings()));
    site.configure(&Vec::from_iter(cases.iter().zip(&tables).map(|(case, it)| (case.0, &**it))));
    let commit = site.push(&cases.map(|(name, _, module, ..)| (name, module)));
    // Checkov would otherwise ask a registry for its newest version.
    let daemon = site.start(site.aplomb(&["serve"]).env("CKV_SKIP_PACKAGE_UPDATE_CHECK", "true"));
    for (name, _, _, status, reason) in cases {
        assert_mentions(daemon.reaches(name, &commit, status)["reason"].clone(), reason);
    }
}

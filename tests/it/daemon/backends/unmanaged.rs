//! Objects that were made by hand in moto, and changes that no plan would undo.

use serde_json::{Value as Json, json};

use super::moto::Moto;
use super::{Managed, STACK};
use crate::daemon::support::{Receiver, Site, assert_mentions, eventually, output_of};
use crate::manual::guide::{blocks, client_shell};

/// Each rule is managed in another way.
const MODULE: &str = r#"
provider "aws" {
  region                  = "eu-west-1"
  skip_metadata_api_check = true
}
resource "aws_vpc" "main" {
  cidr_block = "10.0.0.0/16"
}
resource "aws_security_group" "web" {
  name   = "web"
  vpc_id = aws_vpc.main.id
}
resource "aws_vpc_security_group_ingress_rule" "https" {
  security_group_id = aws_security_group.web.id
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
  cidr_ipv4         = "10.0.0.0/8"
}
resource "aws_security_group_rule" "http" {
  security_group_id = aws_security_group.web.id
  type              = "ingress"
  protocol          = "tcp"
  from_port         = 80
  to_port           = 80
  cidr_blocks       = ["10.0.0.0/8", "192.168.0.0/16"]
}
resource "aws_security_group" "inline" {
  name   = "inline"
  vpc_id = aws_vpc.main.id

  ingress {
    protocol    = "tcp"
    from_port   = 5432
    to_port     = 5432
    cidr_blocks = ["10.0.0.0/8"]
  }
}
"#;

fn ec2(moto: &Moto, form: &str, tag: &str) -> String {
    let answer = moto.query("ec2", &format!("Version=2016-11-15&Action={form}"));
    answer.split_once(&format!("<{tag}>")).unwrap().1.split('<').next().unwrap().to_owned()
}

fn id_of(Managed(daemon): &Managed, address: &str) -> String {
    daemon.get(&format!("/search?q={address}"))["objects"][0]["id"].as_str().unwrap().to_owned()
}

fn create_group(moto: &Moto, vpc: &str, name: &str) -> String {
    let form = format!("CreateSecurityGroup&GroupName={name}&GroupDescription=By+hand&VpcId={vpc}");
    ec2(moto, &form, "groupId")
}

/// Gives the id of the rule.
fn open_ssh(moto: &Moto, group: &str) -> String {
    let rule = ["IpProtocol=tcp", "FromPort=22", "ToPort=22", "IpRanges.1.CidrIp=0.0.0.0/0"];
    let rule = rule.map(|field| format!("&IpPermissions.1.{field}")).concat();
    ec2(
        moto,
        &format!("AuthorizeSecurityGroupIngress&GroupId={group}{rule}"),
        "securityGroupRuleId",
    )
}

fn merge(site: &Site, proposal: &Json) -> String {
    site.git(&["pull", "../origin.git", proposal["branch"].as_str().unwrap()]);
    site.git(&["push", "../origin.git", "main"]);
    site.git(&["rev-parse", "HEAD"])
}

#[test]
fn a_group_and_a_rule_that_were_made_by_hand_are_reported_and_only_imported() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let moto = Moto::start(&site);
    let settings = format!(
        "{}\ndiscover = ['aws_security_group', 'aws_vpc_security_group_ingress_rule', 'aws_security_group_rule']
         ignore_unmanaged = ['aws_security_group.default*']
         [notifications.hook]\nkind = 'webhook'\nurl = '{}'\nsecret = 'signing'",
        moto.settings(),
        receiver.url("/hook")
    );
    let managed = Managed::start(&site, MODULE, &settings);
    let daemon = &managed.0;
    let discover = || daemon.call_with("POST", "/stacks/app/discover", "{}").json();
    let first = discover();
    assert_eq!(
        (&first["items"], &first["unlisted"][0]["type"]),
        (&json!([]), &json!("aws_security_group_rule")),
        "{first:#}"
    );

    let vpc = id_of(&managed, "aws_vpc.main");
    let (group, expected, rule) = (
        create_group(&moto, &vpc, "debug"),
        create_group(&moto, &vpc, "expected"),
        open_ssh(&moto, &id_of(&managed, "aws_security_group.web")),
    );
    let ids = |list: Json| {
        std::collections::BTreeSet::from_iter(
            list["items"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["id"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(ids(discover()), [group.clone(), expected.clone(), rule.clone()].into());
    let listed =
        output_of(&mut daemon.client(&site, &["unmanaged", STACK, "--acknowledge", &expected]));
    assert!(listed.contains(&group) && !listed.contains(&expected), "{listed}");
    assert_eq!(daemon.metric("aplomb_unmanaged_objects", &[("stack", STACK)]), 2.0);

    // No plan would close that port, so it is a notice and no drift.
    managed.check();
    let notices = daemon.items("/drift?unplanned=true");
    assert_eq!(
        (notices.len(), &notices[0]["kind"], &notices[0]["attributes"][0]["path"]),
        (1, &json!("unplanned"), &json!("ingress"))
    );
    let events =
        || Vec::from_iter(receiver.posts("/hook").iter().map(|it| it.json()["event"].take()));
    eventually(events, |all| {
        all.len() == 2
            && ["unmanaged_found", "unplanned_change"].iter().all(|it| all.contains(&json!(it)))
    });

    let answer = daemon.call_with(
        "POST",
        "/stacks/app/import",
        &json!({ "ids": [group, rule] }).to_string(),
    );
    assert_eq!((answer.status, &answer.json()["refused"]), (200, &json!([])), "{}", answer.text);
    daemon.reaches(STACK, &merge(&site, &answer.json()), "in_sync");
    let summary =
        json!({ "add": 0, "change": 0, "destroy": 0, "forget": 0, "import": 2, "move": 0 });
    assert_eq!(daemon.last_run(STACK)["summary"], summary);
    assert_eq!(
        (daemon.items("/unmanaged"), daemon.items("/drift?unplanned=true")),
        (vec![], vec![])
    );
    managed.check();
}

#[test]
fn a_port_that_was_opened_by_hand_is_kept_as_one_more_block() {
    let site = Site::new();
    let moto = Moto::start(&site);
    let settings = format!(
        "{}\ndrift = 'report'\ndiscover = ['aws_vpc_security_group_ingress_rule']",
        moto.settings()
    );
    let managed = Managed::start(&site, MODULE, &settings);
    let rule = open_ssh(&moto, &id_of(&managed, "aws_security_group.inline"));
    managed.0.call_with("POST", "/stacks/app/discover", "{}");
    let import =
        managed.0.call_with("POST", "/stacks/app/import", &json!({ "ids": [rule] }).to_string());
    assert_mentions(import.text, "it belongs to aws_security_group.inline");

    // Its correction sets a tag to null, in the plans with and without the patch.
    let vpc = id_of(&managed, "aws_vpc.main");
    moto.query(
        "ec2",
        &format!(
            "Version=2016-11-15&Action=CreateTags&ResourceId.1={vpc}&Tag.1.Key=x&Tag.1.Value=y"
        ),
    );
    let only = json!({ "addresses": ["aws_security_group.inline"], "patch": true }).to_string();
    let answer = managed.0.call_with("POST", "/stacks/app/keep", &only);
    assert_eq!(answer.status, 200, "{}", answer.text);

    let answer = managed.0.call_with("POST", "/stacks/app/keep", "{}");
    assert_eq!((answer.status, &answer.json()["refused"]), (200, &json!([])), "{}", answer.text);
    assert_mentions(
        answer.json()["patch"].take(),
        "+  ingress {\n+    cidr_blocks = [\"0.0.0.0/0\"]\n+    from_port   = 22\n",
    );
    managed.0.reaches(STACK, &merge(&site, &answer.json()), "in_sync");
    // Whether a check shows the drift before the merge is a matter of timing.
    let mut history = managed.0.history(STACK);
    history.retain(|run| run != "drift planned");
    assert_eq!(history, ["commit applied", "commit no_changes"]);
}

#[test]
fn the_guide_to_importing_works() {
    let [list, import] = blocks("import", "sh");
    let [settings] = blocks("import", "toml");
    let site = Site::new();
    let moto = Moto::start(&site);
    let managed = Managed::start(&site, MODULE, &format!("{}\n{settings}", moto.settings()));
    let vpc = id_of(&managed, "aws_vpc.main");
    let [group, expected] = ["debug", "expected"].map(|name| create_group(&moto, &vpc, name));
    let run = |script: &str| {
        let mut shell = client_shell(&site, &managed.0, "", script);
        output_of(shell.envs([("ID", &group), ("EXPECTED_ID", &expected)]))
    };
    assert_mentions(run(&list), &group);
    assert_mentions(run(&import), "+import {");
    assert_eq!(site.git(&["ls-remote", "--heads", "../origin.git"]).lines().count(), 2);
}

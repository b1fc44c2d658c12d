//! Another account's key, and deleted objects, with the aws provider against moto.

use serde_json::json;

use super::moto::{Moto, OWN_KEY};
use super::{Managed, STACK};
use crate::daemon::evidence::waits_for;
use crate::daemon::support::{Site, assert_mentions};

const MODULE: &str = r#"
    provider "aws" {
      region                  = "eu-west-1"
      skip_metadata_api_check = true
    }
    resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
    resource "aws_security_group" "web" {
      name   = "web"
      vpc_id = aws_vpc.main.id
    }
    resource "aws_security_group_rule" "https" {
      security_group_id = aws_security_group.web.id
      type              = "ingress"
      from_port         = 443
      to_port           = 443
      protocol          = "tcp"
      cidr_blocks       = ["10.0.0.0/8"]
    }
    resource "aws_dynamodb_table" "orders" {
      name         = "orders"
      billing_mode = "PAY_PER_REQUEST"
      hash_key     = "id"
      attribute {
        name = "id"
        type = "S"
      }
    }
    output "group" { value = aws_security_group.web.id }
"#;

#[test]
fn another_key_creates_nothing_and_of_two_deletions_only_the_rule_comes_back() {
    let site = Site::new();
    let moto = Moto::start(&site);
    site.write("key", OWN_KEY);
    let settings = moto.settings().replace(&format!("ID = '{OWN_KEY}'"), "ID = { file = 'key' }");
    let managed = Managed::start(&site, MODULE, &format!("{settings}\napply = 'auto'"));
    let (daemon, other_key) =
        (&managed.0, moto.key_of_role("arn:aws:iam::222222222222:role/other"));
    let state = daemon.get("/stacks/app/state");
    let tables = |key| {
        moto.call(key, "dynamodb", "DynamoDB_20120810.ListTables", &json!({}))["TableNames"].take()
    };

    site.write("key", &other_key);
    daemon.check(STACK);
    assert_mentions(waits_for(daemon, "credentials_changed"), "4 of its 4 objects");
    assert_eq!((tables(&other_key), daemon.get("/stacks/app/state")), (json!([]), state.clone()));
    site.write("key", OWN_KEY);
    managed.check();

    site.configure(&[(STACK, &settings)]);
    crate::daemon::support::eventually(
        || daemon.get("/stacks/app"),
        |it| it["settings"]["apply"] == "safe",
    );
    let group = state["outputs"]["group"]["value"].as_str().unwrap();
    let ec2 = |form: &str| moto.query("ec2", &format!("Version=2016-11-15&{form}"));
    let rule = ["IpProtocol=tcp", "FromPort=443", "ToPort=443", "IpRanges.1.CidrIp=10.0.0.0/8"];
    let rule = rule.map(|field| format!("&IpPermissions.1.{field}")).concat();
    ec2(&format!("Action=RevokeSecurityGroupIngress&GroupId={group}{rule}"));
    moto.call(
        OWN_KEY,
        "dynamodb",
        "DynamoDB_20120810.DeleteTable",
        &json!({ "TableName": "orders" }),
    );
    daemon.check(STACK);
    assert_mentions(waits_for(daemon, "recreates"), "aws_dynamodb_table.orders was deleted");
    assert_mentions(
        ec2(&format!("Action=DescribeSecurityGroups&GroupId.1={group}")),
        "<fromPort>443</fromPort>",
    );
    assert_eq!(tables(OWN_KEY), json!([]));
}

//! The aws provider, against moto.

use serde_json::{Value as Json, json};

use super::Managed;
use super::moto::{Moto, OWN_KEY};
use crate::daemon::support::Site;

const MODULE: &str = r#"
    provider "aws" {
      region                  = "eu-west-1"
      skip_metadata_api_check = true
      default_tags {
        tags = { Team = "core", At = plantimestamp() }
      }
    }
    resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
    resource "aws_security_group" "web" {
      name   = "web"
      vpc_id = aws_vpc.main.id
      ingress {
        from_port   = 443
        to_port     = 443
        protocol    = "tcp"
        cidr_blocks = ["10.0.0.0/8"]
      }
    }
    resource "aws_ssm_parameter" "edited" {
      name  = "/app/edited"
      type  = "String"
      value = "as declared"
      tags  = { Owner = "us" }
    }
    resource "aws_ssm_parameter" "group" {
      name  = "/app/group"
      type  = "String"
      value = aws_security_group.web.id
    }
"#;

#[test]
fn an_opened_port_an_edited_parameter_and_a_deleted_one_are_put_back() {
    let site = Site::new();
    let moto = Moto::start(&site);
    let ssm = |action: &str, body: Json| moto.ssm(OWN_KEY, action, &body);
    let parameter =
        |name| ssm("GetParameter", json!({ "Name": name }))["Parameter"]["Value"].take();
    let ec2 = |form: String| moto.query("ec2", &format!("Version=2016-11-15&{form}"));
    let settings = format!(
        "{}\nrecreate = ['aws_ssm_parameter.*']\nignore_drift = ['*.*.tags.Owner', '*.*.tags.Team', '*.*.tags[\"scan:*\"]']",
        moto.settings()
    );
    let managed = Managed::start(&site, MODULE, &settings);

    let tagged = json!({ "ResourceType": "Parameter", "ResourceId": "/app/edited" });
    let retag = |action, field: &str, value| {
        let mut body = tagged.clone();
        body[field] = value;
        ssm(action, body)
    };
    let tags = || {
        let list = ssm("ListTagsForResource", tagged.clone())["TagList"].take();
        let pair = |tag: &Json| (tag["Key"].as_str().unwrap().to_owned(), tag["Value"].clone());
        list.as_array().unwrap().iter().map(pair).collect::<Json>()
    };
    let at = tags()["At"].take();
    assert!(at.is_string());
    let by_hand =
        json!([{ "Key": "Owner", "Value": "them" }, { "Key": "scan:ok", "Value": "yes" }]);
    retag("AddTagsToResource", "Tags", by_hand);
    retag("RemoveTagsFromResource", "TagKeys", json!(["Team"]));
    managed.check();
    assert_eq!(managed.0.history(super::STACK), ["commit applied"]);

    let group = parameter("/app/group").as_str().unwrap().to_owned();
    let open_ports = || {
        let text = ec2(format!("Action=DescribeSecurityGroups&GroupId.1={group}"));
        [22, 443].map(|port| text.contains(&format!("<fromPort>{port}</fromPort>")))
    };
    let rule = ["IpProtocol=tcp", "FromPort=22", "ToPort=22", "IpRanges.1.CidrIp=0.0.0.0/0"];
    let rule = rule.map(|field| format!("&IpPermissions.1.{field}")).concat();
    ec2(format!("Action=AuthorizeSecurityGroupIngress&GroupId={group}{rule}"));
    ssm("PutParameter", json!({ "Name": "/app/edited", "Value": "by hand", "Overwrite": true }));
    ssm("DeleteParameter", json!({ "Name": "/app/group" }));
    assert_eq!(open_ports(), [true, true]);

    let records = managed.corrects(&[
        "aws_security_group.web",
        "aws_ssm_parameter.edited",
        "aws_ssm_parameter.group",
    ]);
    assert_eq!(open_ports(), [false, true]);
    assert_eq!(["/app/edited", "/app/group"].map(parameter), ["as declared", group.as_str()]);
    assert_eq!(tags(), json!({ "At": at, "Owner": "them", "scan:ok": "yes" }));
    assert!(records[0]["attributes"].to_string().contains("0.0.0.0/0"), "{:#}", records[0]);
}

//! The AWS provider's ways to log in, from within the sandbox.

use serde_json::json;

use super::moto::{Moto, OWN_KEY};
use super::{Managed, STACK};
use crate::daemon::support::Site;

const ROLE: &str = "arn:aws:iam::333333333333:role/web";

#[test]
fn a_profile_a_credential_process_and_a_web_identity_file_each_reach_their_account() {
    let site = Site::new();
    let moto = Moto::start(&site);
    let other_key = moto.key_of_role("arn:aws:iam::222222222222:role/deploy");
    let login = json!({ "Version": 1, "AccessKeyId": other_key, "SecretAccessKey": "test" });
    site.write(".aws/login.json", &login.to_string());
    site.write(
        ".aws/config",
        "[profile process]\ncredential_process = cat $SITE/.aws/login.json\n",
    );
    let credentials =
        format!("[plain]\naws_access_key_id = {OWN_KEY}\naws_secret_access_key = test\n");
    site.write(".aws/credentials", &credentials);
    site.write("tokens/web", "a-web-identity-token");

    // The provider exchanges a token before it has read `AWS_ENDPOINT_URL`.
    let (mut module, web) = (String::new(), format!("endpoints {{ sts = \"{}\" }}", moto.url));
    for (name, login) in
        [("plain", "profile = \"plain\""), ("process", "profile = \"process\""), ("web", &web)]
    {
        module += &format!(
            "provider \"aws\" {{\n alias = \"{name}\"\n region = \"eu-west-1\"\n skip_metadata_api_check = true\n {login}\n}}\n\
             data \"aws_caller_identity\" \"{name}\" {{ provider = aws.{name} }}\n\
             output \"{name}\" {{ value = data.aws_caller_identity.{name}.account_id }}\n"
        );
    }
    let settings = format!(
        "readable_paths = []\nenv = {{ AWS_ENDPOINT_URL = '{}', AWS_ROLE_ARN = '{ROLE}', \
         AWS_WEB_IDENTITY_TOKEN_FILE = '$SITE/tokens/web' }}",
        moto.url
    );
    let state = Managed::start(&site, &module, &settings).0.get(&format!("/stacks/{STACK}/state"));
    let accounts = ["plain", "process", "web"].map(|name| &state["outputs"][name]["value"]);
    assert_eq!(accounts, ["123456789012", "222222222222", "333333333333"]);
}

//! moto on loopback, and requests to it that bypass the provider.

use serde_json::Value as Json;
use ureq::typestate::WithBody;
use ureq::{Agent, RequestBuilder};

use crate::daemon::support::{Process, Site, eventually, free_ports};

/// The access key of the provider, which leads to moto's default account.
pub const OWN_KEY: &str = "test";

pub struct Moto {
    pub url: String,
    agent: Agent,
    pub process: Process,
}

impl Moto {
    pub fn start(site: &Site) -> Self {
        let [port] = free_ports();
        let arguments = ["-H", "127.0.0.1", "-p", &port.to_string()];
        let process = Process::start(site.command("moto_server").args(arguments));
        let url = format!("http://127.0.0.1:{port}");
        let agent: Agent = Agent::config_builder().proxy(None).build().into();
        eventually(|| agent.get(format!("{url}/moto-api/")).call().map(drop), Result::is_ok)
            .unwrap();
        Self { url, agent, process }
    }

    /// What points the provider here.
    pub fn environment(&self) -> [(&str, &str); 4] {
        [
            ("AWS_ENDPOINT_URL", &self.url),
            ("AWS_ACCESS_KEY_ID", OWN_KEY),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_MAX_ATTEMPTS", "2"),
        ]
    }

    /// The same as a stack's setting.
    pub fn settings(&self) -> String {
        let pairs = self.environment().map(|(name, value)| format!("{name} = '{value}'"));
        format!("env = {{ {} }}", pairs.join(", "))
    }

    pub fn ssm(&self, key: &str, action: &str, body: &Json) -> Json {
        self.call(key, "ssm", &format!("AmazonSSM.{action}"), body)
    }

    /// With the bucket `states`, and the table `locks`.
    pub fn for_states(site: &Site) -> Self {
        let moto = Self::start(site);
        moto.agent.put(format!("{}/states", moto.url)).send_empty().unwrap();
        let table = serde_json::json!({
            "TableName": "locks",
            "BillingMode": "PAY_PER_REQUEST",
            "KeySchema": [{ "AttributeName": "LockID", "KeyType": "HASH" }],
            "AttributeDefinitions": [{ "AttributeName": "LockID", "AttributeType": "S" }],
        });
        moto.call(OWN_KEY, "dynamodb", "DynamoDB_20120810.CreateTable", &table);
        moto
    }

    /// An access key that leads to the account of the role.
    pub fn key_of_role(&self, role: &str) -> String {
        let answer = self.query(
            "sts",
            &format!("Version=2011-06-15&Action=AssumeRole&RoleSessionName=test&RoleArn={role}"),
        );
        let key = answer.split_once("<AccessKeyId>").and_then(|(_, rest)| rest.split_once('<'));
        key.unwrap().0.to_owned()
    }

    /// For a service that takes JSON.
    pub fn call(&self, key: &str, service: &str, target: &str, body: &Json) -> Json {
        let request = self
            .post(key, service)
            .header("X-Amz-Target", target)
            .content_type("application/x-amz-json-1.1");
        request.send(body.to_string()).unwrap().body_mut().read_json().unwrap()
    }

    /// For a service that takes a form and answers in XML.
    pub fn query(&self, service: &str, form: &str) -> String {
        let request = self.post(OWN_KEY, service).content_type("application/x-www-form-urlencoded");
        request.send(form).unwrap().body_mut().read_to_string().unwrap()
    }

    /// moto checks no signature, but takes the account, the region and the service from it.
    fn post(&self, key: &str, service: &str) -> RequestBuilder<WithBody> {
        let scope = format!("{key}/20240101/eu-west-1/{service}/aws4_request");
        let signature =
            format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        self.agent.post(&self.url).header("Authorization", signature)
    }
}

//! The table in which the `s3` backend may keep its lock, and the digest of its state.

use serde_json::{Value as Json, json};
use url::Url;

use super::arguments::Arguments;
use super::aws::Aws;
use super::transport::{Response, error_code, succeeded};
use super::{BackendError, LockInfo, Result};
use crate::lang::functions::hex;

pub const ARGUMENTS: &str = "dynamodb_table endpoints.dynamodb dynamodb_endpoint";
const ENDPOINT: &str = "endpoints.dynamodb dynamodb_endpoint AWS_ENDPOINT_URL_DYNAMODB AWS_DYNAMODB_ENDPOINT AWS_ENDPOINT_URL";

pub struct LockTable {
    url: Url,
    name: String,
    /// `BUCKET/KEY`.
    item: String,
}

impl LockTable {
    pub fn new(arguments: Arguments, aws: &Aws, item: String) -> Result<Option<Self>> {
        let Some(name) = arguments.text("dynamodb_table") else { return Ok(None) };
        Ok(Some(Self { url: aws.endpoint(arguments, "dynamodb", ENDPOINT)?, name, item }))
    }

    pub fn holder(&self, aws: &Aws) -> Result<Option<LockInfo>> {
        Ok(self.info(aws)?.map(|text| LockInfo::decode(text.as_bytes())))
    }

    pub fn lock(&self, aws: &Aws, lock: &LockInfo) -> Result<Option<LockInfo>> {
        let item = json!({ "LockID": { "S": self.item }, "Info": { "S": String::from_utf8_lossy(&lock.encode()) } });
        let answer = self.call(
            aws,
            "PutItem",
            json!({ "Item": item, "ConditionExpression": "attribute_not_exists(LockID)" }),
        )?;
        if error_code(&answer).is_some_and(|it| it == "ConditionalCheckFailedException") {
            return Ok(Some(self.holder(aws)?.unwrap_or_default()));
        }
        succeeded(answer).map(|_| None)
    }

    pub fn unlock(&self, aws: &Aws, lock: &LockInfo) -> Result<()> {
        let Some(info) = self.info(aws)?.filter(|it| LockInfo::decode(it.as_bytes()).id == lock.id)
        else {
            return Ok(());
        };
        let removal = json!({
            "Key": { "LockID": { "S": self.item } },
            "ConditionExpression": "Info = :info",
            "ExpressionAttributeValues": { ":info": { "S": info } },
        });
        succeeded(self.call(aws, "DeleteItem", removal)?).map(drop)
    }

    /// OpenTofu refuses a state whose MD5 is not this.
    pub fn set_digest(&self, aws: &Aws, md5: &[u8]) -> Result<()> {
        let item =
            json!({ "LockID": { "S": format!("{}-md5", self.item) }, "Digest": { "S": hex(md5) } });
        succeeded(self.call(aws, "PutItem", json!({ "Item": item }))?).map(drop)
    }

    fn info(&self, aws: &Aws) -> Result<Option<String>> {
        let question = json!({ "Key": { "LockID": { "S": self.item } }, "ConsistentRead": true });
        let answer = succeeded(self.call(aws, "GetItem", question)?)?;
        let answer: Json = serde_json::from_slice(answer.body()).map_err(BackendError::failed)?;
        Ok(answer.get("Item").map(|item| item["Info"]["S"].as_str().unwrap_or_default().to_owned()))
    }

    fn call(&self, aws: &Aws, action: &str, mut body: Json) -> Result<Response> {
        body["TableName"] = self.name.clone().into();
        let headers = vec![
            ("content-type", "application/x-amz-json-1.0".into()),
            ("x-amz-target", format!("DynamoDB_20120810.{action}")),
        ];
        aws.send("dynamodb", "POST", &self.url, headers, body.to_string().as_bytes())
    }
}

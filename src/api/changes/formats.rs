//! From each sender's form of an event to the ids that it names, and who did what.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::report::printable;
use crate::store::Time;
use crate::store::hints::{Attribution, Hint};

const MAX_IDS: usize = 20_000;
const MAX_WORDS_BYTES: usize = 300;
/// The endings of the names under which a call to AWS names an object.
const AWS_NAMES: [&str; 9] =
    ["id", "ids", "name", "names", "arn", "arns", "url", "identifier", "resource"];
const AZURE_ACTORS: [&str; 4] = [
    "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/upn",
    "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/name",
    "name",
    "appid",
];

#[derive(Debug)]
pub enum Message {
    /// Reads, failed calls and dry runs are left out.
    Changes(Vec<Hint>),
    /// Event Grid's, with the code that it wants back.
    Validation(String),
}

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error(r#"the body is neither {{"ids": […]}} nor an event of EventBridge, Pub/Sub, Event Grid or Kubernetes"#)]
    Unknown,
    #[error("{0}")]
    Own(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error("the events name more than {MAX_IDS} ids")]
    TooMany,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Own {
    ids: Vec<String>,
    actor: Option<String>,
    call: Option<String>,
    time: Option<Timestamp>,
}

pub fn read(json: &Json) -> Result<Message, FormatError> {
    let has = |name| json.get(name).is_some();
    let mut hints = if has("ids") {
        let Own { ids, actor, call, time } = serde_path_to_error::deserialize(json)?;
        vec![hint(ids, actor.as_deref(), call.as_deref(), time)]
    } else if json["kind"] == "EventList" {
        items(&json["items"]).filter_map(kubernetes).collect()
    } else if has("detail-type") {
        Vec::from_iter(cloud_trail(&json["detail"]))
    } else if has("message") && has("subscription") {
        // Pub/Sub would send a refused message again for days.
        let entry = json["message"]["data"]
            .as_str()
            .and_then(|it| serde_json::from_slice(&BASE64_STANDARD.decode(it).ok()?).ok());
        Vec::from_iter(entry.as_ref().and_then(google))
    } else if has("protoPayload") {
        Vec::from_iter(google(json))
    } else if json[0]["eventType"] == "Microsoft.EventGrid.SubscriptionValidationEvent" {
        return Ok(Message::Validation(
            json[0]["data"]["validationCode"].as_str().ok_or(FormatError::Unknown)?.into(),
        ));
    } else if json[0].get("eventType").is_some() {
        items(json).filter_map(azure).collect()
    } else {
        return Err(FormatError::Unknown);
    };
    hints.retain(|it| !it.ids.is_empty());
    if hints.iter().map(|it| it.ids.len()).sum::<usize>() > MAX_IDS {
        return Err(FormatError::TooMany);
    }
    Ok(Message::Changes(hints))
}

fn kubernetes(event: &Json) -> Option<Hint> {
    let (object, verb) = (&event["objectRef"], event["verb"].as_str()?);
    let is_change = matches!(verb, "create" | "update" | "patch" | "delete")
        && event["stage"] == "ResponseComplete"
        && event["responseStatus"]["code"].as_u64().is_none_or(|code| code < 300)
        && object["subresource"] != "status"
        && !event["requestURI"].as_str().is_some_and(|it| it.contains("dryRun="));
    let name = object["name"].as_str().filter(|_| is_change)?;
    // A namespace counts as its own namespace.
    let outer = object["namespace"]
        .as_str()
        .filter(|it| !it.is_empty() && object["resource"] != "namespaces");
    let id = outer.map_or(name.into(), |outer| format!("{outer}/{name}"));
    let call = format!("{verb} {}", object["resource"].as_str().unwrap_or_default());
    Some(hint(
        vec![id],
        event["user"]["username"].as_str(),
        Some(&call),
        time(&event["requestReceivedTimestamp"]),
    ))
}

fn cloud_trail(detail: &Json) -> Option<Hint> {
    let call = detail["eventName"]
        .as_str()
        .filter(|_| detail["readOnly"] != true && detail["errorCode"].is_null())?;
    let mut ids = Vec::new();
    ["requestParameters", "resources"]
        .into_iter()
        .for_each(|name| aws_names("", &detail[name], &mut ids));
    let actor = ["arn", "userName", "invokedBy", "principalId"]
        .into_iter()
        .find_map(|it| detail["userIdentity"][it].as_str());
    Some(hint(ids, actor, Some(call), time(&detail["eventTime"])))
}

fn aws_names(key: &str, json: &Json, found: &mut Vec<String>) {
    match json {
        Json::String(text) if AWS_NAMES.iter().any(|it| key.ends_with(it)) => {
            found.push(text.clone())
        }
        Json::Array(items) => items.iter().for_each(|it| aws_names(key, it, found)),
        Json::Object(fields) => {
            // A rule names the group that it admits, which has not changed.
            let own = fields
                .iter()
                .filter(|(name, _)| !matches!(name.as_str(), "ipPermissions" | "accountId"));
            own.for_each(|(name, it)| aws_names(&name.to_lowercase(), it, found));
        }
        _ => {}
    }
}

fn google(entry: &Json) -> Option<Hint> {
    let call = &entry["protoPayload"];
    let name = call["resourceName"]
        .as_str()
        .filter(|_| call["status"]["code"].as_u64().unwrap_or(0) == 0)?;
    // Some services put the project's number or `_` where the provider has its id.
    let ids = [Some(name), name.rsplit_once('/').map(|(_, last)| last)]
        .into_iter()
        .flatten()
        .map(Into::into)
        .collect();
    Some(hint(
        ids,
        call["authenticationInfo"]["principalEmail"].as_str(),
        call["methodName"].as_str(),
        time(&entry["timestamp"]),
    ))
}

fn azure(event: &Json) -> Option<Hint> {
    let (kind, data) = (event["eventType"].as_str()?, &event["data"]);
    let is_change = kind.starts_with("Microsoft.Resources.") && kind.ends_with("Success");
    let mut ids = vec![
        data["resourceUri"]
            .as_str()
            .or(event["subject"].as_str())
            .filter(|_| is_change)?
            .to_owned(),
    ];
    // A child, such as a rule, may be written inside its parent. That has at least eight segments.
    let segments = Vec::from_iter(ids[0].split('/'));
    ids.extend(Vec::from_iter(
        (9..segments.len()).step_by(2).take(4).map(|end| segments[..end].join("/")),
    ));
    let actor = AZURE_ACTORS.into_iter().find_map(|it| data["claims"][it].as_str());
    Some(hint(ids, actor, data["operationName"].as_str(), time(&event["eventTime"])))
}

fn hint(
    ids: Vec<String>,
    actor: Option<&str>,
    call: Option<&str>,
    time: Option<Timestamp>,
) -> Hint {
    let words = |text: &str| {
        Some(printable(text[..text.floor_char_boundary(MAX_WORDS_BYTES)].trim()))
            .filter(|it| !it.is_empty())
    };
    let changed_at = time.map(|it| Time(it.max(Timestamp::UNIX_EPOCH)));
    Hint {
        ids,
        attribution: Attribution {
            changed_by: actor.and_then(words),
            changed_at,
            changed_with: call.and_then(words),
        },
    }
}

fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn time(json: &Json) -> Option<Timestamp> {
    json.as_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_form_gives_the_ids_and_who_did_what_unless_nothing_has_changed() {
        let trail = |more: (&str, Json)| {
            json!({ "detail-type": "AWS API Call via CloudTrail", "detail": {
            "eventName": "AuthorizeSecurityGroupIngress", "userIdentity": { "arn": "arn:root" }, more.0: more.1,
            "requestParameters": { "groupId": "sg-1", "ipPermissions": { "items": [{ "groups": { "items": [{ "groupId": "sg-2" }] } }] } },
        } })
        };
        let audit = |more: (&str, Json)| {
            let mut event = json!({
                "stage": "ResponseComplete", "verb": "patch", "user": { "username": "ops" },
                "objectRef": { "resource": "configmaps", "namespace": "shop", "name": "app" },
            });
            event[more.0] = more.1;
            json!({ "kind": "EventList", "items": [event] })
        };
        let entry = json!({ "protoPayload": {
            "methodName": "v1.compute.firewalls.patch", "resourceName": "projects/p/global/firewalls/web",
            "authenticationInfo": { "principalEmail": "ops@example.com" },
        } });
        let group = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Network/networkSecurityGroups/web";
        let grid = |kind| json!([{ "eventType": kind, "data": { "resourceUri": format!("{group}/securityRules/ssh"), "operationName": "write", "claims": { "appid": "7" } } }]);
        for (event, expected) in [
            (json!({ "ids": ["a"], "actor": "ops\n\u{0}x" }), r"a: by ops\n\u0000x"),
            (
                trail(("readOnly", false.into())),
                "sg-1: by arn:root, with AuthorizeSecurityGroupIngress",
            ),
            (trail(("readOnly", true.into())), ""),
            (trail(("errorCode", "Client.UnauthorizedOperation".into())), ""),
            (
                audit(("responseStatus", json!({ "code": 200 }))),
                "shop/app: by ops, with patch configmaps",
            ),
            (audit(("responseStatus", json!({ "code": 403 }))), ""),
            (audit(("verb", "get".into())), ""),
            (audit(("requestURI", "/api/v1/x?dryRun=All".into())), ""),
            (
                json!({ "subscription": "s", "message": { "data": BASE64_STANDARD.encode(entry.to_string()) } }),
                "projects/p/global/firewalls/web web: by ops@example.com, with v1.compute.firewalls.patch",
            ),
            (
                grid("Microsoft.Resources.ResourceWriteSuccess"),
                &format!("{group}/securityRules/ssh {group}: by 7, with write"),
            ),
            (grid("Microsoft.Resources.ResourceWriteFailure"), ""),
        ] {
            let Ok(Message::Changes(hints)) = read(&event) else { panic!("{event}") };
            let found = String::from_iter(
                hints.iter().map(|it| format!("{}: {}", it.ids.join(" "), it.attribution.phrase())),
            );
            assert_eq!(found, expected, "{event}");
        }
    }
}

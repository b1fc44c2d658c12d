//! The OpenAPI document, made from the route table and the types of its handlers.

mod operation;
mod signature;

use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value as Json, json};

pub use self::operation::Operation;
pub use self::signature::{Described, Extractor, Signature};
use super::gate::{Access, Route};
use super::routes;
use crate::source::hosts::SIGNATURE_HEADERS;
use crate::store::Notice;

static DOCUMENT: LazyLock<Json> = LazyLock::new(|| document(&routes::all()));

pub async fn show() -> axum::Json<&'static Json> {
    axum::Json(&DOCUMENT)
}

/// Whether the document has this status among the answers of the route.
pub fn lists(route: &Route, status: StatusCode) -> bool {
    let operation =
        keys(route.method).iter().fold(&DOCUMENT["paths"][route.path], |it, key| &it[key]);
    operation["responses"].get(status.as_str()).is_some()
}

fn document(routes: &[Route]) -> Json {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut schemas =
        settings.with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = json!({});
    for route in routes {
        let place = keys(route.method).iter().fold(&mut paths[route.path], |it, key| &mut it[key]);
        *place = operation(route, &mut schemas);
    }
    let notification = notification(&mut schemas);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "aplomb",
            "summary": env!("CARGO_PKG_DESCRIPTION"),
            "version": env!("CARGO_PKG_VERSION"),
            "license": { "name": env!("CARGO_PKG_LICENSE"), "identifier": env!("CARGO_PKG_LICENSE") },
        },
        "paths": paths,
        "webhooks": { "notification": { "post": notification } },
        "components": { "schemas": schemas.take_definitions(true), "securitySchemes": security_schemes() },
    })
}

/// Where a path keeps the operation of a method. OpenAPI 3.1 has only an extension for locking.
fn keys(method: &str) -> Vec<String> {
    match method {
        "LOCK" | "UNLOCK" => vec!["x-oai-additionalOperations".into(), method.into()],
        _ => vec![method.to_lowercase()],
    }
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Json {
    let Route { path, access, id, summary, .. } = *route;
    let mut head = json!({
        "operationId": id, "summary": summary, "tags": [tag(path)], "security": security(access),
    });
    if let Some(role) = access.least_role() {
        head["description"] = format!("Needs at least the role `{role}`.").into();
    }
    let mut operation = Operation::new(path, schemas, head);
    (route.signature)(&mut operation);
    operation.refuses(400, "The request is not valid.");
    if access.least_role().is_some() {
        operation.refuses(401, "The token is missing, wrong, expired or revoked.");
        operation.sets(401, WWW_AUTHENTICATE, "Bearer");
        operation.refuses(403, "The token's role is too low.");
        operation.may_fail();
    }
    if path.contains('{') {
        operation.refuses(404, "What the path names does not exist, or the caller may not see it.");
    }
    for (status, meaning) in &route.refusals {
        operation.refuses(*status, meaning);
    }
    operation.into_json()
}

fn tag(path: &str) -> &str {
    let parts: Vec<_> = path.split('/').collect();
    match parts[..] {
        [_, "api", _, "stacks", _, "state" | "unlock", ..] => "state",
        [_, "api", _, subject, ..] if !subject.contains('.') => subject,
        _ => "daemon",
    }
}

/// Any one of these is enough.
fn security(access: Access) -> Json {
    match (access, access.least_role()) {
        (_, Some(role)) => json!([{ "bearer": [role] }, { "basic": [role] }]),
        (Access::Signed, _) => {
            SIGNATURE_HEADERS.iter().map(|(host, ..)| json!({ format!("{host:?}"): [] })).collect()
        }
        _ => json!([]),
    }
}

fn security_schemes() -> Map<String, Json> {
    let basic = "The token as the password of any user, as an `http` state backend sends it.";
    let tokens = [
        ("bearer".into(), json!({ "type": "http", "scheme": "bearer" })),
        ("basic".into(), json!({ "type": "http", "scheme": "basic", "description": basic })),
    ];
    let signatures = SIGNATURE_HEADERS.map(|(host, header, _)| {
        let about = format!("The proof that {host:?} knows the repository's `webhook_secret`.");
        let scheme =
            json!({ "type": "apiKey", "in": "header", "name": header, "description": about });
        (format!("{host:?}"), scheme)
    });
    tokens.into_iter().chain(signatures).collect()
}

/// What the daemon posts to others.
fn notification(schemas: &mut SchemaGenerator) -> Json {
    let headers = [
        ("X-Aplomb-Delivery", "The `id` of the body. It is the same in each attempt."),
        ("X-Aplomb-Timestamp", "When this attempt was signed, in Unix seconds."),
        (
            "X-Aplomb-Signature",
            "`sha256=`, and the HMAC in hex of the timestamp, a dot and the body.",
        ),
    ];
    let parameters = headers.map(|(name, about)| {
        json!({
            "name": name, "in": "header", "required": true, "description": about,
            "schema": { "type": "string" },
        })
    });
    let id = json!({ "required": ["id"], "properties": { "id": { "type": "string" } } });
    let schema = json!({ "allOf": [schemas.subschema_for::<Notice>(), id] });
    json!({
        "operationId": "notify",
        "summary": "Tell a `webhook` of the `notifications` settings about an event",
        "security": [],
        "parameters": parameters,
        "requestBody": { "required": true, "content": { "application/json": { "schema": schema } } },
        "responses": { "2XX": { "description": "Delivered." } },
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_route_has_its_own_id_and_describes_what_its_path_names() {
        let (routes, mut ids) = (routes::all(), BTreeSet::new());
        for route in &routes {
            assert!(ids.insert(route.id), "two routes are called {}", route.id);
            let operation = operation(route, &mut SchemaGenerator::default());
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let in_path = parameters.filter(|it| it["in"] == "path").map(|it| it["name"].as_str());
            let named = route.path.split(['{', '}']).skip(1).step_by(2).map(Some);
            assert!(in_path.eq(named), "{}", route.id);
        }
    }

    /// Otherwise the second gets a number, which the order of the routes decides.
    #[test]
    fn no_two_types_want_the_same_name() {
        for name in DOCUMENT["components"]["schemas"].as_object().unwrap().keys() {
            assert!(name.chars().all(|c| c.is_ascii_alphabetic()), "{name}");
        }
    }

    #[test]
    fn locking_is_described_in_the_extension_with_its_role_body_and_refusal() {
        let path = &DOCUMENT["paths"]["/api/v1/stacks/{name}/state"];
        let Json::Object(others) = &path["x-oai-additionalOperations"] else { panic!("{path}") };
        for (method, needs_body) in [("LOCK", true), ("UNLOCK", false)] {
            let (operation, body) = (&others[method], &others[method]["requestBody"]);
            assert_eq!(operation["security"], json!([{"bearer": ["admin"]}, {"basic": ["admin"]}]));
            assert_eq!(body["required"], needs_body);
            assert_eq!(body["content"]["application/json"]["schema"]["required"], json!(["ID"]));
            assert!(operation["responses"]["423"].is_object());
        }
    }
}

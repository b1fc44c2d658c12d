//! Finds objects, and the stacks that use a module or a provider.

use std::collections::BTreeMap;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::App;
use super::auth::Caller;
use super::contents::RedactedState;
use super::problem::Problem;
use crate::controller::{self, Dependency};
use crate::store::object_keys::{self, ObjectKey};
use crate::store::{self, Scope, StoreError, object_index};

const MAX_OBJECTS: usize = 200;
const MAX_TEXT_BYTES: usize = 2048;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SearchQuery {
    /// A whole id, ARN or name, a part of an address, or words of a source and its version. Without
    /// it, the answer has every dependency and no object.
    #[serde(default)]
    q: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Found {
    pub objects: Vec<FoundObject>,
    /// Whether more objects match than the 200 that are given.
    pub truncated: bool,
    pub dependencies: Vec<Dependency>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FoundObject {
    pub stack: String,
    pub address: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// The provider's.
    pub id: Option<String>,
}

pub async fn search(
    State(app): State<App>,
    Extension(caller): Extension<Caller>,
    Query(SearchQuery { q }): Query<SearchQuery>,
) -> Result<Json<Found>, Problem> {
    Ok(Json(find(&app, &caller.stacks, &q).await?))
}

pub async fn find(app: &App, scope: &Scope, text: &str) -> Result<Found, Problem> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(Problem::bad_request(format!(
            "the search has more than {MAX_TEXT_BYTES} bytes"
        )));
    }
    let text = text.trim().to_lowercase();
    let matches = |it: &Dependency| {
        let own =
            format!("{} {}", it.source, it.version.as_deref().unwrap_or_default()).to_lowercase();
        text.split([' ', '@']).all(|word| own.contains(word))
    };
    let dependencies =
        controller::dependencies(&app.store, scope).await?.into_iter().filter(matches).collect();
    let mut objects = if text.is_empty() { Vec::new() } else { objects(app, scope, &text).await? };
    let truncated = objects.len() > MAX_OBJECTS;
    objects.truncate(MAX_OBJECTS);
    Ok(Found { objects, truncated, dependencies })
}

async fn objects(app: &App, scope: &Scope, text: &str) -> Result<Vec<FoundObject>, StoreError> {
    object_index::update(&app.store, None).await?;
    let key = ObjectKey::Name(text.into()).hash(app.store.cipher());
    let mut by_stack = BTreeMap::<_, Vec<_>>::new();
    for it in
        object_index::find(&app.store, scope, &[key], Some(text), MAX_OBJECTS as i64 + 1).await?
    {
        by_stack.entry(it.stack).or_default().push(it.address);
    }
    let mut found = Vec::new();
    for (name, addresses) in by_stack {
        let Some(stack) = store::stacks::find(&app.store, &name).await? else { continue };
        let objects = store::state::objects_at(&app.store, stack.id, &addresses).await?;
        let redacted = RedactedState::of(app, &stack).await?;
        for (address, object) in &objects {
            // The index knows no `mask`, and no copy of a secret.
            let shown = redacted.resource(address, object);
            if shown.address.to_lowercase().contains(text)
                || object_keys::names(&shown.attributes).iter().any(|it| it.to_lowercase() == text)
            {
                let id = shown.attributes["id"].as_str().map(Into::into);
                found.push(FoundObject {
                    stack: name.clone(),
                    address: shown.address,
                    kind: shown.kind,
                    id,
                });
            }
        }
    }
    Ok(found)
}

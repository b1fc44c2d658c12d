//! A stack's resources and outputs, with secrets hidden.

use axum::Json;
use axum::extract::{Path, Query, State};

use super::list::Paging;
use super::problem::Problem;
use super::types::{List, Output, Resource};
use super::{App, stacks};
use crate::controller::secrets_of_stack;
use crate::lang::{HIDDEN, SecretSet};
use crate::module::addr::{AttributePattern, ObjectAddr};
use crate::report::Redactor;
use crate::state::{self, Object};
use crate::store::observations::Observed;
use crate::store::{self, StackRecord, StoreError};

/// Turns what a stack stores into what a viewer may see.
pub struct RedactedState {
    observed: Observed,
    patterns: Vec<AttributePattern>,
    known_secrets: SecretSet,
    /// False once the settings no longer say what is secret.
    shows_values: bool,
}

impl RedactedState {
    /// Show only what was read before it, so that it knows the secret behind every copy.
    pub async fn of(app: &App, stack: &StackRecord) -> Result<Self, StoreError> {
        let settings = &app.controller.setup().settings;
        let table = stack.table_in(settings);
        let patterns: Vec<_> = table.map(|table| table.mask.clone()).unwrap_or_default();
        let state = store::state::secret_parts(&app.store, stack.id, &patterns).await?;
        let known_secrets = secrets_of_stack(&app.store, settings, table, &state).await?;
        let observed = store::observations::list(&app.store, stack.id).await?;
        for (address, seen) in
            observed.iter().filter_map(|(address, seen)| Some((address, seen.as_ref()?)))
        {
            seen.add_secrets_to(&known_secrets);
            seen.add_masked_to(&known_secrets, &patterns, &address.instance);
        }
        Ok(Self { observed, patterns, known_secrets, shows_values: table.is_some() })
    }

    /// As it was last seen.
    pub fn resource(&self, address: &ObjectAddr, stored: &Object) -> Resource {
        let seen = self.observed.get(address);
        let object = seen.and_then(Option::as_deref).unwrap_or(stored);
        Resource {
            gone: seen.is_some_and(Option::is_none),
            address: address.to_string(),
            mode: address.instance.resource.mode.as_str().into(),
            kind: address.instance.resource.kind.to_string(),
            provider: object.provider.to_string(),
            tainted: object.tainted,
            attributes: match self.redactor().attributes(&address.instance, object) {
                serde_json::Value::Object(all) if !self.shows_values => {
                    all.keys().map(|name| (name.as_str(), HIDDEN)).collect()
                }
                shown => shown,
            },
        }
    }

    pub fn output(&self, name: String, output: &state::Output) -> Output {
        let value = if self.shows_values { self.redactor().output(output) } else { HIDDEN.into() };
        Output { name, sensitive: output.sensitive, value }
    }

    fn redactor(&self) -> Redactor<'_> {
        Redactor { secrets: &self.known_secrets, patterns: &self.patterns }
    }
}

pub async fn resources(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Resource>>, Problem> {
    let stack = stacks::find(&app, &name).await?;
    let objects = store::state::objects(&app.store, stack.id, &paging.page()?).await?;
    let redacted = RedactedState::of(&app, &stack).await?;
    let resources = objects.iter().map(|(address, object)| redacted.resource(address, object));
    Ok(paging.list(resources.collect(), |resource: &Resource| resource.address.clone()))
}

pub async fn outputs(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Output>>, Problem> {
    let stack = stacks::find(&app, &name).await?;
    let outputs = store::state::outputs(&app.store, stack.id, &paging.page()?).await?;
    let redacted = RedactedState::of(&app, &stack).await?;
    let outputs = outputs.into_iter().map(|(name, output)| redacted.output(name, &output));
    Ok(paging.list(outputs.collect(), |output: &Output| output.name.clone()))
}

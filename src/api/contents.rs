//! A stack's resources and outputs, with secrets hidden.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use schemars::JsonSchema;
use serde::Serialize;

use super::list::{List, Paging};
use super::problem::Problem;
use super::{App, stacks};
use crate::controller::{Setup, concealer, knows_secrets_of, mask_with};
use crate::lang::{HIDDEN, Mask};
use crate::module::addr::ObjectAddr;
use crate::report::Concealer;
use crate::state::{self, Object};
use crate::store::{StackRecord, StoreError};

#[derive(Serialize, JsonSchema)]
pub struct Resource {
    pub address: String,
    #[schemars(extend("enum" = ["managed", "data"]))]
    mode: &'static str,
    #[serde(rename = "type")]
    kind: String,
    provider: String,
    pub tainted: bool,
    pub attributes: serde_json::Value,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    pub name: String,
    sensitive: bool,
    pub value: serde_json::Value,
}

/// Turns what a stack stores into what a viewer may see.
pub struct Veil<'a> {
    /// The state whose secrets it knows. Nothing in it is hidden yet.
    pub state: state::State,
    stack: &'a str,
    setup: Arc<Setup>,
    mask: Mask,
    /// False once the settings no longer say what is secret.
    shows_values: bool,
}

impl<'a> Veil<'a> {
    /// Show its own `state`, or what was read before it, so that it knows the secret behind every copy.
    pub async fn of(app: &App, stack: &'a StackRecord) -> Result<Self, StoreError> {
        let (setup, name) = (app.controller.setup(), &stack.name);
        let state = app.store.snapshot(stack.id).await?.state;
        let mask = mask_with(&app.store, &setup.settings, name, &state).await?;
        let shows_values = knows_secrets_of(&app.store, &setup.settings, name).await?;
        Ok(Self { state, stack: name, setup, mask, shows_values })
    }

    pub fn resource(&self, address: &ObjectAddr, object: &Object) -> Resource {
        Resource {
            address: address.to_string(),
            mode: address.instance.resource.mode.as_str(),
            kind: address.instance.resource.kind.to_string(),
            provider: object.provider.to_string(),
            tainted: object.tainted,
            attributes: match self.concealer().attributes(&address.instance, object) {
                serde_json::Value::Object(all) if !self.shows_values => {
                    all.keys().map(|name| (name.as_str(), HIDDEN)).collect()
                }
                shown => shown,
            },
        }
    }

    pub fn output(&self, name: String, output: &state::Output) -> Output {
        let value = if self.shows_values { self.concealer().output(output) } else { HIDDEN.into() };
        Output { name, sensitive: output.sensitive, value }
    }

    fn concealer(&self) -> Concealer<'_> {
        concealer(&self.mask, &self.setup.settings, self.stack)
    }
}

pub async fn resources(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Resource>>, Problem> {
    let stack = stacks::find(&app, &name).await?;
    let objects = app.store.objects(stack.id, &paging.page()?).await?;
    let veil = Veil::of(&app, &stack).await?;
    let resources = objects.iter().map(|(address, object)| veil.resource(address, object));
    Ok(paging.list(resources.collect(), |resource| resource.address.clone()))
}

pub async fn outputs(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<List<Output>>, Problem> {
    let stack = stacks::find(&app, &name).await?;
    let outputs = app.store.outputs(stack.id, &paging.page()?).await?;
    let veil = Veil::of(&app, &stack).await?;
    let outputs = outputs.into_iter().map(|(name, output)| veil.output(name, &output));
    Ok(paging.list(outputs.collect(), |output| output.name.clone()))
}

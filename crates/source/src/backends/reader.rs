//! Reads other states for `terraform_remote_state`, and downloads each again only when it has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{BackendAccess, BackendClient, BackendError, Result, is_readable, place};
use crate::lang::{Diagnostic, SecretSet};
use crate::provider::{Backends, Location};
use crate::state::{self, State};

pub struct BackendReader {
    access: BackendAccess,
    known: Mutex<BTreeMap<Location, Known>>,
}

#[derive(Clone)]
struct Known {
    client: BackendClient,
    last: Option<Arc<Outputs>>,
}

struct Outputs {
    version: String,
    /// Without its objects.
    state: State,
    secrets: SecretSet,
}

impl BackendReader {
    pub fn new(access: BackendAccess) -> Self {
        Self { access, known: Mutex::default() }
    }

    async fn outputs(&self, location: &Location) -> Result<Arc<Outputs>> {
        let new = || Known {
            client: BackendClient::new(location.clone(), self.access.clone()),
            last: None,
        };
        let Known { client, last } =
            self.known.lock().entry(location.clone()).or_insert_with(new).clone();
        let version = client
            .version()
            .await?
            .ok_or_else(|| BackendError::failed("the server has no state there"))?;
        if let Some(last) = last.filter(|it| it.version == version) {
            return Ok(last);
        }
        let (mut state, secrets) = (
            state::decode(&client.download().await?.bytes).map_err(BackendError::failed)?,
            SecretSet::default(),
        );
        state.add_secrets_to(&secrets);
        state.objects.clear();
        let outputs = Arc::new(Outputs { version, state, secrets });
        self.known
            .lock()
            .insert(location.clone(), Known { client, last: Some(Arc::clone(&outputs)) });
        Ok(outputs)
    }
}

#[async_trait]
impl Backends for BackendReader {
    async fn read(
        &self,
        location: &Location,
        secrets: &SecretSet,
    ) -> Option<Result<State, Diagnostic>> {
        // The built-in provider reads a file itself, as file functions do.
        if !is_readable(&location.backend) || location.backend == "local" {
            return None;
        }
        Some(match self.outputs(location).await {
            Ok(outputs) => {
                secrets.absorb(&outputs.secrets);
                Ok(outputs.state.clone())
            }
            Err(error) => Err(match place(location, &self.access.environment) {
                Some(place) => {
                    Diagnostic::error(format!("cannot read the remote state {place}")).detail(error)
                }
                None => Diagnostic::error(error),
            }),
        })
    }
}

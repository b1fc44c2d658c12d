//! Each call of [`Provider`] as a request to a plugin.

use async_trait::async_trait;

use super::Plugin;
use super::values::{self, encode};
use super::wire::{self, Call, ClientCapabilities, Deferred, Encoded};
use crate::lang::Diagnostic;
use crate::module::LANGUAGE_VERSION;
use crate::module::addr::Mode;
use crate::provider::{
    Applied, ApplyRequest, PlanRequest, Planned, Provider, Remote, Reply, ResourceType, stored,
};
use crate::state::Attributes;
use crate::value::{Step, Value};

const CAPABILITIES: Option<ClientCapabilities> =
    Some(ClientCapabilities { write_only_attributes: true });

impl Plugin {
    /// Validates `config` first. A process must get this call at most once.
    pub async fn configure(&self, config: &Value) -> Reply<()> {
        let mut validated = self.validate_config(config).await;
        if validated.has_errors() {
            return validated;
        }
        let request = || {
            Ok(wire::ConfigureRequest {
                terraform_version: LANGUAGE_VERSION.to_string(),
                config: encode(config, &self.announcement.schema.config.ty)?,
                capabilities: CAPABILITIES,
            })
        };
        let configured = self.ask(request(), |_| Ok(())).await;
        validated.problems.extend(configured.problems);
        Reply { value: configured.value, problems: validated.problems }
    }

    /// A call whose answer is of no use if it has errors.
    async fn ask<C: Call, T>(
        &self,
        request: Result<C, Diagnostic>,
        read: impl FnOnce(C::Response) -> Result<T, Diagnostic>,
    ) -> Reply<T> {
        let mut reply = match request {
            Ok(request) => self.connection.call(request).await,
            Err(unsent) => return Reply::failed(unsent),
        };
        if reply.has_errors() {
            reply.value = None;
        }
        reply.and_then(read)
    }

    fn meta(&self) -> Result<Option<Encoded>, Diagnostic> {
        self.announcement.meta.as_ref().map_or(Ok(None), |ty| encode(&Value::NULL, ty))
    }

    fn decode(&self, kind: &ResourceType, encoded: Option<Encoded>) -> Result<Value, Diagnostic> {
        values::decode(encoded, &kind.block.ty).map_err(|cause| {
            let name = &self.connection.name;
            Diagnostic::error(format!("{name} answered with a value that does not fit its schema"))
                .detail(cause)
        })
    }

    fn check_write_only(&self, kind: &ResourceType, value: &Value) -> Result<(), Diagnostic> {
        let leaked = values::leaked(&kind.block, value);
        match leaked.first().and_then(|path| path.steps().last()).and_then(Step::name) {
            Some(attribute) => Err(Diagnostic::error(format!(
                "{} answered with a value for the write-only attribute `{attribute}`",
                self.connection.name
            ))),
            None => Ok(()),
        }
    }

    /// The object in an answer that keeps to the protocol.
    fn object(
        &self,
        kind: &ResourceType,
        encoded: Option<Encoded>,
        deferred: Option<Deferred>,
    ) -> Result<Value, Diagnostic> {
        if deferred.is_some() {
            return Err(Diagnostic::unsupported("deferred actions")
                .detail(format!("{} put off its answer until a later run", self.connection.name)));
        }
        let value = self.decode(kind, encoded)?;
        self.check_write_only(kind, &value).map(|()| value)
    }
}

#[async_trait]
impl Provider for Plugin {
    async fn validate_config(&self, config: &Value) -> Reply<()> {
        let config = encode(config, &self.announcement.schema.config.ty);
        self.ask(config.map(|config| wire::ValidateConfigRequest { config }), |_| Ok(())).await
    }

    async fn validate(&self, kind: &ResourceType, config: &Value) -> Reply<()> {
        let (type_name, config) = (kind.name.to_string(), encode(config, &kind.block.ty));
        match kind.mode {
            Mode::Managed => {
                let capabilities = CAPABILITIES;
                let request =
                    |config| wire::ValidateResourceRequest { type_name, config, capabilities };
                self.ask(config.map(request), |_| Ok(())).await
            }
            Mode::Data => {
                let request = |config| wire::ValidateDataRequest { type_name, config };
                self.ask(config.map(request), |_| Ok(())).await
            }
        }
    }

    async fn upgrade(
        &self,
        kind: &ResourceType,
        version: u64,
        stored: &Attributes,
    ) -> Reply<Value> {
        let request = stored::for_upgrade(kind, version, stored).map(|attributes| {
            let mut stored = wire::StoredAttributes::default();
            match attributes.into_owned() {
                Attributes::Json(text) => stored.json = text.into_bytes(),
                Attributes::Flat(flat) => stored.flat.extend(flat),
            }
            wire::UpgradeRequest { type_name: kind.name.to_string(), version, stored: Some(stored) }
        });
        self.ask(request, |response| self.object(kind, response.state, None)).await
    }

    async fn read(&self, kind: &ResourceType, current: &Remote) -> Reply<Remote> {
        let request = || {
            Ok(wire::ReadRequest {
                type_name: kind.name.to_string(),
                state: encode(&current.value, &kind.block.ty)?,
                private: current.private.clone(),
                provider_meta: self.meta()?,
                capabilities: CAPABILITIES,
            })
        };
        let read = |response: wire::ReadResponse| {
            let value = self.object(kind, response.state, response.deferred)?;
            Ok(Remote { value, private: response.private })
        };
        self.ask(request(), read).await
    }

    async fn plan(&self, kind: &ResourceType, request: PlanRequest<'_>) -> Reply<Planned> {
        let PlanRequest { prior, proposed, config } = request;
        let ty = &kind.block.ty;
        if proposed.is_null() && !self.announcement.capabilities.plans_deletes {
            let object = Remote { value: Value::null(ty.clone()), private: prior.private.clone() };
            return Reply::ok(Planned { object, requires_replace: Vec::new(), legacy: false });
        }
        let request = || {
            Ok(wire::PlanRequest {
                type_name: kind.name.to_string(),
                prior: encode(&prior.value, ty)?,
                proposed: encode(proposed, ty)?,
                config: encode(config, ty)?,
                private: prior.private.clone(),
                provider_meta: self.meta()?,
                capabilities: CAPABILITIES,
            })
        };
        let read = |response: wire::PlanResponse| {
            let value = self.object(kind, response.planned, response.deferred)?;
            Ok(Planned {
                object: Remote { value, private: response.private },
                requires_replace: response.requires_replace.iter().map(values::path).collect(),
                legacy: response.legacy,
            })
        };
        self.ask(request(), read).await
    }

    async fn apply(&self, kind: &ResourceType, request: ApplyRequest<'_>) -> Reply<Applied> {
        let ApplyRequest { prior, planned, config } = request;
        let ty = &kind.block.ty;
        let request = || {
            Ok(wire::ApplyRequest {
                type_name: kind.name.to_string(),
                prior: encode(prior, ty)?,
                planned: encode(&planned.value, ty)?,
                config: encode(config, ty)?,
                private: planned.private.clone(),
                provider_meta: self.meta()?,
            })
        };
        let reply = match request() {
            Ok(request) => self.connection.call(request).await,
            // Nothing was sent. An error beside a null object says that nothing changed.
            Err(unsent) => Reply { value: Some(Default::default()), ..Reply::failed(unsent) },
        };
        let mut reply = reply.and_then(|response| {
            let value = self.decode(kind, response.state)?;
            let object = Remote { value, private: response.private };
            Ok(Applied { object, legacy: response.legacy })
        });
        // The object exists whatever the provider did wrong, so it is kept, less its secrets.
        if let Some(Applied { object, .. }) = &mut reply.value
            && let Err(leak) = self.check_write_only(kind, &object.value)
        {
            object.value = values::without_write_only(&kind.block, &object.value);
            reply.problems.push(leak.into());
        }
        reply
    }

    async fn read_data(&self, kind: &ResourceType, config: &Value) -> Reply<Value> {
        let request = || {
            Ok(wire::ReadDataRequest {
                type_name: kind.name.to_string(),
                config: encode(config, &kind.block.ty)?,
                provider_meta: self.meta()?,
                capabilities: CAPABILITIES,
            })
        };
        self.ask(request(), |response| self.object(kind, response.state, response.deferred)).await
    }
}

//! Each call of [`Provider`] as a request to a plugin.

use async_trait::async_trait;
use jiff::Timestamp;

use super::values::{self, encode};
use super::wire::{self, Call, ClientCapabilities, Deferred, Encoded};
use super::{Plugin, identity};
use crate::lang::Diagnostic;
use crate::lang::functions::FunctionError;
use crate::module::LANGUAGE_VERSION;
use crate::module::addr::Mode;
use crate::provider::{
    Applied, ApplyRequest, KeepAlive, MoveSource, PlanRequest, Planned, Provider, Remote, Reply,
    ResourceType, Signature, stored,
};
use crate::provider::{Listed, Pace};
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

    /// Gives the object in `reply` the identity that came with it.
    async fn identified(
        &self,
        kind: &ResourceType,
        reply: Reply<(Remote, Option<wire::Identity>)>,
    ) -> Reply<Remote> {
        let Reply { value, mut problems } = reply;
        let Some((mut object, message)) = value else { return Reply { value: None, problems } };
        match self.stored_identity(kind, message.filter(|_| !object.value.is_null())).await {
            Ok(identity) => object.identity = identity,
            Err(misfit) => problems.push(misfit.into()),
        }
        Reply { value: Some(object), problems }
    }

    async fn import_one(
        &self,
        kind: &ResourceType,
        id: &str,
        identity: Result<Option<wire::Identity>, Diagnostic>,
    ) -> Reply<Remote> {
        let request = identity.map(|identity| wire::ImportRequest {
            type_name: kind.name.to_string(),
            id: id.to_owned(),
            capabilities: CAPABILITIES,
            identity,
        });
        let read = |response: wire::ImportResponse| {
            self.check_answered(response.deferred)?;
            let name = &self.connection.name;
            let [found] = <[_; 1]>::try_from(response.objects).map_err(|all| match all.len() {
                0 => Diagnostic::error(format!("{name} found nothing to import")),
                count => Diagnostic::error(format!("{name} found {count} objects to import"))
                    .detail("an `import` block takes exactly one"),
            })?;
            let value = self.object(kind, found.state, None)?;
            Ok((Remote::new(value, found.private), found.identity))
        };
        self.identified(kind, self.ask(request, read).await).await
    }

    fn meta(&self, kind: &ResourceType) -> Result<Option<Encoded>, Diagnostic> {
        let value = &kind.meta.clone().unwrap_or(Value::NULL);
        self.announcement.schema.meta.as_ref().map_or(Ok(None), |block| encode(value, &block.ty))
    }

    fn check_answered(&self, deferred: Option<Deferred>) -> Result<(), Diagnostic> {
        deferred.map_or(Ok(()), |_| {
            Err(Diagnostic::unsupported("deferred actions")
                .detail(format!("{} put off its answer until a later run", self.connection.name)))
        })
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
        self.check_answered(deferred)?;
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
            Mode::Ephemeral => {
                let request = |config| wire::ValidateEphemeralRequest { type_name, config };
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
            let stored = Some(values::raw(attributes.into_owned()));
            wire::UpgradeRequest { type_name: kind.name.to_string(), version, stored }
        });
        self.ask(request, |response| self.object(kind, response.state, None)).await
    }

    async fn read(&self, kind: &ResourceType, current: &Remote) -> Reply<Remote> {
        let identity = self.identity_message(kind, current.identity.as_ref()).await;
        let request = || {
            Ok(wire::ReadRequest {
                identity: identity?,
                type_name: kind.name.to_string(),
                state: encode(&current.value, &kind.block.ty)?,
                private: current.private.clone(),
                provider_meta: self.meta(kind)?,
                capabilities: CAPABILITIES,
            })
        };
        let read = |response: wire::ReadResponse| {
            let value = self.object(kind, response.state, response.deferred)?;
            Ok((Remote::new(value, response.private), response.identity))
        };
        self.identified(kind, self.ask(request(), read).await).await
    }

    async fn plan(&self, kind: &ResourceType, request: PlanRequest<'_>) -> Reply<Planned> {
        let PlanRequest { prior, proposed, config } = request;
        let ty = &kind.block.ty;
        if proposed.is_null() && !self.announcement.capabilities.plans_deletes {
            let object = Remote { value: Value::null(ty.clone()), ..prior.clone() };
            return Reply::ok(Planned { object, requires_replace: Vec::new(), legacy: false });
        }
        let identity = self.identity_message(kind, prior.identity.as_ref()).await;
        let request = || {
            Ok(wire::PlanRequest {
                identity: identity?,
                type_name: kind.name.to_string(),
                prior: encode(&prior.value, ty)?,
                proposed: encode(proposed, ty)?,
                config: encode(config, ty)?,
                private: prior.private.clone(),
                provider_meta: self.meta(kind)?,
                capabilities: CAPABILITIES,
            })
        };
        let (mut requires_replace, mut legacy) = (Vec::new(), false);
        let read = |response: wire::PlanResponse| {
            let value = self.object(kind, response.planned, response.deferred)?;
            requires_replace = response.requires_replace.iter().map(values::path).collect();
            legacy = response.legacy;
            Ok((Remote::new(value, response.private), response.identity))
        };
        let reply = self.identified(kind, self.ask(request(), read).await).await;
        reply.and_then(|object| Ok(Planned { object, requires_replace, legacy }))
    }

    async fn apply(&self, kind: &ResourceType, request: ApplyRequest<'_>) -> Reply<Applied> {
        let ApplyRequest { prior, planned, config } = request;
        let ty = &kind.block.ty;
        let identity = self.identity_message(kind, planned.identity.as_ref()).await;
        let request = || {
            Ok(wire::ApplyRequest {
                identity: identity?,
                type_name: kind.name.to_string(),
                prior: encode(prior, ty)?,
                planned: encode(&planned.value, ty)?,
                config: encode(config, ty)?,
                private: planned.private.clone(),
                provider_meta: self.meta(kind)?,
            })
        };
        let reply = match request() {
            Ok(request) => self.connection.call(request).await,
            // Nothing was sent. An error beside a null object says that nothing changed.
            Err(unsent) => Reply { value: Some(Default::default()), ..Reply::failed(unsent) },
        };
        let legacy = reply.value.as_ref().is_some_and(|response| response.legacy);
        let reply = reply.and_then(|response| {
            let value = self.decode(kind, response.state)?;
            Ok((Remote::new(value, response.private), response.identity))
        });
        let reply = self.identified(kind, reply).await;
        let mut reply = reply.and_then(|object| Ok(Applied { object, legacy }));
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
                provider_meta: self.meta(kind)?,
                capabilities: CAPABILITIES,
            })
        };
        self.ask(request(), |response| self.object(kind, response.state, response.deferred)).await
    }

    async fn list(&self, kind: &ResourceType, pace: &Pace<'_>) -> Reply<Vec<Listed>> {
        self.list_all(kind, pace).await.map_or_else(Reply::failed, Reply::ok)
    }

    async fn import(&self, kind: &ResourceType, id: &str) -> Reply<Remote> {
        self.import_one(kind, id, Ok(None)).await
    }

    async fn import_by_identity(&self, kind: &ResourceType, identity: &Value) -> Reply<Remote> {
        self.import_one(kind, "", self.written_identity(kind, identity).await.map(Some)).await
    }

    async fn move_state(&self, kind: &ResourceType, source: MoveSource<'_>) -> Reply<Remote> {
        if !self.announcement.capabilities.moves_state {
            return Reply::failed(Diagnostic::error(format!(
                "{} cannot move objects from one resource type to another",
                self.connection.name
            )));
        }
        let request = wire::MoveRequest {
            source_provider: source.provider.to_string(),
            source_type_name: source.kind.to_owned(),
            source_version: source.version,
            source: Some(values::raw(source.attributes.clone())),
            type_name: kind.name.to_string(),
            source_private: source.private.to_vec(),
            source_identity: source.identity.map(identity::raw),
            source_identity_version: source.identity.map_or(0, |identity| identity.version),
        };
        let read = |response: wire::MoveResponse| {
            let value = self.object(kind, response.state, None)?;
            Ok((Remote::new(value, response.private), response.identity))
        };
        self.identified(kind, self.ask(Ok(request), read).await).await
    }

    async fn open(&self, kind: &ResourceType, config: &Value) -> Reply<(Value, KeepAlive)> {
        let request = encode(config, &kind.block.ty).map(|config| wire::OpenRequest {
            type_name: kind.name.to_string(),
            config,
            capabilities: CAPABILITIES,
        });
        let read = |response: wire::OpenResponse| {
            let value = self.object(kind, response.result, response.deferred)?;
            Ok((value, keep_alive(response.private, response.renew_at)))
        };
        self.ask(request, read).await
    }

    async fn renew(&self, kind: &ResourceType, private: &[u8]) -> Reply<KeepAlive> {
        let request =
            wire::RenewRequest { type_name: kind.name.to_string(), private: private.to_vec() };
        self.ask(Ok(request), |response| Ok(keep_alive(response.private, response.renew_at))).await
    }

    async fn close(&self, kind: &ResourceType, private: &[u8]) -> Reply<()> {
        let request =
            wire::CloseRequest { type_name: kind.name.to_string(), private: private.to_vec() };
        self.ask(Ok(request), |_| Ok(())).await
    }

    async fn call(
        &self,
        name: &str,
        signature: &Signature,
        arguments: &[Value],
    ) -> Result<Value, FunctionError> {
        let parameters = signature.parameters.iter().chain(signature.variadic.iter().cycle());
        let mut request = wire::FunctionRequest { name: name.to_owned(), arguments: Vec::new() };
        for (position, (argument, parameter)) in arguments.iter().zip(parameters).enumerate() {
            let encoded = encode(argument, &parameter.ty);
            request.arguments.extend(encoded.map_err(|cause| FunctionError::at(position, cause))?);
        }
        let response = self.connection.call(request).await.answer().map_err(FunctionError::new)?;
        if let Some(failure) = response.failure {
            let argument = failure.argument.and_then(|position| position.try_into().ok());
            let argument = argument.filter(|position| *position < arguments.len());
            return Err(FunctionError { argument, ..FunctionError::new(failure.text) });
        }
        values::decode(response.result, &signature.returns).map_err(|cause| {
            let name = &self.connection.name;
            FunctionError::new(format!("{name} answered with a value of another type: {cause}"))
        })
    }
}

/// A time that no calendar holds asks for no renewal, nor does the zero time of Go.
fn keep_alive(private: Vec<u8>, renew_at: Option<wire::Moment>) -> KeepAlive {
    let renew_at = renew_at.filter(|moment| moment.seconds > 0);
    let renew_at = renew_at.and_then(|at| Timestamp::new(at.seconds, at.nanoseconds).ok());
    KeepAlive { private, renew_at }
}

//! A provider that breaks the rules on request, and notes what it is sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use crate::lang::Diagnostic;
use crate::lang::functions::FunctionError;
use crate::module::addr::{Mode, ProviderSource};
use crate::provider::{
    Applied, ApplyRequest, Attribute, Block, Identity, KeepAlive, MoveSource, PlanRequest, Planned,
    Provider, ProviderSchema, Providers, Remote, Reply, ResourceType, Signature,
};
use crate::state::Attributes;
use crate::value::{Type, Value, json};

/// `fake_thing` has `name`, a computed `id` and a write-only `secret`. What it does wrong is chosen
/// by its name. The data source `fake_lookup` has its `name` as its `id`.
#[derive(Clone, Default)]
pub struct Fake {
    pub legacy: bool,
    pub notes: Arc<Mutex<Vec<String>>>,
    /// The name of each thing that exists, after that of its account and a slash.
    pub things: Arc<Mutex<BTreeSet<String>>>,
    /// Empty for the caller's own, which an unknown means too, as it does to real providers.
    pub account: String,
}

impl Fake {
    fn note(&self, note: String) {
        self.notes.lock().push(note);
    }

    fn place(&self, name: &str) -> String {
        format!("{}/{name}", self.account)
    }
}

fn with(object: &Value, name: &str, value: Value) -> Value {
    object.map_children(|step, old| {
        if step.name().is_some_and(|it| **it == *name) { value.clone() } else { old.clone() }
    })
}

fn name(object: &Value) -> &str {
    object.field("name").and_then(Value::as_str).unwrap_or_default()
}

fn unused<T>() -> Reply<T> {
    Reply::failed(Diagnostic::error("the fake does not answer this"))
}

#[async_trait]
impl Providers for Fake {
    async fn schema(&self, _: &ProviderSource) -> Result<Arc<ProviderSchema>, Diagnostic> {
        let text = || Attribute::optional(Type::String);
        let id = || ("id", Attribute::computed(Type::String));
        let thing = Block::of([
            ("name", text()),
            id(),
            ("secret", Attribute { write_only: true, ..text() }),
        ]);
        let types = [
            ResourceType::new(Mode::Managed, "fake_thing", 0, thing),
            ResourceType::new(Mode::Ephemeral, "fake_lease", 0, Block::of([id()])),
            ResourceType::new(Mode::Data, "fake_lookup", 0, Block::of([id(), ("name", text())])),
        ];
        let mut schema =
            ProviderSchema::new(Block::of([("account", text()), ("tag", text())]), types);
        schema.meta = Some(Arc::new(Block::of([("agent", text())])));
        Ok(Arc::new(schema))
    }

    async fn unconfigured(&self, _: &ProviderSource) -> Result<Arc<dyn Provider>, Diagnostic> {
        Ok(Arc::new(self.clone()))
    }

    async fn configured(&self, _: &ProviderSource, config: &Value) -> Reply<Arc<dyn Provider>> {
        let account = config.field("account").and_then(Value::as_str).unwrap_or_default().into();
        Reply::ok(Arc::new(Self { account, ..self.clone() }))
    }

    async fn release(&self) {}
}

#[async_trait]
impl Provider for Fake {
    async fn validate_config(&self, _: &Value) -> Reply<()> {
        Reply::ok(())
    }

    async fn validate(&self, _: &ResourceType, _: &Value) -> Reply<()> {
        Reply::ok(())
    }

    async fn upgrade(&self, kind: &ResourceType, _: u64, stored: &Attributes) -> Reply<Value> {
        let Attributes::Json(text) = stored else { return unused() };
        Reply::ok(json::decode(&serde_json::from_str(text).unwrap(), &kind.block.ty).unwrap())
    }

    async fn read(&self, kind: &ResourceType, current: &Remote) -> Reply<Remote> {
        self.note(format!(
            "read {}",
            json!(current.identity.as_ref().map(|it| (it.version, &it.data)))
        ));
        let name = name(&current.value);
        let is_gone = !name.is_empty() && !self.things.lock().contains(&self.place(name));
        let value =
            if is_gone { Value::null(kind.block.ty.clone()) } else { current.value.clone() };
        Reply::ok(Remote { value, ..current.clone() })
    }

    async fn plan(&self, _: &ResourceType, request: PlanRequest<'_>) -> Reply<Planned> {
        let mut value = with(request.proposed, "secret", Value::null(Type::String));
        if request.prior.value.is_null() {
            value = with(&value, "id", Value::unknown(Type::String));
        }
        if name(&value) == "misplans" {
            value = with(&value, "name", "other".into());
        }
        Reply::ok(Planned {
            object: Remote { value, ..request.prior.clone() },
            requires_replace: Vec::new(),
            legacy: self.legacy,
        })
    }

    async fn apply(&self, kind: &ResourceType, request: ApplyRequest<'_>) -> Reply<Applied> {
        self.note(format!("apply {:?} {:?}", request.config.field("secret"), kind.meta));
        let made = with(&request.planned.value, "id", "1".into());
        let value = match name(&made) {
            "crashes" => return unused(),
            "misapplies" => with(&made, "name", "other".into()),
            "stays unknown" => request.planned.value.clone(),
            _ => made,
        };
        self.things.lock().remove(&self.place(name(request.prior)));
        self.things.lock().extend((!value.is_null()).then(|| self.place(name(&value))));
        let identity = Some(Identity { version: 2, data: json!({"arn": "a"}) });
        Reply::ok(Applied {
            object: Remote { value, private: Vec::new(), identity },
            legacy: self.legacy,
        })
    }

    async fn read_data(&self, _: &ResourceType, config: &Value) -> Reply<Value> {
        Reply::ok(with(config, "id", name(config).into()))
    }

    async fn import(&self, kind: &ResourceType, id: &str) -> Reply<Remote> {
        Reply::ok(Remote::new(with(&kind.block.empty_value(), "name", id.into()), Vec::new()))
    }

    async fn import_by_identity(&self, kind: &ResourceType, identity: &Value) -> Reply<Remote> {
        Reply::ok(Remote::new(
            with(&kind.block.empty_value(), "id", identity.field("arn").unwrap().clone()),
            Vec::new(),
        ))
    }

    async fn move_state(&self, _: &ResourceType, _: MoveSource<'_>) -> Reply<Remote> {
        unused()
    }

    async fn open(&self, _: &ResourceType, config: &Value) -> Reply<(Value, KeepAlive)> {
        self.note("open".into());
        Reply::ok((
            with(config, "id", "hunter2".into()),
            KeepAlive { private: b"first".into(), renew_at: Some(Timestamp::now()) },
        ))
    }

    async fn renew(&self, _: &ResourceType, _: &[u8]) -> Reply<KeepAlive> {
        self.note("renew".into());
        Reply::ok(KeepAlive { private: b"second".into(), renew_at: None })
    }

    async fn close(&self, _: &ResourceType, private: &[u8]) -> Reply<()> {
        self.note(format!("close {}", String::from_utf8_lossy(private)));
        Reply::ok(())
    }

    async fn call(&self, _: &str, _: &Signature, _: &[Value]) -> Result<Value, FunctionError> {
        Err(FunctionError::new("the fake has no functions"))
    }
}

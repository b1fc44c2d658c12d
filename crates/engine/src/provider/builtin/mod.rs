//! The provider that needs no process: `terraform_data`, remote state and three functions.

mod functions;
mod remote_state;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use uuid::Uuid;

pub use self::remote_state::{Backends, Location};
use super::{
    Applied, ApplyRequest, Attribute, Block, KeepAlive, MoveSource, PlanRequest, Planned, Problem,
    Provider, ProviderSchema, Remote, Reply, ResourceType, Signature, stored,
};
use crate::lang::functions::FileAccess;
use crate::lang::functions::FunctionError;
use crate::lang::{Diagnostic, SecretSet};
use crate::module::addr::Mode;
use crate::state::Attributes;
use crate::value::{Path, PathError, Type, Value, json};

#[derive(Clone, Default)]
pub struct BuiltIn {
    /// The root module's, which relative paths start from.
    pub folder: PathBuf,
    pub backends: Option<Arc<dyn Backends>>,
    /// Learns the sensitive outputs of the states that are read.
    pub secrets: Arc<SecretSet>,
    pub file_access: Arc<FileAccess>,
}

static SCHEMA: LazyLock<Arc<ProviderSchema>> = LazyLock::new(|| {
    let kind = |mode, name: &str, block| ResourceType::new(mode, name, 0, block);
    let data = Block::of([
        ("id", Attribute::computed(Type::String)),
        ("input", Attribute::optional(Type::Dynamic)),
        ("output", Attribute::computed(Type::Dynamic)),
        ("triggers_replace", Attribute::optional(Type::Dynamic)),
    ]);
    let remote_state = Block::of([
        ("backend", Attribute::required(Type::String)),
        ("config", Attribute::optional(Type::Dynamic)),
        ("defaults", Attribute::optional(Type::Dynamic)),
        ("outputs", Attribute::computed(Type::Dynamic)),
        ("workspace", Attribute::optional(Type::String)),
    ]);
    let types = [
        kind(Mode::Managed, "terraform_data", data),
        kind(Mode::Data, "terraform_remote_state", remote_state),
    ];
    let mut schema = ProviderSchema::new(Block::default(), types);
    schema.functions = functions::signatures();
    Arc::new(schema)
});

impl BuiltIn {
    pub fn schema() -> Arc<ProviderSchema> {
        SCHEMA.clone()
    }
}

#[async_trait]
impl Provider for BuiltIn {
    async fn validate_config(&self, _config: &Value) -> Reply<()> {
        Reply::ok(())
    }

    async fn validate(&self, kind: &ResourceType, config: &Value) -> Reply<()> {
        if kind.mode == Mode::Data {
            return reply(remote_state::check(config));
        }
        let written = ["id", "output"].into_iter().filter(|name| !field(config, name).is_null());
        let problems = written.map(|name| Problem {
            diagnostic: Diagnostic::error(format!("`{name}` is computed, so it cannot be set")),
            attribute: Path::attr(name),
        });
        Reply { value: Some(()), problems: problems.collect() }
    }

    async fn upgrade(
        &self,
        kind: &ResourceType,
        version: u64,
        stored: &Attributes,
    ) -> Reply<Value> {
        let value = stored::for_upgrade(kind, version, stored)
            .and_then(|stored| decode(&stored, &kind.block.ty).map_err(stored::unreadable));
        // The output repeats the input, and a clone shares its memory.
        let shared = |object: Value| {
            let input = field(&object, "input");
            revised(&object, |name, it| (name == "output" && *it == input).then(|| input.clone()))
                .value
        };
        value.map(shared).map_or_else(Reply::failed, Reply::ok)
    }

    async fn read(&self, _kind: &ResourceType, current: &Remote) -> Reply<Remote> {
        Reply::ok(current.clone())
    }

    async fn plan(&self, _kind: &ResourceType, request: PlanRequest<'_>) -> Reply<Planned> {
        let (prior, proposed) = (&request.prior.value, request.proposed);
        let changed = |name| field(prior, name) != field(proposed, name);
        let replaced = !prior.is_null() && !proposed.is_null() && changed("triggers_replace");
        let is_new = prior.is_null() || replaced;
        let input = field(proposed, "input");
        let object = revised(proposed, |name, _| match name {
            "id" if is_new => Some(Value::unknown(Type::String).not_null()),
            "output" if is_new && input.is_null() => Some(input.clone()),
            "output" if is_new || changed("input") => Some(Value::unknown(input.ty())),
            _ => None,
        });
        let requires_replace = Vec::from_iter(replaced.then(|| Path::attr("triggers_replace")));
        Reply::ok(Planned { object, requires_replace, legacy: false })
    }

    async fn apply(&self, _kind: &ResourceType, request: ApplyRequest<'_>) -> Reply<Applied> {
        let planned = &request.planned.value;
        let object = revised(planned, |name, value| match name {
            "id" if !value.is_known() => Some(Uuid::new_v4().to_string().into()),
            "output" if !value.is_known() => Some(field(planned, "input")),
            _ => None,
        });
        Reply::ok(Applied { object, legacy: false })
    }

    async fn read_data(&self, _kind: &ResourceType, config: &Value) -> Reply<Value> {
        reply(remote_state::read(self, config).await)
    }

    async fn import(&self, kind: &ResourceType, id: &str) -> Reply<Remote> {
        Reply::ok(revised(&kind.block.empty_value(), |name, _| (name == "id").then(|| id.into())))
    }

    async fn import_by_identity(&self, kind: &ResourceType, _identity: &Value) -> Reply<Remote> {
        let summary = format!("`{}` cannot be imported by identity", kind.name);
        Reply::failed(Diagnostic::error(summary).detail("it has none: import it by `id`"))
    }

    async fn move_state(&self, kind: &ResourceType, source: MoveSource<'_>) -> Reply<Remote> {
        if source.kind != "null_resource" {
            let summary = format!("a `{}` cannot become a `{}`", source.kind, kind.name);
            return Reply::failed(Diagnostic::error(summary).detail("only a `null_resource` can"));
        }
        let ty = Type::object([("id", Type::String), ("triggers", Type::map(Type::String))]);
        let moved = decode(source.attributes, &ty).map_err(stored::unreadable).map(|old| {
            revised(&kind.block.empty_value(), |name, _| match name {
                "id" => Some(field(&old, "id")),
                "triggers_replace" => field(&old, "triggers").fields().cloned().map(Value::object),
                _ => None,
            })
        });
        moved.map_or_else(Reply::failed, Reply::ok)
    }

    async fn open(&self, kind: &ResourceType, _config: &Value) -> Reply<(Value, KeepAlive)> {
        not_ephemeral(kind)
    }

    async fn renew(&self, kind: &ResourceType, _private: &[u8]) -> Reply<KeepAlive> {
        not_ephemeral(kind)
    }

    async fn close(&self, kind: &ResourceType, _private: &[u8]) -> Reply<()> {
        not_ephemeral(kind)
    }

    async fn call(
        &self,
        name: &str,
        _signature: &Signature,
        arguments: &[Value],
    ) -> Result<Value, FunctionError> {
        functions::call(name, arguments)
    }
}

fn not_ephemeral<T>(kind: &ResourceType) -> Reply<T> {
    Reply::failed(Diagnostic::error(format!("`{}` is not an ephemeral resource", kind.name)))
}

fn decode(stored: &Attributes, ty: &Type) -> Result<Value, PathError> {
    match stored {
        Attributes::Json(text) => {
            json::decode(&serde_json::from_str(text).map_err(PathError::new)?, ty)
        }
        Attributes::Flat(_) => Err(PathError::new("the attributes are not JSON")),
    }
}

fn reply<T>(result: Result<T, Problem>) -> Reply<T> {
    result.map_or_else(|problem| Reply { value: None, problems: vec![problem] }, Reply::ok)
}

fn field(object: &Value, name: &str) -> Value {
    object.field(name).cloned().unwrap_or(Value::NULL)
}

/// `object` with the attributes that `revise` has a new value for. Null stays null.
fn revised(object: &Value, revise: impl Fn(&str, &Value) -> Option<Value>) -> Remote {
    let value = object.map_children(|step, value| {
        step.name().and_then(|name| revise(name, value)).unwrap_or_else(|| value.clone())
    });
    Remote::new(value, Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn built_in() -> BuiltIn {
        BuiltIn::default()
    }

    fn kind() -> Arc<ResourceType> {
        SCHEMA.resource_type(Mode::Managed, "terraform_data").unwrap()
    }

    fn data(id: &Value, input: &Value, output: &Value, trigger: &Value) -> Value {
        let fields =
            [("id", id), ("input", input), ("output", output), ("triggers_replace", trigger)];
        Value::object(fields.map(|(name, value)| (name, value.clone())))
    }

    #[tokio::test]
    async fn the_output_follows_the_input_and_a_trigger_replaces() {
        let [id, a, one, null] = &["id".into(), "a".into(), 1_i64.into(), Value::NULL];
        let new_id = &Value::unknown(Type::String).not_null();
        let [text, number] = &[Type::String, Type::Number].map(Value::unknown);
        let existing = data(id, a, a, null);
        let table = [
            (null.clone(), data(null, a, null, one), data(new_id, a, text, one), false),
            (null.clone(), data(null, null, null, null), data(new_id, null, null, null), false),
            (existing.clone(), existing.clone(), existing.clone(), false),
            (existing.clone(), data(id, one, a, null), data(id, one, number, null), false),
            (
                existing.clone(),
                data(id, null, a, null),
                data(id, null, &Value::DYNAMIC, null),
                false,
            ),
            (existing.clone(), data(id, a, a, one), data(new_id, a, text, one), true),
            (data(id, a, a, one), null.clone(), null.clone(), false),
        ];
        for (prior, proposed, expected, replaced) in table {
            let prior = Remote::new(prior, Vec::new());
            let request = PlanRequest { prior: &prior, proposed: &proposed, config: &proposed };
            let plan = built_in().plan(&kind(), request).await.value.unwrap();
            assert_eq!(plan.object.value, expected);
            assert_eq!(!plan.requires_replace.is_empty(), replaced, "{proposed:?}");

            let request =
                ApplyRequest { prior: &prior.value, planned: &plan.object, config: &proposed };
            let result = built_in().apply(&kind(), request).await.value.unwrap().object.value;
            assert!(result.is_wholly_known());
            assert_eq!(field(&result, "output"), field(&proposed, "input"));
        }
    }

    #[tokio::test]
    async fn stored_values_keep_their_types() {
        let stored = r#"{"id":"x","input":{"value":["a"],"type":["set","string"]}}"#;
        let value = built_in().upgrade(&kind(), 0, &Attributes::Json(stored.into())).await.value;
        let input = Value::set(Type::String, ["a".into()]);
        assert_eq!(value, Some(data(&"x".into(), &input, &Value::NULL, &Value::NULL)));
    }

    #[tokio::test]
    async fn computed_attributes_and_other_backends_are_refused_by_name() {
        let config = data(&"x".into(), &Value::NULL, &Value::NULL, &Value::NULL);
        let problems = built_in().validate(&kind(), &config).await.problems;
        assert_eq!(Vec::from_iter(problems.iter().map(|p| p.attribute.to_string())), ["id"]);

        let remote = SCHEMA.resource_type(Mode::Data, "terraform_remote_state").unwrap();
        let config = Value::object([("backend", "s3".into())]);
        let reply = built_in().read_data(&remote, &config).await;
        assert!(reply.problems[0].diagnostic.summary.contains("`s3` backend"));
    }
}

//! The `import` and `resource` blocks of an object. Its provider says which arguments it takes.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use super::text::{body, braced};
use super::with_providers;
use crate::engine::form::as_blocks;
use crate::engine::ignored_drift::MERGED;
use crate::engine::keep::is_blank;
use crate::engine::run::{Done, Run};
use crate::engine::{Context, contract};
use crate::lang::edit::{arguments, source_text};
use crate::lang::{Diagnostics, quoted};
use crate::module::Configuration;
use crate::module::addr::{InstanceAddr, Mode, ProviderInstance, Resource};
use crate::provider::{PlanRequest, Provider, Remote, Reply, ResourceType};
use crate::state::State;
use crate::value::{Name, Step, Value, json};

const MAX_ROUNDS: usize = 20;
const MAX_NAME_LENGTH: usize = 48;

#[derive(Clone, Serialize, Deserialize)]
pub struct ToImport {
    pub provider: ProviderInstance,
    pub kind: Name,
    pub id: String,
    pub name: String,
    pub identity: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
pub struct Generated {
    pub address: InstanceAddr,
    pub text: String,
    /// The arguments in that text.
    pub values: serde_json::Value,
}

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("{0}")]
    Provider(Diagnostics),
    #[error("it no longer exists")]
    Gone,
    #[error("its provider is configured inside a module, so the root module cannot use it")]
    ProviderInModule,
    #[error("its argument `{0}` is a secret, and none is written into Git")]
    Secret(Name),
    #[error("its provider would change {0}, whichever of its arguments are set")]
    Unsettled(String),
}

/// For each object its blocks, or why it has none.
pub async fn generate(
    configuration: &Configuration,
    state: &State,
    objects: Vec<ToImport>,
    context: &Context<'_>,
) -> Result<Vec<Result<Generated, String>>, Diagnostics> {
    async fn each(run: &Run<'_>, objects: Vec<ToImport>) -> Done<Vec<Result<Generated, String>>> {
        let stored = run.program.resources.keys().filter(|it| it.module.is_root());
        let (mut taken, mut all) =
            (BTreeSet::from_iter(stored.map(|it| it.resource.clone())), Vec::new());
        for object in &objects {
            let (provider, resource) =
                (run.provider(&object.provider).await?, free_name(object, &mut taken));
            let generated = blocks(run, &*provider, object, resource).await;
            all.push(generated.map_err(|it| run.context.secrets.hide(&it.to_string())));
        }
        Ok(all)
    }
    with_providers(configuration, state, context, |run| each(run, objects).boxed()).await
}

fn free_name(object: &ToImport, taken: &mut BTreeSet<Resource>) -> Resource {
    let own = object.name.replace(&object.id, "");
    let text = if own.contains(|c: char| c.is_ascii_alphanumeric()) { &own } else { &object.id };
    let words =
        text.rsplit('/').next().unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric());
    let stem = Vec::from_iter(words.filter(|it| !it.is_empty())).join("_").to_lowercase();
    let prefix = if stem.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "imported_" };
    let (stem, mut number) = (format!("{prefix}{stem:.MAX_NAME_LENGTH$}"), 1);
    loop {
        let name = if number == 1 { stem.clone() } else { format!("{stem}_{number}") };
        let resource =
            Resource { mode: Mode::Managed, kind: object.kind.clone(), name: name.into() };
        if taken.insert(resource.clone()) {
            return resource;
        }
        number += 1;
    }
}

async fn blocks(
    run: &Run<'_>,
    provider: &dyn Provider,
    object: &ToImport,
    resource: Resource,
) -> Result<Generated, Obstacle> {
    let choice = provider_argument(run, object)?;
    let schema = run.program.schemas.get(&object.provider.block.source);
    let kind = schema
        .and_then(|it| it.resource_type(Mode::Managed, &object.kind))
        .ok_or(Obstacle::Gone)?;
    let identity = json::infer(&object.identity).unwrap_or(Value::NULL);
    // More releases of OpenTofu take an id than an identity.
    let by_id = read(provider, &kind, provider.import(&kind, &object.id).await).await;
    let (by, remote) = match by_id {
        Ok(it) if it.identity.as_ref().is_none_or(|it| it.data == object.identity) => {
            (("id", quoted(&object.id)), it)
        }
        _ => {
            let found = provider.import_by_identity(&kind, &identity).await;
            (("identity", source_text(&identity)), read(provider, &kind, found).await?)
        }
    };
    let (set, ignored) = settle(provider, &kind, &remote).await?;
    let marked = run.context.secrets.hiding_copies(&kind.block.mark_sensitive(&remote.value));
    let set = Vec::from_iter(
        marked.fields().into_iter().flatten().filter(|(name, _)| set.contains(*name)),
    );
    if let Some((name, _)) = set.iter().find(|(_, it)| !it.deep_marks().is_empty()) {
        return Err(Obstacle::Secret(Name::clone(name)));
    }
    let mut paragraphs = Vec::from_iter(choice.map(|it| format!("provider = {it}")));
    paragraphs.extend(body(&kind.block, set.iter().copied()));
    if !ignored.is_empty() {
        let names = Vec::from_iter(ignored.iter().map(|it| &**it)).join(", ");
        paragraphs.push(braced(
            "lifecycle",
            vec![format!("# An import does not read these.\nignore_changes = [{names}]")],
        ));
    }
    let import = braced(
        "import",
        vec![arguments(vec![("to".into(), resource.to_string()), (by.0.into(), by.1)])],
    );
    let block = braced(
        &format!("resource {} {}", quoted(&resource.kind), quoted(&resource.name)),
        paragraphs,
    );
    let values = Value::object(set.into_iter().map(|(name, it)| (name.clone(), it.clone())));
    Ok(Generated {
        address: InstanceAddr { module: Default::default(), resource, key: None },
        text: format!("{import}\n\n{block}\n"),
        values: json::encode(&values, &values.ty()).unwrap_or_default(),
    })
}

/// `None` where the type implies it.
fn provider_argument(
    run: &Run<'_>,
    ToImport { provider, kind, .. }: &ToImport,
) -> Result<Option<String>, Obstacle> {
    let mut known = run
        .program
        .root
        .declared
        .requirements
        .iter()
        .filter(|(_, it)| it.source == provider.block.source);
    let local = known.next().map_or(&provider.block.source.name, |(name, _)| name);
    match (&provider.block.alias, &provider.key) {
        _ if !provider.block.module.is_root() => Err(Obstacle::ProviderInModule),
        (Some(alias), key) => Ok(Some(format!(
            "{local}.{alias}{}",
            key.as_ref().map(ToString::to_string).unwrap_or_default()
        ))),
        (None, _) => Ok((kind.split('_').next() != Some(local)).then(|| local.to_string())),
    }
}

async fn read(
    provider: &dyn Provider,
    kind: &ResourceType,
    found: Reply<Remote>,
) -> Result<Remote, Obstacle> {
    let mut remote = answer(provider.read(kind, &answer(found)?).await)?;
    remote.value = contract::normalize(&kind.block, &remote.value.unknowns_as_null());
    if remote.value.is_null() { Err(Obstacle::Gone) } else { Ok(remote) }
}

/// The arguments to set, and those to ignore, for which the provider plans no change.
async fn settle(
    provider: &dyn Provider,
    kind: &ResourceType,
    remote: &Remote,
) -> Result<(BTreeSet<Name>, BTreeSet<Name>), Obstacle> {
    let (block, fields) = (&kind.block, remote.value.fields().cloned().unwrap_or_default());
    let is_usual = |name: &Name, value: &Value| match block.attributes.get(name) {
        Some(it) if it.required => true,
        // What is left to the provider and looks like blocks is often managed by other resources.
        Some(it) if it.computed && (it.sensitive || as_blocks(it).is_some()) => false,
        Some(it) if !it.optional || it.deprecated.is_some() => false,
        _ => {
            !is_blank(value)
                && &**name != "id"
                && MERGED.iter().all(|(_, merged)| **merged != **name)
        }
    };
    let mut set = BTreeSet::from_iter(
        fields.iter().filter(|(name, it)| is_usual(name, it)).map(|(name, _)| name.clone()),
    );
    let (mut ignored, mut refused, mut changed) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for _ in 0..MAX_ROUNDS {
        let own = |step: Step, unset: &Value| {
            step.name().filter(|it| set.contains(*it)).map_or(unset, |it| &fields[it]).clone()
        };
        let config = block.empty_value().map_children(own);
        let validated = provider.validate(kind, &config).await;
        let named = validated
            .problems
            .iter()
            .filter(|it| it.diagnostic.is_error())
            .filter_map(|it| it.attribute.steps().first()?.name());
        if let Some(name) = named.filter(|it| set.contains(*it)).max().cloned() {
            set.remove(&name);
            refused.insert(name);
            continue;
        }
        answer(validated)?;
        let proposed = &contract::proposed_new(block, &remote.value, &config);
        let planned = answer(
            provider.plan(kind, PlanRequest { prior: remote, proposed, config: &config }).await,
        )?
        .object
        .value;
        let differs = |(name, it): &(&Name, &Value)| {
            !ignored.contains(*name)
                && planned.field(name).is_some_and(|new| new.is_known() && !new.same_as(it))
        };
        changed = fields.iter().filter(differs).map(|(name, _)| name.clone()).collect();
        if changed.is_empty() {
            return Ok((set, ignored));
        }
        for name in changed.iter().filter(|it| {
            !refused.contains(*it) && block.attributes.get(*it).is_none_or(|it| it.optional)
        }) {
            if fields[name].is_null() { &mut ignored } else { &mut set }.insert(name.clone());
        }
    }
    Err(Obstacle::Unsettled(changed.join(", ")))
}

fn answer<T>(reply: Reply<T>) -> Result<T, Obstacle> {
    let errors: Diagnostics = reply.problems.into_iter().map(|it| it.diagnostic).collect();
    reply.value.filter(|_| !errors.has_errors()).ok_or(Obstacle::Provider(errors))
}

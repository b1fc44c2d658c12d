//! Acting on a person's answer about an interrupted create.

use std::sync::Arc;

use jiff::Timestamp;

use super::{HeldCreate, as_if_created, interrupted};
use crate::engine::Context;
use crate::engine::instance_context::InstanceContext;
use crate::engine::program::Program;
use crate::engine::run::{Done, Run, evaluate_from_state};
use crate::engine::stored::StoredObject;
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Configuration;
use crate::module::addr::{Mode, ObjectAddr};
use crate::state::{Edit, Object, State};

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    /// The object exists, and this is its id for an import.
    Adopt(String),
    /// It does not, so it may be created again if it is still wanted.
    Retry,
}

/// The edits that settle the interrupted create of `object`, to be stored in one commit. Changes
/// nothing, and releases the providers before it returns.
pub async fn resolve(
    configuration: &Configuration,
    state: &State,
    object: &ObjectAddr,
    resolution: &Resolution,
    context: &Context<'_>,
) -> Result<Vec<Edit>, Diagnostics> {
    let mut open = interrupted(&configuration.root, state);
    open.retain(|it| it.intent.object == *object);
    let held = open
        .first()
        .ok_or_else(|| Diagnostic::error(format!("no create of {object} was interrupted")))?;
    let mut edits: Vec<_> = open.iter().map(|it| Edit::Close(it.intent.id)).collect();
    if let Resolution::Adopt(id) = resolution {
        state.add_secrets_to(context.secrets);
        let adopted = Box::pin(adopt(configuration, state, held, id, context)).await;
        context.providers.release().await;
        edits.extend(adopted.map_err(|errors| context.secrets.hide_in(errors.tidied()))?);
    }
    Ok(edits)
}

async fn adopt(
    configuration: &Configuration,
    state: &State,
    held: &HeldCreate,
    id: &str,
    context: &Context<'_>,
) -> Result<Vec<Edit>, Diagnostics> {
    // With the object in the state, its provider is in the program even if its block is gone.
    let mut whole = as_if_created(state);
    let program = Program::compile(configuration, &mut whole, context).await?;
    program.diagnostics.clone().or(())?;
    let run = Run::on_state(&program, context, Timestamp::now());

    // An apply may have moved the old object of a replacement since.
    let moved = held.instance.current();
    let addr = if state.objects.contains_key(&moved) { &moved } else { &held.intent.object };
    let old = state.objects.get(addr);
    let mut edits = Vec::new();
    let outcome = run.drive(async {
        evaluate_from_state(&run, &whole, [&moved]).await?;
        let record = import(&run, &moved, whole.objects.get(&moved), id).await?;
        if let Some(twin) = manager_of(&record, addr, state) {
            let refusal = match twin == addr {
                true => "that is the object which was to be replaced".to_owned(),
                false => format!("that object is already managed, as {twin}"),
            };
            return Err(run.fail(Diagnostic::error(refusal).about(addr)));
        }
        if let Some(old) = old {
            edits.push(Edit::Put(addr.instance.newly_deposed(), old.clone()));
        }
        edits.push(Edit::Put(addr.clone(), Arc::new(record)));
        Ok(())
    });
    let outcome = outcome.await;
    run.finish(outcome).or(edits)
}

/// Where `state` has the object that is to be `adopted` at `addr`. With two records of one
/// object, a plan would rename or delete it for the sake of the other.
fn manager_of<'a>(adopted: &Object, addr: &ObjectAddr, state: &'a State) -> Option<&'a ObjectAddr> {
    let (id, kind) = (adopted.remote_id()?, &addr.instance.resource.kind);
    let is_twin = |(addr, object): &(&ObjectAddr, &Arc<Object>)| {
        let resource = &addr.instance.resource;
        resource.mode == Mode::Managed
            && resource.kind == *kind
            && object.remote_id().is_some_and(|other| id.may_be(&other))
    };
    state.objects.iter().find(is_twin).map(|(addr, _)| addr)
}

async fn import(
    run: &Run<'_>,
    addr: &ObjectAddr,
    planned: Option<&Arc<Object>>,
    id: &str,
) -> Done<Object> {
    let resource = &addr.instance.resource;
    let typed = planned.and_then(|planned| {
        let schema = run.program.schemas.get(&planned.provider.block.source)?;
        Some((planned, schema.resource_type(resource.mode, &resource.kind)?))
    });
    let (planned, kind) = typed.ok_or_else(|| {
        run.fail(Diagnostic::error("no provider has this resource type").about(addr))
    })?;
    let provider = run.program.provider_of(&addr.instance, planned);
    let subject = InstanceContext::new(run, addr, &kind, &provider).await?;
    let found = subject.provider.import(&kind, id).await;
    let absent = || subject.fail(Diagnostic::error("the object to adopt does not exist"));
    let mut remote = subject.read_imported(found).await?.ok_or_else(absent)?;
    remote.value = subject.marked(&planned.mark(&remote.value));
    let tainted =
        subject.node.is_some_and(|node| node.provisioners.iter().any(|it| !it.on_destroy));
    subject.store(&Object { tainted, other: Default::default(), ..Object::clone(planned) }, &remote)
}

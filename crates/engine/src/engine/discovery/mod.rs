//! Objects that a state does not have: listing them, and writing the blocks that would import them.
//!
//! Both go through the provider configurations that the state's objects use. Nothing is changed.

mod generate;
mod text;

use std::collections::BTreeSet;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jiff::Timestamp;

pub use self::generate::{Generated, ToImport, generate};
pub(super) use self::text::block_text;
use super::Context;
use super::program::Program;
use super::run::{Done, Run, evaluate_from_state};
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::Configuration;
use crate::module::addr::{Mode, ProviderInstance};
use crate::provider::Listed;
use crate::state::State;
use crate::value::{Name, Value};

/// A type, and a provider configuration that has it.
pub struct Listable {
    pub provider: ProviderInstance,
    /// The part of that configuration which says where it looks, and as whom.
    pub login: Value,
    pub kind: Name,
    pub can_list: bool,
}

/// Without `kinds`, each type that the state has.
pub async fn listable(
    configuration: &Configuration,
    state: &State,
    kinds: Option<&[Name]>,
    context: &Context<'_>,
) -> Result<Vec<Listable>, Diagnostics> {
    let find = |run: &Run<'_>| {
        let managed =
            state.objects.iter().filter(|(addr, _)| addr.instance.resource.mode == Mode::Managed);
        let used = managed.map(|(addr, it)| {
            (run.program.provider_of(&addr.instance, it), &addr.instance.resource.kind)
        });
        let (used, mut all) = (BTreeSet::from_iter(used), Vec::new());
        for (provider, login) in run.all_logins() {
            let Some(schema) = run.program.schemas.get(&provider.block.source) else { continue };
            let own = used.iter().filter(|(it, _)| *it == provider).map(|(_, kind)| *kind);
            let wanted = kinds.map_or_else(|| Vec::from_iter(own), Vec::from_iter);
            for kind in
                wanted.into_iter().filter(|it| schema.resource_type(Mode::Managed, it).is_some())
            {
                let (provider, login, can_list) =
                    (provider.clone(), login.clone(), schema.can_list(kind));
                all.push(Listable { provider, login, kind: kind.clone(), can_list });
            }
        }
        all
    };
    with_providers(configuration, state, context, |run| std::future::ready(Ok(find(run))).boxed())
        .await
}

/// One answer for each of `wanted`, with what the schema calls sensitive marked.
pub async fn list(
    configuration: &Configuration,
    state: &State,
    wanted: Vec<(ProviderInstance, Name)>,
    context: &Context<'_>,
) -> Result<Vec<Result<Vec<Listed>, Diagnostics>>, Diagnostics> {
    async fn each(
        run: &Run<'_>,
        wanted: Vec<(ProviderInstance, Name)>,
    ) -> Done<Vec<Result<Vec<Listed>, Diagnostics>>> {
        let mut all = Vec::new();
        for (provider, name) in wanted {
            let schema = run.program.schemas.get(&provider.block.source);
            let kind = schema.and_then(|it| it.resource_type(Mode::Managed, &name));
            let kind = kind
                .ok_or_else(|| run.fail(Diagnostic::error(format!("no provider has `{name}`"))))?;
            let reply = run.provider(&provider).await?.list(&kind, &|| async {}.boxed()).await;
            let marked = |it: Listed| Listed { value: kind.block.mark_sensitive(&it.value), ..it };
            let errors = run
                .context
                .secrets
                .hide_in(reply.problems.into_iter().map(|it| it.diagnostic).collect());
            all.push(reply.value.map(|it| it.into_iter().map(marked).collect()).ok_or(errors));
        }
        Ok(all)
    }
    with_providers(configuration, state, context, |run| each(run, wanted).boxed()).await
}

/// Releases the providers before it returns.
async fn with_providers<T>(
    configuration: &Configuration,
    state: &State,
    context: &Context<'_>,
    work: impl for<'a> FnOnce(&'a Run<'a>) -> BoxFuture<'a, Done<T>>,
) -> Result<T, Diagnostics> {
    state.add_secrets_to(context.secrets);
    let working = async {
        let mut state = state.clone();
        let program = Program::compile(configuration, &mut state, context).await?;
        program.diagnostics.clone().or(())?;
        let (run, mut result) = (Run::on_state(&program, context, Timestamp::now()), None);
        let objects = Vec::from_iter(state.objects.keys());
        let outcome = run.drive(async {
            evaluate_from_state(&run, &state, objects).await?;
            result = Some(work(&run).await?);
            Ok(())
        });
        let outcome = outcome.await;
        let diagnostics = run.finish(outcome);
        result.filter(|_| !diagnostics.has_errors()).ok_or(diagnostics)
    };
    let result = Box::pin(working).await;
    context.providers.release().await;
    result.map_err(|errors: Diagnostics| context.secrets.hide_in(errors.tidied()))
}

//! Hides a stack's secrets where nothing has marked them, as in what a provider or a command writes.

use std::collections::BTreeSet;

use super::producers;
use crate::lang::{SecretSet, Source, constant, syntax};
use crate::runner::{Inputs, Notes};
use crate::settings::{Settings, Stack};
use crate::state::{Output, State};
use crate::store::{self, Store, StoreError};

/// Knows the secrets of the stack's `table` and `state`, and those in the outputs that it takes.
pub async fn secrets_of_stack(
    store: &Store,
    settings: &Settings,
    table: Option<&Stack>,
    state: &State,
) -> Result<SecretSet, StoreError> {
    let known_secrets = SecretSet::default();
    state.add_secrets_to(&known_secrets);
    if let Some(table) = table {
        add_unmarked(&known_secrets, settings, table, state);
        let outputs = producers::outputs(store, table).await?;
        add_taken(&known_secrets, store, settings, table, outputs.values().collect()).await?;
    }
    Ok(known_secrets)
}

/// The secrets that a plan of `inputs`, which may be an old baseline's, cannot find by itself.
pub async fn secrets_for_plan(
    store: &Store,
    settings: &Settings,
    stack: &Stack,
    inputs: &Inputs,
    state: &State,
) -> Result<SecretSet, StoreError> {
    let known_secrets = SecretSet::default();
    add_unmarked(&known_secrets, settings, stack, state);
    add_given(&known_secrets, stack, inputs);
    add_taken(&known_secrets, store, settings, stack, inputs.outputs().collect()).await?;
    Ok(known_secrets)
}

/// Adds the secrets of the settings as `inputs` have them.
pub fn add_given(known_secrets: &SecretSet, stack: &Stack, inputs: &Inputs) {
    inputs.secret_vars().for_each(|text| known_secrets.add(text));
    // Those `TF_VAR_*` that are neither written out in the settings nor inherited.
    let is_secret = |name: &String| stack.sets_env(name) && !inputs.plain_env.contains_key(name);
    let tf_vars = inputs.from_environment.iter().filter(|(name, _)| is_secret(name));
    tf_vars.for_each(|(_, text)| add_tf_var(known_secrets, text));
}

/// Adds the secrets that only the settings know of: their own, and the attributes that they mask.
fn add_unmarked(known_secrets: &SecretSet, settings: &Settings, table: &Stack, state: &State) {
    settings.credentials_around(table).iter().for_each(|secret| known_secrets.add(secret));
    settings.secrets_of(table).iter().for_each(|secret| known_secrets.add(secret.expose()));
    settings.secret_tf_vars_of(table).iter().for_each(|it| add_tf_var(known_secrets, it.expose()));
    state.add_masked_to(known_secrets, &table.mask);
}

/// A variable of a complex type reads the text as an expression, and gets no mark.
fn add_tf_var(known_secrets: &SecretSet, text: &str) {
    known_secrets.add(text);
    if let Ok(expression) = syntax::expression(&Source::confidential("", text))
        && let Ok(value) = constant(&expression)
    {
        value.children().for_each(|part| known_secrets.add_all(part));
    }
}

/// Adds what the producers of `stack` hide in the `outputs` that it takes from them. A secret may
/// have passed through several stacks, so this reads the state of each.
async fn add_taken(
    known_secrets: &SecretSet,
    store: &Store,
    settings: &Settings,
    stack: &Stack,
    outputs: Vec<&Output>,
) -> Result<(), StoreError> {
    outputs.iter().for_each(|output| output.add_secrets_to(known_secrets));
    if outputs.iter().all(|output| output.sensitive) {
        return Ok(());
    }
    let (theirs, mut seen) = (SecretSet::default(), BTreeSet::new());
    let mut next = Vec::from_iter(stack.outputs_wanted());
    while let Some((name, _)) = next.pop() {
        if seen.insert(name)
            && let Some(producer) = store::stacks::find(store, name).await?
        {
            let mask = producer.table_in(settings).map_or(&[][..], |it| &it.mask);
            let state = store::state::secret_parts(store, producer.id, mask).await?;
            state.add_secrets_to(&theirs);
            if let Some(table) = producer.table_in(settings) {
                add_unmarked(&theirs, settings, table, &state);
                next.extend(table.outputs_wanted());
            }
        }
    }
    outputs.iter().for_each(|output| known_secrets.add_found(&theirs, &output.value));
    Ok(())
}

pub fn hide_in_notes(known_secrets: &SecretSet, notes: &mut Notes) {
    let parts = notes
        .diagnostics
        .iter_mut()
        .flat_map(|note| [&mut note.summary, &mut note.text].into_iter().chain(&mut note.detail));
    parts.chain(&mut notes.reason).for_each(|text| *text = known_secrets.hide(text));
}

//! Lists objects for the stacks that ask for it, and records those that no state has.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use aplomb_runner::{ListedObject, Listing, Signals};
use serde_json::json;

use super::scratch_run::{ScratchError, ScratchStack, present_stacks};
use super::tasks::{alongside, on_own_thread};
use super::{Controller, Setup};
use crate::engine::discovery::ToImport;
use crate::settings::Stack;
use crate::store::discoveries::{self, Listed, Unlisted};
use crate::store::unmanaged::{self, Found};
use crate::store::{Scope, StackId, Store, StoreError, object_index, object_keys};

const TICK: Duration = Duration::from_secs(5);
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const RETRY: Duration = Duration::from_secs(10 * 60);

/// Never returns, and may be dropped at any time.
pub async fn run(controller: Arc<Controller>) {
    let mut was_on = true;
    loop {
        tokio::time::sleep(TICK).await;
        let setup = controller.setup();
        let is_on = setup.settings.tables().any(|it| it.discovery.is_on());
        if is_on || was_on {
            match discover_due(&controller, &setup).await {
                Ok(()) => was_on = is_on,
                Err(error) => tracing::warn!("cannot look for unmanaged objects: {error}"),
            }
        }
    }
}

/// Lists afresh. False if the stack has no `discover`.
pub async fn discover_now(
    controller: &Arc<Controller>,
    name: &str,
    id: StackId,
) -> Result<bool, StoreError> {
    let setup = controller.setup();
    match present_stacks(controller, &setup)
        .await?
        .into_iter()
        .find(|it| it.name == name && it.discovery.is_on())
    {
        Some(stack) => {
            discover(controller, &setup, (id, &stack), Duration::ZERO).await.map(|()| true)
        }
        None => Ok(false),
    }
}

async fn discover_due(controller: &Arc<Controller>, setup: &Arc<Setup>) -> Result<(), StoreError> {
    let (store, mut stacks) = (&controller.store, present_stacks(controller, setup).await?);
    stacks.retain(|it| it.discovery.is_on());
    discoveries::retain(store, &Vec::from_iter(stacks.iter().map(|it| it.name.clone()))).await?;
    // So that an import ends its object's report, in the metric too.
    object_index::update(store, None).await?;
    let stacks =
        std::collections::HashMap::<_, _>::from_iter(stacks.iter().map(|it| (&it.name, it)));
    for schedule in discoveries::schedules(store).await? {
        let Some(stack) = stacks.get(&schedule.name) else { continue };
        let settings = stack.discovery.fingerprint();
        if (schedule.is_due || schedule.settings.as_ref() != Some(&settings))
            && discoveries::claim(store, schedule.id, &settings, TIME_LIMIT).await?
        {
            // Less than the interval, or a stack would take its own last listing.
            discover(
                controller,
                setup,
                (schedule.id, stack),
                stack.discovery.interval.mul_f64(0.9),
            )
            .await?;
        }
    }
    Ok(())
}

/// A listing up to `max_age` old, by any stack with the same provider configuration, is not made again.
async fn discover(
    controller: &Arc<Controller>,
    setup: &Arc<Setup>,
    (id, stack): (StackId, &Stack),
    max_age: Duration,
) -> Result<(), StoreError> {
    let _turn = controller.scratch_runs.acquire().await;
    let signals = Signals { stop: controller.closing.child_token(), ..Signals::default() };
    let (stop, own) =
        (signals.stop.clone(), (Arc::clone(controller), Arc::clone(setup), stack.clone()));
    let work = async move {
        Box::pin(list(&ScratchStack::read(&own.0, &own.1, &own.2, &signals).await?, max_age)).await
    };
    let timing = async {
        tokio::time::sleep(TIME_LIMIT).await;
        stop.cancel();
    };
    let (interval, whole) = (stack.discovery.interval, |reason| {
        vec![Unlisted { stack: stack.name.clone(), kind: None, reason }]
    });
    let (unlisted, next_in) = match alongside(on_own_thread(work), timing).await {
        Ok(Ok((unlisted, has_failed))) => {
            (unlisted, if has_failed { RETRY.min(interval) } else { interval })
        }
        Ok(Err(ScratchError::Store(error))) => return Err(error),
        Ok(Err(error)) => (whole(error.to_string()), RETRY.min(interval)),
        Err(panic) => {
            tracing::error!("{panic}");
            (whole("an internal error; see the daemon's log".into()), interval)
        }
    };
    discoveries::finish(&controller.store, id, &stack.discovery.fingerprint(), &unlisted, next_in)
        .await
}

/// Gives what could not be listed, and whether another try may do better.
async fn list(
    own: &ScratchStack,
    max_age: Duration,
) -> Result<(Vec<Unlisted>, bool), ScratchError> {
    let ScratchStack { controller, stack, state, signals, .. } = own;
    let (store, run) = (&controller.store, own.load_applied().await?);
    let problem = |it: &Listing, reason| Unlisted {
        stack: stack.name.clone(),
        kind: Some(it.kind.to_string()),
        reason,
    };
    let (mut listed, mut wanted, mut unlisted) = (Vec::new(), Vec::new(), Vec::new());
    for listing in run.session.stack.listings(state, stack.discovery.kinds.clone(), signals).await?
    {
        if !listing.can_list {
            unlisted.push(problem(&listing, "no provider of the stack can list this type".into()));
        } else if let Some(objects) =
            discoveries::listing(store, scope_of(store, &listing), max_age).await?
        {
            listed.push((listing, objects));
        } else {
            wanted.push(listing);
        }
    }
    let answers = if wanted.is_empty() {
        Vec::new()
    } else {
        run.session.stack.list(state, wanted.clone(), signals).await?
    };
    let mut failed = Vec::new();
    for (listing, answer) in wanted.into_iter().zip(answers) {
        match answer {
            Ok(objects) => {
                let objects = without_managed(store, &listing, objects).await?;
                discoveries::save_listing(store, scope_of(store, &listing), &objects).await?;
                listed.push((listing, objects));
            }
            Err(reason) => {
                failed.push(listing.kind.to_string());
                unlisted.push(problem(&listing, reason));
            }
        }
    }
    let (ignores, mut found) = (stack.discovery.ignores(), Vec::new());
    for (Listing { provider, kind, .. }, objects) in listed {
        found.extend(objects.into_iter().map(|Listed { id, name, identity, keys }| Found {
            is_ignored: ignores(&kind, &id) || ignores(&kind, &name),
            object: ToImport { provider: provider.clone(), kind: kind.clone(), id, name, identity },
            keys,
        }));
    }
    unmanaged::replace(store, own.id, &found, &failed).await?;
    Ok((unlisted, !failed.is_empty()))
}

fn scope_of(store: &Store, listing: &Listing) -> i64 {
    store
        .cipher()
        .digester("listing")
        .with(json!([listing.credentials, listing.kind]).to_string())
        .finish_as_number()
}

/// A managed object that is destroyed while its listing is shared must not pass for unmanaged.
async fn without_managed(
    store: &Store,
    listing: &Listing,
    objects: Vec<ListedObject>,
) -> Result<Vec<Listed>, StoreError> {
    let listed = |ListedObject { name, identity, attributes }| {
        let keys = object_keys::of_listed(&listing.kind, &attributes, &identity)
            .iter()
            .map(|it| it.hash(store.cipher()))
            .collect();
        let id = [&attributes["id"], &identity["id"], &identity["arn"]]
            .into_iter()
            .find_map(|it| it.as_str())
            .unwrap_or(&name)
            .to_owned();
        Listed { id, name, identity, keys }
    };
    let mut all = Vec::from_iter(objects.into_iter().map(listed));
    object_index::update(store, None).await?;
    let keys = Vec::from_iter(all.iter().flat_map(|it| it.keys.iter().copied()));
    let managed = HashSet::<_>::from_iter(
        object_index::find(store, &Scope::ALL, &keys, None, i64::MAX)
            .await?
            .into_iter()
            .flat_map(|it| it.keys),
    );
    all.retain(|it| !it.keys.iter().any(|key| managed.contains(key)));
    Ok(all)
}

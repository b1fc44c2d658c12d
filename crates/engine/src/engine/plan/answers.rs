//! Tells a data source's new answer from one that differs at every read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::planner::Planner;
use super::{Unattended, Volatile};
use crate::engine::instance_context::InstanceContext;
use crate::engine::run::Done;
use crate::engine::stored::StoredObject;
use crate::engine::volatile::{self, Kept};
use crate::lang::Diagnostic;
use crate::state::Object;
use crate::value::{Path, Value};

/// The wait before the second read, so that a clock which counts seconds has moved.
const TICK: Duration = Duration::from_millis(1050);

pub struct Steadied {
    pub value: Value,
    /// Whether it differs from the stored answer outside its volatile places.
    pub is_new: bool,
}

/// Gives the `fresh` answer to `config` with earlier values in its volatile places. `stored` is the
/// state's answer, if that was to the same question.
pub async fn steady(
    planner: &Planner<'_>,
    Unattended { is_quick, pinned }: &Unattended,
    subject: &InstanceContext<'_>,
    (config, fresh): (&Value, Value),
    stored: Option<&Value>,
) -> Done<Steadied> {
    let (addr, block) = (&subject.addr.instance, subject.addr.instance.block());
    let offered = pinned.answers.as_ref().and_then(|all| match all.get(addr) {
        Some(answer) => answer.decode(subject.kind),
        None => stored.cloned(),
    });
    let earlier =
        if planner.options.volatile == Volatile::Keep { stored } else { offered.as_ref() };

    // An old token would let no provider in.
    let mut places = BTreeSet::new();
    if !planner.run.program.configuring_providers.contains(&block) {
        places.extend(pinned.volatile.get(addr).into_iter().flatten().cloned());
        if !is_quick
            && earlier.or(stored).is_some_and(|it| !differing(&fresh, it, &places).is_empty())
        {
            tokio::time::sleep(if earlier.is_some() { TICK } else { Duration::ZERO }).await;
            let again = subject.read_data(config).await?;
            places.extend(again.iter().flat_map(|it| volatile::differing(&fresh, it)));
        }
    }
    let is_lost = |old: &Value, new: Option<&Value>| {
        let exists = |it: &Value| {
            it.as_str().is_some_and(|it| planner.run.program.folder.join(it).is_file())
        };
        planner.options.volatile != Volatile::Keep && new.is_some_and(exists) && !exists(old)
    };
    let keep = |path: &Path| {
        let old = earlier?.at(path).filter(|old| !is_lost(old, fresh.at(path)))?;
        Some((path.clone(), old.clone()))
    };
    let value = Kept(places.iter().filter_map(keep).collect()).put_into(&fresh);

    let found = &mut planner.findings.lock().unattended;
    let unpinned = offered.map(|it| differing(&value, &it, &places)).filter(|it| !it.is_empty());
    found.unpinned.extend(unpinned.map(|places| (addr.clone(), places)));
    let is_new = stored.is_none_or(|it| !differing(&value, it, &places).is_empty());
    if !places.is_empty() {
        found.pinned.volatile.insert(addr.clone(), places);
    }
    Ok(Steadied { value, is_new })
}

/// Notes an answer that the state does not have, so that the plan can be made again with it.
pub fn pin(planner: &Planner<'_>, subject: &InstanceContext<'_>, record: &Object) {
    let (addr, pinned) = (subject.addr, &mut planner.findings.lock().unattended.pinned);
    if planner.state.objects.get(addr).is_none_or(|it| it.attributes != record.attributes) {
        let answers = pinned.answers.get_or_insert_default();
        answers.insert(addr.instance.clone(), Arc::new(record.clone()));
    }
    if pinned.volatile.contains_key(&addr.instance) {
        let warning = Diagnostic::warning("a part of its answer differs from one read to the next");
        let detail =
            "that part gets a fresh value along with new inputs, and never starts a run by itself";
        let span = subject.node.map(|node| node.block.span.clone());
        planner.run.report(Diagnostic { span, ..warning }.about(addr).detail(detail));
    }
}

fn differing(one: &Value, other: &Value, but: &BTreeSet<Path>) -> BTreeSet<Path> {
    let all = volatile::differing(one, other).into_iter();
    all.filter(|path| !but.iter().any(|outer| path.starts_with(outer))).collect()
}

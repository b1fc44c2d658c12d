//! Says what has caused a run, besides its trigger.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::{Context, PlanKind, Planned, attribution, origins};
use crate::report::{DriftKind, DriftedAttribute, Origin, OriginKind};
use crate::runner::{PinnedInputs, Versions};
use crate::source::modules::version_of_pin;
use crate::store::{ChangedValue, RunCause, RunCauseCode, some_of};

/// Beyond these, only the old ids of objects that are created again are kept.
const MAX_CAUSES: usize = 20;

pub fn of(cx: Context, kind: PlanKind, planned: &Planned) -> Vec<RunCause> {
    let report = &planned.report;
    let baseline = cx.reports.plan(PlanKind::Baseline).and_then(|it| it.as_ref().ok());
    let mut judged = baseline.map(|it| origins::judge(cx, it)).unwrap_or_default();
    judged.retain(|(origin, _)| {
        let is_same = |own: &Origin| (own.kind, &own.source) == (origin.kind, &origin.source);
        cx.snapshot.baseline.is_some() && report.origins.iter().any(is_same)
    });
    let applied = cx.snapshot.applied().filter(|_| kind == PlanKind::NewInputs);
    let mut causes = applied
        .map(|it| version_changes(&it.pinned.versions(), &planned.target.pinned))
        .unwrap_or_default();
    causes.extend(judged.iter().map(|(origin, _)| of_origin(origin)));

    // A plan of new inputs may seem to undo drift where it only gives a provider other defaults.
    let drifted =
        attribution::drifted(cx, report, kind != PlanKind::NewInputs || baseline.is_none());
    let changed =
        report.changes.iter().filter(|it| it.exists && attribution::has_drifted(it, &drifted));
    for address in changed.map(|it| &it.object.instance).take(MAX_CAUSES) {
        let found = report.drift.iter().find(|it| it.address == *address);
        let values = found.iter().flat_map(|it| &it.attributes).map(changed_value).collect();
        causes.push(cause(RunCauseCode::Drift, address, "has drifted", values));
    }
    causes.truncate(MAX_CAUSES);
    let ids = BTreeMap::from_iter(report.refresh.gone.iter().map(|it| (&it.address, &it.id)));
    for deleted in report.drift.iter().filter(|it| it.kind == DriftKind::Deleted) {
        let old = ids.get(&deleted.address).and_then(|id| id.as_deref());
        let id =
            old.map(|old| ChangedValue { path: "id".into(), old: old.into(), new: Json::Null });
        causes.push(cause(
            RunCauseCode::Deletion,
            &deleted.address,
            "was deleted",
            id.into_iter().collect(),
        ));
    }
    causes
}

fn of_origin(origin: &Origin) -> RunCause {
    let (code, what) = match origin.kind {
        OriginKind::Answer => (RunCauseCode::Answer, "has a new answer"),
        OriginKind::RemoteState => (RunCauseCode::RemoteState, "has new outputs"),
        OriginKind::Attribute => (RunCauseCode::Attribute, "has moved by itself"),
        OriginKind::Expiry => (RunCauseCode::Expiry, "has expired"),
        OriginKind::Provider => (RunCauseCode::Provider, "is changed by its provider"),
        OriginKind::Inputs => {
            (RunCauseCode::Configuration, "has changed through a file, a path or an earlier run")
        }
    };
    let values = origin.values.iter().map(changed_value).collect();
    match &origin.source {
        Some(source) => cause(code, source, what, values),
        None => {
            let affected = some_of(&Vec::from_iter(origin.affected.iter().cloned()));
            RunCause {
                code,
                message: format!("the configuration of {affected} {what}"),
                source: None,
                values,
            }
        }
    }
}

/// Those of providers and modules that the plan changes.
pub fn version_changes(old: &Versions, new: &PinnedInputs) -> Vec<RunCause> {
    let providers = new.providers.iter().filter_map(|(name, new)| {
        Some((format!("provider {name}"), old.providers.get(name)?.clone(), new.clone()))
    });
    let modules = new.modules.iter().filter_map(|(name, new)| {
        Some((
            format!("module {name}"),
            version_of_pin(old.modules.get(name)?)?,
            version_of_pin(new)?,
        ))
    });
    let version = |(name, old, new): (String, String, String)| {
        let what = format!("goes from {old} to {new}");
        let value = ChangedValue { path: "version".into(), old: old.into(), new: new.into() };
        cause(RunCauseCode::Version, &name, &what, vec![value])
    };
    providers.chain(modules).filter(|(_, old, new)| old != new).map(version).collect()
}

fn cause(
    code: RunCauseCode,
    source: &impl ToString,
    what: &str,
    values: Vec<ChangedValue>,
) -> RunCause {
    let source = source.to_string();
    RunCause { code, message: format!("{source} {what}"), source: Some(source), values }
}

fn changed_value(DriftedAttribute { path, expected, actual }: &DriftedAttribute) -> ChangedValue {
    ChangedValue { path: path.clone(), old: expected.clone(), new: actual.clone() }
}

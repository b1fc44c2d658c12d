//! Which values are secret, and values as plain JSON with or without them.

use serde_json::Value as Json;

use crate::engine::plan::{Change, Drift, OutputChange, Plan};
use crate::lang::HIDDEN;
use crate::module::addr::ProviderInstance;
use crate::state::copied_paths;
use crate::value::{Data, Marks, Path, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secrets {
    Shown,
    Hidden,
}

impl Secrets {
    /// `value` as it may be shown. `more` are further places to hide.
    pub(super) fn filter(self, value: &Value, more: &[Path]) -> Value {
        match self {
            Self::Shown => value.clone(),
            Self::Hidden => hide(&value.with_sensitive_paths(more)),
        }
    }
}

pub fn is_secret(value: &Value) -> bool {
    !value.marks().is_empty()
}

/// Replaces each secret whole, so that neither its keys nor its size show. What is null or unknown
/// has nothing to give away.
pub fn hide(value: &Value) -> Value {
    if value.deep_marks().is_empty() || value.is_null() || !value.is_known() {
        value.clone()
    } else if is_secret(value) {
        Value::from(HIDDEN).with_marks(value.marks())
    } else {
        value.map_children(|_, child| hide(child))
    }
}

/// The places that are secret in any version of an object. A value that has only just been marked
/// is still there, unmarked, in the older ones.
pub fn secret_places(plan: &Plan) -> impl Fn(&Change) -> Vec<Path> {
    let drift: std::collections::BTreeMap<_, _> =
        plan.drift.iter().map(|drift| (&drift.instance, drift)).collect();
    move |change| {
        let earlier = drift.get(&change.object.instance).map(|drift| &drift.stored);
        let versions = [&change.before, &change.after].into_iter().chain(earlier);
        [places(&change.provider, versions), change.kind.unmarked_secrets()].concat()
    }
}

/// As [`secret_places`], from the side of the refresh.
pub fn secret_places_in_drift(plan: &Plan, drift: &Drift) -> Vec<Path> {
    let change = plan.change(&drift.instance.current());
    let later = change.into_iter().flat_map(|change| [&change.before, &change.after]);
    places(&drift.provider, [&drift.stored, &drift.actual].into_iter().chain(later))
}

fn places<'a>(provider: &ProviderInstance, versions: impl Iterator<Item = &'a Value>) -> Vec<Path> {
    let mut paths: Vec<_> = versions.flat_map(Value::path_marks).map(|(path, _)| path).collect();
    paths.sort();
    paths.dedup();
    paths.extend(copied_paths(provider, &paths));
    paths
}

/// An output's old and new value, both marked if either is sensitive.
pub fn output_sides(output: &OutputChange) -> [Value; 2] {
    let secret = output.was_sensitive || output.sensitive;
    let marks = if secret { Marks::SENSITIVE } else { Marks::NONE };
    [&output.before, &output.after].map(|value| value.clone().with_marks(marks))
}

/// JSON without types or marks. An unknown is left out of a mapping, and is null anywhere else.
pub fn plain(value: &Value) -> Json {
    match value.data() {
        Data::Null(_) | Data::Unknown(..) => Json::Null,
        Data::Bool(truth) => Json::Bool(*truth),
        // OpenTofu prints what its plan file holds: no sign on zero, and a double where one fits.
        Data::Number(number) if number.is_zero() => 0.into(),
        Data::Number(number) => {
            let digits = number.as_double().as_ref().unwrap_or(number).to_string();
            // JSON has no number for infinity.
            digits.parse().map_or(Json::String(digits), Json::Number)
        }
        Data::String(text) => Json::from(&**text),
        Data::List(items) | Data::Set(items) | Data::Tuple(items) => {
            items.iter().map(plain).collect()
        }
        Data::Map(fields) | Data::Object(fields) => {
            let known = fields.iter().filter(|(_, field)| field.is_known());
            known.map(|(name, field)| (&**name, plain(field))).collect()
        }
    }
}

//! The configuration that an object was last given, which a correction gives it again.

use std::sync::Arc;

use super::volatile::{Kept, same_shape};
use crate::provider::ResourceType;
use crate::state::{AppliedConfig, Object, storable};
use crate::value::{Data, Path, Value, json};

#[derive(Clone)]
pub struct LastApplied {
    /// With the marks that its object has.
    value: Value,
    stored: Arc<AppliedConfig>,
}

impl LastApplied {
    /// `None` for an object that another tool wrote, or whose schema has changed since.
    pub fn of(object: &Object, kind: &ResourceType) -> Option<Self> {
        use super::stored::StoredObject;
        let stored = object.applied.clone()?;
        let value = json::decode(&serde_json::from_str(&stored.json).ok()?, &kind.block.ty).ok()?;
        Some(Self { value: object.mark(&value), stored })
    }

    /// The record of `config`, in whose `kept` places what was applied `earlier` still stands.
    pub fn record(
        kind: &ResourceType,
        config: &Value,
        kept: &Kept,
        earlier: Option<&Self>,
    ) -> Option<Arc<AppliedConfig>> {
        let config = kept.put_into(config);
        let mut unrecorded = kind.block.paths_where(&config, &|attribute| attribute.write_only);
        let nulls = unrecorded.iter().filter_map(|path| Some((path.clone(), config.at(path)?)));
        let nulls = Kept(nulls.map(|(path, value)| (path, Value::null(value.ty()))).collect());
        let config = nulls.put_into(&config);
        unrecorded.extend(unknown_places(&config));
        // Such a place has its value from the provider, which may have hashed it.
        let places = kept.0.iter().map(|(path, _)| path);
        unrecorded
            .extend(places.filter(|it| earlier.and_then(|old| old.at(it)).is_none()).cloned());

        let mut json = storable(&config, &kind.block.ty).ok()?;
        json.as_object_mut()?.retain(|_, value| !value.is_null());
        Some(Arc::new(AppliedConfig { json: json.to_string(), unrecorded, outdated: Vec::new() }))
    }

    /// `None` where it is not recorded, or is outdated.
    pub fn at(&self, path: &Path) -> Option<&Value> {
        let overlaps = |gap: &Path| path.starts_with(gap) || gap.starts_with(path);
        self.value.at(path).filter(|_| !self.gaps().any(overlaps))
    }

    /// The places that refer to an object which a correction has changed since.
    pub fn outdated(&self) -> &[Path] {
        &self.stored.outdated
    }

    /// What must be put into `config` to make it this one again. The `free` places stay as they are.
    pub fn differences(&self, config: &Value, free: &[Path]) -> Kept {
        let mut found = Vec::new();
        config.walk(&mut Path::default(), &mut |path, here| {
            let mut gaps = self.gaps().chain(free);
            let Some(applied) = self.value.at(path).filter(|it| !it.same_as(here)) else {
                return false;
            };
            if gaps.clone().any(|gap| path.starts_with(gap)) {
                return false;
            }
            let goes_on = same_shape(here, applied);
            if !goes_on && !gaps.any(|gap| gap.starts_with(path)) {
                found.push((path.clone(), applied.clone().with_marks(here.marks())));
            }
            goes_on
        });
        Kept(found)
    }

    /// Whether `config` asks for something new at `path`, where the object has what was applied.
    pub fn is_superseded_at(&self, path: &Path, config: &Value, actual: &Value) -> bool {
        let or_null = |whole: &Value| whole.at(path).cloned().unwrap_or(Value::NULL);
        let applied = or_null(&self.value);
        !self.gaps().any(|gap| path.starts_with(gap))
            && applied.same_as(actual)
            && !applied.same_as(&or_null(config))
    }

    fn gaps(&self) -> impl Iterator<Item = &Path> + Clone {
        self.stored.unrecorded.iter().chain(&self.stored.outdated)
    }
}

/// A set with an unknown in it counts whole, since its elements have no paths that last.
pub fn unknown_places(value: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    value.walk(&mut Path::default(), &mut |path, here| {
        let is_whole = !here.is_known() || matches!(here.data(), Data::Set(_));
        if is_whole && !here.is_wholly_known() {
            found.push(path.clone());
        }
        !is_whole && !here.is_wholly_known()
    });
    found
}

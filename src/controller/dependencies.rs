//! Which stacks use which providers and modules.

use std::collections::{BTreeMap, BTreeSet};

use aplomb_runner::Versions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inputs::InputFingerprint;
use crate::source::modules::version_of_pin;
use crate::store::{self, Scope, Store, StoreError};

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    pub kind: DependencyKind,
    /// For a module of the stack's own repository, its folder.
    pub source: String,
    /// For a module from Git or an archive, the start of its hash.
    pub version: Option<String>,
    pub stack: String,
}

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DependencyKind {
    Provider,
    Module,
}

/// Those of each stack's last apply. One that has applied nothing gives those of its last load.
pub async fn dependencies(
    store: &Store,
    scope: &Scope,
) -> Result<BTreeSet<Dependency>, StoreError> {
    let mut versions = BTreeMap::from_iter(store::memos::load_all::<Versions>(store, scope).await?);
    versions.extend(
        store::snapshot::baselines(store, scope)
            .await?
            .into_iter()
            .map(|(name, it)| (name, it.versions())),
    );
    let folders =
        BTreeMap::from_iter(store::memos::load_all::<InputFingerprint>(store, scope).await?);
    let mut all = BTreeSet::new();
    for stack in store::stacks::list_within(store, scope, &store::Page::ALL)
        .await?
        .into_iter()
        .filter(|it| it.vanished.is_none())
    {
        let mut add = |kind, source, version| {
            all.insert(Dependency { kind, source, version, stack: stack.name.clone() })
        };
        let Versions { providers, modules } = versions.remove(&stack.name).unwrap_or_default();
        for (source, version) in providers {
            add(DependencyKind::Provider, source, Some(version));
        }
        for pin in modules.values() {
            add(
                DependencyKind::Module,
                pin.split(' ').next().unwrap_or_default().into(),
                version_of_pin(pin),
            );
        }
        let own = std::path::Path::new(stack.path.as_deref().unwrap_or_default());
        for folder in folders.get(&stack.name).into_iter().flat_map(|it| it.input_paths.modules()) {
            if folder != own && std::path::Path::new(".").join(folder) != own {
                add(DependencyKind::Module, format!("./{}", folder.display()), None);
            }
        }
    }
    Ok(all)
}

//! The settings, and all that is made from them. A reload swaps the whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::repository::Source;
use crate::provider::pool::Pool;
use crate::settings::Settings;
use crate::source::modules::Modules;

pub struct Setup {
    pub settings: Settings,
    /// By repository name.
    pub sources: BTreeMap<String, Arc<Source>>,
    pub modules: Modules,
    pub pool: Arc<Pool>,
}

impl Setup {
    /// A repository that is as it was in `old` goes on being followed without a break.
    pub fn new(settings: Settings, old: Option<&Self>) -> Self {
        let sources = settings.repositories.iter().map(|(name, repository)| {
            let kept = old.filter(|old| old.settings.repositories.get(name) == Some(repository));
            let source = kept.and_then(|old| old.sources.get(name).cloned()).unwrap_or_else(|| {
                let folder = settings.data_dir.join("mirrors").join(format!("{name}.git"));
                Arc::new(Source::new(repository, folder))
            });
            (name.clone(), source)
        });
        let pool =
            Arc::new(Pool::new(settings.pool.clone(), settings.data_dir.join("cache/empty")));
        Self { sources: sources.collect(), modules: settings.modules(), pool, settings }
    }
}

//! Lists objects through a stack's providers, and writes the blocks that would import them.

use std::sync::Arc;

use aplomb_engine::engine::discovery::{self, Generated, Listable, ToImport};
use aplomb_engine::provider::pool::Key;
use aplomb_engine::provider::{Checking, Depth, Listed, credentials};
use aplomb_lang::module::addr::ProviderInstance;
use aplomb_lang::state::State;
use aplomb_lang::value::Name;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::Evaluation;
use crate::{Errors, Signals};

/// One type through one provider configuration.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub provider: ProviderInstance,
    pub kind: Name,
    /// The same for stacks that would get the same answer. It is made from secrets, without a key.
    pub credentials: Key,
    pub can_list: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ListedObject {
    pub name: String,
    pub identity: Json,
    /// Those of its attributes that are one value, and no secret.
    pub attributes: Json,
}

impl Evaluation {
    pub async fn listings(
        &self,
        state: &State,
        kinds: Option<Vec<Name>>,
        signals: &Signals,
    ) -> Result<Vec<Listing>, Errors> {
        let providers = self.checking(signals);
        let context = self.context(&providers, &signals.stop);
        let all =
            discovery::listable(&self.configuration, state, kinds.as_deref(), &context).await?;
        let listing = |Listable { provider, login, kind, can_list }| Listing {
            provider,
            kind,
            can_list,
            credentials: credentials::fingerprint(&self.providers, &login),
        };
        Ok(all.into_iter().map(listing).collect())
    }

    pub async fn list(
        &self,
        state: &State,
        wanted: Vec<Listing>,
        signals: &Signals,
    ) -> Result<Vec<Result<Vec<ListedObject>, String>>, Errors> {
        let providers = self.checking(signals);
        let context = self.context(&providers, &signals.stop);
        let wanted = wanted.into_iter().map(|it| (it.provider, it.kind)).collect();
        let object = |Listed { identity, name, value }| {
            let value = context.secrets.hiding_copies(&value);
            let plain = value
                .fields()
                .into_iter()
                .flatten()
                .filter(|(_, it)| it.ty().is_primitive() && it.marks().is_empty());
            let attributes =
                plain.map(|(name, it)| (&**name, aplomb_engine::report::plain(it))).collect();
            ListedObject { name: self.hide(&name), identity: identity.data, attributes }
        };
        let all = discovery::list(&self.configuration, state, wanted, &context).await?.into_iter();
        Ok(all
            .map(|it| {
                it.map(|all| all.into_iter().map(object).collect()).map_err(|it| it.to_string())
            })
            .collect())
    }

    pub async fn generate(
        &self,
        state: &State,
        objects: Vec<ToImport>,
        signals: &Signals,
    ) -> Result<Vec<Result<Generated, String>>, Errors> {
        let providers = self.checking(signals);
        Ok(discovery::generate(
            &self.configuration,
            state,
            objects,
            &self.context(&providers, &signals.stop),
        )
        .await?)
    }

    fn checking(&self, signals: &Signals) -> Checking {
        Checking::new(Depth::Full, &self.providers, &self.pool, &Arc::default(), &signals.urgent)
    }
}

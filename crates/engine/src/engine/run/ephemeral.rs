//! Ephemeral resources: opened once in each run, renewed while it lasts, and closed at its end.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::{Done, Each, EvalScope, Run, all};
use crate::engine::contract;
use crate::engine::program::ResourceNode;
use crate::lang::Diagnostic;
use crate::module::Reference;
use crate::module::addr::{InstanceAddr, ProviderInstance};
use crate::provider::{KeepAlive, Provider, ResourceType};
use crate::value::{Marks, Value};

const RENEWAL_CHECK: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Opened {
    pub addr: InstanceAddr,
    pub kind: Arc<ResourceType>,
    pub instance: ProviderInstance,
    provider: Arc<dyn Provider>,
    private: Vec<u8>,
    renew_at: Option<Timestamp>,
}

impl Run<'_> {
    /// Opens every instance of the block, and gives the block its value.
    pub async fn open_all(&self, node: &ResourceNode) -> Done {
        for frame in self.frames(&node.addr.module).iter() {
            let scope = EvalScope::new(self, frame);
            let instances = scope.expand(&node.block.repetition)?;
            let opening = instances
                .iter()
                .map(|each| self.in_turn(move || self.open(node, scope.with_each(each), false)));
            let values =
                instances.iter().map(Each::key).zip(all(join_all(opening).await)?).collect();
            frame.set(
                Reference::Resource(node.block.addr.clone()),
                Each::assemble(&node.block.repetition, values, &node.kind.block.ty),
            );
        }
        Ok(())
    }

    /// Its value is unknown if it has to `wait` for the apply, or if its configuration is unknown.
    pub async fn open(&self, node: &ResourceNode, scope: EvalScope<'_>, wait: bool) -> Done<Value> {
        let (kind, lifecycle) = (&node.kind, &node.block.lifecycle);
        let addr = scope.frame.instance(&node.block.addr, scope.each);
        scope.require(&lifecycle.preconditions, &addr)?;
        let config = scope.fill(&node.form)?;
        let plain = config.unmarked_deep();
        let value = if wait || !plain.is_wholly_known() {
            contract::unread(&kind.block, &plain)
        } else {
            let instance = scope.pick_provider(&node.provider)?;
            let provider = self.provider(&instance).await?;
            self.answer(provider.validate(kind, &plain).await, Some(&node.form), &addr)?;
            let (value, KeepAlive { private, renew_at }) =
                self.answer(provider.open(kind, &plain).await, Some(&node.form), &addr)?;
            self.opened.lock().push(Opened {
                addr: addr.clone(),
                kind: kind.clone(),
                instance,
                provider,
                private,
                renew_at,
            });
            if value.is_null() || !value.is_wholly_known() {
                let fault =
                    Diagnostic::error("the provider opened it as null, or with unknown values");
                return Err(self.fail(fault.about(&addr).at(&node.block.span)));
            }
            value
        };
        let value = kind
            .block
            .mark_sensitive(&value.with_path_marks(&config.path_marks()))
            .with_marks(Marks::EPHEMERAL);
        scope.with_self(&addr.resource, &value).require(&lifecycle.postconditions, &addr)?;
        Ok(value)
    }

    pub fn opened(&self) -> Vec<Opened> {
        self.opened.lock().clone()
    }

    /// A failed renewal fails the run, and is not tried again.
    pub(super) async fn keep_renewing(&self) -> Infallible {
        loop {
            tokio::time::sleep(RENEWAL_CHECK).await;
            let soon = Timestamp::now().checked_add(RENEWAL_CHECK).unwrap_or(Timestamp::MAX);
            let is_due =
                |(_, open): &(usize, Opened)| open.renew_at.is_some_and(|time| time <= soon);
            let due: Vec<_> =
                self.opened.lock().iter().cloned().enumerate().filter(is_due).collect();
            for (position, open) in due {
                let renewed = self.answer(
                    open.provider.renew(&open.kind, &open.private).await,
                    None,
                    &open.addr,
                );
                let KeepAlive { private, renew_at } =
                    renewed.unwrap_or(KeepAlive { private: open.private.clone(), renew_at: None });
                self.opened
                    .lock()
                    .get_mut(position)
                    .into_iter()
                    .for_each(|slot| (slot.private, slot.renew_at) = (private.clone(), renew_at));
            }
        }
    }

    /// Last opened, first closed: a later one may have been opened with an earlier one's secret.
    pub(super) async fn close_all(&self) -> Done {
        let mut outcome = Ok(());
        let opened = std::mem::take(&mut *self.opened.lock());
        for open in opened.into_iter().rev() {
            outcome = outcome.and(self.answer(
                open.provider.close(&open.kind, &open.private).await,
                None,
                &open.addr,
            ));
        }
        outcome
    }
}

//! Which provider configuration each resource gets.

use std::sync::Arc;

use petgraph::graph::NodeIndex;

use super::build::Builder;
use super::{NodeKind, Program};
use crate::engine::form::DecodedBody;
use crate::lang::ast::Expr;
use crate::lang::{Diagnostic, Diagnostics, Source, Span};
use crate::module::Module;
use crate::module::addr::{InstanceAddr, ProviderAddr, ProviderInstance, ProviderSource};
use crate::module::blocks::{ModuleCall, ProviderBlock, ProviderChoice, ProviderName, Repetition};
use crate::state::Object;
use crate::value::Name;

pub struct ProviderNode {
    pub addr: ProviderAddr,
    /// `None` when it is only implied.
    pub block: Option<Arc<ProviderBlock>>,
    /// An empty configuration that lacks a required argument is valid, but cannot be planned. Nor
    /// can an alias that the root module expects from a caller.
    pub form: Result<Arc<DecodedBody>, Diagnostics>,
}

pub struct ProviderUse {
    pub node: NodeIndex,
    pub addr: ProviderAddr,
    pub key: Option<ProviderKey>,
}

/// The expression that picks one instance of a provider block with `for_each`.
pub enum ProviderKey {
    Own(Expr),
    /// From the call of the module that is this many calls deep.
    Passed {
        expr: Expr,
        depth: usize,
    },
}

impl ProviderUse {
    pub fn without_key(&self) -> ProviderInstance {
        ProviderInstance { block: self.addr.clone(), key: None }
    }
}

impl Program {
    /// The provider that the object's block has now, unless the block is gone or picks one by key.
    pub fn provider_of(&self, addr: &InstanceAddr, stored: &Object) -> ProviderInstance {
        let configured = self.resource(&addr.block()).filter(|node| node.provider.key.is_none());
        configured.map_or_else(|| stored.provider.clone(), |node| node.provider.without_key())
    }
}

impl Builder {
    pub fn resolve_provider(
        &mut self,
        module: &Arc<Module>,
        choice: &ProviderChoice,
    ) -> Result<ProviderUse, Diagnostics> {
        let undeclared = || {
            Diagnostic::error(format!("there is no provider configuration `{}`", choice.name))
                .at(&choice.span)
        };
        let (source, mut alias) = module.declared.identify(&choice.name).ok_or_else(undeclared)?;
        let mut key = choice.key.clone().map(ProviderKey::Own);
        let root = self.program.root.clone();
        let mut current = module;
        let block = loop {
            let own = own_block(current, &source, &alias);
            let caller = current.path.0.split_last().and_then(|(name, above)| {
                let parent = root.descendant(above)?;
                Some((parent, parent.declared.calls.get(name)?))
            });
            let is_wanted = |name: &ProviderName| {
                current.declared.identify(name) == Some((source.clone(), alias.clone()))
            };
            let passed = caller
                .and_then(|(_, call)| call.providers.iter().find(|(inner, _)| is_wanted(inner)));
            match (own, caller, passed) {
                (_, Some((parent, _)), Some((_, outer))) => {
                    let depth = current.path.0.len();
                    key = key.or(outer.key.clone().map(|expr| ProviderKey::Passed { expr, depth }));
                    (current, alias) = (parent, outer.name.alias.clone());
                }
                (Some(block), ..) => break Some(block),
                (None, None, _) if expects_alias(current, &source, &alias) => break None,
                _ if alias.is_some() => {
                    let advice = "declare it with a `provider` block, or pass it to the module \
                                  with `providers`";
                    return Err(undeclared().detail(advice).into());
                }
                (None, Some((parent, _)), None) => current = parent,
                (None, None, _) => break None,
            }
        };
        if block.is_some_and(|block| block.for_each.is_some()) != key.is_some() {
            let error = Diagnostic::error(
                "a provider is picked with an instance key exactly when its block has `for_each`",
            );
            return Err(error.at(&choice.span).into());
        }
        let addr = ProviderAddr { module: current.path.clone(), source, alias };
        Ok(ProviderUse {
            node: self.provider_node(current, &addr, block, &choice.span)?,
            addr,
            key,
        })
    }

    /// The configuration that an object was made with has to outlive it.
    pub fn stored_provider(&mut self, addr: &ProviderAddr) -> Result<NodeIndex, Diagnostic> {
        let root = self.program.root.clone();
        let module = root.descendant(&addr.module.0);
        let block = module.and_then(|module| own_block(module, &addr.source, &addr.alias));
        let gone = || {
            Diagnostic::error(format!("its provider configuration {addr} is gone"))
                .detail("put the provider block back until the object has been deleted")
        };
        let module = module
            .filter(|_| block.is_some() || (addr.module.is_root() && addr.alias.is_none()))
            .ok_or_else(gone)?;
        let nowhere = Span::new(&Source::confidential(addr.to_string(), ""), 0..0);
        self.provider_node(module, addr, block, &nowhere)
    }

    fn provider_node(
        &mut self,
        module: &Arc<Module>,
        addr: &ProviderAddr,
        block: Option<&Arc<ProviderBlock>>,
        user: &Span,
    ) -> Result<NodeIndex, Diagnostic> {
        if let Some(node) = self.program.providers.get(addr) {
            return Ok(*node);
        }
        let unknown = || {
            Diagnostic::error(format!(
                "the provider {} is not among this configuration's",
                addr.source
            ))
            .at(user)
        };
        let schema = self.program.schemas.get(&addr.source).ok_or_else(unknown)?;
        let (body, span) =
            block.map_or((Default::default(), user), |block| (block.body.clone(), &block.span));
        let mut problems = Diagnostics::default();
        let form = Arc::new(DecodedBody::new(body, span, &schema.config, &mut problems));
        if block.is_none() && addr.alias.is_some() {
            let summary =
                "it is in `configuration_aliases`, so this module needs a caller that passes it";
            problems = Diagnostic::error(summary).at(user).into();
        }
        let form = if block.is_some_and(|block| !block.is_empty()) {
            self.diagnostics.extend(problems);
            Ok(form)
        } else {
            problems
                .into_iter()
                .map(|problem| problem.about(addr))
                .collect::<Diagnostics>()
                .or(form)
        };
        let node = self.add(
            module,
            NodeKind::Provider(ProviderNode { addr: addr.clone(), block: block.cloned(), form }),
        );
        self.program.providers.insert(addr.clone(), node);
        Ok(node)
    }

    pub fn check_passed_providers(
        &mut self,
        parent: &Module,
        call: &ModuleCall,
        child: &Arc<Module>,
    ) {
        for (inner, outer) in &call.providers {
            let sources = [child.declared.identify(inner), parent.declared.identify(&outer.name)]
                .map(|found| found.map(|(source, _)| source));
            let problem = match sources {
                [Some(wanted), Some(given)] if wanted != given => {
                    format!("the module's `{inner}` is {wanted}, but this is {given}")
                }
                _ if child.declared.providers.get(inner).is_some_and(|own| !own.is_empty()) => {
                    format!("the module configures `{inner}` itself")
                }
                _ => continue,
            };
            self.diagnostics.push(Diagnostic::error(problem).at(&outer.span));
        }
        for (local, requirement) in &child.declared.requirements {
            let names = requirement
                .aliases
                .iter()
                .map(|alias| ProviderName { local: local.clone(), alias: Some(alias.clone()) });
            for name in names.filter(|name| {
                !call.providers.contains_key(name) && !child.declared.providers.contains_key(name)
            }) {
                self.diagnostics.push(
                    Diagnostic::error(format!("the module needs `{name}` in its `providers`"))
                        .at(&call.span),
                );
            }
        }
        let plain = matches!(call.repetition, Repetition::Single) && call.depends_on.is_empty();
        let configures = |module: &Arc<Module>| {
            module.declared.providers.values().any(|block| !block.is_empty())
        };
        if !plain && child.with_descendants().iter().any(configures) {
            let error = "a module that configures its own providers cannot have `count`, `for_each`, `enabled` or `depends_on`";
            self.diagnostics.push(Diagnostic::error(error).at(&call.span));
        }
    }
}

/// Whether the module's `configuration_aliases` has it.
fn expects_alias(module: &Module, source: &ProviderSource, alias: &Option<Name>) -> bool {
    let mut requirements = module.declared.requirements.values();
    alias.as_ref().is_some_and(|alias| {
        requirements.any(|it| it.source == *source && it.aliases.contains(alias))
    })
}

fn own_block<'a>(
    module: &'a Module,
    source: &ProviderSource,
    alias: &Option<Name>,
) -> Option<&'a Arc<ProviderBlock>> {
    let declared = &module.declared;
    declared.providers.values().find(|block| {
        declared.identify(&block.name).is_some_and(|(its, _)| its == *source)
            && block.name.alias == *alias
    })
}

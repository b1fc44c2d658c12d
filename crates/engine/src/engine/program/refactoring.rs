//! `import` and `removed` blocks, matched to the resources that they are about.

use std::sync::Arc;

use super::build::Builder;
use super::{NodeKind, Provisioning};
use crate::lang::Diagnostic;
use crate::module::Module;
use crate::module::addr::{ModuleInstance, ResourceAddr, Selector};
use crate::module::blocks::{Import, Removed};

pub struct Removal {
    /// From the root module down.
    from: Selector,
    pub destroy: bool,
    pub provisioners: Vec<Provisioning>,
}

impl super::Program {
    pub fn removal(&self, block: &ResourceAddr) -> Option<&Removal> {
        self.removals.iter().rfind(|removal| removal.from.touches(block))
    }
}

impl Builder {
    pub fn add_refactoring(&mut self) {
        for module in self.program.root.with_descendants() {
            module.declared.removals.iter().for_each(|removed| self.add_removal(&module, removed));
            for import in &module.declared.imports {
                let added = self.add_import(&module, import);
                self.diagnostics.keep(added);
            }
        }
    }

    fn add_removal(&mut self, module: &Module, removed: &Removed) {
        let calls = module
            .path
            .0
            .iter()
            .map(|call| (call.clone(), None))
            .chain(removed.from.module.0.iter().cloned());
        let from = Selector {
            module: ModuleInstance(calls.collect()),
            resource: removed.from.resource.clone(),
        };
        let declared = self.program.root.descendant(&from.module.path().0).is_some_and(|module| {
            from.resource
                .as_ref()
                .is_none_or(|(resource, _)| module.declared.resources.contains_key(resource))
        });
        if declared {
            self.diagnostics.push(
                Diagnostic::error(format!("{from} is still declared, so it cannot be `removed`"))
                    .at(&removed.span),
            );
        }
        let provisioners = Provisioning::of(&removed.provisioners, &mut self.diagnostics);
        self.program.removals.push(Removal { from, destroy: removed.destroy, provisioners });
    }

    fn add_import(&mut self, module: &Arc<Module>, import: &Arc<Import>) -> Result<(), Diagnostic> {
        if !module.path.is_root() {
            return Err(
                Diagnostic::error("only the root module can have `import` blocks").at(&import.span)
            );
        }
        let undeclared = || {
            import
                .to
                .error(format!("{} is not declared", import.block))
                .detail("write its resource block first")
        };
        let target = *self.program.resources.get(&import.block).ok_or_else(undeclared)?;
        if let (Some(choice), Some(resource)) =
            (&import.provider, self.program.graph[target].as_resource())
            && !(import.block.module.is_root()
                && resource.block.names_provider()
                && choice.name == resource.block.provider.name)
        {
            let summary = "an import's `provider` must repeat that argument of its resource block, \
                           in the root module";
            return Err(Diagnostic::error(summary)
                .at(&choice.span)
                .detail("leave it out: an import uses its resource's provider"));
        }
        let node = self.add(module, NodeKind::Import(import.clone()));
        self.connect(node, target);
        Ok(())
    }
}

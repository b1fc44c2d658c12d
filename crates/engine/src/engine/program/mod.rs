//! A configuration compiled against its providers' schemas: one node for each declaration, and an
//! edge from each to whatever refers to it. Validation, plan and apply all walk this one graph.

mod ancestry;
mod build;
mod functions;
mod links;
mod providers;
mod provisioning;
mod refactoring;
mod references;
mod remote_outputs;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use petgraph::graph::{DiGraph, NodeIndex};

pub use functions::ProvidedFunction;
pub use providers::{ProviderKey, ProviderNode, ProviderUse};
pub use provisioning::Provisioning;

use super::form::DecodedBody;
use super::moves::Moves;
use crate::lang::ast::Attribute;
use crate::lang::functions::FileAccess;
use crate::lang::{Diagnostics, Span, Uses};
use crate::module::addr::{InstanceKey, ModulePath, ProviderAddr, ProviderSource, ResourceAddr};
use crate::module::blocks::{
    Check, Condition, Import, ModuleCall, Output, ResourceBlock, Variable,
};
use crate::module::{Module, Reference};
use crate::provider::{ProviderSchema, ResourceType};
use crate::value::{Fields, Name};

#[derive(Default)]
pub struct Program {
    pub graph: DiGraph<Node, ()>,
    pub root: Arc<Module>,
    pub folder: PathBuf,
    pub file_access: Arc<FileAccess>,
    pub workspace: String,
    /// What the root variables were given.
    pub variables: Fields,
    pub schemas: HashMap<ProviderSource, Arc<ProviderSchema>>,
    /// Also the resources that only the state has.
    pub resources: BTreeMap<ResourceAddr, NodeIndex>,
    pub providers: BTreeMap<ProviderAddr, NodeIndex>,
    /// The providers' functions that each module calls, by the name that it calls them.
    pub functions: HashMap<ModulePath, BTreeMap<Name, ProvidedFunction>>,
    /// The edges from a resource whose references all name instances by a constant key, and those keys.
    pub keyed: HashMap<(NodeIndex, NodeIndex), Vec<InstanceKey>>,
    /// Whether it calls a function that depends on the time or on chance, or a template that might.
    pub may_be_volatile: bool,
    /// The resources that any provider's configuration depends on, directly or not.
    pub configuring_providers: HashSet<ResourceAddr>,
    /// The arguments of each provider that are made from a data source or an ephemeral resource.
    pub looked_up: HashMap<ProviderAddr, Vec<Name>>,
    /// What must be evaluated before any `prevent_destroy` can be, which a destroy needs too.
    pub prevent_destroy_sources: Vec<NodeIndex>,
    pub remote_outputs: remote_outputs::RemoteOutputs,
    pub moves: Moves,
    removals: Vec<refactoring::Removal>,
    /// With an error among them, the program can still be validated, but not planned.
    pub diagnostics: Diagnostics,
}

pub struct Node {
    /// The module that the declaration is in. For `Expand` and `Close`, the one that is called.
    pub module: Arc<Module>,
    pub kind: NodeKind,
}

pub enum NodeKind {
    /// With the argument that the caller gives it.
    Variable(Arc<Variable>, Option<Attribute>),
    Local(Arc<Attribute>),
    Output(Arc<Output>),
    /// Makes the instances of a module. Everything in the module comes after it.
    Expand(Arc<ModuleCall>),
    /// Comes after everything in a module.
    Close(Arc<ModuleCall>),
    Check(Arc<Check>),
    Import(Arc<Import>),
    Provider(ProviderNode),
    Resource(Box<ResourceNode>),
    /// Objects in the state whose block is gone.
    Orphans(ResourceAddr),
}

pub struct ResourceNode {
    pub addr: ResourceAddr,
    pub block: Arc<ResourceBlock>,
    pub kind: Arc<ResourceType>,
    pub form: DecodedBody,
    pub provider: ProviderUse,
    /// Whether its body fits the schema.
    pub well_formed: bool,
    pub provisioners: Vec<Provisioning>,
    /// Every resource that comes before it, directly or not.
    pub dependencies: Arc<[ResourceAddr]>,
    /// Those of them that an apply does not delete for good, which is what it stores.
    pub lasting_dependencies: Arc<[ResourceAddr]>,
    /// For a data source, the resources whose pending changes put its reading off.
    pub waits_for: Vec<ResourceAddr>,
}

impl Program {
    pub fn resource(&self, addr: &ResourceAddr) -> Option<&ResourceNode> {
        self.graph[*self.resources.get(addr)?].as_resource()
    }
}

impl ResourceNode {
    /// Where a provisioner or a postcondition uses the resource's own name in place of `self`.
    pub fn self_reference(&self) -> Option<&Span> {
        let mut uses = Uses::default();
        uses.add_all(self.block.lifecycle.postconditions.iter().flat_map(Condition::exprs));
        self.provisioners.iter().for_each(|provisioner| provisioner.form.add_uses(&mut uses));
        let own = Reference::Resource(self.block.addr.clone());
        uses.traversals
            .iter()
            .find(|used| Reference::parse(**used).is_ok_and(|(named, _)| named == own))
            .map(|used| used.span)
    }
}

impl Node {
    pub fn as_resource(&self) -> Option<&ResourceNode> {
        match &self.kind {
            NodeKind::Resource(resource) => Some(resource),
            _ => None,
        }
    }

    /// Only while the program is being built, when nothing shares a provider's form yet.
    fn form_mut(&mut self) -> Option<&mut DecodedBody> {
        match &mut self.kind {
            NodeKind::Resource(resource) => Some(&mut resource.form),
            NodeKind::Provider(provider) => Arc::get_mut(provider.form.as_mut().ok()?),
            _ => None,
        }
    }

    /// The address of a resource, declared or only in the state.
    fn resource_addr(&self) -> Option<&ResourceAddr> {
        match &self.kind {
            NodeKind::Orphans(addr) => Some(addr),
            _ => self.as_resource().map(|resource| &resource.addr),
        }
    }

    fn span(&self) -> Option<&Span> {
        match &self.kind {
            NodeKind::Variable(variable, _) => Some(&variable.span),
            NodeKind::Local(local) => Some(&local.name.span),
            NodeKind::Output(output) => Some(&output.span),
            NodeKind::Expand(call) | NodeKind::Close(call) => Some(&call.span),
            NodeKind::Provider(provider) => provider.block.as_ref().map(|block| &block.span),
            NodeKind::Resource(resource) => Some(&resource.block.span),
            NodeKind::Check(check) => Some(&check.span),
            NodeKind::Import(import) => Some(&import.span),
            NodeKind::Orphans(_) => None,
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.module.path;
        let dot = path.dot();
        match &self.kind {
            NodeKind::Variable(variable, _) => write!(f, "{path}{dot}var.{}", variable.name),
            NodeKind::Local(local) => write!(f, "{path}{dot}local.{}", local.name.name),
            NodeKind::Output(output) => write!(f, "{path}{dot}output.{}", output.name),
            NodeKind::Check(check) => write!(f, "{path}{dot}check.{}", check.name),
            NodeKind::Import(import) => write!(f, "import to {}", import.to.span.text()),
            NodeKind::Expand(_) => write!(f, "{path} (start)"),
            NodeKind::Close(_) => write!(f, "{path} (end)"),
            NodeKind::Provider(provider) => provider.addr.fmt(f),
            NodeKind::Resource(resource) => resource.addr.fmt(f),
            NodeKind::Orphans(addr) => addr.fmt(f),
        }
    }
}

//! Making the nodes.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use petgraph::graph::NodeIndex;

use super::{Node, NodeKind, Program, ResourceNode};
use crate::engine::apply::LOCAL_EXEC;
use crate::engine::form::Form;
use crate::lang::{Diagnostic, Diagnostics};
use crate::module::addr::{Mode, ModulePath, ProviderSource, ResourceAddr};
use crate::module::blocks::{ModuleCall, ResourceBlock};
use crate::module::{Configuration, Module, Reference};
use crate::provider::{ProviderSchema, Providers};
use crate::state::State;
use crate::value::Name;

pub(super) struct Builder {
    pub program: Program,
    /// The node that a reference within a module leads to. For a call, that is its `Close`.
    pub named: HashMap<(ModulePath, Reference), NodeIndex>,
    pub outputs: HashMap<(ModulePath, Name), NodeIndex>,
    pub expands: HashMap<ModulePath, NodeIndex>,
    pub diagnostics: Diagnostics,
}

impl Program {
    pub async fn compile(
        configuration: &Configuration,
        state: &State,
        providers: &dyn Providers,
    ) -> Result<Self, Diagnostics> {
        let program = Self {
            root: configuration.root.clone(),
            folder: configuration.folder.clone(),
            workspace: configuration.workspace.clone(),
            variables: configuration.variables.clone(),
            schemas: schemas(configuration, state, providers).await?,

            warnings: configuration.warnings.clone(),
            ..Self::default()
        };
        let mut builder = Builder {
            program,
            named: HashMap::new(),
            outputs: HashMap::new(),
            expands: HashMap::new(),
            diagnostics: Diagnostics::default(),
        };
        builder.add_module(&configuration.root, None);
        builder.add_stored(state);
        builder.link();
        builder.refuse_cycles();
        if builder.diagnostics.has_errors() {
            return Err(builder.diagnostics);
        }
        builder.trace_ancestry();
        Ok(builder.program)
    }
}

async fn schemas(
    configuration: &Configuration,
    state: &State,
    providers: &dyn Providers,
) -> Result<HashMap<ProviderSource, Arc<ProviderSchema>>, Diagnostics> {
    let mut sources: Vec<_> = configuration
        .providers()
        .into_keys()
        .chain(state.providers().into_iter().cloned())
        .collect();
    sources.push(ProviderSource::built_in());
    sources.sort();
    sources.dedup();
    let loaded = join_all(sources.iter().map(|source| providers.schema(source))).await;
    let mut diagnostics = Diagnostics::default();
    let schemas = sources
        .into_iter()
        .zip(loaded)
        .filter_map(|(source, schema)| Some((source, diagnostics.keep(schema)?)))
        .collect();
    diagnostics.or(schemas)
}

impl Builder {
    pub fn add(&mut self, module: &Arc<Module>, kind: NodeKind) -> NodeIndex {
        let node = self.program.graph.add_node(Node { module: module.clone(), kind });
        if let Some(&expand) = self.expands.get(&module.path) {
            self.program.graph.add_edge(expand, node, ());
        }
        node
    }

    /// Gives the module's nodes, with the `Close` of each module that it calls.
    fn add_module(&mut self, module: &Arc<Module>, call: Option<&ModuleCall>) -> Vec<NodeIndex> {
        let declared = &module.declared;
        let mut named = Vec::new();
        for (name, variable) in &declared.variables {
            let argument = call.and_then(|call| call.arguments.get(name)).cloned();
            named.push((
                Reference::Variable(name.clone()),
                self.add(module, NodeKind::Variable(variable.clone(), argument)),
            ));
        }
        for (name, local) in &declared.locals {
            named.push((
                Reference::Local(name.clone()),
                self.add(module, NodeKind::Local(local.clone())),
            ));
        }
        for block in declared.resources.values() {
            named.extend(
                self.add_resource(module, block)
                    .map(|node| (Reference::Resource(block.addr.clone()), node)),
            );
        }
        for (call, child) in declared
            .calls
            .values()
            .filter_map(|call| Some((call, module.children.get(&call.name)?)))
        {
            named.push((Reference::Module(call.name.clone()), self.add_call(module, call, child)));
        }
        let mut nodes: Vec<_> = named.iter().map(|(_, node)| *node).collect();
        self.named.extend(
            named.into_iter().map(|(reference, node)| ((module.path.clone(), reference), node)),
        );
        for (name, output) in &declared.outputs {
            let node = self.add(module, NodeKind::Output(output.clone()));
            self.outputs.insert((module.path.clone(), name.clone()), node);
            nodes.push(node);
        }
        nodes
    }

    fn add_call(
        &mut self,
        parent: &Module,
        call: &Arc<ModuleCall>,
        child: &Arc<Module>,
    ) -> NodeIndex {
        self.check_passed_providers(parent, call, child);
        let expand = self.add(child, NodeKind::Expand(call.clone()));
        if let Some(&outer) = self.expands.get(&parent.path) {
            self.program.graph.add_edge(outer, expand, ());
        }
        self.expands.insert(child.path.clone(), expand);
        let inside = self.add_module(child, Some(call));
        let close = self.add(child, NodeKind::Close(call.clone()));
        for node in inside {
            self.program.graph.add_edge(node, close, ());
        }
        close
    }

    fn add_resource(
        &mut self,
        module: &Arc<Module>,
        block: &Arc<ResourceBlock>,
    ) -> Option<NodeIndex> {
        let provider = self.resolve_provider(module, &block.provider);
        let provider = self.diagnostics.keep(provider)?;
        let (source, wanted) = (&provider.addr.source, &block.addr);
        let schema = self.program.schemas.get(source)?;
        let Some(kind) = schema.resource_type(wanted.mode, &wanted.kind) else {
            let what = if wanted.mode == Mode::Managed {
                "resource type".to_owned()
            } else {
                format!("{} source", wanted.mode.as_str())
            };
            let error =
                Diagnostic::error(format!("the provider {source} has no {what} `{}`", wanted.kind));
            self.diagnostics
                .push(error.at(&block.span).suggest(&wanted.kind, schema.type_names(wanted.mode)));
            return None;
        };
        let addr = ResourceAddr { module: module.path.clone(), resource: block.addr.clone() };
        let provider_node = provider.node;
        let resource = ResourceNode {
            form: Form::new(block.body.clone(), &block.span, &kind.block, &mut self.diagnostics),
            provisioners: block
                .provisioners
                .iter()
                .map(|it| Form::new(it.body.clone(), &it.span, &LOCAL_EXEC, &mut self.diagnostics))
                .collect(),
            addr: addr.clone(),
            block: block.clone(),
            kind,
            provider,
            dependencies: Arc::default(),
            waits_for: Vec::new(),
            create_before_destroy: block.lifecycle.create_before_destroy,
        };
        let node = self.add(module, NodeKind::Resource(Box::new(resource)));
        self.program.graph.add_edge(provider_node, node, ());
        self.program.resources.insert(addr, node);
        Some(node)
    }

    /// Gives objects that have lost their block a node, and the provider that they were made with.
    fn add_stored(&mut self, state: &State) {
        let root = self.program.root.clone();
        for (addr, object) in &state.objects {
            let block = addr.instance.block();
            let node = match self.program.resources.get(&block) {
                Some(node) => *node,
                None => self.add(&root, NodeKind::Orphans(block.clone())),
            };
            self.program.resources.insert(block, node);
            let configured = self.program.graph[node]
                .as_resource()
                .is_some_and(|resource| resource.provider.key.is_none());
            if configured || addr.instance.resource.mode != Mode::Managed {
                continue;
            }
            match self.stored_provider(&object.provider.block) {
                Ok(provider) => self.connect(provider, node),
                Err(error) => self.diagnostics.push(error.about(addr)),
            }
        }
    }
}

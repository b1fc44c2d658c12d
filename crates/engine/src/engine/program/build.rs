//! Making the nodes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::join_all;
use petgraph::graph::NodeIndex;

use super::{Node, NodeKind, Program, Provisioning, ResourceNode};
use crate::engine::Context;
use crate::engine::form::DecodedBody;
use crate::engine::moves::Moves;
use crate::lang::functions::Environment;
use crate::lang::{Bindings, Diagnostic, Diagnostics};
use crate::module::addr::{Mode, ModulePath, ProviderSource, ResourceAddr};
use crate::module::blocks::{ModuleCall, ResourceBlock};
use crate::module::{Configuration, Module, Reference};
use crate::provider::{ProviderSchema, Providers, ResourceType};
use crate::state::State;
use crate::value::{Fields, Name};

pub(super) struct Builder {
    pub program: Program,
    /// The node that a reference within a module leads to. For a call, that is its `Close`.
    pub named: HashMap<(ModulePath, Reference), NodeIndex>,
    pub outputs: HashMap<(ModulePath, Name), NodeIndex>,
    pub expands: HashMap<ModulePath, NodeIndex>,
    pub diagnostics: Diagnostics,
}

impl Program {
    /// Brings the addresses in `state` up to date. Fails only if the graph cannot be walked at all.
    pub async fn compile(
        configuration: &Configuration,
        state: &mut State,
        context: &Context<'_>,
    ) -> Result<Self, Diagnostics> {
        let mut diagnostics = configuration.warnings.clone();
        let moves = Moves::apply(&configuration.root, state, &mut diagnostics);
        let required = configuration.providers();
        for object in state.objects.values_mut() {
            let source = object.provider.block.source.as_stored_for(&required);
            if source != object.provider.block.source {
                Arc::make_mut(object).provider.block.source = source;
            }
        }
        let sources = required.keys().cloned().chain(state.providers(&required));
        let program = Self {
            root: configuration.root.clone(),
            folder: configuration.folder.clone(),
            file_access: configuration.file_access.clone(),
            workspace: configuration.workspace.clone(),
            variables: configuration.variables.clone(),
            schemas: schemas(sources.collect(), context.providers).await?,

            moves,
            ..Self::default()
        };
        let mut builder = Builder {
            program,
            named: HashMap::new(),
            outputs: HashMap::new(),
            expands: HashMap::new(),
            diagnostics,
        };
        builder.add_module(&configuration.root, None);
        builder.add_refactoring();
        builder.add_stored(state);
        builder.link();
        if builder.refuse_cycles() {
            return Err(builder.diagnostics);
        }
        builder.trace_ancestry();
        builder.trace_providers();
        Ok(Self { diagnostics: builder.diagnostics, ..builder.program })
    }
}

async fn schemas(
    mut sources: BTreeSet<ProviderSource>,
    providers: &dyn Providers,
) -> Result<HashMap<ProviderSource, Arc<ProviderSchema>>, Diagnostics> {
    sources.insert(ProviderSource::built_in());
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
        nodes.extend(
            declared.checks.values().map(|check| self.add(module, NodeKind::Check(check.clone()))),
        );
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
        let kind = self.diagnostics.keep(with_meta(kind, module, source, schema))?;
        let mut faults = Diagnostics::default();
        let form = DecodedBody::new(block.body.clone(), &block.span, &kind.block, &mut faults);
        let well_formed = !faults.has_errors();
        self.diagnostics.extend(faults);
        let resource = ResourceNode {
            form,
            well_formed,
            provisioners: Provisioning::of(&block.provisioners, &mut self.diagnostics),
            addr: addr.clone(),
            block: block.clone(),
            kind,
            provider,
            dependencies: Arc::default(),
            lasting_dependencies: Default::default(),
            waits_for: Vec::new(),
        };
        let node = self.add(module, NodeKind::Resource(Box::new(resource)));
        self.program.graph.add_edge(provider_node, node, ());
        self.program.resources.insert(addr, node);
        Some(node)
    }

    /// What depends on a whole module depends on what is leaving it, too.
    fn add_orphans(&mut self, block: &ResourceAddr) -> NodeIndex {
        let node = self.add(&self.program.root.clone(), NodeKind::Orphans(block.clone()));
        if let Some((call, above)) = block.module.0.split_last()
            && let Some(&close) =
                self.named.get(&(ModulePath(above.into()), Reference::Module(call.clone())))
        {
            self.program.graph.add_edge(node, close, ());
        }
        node
    }

    /// Gives objects that have lost their block a node, and the provider that they were made with.
    fn add_stored(&mut self, state: &State) {
        for (addr, object) in &state.objects {
            let block = addr.instance.block();
            let node = match self.program.resources.get(&block) {
                Some(node) => *node,
                None => self.add_orphans(&block),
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

/// The type with what the module's `provider_meta` block tells the provider about each object.
fn with_meta(
    kind: Arc<ResourceType>,
    module: &Module,
    source: &ProviderSource,
    schema: &ProviderSchema,
) -> Result<Arc<ResourceType>, Diagnostics> {
    let declared = &module.declared;
    let is_for_source =
        |local: &Name| declared.requirements.get(local).is_some_and(|it| it.source == *source);
    let Some((_, block)) = declared.metas.iter().find(|(local, _)| is_for_source(local)) else {
        return Ok(kind);
    };
    let unwanted = || {
        Diagnostic::error(format!("the provider {source} takes no `provider_meta`"))
            .at(&block.header())
    };
    let mut faults = Diagnostics::default();
    let form = DecodedBody::new(
        block.body.clone(),
        &block.header(),
        schema.meta.as_ref().ok_or_else(unwanted)?,
        &mut faults,
    );
    let meta = faults
        .or(form)?
        .evaluate(&Bindings { values: &Fields::new(), environment: &Environment::default() })?;
    Ok(Arc::new(ResourceType { meta: Some(meta), ..ResourceType::clone(&kind) }))
}

//! What the start of a traversal names.

use super::addr::{InstanceKey, Mode, Resource};
use super::blocks::{Declarations, Repetition};
use crate::lang::{Diagnostic, Traversal};
use crate::value::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    Variable(Name),
    Local(Name),
    Resource(Resource),
    /// A module call with all its instances and outputs.
    Module(Name),
    /// One output of one instance, which can be ready before the rest of its module.
    ModuleOutput {
        call: Name,
        key: Option<InstanceKey>,
        output: Name,
    },
    CountIndex,
    EachKey,
    EachValue,
    SelfObject,
    PathModule,
    PathRoot,
    PathCwd,
    Workspace,
    Applying,
}

impl Declarations {
    /// As [`Reference::parse`], but what only looks like a module's output, such as the key in
    /// `module.site.blue`, is a reference to the whole call.
    pub fn reference(&self, traversal: Traversal<'_>) -> Result<(Reference, usize), Diagnostic> {
        let (reference, used) = Reference::parse(traversal)?;
        let Reference::ModuleOutput { call, key, .. } = &reference else {
            return Ok((reference, used));
        };
        Ok(match (self.calls.get(call).map(|call| &call.repetition), key) {
            (Some(Repetition::Single | Repetition::Enabled(_)), None)
            | (Some(Repetition::Count(_)), Some(InstanceKey::Index(_)))
            | (Some(Repetition::ForEach(_)), Some(InstanceKey::Name(_))) => (reference, used),
            _ => (Reference::Module(call.clone()), 1),
        })
    }
}

impl Reference {
    /// The reference, and how many of the traversal's steps belong to it.
    pub fn parse(traversal: Traversal<'_>) -> Result<(Self, usize), Diagnostic> {
        let root = &**traversal.root;
        let name = |position: usize| {
            traversal.attr(position).cloned().ok_or_else(|| {
                traversal.error(format!("`{root}` alone names nothing")).detail(
                    "a reference looks like `var.name` or `type.name`, and text goes in quotes",
                )
            })
        };
        let resource =
            |mode| Ok((Self::Resource(Resource { mode, kind: name(0)?, name: name(1)? }), 2));
        let fixed = |choices: &[(&str, Self)]| {
            let name = name(0)?;
            let found = choices.iter().find(|(choice, _)| **choice == *name);
            let unknown = || {
                traversal
                    .error(format!("`{root}` has no attribute `{name}`"))
                    .suggest(&name, choices.iter().map(|(choice, _)| choice))
            };
            found.map(|(_, reference)| (reference.clone(), 1)).ok_or_else(unknown)
        };
        match root {
            "var" => Ok((Self::Variable(name(0)?), 1)),
            "local" => Ok((Self::Local(name(0)?), 1)),
            "self" => Ok((Self::SelfObject, 0)),
            "count" => fixed(&[("index", Self::CountIndex)]),
            "each" => fixed(&[("key", Self::EachKey), ("value", Self::EachValue)]),
            "path" => fixed(&[
                ("module", Self::PathModule),
                ("root", Self::PathRoot),
                ("cwd", Self::PathCwd),
            ]),
            "terraform" | "tofu" => {
                fixed(&[("workspace", Self::Workspace), ("applying", Self::Applying)])
            }
            "data" => resource(Mode::Data),
            "ephemeral" => resource(Mode::Ephemeral),
            "resource" => resource(Mode::Managed),
            "module" => {
                let key = traversal.literal_index(1).as_ref().and_then(InstanceKey::from_value);
                let position = 1 + usize::from(key.is_some());
                Ok(match traversal.attr(position).cloned() {
                    Some(output) => {
                        (Self::ModuleOutput { call: name(0)?, key, output }, position + 1)
                    }
                    None => (Self::Module(name(0)?), 1),
                })
            }
            _ => Ok((
                Self::Resource(Resource {
                    mode: Mode::Managed,
                    kind: traversal.root.clone(),
                    name: name(0)?,
                }),
                1,
            )),
        }
    }
}

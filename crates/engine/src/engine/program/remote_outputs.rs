//! Which outputs of each `terraform_remote_state` a configuration uses. One that is withheld may be
//! left out only if nothing can notice, since `try` or a loop would silently change the plan.

use std::collections::{BTreeSet, HashMap};

use super::ResourceNode;
use crate::lang::ast::{Access, AccessKind, ExprKind};
use crate::lang::{Diagnostic, Traversal};
use crate::module::Reference;
use crate::module::addr::ResourceAddr;
use crate::value::{Name, Value};

const KIND: &str = "terraform_remote_state";

/// `None` stands for a use of all outputs together.
#[derive(Default)]
pub struct RemoteOutputs(HashMap<ResourceAddr, BTreeSet<Option<Name>>>);

pub type RemoteUse = (ResourceAddr, Option<Name>);

/// What a `traversal` that leads to `resource` takes of its outputs, if anything.
pub fn use_in(resource: &ResourceNode, traversal: Traversal<'_>) -> Option<RemoteUse> {
    let (_, used) = Reference::parse(traversal).ok().filter(|_| &*resource.kind.name == KIND)?;
    let mut steps = &traversal.steps[used..];
    if resource.block.repetition.has_keys() {
        steps = match steps {
            [Access { kind: AccessKind::Splat(each), .. }, ..] => each,
            _ => steps.get(1..).unwrap_or_default(),
        };
    }
    let name = |step: &Access| match &step.kind {
        AccessKind::Attr(name) => Some(name.clone()),
        AccessKind::Index(key) => match &key.kind {
            ExprKind::Literal(key) => key.as_str().map(Name::from),
            _ => None,
        },
        AccessKind::Splat(_) => None,
    };
    let output = match steps.first().and_then(name) {
        Some(attribute) if &*attribute != "outputs" => return None,
        Some(_) => steps.get(1).and_then(name),
        None => None,
    };
    Some((resource.addr.clone(), output))
}

impl RemoteOutputs {
    pub fn add(&mut self, uses: Vec<RemoteUse>) {
        for (source, output) in uses {
            self.0.entry(source).or_default().insert(output);
        }
    }

    /// `answer` without the outputs that are withheld, which it has as unknown values.
    pub fn without_withheld(
        &self,
        source: &ResourceAddr,
        answer: Value,
    ) -> Result<Value, Diagnostic> {
        if &*source.resource.kind != KIND || answer.is_wholly_known() {
            return Ok(answer);
        }
        let mut outputs =
            answer.field("outputs").and_then(Value::fields).cloned().unwrap_or_default();
        let is_used = |output| self.0.get(source).is_some_and(|uses| uses.contains(&output));
        for (name, _) in outputs.iter().filter(|(_, value)| !value.is_known()) {
            let other_way = match (is_used(Some(name.clone())), is_used(None)) {
                (false, false) => continue,
                (true, _) => "",
                (false, true) => ", or refer to each of the other outputs by its name",
            };
            let summary = format!("this stack may not read the sensitive output `{name}`");
            return Err(Diagnostic::error(summary).detail(format!(
                "name this stack in the `readers` of the stack that has it{other_way}"
            )));
        }
        outputs.retain(|_, value| value.is_known());
        let mut fields = answer.fields().cloned().unwrap_or_default();
        fields.insert("outputs".into(), Value::object(outputs));
        Ok(Value::object(fields))
    }
}

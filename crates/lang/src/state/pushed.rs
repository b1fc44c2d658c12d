//! A state file that comes from outside, to take the place of a stored state.

use std::sync::Arc;

use super::{Attributes, FormatError, Object, State, decode};
use crate::lang::syntax::is_identifier;
use crate::module::addr::{Mode, ObjectAddr};
use crate::value::Path;

/// What JSON readers everywhere hold exactly. It leaves room to count on.
const MAX_SERIAL: u64 = 1 << 53;
const MAX_NAME_BYTES: usize = 1000;

pub struct Pushed(State);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error("it has another lineage than the stack's state, so it may belong to another stack")]
    Lineage,
    #[error("it has the serial {pushed}, and the stack's state is newer, at {stored}")]
    Older { pushed: u64, stored: u64 },
    #[error("it differs from the stack's state, but has the same serial, {0}")]
    SameSerial(u64),
}

impl Pushed {
    /// Refuses what could be stored but not read back.
    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let state = decode(bytes)?;
        let reads_back = |addr: &ObjectAddr| {
            let text = addr.to_string();
            !text.contains('\0') && text.parse::<ObjectAddr>().is_ok_and(|read| read == *addr)
        };
        let fault = if state.serial > MAX_SERIAL {
            "its serial is too large"
        } else if state.lineage.len() > MAX_NAME_BYTES || state.lineage.contains('\0') {
            "its lineage is not valid"
        } else if state.outputs.keys().any(|it| it.len() > MAX_NAME_BYTES || !is_identifier(it)) {
            "an output has an invalid name"
        } else if !state.objects.keys().all(reads_back) {
            "a resource has an invalid type, name or key"
        } else {
            return Ok(Self(state));
        };
        Err(FormatError::Content(fault.into()))
    }

    /// The state to store in the place of `stored`.
    ///
    /// A file does not list all that its providers' schemas call sensitive. So each attribute of a
    /// new object is hidden, until the engine stores that object again.
    pub fn over(self, stored: &State) -> State {
        let Self(mut state) = self;
        for (addr, object) in &mut state.objects {
            let object = Arc::make_mut(object);
            let known = stored.objects.get(addr).filter(|it| it.attributes == object.attributes);
            if let Some(earlier) = stored.objects.get(addr) {
                object.hidden.clone_from(&earlier.hidden);
                object.import_secrets.clone_from(&earlier.import_secrets);
            }
            object.applied = known.and_then(|known| known.applied.clone());
            object.also_hidden = match known {
                Some(known) if known.sensitive == object.sensitive => known.also_hidden.clone(),
                _ => every_attribute(object),
            };
        }
        state.hide_outputs_like(stored);
        if state.lineage.is_empty() {
            state.lineage.clone_from(&stored.lineage);
        }
        state
    }
}

fn every_attribute(object: &Object) -> Vec<Path> {
    let Attributes::Json(text) = &object.attributes else { return Vec::new() };
    match serde_json::from_str::<serde_json::Map<_, _>>(text) {
        Ok(fields) => fields.keys().map(|name| Path::attr(name.as_str())).collect(),
        Err(_) => vec![Path::default()],
    }
}

impl State {
    /// Whether it has no managed object and no output.
    pub fn is_blank(&self) -> bool {
        self.outputs.is_empty() && self.managed().next().is_none()
    }

    /// Whether the two have the same managed objects and outputs, however they are written.
    pub fn is_like(&self, other: &Self) -> bool {
        let values = |object: &Object| match &object.attributes {
            Attributes::Json(text) => serde_json::from_str::<serde_json::Value>(text).ok(),
            flat => serde_json::to_value(flat).ok(),
        };
        let [own, theirs] =
            [self, other].map(|it| it.managed().map(|(addr, it)| (addr, it.tainted, values(it))));
        let [own_outputs, their_outputs] =
            [self, other].map(|it| it.outputs.iter().map(|(name, it)| (name, it.unmarked())));
        own.eq(theirs) && own_outputs.eq(their_outputs)
    }

    fn managed(&self) -> impl Iterator<Item = (&ObjectAddr, &Arc<Object>)> {
        self.objects.iter().filter(|(addr, _)| addr.instance.resource.mode == Mode::Managed)
    }

    /// Whether it is `stored` again, or a later version of it.
    pub fn check_follows(&self, stored: &Self) -> Result<(), Mismatch> {
        if self.lineage != stored.lineage {
            Err(Mismatch::Lineage)
        } else if self.serial < stored.serial {
            Err(Mismatch::Older { pushed: self.serial, stored: stored.serial })
        } else if self.serial == stored.serial && !stored.edits_to(self).is_empty() {
            Err(Mismatch::SameSerial(self.serial))
        } else {
            Ok(())
        }
    }
}

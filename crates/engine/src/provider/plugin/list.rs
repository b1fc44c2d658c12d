//! Asks a plugin for all objects of one type.

use super::{Plugin, schema, values, wire};
use crate::lang::Diagnostic;
use crate::module::addr::Mode;
use crate::provider::{Listed, Pace, ResourceType};
use crate::value::Value;

const MAX_OBJECTS: usize = 10_000;

impl Plugin {
    pub(super) async fn list_all(
        &self,
        kind: &ResourceType,
        pace: &Pace<'_>,
    ) -> Result<Vec<Listed>, Diagnostic> {
        let encoded =
            self.announcement.schema.lists.get(&kind.name).ok_or_else(Listed::unsupported)?;
        let list = schema::resource_type(self.connection.protocol, Mode::Data, &kind.name, encoded);
        let block = list.map_err(|cause| schema::unusable(&self.connection, &cause))?.block;
        if let Some((name, _)) = block.attributes.iter().find(|(_, it)| it.required) {
            return Err(Diagnostic::error(format!(
                "its provider lists it only for a given `{name}`"
            )));
        }
        let request = wire::ListRequest {
            type_name: kind.name.to_string(),
            config: values::encode(&block.empty_value(), &block.ty)?,
            with_objects: true,
            limit: MAX_OBJECTS as i64 + 1,
        };
        let mut all = Vec::new();
        for part in self.connection.stream(request, pace).await? {
            // A part that has only a warning names no object.
            let Some(identity) = self.stored_identity(kind, part.identity).await? else { continue };
            let value = values::decode(part.object, &kind.block.ty).unwrap_or(Value::NULL);
            all.push(Listed { identity, name: part.display_name, value });
        }
        if all.len() > MAX_OBJECTS {
            return Err(Diagnostic::error(format!(
                "it has more than the limit of {MAX_OBJECTS} objects"
            )));
        }
        Ok(all)
    }
}

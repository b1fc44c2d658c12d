//! How much room a value takes. Parts are shared, so a few kilobytes of memory can spell out more
//! than any machine holds.

use std::sync::Arc;

use super::{Data, Members, Name, Type, Value};

/// What every value counts for, besides its text and its members.
pub const VALUE_BYTES: usize = 32;
/// A map's smallest node has room for eleven entries.
const MAPPING_BYTES: usize = 640;

/// Of a value as it would be written out, with a shared part counted at each use.
#[derive(Clone, Copy)]
pub struct Size {
    pub bytes: usize,
    /// Containers inside one another.
    pub depth: usize,
}

impl Size {
    pub(super) fn of_container<'a>(
        keys: impl IntoIterator<Item = &'a Name>,
        members: impl Iterator<Item = &'a Value>,
    ) -> Self {
        let bytes = keys.into_iter().map(|key| key.len()).fold(VALUE_BYTES, usize::saturating_add);
        members.map(Value::size).fold(Self { bytes, depth: 1 }, |whole, member| Self {
            bytes: whole.bytes.saturating_add(member.bytes),
            depth: whole.depth.max(member.depth + 1),
        })
    }
}

impl Value {
    /// Takes constant time.
    pub fn size(&self) -> Size {
        let text = match &self.data {
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => return items.size,
            Data::Map(fields) | Data::Object(fields) => return fields.size,
            Data::String(text) => text.len(),
            Data::Number(number) => number.magnitude_digits(),
            _ => 0,
        };
        Size { bytes: VALUE_BYTES + text, depth: 0 }
    }

    /// About how much memory this value holds that no other does.
    pub fn unshared_bytes(&self) -> usize {
        fn alone<T>(members: &Arc<Members<T>>) -> bool {
            Arc::strong_count(members) == 1
        }
        let text = |text: &Name| if Arc::strong_count(text) == 1 { text.len() } else { 0 };
        let members = || self.children().map(|it| VALUE_BYTES + it.unshared_bytes()).sum::<usize>();
        match &self.data {
            Data::String(string) => text(string),
            Data::List(items) | Data::Set(items) | Data::Tuple(items) if alone(items) => members(),
            Data::Map(fields) | Data::Object(fields) if alone(fields) => {
                MAPPING_BYTES + fields.keys().map(text).sum::<usize>() + members()
            }
            _ => 0,
        }
    }
}

impl Type {
    /// Whether a value with one of each part would be no larger than `most`. A null or an unknown
    /// is small, but its type need not be.
    pub fn fits(&self, most: Size) -> bool {
        self.room_left(most.bytes, most.depth).is_some()
    }

    fn room_left(&self, bytes: usize, depth: usize) -> Option<usize> {
        let bytes = bytes.checked_sub(VALUE_BYTES)?;
        let inner = |bytes, member: &Self| member.room_left(bytes, depth.checked_sub(1)?);
        match self {
            Self::List(element) | Self::Set(element) | Self::Map(element) => inner(bytes, element),
            Self::Tuple(members) => members.iter().try_fold(bytes, inner),
            Self::Object(object) => object.attributes.values().try_fold(bytes, inner),
            _ => Some(bytes),
        }
    }
}

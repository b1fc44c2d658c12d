//! Reads values without their schema, and apart from the code under test.

use std::collections::BTreeMap;

use rmp::{Marker, decode, encode};
use serde_json::Value as Json;

use super::wire::Encoded;

pub const UNKNOWN: &[u8] = &[0xd4, 0, 0];

/// An object's attributes, each still encoded.
pub type Attributes = BTreeMap<String, Vec<u8>>;

/// An unknown becomes `<unknown>`, without its refinements. A dynamic value loses its type.
pub fn to_json(value: &Option<Encoded>) -> Json {
    match value {
        Some(value) if !value.msgpack.is_empty() => read(&mut &value.msgpack[..]),
        _ => Json::Null,
    }
}

/// `None` if the object is null.
pub fn attributes(object: &Option<Encoded>) -> Option<Attributes> {
    let bytes = &mut &object.as_ref()?.msgpack[..];
    let attribute = |bytes: &mut &[u8]| {
        let (name, start) = (read_string(bytes), *bytes);
        read(bytes);
        (name, start[..start.len() - bytes.len()].to_vec())
    };
    Some((0..decode::read_map_len(bytes).ok()?).map(|_| attribute(bytes)).collect())
}

pub fn object(attributes: Option<Attributes>) -> Option<Encoded> {
    let mut msgpack = Vec::new();
    match attributes {
        None => encode::write_nil(&mut msgpack).unwrap(),
        Some(attributes) => {
            encode::write_map_len(&mut msgpack, attributes.len().try_into().unwrap()).unwrap();
            msgpack
                .extend(attributes.into_iter().flat_map(|(name, it)| [string(&name), it].concat()));
        }
    }
    Some(Encoded { msgpack, json: Vec::new() })
}

pub fn string(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode::write_str(&mut bytes, text).unwrap();
    bytes
}

fn read(bytes: &mut &[u8]) -> Json {
    use Marker::*;
    match Marker::from_u8(bytes[0]) {
        Null => decode::read_nil(bytes).map(|()| Json::Null).unwrap(),
        True | False => decode::read_bool(bytes).unwrap().into(),
        F32 => decode::read_f32(bytes).unwrap().into(),
        F64 => decode::read_f64(bytes).unwrap().into(),
        FixStr(_) | Str8 | Str16 | Str32 => read_string(bytes).into(),
        FixMap(_) | Map16 | Map32 => {
            let length = decode::read_map_len(bytes).unwrap();
            (0..length).map(|_| (read_string(bytes), read(bytes))).collect()
        }
        FixArray(_) | Array16 | Array32 => {
            let length = decode::read_array_len(bytes).unwrap();
            if length == 2 && matches!(Marker::from_u8(bytes[0]), Bin8 | Bin16 | Bin32) {
                let type_length = decode::read_bin_len(bytes).unwrap();
                take(bytes, type_length);
                return read(bytes);
            }
            (0..length).map(|_| read(bytes)).collect()
        }
        FixExt1 | FixExt2 | FixExt4 | FixExt8 | FixExt16 | Ext8 | Ext16 | Ext32 => {
            let length = decode::read_ext_meta(bytes).unwrap().size;
            take(bytes, length);
            "<unknown>".into()
        }
        _ => decode::read_int::<i64, _>(bytes).unwrap().into(),
    }
}

fn read_string(bytes: &mut &[u8]) -> String {
    let length = decode::read_str_len(bytes).unwrap();
    String::from_utf8(take(bytes, length).to_vec()).unwrap()
}

fn take<'a>(bytes: &mut &'a [u8], length: u32) -> &'a [u8] {
    bytes.split_off(..length as usize).unwrap()
}

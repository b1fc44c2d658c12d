//! The limits that several families of functions share.

use super::{FunctionError, FunctionResult};
use crate::lang::budget::{MAX_VALUE, too_large};

/// How deep a decoded document may nest.
pub const MAX_NESTING: usize = 200;
/// Of a document that is decoded. Each takes far more memory than text.
const MAX_PARTS: usize = 2_000_000;
/// The most padding or digits that one number in a call can ask for.
pub const MAX_WIDTH: usize = 1_000_000;

/// For a function whose result can be many times its arguments, before it makes that result.
pub fn fits(bytes: usize) -> FunctionResult<()> {
    if bytes > MAX_VALUE.bytes { Err(FunctionError::limit(too_large())) } else { Ok(()) }
}

/// A JSON, YAML or CSV document, unless it may have too many parts.
pub fn parsable(text: &str) -> FunctionResult<&str> {
    if text.len() <= MAX_PARTS {
        return Ok(text);
    }
    let starts = |pair: &&[u8]| {
        matches!(pair, [b',' | b'\n' | b'\r' | b'[' | b'{', _] | [b'-' | b'?', b' '])
    };
    match text.as_bytes().windows(2).filter(starts).nth(MAX_PARTS) {
        Some(_) => Err(FunctionError::limit(format!(
            "the document is beyond the limit of {MAX_PARTS} parts"
        ))),
        None => Ok(text),
    }
}

//! From a blob to the bytes that `git clone` writes on Linux.

use std::borrow::Cow;

use git2::Blob;

/// A link that leads nowhere fails whoever reads it, where a missing file would just not be listed.
const WITHHELD: &[u8] = b"withheld/see-gitattributes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    None,
    Text {
        ident: bool,
        line_ends: LineEnds,
        encoding: Encoding,
    },
    /// The true content cannot be made, and a broken link stands in its place.
    Withheld,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineEnds {
    AsStored,
    Crlf,
    CrlfIfText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    AsStored,
    Utf16 { big_endian: bool, mark: bool },
}

impl Encoding {
    pub fn named(name: &str) -> Option<Self> {
        let (big_endian, mark) = match name.to_ascii_uppercase().replace('-', "").as_str() {
            "" | " UNSET" | "UTF8" => return Some(Self::AsStored),
            "UTF16" | "UTF16LEBOM" => (false, true),
            "UTF16LE" => (false, false),
            "UTF16BE" => (true, false),
            _ => return None,
        };
        Some(Self::Utf16 { big_endian, mark })
    }
}

impl Conversion {
    pub fn apply<'a>(self, blob: &'a Blob<'_>) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(blob.content());
        let (ident, line_ends, encoding) = match self {
            Self::None => return bytes,
            Self::Withheld => return WITHHELD.into(),
            Self::Text { ident, line_ends, encoding } => (ident, line_ends, encoding),
        };
        if ident {
            bytes = replace(&bytes, b"$Id$", format!("$Id: {} $", blob.id()).as_bytes()).into();
        }
        if line_ends == LineEnds::Crlf || (line_ends == LineEnds::CrlfIfText && is_lf_text(&bytes))
        {
            bytes = replace(&replace(&bytes, b"\r\n", b"\n"), b"\n", b"\r\n").into();
        }
        // Git, too, writes as it is what it cannot encode.
        if let Encoding::Utf16 { big_endian, mark } = encoding
            && let Ok(text) = str::from_utf8(&bytes)
            && !text.is_empty()
        {
            let units = mark.then_some(0xfeff).into_iter().chain(text.encode_utf16());
            let order = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
            return units.flat_map(order).collect();
        }
        bytes
    }
}

fn replace(mut bytes: &[u8], from: &[u8], to: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    while let Some((first, rest)) = bytes.split_first() {
        let after = bytes.strip_prefix(from);
        replaced.extend(if after.is_some() { to } else { std::slice::from_ref(first) });
        bytes = after.unwrap_or(rest);
    }
    replaced
}

/// Whether `text=auto` converts it: no CR, no NUL, and one control character in 128 at most.
fn is_lf_text(bytes: &[u8]) -> bool {
    let bytes = bytes.strip_suffix(b"\x1a").unwrap_or(bytes);
    let counted = || bytes.iter().filter(|byte| **byte != b'\n');
    let is_odd = |byte: &&u8| byte.is_ascii_control() && !b"\x08\t\x0c\x1b".contains(byte);
    let odd = counted().filter(is_odd).count();
    !bytes.contains(&b'\r') && !bytes.contains(&0) && (counted().count() - odd) / 128 >= odd
}

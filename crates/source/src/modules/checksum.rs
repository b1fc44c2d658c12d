//! Hashes of files, and the `checksum` parameter of an archive's URL.

use std::fs::File;
use std::io;
use std::path::Path;
use std::str::FromStr;

use openssl::hash::{Hasher, MessageDigest};
use sha2::{Digest, Sha256};

use super::error::{ModuleError, invalid};
use crate::lang::functions::hex;

#[derive(Clone)]
pub struct Checksum {
    algorithm: MessageDigest,
    pub expected: String,
}

impl Checksum {
    pub fn verify(&self, file: &Path) -> Result<(), ModuleError> {
        let found = digest(self.algorithm, file).map_err(ModuleError::disk(file))?;
        if found == self.expected {
            return Ok(());
        }
        Err(ModuleError::Checksum { expected: self.expected.clone(), found })
    }
}

impl FromStr for Checksum {
    type Err = ModuleError;

    fn from_str(text: &str) -> Result<Self, ModuleError> {
        let (name, digits) = text.split_once(':').unwrap_or(("", text));
        if name == "file" {
            return Err(ModuleError::Unsupported("a `checksum` that is read from a file".into()));
        }
        let (algorithm, by_length) = match digits.len() {
            32 => (MessageDigest::md5(), "md5"),
            40 => (MessageDigest::sha1(), "sha1"),
            64 => (MessageDigest::sha256(), "sha256"),
            _ => (MessageDigest::sha512(), "sha512"),
        };
        let is_digest = digits.len() == algorithm.size() * 2
            && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_digest || !["", by_length].contains(&name) {
            return Err(invalid("a checksum is md5, sha1, sha256 or sha512, as in `sha256:HEX`"));
        }
        Ok(Self { algorithm, expected: digits.to_ascii_lowercase() })
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

pub fn sha256_of_file(file: &Path) -> io::Result<String> {
    digest(MessageDigest::sha256(), file)
}

fn digest(algorithm: MessageDigest, file: &Path) -> io::Result<String> {
    let mut hasher = Hasher::new(algorithm)?;
    io::copy(&mut File::open(file)?, &mut hasher)?;
    Ok(hex(&hasher.finish()?))
}

//! Opens a state that OpenTofu has encrypted with a passphrase: PBKDF2, and then AES-GCM.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::hash::MessageDigest;
use openssl::symm::{Cipher, decrypt_aead};
use serde::Deserialize;

use super::{BackendError, Result};

const NONCE_BYTES: usize = 12;
const TAG_BYTES: usize = 16;
/// OpenTofu's default is 600,000.
const MAX_ITERATIONS: usize = 10_000_000;

/// Its values are in base64.
#[derive(Deserialize)]
struct Envelope {
    /// By key provider.
    meta: BTreeMap<String, String>,
    encrypted_data: String,
}

#[derive(Deserialize)]
struct Derivation {
    salt: String,
    iterations: usize,
    hash_function: String,
    key_length: usize,
}

/// `None` for a state that is not encrypted.
pub fn decrypt(bytes: &[u8], passphrases: &[String]) -> Result<Option<Vec<u8>>> {
    let Ok(Envelope { meta, encrypted_data }) = serde_json::from_slice(bytes) else {
        return Ok(None);
    };
    let derivation =
        |text: &String| serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok();
    let derivations: Vec<Derivation> = meta.values().filter_map(derivation).collect();
    if derivations.is_empty() {
        let names = Vec::from_iter(meta.keys().map(String::as_str)).join(", ");
        return Err(BackendError::Failed(format!(
            "the state is encrypted by `{names}`, and aplomb has only `pbkdf2`"
        )));
    }
    let sealed = BASE64_STANDARD.decode(encrypted_data).unwrap_or_default();
    let mut tries = derivations
        .iter()
        .flat_map(|it| passphrases.iter().map(move |passphrase| (it, passphrase)));
    let clear = tries.find_map(|(derivation, passphrase)| derivation.open(passphrase, &sealed));
    clear.map(Some).ok_or_else(|| {
        BackendError::failed("the state is encrypted, and no `passphrase` of the `encryption` block opens it; aplomb reads neither `TF_ENCRYPTION` nor `aad`")
    })
}

impl Derivation {
    fn open(&self, passphrase: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let digest = MessageDigest::from_name(&self.hash_function)
            .filter(|_| self.iterations <= MAX_ITERATIONS)?;
        let ciphers = [Cipher::aes_128_gcm(), Cipher::aes_192_gcm(), Cipher::aes_256_gcm()];
        let cipher = ciphers.into_iter().find(|it| it.key_len() == self.key_length)?;
        let (mut key, salt) = (vec![0; self.key_length], BASE64_STANDARD.decode(&self.salt).ok()?);
        openssl::pkcs5::pbkdf2_hmac(
            passphrase.as_bytes(),
            &salt,
            self.iterations,
            digest,
            &mut key,
        )
        .ok()?;
        let (nonce, rest) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        let (data, tag) = rest.split_last_chunk::<TAG_BYTES>()?;
        decrypt_aead(cipher, &key, Some(nonce), &[], data, tag).ok()
    }
}

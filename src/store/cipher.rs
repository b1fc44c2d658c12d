//! Encryption of whatever may hold a secret, before it is stored.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256, Sha512};

use super::{DataDir, DataDirError};
use crate::settings::ENCRYPTION_KEY_FILE as KEY_FILE;

const KEY_VARIABLE: &str = "APLOMB_ENCRYPTION_KEY";
const OLD_KEYS_VARIABLE: &str = "APLOMB_OLD_ENCRYPTION_KEYS";
const NONCE_BYTES: usize = 24;

/// Seals with XChaCha20-Poly1305, whose nonces are long enough to be chosen at random.
#[derive(Clone)]
pub struct Cipher {
    /// Of the key that seals. The others only open.
    key_id: String,
    keys: BTreeMap<String, [u8; 32]>,
    /// It has the database's own key once the store is open.
    digests: Hmac<Sha256>,
}

/// A digest in the making. Without the key, nobody can test a guess of what went into it.
pub struct Digester(Hmac<Sha256>);

/// An encrypted value. Store both fields: the id says which key opens it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed {
    pub key_id: String,
    /// The nonce, the ciphertext and the tag.
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseKind {
    Private,
    External,
}

#[derive(Debug, thiserror::Error)]
pub enum CipherError {
    #[error(
        "an external database needs {KEY_VARIABLE}, so that the key outlives this machine; \
         make one with `openssl rand -base64 32` and keep it safe"
    )]
    KeyRequired,
    #[error("{origin} must hold 32 bytes in base64, as from `openssl rand -base64 32`")]
    BadKey { origin: String },
    #[error(
        "the data was encrypted with the key {wanted}, but the daemon has only {present}; \
         check {KEY_VARIABLE} and {OLD_KEYS_VARIABLE}"
    )]
    UnknownKey { wanted: String, present: String },
    #[error(
        "a daemon on this database could not read what the key {0} encrypts; first give every daemon \
         that key in {OLD_KEYS_VARIABLE}, or if that daemon is dead, wait {1} s"
    )]
    Unshared(String, u64),
    #[error("an encrypted value is damaged, or belongs to another record")]
    Damaged,
    #[error("a value is too large to encrypt")]
    TooLarge,
    #[error("the system gave no random numbers: {0}")]
    Random(getrandom::Error),
    #[error(transparent)]
    KeyFile(#[from] DataDirError),
}

impl Cipher {
    /// Takes the key from `APLOMB_ENCRYPTION_KEY`. Only a private database may do without that, and
    /// its key is generated into the data folder.
    pub fn load(data_dir: &DataDir, database: DatabaseKind) -> Result<Self, CipherError> {
        let old = std::env::var_os(OLD_KEYS_VARIABLE).unwrap_or_default();
        Self::load_with(std::env::var_os(KEY_VARIABLE).as_deref(), data_dir, database)?
            .also_reading(&old.to_string_lossy())
    }

    fn load_with(
        supplied: Option<&OsStr>,
        data_dir: &DataDir,
        database: DatabaseKind,
    ) -> Result<Self, CipherError> {
        let (text, origin) = match (supplied, database) {
            (Some(key), _) => (key.to_string_lossy().into_owned(), KEY_VARIABLE.to_owned()),
            (None, DatabaseKind::External) => return Err(CipherError::KeyRequired),
            (None, DatabaseKind::Private) => {
                (data_dir.secret(KEY_FILE)?, data_dir.path().join(KEY_FILE).display().to_string())
            }
        };
        decode(&text).map(Self::new).ok_or(CipherError::BadKey { origin })
    }

    pub fn new(key: [u8; 32]) -> Self {
        Self {
            key_id: id_of(key),
            keys: [(id_of(key), key)].into(),
            digests: Hmac::new(&Sha512::digest(key)),
        }
    }

    /// `keys` are in base64, with commas or white space between them.
    pub(super) fn also_reading(mut self, keys: &str) -> Result<Self, CipherError> {
        for text in keys.split(',').flat_map(str::split_whitespace) {
            let origin = format!("each key in {OLD_KEYS_VARIABLE}");
            let key = decode(text).ok_or(CipherError::BadKey { origin })?;
            self.keys.insert(id_of(key), key);
        }
        Ok(self)
    }

    /// Of all the keys that open.
    pub fn key_ids(&self) -> Vec<&str> {
        self.keys.keys().map(String::as_str).collect()
    }

    pub(super) fn require(&self, key_id: &str) -> Result<(), CipherError> {
        self.key(key_id).map(drop)
    }

    fn key(&self, id: &str) -> Result<[u8; 32], CipherError> {
        self.keys.get(id).copied().ok_or_else(|| CipherError::UnknownKey {
            wanted: id.to_owned(),
            present: self.key_ids().join(", "),
        })
    }

    pub(super) fn digest_with(&mut self, key: &[u8]) -> Result<(), CipherError> {
        self.digests = Hmac::new_from_slice(key).map_err(|_| CipherError::Damaged)?;
        Ok(())
    }

    /// Digests for different purposes never match.
    pub fn digester(&self, purpose: &str) -> Digester {
        Digester(self.digests.clone()).with(purpose)
    }

    /// Names the key that seals, and reveals nothing of it.
    pub fn key_id(&self) -> &str {
        &self.key_id
    }

    /// `context` says where the value belongs, such as its table and row. Opening needs the same
    /// context, so a value that is copied to another row is refused.
    pub fn seal(&self, context: &[u8], plaintext: &[u8]) -> Result<Sealed, CipherError> {
        let nonce = random::<NONCE_BYTES>()?;
        let payload = Payload { msg: plaintext, aad: context };
        let key = XChaCha20Poly1305::new(&self.key(&self.key_id)?.into());
        let ciphertext =
            key.encrypt(&XNonce::from(nonce), payload).map_err(|_| CipherError::TooLarge)?;
        Ok(Sealed { key_id: self.key_id.clone(), bytes: [&nonce, ciphertext.as_slice()].concat() })
    }

    pub fn open(&self, context: &[u8], sealed: &Sealed) -> Result<Vec<u8>, CipherError> {
        let key = XChaCha20Poly1305::new(&self.key(&sealed.key_id)?.into());
        let (nonce, ciphertext) =
            sealed.bytes.split_first_chunk::<NONCE_BYTES>().ok_or(CipherError::Damaged)?;
        let payload = Payload { msg: ciphertext, aad: context };
        key.decrypt(&XNonce::from(*nonce), payload).map_err(|_| CipherError::Damaged)
    }
}

fn decode(text: &str) -> Option<[u8; 32]> {
    STANDARD.decode(text.trim()).ok()?.try_into().ok()
}

fn id_of(key: [u8; 32]) -> String {
    let digest = Sha256::new_with_prefix("aplomb key id").chain_update(key).finalize();
    URL_SAFE_NO_PAD.encode(&digest[..9])
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], CipherError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(CipherError::Random)?;
    Ok(bytes)
}

impl Digester {
    pub fn with(self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        Self(self.0.chain_update((part.len() as u64).to_be_bytes()).chain_update(part))
    }

    /// Short enough for an index, and too long for two to agree by chance.
    pub fn finish_as_number(self) -> i64 {
        self.finish().first_chunk().map_or(0, |it| i64::from_be_bytes(*it))
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.finalize().into_bytes().to_vec()
    }
}

impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cipher").field("key_id", &self.key_id).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_unchanged_in_its_place_with_its_key() {
        let cipher = Cipher::new([1; 32]);
        let sealed = cipher.seal(b"row 1", b"password").unwrap();
        assert_eq!(cipher.open(b"row 1", &sealed).unwrap(), b"password");
        assert!(!sealed.bytes.windows(8).any(|window| window == b"password"));
        assert_ne!(cipher.seal(b"row 1", b"password").unwrap(), sealed);

        assert!(matches!(cipher.open(b"row 2", &sealed), Err(CipherError::Damaged)));
        assert!(matches!(
            Cipher::new([2; 32]).open(b"row 1", &sealed),
            Err(CipherError::UnknownKey { .. })
        ));
        for index in 0..sealed.bytes.len() {
            let (mut flipped, mut cut) = (sealed.clone(), sealed.clone());
            flipped.bytes[index] ^= 1;
            cut.bytes.truncate(index);
            assert!(matches!(cipher.open(b"row 1", &flipped), Err(CipherError::Damaged)));
            assert!(matches!(cipher.open(b"row 1", &cut), Err(CipherError::Damaged)));
        }
    }

    #[test]
    fn a_key_is_generated_only_for_a_private_database_without_a_supplied_one() {
        let scratch = tempfile::tempdir().unwrap();
        let data_dir = DataDir::open(scratch.path()).unwrap();
        let load = |key: Option<&str>, database| {
            Cipher::load_with(key.map(OsStr::new), &data_dir, database)
        };

        assert!(matches!(load(None, DatabaseKind::External), Err(CipherError::KeyRequired)));
        for bad in ["", "not base64", &STANDARD.encode([1; 31]), &STANDARD.encode([1; 33])] {
            assert!(
                matches!(load(Some(bad), DatabaseKind::Private), Err(CipherError::BadKey { .. })),
                "{bad}"
            );
        }
        let supplied =
            load(Some(&format!("{}\n", STANDARD.encode([1; 32]))), DatabaseKind::External).unwrap();
        assert_eq!(supplied.key_id(), Cipher::new([1; 32]).key_id());
        assert!(!scratch.path().join(KEY_FILE).exists());

        let sealed = load(None, DatabaseKind::Private).unwrap().seal(b"", b"state").unwrap();
        assert_eq!(
            load(None, DatabaseKind::Private).unwrap().open(b"", &sealed).unwrap(),
            b"state"
        );
    }
}

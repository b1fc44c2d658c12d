//! Encrypts a record for the one place where it is stored.

use std::fmt;
use std::io::Read;

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cipher::Sealed;
use super::{PlanFormat, Result, RunId, StackId, Store, StoreError};
use crate::runner::Notes;

/// Where a sealed value belongs. It opens nowhere else.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    Object(StackId, &'a str),
    Observation(StackId, &'a str),
    Output(StackId, &'a str),
    Intent(StackId, &'a str),
    LateResult(StackId, &'a str),
    Drift(StackId, &'a str),
    Baseline(StackId),
    Extras(StackId),
    Memo(StackId, &'a str),
    Reason(StackId),
    Notice(StackId),
    Notes(RunId),
    Causes(RunId),
    RunLog(RunId),
    Preview(i64),
    DigestKey,
    Listing(i64),
    Discovery(StackId),
    Unmanaged(i64),
    Person(i64),
    SigningKey(&'a str),
    /// As format 1 stored it.
    Plan(RunId, PlanFormat),
    PlanTree(RunId),
    PlanChunk(StackId, &'a str),
    KeptFile(StackId, &'a str),
}

impl Store {
    pub(super) fn seal(&self, place: Place<'_>, value: &impl Serialize) -> Result<Vec<u8>> {
        let place = place.to_string();
        let json = serde_json::to_vec(value).map_err(|_| StoreError::Malformed(place.clone()))?;
        Ok(self.cipher.seal(place.as_bytes(), &json)?.bytes)
    }

    pub(super) fn unseal<T: DeserializeOwned>(
        &self,
        place: Place<'_>,
        key_id: String,
        bytes: Vec<u8>,
    ) -> Result<T> {
        let place = place.to_string();
        let json = self.cipher.open(place.as_bytes(), &Sealed { key_id, bytes })?;
        serde_json::from_slice(&json).map_err(|_| StoreError::Malformed(place))
    }

    pub(super) fn seal_compressed(&self, place: Place<'_>, bytes: &[u8]) -> Result<Vec<u8>> {
        let compressed = read(DeflateEncoder::new(bytes, Compression::new(3)), place)?;
        Ok(self.cipher.seal(place.to_string().as_bytes(), &compressed)?.bytes)
    }

    pub(super) fn unseal_compressed(
        &self,
        place: Place<'_>,
        key_id: String,
        bytes: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let compressed =
            self.cipher.open(place.to_string().as_bytes(), &Sealed { key_id, bytes })?;
        read(DeflateDecoder::new(&*compressed), place)
    }

    pub(super) fn notes(
        &self,
        run: RunId,
        key_id: Option<String>,
        sealed: Option<Vec<u8>>,
    ) -> Notes {
        let damaged = |reason| Notes { reason: Some(reason), diagnostics: Vec::new() };
        self.unseal_for_display(Place::Notes(run), key_id, sealed, damaged)
    }

    /// For what is only shown: one damaged row must not fail a list, the metrics or a check.
    /// `damaged` makes a stand-in from a sentence that says so.
    pub(super) fn unseal_for_display<T: DeserializeOwned + Default>(
        &self,
        place: Place<'_>,
        key_id: Option<String>,
        bytes: Option<Vec<u8>>,
        damaged: impl FnOnce(String) -> T,
    ) -> T {
        self.unseal_or_default(place, key_id, bytes)
            .unwrap_or_else(|error| damaged(format!("`{place}` cannot be read: {error}")))
    }

    /// For a pair of columns that may be null.
    pub(super) fn unseal_or_default<T: DeserializeOwned + Default>(
        &self,
        place: Place<'_>,
        key_id: Option<String>,
        bytes: Option<Vec<u8>>,
    ) -> Result<T> {
        match key_id.zip(bytes) {
            Some((key_id, bytes)) => self.unseal(place, key_id, bytes),
            None => Ok(T::default()),
        }
    }
}

fn read(mut reader: impl Read, place: Place<'_>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map_err(|_| StoreError::Malformed(place.to_string()))?;
    Ok(bytes)
}

/// Stored data depends on this text.
impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(stack, address) => write!(f, "stack/{}/object/{address}", stack.0),
            Self::Observation(stack, address) => {
                write!(f, "stack/{}/observation/{address}", stack.0)
            }
            Self::Output(stack, name) => write!(f, "stack/{}/output/{name}", stack.0),
            Self::Intent(stack, id) => write!(f, "stack/{}/intent/{id}", stack.0),
            Self::LateResult(stack, id) => write!(f, "stack/{}/late-result/{id}", stack.0),
            Self::Drift(stack, address) => write!(f, "stack/{}/drift/{address}", stack.0),
            Self::Baseline(stack) => write!(f, "stack/{}/baseline", stack.0),
            Self::Extras(stack) => write!(f, "stack/{}/extras", stack.0),
            Self::Memo(stack, subject) => write!(f, "stack/{}/memo/{subject}", stack.0),
            Self::Reason(stack) => write!(f, "stack/{}/reason", stack.0),
            Self::Preview(request) => write!(f, "preview/{request}"),
            Self::DigestKey => f.write_str("digest key"),
            Self::Listing(scope) => write!(f, "listing/{scope}"),
            Self::Discovery(stack) => write!(f, "stack/{}/discovery", stack.0),
            Self::Unmanaged(key) => write!(f, "unmanaged/{key}"),
            Self::Person(id) => write!(f, "person/{id}"),
            Self::SigningKey(id) => write!(f, "signing-key/{id}"),
            Self::Notice(stack) => write!(f, "stack/{}/notice", stack.0),
            Self::Notes(run) => write!(f, "run/{run}/notes"),
            Self::RunLog(run) => write!(f, "run/{run}/log"),
            Self::Causes(run) => write!(f, "run/{run}/causes"),
            Self::Plan(run, format) => write!(f, "run/{run}/plan/{format}"),
            Self::PlanTree(run) => write!(f, "run/{run}/plan"),
            Self::KeptFile(stack, hash) => write!(f, "stack/{}/kept-file/{hash}", stack.0),
            Self::PlanChunk(stack, hash) => write!(f, "stack/{}/plan-chunk/{hash}", stack.0),
        }
    }
}

//! Keyed digests. They cover real values, secrets included, and reveal none of them.

use serde_json::json;

use crate::runner::{Errors, Inputs, PinnedInputs};
use crate::store::{Cipher, Digester};

pub fn of_inputs(cipher: &Cipher, inputs: &Inputs) -> Vec<u8> {
    cipher.digester("inputs").with(json!(inputs.at_origin()).to_string()).finish()
}

/// What an approval binds to.
pub fn of_plan(cipher: &Cipher, pinned: &PinnedInputs, canonical: &[String]) -> Vec<u8> {
    let pinned = PinnedInputs { inputs: pinned.inputs.at_origin(), ..pinned.clone() };
    let digest = cipher.digester("plan").with(json!(pinned).to_string());
    canonical.iter().fold(digest, Digester::with).finish()
}

pub fn of_failure(cipher: &Cipher, inputs_digest: Option<&[u8]>, errors: &Errors) -> Vec<u8> {
    let digest = cipher.digester("failure").with(inputs_digest.unwrap_or_default());
    errors.places.iter().fold(digest, Digester::with).finish()
}

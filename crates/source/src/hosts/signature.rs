//! Whether a delivery comes from someone who knows the secret.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use ureq::http::HeaderMap;

use super::Host;
use crate::lang::functions::hex;

/// Each host's proof and event name. Forgejo also sends Gitea's headers, and both send GitHub's.
pub const HEADERS: [(Host, &str, &str); 4] = [
    (Host::Forgejo, "x-forgejo-signature", "x-forgejo-event"),
    (Host::Gitea, "x-gitea-signature", "x-gitea-event"),
    (Host::GitHub, "x-hub-signature-256", "x-github-event"),
    (Host::GitLab, "x-gitlab-token", "x-gitlab-event"),
];

/// Only [`Delivery::verified`] makes one, so nothing is parsed before it is verified.
pub struct Delivery<'a> {
    pub(super) host: Host,
    pub(super) name: &'a [u8],
    pub(super) body: &'a [u8],
}

impl<'a> Delivery<'a> {
    /// An empty secret verifies nothing, since anyone could sign with it.
    pub fn verified(headers: &'a HeaderMap, body: &'a [u8], secret: &str) -> Option<Self> {
        let (host, proof, name) = HEADERS.into_iter().find_map(|(host, proof, name)| {
            Some((host, headers.get(proof)?.as_bytes(), headers.get(name)?.as_bytes()))
        })?;
        let expected = match host {
            Host::GitLab => secret.to_owned(),
            Host::GitHub => format!("sha256={}", signature(secret, body)?),
            Host::Gitea | Host::Forgejo => signature(secret, body)?,
        };
        // Digests have one length, so the time does not give away that of the secret.
        let matches = Sha256::digest(expected).as_slice().ct_eq(Sha256::digest(proof).as_slice());
        (bool::from(matches) && !secret.is_empty()).then_some(Self { host, name, body })
    }
}

fn signature(secret: &str, body: &[u8]) -> Option<String> {
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).ok()?.chain_update(body);
    Some(hex(&mac.finalize().into_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_proves_the_secret_in_its_own_way() {
        // The example in GitHub's documentation.
        let (secret, body) = ("It's a Secret to Everybody", b"Hello, World!");
        let hex = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let proofs = [hex, hex, &format!("sha256={hex}"), secret];
        for ((host, header, event), proof) in HEADERS.into_iter().zip(proofs) {
            let sender = |proof: &str, body: &[u8], secret| {
                let mut headers = HeaderMap::new();
                headers.insert(header, proof.parse().unwrap());
                headers.insert(event, "push".parse().unwrap());
                Delivery::verified(&headers, body, secret).map(|delivery| delivery.host)
            };
            assert_eq!(sender(proof, body, secret), Some(host));
            assert_eq!(sender(proof, body, "another"), None);
            assert_eq!(sender(&proof[..proof.len() - 1], body, secret), None);
            assert_eq!(sender("", body, ""), None);
            assert_eq!(sender(proof, b"changed", secret).is_some(), host == Host::GitLab);
        }
        assert!(Delivery::verified(&HeaderMap::new(), body, secret).is_none());
    }
}

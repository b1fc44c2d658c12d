//! The detached OpenPGP signature of a SHA256SUMS file.

use pgp::composed::{Deserializable, DetachedSignature, SignedPublicKey};
use pgp::packet::{Signature, SignatureType};
use pgp::types::{KeyDetails, Tag, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validity {
    Current,
    /// The signature is right, but it or its key is past its date.
    Expired,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the registry's signing key cannot be read: {0}")]
    Key(pgp::errors::Error),
    #[error("the signature of SHA256SUMS cannot be read: {0}")]
    Signature(pgp::errors::Error),
    #[error(
        "the signature of SHA256SUMS is not valid for any of the registry's keys, or is by a Brainpool key, which aplomb cannot verify"
    )]
    Invalid,
    #[error("the signature of SHA256SUMS was made with a key that is revoked")]
    Revoked,
}

/// Each of `keyrings` is in ASCII armour.
pub fn verify<'a>(
    document: &[u8],
    signature: &[u8],
    keyrings: impl Iterator<Item = &'a str>,
) -> Result<Validity, Error> {
    let signatures: Vec<_> = DetachedSignature::from_bytes_many(signature)
        .and_then(Iterator::collect)
        .map_err(Error::Signature)?;
    let mut outcomes = Vec::new();
    for keyring in keyrings {
        // Registries serve keys as they were pasted: indented, or with spaces at the ends of lines.
        let keyring =
            String::from_iter(keyring.trim().lines().flat_map(|line| [line.trim(), "\n"]));
        let keys = SignedPublicKey::from_string_many(&keyring);
        match keys.and_then(|(keys, _)| keys.collect::<Result<Vec<_>, _>>()) {
            Ok(keys) => outcomes.extend(keys.iter().flat_map(|key| {
                signatures.iter().filter_map(|signature| check(key, &signature.signature, document))
            })),
            Err(cause) => outcomes.push(Err(Error::Key(cause))),
        }
    }
    let best = outcomes.iter().flatten().min().copied();
    best.map(Ok).or(outcomes.pop()).unwrap_or(Err(Error::Invalid))
}

/// `None` unless `key`, or a signing subkey of it, made the signature over this document.
fn check(
    key: &SignedPublicKey,
    signature: &Signature,
    document: &[u8],
) -> Option<Result<Validity, Error>> {
    let SignedPublicKey { primary_key: primary, details, public_subkeys } = key;
    let by_primary = |signature: &&Signature| signature.verify_key(primary).is_ok();
    let certifications = details.users.iter().flat_map(|user| {
        user.signatures.iter().filter(|signature| {
            signature.verify_certification(primary, Tag::UserId, &user.id).is_ok()
        })
    });
    let certifications =
        certifications.filter(|own| own.typ() != Some(SignatureType::CertRevocation));
    let own = details.direct_signatures.iter().filter(by_primary).chain(certifications);
    let mut is_revoked = details.revocation_signatures.iter().any(|own| by_primary(&own));
    let lifetime = signature.signature_expiration_time().and_then(|lifetime| lifetime.as_secs());
    let mut has_expired = key_has_expired(primary, own)
        || signature.created().is_some_and(|created| is_over(created, lifetime));

    if signature.verify(primary, document).is_err() {
        let subkey = public_subkeys.iter().find(|subkey| {
            signature.verify(&subkey.key, document).is_ok()
                && subkey.verify_bindings(primary).is_ok()
                && subkey.signatures.iter().any(|binding| binding.key_flags().sign())
        })?;
        let revokes = |own: &Signature| own.typ() == Some(SignatureType::SubkeyRevocation);
        is_revoked |= subkey.signatures.iter().any(revokes);
        has_expired |= key_has_expired(&subkey.key, subkey.signatures.iter());
    }
    Some(match (is_revoked, has_expired) {
        (true, _) => Err(Error::Revoked),
        (false, true) => Ok(Validity::Expired),
        (false, false) => Ok(Validity::Current),
    })
}

/// The newest of its owner's signatures on a key says how long it lasts.
fn key_has_expired<'a>(key: &impl KeyDetails, own: impl Iterator<Item = &'a Signature>) -> bool {
    let newest = own.max_by_key(|signature| signature.created().map(Timestamp::as_secs));
    is_over(key.created_at(), newest.and_then(|own| own.key_expiration_time()?.as_secs()))
}

fn is_over(start: Timestamp, seconds: Option<u32>) -> bool {
    seconds
        .is_some_and(|seconds| start.as_secs().saturating_add(seconds) < Timestamp::now().as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// GnuPG made these keys, and with each a signature of the text `sums`.
    fn fixture(name: &str) -> Vec<u8> {
        std::fs::read(format!("{}/src/providers/test_keys/{name}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
    }

    #[test]
    fn a_signature_by_gnupg_counts_only_for_its_document_and_a_key_in_good_standing() {
        let table: [(&str, &str, &[&str], &str); 10] = [
            ("sums", "rsa.sig", &["rsa.asc"], "Current"),
            ("sums", "subkey.sig", &["rsa.asc", "subkey.asc"], "Current"),
            ("sums", "rsa.sig", &["rsa.sig", "rsa.asc"], "Current"),
            ("sums", "expired.sig", &["expired.asc"], "Expired"),
            ("sums", "expired.sig", &["expired.asc", "extended.asc"], "Current"),
            ("sums", "revoked.sig", &["revoked.asc"], "key that is revoked"),
            ("sumz", "rsa.sig", &["rsa.asc"], "is not valid"),
            ("sumz", "expired.sig", &["expired.asc"], "is not valid"),
            ("sums", "rsa.sig", &["subkey.asc"], "is not valid"),
            ("sums", "rsa.sig", &["rsa.sig"], "key cannot be read"),
        ];
        for (document, signature, keys, expected) in table {
            let text = |name: &&str| String::from_utf8_lossy(&fixture(name)).into_owned();
            let texts: Vec<_> = keys.iter().map(text).collect();
            let outcome =
                verify(document.as_bytes(), &fixture(signature), texts.iter().map(|key| &**key));
            let outcome = outcome.map_or_else(|error| error.to_string(), |ok| format!("{ok:?}"));
            assert!(outcome.contains(expected), "{document} {signature} {keys:?}: {outcome}");
        }
        let untidy = format!(
            "\n  {}",
            String::from_utf8(fixture("rsa.asc")).unwrap().replace('\n', " \r\n  ")
        );
        assert_eq!(
            verify(b"sums", &fixture("rsa.sig"), [&*untidy].into_iter()).unwrap(),
            Validity::Current
        );
    }
}

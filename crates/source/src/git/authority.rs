//! A private certificate authority that holds for one repository.
//!
//! libgit2's own store serves the whole process and never forgets, so nothing is added to it. The
//! price is that libgit2 shows only the server's own certificate, without the chain that came with it.

use std::fs;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509PurposeId, X509StoreContext, X509VerifyResult};

/// Whether an authority in `file` issued the DER `certificate`. One that it issued, but that is
/// not good for `host` today, is an error.
pub fn vouches(file: &Path, certificate: &[u8], host: &str) -> Result<bool, String> {
    let unusable = |cause: String| {
        format!("cannot use {} as `ca_file` or GIT_SSL_CAINFO: {cause}", file.display())
    };
    let pem = fs::read(file).map_err(|error| unusable(error.to_string()))?;
    let authorities = X509::stack_from_pem(&pem).map_err(|error| unusable(error.to_string()))?;
    if authorities.is_empty() {
        return Err(unusable("it holds no PEM certificate".to_owned()));
    }
    let faulty = |cause: &str| format!("the TLS certificate of {host} is not valid: {cause}");
    let certificate = X509::from_der(certificate).map_err(|error| faulty(&error.to_string()))?;
    let is_known = |authority: &X509| {
        *authority == certificate || authority.issued(&certificate) == X509VerifyResult::OK
    };
    if !authorities.iter().any(is_known) {
        return Ok(false);
    }
    match verify(authorities, &certificate, host).map_err(|error| faulty(&error.to_string()))? {
        None => Ok(true),
        Some(fault) => Err(faulty(fault.error_string())),
    }
}

/// Gives the fault, if there is one.
fn verify(
    authorities: Vec<X509>,
    certificate: &X509,
    host: &str,
) -> Result<Option<X509VerifyResult>, ErrorStack> {
    let mut demands = X509VerifyParam::new()?;
    demands.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    demands.set_purpose(X509PurposeId::SSL_SERVER)?;
    match host.parse() {
        Ok(address) => demands.set_ip(address)?,
        Err(_) => demands.set_host(host)?,
    }
    let mut store = X509StoreBuilder::new()?;
    store.set_param(&demands)?;
    for authority in authorities {
        store.add_cert(authority)?;
    }
    let no_chain = Stack::new()?;
    X509StoreContext::new()?.init(&store.build(), certificate, &no_chain, |context| {
        Ok((!context.verify_cert()?).then(|| context.error()))
    })
}

#[cfg(test)]
mod tests {
    use openssl::asn1::Asn1Time;
    use openssl::hash::MessageDigest;
    use openssl::pkey::{PKey, Private};
    use openssl::x509::X509Name;
    use openssl::x509::extension::BasicConstraints;

    use super::*;

    type Identity = (X509, PKey<Private>);

    /// A name with a dot is a server's, and any other an authority's.
    fn identity(common_name: &str, issuer: Option<&Identity>, until: &str) -> Identity {
        let key = PKey::generate_ed25519().unwrap();
        let mut name = X509Name::builder().unwrap();
        name.append_entry_by_text("CN", common_name).unwrap();
        let name = name.build();
        let mut builder = X509::builder().unwrap();
        builder.set_version(2).unwrap();
        builder.set_subject_name(&name).unwrap();
        builder.set_issuer_name(issuer.map_or(&name, |issuer| issuer.0.subject_name())).unwrap();
        builder.set_pubkey(&key).unwrap();
        builder.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
        builder
            .set_not_after(&Asn1Time::from_str(&format!("{until}0101000000Z")).unwrap())
            .unwrap();
        if !common_name.contains('.') {
            builder.append_extension(BasicConstraints::new().ca().build().unwrap()).unwrap();
        }
        builder.sign(issuer.map_or(&key, |issuer| &issuer.1), MessageDigest::null()).unwrap();
        (builder.build(), key)
    }

    #[test]
    fn the_issuer_vouches_for_a_certificate_that_is_good_for_the_host_today() {
        let root = identity("root", None, "2999");
        let middle = identity("middle", Some(&root), "2999");
        let namesake = identity("middle", None, "2999");
        let [server, expired] = ["2999", "2001"].map(|end| identity("a.test", Some(&middle), end));
        let file = tempfile::NamedTempFile::new().unwrap();
        for (listed, shown, host, expected) in [
            (&[&middle][..], &server, "a.test", "Ok(true)"),
            (&[&root, &middle], &server, "a.test", "Ok(true)"),
            (&[&server], &server, "a.test", "Ok(true)"),
            (&[&root], &server, "a.test", "Ok(false)"),
            (&[&namesake], &server, "a.test", "signature failure"),
            (&[&middle], &server, "b.test", "mismatch"),
            (&[&middle], &expired, "a.test", "expired"),
            (&[], &server, "a.test", "holds no PEM certificate"),
        ] {
            let pem: Vec<_> = listed.iter().flat_map(|one| one.0.to_pem().unwrap()).collect();
            fs::write(&file, pem).unwrap();
            let found = format!("{:?}", vouches(file.path(), &shown.0.to_der().unwrap(), host));
            assert!(found.contains(expected), "{expected}: {found}");
        }
    }
}

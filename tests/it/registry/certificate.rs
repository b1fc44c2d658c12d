//! A certificate authority that lasts for one test.

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

type Identity = (X509, PKey<Private>);

/// For 127.0.0.1, `localhost`, `registry.test` and a storage account `acme`. Also gives the authority's certificate in PEM.
pub fn acceptor() -> (SslAcceptor, Vec<u8>) {
    let authority = identity("authority", None);
    let (certificate, key) = identity("registry", Some(&authority));
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor.set_private_key(&key).unwrap();
    acceptor.set_certificate(&certificate).unwrap();
    (acceptor.build(), authority.0.to_pem().unwrap())
}

/// A server's certificate and key, or without an issuer an authority's.
pub fn identity(common_name: &str, issuer: Option<&Identity>) -> Identity {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
    let mut name = X509Name::builder().unwrap();
    name.append_entry_by_text("CN", &format!("{common_name} {}", fastrand::u64(..))).unwrap();
    let name = name.build();

    let mut builder = X509::builder().unwrap();
    builder.set_version(2).unwrap();
    builder.set_serial_number(&BigNum::from_u32(1).unwrap().to_asn1_integer().unwrap()).unwrap();
    builder.set_subject_name(&name).unwrap();
    builder.set_issuer_name(issuer.map_or(&name, |(issuer, _)| issuer.subject_name())).unwrap();
    builder.set_pubkey(&key).unwrap();
    builder.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
    builder.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
    let extension = match issuer {
        None => BasicConstraints::new().critical().ca().build(),
        Some(_) => SubjectAlternativeName::new()
            .ip("127.0.0.1")
            .dns("localhost")
            .dns("registry.test")
            .dns("acme.blob.core.windows.net")
            .build(&builder.x509v3_context(None, None)),
    };
    builder.append_extension(extension.unwrap()).unwrap();
    builder.sign(issuer.map_or(&key, |(_, key)| key), MessageDigest::sha256()).unwrap();
    (builder.build(), key)
}

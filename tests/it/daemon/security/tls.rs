//! The API over TLS.

use std::fs;
use std::net::TcpStream;

use crate::daemon::support::{Process, Site, assert_mentions, data, output_of};
use crate::registry::certificate::identity;

#[test]
fn clients_are_served_beside_a_silent_one_and_through_a_renewal() {
    let site = Site::new();
    site.push(&[("app", &data("a", "1"))]);
    site.configure(&[("app", "")]);
    site.add_settings("tls = { cert = 'cert.pem', key = 'key.pem' }");
    let issue = |name: &str| {
        let authority = identity("authority", None);
        let (certificate, key) = identity("aplomb", Some(&authority));
        fs::write(site.path(name), authority.0.to_pem().unwrap()).unwrap();
        [certificate.to_pem().unwrap(), key.private_key_to_pem_pkcs8().unwrap()]
    };
    let ([old_cert, old_key], [new_cert, new_key]) = (issue("old.pem"), issue("new.pem"));
    let put = |name, pem: &[u8]| fs::write(site.path(name), pem).unwrap();
    let refusal = || Process::refusal(&mut site.aplomb(&["serve"]));
    assert_mentions(refusal(), "cert.pem, which `tls` names");
    put("cert.pem", &old_cert);
    put("key.pem", &new_key);
    assert_mentions(refusal(), "is not the key of the first certificate");
    put("key.pem", &old_key);

    let daemon = site.serve();
    let _silent = TcpStream::connect(daemon.url.strip_prefix("https://").unwrap()).unwrap();
    let status = |authority| {
        let mut command = daemon.client(&site, &["status"]);
        command.env("SSL_CERT_FILE", site.path(authority));
        command
    };
    assert_mentions(output_of(&mut status("old.pem")), "app");
    assert_mentions(Process::refusal(&mut status("new.pem")), "certificate");
    put("cert.pem", &new_cert);
    assert_mentions(output_of(&mut status("old.pem")), "app");
    put("key.pem", &new_key);
    assert_mentions(output_of(&mut status("new.pem")), "app");
    daemon.stop();
}

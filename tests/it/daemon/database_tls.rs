//! The security parameters of the database's URL, against a real server and beside psql.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::symm::Cipher;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

use super::support::{Cluster, Process, data, eventually};

/// In every value that must not reach the log.
const SECRET: &str = "hush";
const CONNECTS: &str = "listening";
const UNTRUSTED: &str = "the server's certificate is not trusted";
/// The test's own `admin` alone may do without TLS.
const ACCESS: &str = "host all admin 127.0.0.1/32 trust
    hostssl all app 127.0.0.1/32 scram-sha-256
    hostssl all certified 127.0.0.1/32 cert\n";

struct Identity(X509, PKey<Private>);

enum Kind {
    Authority,
    /// With its name as the only alternative name.
    Host,
    /// X.509 version 1, which has no extensions.
    Plain,
}

impl Identity {
    fn new(common_name: &str, kind: Kind, issuer: Option<&Self>) -> Self {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
        let key = PKey::from_ec_key(EcKey::generate(&curve).unwrap()).unwrap();
        let mut name = X509Name::builder().unwrap();
        name.append_entry_by_text("CN", common_name).unwrap();
        let (name, mut builder) = (name.build(), X509::builder().unwrap());
        let serial = BigNum::from_u32(fastrand::u32(1..)).unwrap();
        builder.set_serial_number(&serial.to_asn1_integer().unwrap()).unwrap();
        builder.set_subject_name(&name).unwrap();
        builder.set_issuer_name(issuer.map_or(&name, |it| it.0.subject_name())).unwrap();
        builder.set_pubkey(&key).unwrap();
        builder.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
        builder.set_not_after(&Asn1Time::days_from_now(1).unwrap()).unwrap();
        let extension = match kind {
            Kind::Authority => Some(BasicConstraints::new().critical().ca().build()),
            Kind::Host => Some(
                SubjectAlternativeName::new()
                    .dns(common_name)
                    .build(&builder.x509v3_context(None, None)),
            ),
            Kind::Plain => None,
        };
        if let Some(extension) = extension {
            builder.set_version(2).unwrap();
            builder.append_extension(extension.unwrap()).unwrap();
        }
        builder.sign(issuer.map_or(&key, |it| &it.1), MessageDigest::sha256()).unwrap();
        Self(builder.build(), key)
    }

    fn certificate(&self) -> Vec<u8> {
        self.0.to_pem().unwrap()
    }
}

struct Lab {
    cluster: Cluster,
    authority: Identity,
}

impl Lab {
    /// Its server has no TLS yet. `ca.crt` is the authority, and `other.crt` another.
    fn new() -> Self {
        let cluster = Cluster::new(&[("app", "")]);
        cluster.site.push(&[("app", &data("a", "1"))]);
        cluster.database.sql(&format!(
            "CREATE USER app SUPERUSER PASSWORD '{SECRET}'; CREATE USER certified SUPERUSER"
        ));
        let lab = Self { cluster, authority: Identity::new("ca", Kind::Authority, None) };
        let other = Identity::new("other", Kind::Authority, None).certificate();
        lab.write("ca.crt", &lab.authority.certificate());
        lab.write("other.crt", &other);
        lab.write("bundle.crt", &[other, lab.authority.certificate()].concat());
        lab
    }

    fn write(&self, name: &str, content: &[u8]) {
        let path = self.cluster.site.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    }

    fn serve_as(&mut self, server: &Identity) {
        let settings = "ssl = on\nssl_ca_file = 'ca.crt'\nssl_max_protocol_version = 'TLSv1.3'\n\
                        ssl_min_protocol_version = 'TLSv1.3'\n";
        self.cluster.database.restart_with(&[
            ("server.crt", &server.certificate()),
            ("server.key", &server.1.private_key_to_pem_pkcs8().unwrap()),
            ("ca.crt", &self.authority.certificate()),
            ("pg_hba.conf", ACCESS.as_bytes()),
            ("postgresql.auto.conf", settings.as_bytes()),
        ]);
    }

    /// `case` is a query, and then variables, with spaces between them.
    fn url_and_variables<'a>(&self, case: &'a str) -> (String, Vec<(&'a str, &'a str)>) {
        let (mut words, port) = (case.split(' '), self.cluster.database.port);
        let query = words.next().unwrap();
        let url =
            format!("postgres://app:{SECRET}@db.test:{port}/postgres?hostaddr=127.0.0.1&{query}");
        (url, words.map(|word| word.split_once('=').unwrap()).collect())
    }

    #[track_caller]
    fn check(&self, case: &str, expected: &str) {
        let (url, variables) = self.url_and_variables(case);
        let mut command = self.cluster.command("a");
        command.env("APLOMB_DATABASE_URL", url).env("APLOMB_LOG", "trace").envs(variables);
        let daemon = Process::start(&mut command);
        let has_ended = || !super::support::is_running(daemon.id());
        eventually(|| has_ended() || daemon.stderr().contains(CONNECTS), |is_over| *is_over);
        let log = daemon.stderr();
        assert!(log.contains(expected), "{case}: {expected:?} is not in the log");
        assert!(!log.contains(SECRET) && !log.contains("db.test"), "{case}: the log quotes it");
    }

    /// psql must connect exactly where aplomb does.
    #[track_caller]
    fn check_beside_psql(&self, cases: &[(&str, &str)]) {
        for (case, expected) in cases {
            self.check(case, expected);
            let (url, variables) = self.url_and_variables(case);
            let psql = self.cluster.database.programs.join("psql");
            let mut psql = self.cluster.site.command(psql.to_str().unwrap());
            let psql = psql.envs(variables).args(["-Xwc", "SELECT", &url]).output().unwrap();
            assert_eq!(psql.status.success(), *expected == CONNECTS, "{case}: {psql:?}");
        }
    }
}

#[test]
fn the_server_is_verified_as_psql_verifies_it() {
    let mut lab = Lab::new();
    lab.check_beside_psql(&[("sslmode=require", "does not offer TLS")]);

    lab.serve_as(&Identity::new("db.test", Kind::Host, Some(&lab.authority)));
    lab.check_beside_psql(&[
        ("sslmode=require", CONNECTS),
        ("sslmode=require&sslrootcert=other.crt", UNTRUSTED),
        ("sslmode=require PGSSLROOTCERT=other.crt", UNTRUSTED),
        // The system's authorities count for nothing beside a file.
        ("sslmode=require&sslrootcert=other.crt SSL_CERT_FILE=ca.crt", UNTRUSTED),
        ("sslmode=verify-full&sslrootcert=bundle.crt", CONNECTS),
        ("sslmode=verify-ca&sslrootcert=ca.crt&host=elsewhere.test", CONNECTS),
        ("sslmode=verify-full&sslrootcert=ca.crt&host=elsewhere.test", "hostname mismatch"),
        ("sslrootcert=ca.crt&host=127.0.0.1 PGSSLMODE=verify-full", "IP address mismatch"),
        ("sslmode=verify-full&sslrootcert=hush.crt", "cannot read the file of `sslrootcert`"),
        ("sslmode=require&sslrootcert=ca.crt&sslcrl=ca.crt", "unable to get certificate CRL"),
        ("sslmode=require&ssl_max_protocol_version=TLSv1.2", "the TLS handshake failed"),
    ]);
    // psql has this from version 16 on.
    lab.check("sslrootcert=system SSL_CERT_FILE=ca.crt", CONNECTS);
    lab.check("sslrootcert=system SSL_CERT_FILE=other.crt", UNTRUSTED);
    lab.check("sslrootcert=system&host=elsewhere.test SSL_CERT_FILE=ca.crt", "hostname mismatch");
    lab.check("sslrootcert=system&sslmode=require", "needs `sslmode=verify-full`");
    lab.check("sslmode=verify-ca SSL_CERT_FILE=ca.crt", "needs `sslmode=verify-full`");
    lab.write(".postgresql/root.crt", &fs::read(lab.cluster.site.path("other.crt")).unwrap());
    lab.check_beside_psql(&[("sslmode=require", UNTRUSTED)]);

    lab.serve_as(&Identity::new("127.0.0.1", Kind::Plain, Some(&lab.authority)));
    lab.check_beside_psql(&[("sslmode=verify-full&sslrootcert=ca.crt&host=127.0.0.1", CONNECTS)]);

    let self_signed = Identity::new("db.test", Kind::Authority, None);
    lab.write("self.crt", &self_signed.certificate());
    lab.serve_as(&self_signed);
    lab.check_beside_psql(&[("sslmode=verify-full&sslrootcert=self.crt", CONNECTS)]);
}

#[test]
fn a_login_is_honoured_or_refused_by_name_and_never_logged() {
    let mut lab = Lab::new();
    lab.serve_as(&Identity::new("db.test", Kind::Host, Some(&lab.authority)));
    for (name, issuer) in [("client", Some(&lab.authority)), ("stranger", None)] {
        let client = Identity::new("certified", Kind::Plain, issuer);
        let key = client.1.ec_key().unwrap();
        let key = key.private_key_to_pem_passphrase(Cipher::aes_256_cbc(), SECRET.as_bytes());
        lab.write(&format!("{name}.crt"), &client.certificate());
        lab.write(&format!("{name}.key"), &key.unwrap());
    }
    let login = |name, password| {
        format!(
            "user=certified&sslmode=require&sslcert={name}.crt&sslkey={name}.key&sslpassword={password}"
        )
    };
    lab.write("passwords", b"malformed hush\ndb.test:*:*:app:hush\n");
    lab.check_beside_psql(&[
        (&login("client", "hush"), CONNECTS),
        (&login("client", "hushed"), "`sslpassword` must fit"),
        (&login("stranger", "hush"), "unknown ca"),
        ("password=hushed", "password authentication failed"),
        ("password= PGPASSFILE=passwords", CONNECTS),
        ("sslpasword=hush", "parameter number 2 of the database URL"),
        ("connect_timeout=9 PGSSLMODE=hush", "aplomb supports PGSSLMODE"),
    ]);
    lab.check("channel_binding=require", "`channel_binding` in the database URL only with");
    lab.check(" PGCHANNELBINDING=require", "aplomb supports PGCHANNELBINDING");
    lab.check(" PGREQUIREAUTH=scram-sha-256", "does not support PGREQUIREAUTH");
}

#[test]
fn a_large_state_passes_through_tls_which_no_other_process_can_use() {
    let mut lab = Lab::new();
    lab.serve_as(&Identity::new("db.test", Kind::Host, Some(&lab.authority)));
    let Cluster { site, database, .. } = &lab.cluster;
    let large = "x".repeat(1 << 20);
    site.write("clone/app/large", &large);
    let commit = site.push(&[("app", "output \"large\" { value = file(\"large\") }")]);
    site.configure(&[("app", "apply = 'auto'")]);
    let (url, _) = lab.url_and_variables("sslmode=verify-full&sslrootcert=ca.crt");
    let mut daemon = site.start(lab.cluster.command("a").env("APLOMB_DATABASE_URL", url));
    daemon.token = "given".into();
    daemon.reaches("app", &commit, "in_sync");
    assert!(daemon.call("GET", "/stacks/app/outputs").text.contains(&large));

    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.process.id())).unwrap();
    let open = Vec::from_iter(descriptors.filter_map(|it| fs::read_link(it.ok()?.path()).ok()));
    let sockets = fs::read_to_string("/proc/net/unix").unwrap();
    let folder = sockets.lines().find_map(|line| {
        let [.., inode, name] = Vec::from_iter(line.split_whitespace())[..] else { return None };
        let is_the_daemons = open.contains(&format!("socket:[{inode}]").into());
        Some(name.split_once("/.s.PGSQL").filter(|_| is_the_daemons)?.0)
    });
    let mut psql = site.command(database.programs.join("psql").to_str().unwrap());
    psql.args(["-Xwc", "SELECT", "-h", folder.unwrap(), "-p", &database.port.to_string()]);
    let psql = psql.args(["postgres", "admin"]).output().unwrap();
    let said = String::from_utf8(psql.stderr).unwrap();
    assert!(said.contains("server closed the connection"), "{said}");
}

//! Azurite on loopback, behind a proxy, since the `azurerm` backend cannot be given an address.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};

use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;

use crate::daemon::support::{Process, Site, agent_trusting, eventually, free_ports};
use crate::registry::certificate::identity;

const HOST: &str = "acme.blob.core.windows.net";
const KEY: &str = "c2VjcmV0c2VjcmV0c2VjcmV0";

pub struct Azurite {
    pub process: Process,
    pub environment: [(&'static str, String); 3],
}

impl Azurite {
    /// With the account `acme` and its container `states`.
    pub fn start(site: &Site) -> Self {
        let (authority, [port]) = (identity("authority", None), free_ports());
        let (certificate, key) = identity("azurite", Some(&authority));
        let files = [
            ("ca", authority.0.to_pem()),
            ("cert", certificate.to_pem()),
            ("key", key.private_key_to_pem_pkcs8()),
        ];
        for (name, pem) in files {
            site.write(&format!("azurite/{name}.pem"), &String::from_utf8(pem.unwrap()).unwrap());
        }
        let flags = "--disableTelemetry --inMemoryPersistence --skipApiVersionCheck --cert azurite/cert.pem --key azurite/key.pem";
        let mut command = site.command("azurite-blob");
        command.args(flags.split(' ')).args([
            "--blobHost",
            "127.0.0.1",
            "--blobPort",
            &port.to_string(),
        ]);
        let process = Process::start(command.env("AZURITE_ACCOUNTS", format!("acme:{KEY}")));
        eventually(|| process.stdout(), |it| it.contains("successfully listens"));
        make_container(site, port);
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", proxy.local_addr().unwrap());
        thread::spawn(move || {
            proxy
                .incoming()
                .flatten()
                .for_each(|client| drop(thread::spawn(move || tunnel(client, port))))
        });
        let ca = site.path("azurite/ca.pem").display().to_string();
        Self {
            process,
            environment: [
                ("HTTPS_PROXY", url),
                ("SSL_CERT_FILE", ca),
                ("ARM_ACCESS_KEY", KEY.into()),
            ],
        }
    }
}

fn make_container(site: &Site, port: u16) {
    let date = jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    let text = format!(
        "PUT{}x-ms-date:{date}\nx-ms-version:2023-11-03\n/acme/acme/states\nrestype:container",
        "\n".repeat(12)
    );
    let key = PKey::hmac(&BASE64_STANDARD.decode(KEY).unwrap()).unwrap();
    let signature = Signer::new(MessageDigest::sha256(), &key)
        .unwrap()
        .sign_oneshot_to_vec(text.as_bytes())
        .unwrap();
    let request = agent_trusting(&site.path("azurite/ca.pem"))
        .put(format!("https://127.0.0.1:{port}/acme/states?restype=container"));
    let request = request.header("x-ms-date", date).header("x-ms-version", "2023-11-03");
    let answer = request
        .header("authorization", format!("SharedKey acme:{}", BASE64_STANDARD.encode(signature)))
        .send_empty();
    assert_eq!(answer.unwrap().status(), 201);
}

/// It leads to Azurite, and nowhere else.
fn tunnel(mut client: TcpStream, port: u16) -> io::Result<()> {
    let mut from_client = BufReader::new(client.try_clone()?);
    let head = Vec::from_iter(
        (&mut from_client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()),
    );
    if !head.first().is_some_and(|it| it.starts_with(&format!("CONNECT {HOST}:443 "))) {
        return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
    }
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    let mut to_server = server.try_clone()?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::spawn(move || {
        io::copy(&mut from_client, &mut to_server).and(to_server.shutdown(Shutdown::Write))
    });
    io::copy(&mut server, &mut client).and(client.shutdown(Shutdown::Write))
}

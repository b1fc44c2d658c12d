//! A Kubernetes API server and its etcd, on loopback.

use std::fs;

use openssl::rsa::Rsa;

use super::certificate::identity;
use super::{Daemon, Process, Site, agent_trusting, eventually, free_ports, output_of};

/// Gives the processes, and the API's address.
pub fn start_cluster(site: &Site) -> ([Process; 2], String) {
    start_with(site, "")
}

/// The same, with the shipped set-up that sends its audit events to the daemon.
pub fn start_audited_cluster(site: &Site, daemon: &Daemon) -> ([Process; 2], String) {
    let token =
        daemon.call_with("POST", "/tokens", r#"{"name": "cluster", "role": "reporter"}"#).json();
    let server =
        daemon.url.replace("//", &format!("//aplomb:{}@", token["token"].as_str().unwrap()));
    site.write("policy.yaml", include_str!("../../../../examples/changes/kubernetes/policy.yaml"));
    let webhook = include_str!("../../../../examples/changes/kubernetes/webhook.yaml");
    site.write(
        "webhook.yaml",
        &webhook.replace("https://aplomb:TOKEN@aplomb.example.com", &server),
    );
    start_with(
        site,
        "--audit-policy-file=policy.yaml --audit-webhook-config-file=webhook.yaml --audit-webhook-batch-max-wait=200ms",
    )
}

/// As the user `on-call`.
pub fn kubectl(site: &Site, url: &str, arguments: &[&str]) -> String {
    let login = ["--server", url, "--certificate-authority=ca.pem", "--token=on-call-token"];
    output_of(site.command("kubectl").args(login).args(arguments))
}

fn start_with(site: &Site, flags: &str) -> ([Process; 2], String) {
    let [client_port, peer_port, port] = free_ports();
    let [etcd_url, peer_url] = [client_port, peer_port].map(|n| format!("http://127.0.0.1:{n}"));
    let url = format!("https://127.0.0.1:{port}");
    let authority = identity("authority", None);
    let (certificate, key) = identity("kubernetes", Some(&authority));
    for (name, pem) in [
        ("ca.pem", authority.0.to_pem()),
        ("cert.pem", certificate.to_pem()),
        ("key.pem", key.private_key_to_pem_pkcs8()),
        ("accounts.pem", Rsa::generate(2048).unwrap().private_key_to_pem()),
    ] {
        fs::write(site.path(name), pem.unwrap()).unwrap();
    }
    site.write(
        "tokens.csv",
        "admin-token,admin,1,system:masters\non-call-token,on-call,2,system:masters\n",
    );
    let start = |program, arguments: String| {
        Process::start(site.command(program).args(arguments.split_whitespace()))
    };
    let etcd = start(
        "etcd",
        format!(
            "--data-dir=etcd --listen-client-urls={etcd_url} --advertise-client-urls={etcd_url}
             --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url}
             --initial-cluster=default={peer_url}"
        ),
    );
    let api = start(
        "kube-apiserver",
        format!(
            "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --secure-port={port} --endpoint-reconciler-type=none --tls-cert-file=cert.pem
             --tls-private-key-file=key.pem --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-key-file=accounts.pem --service-account-signing-key-file=accounts.pem
             --service-account-issuer={url} --service-cluster-ip-range=10.96.0.0/24 {flags}"
        ),
    );
    let agent = agent_trusting(&site.path("ca.pem"));
    let ready =
        || agent.get(format!("{url}/readyz")).header("Authorization", "Bearer admin-token").call();
    eventually(|| ready().map(drop), Result::is_ok).unwrap();
    ([api, etcd], url)
}

//! The kubernetes provider, against a real API server and etcd.

use std::fs;

use openssl::rsa::Rsa;
use serde_json::{Value as Json, json};
use ureq::http::Request;

use super::Managed;
use crate::daemon::support::{Process, Site, agent_trusting, eventually, free_ports};
use crate::registry::certificate::identity;

const MODULE: &str = r#"
    variable "host" {}
    provider "kubernetes" {
      host                   = var.host
      token                  = "admin-token"
      cluster_ca_certificate = file("$SITE/ca.pem")
    }
    resource "kubernetes_namespace_v1" "app" {
      metadata { name = "app" }
    }
    resource "kubernetes_config_map_v1" "typed" {
      metadata {
        name      = "typed"
        namespace = kubernetes_namespace_v1.app.id
      }
      data = { colour = "green" }
    }
    resource "kubernetes_manifest" "raw" {
      for_each = toset(["deleted", "edited"])
      # A manual edit takes over the field, and only force takes it back.
      field_manager { force_conflicts = true }
      manifest = {
        apiVersion = "v1"
        kind       = "ConfigMap"
        metadata   = { name = each.key, namespace = kubernetes_namespace_v1.app.metadata[0].name }
        data       = { colour = "green" }
      }
    }
"#;

/// Gives the processes, and the API's address.
pub fn start_cluster(site: &Site) -> ([Process; 2], String) {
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
    site.write("tokens.csv", "admin-token,admin,1,system:masters\n");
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
             --service-account-issuer={url} --service-cluster-ip-range=10.96.0.0/24"
        ),
    );
    ([api, etcd], url)
}

#[test]
fn edited_and_deleted_objects_are_put_back_whether_typed_or_manifests() {
    let site = Site::new();
    let (_cluster, url) = start_cluster(&site);
    let agent = agent_trusting(&site.path("ca.pem"));
    let call = |method: &str, path: &str, body: &str| {
        let request = Request::builder()
            .method(method)
            .uri(format!("{url}{path}"))
            .header("Authorization", "Bearer admin-token")
            .header("Content-Type", "application/merge-patch+json");
        agent.run(request.body(body).unwrap())?.body_mut().read_to_string()
    };
    eventually(|| call("GET", "/readyz", ""), Result::is_ok).unwrap();
    let map = |method, name: &str, body| -> Json {
        let path = format!("/api/v1/namespaces/app/configmaps/{name}");
        serde_json::from_str(&call(method, &path, body).unwrap()).unwrap()
    };
    let managed = Managed::start(&site, MODULE, &format!("vars.host = '{url}'"));

    map("PATCH", "typed", r#"{ "data": { "colour": "red", "added": "by hand" } }"#);
    map("PATCH", "edited", r#"{ "data": { "colour": "red" } }"#);
    map("DELETE", "deleted", "");

    let records = managed.corrects(&[
        "kubernetes_config_map_v1.typed",
        r#"kubernetes_manifest.raw["deleted"]"#,
        r#"kubernetes_manifest.raw["edited"]"#,
    ]);
    for name in ["typed", "edited", "deleted"] {
        assert_eq!(map("GET", name, "")["data"], json!({ "colour": "green" }), "{name}");
    }
    assert!(records[2]["attributes"].to_string().contains(r#""red""#), "{:#}", records[2]);
}

#[test]
fn the_users_kubeconfig_and_its_exec_plugin_work_in_the_sandbox() {
    let site = Site::new();
    let (_cluster, url) = start_cluster(&site);
    let ready = agent_trusting(&site.path("ca.pem"));
    let ready =
        || ready.get(format!("{url}/readyz")).header("Authorization", "Bearer admin-token").call();
    eventually(|| ready().map(drop), Result::is_ok).unwrap();
    let version = "client.authentication.k8s.io/v1beta1";
    let answer = json!({ "apiVersion": version, "kind": "ExecCredential", "status": { "token": "admin-token" } });
    site.write(".kube/login.json", &answer.to_string());
    site.write(".kube/ca.pem", &site.read("ca.pem"));
    let exec =
        json!({ "apiVersion": version, "command": "sh", "args": ["-c", "cat ~/.kube/login.json"] });
    let config = json!({
        "current-context": "own",
        "contexts": [{ "name": "own", "context": { "cluster": "own", "user": "own" } }],
        "clusters": [{ "name": "own", "cluster": { "server": url, "certificate-authority": "ca.pem" } }],
        "users": [{ "name": "own", "user": { "exec": exec } }],
    });
    site.write(".kube/config", &config.to_string());
    let module = r#"provider "kubernetes" { config_path = "~/.kube/config" }
                    resource "kubernetes_namespace_v1" "app" {
                      metadata { name = "app" }
                    }"#;
    Managed::start(&site, module, "readable_paths = []");
}

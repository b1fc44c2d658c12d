//! The kubernetes provider, against a real API server and etcd.

use serde_json::{Value as Json, json};
use ureq::http::Request;

use super::Managed;
use super::cluster::{kubectl, start_audited_cluster, start_cluster};
use crate::daemon::support::{Site, agent_trusting, eventually};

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

#[test]
fn an_audit_event_has_a_change_found_with_its_user_and_undone() {
    let site = Site::new();
    site.configure(&[("app", "new = true")]);
    site.push(&[("app", "locals {}")]);
    let daemon = site.serve();
    let (_cluster, url) = start_audited_cluster(&site, &daemon);
    let module = MODULE.replace(r#""host" {}"#, &format!(r#""host" {{ default = "{url}" }}"#));
    daemon.reaches("app", &site.push(&[("app", &module)]), "in_sync");

    for name in ["typed", "edited"] {
        kubectl(
            &site,
            &url,
            &["-n", "app", "patch", "configmap", name, "-p", r#"{"data": {"colour": "red"}}"#],
        );
    }
    let is_undone = |all: &Vec<Json>| {
        all.iter()
            .filter(|it| it["corrected_by"].is_number() && it["changed_by"] == "on-call")
            .count()
            == 2
    };
    let records = eventually(|| daemon.items("/drift?all=true"), is_undone);
    assert!(records.iter().all(|it| it["changed_with"] == "patch configmaps"), "{records:#?}");
    assert!(
        !kubectl(&site, &url, &["-n", "app", "get", "configmaps", "-o", "jsonpath={..colour}"])
            .contains("red")
    );
}

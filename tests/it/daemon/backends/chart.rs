//! The Helm chart, in a server-side dry run on a real API server.

use serde_json::{Value as Json, json};

use super::cluster::start_cluster;
use crate::daemon::support::{Process, Site, assert_mentions, eventually, output_of};
use crate::deploy::chart::{LEAST, MAX, helm};
use crate::deploy::shipped;

#[test]
fn the_api_server_accepts_the_chart_and_its_pods_as_restricted() {
    let site = Site::new();
    let (_cluster, url) = start_cluster(&site);
    let kubectl = |arguments: &str| {
        let mut kubectl = site.command("kubectl");
        kubectl.args(["--server", &url, "--certificate-authority=ca.pem", "--token=admin-token"]);
        kubectl.args(["--namespace=ops", "--warnings-as-errors"]).args(arguments.split(' '));
        kubectl
    };
    eventually(|| kubectl("get --raw=/readyz").output().unwrap(), |it| it.status.success());
    output_of(kubectl("create --filename").arg(shipped("tests/it/deploy/operator.yaml")));
    for step in [
        "wait --for=condition=Established crd --all",
        "create namespace ops",
        "label namespace ops pod-security.kubernetes.io/enforce=restricted",
        "create serviceaccount aplomb",
    ] {
        output_of(&mut kubectl(step));
    }
    let dry_run = |manifests: &str| {
        site.write("manifests", manifests);
        kubectl("apply --server-side --dry-run=server --validate=strict -o json -f manifests")
    };

    let bare = "--set=replicas=1,persistence.enabled=false,serviceAccount.name=aplomb";
    for (values, count) in [(&[LEAST][..], 6), (&[LEAST, bare], 4), (&[MAX], 8)] {
        let manifests = output_of(helm(&site, "template", values).arg("--name-template=aplomb"));
        let accepted: Json = serde_json::from_str(&output_of(&mut dry_run(&manifests))).unwrap();
        let accepted = accepted["items"].as_array().unwrap();
        assert_eq!(accepted.len(), count);

        // Most of a pod is validated only when it is made, which the StatefulSet's controller does.
        let set = &accepted.iter().find(|it| it["kind"] == "StatefulSet").unwrap()["spec"];
        let mut spec = set["template"]["spec"].clone();
        for claim in set["volumeClaimTemplates"].as_array().into_iter().flatten() {
            let name = &claim["metadata"]["name"];
            let volume = json!({ "name": name, "persistentVolumeClaim": { "claimName": name } });
            spec["volumes"].as_array_mut().unwrap().push(volume);
        }
        let metadata = json!({ "name": "aplomb-0" });
        let mut pod =
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
        output_of(&mut dry_run(&pod.to_string()));
        pod["spec"]["securityContext"]["runAsUser"] = json!(0);
        assert_mentions(Process::refusal(&mut dry_run(&pod.to_string())), "restricted");
    }
}

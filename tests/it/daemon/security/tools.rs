//! The programs that provisioners run work in the sandbox, with the user's own credentials.

use std::fs;

use serde_json::json;

use crate::daemon::support::{Gitea, Site, ssh_keygen};

const MODULE: &str = r#"
resource "terraform_data" "sh" {
  provisioner "local-exec" {
    command = "GIT_SSH_COMMAND='$SSH' git clone -q -b main URL $TMPDIR/copy && git -C $TMPDIR/copy rev-parse HEAD > cloned"
  }
}
resource "terraform_data" "python" {
  provisioner "local-exec" {
    interpreter = ["python3", "-c"]
    command     = "import os, ssl, tempfile; os.rename(tempfile.mkstemp()[1], 'moved')"
  }
}
"#;

#[test]
fn sh_python_git_and_ssh_work() {
    let (site, gitea) = (Site::new(), Gitea::start());
    let published = site.push(&[("app", "")]);
    gitea.push(&site.path("clone"), "app", "main");
    site.write(".ssh/known_hosts", &gitea.known_host());
    let key = ssh_keygen(&site.path(".ssh/id_ed25519"), &["-t", "ed25519", "-N", ""]);
    gitea.call("POST", "/user/keys", &json!({ "title": "own", "key": key }));

    // ssh takes its home from the user database, and so would use the files of whoever runs the tests.
    let own = "ssh -F none -o UserKnownHostsFile=$SITE/.ssh/known_hosts -i $SITE/.ssh/id_ed25519";
    let module = MODULE.replace("URL", &gitea.ssh_url("app")).replace("$SSH", own);
    let commit = site.push(&[("app", &module)]);
    site.configure(&[("app", "new = true\nreadable_paths = []")]);
    site.serve().reaches("app", &commit, "in_sync");
    let folder = site.checkout("app").join("app");
    assert_eq!(fs::read_to_string(folder.join("cloned")).unwrap().trim(), published);
    assert!(folder.join("moved").exists());
}

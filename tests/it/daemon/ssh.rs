//! `remote-exec` and `file` against a real OpenSSH server, compared with `tofu`.

use std::net::TcpStream;

use super::support::{Process, Site, assert_mentions, eventually, free_ports, output_of};

const MODULE: &str = r##"
variable "to" {}
resource "terraform_data" "direct" {
  input = { to = var.to, key = file("$SITE/keys/user") }
  connection {
    host        = "127.0.0.1"
    port        = PORT
    user        = "USER"
    private_key = self.input.key
    host_key    = file("$SITE/keys/host.pub")
    timeout     = "5s"
  }
  provisioner "remote-exec" { inline = ["mkdir ${var.to}", "cd ${var.to}", "test -t 1 && echo terminal > seen", "false", "mkdir whole flat"] }
  provisioner "file" {
    content     = "héllo\n"
    destination = "${var.to}/it's a file"
  }
  provisioner "file" {
    source      = "files"
    destination = "${var.to}/whole"
  }
  provisioner "remote-exec" {
    inline     = ["exit 3"]
    on_failure = continue
  }
  provisioner "remote-exec" {
    when   = destroy
    inline = ["touch ${self.input.to}/destroyed"]
  }
}
resource "terraform_data" "behind" {
  depends_on = [terraform_data.direct]
  connection {
    host         = "127.0.0.1"
    port         = PORT
    user         = "USER"
    bastion_host = "localhost"
    script_path  = "${var.to}/script"
  }
  provisioner "file" {
    source      = "files/"
    destination = "${var.to}/flat"
  }
  provisioner "remote-exec" { scripts = ["plain.sh", "bash.sh"] }
}
resource "terraform_data" "unused" {
  count = 0
  connection {
    type = "winrm"
    host = "127.0.0.1"
  }
  provisioner "remote-exec" { inline = ["dir"] }
}
"##;

struct Sshd {
    port: u16,
    user: String,
    process: Process,
}

impl Sshd {
    /// It takes the keys `user` and `agent`, and has the key `host`.
    fn start(site: &Site) -> Self {
        site.write("keys/.keep", "");
        for (name, kind) in
            [("user", "rsa"), ("agent", "ed25519"), ("host", "ecdsa"), ("other", "ed25519")]
        {
            output_of(site.command("ssh-keygen").args([
                "-q",
                "-N",
                "",
                "-t",
                kind,
                "-f",
                &format!("keys/{name}"),
            ]));
        }
        let [port] = free_ports();
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey $SITE/keys/host\nHostKey $SITE/keys/other\nPidFile none\nStrictModes no\n\
             AuthorizedKeysFile $SITE/keys/user.pub $SITE/keys/agent.pub\nLogLevel DEBUG\nPerSourcePenalties no\n"
        );
        site.write("sshd_config", &settings);
        let program = std::env::var("SSHD").expect("run `make test`");
        let process = Process::start(
            site.command(program).args(["-D", "-e", "-f"]).arg(site.path("sshd_config")),
        );
        eventually(
            || (TcpStream::connect(("127.0.0.1", port)).is_ok(), process.stderr()),
            |it| it.0,
        );
        Self { port, user: output_of(site.command("id").arg("-un")), process }
    }

    fn module(&self, text: &str) -> String {
        text.replace("PORT", &self.port.to_string()).replace("USER", &self.user)
    }
}

#[test]
fn the_provisioners_leave_what_they_do_under_tofu() {
    let site = Site::new();
    let (sshd, socket) = (Sshd::start(&site), site.path("agent"));
    let _agent = Process::start(site.command("ssh-agent").arg("-Da").arg(&socket));
    eventually(|| socket.exists(), |it| *it);
    output_of(site.command("ssh-add").arg("keys/agent").env("SSH_AUTH_SOCK", &socket));

    let results = ["tofu", env!("CARGO_BIN_EXE_aplomb")].map(|program| {
        let (name, is_tofu) = (program.rsplit('/').next().unwrap(), program == "tofu");
        let large = "0123456789abcdef".repeat(400_000);
        let files = [
            ("main.tf", &*sshd.module(MODULE)),
            ("files/a", "a"),
            ("files/inner/empty", ""),
            ("files/inner/large", &large),
            ("plain.sh", "cd $(dirname $0); seq 20000; echo plain >> order\n"),
            ("bash.sh", "#!/bin/bash\ncd $(dirname $0); echo ${BASH:+bash} >> order\n"),
        ];
        files.iter().for_each(|(file, text)| site.write(&format!("{name}/{file}"), text));
        let (to, tunnels) = (site.path(&format!("{name}-host")), || sshd.process.stderr().matches("server_request_direct_tcpip").count());
        let before = tunnels();
        for verb in [["apply", "-auto-approve"], ["destroy", "-auto-approve"]] {
            let own = ["apply", "--auto-approve", "--destroy"];
            let arguments = if is_tofu { &verb[..] } else { &own[..2 + usize::from(verb[0] == "destroy")] };
            let mut command = site.with_providers(program, arguments);
            output_of(command.current_dir(site.path(name)).env("TF_VAR_to", &to).env("SSH_AUTH_SOCK", &socket));
        }
        assert_eq!(tunnels() - before, 2);
        let list = "find . ! -name script -printf '%p %m\\n' | sort; find . -type f -exec cksum {} + | sort; cat order seen";
        output_of(site.command("sh").args(["-c", list]).current_dir(to))
    });
    assert_eq!(results[1], results[0]);
    for part in ["./whole/files/inner/large", "./flat/a", "./destroyed", "plain\nbash\nterminal"] {
        assert_mentions(&*results[0], part);
    }
}

#[test]
fn each_failure_is_named_and_a_stack_sends_only_what_it_may_read() {
    let site = Site::new();
    let sshd = Sshd::start(&site);
    let cases = [
        (
            "status",
            "",
            r#""remote-exec" { inline = ["echo last words", "exit 3"] }"#,
            "exit status: 3",
        ),
        (
            "key",
            r#"host_key = file("$SITE/keys/agent.pub")"#,
            r#""remote-exec" { inline = ["true"] }"#,
            "another host key",
        ),
        (
            "winrm",
            r#"type = "winrm""#,
            r#""remote-exec" { inline = ["true"] }"#,
            "does not support WinRM",
        ),
        (
            "token",
            "",
            "\"file\" {\nsource = \"$SITE/data/admin-token\"\ndestination = \"$SITE/sent\"\n}",
            "Permission denied",
        ),
        (
            "folder",
            "",
            "\"file\" {\ncontent = \"a\"\ndestination = \"$SITE/no/such/file\"\n}",
            "No such file",
        ),
        ("endless", "", r#""remote-exec" { inline = ["cat"] }"#, "the operation timeout"),
    ];
    let mut commit = String::new();
    for (name, more, provisioner, _) in cases {
        let login = "host = \"127.0.0.1\"\nport = PORT\nuser = \"USER\"\ntimeout = \"1s\"\nprivate_key = file(\"$SITE/keys/user\")";
        let module = format!(
            "resource \"terraform_data\" \"a\" {{\nconnection {{\n{login}\n{more}\n}}\nprovisioner {provisioner}\n}}\n"
        );
        commit = site.push(&[(name, &sshd.module(&module))]);
    }
    site.configure(&cases.map(|(name, ..)| {
        (
            name,
            if name == "endless" { "new = true\noperation_timeout = '5s'" } else { "new = true" },
        )
    }));
    let daemon = site.serve();
    for (name, .., expected) in cases {
        assert_mentions(daemon.reaches(name, &commit, "failed")["reason"].clone(), expected);
    }
    assert!(!site.path("sent").exists());
}

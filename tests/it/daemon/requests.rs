//! Asking a daemon to replace, refresh or destroy, and waiting for what it makes of a request.

use serde_json::{Value as Json, json};

use super::support::{
    Cluster, Daemon, Process, Site, assert_mentions, data, eventually, file, output_of,
};

const CONVERGED: i32 = 0;
const REFUSED: i32 = 1;
const FAILED: i32 = 2;
const HELD: i32 = 3;
const TIMED_OUT: i32 = 4;

const AUTO: &str = "apply = 'auto'";

struct Operator<'a>(&'a Site, &'a Daemon);

impl Operator<'_> {
    fn start(&self, line: &str) -> Process {
        Process::start(&mut self.1.client(self.0, &Vec::from_iter(line.split(' '))))
    }

    /// Gives standard output and standard error.
    #[track_caller]
    fn run(&self, line: &str, status: i32) -> String {
        let mut process = self.start(line);
        assert_eq!(process.wait(), Some(status), "{line}");
        process.stdout() + &process.stderr()
    }

    /// Gives the run that was waited for.
    #[track_caller]
    fn wait(&self, line: &str, status: i32) -> Json {
        let mut process = self.start(&format!("{line} --wait --json"));
        assert_eq!(process.wait(), Some(status), "{line}");
        serde_json::from_str::<Json>(&process.stdout()).unwrap()["run"].take()
    }

    #[track_caller]
    fn approve(&self, run: &Json, status: i32) -> Json {
        self.wait(&format!("approve {}", run["id"]), status)
    }
}

/// Each creation adds a mark to the file `name`, and lasts for as long as there is a file `gate`.
fn counted(name: &str) -> String {
    format!(
        r#"resource "terraform_data" "{name}" {{
          provisioner "local-exec" {{
            command = "printf x >> $SITE/{name}; while [ -e $SITE/gate ]; do sleep 0.05; done"
          }}
        }}
        "#
    )
}

#[test]
fn a_replacement_goes_through_policy_and_guards_and_is_made_once() {
    let site = Site::without_sandbox();
    let guarded = format!("{AUTO}\nprotect = ['terraform_data.db']");
    site.configure(&[("app", &guarded), ("shown", "apply = 'never'")]);
    let many = "resource \"terraform_data\" \"many\" { count = 1 }\n";
    let module = counted("web") + &counted("db") + many;
    let commit = site.push(&[("app", &module), ("shown", &data("a", "1"))]);
    let daemon = site.serve();
    let me = Operator(&site, &daemon);
    daemon.reaches("app", &commit, "in_sync");

    let refusals = [
        (json!({ "destroy": true, "refresh_only": true }), 400, "at most one of"),
        (json!({ "upgrade": true, "replace": ["terraform_data.web"] }), 400, "at most one of"),
        (json!({ "replace": [] }), 400, "names no address"),
        (json!({ "replace": ["what"] }), 400, "what"),
        (json!({ "replace": ["data.a.b"] }), 400, "not a managed resource"),
        (json!({ "replace": ["terraform_data.wep"] }), 409, "did you mean terraform_data.web?"),
        (json!({ "replace": ["terraform_data.many"] }), 409, "as in terraform_data.many[0]"),
    ];
    for (body, status, part) in refusals {
        let answer = daemon.call_with("POST", "/stacks/app/reconcile", &body.to_string());
        assert_eq!(answer.status, status, "{body}");
        assert_mentions(answer.json()["detail"].clone(), part);
    }
    me.run("reconcile app --destroy --refresh-only", REFUSED);
    assert_eq!(daemon.history("app"), ["commit applied"]);
    assert_mentions(me.run("reconcile shown --destroy --wait", HELD), "`apply` is `never`");

    let run = me.wait("reconcile app --replace terraform_data.web", CONVERGED);
    let asked = json!({ "kind": "replace", "replace": ["terraform_data.web"], "by": "admin" });
    assert_eq!((&run["request"], site.read("web")), (&asked, "xx".into()));
    let detail = json!({ "run": run["id"], "replace": ["terraform_data.web"] });
    assert_eq!(daemon.items("/audit?stack=app&action=stack.reconcile")[0]["detail"], detail);

    me.run("pause app", 0);
    let run = me.wait("reconcile app --replace terraform_data.web", HELD);
    assert_eq!((&run["status"], site.read("web")), (&json!("planning"), "xx".into()));
    assert_mentions(me.run("reconcile app --destroy", REFUSED), "to replace, is still open");
    me.run("resume app", 0);
    me.wait("reconcile app", CONVERGED);
    assert_eq!(site.read("web"), "xxx");

    // It outlasts checks and commits, but its approval is for one plan.
    let run = me.wait("reconcile app --replace terraform_data.db", HELD);
    assert_mentions(run["reason"].clone(), "protected: terraform_data.db");
    let commit = site.push(&[("app", &(module + &data("more", "1")))]);
    assert_mentions(me.run("reconcile app --wait", HELD), &format!("aplomb show {}", run["id"]));
    assert_eq!(daemon.get("/stacks/app")["applied_commit"], commit);
    assert_eq!(me.approve(&run, HELD)["status"], "superseded");
    let again = daemon.last_run("app");
    assert_eq!((&again["request"], site.read("db")), (&run["request"], "x".into()));
    assert!(!again["reason"].to_string().contains("not in sync"), "{again}");
    let told = me.run(&format!("approve {} --wait", again["id"]), CONVERGED);
    assert_mentions(told, "applying (+1 ~0 -1)\n  terraform_data.db: delete done");
    assert_eq!([site.read("db"), site.read("web")], ["xx", "xxx"]);

    // A commit that replaces it meanwhile has done what was asked.
    me.run("pause app", 0);
    let run = me.wait("reconcile app --replace terraform_data.web", HELD);
    let web = counted("web").replacen('{', "{\ntriggers_replace = 2", 1);
    site.push(&[("app", &(web.clone() + &counted("db") + many + &data("more", "1")))]);
    me.wait("reconcile app", HELD);
    me.run("resume app", 0);
    me.wait("reconcile app", CONVERGED);
    let run = daemon.get(&format!("/runs/{}", run["id"]));
    assert_eq!((&run["status"], site.read("web")), (&json!("no_changes"), "xxxx".into()));

    // The commit goes first, and takes away what was to be replaced.
    let lock = |method| daemon.call_with(method, "/stacks/app/state", r#"{"ID":"1"}"#).status;
    assert_eq!(lock("LOCK"), 200);
    site.push(&[("app", &(web + &counted("db") + many))]);
    me.run("reconcile app --replace terraform_data.more", 0);
    let late = format!("/runs/{}", daemon.last_run("app")["id"]);
    assert_eq!(lock("UNLOCK"), 200);
    let late = eventually(|| daemon.get(&late), |run| run["status"] == "failed");
    assert_mentions(late["reason"].clone(), "has no terraform_data.more");
}

#[test]
fn a_refresh_hides_no_drift_and_a_destroy_waits_and_is_not_undone() {
    let site = Site::without_sandbox();
    let tampering = "after_apply = ['sh', '-c', '[ ! -e tamper ] || echo by hand > motd']";
    let seen = format!("{AUTO}\ndrift = 'report'\n{tampering}");
    site.configure(&[("seen", &seen), ("app", AUTO), ("first", "")]);
    let app = counted("web") + "output \"name\" { value = \"web\" }\n";
    let seen = file("motd", "hello") + &data("a", "1");
    let first = data("a", "1") + "output \"name\" { value = \"unapproved\" }\n";
    let commit = site.push(&[("seen", &seen), ("app", &app), ("first", &first)]);
    let daemon = site.serve();
    let me = Operator(&site, &daemon);
    daemon.reaches("seen", &commit, "in_sync");

    assert_eq!(me.wait("reconcile seen --refresh-only", CONVERGED)["status"], "no_changes");
    // Drift that comes between the check and the request's own plan is not undone on the way.
    me.run("pause seen", 0);
    me.wait("reconcile seen --replace terraform_data.a", HELD);
    site.write("tamper", "");
    site.push(&[("seen", &(seen + &data("b", "1")))]);
    me.wait("reconcile seen", HELD);
    me.run("resume seen", 0);
    let waiting = || daemon.items("/stacks/seen/runs?status=awaiting_approval");
    let run = eventually(waiting, |runs| !runs.is_empty()).remove(0);
    assert_eq!(run["reason"], "the plan also undoes drift, and `drift` is `report`");
    me.run(&format!("reject {}", run["id"]), 0);
    assert_eq!(me.wait("reconcile seen --refresh-only", CONVERGED)["status"], "applied");
    let seen = daemon.get("/stacks/seen");
    assert_eq!([&seen["status"], &seen["resources"]], [&json!("drifted"), &json!(2)]);
    assert_eq!(site.read("motd"), "by hand\n");

    // Other stacks would take the outputs of a commit that nobody has approved.
    let run = me.wait("reconcile first --refresh-only", HELD);
    assert_mentions(run["reason"].clone(), "has no baseline");
    assert!(daemon.items("/stacks/first/outputs").is_empty());
    // Once that commit is applied, the approved refresh has nothing left to do.
    let waiting = daemon.items("/stacks/first/runs?status=awaiting_approval&trigger=commit");
    me.approve(&waiting[0], CONVERGED);
    assert_eq!(me.approve(&run, CONVERGED)["status"], "no_changes");

    let run = me.wait("reconcile app --destroy", HELD);
    me.run(&format!("reject {}", run["id"]), 0);
    me.wait("reconcile app", CONVERGED);
    let run = me.wait("reconcile app --destroy", HELD);
    assert_eq!(
        run["summary"],
        json!({ "add": 0, "change": 0, "destroy": 1, "forget": 0, "import": 0, "move": 0 })
    );
    me.approve(&run, CONVERGED);
    let app = daemon.get("/stacks/app");
    assert_eq!([&app["status"], &app["resources"]], [&json!("paused"), &json!(0)]);
    assert!(app["applied_commit"].is_null() && daemon.items("/stacks/app/outputs").is_empty());
    assert!(daemon.items("/runs?status=awaiting_approval").is_empty());

    me.run("resume app", 0);
    assert_mentions(me.run("reconcile app --wait", HELD), "builds again what run");
    assert_eq!(site.read("web"), "x");
    me.approve(&daemon.last_run("app"), CONVERGED);
    assert_eq!(site.read("web"), "xx");

    // What is left of a cancelled replacement waits, also under `auto`.
    site.write("gate", "");
    let mut waiting = me.start("reconcile app --replace terraform_data.web --wait");
    eventually(|| site.read("web"), |marks| marks == "xxx");
    me.run(&format!("cancel {}", daemon.last_run("app")["id"]), 0);
    assert_eq!(waiting.wait(), Some(FAILED));
    assert_mentions(daemon.get("/stacks/app")["reason"].clone(), "was cancelled");
    assert_eq!(site.read("web"), "xxx");
}

#[test]
fn waiting_tells_the_fate_of_a_push_and_a_request_outlives_its_replica() {
    let after = format!("{AUTO}\ndepends_on = ['net']");
    let cluster = Cluster::without_sandbox(
        "500ms",
        &[
            ("net", "new = true"),
            ("app", &after),
            ("calm", &after),
            ("elsewhere", &after),
            ("last", "depends_on = ['elsewhere']"),
        ],
    );
    let site = &cluster.site;
    let commit = site.push(&[
        ("net", &data("a", "1")),
        ("app", &counted("web")),
        ("calm", ""),
        ("elsewhere", "terraform {\n  backend \"s3\" {}\n}\n"),
        ("last", ""),
    ]);
    let [one] = cluster.serve(["one"]);
    one.reaches("app", &commit, "in_sync");
    let [two] = cluster.serve(["two"]);
    let me = Operator(site, &two);

    let fetches = || [&one, &two].map(|it| it.metric("aplomb_git_fetches_total", &[]));
    let before = eventually(fetches, |counts| counts[1] > 0.0);
    assert_mentions(me.run("reconcile app --wait", CONVERGED), &commit[..8]);
    assert!(fetches() != before && two.history("app") == ["commit applied"]);
    me.run("reconcile nothing --wait", REFUSED);
    assert_mentions(me.run("reconcile last --wait", HELD), "`elsewhere`, which is blocked");

    site.push(&[("net", "broken {")]);
    assert_mentions(me.run("reconcile net --wait", FAILED), "main.tf:1");
    site.push(&[("net", &data("b", "1")), ("app", &(counted("web") + &data("new", "1")))]);
    assert_mentions(me.run("reconcile net --wait", HELD), "deletes or replaces terraform_data.a");
    assert_mentions(me.run("reconcile app --wait", HELD), "waits for the stack `net`");

    site.write("gate", "");
    let commit = site.push(&[("net", &(data("a", "1") + &counted("slow")))]);
    let mut waiting = me.start("reconcile app --wait");
    eventually(|| site.read("slow"), |marks| marks == "x");
    assert_mentions(me.run("reconcile net --wait --timeout 200ms", TIMED_OUT), "Gave up");
    // Its own inputs are as they were, but `net` is not done.
    me.run("reconcile calm --wait --timeout 2s", TIMED_OUT);
    output_of(site.command("rm").arg("gate"));
    me.wait("reconcile calm", CONVERGED);
    assert_eq!(waiting.wait(), Some(CONVERGED));
    assert_eq!(waiting.stdout(), format!("`app` is in_sync at commit {}.\n", &commit[..8]));
    assert_mentions(waiting.stderr(), "terraform_data.new: create done");

    let lock = |method| two.call_with(method, "/stacks/app/state", r#"{"ID":"1"}"#);
    assert_eq!(lock("LOCK").status, 200);
    Operator(site, &one).run("reconcile app --replace terraform_data.web", 0);
    one.stop();
    assert_eq!(lock("UNLOCK").status, 200);
    me.wait("reconcile app", CONVERGED);
    assert_eq!(site.read("web"), "xx");
}

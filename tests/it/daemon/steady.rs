//! What a stack leaves alone: ignored drift, and values that come from the time or from chance.

use super::support::{Postgres, Site, assert_mentions};

const ROLE: &str = r#"
    resource "postgresql_role" "app" {
      name             = "app"
      login            = true
      connection_limit = 5
      search_path      = ["s${substr(uuid(), 0, 8)}"]
    }
    resource "terraform_data" "always" {
      triggers_replace = timestamp()
      depends_on       = [postgresql_role.app]
      provisioner "local-exec" { command = "echo ran >> $SITE/runs" }
    }
    output "planned" { value = plantimestamp() }
"#;

#[test]
fn ignored_drift_and_volatile_values_start_no_run_and_survive_a_correction() {
    let (site, database) = (Site::without_sandbox(), Postgres::start());
    let settings =
        "apply = 'auto'\nnew = true\nignore_drift = ['postgresql_role.*.connection_limit']";
    site.configure(&[("db", settings)]);
    let module = database.provider() + ROLE;
    let commit = site.push(&[("db", &module)]);
    let daemon = site.serve();
    daemon.reaches("db", &commit, "in_sync");
    let role = |columns: &str| {
        database.sql(&format!("SELECT {columns} FROM pg_roles WHERE rolname = 'app'"))
    };
    let first = role("rolconfig");
    let run = daemon.get(&format!("/runs/{}", daemon.last_run("db")["id"]));
    assert_mentions(run.to_string(), "`search_path[0]` depends on the time or on chance");

    database.sql("ALTER ROLE app CONNECTION LIMIT 50");
    for _ in 0..3 {
        assert_eq!(daemon.check("db")["status"], "in_sync");
    }
    assert_eq!(daemon.history("db"), ["commit applied"]);
    assert_eq!(daemon.drift_counts("db"), [0.0; 2]);

    database.sql("ALTER ROLE app NOLOGIN");
    assert_eq!(daemon.check("db")["status"], "in_sync");
    assert_eq!(daemon.history("db"), ["commit applied", "drift applied"]);
    assert_eq!(role("rolcanlogin, rolconnlimit, rolconfig"), format!("t|50|{first}"));
    assert_eq!(site.read("runs").lines().count(), 1);

    let commit = site.push(&[("db", &format!("{module}\n# Another commit"))]);
    daemon.check("db");
    daemon.reaches("db", &commit, "in_sync");
    assert_ne!(role("rolconfig"), first);
    assert_eq!((role("rolconnlimit").as_str(), site.read("runs").lines().count()), ("50", 2));
}

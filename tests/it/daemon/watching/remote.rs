//! The `remote` backend and the `cloud` block, against a mock of the documented API.

use serde_json::json;

use super::Pipeline;
use crate::daemon::support::{Site, assert_mentions, data};
use crate::registry::server::{Answer, Server};

#[test]
fn a_hosted_workspace_is_watched_and_moves_in_only_without_write_back() {
    for (block, workspaces, more) in [
        ("cloud", "name = \"app-prod\"", ""),
        ("backend \"remote\"", "prefix = \"app-\"", "workspace = 'prod'\n"),
    ] {
        let (site, server) = (Site::new(), Server::start());
        let local = Pipeline::new(&site, String::new(), &[]);
        local.write(&data("a", "1"));
        local.apply();
        let set_locked = |locked: bool| {
            let current = json!({ "current-state-version": { "data": { "id": "sv-1" } } });
            let workspace = json!({ "attributes": { "locked": locked }, "relationships": current });
            server.serve(
                "/api/v2/organizations/acme/workspaces/app-prod",
                Answer::json(json!({ "data": workspace })),
            );
        };
        set_locked(false);
        let version =
            json!({ "attributes": { "hosted-state-download-url": server.url("/api/file") } });
        server.serve("/.well-known/terraform.json", Answer::json(json!({ "tfe.v2": "/api/v2/" })));
        server.serve("/api/v2/state-versions/sv-1", Answer::json(json!({ "data": version })));
        server.serve("/api/file", Answer::ok(site.read("laptop/app/terraform.tfstate")));
        server.require_token("/api/", "a-token-of-the-team");

        let backend = format!(
            "terraform {{\n{block} {{\nhostname = \"{}\"\norganization = \"acme\"\nworkspaces {{ {workspaces} }}\n}}\n}}\n",
            server.host()
        );
        let pipeline = Pipeline::new(&site, backend, &[]);
        pipeline.push(&data("a", "1"));
        let serve = |write_back: bool| {
            let lines = format!(
                "{more}write_back = {write_back}\nbackend_config.token = 'a-token-of-the-team'"
            );
            let bundle = server.ca_file().display();
            site.configure(&[("app", &format!("{lines}\nenv.SSL_CERT_FILE = '{bundle}'"))]);
            site.start(server.trusted_by(&mut site.aplomb(&["serve"])))
        };
        let daemon = serve(true);
        assert_eq!(pipeline.check(&daemon), "in_sync");
        assert_mentions(pipeline.migrate(&daemon, &[]).1, "write_back = false");
        set_locked(true);
        assert_eq!(pipeline.check(&daemon), "blocked backend_locked");
        set_locked(false);
        daemon.stop();
        let daemon = serve(false);
        assert_eq!(pipeline.migrate(&daemon, &[]).0, "moved");
        assert_eq!(daemon.get("/stacks/app")["backend"]["mode"], "detached");
    }
}

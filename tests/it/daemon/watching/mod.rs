//! Stacks whose state is in a backend that `tofu` uses too.

mod life_cycle;
mod pipeline;
mod remote;
mod remote_state;
mod rules;

pub use self::life_cycle::life_cycle;
pub use self::pipeline::Pipeline;
use super::support::{Postgres, Site, eventually};

fn pg_backend(database: &Postgres, schema: &str) -> String {
    format!("terraform {{\n backend \"pg\" {{\n{}\n}}\n}}\n", pg_arguments(database, schema))
}

fn pg_arguments(database: &Postgres, schema: &str) -> String {
    let url = database.url();
    let url = format!("{url}{}sslmode=disable", if url.contains('?') { '&' } else { '?' });
    format!("conn_str = \"{url}\"\nschema_name = \"{schema}\"")
}

#[test]
fn a_stack_moves_in_from_pg() {
    let (site, database) = (Site::new(), Postgres::start());
    let pipeline = Pipeline::new(&site, pg_backend(&database, "app"), &[]);
    life_cycle(&pipeline, &|| database.sql("SELECT xmin FROM app.states"));
}

#[test]
fn a_stack_moves_in_from_a_file() {
    let site = Site::new();
    let backend = "terraform {\n backend \"local\" { path = \"$SITE/out/app.tfstate\" }\n}\n";
    let written = || format!("{:?}", site.path("out/app.tfstate").metadata().unwrap().modified());
    life_cycle(&Pipeline::new(&site, backend.into(), &[]), &written);
}

/// Another daemon is the server.
#[test]
fn a_stack_moves_in_from_http() {
    let (site, other) = (Site::new(), Site::new());
    other.configure(&[("store", "apply = 'never'")]);
    other.push(&[("store", "")]);
    let server = other.serve();
    eventually(|| server.get("/stacks/store"), |it| it["status"] == "in_sync");
    let url = format!("{}/api/v1/stacks/store/state", server.url);
    let backend = format!(
        "terraform {{\n backend \"http\" {{\naddress = {url:?}\nlock_address = {url:?}\nunlock_address = {url:?}\n}}\n}}\n"
    );
    let login = [("TF_HTTP_USERNAME", "aplomb"), ("TF_HTTP_PASSWORD", &server.token)];
    let writes = || {
        (server.items("/audit?action=state.push").len() + server.items("/audit?action=lock").len())
            .to_string()
    };
    life_cycle(&Pipeline::new(&site, backend, &login), &writes);
}

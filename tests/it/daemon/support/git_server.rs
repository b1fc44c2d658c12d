//! Serves a site's repository over the network, so that no daemon can watch its files.

use std::path::Path;

use super::{Process, Site, free_ports};

pub struct GitServer {
    pub url: String,
    _server: Process,
}

impl GitServer {
    pub fn start(site: &Site) -> Self {
        let [port] = free_ports();
        let mut command = site.command(Path::new(&site.git(&["--exec-path"])).join("git-daemon"));
        command.args(["--verbose", "--export-all", "--base-path=.", "--listen=127.0.0.1"]);
        let mut server = Process::start(command.arg(format!("--port={port}")));
        server.wait_for_text("Ready to rumble");
        Self { url: format!("git://127.0.0.1:{port}/origin.git"), _server: server }
    }
}

//! Starts the daemon as a deployment does, with the site in place of the machine.

use crate::daemon::support::{Daemon, Site};

pub const TOKEN: &str = "a-token-that-the-operator-chose";
/// The one that the deployments publish, probe and scrape.
pub const PORT: u16 = 7373;

/// Moves the deployments' folders into the site, and their address to a free port of loopback.
pub fn in_site(site: &Site, text: &str) -> String {
    let text = text
        .replace(&format!("0.0.0.0:{PORT}"), "127.0.0.1:0")
        .replace(&format!("[::]:{PORT}"), "127.0.0.1:0");
    let moved = |text: String, folder: &str| {
        text.replace(folder, site.path(&folder[1..]).to_str().unwrap())
    };
    ["/etc/aplomb", "/var/lib/aplomb"].into_iter().fold(text, moved)
}

/// Its log must be JSON.
pub fn launch(site: &Site, arguments: &[&str], variables: &[(&str, &str)]) -> Daemon {
    let mut aplomb = site.aplomb(&[]);
    aplomb.args(arguments.iter().map(|argument| in_site(site, argument)));
    site.start(aplomb.envs(variables.iter().copied()))
}

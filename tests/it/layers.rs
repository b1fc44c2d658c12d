//! A folder may use only the folders before it, and the runner neither SQL nor keys.

use std::fs;
use std::process::Command;

use crate::daemon::support::output_of;
use crate::deploy::{files_under, shipped};

/// Between crates, the compiler holds the order.
const LAYERS: [(&str, &[&str]); 3] = [
    ("crates/lang/src", &["value", "lang", "module", "state"]),
    ("crates/engine/src", &["provider", "engine", "report"]),
    ("src", &["settings", "store", "controller", "api", "web", "cli"]),
];

#[test]
fn each_folder_uses_only_those_before_it() {
    for (src, layers) in LAYERS.map(|(src, layers)| (shipped(src), layers)) {
        for file in files_under(&src).into_iter().filter(|file| file.parent() != Some(&src)) {
            let (text, name) = (fs::read_to_string(&file).unwrap(), file.display());
            let own = layers.iter().position(|layer| file.starts_with(src.join(layer)));
            let own = own.unwrap_or_else(|| panic!("{name} is in no known layer"));
            assert!(!text.contains("crate::{"), "{name} must name each folder on its own line");
            for later in &layers[own + 1..] {
                assert!(!text.contains(&format!("crate::{later}")), "{name} uses {later}");
            }
        }
    }
}

#[test]
fn the_runner_links_neither_the_database_nor_the_cipher() {
    let linked_by = |package| {
        let tree = "tree --offline --locked --edges=normal --prefix=none --package".split(' ');
        output_of(Command::new(env!("CARGO")).current_dir(shipped("")).args(tree).arg(package))
    };
    let (daemon, runner) = (linked_by("aplomb"), linked_by("aplomb-runner"));
    for name in ["\nsqlx v", "\nchacha20poly1305 v"] {
        assert!(daemon.contains(name) && !runner.contains(name), "{name}");
    }
}

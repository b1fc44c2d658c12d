//! The image and the crate are built from a part of the project, which must be enough.

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use tempfile::TempDir;

use super::{copy, files_under, read, shipped};
use crate::daemon::support::output_of;

fn cargo(folder: &Path, arguments: &str) -> String {
    output_of(Command::new(env!("CARGO")).current_dir(folder).args(arguments.split(' ')))
}

/// `whole` names what must be there, below the folder `package` of the project.
#[track_caller]
fn assert_has_what_the_build_reads(part: &Path, package: &Path, whole: &[&str]) {
    let embedded = Regex::new(r#"include_(?:str|bytes)!\(\s*"([^"]+)""#).unwrap();
    for file in whole.iter().flat_map(|name| files_under(&package.join(name))) {
        let file = part.join(file.strip_prefix(package).unwrap());
        assert!(file.exists(), "{} is left out", file.display());
        if file.extension().is_some_and(|it| it == "rs") && !file.ends_with("tests.rs") {
            let text = fs::read_to_string(&file).unwrap();
            for found in embedded.captures_iter(text.split("mod tests {").next().unwrap()) {
                assert!(file.with_file_name(&found[1]).exists(), "{} is left out", &found[1]);
            }
        }
    }
}

#[test]
fn the_dockerfile_copies_what_the_build_reads_and_nothing_else_is_sent() {
    let dockerfile = read("Dockerfile");
    let copies = dockerfile.lines().filter_map(|line| line.strip_prefix("COPY "));
    let sources = copies
        .filter(|line| !line.starts_with("--from"))
        .flat_map(|line| line.rsplit_once(' ').unwrap().0.split(' '));
    let sources: Vec<_> = sources.collect();
    let ignored = read(".dockerignore");
    let sent: Vec<_> = ignored.lines().filter_map(|line| line.strip_prefix('!')).collect();
    assert_eq!(sources, sent);

    let context = TempDir::new().unwrap();
    sources.iter().for_each(|name| copy(name, &context.path().join(name)));
    let whole = ["build.rs", "Cargo.lock", "crates", "migrations", "src"];
    assert_has_what_the_build_reads(context.path(), &shipped(""), &whole);
    cargo(context.path(), "metadata --no-deps --offline --format-version=1");
    let toolchain = format!("/rust:{}-", env!("CARGO_PKG_RUST_VERSION"));
    assert!(dockerfile.contains(&toolchain), "the image is not {toolchain}");
}

#[test]
fn each_package_has_what_its_build_reads() {
    let packages: [(_, &[&str]); 5] = [
        ("", &["build.rs", "Cargo.lock", "migrations", "src"]),
        ("crates/engine", &["build.rs", "proto", "src"]),
        ("crates/lang", &["src"]),
        ("crates/runner", &["src"]),
        ("crates/source", &["src"]),
    ];
    for (folder, whole) in packages {
        let (package, copied) = (shipped(folder), TempDir::new().unwrap());
        let name = format!("aplomb{}", folder.replace("crates/", "-"));
        let list =
            cargo(&package, &format!("package --list --allow-dirty --offline --locked -p {name}"));
        // The others are made by cargo.
        for name in list.lines().filter(|name| package.join(name).exists()) {
            copy(Path::new(folder).join(name).to_str().unwrap(), &copied.path().join(name));
        }
        assert_has_what_the_build_reads(copied.path(), &package, whole);
    }
}

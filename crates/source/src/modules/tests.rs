//! Pins and lifetimes, with real Git repositories. Servers are tested in `tests/it/modules/`.

use std::fs;
use std::path::Path;

use super::*;
use crate::git::fixture::Origin;
use crate::lang::Diagnostics;
use crate::module::{Configuration, Files, Inputs};

fn modules(origin: &Origin, rules: &[(&str, &str)]) -> Modules {
    let mut sources = ModuleSources::default();
    for (from, to) in rules {
        sources.add(from, to, &origin.scratch("")).unwrap();
    }
    Modules::new(origin.scratch("cache"), sources, Environment::new())
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// Loads a root that has one call, and gives the names of that module's outputs.
fn load(
    root: &Path,
    arguments: &str,
    mut installer: Installer<'_>,
) -> Result<(String, Pins), Diagnostics> {
    write(&root.join("main.tf"), &format!("module \"m\" {{\n{arguments}\n}}\n"));
    let inputs = Inputs {
        workspace: "default".into(),
        environment: Environment::new(),
        assignments: Vec::new(),
    };
    let files = Files { folder: root.to_owned(), only: Some([root.join("main.tf")].into()) };
    let configuration = Configuration::load(&files, &inputs, &mut installer)?;
    let outputs = configuration.root.children["m"].declared.outputs.keys();
    Ok((outputs.map(ToString::to_string).collect::<Vec<_>>().join(" "), installer.into_pins()))
}

fn output(name: &str) -> String {
    format!("output \"{name}\" {{ value = 1 }}\n")
}

fn git_source(origin: &Origin) -> String {
    format!("source = \"git::file://{}?ref=main\"", origin.scratch("origin").display())
}

#[test]
fn a_branch_is_followed_when_asked_and_an_exact_pin_brings_the_old_commit_back() {
    let origin = Origin::new();
    let (root, source, modules) =
        (origin.scratch("root"), git_source(&origin), modules(&origin, &[]));
    let commit = origin.commit(&[("main.tf", &output("old"))]);
    let (_, old) =
        load(&root, &source, modules.installer(Choice::Remembered(&Pins::new()))).unwrap();
    assert!(old["m"].ends_with(&format!("/origin?ref=main commit:{commit}")), "{old:?}");

    origin.commit(&[("main.tf", &output("new"))]);
    let remembered = || modules.installer(Choice::Remembered(&old));
    assert_eq!(load(&root, &source, remembered()).unwrap(), ("old".into(), old.clone()));
    let (outputs, new) = load(&root, &source, remembered().afresh()).unwrap();
    assert_eq!((&*outputs, new == old), ("new", false));

    fs::remove_dir_all(origin.scratch("cache")).unwrap();
    let exact = |pins| load(&root, &source, modules.installer(Choice::Exact(pins)));
    assert_eq!(exact(&old).unwrap(), ("old".into(), old.clone()));
    assert_eq!(load(&root, &source, remembered()).unwrap().0, "new");

    fs::remove_dir_all(origin.scratch("origin")).unwrap();
    fs::remove_dir_all(origin.scratch("cache/git")).unwrap();
    assert_eq!([exact(&old).unwrap().0, exact(&new).unwrap().0], ["old", "new"]);
    let none = Pins::new();
    assert!(format!("{:?}", exact(&none)).contains("nothing records what it resolved to"));
}

#[test]
fn a_version_stays_while_it_is_allowed_and_an_exact_pin_refuses_other_content() {
    let origin = Origin::new();
    let (root, modules) = (origin.scratch("root"), modules(&origin, &[("a/b/c", "./versions")]));
    let publish = |version: &str, name| {
        write(&origin.scratch(&format!("versions/{version}/main.tf")), &output(name));
    };
    let with = |constraint: &str, choice| {
        let arguments = format!("source = \"a/b/c\"\nversion = \"{constraint}\"");
        load(&root, &arguments, modules.installer(choice).afresh())
    };
    let none = Pins::new();
    publish("1.0.0", "first");
    let (_, pins) = with("~> 1.0", Choice::Remembered(&none)).unwrap();
    assert!(pins["m"].contains("/a/b/c 1.0.0 sha256:"), "{pins:?}");
    publish("v1.1.0", "second");
    assert_eq!(with("~> 1.0", Choice::Remembered(&pins)).unwrap().0, "first");
    assert_eq!(with("> 1.0", Choice::Remembered(&pins)).unwrap().0, "second");
    assert_eq!(with("~> 1.0", Choice::Remembered(&none)).unwrap().0, "second");

    publish("1.0.0", "edited");
    assert_eq!(with("~> 1.0", Choice::Exact(&pins)).unwrap().0, "first");
    fs::remove_dir_all(origin.scratch("cache")).unwrap();
    let error = format!("{:?}", with("~> 1.0", Choice::Exact(&pins)));
    assert!(error.contains("which the cache no longer has"), "{error}");
}

#[test]
fn only_the_files_of_the_package_are_read_replaced_or_removed() {
    let origin = Origin::new();
    let (root, source, modules) =
        (origin.scratch("root"), git_source(&origin), modules(&origin, &[]));
    let none = Pins::new();
    let outputs =
        || load(&root, &source, modules.installer(Choice::Remembered(&none)).afresh()).unwrap().0;
    let placed = |name: &str| root.join(".terraform/modules/m").join(name);
    origin.commit(&[("main.tf", &output("a")), ("extra.tf", &output("b")), ("data/x", "x")]);
    assert_eq!(outputs(), "a b");

    write(&placed("built.tf"), &output("built"));
    write(&placed("main.tf"), &output("z"));
    fs::hard_link(placed("extra.tf"), origin.scratch("twin")).unwrap();
    assert_eq!(outputs(), "a b");
    let links = std::os::unix::fs::MetadataExt::nlink(&fs::metadata(placed("extra.tf")).unwrap());
    assert_eq!(links, 2, "a file that was right was copied again");

    write(&origin.scratch("outside/x"), "precious");
    fs::remove_dir_all(placed("data")).unwrap();
    std::os::unix::fs::symlink(origin.scratch("outside"), placed("data")).unwrap();
    origin.git(&["rm", "extra.tf", "data/x"]);
    origin.commit(&[("data/y", "y")]);
    assert_eq!(outputs(), "a");
    assert_eq!(
        ["built.tf", "extra.tf", "data/y"].map(|name| placed(name).exists()),
        [true, false, true]
    );
    assert_eq!(["x", "y"].map(|name| origin.scratch("outside").join(name).exists()), [true, false]);
}

#[test]
fn a_local_call_stays_within_its_package() {
    let origin = Origin::new();
    let (root, modules) = (origin.scratch("root"), modules(&origin, &[("a/b/c", "./package")]));
    write(&origin.scratch("package/shared/main.tf"), "");
    write(&root.join("own/main.tf"), "");
    std::os::unix::fs::symlink(root.join("own"), origin.scratch("package/link")).unwrap();
    for (path, expected) in [
        ("../shared", "Ok("),
        ("../../../../own", "leads out of the module's package"),
        ("../absent", "has no files in ./absent"),
        ("../link", "has no files in ./link"),
    ] {
        let call = format!("module \"inner\" {{ source = \"{path}\" }}");
        write(&origin.scratch("package/sub/main.tf"), &call);
        let none = Pins::new();
        let result = load(
            &root,
            "source = \"a/b/c//sub\"",
            modules.installer(Choice::Remembered(&none)).afresh(),
        );
        assert!(format!("{result:?}").contains(expected), "{path}: {result:?}");
    }
}

#[test]
fn a_damaged_package_is_fetched_again() {
    let origin = Origin::new();
    origin.commit(&[("main.tf", &output("a")), ("more.tf", &output("b"))]);
    for source in [git_source(&origin), "source = \"a/b/c\"".to_owned()] {
        let (root, modules) = (origin.scratch("root"), modules(&origin, &[("a/b/c", "./origin")]));
        let (_, pins) =
            load(&root, &source, modules.installer(Choice::Remembered(&Pins::new()))).unwrap();
        let package = modules.cache.package(&pin::Pin::parse(&pins["m"]).unwrap().content.id);
        let damages: [fn(&Path); 4] = [
            |package| fs::remove_file(package.join("more.tf")).unwrap(),
            |package| write(&package.join("more.tf"), ""),
            |package| write(&package.join("extra.tf"), &output("c")),
            |package| fs::remove_dir_all(package).and_then(|()| fs::write(package, "")).unwrap(),
        ];
        for damage in damages {
            for choice in [Choice::Exact(&pins), Choice::Remembered(&pins)] {
                damage(&package);
                assert_eq!(load(&root, &source, modules.installer(choice)).unwrap().0, "a b");
            }
        }
    }
}

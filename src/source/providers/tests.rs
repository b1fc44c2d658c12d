use std::fs;
use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::module::addr::{ProviderAddr, ProviderInstance};
use crate::state::{Attributes, Object};

/// A home folder with two mirrors of `acme/thing`.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        let here = mirror::platform();
        for (mirror, version) in
            [("a", "1.2.0"), ("a", "1.10.0"), ("a", "3.0.0-rc1"), ("b", "1.10.0"), ("b", "2.0.0")]
        {
            home.install(mirror, &format!("{version}/{here}/terraform-provider-thing_v{version}"));
        }
        home.install("a", "9.0.0/plan9_mips/terraform-provider-thing");
        home.install("a", &format!("0.2.0/{here}/terraform-provider-things"));
        home.install("a", &format!("terraform-provider-thing_0.1.0_{here}.zip"));
        home.install("a", &format!("terraform-provider-thing_1.10.0_{here}.zip"));
        home
    }

    fn install(&self, mirror: &str, file: &str) {
        self.write(&format!("{mirror}/registry.opentofu.org/acme/thing/{file}"), "");
    }

    fn write(&self, file: &str, text: &str) {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace('~', self.0.path().to_str().unwrap())).unwrap();
    }

    fn configure(&self, file: &str, methods: &str) {
        let others = "plugin_cache_dir = \"$HOME/cache\"\ncredentials \"a.b\" { token = \"t\" }";
        self.write(file, &format!("{others}\nprovider_installation {{\n{methods}\n}}\n"));
    }

    fn environment(&self) -> BTreeMap<OsString, OsString> {
        let variables = [("HOME", ""), ("XDG_CONFIG_HOME", "xdg"), ("XDG_DATA_DIRS", "shared")];
        variables.map(|(name, path)| (name.into(), self.0.path().join(path).into())).into()
    }

    /// The mirror and version that were chosen, or the error.
    fn outcome(&self, constraint: &str, environment: &BTreeMap<OsString, OsString>) -> String {
        let required = [(thing(), constraint.parse().unwrap())].into();
        let outcome = match find(&required, &State::default(), environment) {
            Ok(found) => {
                let Binary { path, version } = &found[&thing()];
                format!("{} has {version}", path.ancestors().nth(6).unwrap().display())
            }
            Err(errors) => errors.to_string(),
        };
        outcome.replace(self.0.path().to_str().unwrap(), "~")
    }
}

fn thing() -> ProviderSource {
    "acme/thing".parse().unwrap()
}

fn mirror(name: &str, more: &str) -> String {
    format!("filesystem_mirror {{\npath = \"~/{name}\"\n{more}\n}}\n")
}

#[test]
fn the_newest_allowed_version_is_chosen_and_what_cannot_serve_is_named() {
    let (a, b) = (mirror("a", ""), mirror("b", ""));
    let both = format!("{a}{b}");
    let overriding = |name| format!("dev_overrides {{\n\"acme/{name}\" = \"/x\"\n}}\n{a}");
    let table = [
        (both.clone(), ">= 1", "~/b has 2.0.0"),
        (both.clone(), "~> 1.1", "~/a has 1.10.0"),
        (both.clone(), "3.0.0-rc1", "~/a has 3.0.0-rc1"),
        (a.clone() + &mirror("b", "exclude = [\"acme/*\"]"), ">= 1", "~/a has 1.10.0"),
        (a.clone() + &mirror("b", "include = [\"other/*\"]"), ">= 1", "~/a has 1.10.0"),
        (format!("{a}direct {{}}"), ">= 1", "~/a has 1.10.0"),
        (overriding("other"), ">= 1", "~/a has 1.10.0"),
        (both.clone(), "> 5", "has the provider registry.opentofu.org/acme/thing (> 5)"),
        (both, "> 5", "0.1.0, 0.2.0, 1.2.0, 1.10.0, 2.0.0, 3.0.0-rc1; folders searched: ~/a, ~/b"),
        (a.clone(), "0.1.0", "does not support packed providers"),
        (a.clone(), "0.2.0", "has no program named terraform-provider-thing"),
        (format!("{a}direct {{}}"), "> 5", "does not support installing providers by `direct`"),
        ("network_mirror { url = \"u\" }".into(), "> 0", "by `network_mirror`"),
        (overriding("thing"), ">= 1", "does not support `dev_overrides`"),
        (mirror("a", "include = [\"*/thing\"]"), "> 0", ".tofurc:6: this must be a list of"),
        ("filesystem_mirror {}".into(), "> 0", "`path` is required"),
        ("disk_mirror {}".into(), "> 0", "`disk_mirror`"),
    ];
    let home = Home::new();
    for (methods, constraint, expected) in table {
        home.configure(".tofurc", &methods);
        let outcome = home.outcome(constraint, &home.environment());
        assert!(outcome.contains(expected), "{methods}\n{constraint}: {outcome}");
    }
}

#[test]
fn each_place_for_the_configuration_gives_way_to_the_next() {
    let home = Home::new();
    let mut environment = home.environment();
    let program = format!("1.0.0/{}/terraform-provider-thing", mirror::platform());
    for implied in ["shared/terraform/plugins", ".terraform.d/plugins"] {
        home.install(implied, &program);
        assert_eq!(home.outcome("1.0.0", &environment), format!("~/{implied} has 1.0.0"));
    }
    for (file, name) in [("xdg/opentofu/tofurc", "a"), (".terraformrc", "b"), (".tofurc", "a")] {
        home.configure(file, &mirror(name, ""));
        assert_eq!(home.outcome("1.10.0", &environment), format!("~/{name} has 1.10.0"));
    }
    let json = json!({"provider_installation": {"filesystem_mirror": {"path": "~/b"}}});
    home.write(".terraform.d/more.tfrc.json", &json.to_string());
    assert!(home.outcome("1.10.0", &environment).contains("only one `provider_installation`"));

    let named = [(".terraform.d/more.tfrc.json", "~/b has"), ("gone", "configuration ~/gone")];
    for (file, expected) in named {
        environment.insert("TF_CLI_CONFIG_FILE".into(), home.0.path().join(file).into());
        assert!(home.outcome("1.10.0", &environment).contains(expected), "{file}");
    }
}

#[test]
fn a_provider_that_only_the_state_needs_is_found_too() {
    let home = Home::new();
    home.configure(".tofurc", &mirror("b", ""));
    let block = ProviderAddr { module: Default::default(), source: thing(), alias: None };
    let object = Object {
        provider: ProviderInstance { block, key: None },
        schema_version: 0,
        attributes: Attributes::Json("{}".into()),
        sensitive: Vec::new(),
        also_hidden: Vec::new(),
        private: String::new(),
        dependencies: Arc::new([]),
        create_before_destroy: false,
        tainted: false,
        other: BTreeMap::new(),
    };
    let objects = [("thing_a.b".parse().unwrap(), Arc::new(object))].into();
    let state = State { objects, ..State::default() };
    let version =
        |required| find(&required, &state, &home.environment()).unwrap()[&thing()].clone();
    assert_eq!(version(BTreeMap::new()).version.to_string(), "2.0.0");
    assert_eq!(version([(thing(), "< 2".parse().unwrap())].into()).version.to_string(), "1.10.0");
}

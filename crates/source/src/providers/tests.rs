use std::ffi::OsString;
use std::fs;
use std::sync::Arc;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::module::addr::{ProviderAddr, ProviderInstance};
use crate::state::{Attributes, Object};

/// A home folder with two mirrors of `acme/thing`, and the remembered versions.
struct Home(TempDir, BTreeMap<ProviderSource, Version>);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap(), BTreeMap::new());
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
        let paths = variables.map(|(name, path)| (name.into(), self.0.path().join(path).into()));
        // Any request fails before it connects.
        paths.into_iter().chain([("HTTPS_PROXY".into(), "no network".into())]).collect()
    }

    /// For the root module in `root`.
    fn find(
        &self,
        required: &BTreeMap<ProviderSource, VersionConstraint>,
        state: &State,
        environment: &Environment,
    ) -> Result<BTreeMap<ProviderSource, Binary>, Diagnostics> {
        let root_folder = &self.0.path().join("root");
        let (lock_file, remembered) = (root_folder.join(LOCK_FILE), &self.1);
        let needs = Needs { required, state, root_folder, lock_file: Some(&lock_file), remembered };
        Installer::new(Some(self.0.path().join("cache")), environment.clone()).install(&needs)
    }

    /// The mirror and version that were chosen, or the error.
    fn outcome(&self, constraint: &str, environment: &BTreeMap<OsString, OsString>) -> String {
        let required = [(thing(), constraint.parse().unwrap())].into();
        let outcome = match self.find(&required, &State::default(), environment) {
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
        (format!("{a}direct {{}}"), "1.10.0", "~/a has 1.10.0"),
        (format!("{a}direct {{ exclude = [\"acme/*\"] }}"), ">= 1", "~/a has 1.10.0"),
        (overriding("other"), ">= 1", "~/a has 1.10.0"),
        (both.clone(), "> 5", "no package of the provider registry.opentofu.org/acme/thing (> 5)"),
        (both, "> 5", "0.1.0, 0.2.0, 1.2.0, 1.10.0, 2.0.0, 3.0.0-rc1; searched: ~/a, ~/b"),
        (a.clone(), "0.1.0", "cannot unpack the archive"),
        (a.clone(), "0.2.0", "has no program named terraform-provider-thing"),
        (format!("{a}direct {{}}"), "> 1", "registry.opentofu.org/.well-known/terraform.json"),
        ("network_mirror { url = \"u\" }".into(), "> 0", "must be an https address"),
        ("oci_mirror { repository_template = \"t\" }".into(), "> 0", "by `oci_mirror`"),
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
    for implied in ["shared/terraform/plugins", ".terraform.d/plugins", "root/terraform.d/plugins"]
    {
        home.install(implied, &program);
        assert_eq!(home.outcome("< 2", &environment), format!("~/{implied} has 1.0.0"));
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
        hidden: Vec::new(),
        also_hidden: Vec::new(),
        import_secrets: Vec::new(),
        applied: None,
        private: String::new(),
        dependencies: Arc::new([]),
        create_before_destroy: false,
        tainted: false,
        other: BTreeMap::new(),
    };
    let objects = [("thing_a.b".parse().unwrap(), Arc::new(object))].into();
    let state = State { objects, ..State::default() };
    let version =
        |required| home.find(&required, &state, &home.environment()).unwrap()[&thing()].clone();
    assert_eq!(version(BTreeMap::new()).version.to_string(), "2.0.0");
    assert_eq!(version([(thing(), "< 2".parse().unwrap())].into()).version.to_string(), "1.10.0");
}

#[test]
fn a_remembered_version_holds_while_it_is_allowed() {
    let mut home = Home::new();
    home.configure(".tofurc", &mirror("a", ""));
    let table = [
        ("1.2.0", ">= 1", "~/a has 1.2.0"),
        ("1.2.0", ">= 1.3", "~/a has 1.10.0"),
        ("1.3.0", ">= 1", "(kept at 1.3.0 until it is upgraded)"),
    ];
    for (remembered, constraint, expected) in table {
        home.1.insert(thing(), remembered.parse().unwrap());
        let outcome = home.outcome(constraint, &home.environment());
        assert!(outcome.contains(expected), "{remembered} {constraint}: {outcome}");
    }
}

#[test]
fn a_lock_file_pins_the_version_and_the_package_whichever_program_wrote_it() {
    let mut home = Home::new();
    home.1.insert(thing(), "1.10.0".parse().unwrap());
    home.configure(".tofurc", &(mirror("a", "") + &mirror("t", "")));
    let package = format!("acme/thing/1.2.0/{}", mirror::platform());
    home.write(&format!("t/registry.terraform.io/{package}/terraform-provider-thing"), "other");
    let [ours, theirs] = ["a/registry.opentofu.org", "t/registry.terraform.io"]
        .map(|folder| hash::of(&home.0.path().join(folder).join(&package)).unwrap());
    let entry = |host: &str, version: &str, hash: &str| {
        let hashes = if hash.is_empty() { "".into() } else { format!("hashes = [\"{hash}\"]") };
        format!(
            "provider \"registry.{host}/acme/thing\" {{\nversion = \"{version}\"\n{hashes}\n}}\n"
        )
    };
    let (tofu, terraform) = ("opentofu.org", "terraform.io");
    let table = [
        (entry(tofu, "1.2.0", &ours), "~/a has 1.2.0"),
        (entry(tofu, "1.2.0", ""), "~/a has 1.2.0"),
        (entry(tofu, "1.2.0", &theirs), "has none of the hashes"),
        (entry(tofu, "1.2.0", "h9:new"), "has none of the hashes"),
        (entry(terraform, "1.2.0", &theirs), "~/t has 1.2.0"),
        (entry(terraform, "1.2.0", &ours), "registry.terraform.io/acme/thing 1.2.0 has none of"),
        (entry(terraform, "1.10.0", ""), "~/a has 1.10.0"),
        (entry(terraform, "1.2.0", &theirs) + &entry(tofu, "1.2.0", &ours), "~/a has 1.2.0"),
        (entry(tofu, "1.3.0", ""), "(locked at 1.3.0)"),
        (entry(tofu, "0.2.0", ""), "to 0.2.0, but the configuration needs >= 1"),
        (entry(tofu, "1.2.0", "").repeat(2), "is locked twice"),
        (entry(tofu, "~> 1", ""), ".terraform.lock.hcl:2: this must be a version"),
        (entry(tofu, "1.2.0", "abc"), "must be a list of hashes"),
        ("<<<<<<< HEAD".into(), ".terraform.lock.hcl:1"),
    ];
    for (lock, expected) in table {
        home.write("root/.terraform.lock.hcl", &lock);
        let outcome = home.outcome(">= 1", &home.environment());
        assert!(outcome.contains(expected), "{lock}: {outcome}");
    }

    // The other registry's copy will do only if it is the very same package.
    home.configure(".tofurc", &mirror("a", ""));
    for (hash, expected) in [(&ours, "~/a has 1.2.0"), (&theirs, "has none of the hashes")] {
        home.write("root/.terraform.lock.hcl", &entry(terraform, "1.2.0", hash));
        assert!(home.outcome(">= 1", &home.environment()).contains(expected));
    }
}

#[test]
fn a_package_is_hashed_again_only_when_its_files_have_changed() {
    let home = Home::new();
    let cache = Cache::new(Some(home.0.path().join("cache")));
    let hash = || cache.in_place(home.0.path().join("package")).unwrap().hashes.concat();
    home.write("package/program", "first");
    let (first, notes) = (hash(), home.0.path().join("cache/hashes"));
    let note = fs::read_dir(notes).unwrap().next().unwrap().unwrap().path();
    fs::write(&note, "\"h1:from the note\"").unwrap();
    assert_eq!(hash(), "h1:from the note");
    fs::write(&note, "\"h1:cut sh").unwrap();
    assert_eq!(hash(), first);
    home.write("package/program", "changed");
    assert_ne!(hash(), first);
}

#[test]
fn threads_that_unpack_the_same_package_at_once_all_get_it_whole() {
    let home = Home::new();
    home.configure(".tofurc", &mirror("a", ""));
    let name = format!("terraform-provider-thing_0.1.0_{}.zip", mirror::platform());
    let path = home.0.path().join("a").join(thing().to_string()).join(name);
    let mut zip = zip::ZipWriter::new(fs::File::create(path).unwrap());
    zip.start_file("terraform-provider-thing", zip::write::SimpleFileOptions::default()).unwrap();
    std::io::Write::write_all(&mut zip, &[7; 1 << 20]).unwrap();
    zip.finish().unwrap();
    let required = [(thing(), "0.1.0".parse().unwrap())].into();
    let install = || {
        let found = home.find(&required, &State::default(), &home.environment()).unwrap();
        assert!(fs::read(&found[&thing()].path).unwrap() == [7; 1 << 20]);
    };
    std::thread::scope(|threads| (0..8).for_each(|_| drop(threads.spawn(install))));
}

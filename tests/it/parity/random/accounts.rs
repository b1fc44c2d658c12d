//! The provider configurations of a random graph, and the resources and data sources behind them.
//!
//! They stand apart from the graph, so that no edit of it takes one away or closes a cycle.

use fastrand::Rng;

const PROVIDERS: usize = 2;

/// The configuration that a node of the root module uses.
pub fn provider(prefix: &str, node: u32) -> String {
    format!("recorder.{prefix}p{}", node as usize % PROVIDERS)
}

pub struct Accounts {
    /// Apart from the graph's, which so stays the same for a seed.
    rng: Rng,
    accounts: [Account; PROVIDERS],
}

struct Account {
    origin: Origin,
    /// The meta-argument of the data source, and the key of the instance that is used.
    repetition: (&'static str, &'static str),
    in_module: bool,
    through_local: bool,
    has_fallback: bool,
    /// The revisions of the value, and of what replaces the resource.
    revisions: [u32; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Data,
    Resource,
    /// Its reading waits for the apply whenever the resource changes.
    DataFromResource,
}

impl Accounts {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let origins = [Origin::Data, Origin::Resource, Origin::DataFromResource];
        let repetitions = [("", ""), ("count = 1", "[0]"), ("for_each = { k = 1 }", "[\"k\"]")];
        let account = |()| Account {
            origin: rng.choice(origins).unwrap(),
            repetition: rng.choice(repetitions).unwrap(),
            in_module: rng.u8(..3) == 0,
            through_local: rng.bool(),
            has_fallback: rng.bool(),
            revisions: [0; 2],
        };
        let accounts = [(); PROVIDERS].map(account);
        Self { rng, accounts }
    }

    pub fn edit(&mut self) {
        for account in &mut self.accounts {
            if self.rng.u8(..3) == 0 {
                account.revisions[self.rng.usize(..2)] += 1;
            }
        }
    }

    pub fn write(&self, prefix: &str, files: &mut Vec<(String, String)>) {
        for (index, account) in self.accounts.iter().enumerate() {
            let name = format!("{prefix}p{index}");
            let (mut text, mut value) = account.blocks(&name);
            if account.in_module {
                let module = format!("{text}output \"out\" {{ value = {value} }}\n");
                files.push((format!("{name}/main.tf"), module));
                text = format!("module \"{name}\" {{ source = \"./{name}\" }}\n");
                value = format!("module.{name}.out");
            }
            if account.through_local {
                text += &format!("locals {{ {name} = {value} }}\n");
                value = format!("local.{name}");
            }
            text += &format!(
                "provider \"recorder\" {{\n  alias = \"{name}\"\n  account = {value}\n}}\n"
            );
            files.push((format!("{name}.tf"), text));
        }
    }
}

impl Account {
    /// Its resource and data source, and an expression for the account.
    fn blocks(&self, name: &str) -> (String, String) {
        let ([revision, trigger], (repetition, key)) = (self.revisions, self.repetition);
        let (mut text, mut value) = (String::new(), format!("\"{name}-{revision}\""));
        if self.origin != Origin::Data {
            text += &format!(
                "resource \"recorder_object\" \"{name}\" {{\n  name = \"{name}\"\n  input = {value}\n  \
                 triggers_replace = {trigger}\n}}\n"
            );
            value = format!("recorder_object.{name}.output");
        }
        if self.origin != Origin::Resource {
            text += &format!(
                "data \"recorder_lookup\" \"{name}\" {{\n  {repetition}\n  name = \"{name}\"\n  \
                 defaults = {value}\n}}\n"
            );
            value = format!("data.recorder_lookup.{name}{key}.outputs");
        }
        (text, if self.has_fallback { format!("try({value}, \"fallback\")") } else { value })
    }
}

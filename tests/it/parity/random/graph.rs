//! A configuration as a graph that can be edited, and its files.

use std::fmt::Write;

use super::accounts;

pub const REMOTE_STATE: &str = "remote.json";

/// Whose resources and data sources a graph is made of.
#[derive(Clone, Copy)]
pub enum Provider {
    BuiltIn,
    /// Calls to this one can be compared. Its configurations are those of [`accounts`].
    Recorder,
}

impl Provider {
    pub fn resource_type(self) -> &'static str {
        match self {
            Self::BuiltIn => "terraform_data",
            Self::Recorder => "recorder_object",
        }
    }

    fn data_type(self) -> &'static str {
        match self {
            Self::BuiltIn => "terraform_remote_state",
            Self::Recorder => "recorder_lookup",
        }
    }
}

#[derive(Default)]
pub struct Module {
    /// A link counts only while its target comes earlier, so there is never a cycle.
    pub nodes: Vec<Node>,
    /// `moved` and `removed` blocks that stay.
    pub history: String,
    /// Those that hold for one step only.
    pub passing: String,
}

pub struct Node {
    pub id: u32,
    pub name: String,
    pub provider: Provider,
    pub kind: Kind,
    pub repetition: Repetition,
    pub links: Vec<Link>,
    /// The revisions of two parts of the input, and of what forces a replacement.
    pub revisions: [u32; 3],
    pub sensitive: bool,
    pub create_before_destroy: bool,
    pub ignore_changes: Option<&'static str>,
}

pub enum Kind {
    Resource,
    Data,
    Call(Module),
}

#[derive(Clone, PartialEq)]
pub enum Repetition {
    Single,
    Count(u8),
    ForEach(Vec<char>),
    Enabled(bool),
}

pub struct Link {
    /// A node of the same module, or else the module's variable.
    pub target: Option<u32>,
    pub place: Place,
    pub attribute: &'static str,
    pub through_local: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Input,
    TriggersReplace,
    DependsOn,
    ReplaceTriggeredBy,
}

impl Module {
    /// Adds the files of this module and of those that it calls. `prefix` starts every name.
    pub fn write(&self, prefix: &str, folder: &str, files: &mut Vec<(String, String)>) {
        let mut text = format!("{}{}", self.history, self.passing);
        for (index, node) in self.nodes.iter().enumerate() {
            text += &node.text(&self.nodes[..index], prefix, folder.is_empty());
            if let Kind::Call(module) = &node.kind {
                module.write(prefix, &format!("{folder}{}/", node.folder()), files);
            }
        }
        let all: Vec<_> = self.nodes.iter().rev().take(2).map(|n| n.value("output.v")).collect();
        let value = format!("value = [{}]", all.join(", "));
        text += &if folder.is_empty() {
            format!("output \"{prefix}out\" {{\n  {value}\n  sensitive = true\n}}\n")
        } else {
            format!("variable \"in\" {{}}\noutput \"out\" {{ {value} }}\n")
        };
        files.push((format!("{folder}{prefix}main.tf"), text));
    }
}

impl Node {
    pub fn address(&self) -> String {
        match self.kind {
            Kind::Resource => format!("{}.{}", self.provider.resource_type(), self.name),
            Kind::Data => format!("data.{}.{}", self.provider.data_type(), self.name),
            Kind::Call(_) => format!("module.{}", self.name),
        }
    }

    /// The address of each instance.
    pub fn instances(&self) -> Vec<String> {
        let address = self.address();
        match &self.repetition {
            Repetition::Single | Repetition::Enabled(true) => vec![address],
            Repetition::Enabled(false) => Vec::new(),
            Repetition::Count(count) => (0..*count).map(|n| format!("{address}[{n}]")).collect(),
            Repetition::ForEach(keys) => {
                keys.iter().map(|k| format!("{address}[\"{k}\"]")).collect()
            }
        }
    }

    fn folder(&self) -> String {
        format!("{}_source", self.name)
    }

    /// An expression for an attribute of every instance.
    fn value(&self, attribute: &str) -> String {
        let address = self.address();
        let attribute = match self.kind {
            Kind::Resource => attribute,
            Kind::Data => "outputs.links",
            Kind::Call(_) => "out",
        };
        match self.repetition {
            Repetition::Single => format!("{address}.{attribute}"),
            Repetition::Count(_) => format!("{address}[*].{attribute}"),
            Repetition::ForEach(_) => format!("[for one in {address} : one.{attribute}]"),
            Repetition::Enabled(_) => format!("{address} == null ? null : {address}.{attribute}"),
        }
    }

    fn text(&self, earlier: &[Self], prefix: &str, in_root: bool) -> String {
        let mut locals = String::new();
        let mut linked = |place| {
            let links = self.links.iter().enumerate().filter(|(_, link)| link.place == place);
            let texts = links.filter_map(|(index, link)| {
                let text = link.text(earlier, in_root)?;
                if !link.through_local || !matches!(place, Place::Input | Place::TriggersReplace) {
                    return Some(text);
                }
                writeln!(locals, "locals {{ {}_{index} = {text} }}", self.name).unwrap();
                Some(format!("local.{}_{index}", self.name))
            });
            format!("[{}]", texts.collect::<Vec<_>>().join(", "))
        };
        let [links, triggers, depends_on, triggered_by] =
            [Place::Input, Place::TriggersReplace, Place::DependsOn, Place::ReplaceTriggeredBy]
                .map(&mut linked);

        let (mut body, mut lifecycle) = (Vec::new(), Vec::new());
        let mut key = "";
        match &self.repetition {
            Repetition::Single => {}
            Repetition::Enabled(enabled) => lifecycle.push(format!("enabled = {enabled}")),
            Repetition::Count(count) => {
                body.push(format!("count = {count}"));
                key = "-${count.index}";
            }
            Repetition::ForEach(keys) => {
                let keys: Vec<_> = keys.iter().map(char::to_string).collect();
                body.push(format!("for_each = toset({keys:?})"));
                key = "-${each.key}";
            }
        }
        let [v, w, trigger] = self.revisions;
        let v = if self.sensitive { format!("sensitive(\"v{v}\")") } else { format!("\"v{v}\"") };
        let input = format!("{{ v = {v}, w = \"w{w}{key}\", links = {links} }}");
        let header = match self.kind {
            Kind::Resource => {
                body.push(format!("input = {input}"));
                body.push(format!("triggers_replace = [{trigger}, {triggers}]"));
                lifecycle
                    .extend(self.ignore_changes.map(|what| format!("ignore_changes = {what}")));
                if self.create_before_destroy {
                    lifecycle.push("create_before_destroy = true".to_owned());
                }
                if triggered_by != "[]" {
                    lifecycle.push(format!("replace_triggered_by = {triggered_by}"));
                }
                format!("resource \"{}\"", self.provider.resource_type())
            }
            Kind::Data => {
                if let Provider::BuiltIn = self.provider {
                    body.push("backend = \"local\"".to_owned());
                    body.push(format!("config = {{ path = \"{REMOTE_STATE}\" }}"));
                }
                body.push(format!("defaults = {input}"));
                format!("data \"{}\"", self.provider.data_type())
            }
            Kind::Call(_) => {
                body.push(format!("source = \"./{}\"", self.folder()));
                body.push(format!("in = {input}"));
                "module".to_owned()
            }
        };
        if let Provider::Recorder = self.provider {
            let account = in_root.then(|| accounts::provider(prefix, self.id));
            if let Kind::Call(_) = self.kind {
                body.extend(account.map(|it| format!("providers = {{ recorder = {it} }}")));
            } else {
                body.push(format!("name = \"{prefix}n{}\"", self.id));
                body.extend(account.map(|it| format!("provider = {it}")));
            }
        }
        if depends_on != "[]" {
            body.push(format!("depends_on = {depends_on}"));
        }
        if !lifecycle.is_empty() {
            body.push(format!("lifecycle {{\n    {}\n  }}", lifecycle.join("\n    ")));
        }
        format!("{locals}{header} \"{}\" {{\n  {}\n}}\n", self.name, body.join("\n  "))
    }
}

impl Link {
    fn text(&self, earlier: &[Node], in_root: bool) -> Option<String> {
        let Some(id) = self.target else {
            let usable = !in_root && matches!(self.place, Place::Input | Place::TriggersReplace);
            return usable
                .then(|| if self.attribute == "id" { "var.in.v" } else { "var.in" }.into());
        };
        let target = earlier.iter().find(|node| node.id == id)?;
        match (self.place, &target.kind) {
            (Place::Input | Place::TriggersReplace, _) => Some(target.value(self.attribute)),
            (Place::DependsOn, _) => Some(target.address()),
            (Place::ReplaceTriggeredBy, Kind::Resource) => {
                let instance = target.instances().pop()?;
                Some(match self.attribute {
                    "output.v" => target.address(),
                    "output.links" => instance,
                    attribute => format!("{instance}.{attribute}"),
                })
            }
            (Place::ReplaceTriggeredBy, _) => None,
        }
    }
}

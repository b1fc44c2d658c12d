//! Expressions as they are written: their constant values, and what they refer to.

use serde_json::{Value as Json, json};

use super::put;
use crate::lang::ast::{AccessKind, Body, Expr};
use crate::lang::{
    BodyReader, HIDDEN, SecretSet, Span, Traversal, Uses, constant, names_credential, quoted,
};
use crate::module::Reference;
use crate::provider::{Block, Nesting};
use crate::report::secrets::plain;
use crate::value::Value;

/// Which constants are shown. Source text has no marks, and may never have been evaluated.
#[derive(Clone, Copy)]
pub enum Constants<'a> {
    All,
    /// For a policy, which cannot judge what it is not shown.
    AllButSecrets(&'a SecretSet),
    /// For anyone who may read plans: only those that the plan shows in the same place anyway.
    Repeated,
    None,
}

/// Decides whether a constant may be shown.
#[derive(Clone)]
pub struct Place<'a> {
    pub constants: Constants<'a>,
    /// What the rest of the plan has here, in each instance and version.
    pub shown: Vec<&'a Json>,
}

impl Place<'_> {
    pub fn value(&self, value: &Value) -> Json {
        let json = plain(value);
        let is_hidden_here = || self.shown.iter().copied().any(hides);
        let is_shown = match self.constants {
            Constants::All => true,
            Constants::AllButSecrets(known) => {
                // As a member, so that its own keys are searched too.
                !is_hidden_here() && known.copies_in(&Value::tuple([value.clone()])).is_empty()
            }
            Constants::Repeated => self.shown.contains(&&json) && !is_hidden_here(),
            Constants::None => false,
        };
        if is_shown || json.is_null() { json } else { HIDDEN.into() }
    }

    /// The same place, if it `is_secret` by a schema or a declaration.
    pub fn secret_if(self, is_secret: bool) -> Self {
        match self.constants {
            Constants::AllButSecrets(_) if is_secret => Self { constants: Constants::None, ..self },
            _ => self,
        }
    }

    pub fn expression(&self, expr: &Expr) -> Json {
        let mut json = self.references(&expr.uses());
        if let Ok(value) = constant(expr) {
            json["constant_value"] = self.value(&value);
        }
        json
    }

    /// For a body that has only arguments.
    pub fn arguments(&self, body: &Body) -> Json {
        let written = body.attributes.iter().filter(|it| &*it.name.name != "//");
        written.map(|it| (&*it.name.name, self.expression(&it.value))).collect()
    }

    /// The format leaves out `dynamic` blocks.
    pub fn body(&self, body: Body, header: &Span, schema: &Block) -> Json {
        let (mut reader, mut json) = (BodyReader::new(body, header.clone()), json!({}));
        for (name, attribute) in &schema.attributes {
            if let Some(expr) = reader.argument(name) {
                // Many providers do not call their own credentials sensitive.
                let is_secret = attribute.sensitive
                    || attribute.write_only
                    || (self.shown.is_empty() && names_credential(name));
                json[&**name] = self.field(name).secret_if(is_secret).expression(&expr);
            } else if let blocks @ [_, ..] = &reader.blocks(name, &[])[..] {
                // The old SDK lets a list of objects be written as blocks.
                let mut uses = Uses::default();
                blocks.iter().for_each(|block| add_uses(&block.body, &mut uses));
                json[&**name] = self.references(&uses);
            }
        }
        for (name, nested) in &schema.blocks {
            let labels: &[&str] = if nested.nesting == Nesting::Map { &["key"] } else { &[] };
            let place = self.field(name).blocks(nested.nesting);
            for block in reader.blocks(name, labels) {
                let (header, slot) = (block.header(), &mut json[&**name]);
                let inner = place.body(block.body, &header, &nested.block);
                match (nested.nesting, block.labels.first(), slot) {
                    (_, Some(key), slot) => slot[&*key.name] = inner,
                    (Nesting::Single | Nesting::Group, _, slot) => *slot = inner,
                    (.., Json::Array(earlier)) => earlier.push(inner),
                    (.., slot) => *slot = json!([inner]),
                }
            }
        }
        json
    }

    pub fn depends_on(&self, exprs: &[Expr]) -> Json {
        exprs.iter().filter_map(|expr| self.names(expr.traversal()?).pop()).collect()
    }

    fn references(&self, uses: &Uses<'_>) -> Json {
        let names = uses.traversals.iter().flat_map(|it| self.names(*it).into_iter().rev());
        let mut json = json!({});
        put(&mut json, "references", Json::from_iter(names));
        json
    }

    /// The object that is referred to, and then each longer way into it that is written out.
    fn names(&self, traversal: Traversal<'_>) -> Vec<String> {
        let Ok((reference, used)) = Reference::parse(traversal) else { return Vec::new() };
        // The steps that name the object, and those that name one of its instances.
        let (shortest, address) = match reference {
            Reference::ModuleOutput { .. } => (used - 1, used),
            Reference::Resource(_) | Reference::Module(_) => (used, used + 1),
            _ => (used, used),
        };
        // A resource's own attribute has its name from the schema. Any other may be a secret's key.
        let mut expects_attribute =
            matches!(reference, Reference::Resource(_) | Reference::SelfObject);
        let shows = |key: &str| match self.constants {
            Constants::All => true,
            Constants::AllButSecrets(known) => !known.is_in(key),
            Constants::Repeated | Constants::None => false,
        };
        let mut names = vec![traversal.root.to_string()];
        for (position, step) in traversal.steps.iter().enumerate() {
            let key = traversal.literal_index(position);
            let step = match (&step.kind, key.as_ref().map(plain)) {
                (AccessKind::Attr(name), _)
                    if position < used || std::mem::take(&mut expects_attribute) || shows(name) =>
                {
                    format!(".{name}")
                }
                (_, Some(Json::Number(index))) => format!("[{index}]"),
                // Such a key is a constant, which the plan does not show.
                (_, Some(Json::String(key))) if position < address || shows(&key) => {
                    format!("[{}]", quoted(&key))
                }
                _ => break,
            };
            names.push(format!("{}{step}", names[position]));
        }
        let without_keyword = |name: String| name.strip_prefix("resource.").unwrap_or(&name).into();
        names.into_iter().skip(shortest).map(without_keyword).collect()
    }

    /// What is hidden whole stands for each of its parts.
    fn field(&self, name: &str) -> Self {
        let shown =
            self.shown.iter().filter_map(|it| if *it == HIDDEN { Some(*it) } else { it.get(name) });
        Self { shown: shown.collect(), ..*self }
    }

    fn blocks(&self, nesting: Nesting) -> Self {
        let shown = self.shown.iter().flat_map(|it| match (it, nesting) {
            (Json::Array(items), _) => items.iter().collect(),
            (Json::Object(items), Nesting::Map) => items.values().collect(),
            _ => vec![*it],
        });
        Self { shown: shown.collect(), ..*self }
    }
}

fn hides(json: &Json) -> bool {
    match json {
        Json::Array(items) => items.iter().any(hides),
        Json::Object(fields) => fields.values().any(hides),
        other => other == HIDDEN,
    }
}

fn add_uses<'a>(body: &'a Body, uses: &mut Uses<'a>) {
    uses.add_all(body.attributes.iter().map(|attribute| &attribute.value));
    let fixed = body.blocks.iter().filter(|block| &*block.kind.name != "dynamic");
    fixed.for_each(|block| add_uses(&block.body, uses));
}

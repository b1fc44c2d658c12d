//! What to tell a person about an interrupted create.

use serde_json::Value as Json;

use super::{Redactor, printable};
use crate::state::{Attributes, Intent};

/// The attributes that an import most often takes, the likeliest first.
const NAMES: [&str; 6] = ["id", "name", "bucket", "identifier", "function_name", "path"];

/// The parts of the commands that resolve it, quoted for a shell.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Advice {
    pub address: String,
    /// `ID` if the plan does not reveal it.
    pub id: String,
    /// Where `id` comes from, as a remark to follow the command.
    pub origin: String,
}

impl Advice {
    pub fn on(intent: &Intent, redactor: Redactor<'_>) -> Self {
        let (id, origin) = match revealed(intent, redactor) {
            Some(("id", id)) => (quoted(&id), " (the id is from the plan)".to_owned()),
            Some((name, id)) => (quoted(&id), format!(" (the id is a guess, from its `{name}`)")),
            None => ("ID".to_owned(), String::new()),
        };
        Self { address: quoted(&intent.object.to_string()), id, origin }
    }
}

fn revealed(intent: &Intent, redactor: Redactor<'_>) -> Option<(&'static str, String)> {
    let planned = intent.planned.as_ref()?;
    let Attributes::Json(text) = &planned.attributes else { return None };
    let real = serde_json::from_str::<Json>(text).ok()?;
    let shown = redactor.attributes(&intent.object.instance, planned);
    NAMES.into_iter().find_map(|name| {
        let id = shown.get(name).filter(|shown| real.get(name) == Some(shown))?.as_str()?;
        (!id.is_empty() && redactor.secrets.hide(id) == id).then(|| (name, id.to_owned()))
    })
}

fn quoted(word: &str) -> String {
    let word = printable(word);
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c)) {
        return word;
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::lang::SecretSet;
    use crate::report::fixture::object;
    use crate::state::{Operation, State};

    #[test]
    fn the_advice_has_no_masked_attribute_and_no_copy_of_one() {
        let planned = object(&json!({"name": "x", "bucket": "a it's mine", "note": "it's mine"}));
        let intent = Intent {
            id: uuid::Uuid::nil(),
            object: "thing.a".parse().unwrap(),
            operation: Operation::Create,
            planned: Some(planned.into()),
        };
        let mut state = State::default();
        state.intents.insert(intent.id, intent.clone());
        let table: [(&[&str], _); 3] = [
            (&[], "x"),
            (&["thing.a.name"], r"'a it'\''s mine'"),
            (&["thing.a.name", "thing.a.note"], "ID"),
        ];
        for (patterns, expected) in table {
            let patterns = Vec::from_iter(patterns.iter().map(|it| it.parse().unwrap()));
            let secrets = SecretSet::default();
            state.add_masked_to(&secrets, &patterns);
            let redactor = Redactor { secrets: &secrets, patterns: &patterns };
            assert_eq!(Advice::on(&intent, redactor).id, expected);
        }
    }
}

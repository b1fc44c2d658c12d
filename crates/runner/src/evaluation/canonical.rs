//! The canonical form of a plan: what an approval binds to, as a list of texts.
//!
//! Stored digests are made from it. After a change here, every plan that waits is offered again.

use aplomb_engine::engine::Plan;
use aplomb_engine::engine::plan::{Action, Change, Goal};
use aplomb_lang::module::blocks::ImportBy;
use aplomb_lang::value::{Bound, Data, Fields, Marks, Refinement, Value};

pub fn plan(plan: &Plan) -> Vec<String> {
    let mut parts = Vec::new();
    for change in plan.changes.iter().filter(|change| change.has_effect()) {
        add_change(&mut parts, change);
    }
    for output in plan.outputs.iter().filter(|output| output.action != Action::NoOp) {
        let heading = format!("output {} {}", output.name, action(output.action));
        parts.extend([heading, value(&output.before), value(&output.after)]);
    }
    // Not their values: whatever those are by now, to record them is what was approved.
    for drift in plan.drift.iter().filter(|_| plan.options.goal == Goal::RefreshOnly) {
        parts.push(format!("drift {} {}", drift.instance, drift.actual.is_null()));
    }
    let dropped =
        super::reads::gone(plan).filter(|it| plan.change(&it.instance.current()).is_none());
    let dropped = dropped.filter(|_| plan.options.goal == Goal::Converge);
    parts.extend(dropped.map(|it| format!("gone {}", it.instance)));
    parts.extend(plan.base.intents.keys().map(|id| format!("intent {id}")));
    parts
}

/// An attribute that only the provider sets, the id aside, counts only by the new value that is planned
/// for it. Some move all the time, such as a database's last restorable moment, and would void every
/// approval before anyone could give it.
fn add_change(parts: &mut Vec<String>, change: &Change) {
    let Change { object, provider, before, after, .. } = change;
    let previous = optional(change.previous.as_ref().map(|it| string(&it.to_string())));
    parts.push(format!("change {object} {previous} {provider} {}", action(change.action)));
    if let Some(ImportBy::Id(by) | ImportBy::Identity(by)) = &change.imported {
        parts.extend(["import".into(), value(by)]);
    }
    let block = &change.kind.block;
    for name in block.attributes.keys().chain(block.blocks.keys()) {
        let [before, after] = [before, after]
            .map(|side| side.field(name).map_or(Value::NULL, |it| it.without_marks(Marks::HIDDEN)));
        let only_computed = block
            .attributes
            .get(name)
            .is_some_and(|attribute| attribute.computed && !attribute.optional && &**name != "id");
        if !only_computed {
            parts.extend([name.to_string(), value(&before), value(&after)]);
        } else if before != after {
            parts.extend([name.to_string(), value(&after)]);
        }
    }
}

fn action(action: Action) -> &'static str {
    match action {
        Action::NoOp => "NoOp",
        Action::Create => "Create",
        Action::Read => "Read",
        Action::Update => "Update",
        Action::DeleteThenCreate => "DeleteThenCreate",
        Action::CreateThenDelete => "CreateThenDelete",
        Action::Delete => "Delete",
        Action::Forget => "Forget",
        Action::ForgetThenCreate => "ForgetThenCreate",
        Action::Open => "Open",
    }
}

/// Every digit, and all that is known of each unknown. Marks do not count.
fn value(whole: &Value) -> String {
    let items = |items: &[Value]| Vec::from_iter(items.iter().map(value)).join(", ");
    let fields = |fields: &Fields| {
        let field = |(name, it): (&_, _)| format!("{}: {}", string(AsRef::as_ref(name)), value(it));
        Vec::from_iter(fields.iter().map(field)).join(", ")
    };
    match whole.data() {
        Data::Null(ty) => format!("null({ty})"),
        Data::Unknown(ty, None) => format!("unknown({ty})"),
        Data::Unknown(ty, Some(known)) => format!("unknown({ty}, {})", refinement(known)),
        Data::Bool(truth) => truth.to_string(),
        Data::Number(number) => number.to_string(),
        Data::String(text) => string(text),
        Data::List(all) => format!("list[{}]", items(all)),
        Data::Set(all) => format!("set[{}]", items(all)),
        Data::Tuple(all) => format!("[{}]", items(all)),
        Data::Map(all) => format!("map{{{}}}", fields(all)),
        Data::Object(all) => format!("{{{}}}", fields(all)),
    }
}

fn refinement(
    Refinement { not_null, prefix, min, max, min_length, max_length }: &Refinement,
) -> String {
    let bound = |Bound { value, inclusive }: &Bound| {
        format!("Bound {{ value: {value}, inclusive: {inclusive} }}")
    };
    let [min, max] = [min, max].map(|it| optional(it.as_ref().map(bound)));
    let (prefix, max_length) = (string(prefix), optional(max_length.map(|it| it.to_string())));
    format!(
        "Refinement {{ not_null: {not_null}, prefix: {prefix}, min: {min}, max: {max}, \
         min_length: {min_length}, max_length: {max_length} }}"
    )
}

fn optional(text: Option<String>) -> String {
    text.map_or("None".into(), |text| format!("Some({text})"))
}

fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '\0' => quoted += "\\0",
            _ if matches!(character, '"' | '\\') || character.is_control() => {
                quoted.extend(character.escape_default());
            }
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use aplomb_lang::lang::{Source, constant, syntax};
    use aplomb_lang::value::Type;

    use super::*;

    #[test]
    fn a_value_has_the_form_that_stored_digests_were_made_from() {
        let of = |text| constant(&syntax::expression(&Source::new("", text)).unwrap()).unwrap();
        let strings = Type::list(Type::String);
        let cases = [
            (
                of(r#"{ a = [1.5, true], "é'\"" = "\n\u001b\\" }"#),
                r#"{"a": [1.5, true], "é'\"": "\n\u{1b}\\"}"#,
            ),
            (of(r#"["a", "b"]"#).convert(&strings).unwrap(), r#"list["a", "b"]"#),
            (of(r#"["a\", \"b"]"#).convert(&strings).unwrap(), r#"list["a\", \"b"]"#),
            (of(r#"["secret"]"#).with_marks(Marks::SENSITIVE), r#"["secret"]"#),
            (Value::null(Type::String), "null(string)"),
            (Value::unknown(Type::Number), "unknown(number)"),
        ];
        for (given, expected) in cases {
            assert_eq!(value(&given), expected);
        }
        let known = Refinement { min: Some(Bound::inclusive(2_i64)), ..Refinement::default() };
        let expected = "Refinement { not_null: false, prefix: \"\", min: Some(Bound { value: 2, \
            inclusive: true }), max: None, min_length: 0, max_length: None }";
        assert_eq!(refinement(&known), expected);
    }
}

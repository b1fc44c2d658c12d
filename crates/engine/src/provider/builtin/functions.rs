//! `provider::terraform::` functions: values to and from source text.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use unicode_segmentation::UnicodeSegmentation;

use crate::lang::functions::{FunctionError, FunctionResult};
use crate::lang::syntax::{self, is_identifier};
use crate::lang::{Diagnostic, Source, constant, quoted};
use crate::provider::{Parameter, Signature};
use crate::value::{Data, Fields, Name, Type, Value};

/// What is neither a letter, mark, number, punctuation, symbol nor the space.
static UNPRINTABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[\pC\pZ--\x20]").expect("the pattern is valid"));

pub fn signatures() -> BTreeMap<Name, Arc<Signature>> {
    let all = [
        ("decode_tfvars", "content", Type::String, Type::Dynamic),
        ("encode_expr", "expr", Type::Dynamic, Type::String),
        ("encode_tfvars", "input", Type::Dynamic, Type::String),
    ];
    BTreeMap::from(all.map(|(function, name, ty, returns)| {
        let only = Parameter { name: name.into(), ty, allows_null: false, allows_unknown: false };
        (function.into(), Arc::new(Signature { parameters: vec![only], variadic: None, returns }))
    }))
}

pub fn call(name: &str, arguments: &[Value]) -> FunctionResult {
    let [argument] = arguments else { return Err(FunctionError::new("it takes one argument")) };
    if !argument.is_wholly_known() {
        return Err(FunctionError::at(0, "all of it must be known"));
    }
    let mut lines = Lines::default();
    match (name, argument.data()) {
        ("decode_tfvars", Data::String(text)) => return decode(text),
        ("encode_expr", _) => lines.value(argument),
        ("encode_tfvars", Data::Object(fields)) => {
            if let Some(key) = fields.keys().find(|key| !is_identifier(key)) {
                return Err(FunctionError::at(
                    0,
                    format!("{} cannot name a variable", quoted(key)),
                ));
            }
            lines.fields(fields);
        }
        ("encode_tfvars", _) => return Err(FunctionError::at(0, "an object is required")),
        _ => return Err(FunctionError::new(format!("`{name}` cannot be called with this"))),
    }
    Ok(lines.finish().into())
}

fn decode(text: &str) -> FunctionResult {
    let fault = |cause: &Diagnostic| FunctionError::at(0, &cause.summary);
    let body = syntax::native_body(&Source::new("tfvars", text)).map_err(|cause| fault(&cause))?;
    if !body.blocks.is_empty() {
        return Err(FunctionError::at(0, "it may hold only arguments, and no block"));
    }
    let fields = body.attributes.iter().map(|attribute| {
        let value = constant(&attribute.value).map_err(|causes| {
            causes.iter().next().map_or_else(|| FunctionError::at(0, "it is not constant"), fault)
        })?;
        Ok((attribute.name.name.clone(), value))
    });
    Ok(Value::object(fields.collect::<FunctionResult<Fields>>()?))
}

/// Source text, laid out as `tofu fmt` would.
#[derive(Default)]
struct Lines {
    done: Vec<Line>,
    current: Line,
}

#[derive(Default)]
struct Line {
    key: Option<String>,
    text: String,
    /// The brackets that it opens, less those that it closes.
    opened: isize,
}

impl Lines {
    fn value(&mut self, value: &Value) {
        match value.data() {
            Data::Null(_) | Data::Unknown(..) => self.put("null", 0),
            Data::Bool(truth) => self.put(&truth.to_string(), 0),
            Data::Number(number) => self.put(&number.to_string(), 0),
            Data::String(text) => self.put(&literal(text), 0),
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => {
                self.put("[", 1);
                for (position, item) in items.iter().enumerate() {
                    self.put(if position > 0 { ", " } else { "" }, 0);
                    self.value(item);
                }
                self.put("]", -1);
            }
            Data::Map(fields) | Data::Object(fields) => {
                self.put("{", 1);
                if !fields.is_empty() {
                    self.end_line();
                }
                self.fields(fields);
                self.put("}", -1);
            }
        }
    }

    fn fields(&mut self, fields: &Fields) {
        for (key, value) in fields {
            self.current.key =
                Some(if is_identifier(key) { key.to_string() } else { literal(key) });
            self.value(value);
            self.end_line();
        }
    }

    fn put(&mut self, text: &str, opened: isize) {
        self.current.text += text;
        self.current.opened += opened;
    }

    fn end_line(&mut self) {
        self.done.push(std::mem::take(&mut self.current));
    }

    /// A line indents those after it by one step, however many brackets it opens. Neighbouring
    /// arguments that each fit one line have their `=` aligned.
    fn finish(mut self) -> String {
        self.end_line();
        let whole = |line: &Line| line.key.is_some() && line.opened == 0;
        let width = |key: &String| key.graphemes(true).count();
        // For each step of indentation, how many brackets were open before it.
        let (mut steps, mut open, mut written) = (Vec::new(), 0, Vec::new());
        for group in self.done.chunk_by(|a, b| whole(a) && whole(b)) {
            let widest = group.iter().flat_map(|line| &line.key).map(width).max().unwrap_or(0);
            for Line { key, text, opened } in group {
                steps.retain(|before| *before < open + opened);
                let key =
                    key.as_ref().map(|key| format!("{key}{} = ", " ".repeat(widest - width(key))));
                written.push(format!(
                    "{}{}{text}",
                    "  ".repeat(steps.len()),
                    key.unwrap_or_default()
                ));
                steps.extend((*opened > 0).then_some(open));
                open += opened;
            }
        }
        written.join("\n")
    }
}

fn literal(text: &str) -> String {
    let escape = |found: &Captures<'_>| match found[0].chars().next().map_or(0, u32::from) {
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    UNPRINTABLE.replace_all(&quoted(text), escape).into()
}

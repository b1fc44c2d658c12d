//! `csvdecode`. Unlike most readers, it refuses every quote that RFC 4180 does not allow.

use std::collections::BTreeSet;

use super::cursor::take;
use super::{Function, FunctionError, FunctionResult, Param};
use crate::value::{Name, Type, Value, normalized};

pub fn functions() -> Vec<Function> {
    vec![Function::new("csvdecode", [Param::string("str")], Type::Dynamic, |args| {
        decode(super::parsable(args.text(0)?)?)
    })]
}

fn decode(text: &str) -> FunctionResult {
    let text = text.strip_suffix('\r').unwrap_or(text).replace("\r\n", "\n");
    let mut reader = Reader { text: &text, rest: &text };
    let header = reader.record()?.ok_or_else(|| FunctionError::at(0, "it has no header line"))?;
    let names: Vec<Name> = header.iter().map(|name| normalized(name)).collect();
    let mut seen = BTreeSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(FunctionError::at(0, format!("two columns are named {name:?}")));
    }
    let mut rows = Vec::new();
    while let Some(fields) = reader.record()? {
        if fields.len() != names.len() {
            let (found, wanted) = (fields.len(), names.len());
            return Err(reader.fault(&format!("{found} fields, where the header has {wanted}")));
        }
        rows.push(Value::object(names.iter().cloned().zip(fields.into_iter().map(Value::from))));
    }
    Ok(Value::list(Type::object(names.into_iter().map(|name| (name, Type::String))), rows))
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
}

impl Reader<'_> {
    fn record(&mut self) -> FunctionResult<Option<Vec<String>>> {
        self.rest = self.rest.trim_start_matches('\n');
        if self.rest.is_empty() {
            return Ok(None);
        }
        let mut fields = vec![self.field()?];
        while take(&mut self.rest, ",") {
            fields.push(self.field()?);
        }
        if !self.rest.is_empty() && !self.rest.starts_with('\n') {
            return Err(self.fault("a quote may only enclose a whole field, and is doubled in it"));
        }
        Ok(Some(fields))
    }

    fn field(&mut self) -> FunctionResult<String> {
        if !take(&mut self.rest, "\"") {
            let end = self.rest.find([',', '\n', '"']).unwrap_or(self.rest.len());
            let (field, rest) = self.rest.split_at(end);
            self.rest = rest;
            return Ok(field.to_owned());
        }
        let mut pieces = Vec::new();
        while pieces.is_empty() || take(&mut self.rest, "\"") {
            let (piece, rest) =
                self.rest.split_once('"').ok_or_else(|| self.fault("a quote is not closed"))?;
            pieces.push(piece);
            self.rest = rest;
        }
        Ok(pieces.join("\""))
    }

    fn fault(&self, what: &str) -> FunctionError {
        let line = 1 + self.text.matches('\n').count() - self.rest.matches('\n').count();
        FunctionError::at(0, format!("line {line}: {what}"))
    }
}

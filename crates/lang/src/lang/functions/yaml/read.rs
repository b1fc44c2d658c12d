//! One YAML document as a value.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::events::{Event, Kind, Parser, Style};
use super::scalar;
use crate::lang::functions::limits::MAX_NESTING;
use crate::lang::functions::{FunctionError, FunctionResult};
use crate::value::{Fields, Name, Type, Value};

/// Aliases of aliases double a document with each line, so what they add is limited: one for each
/// value, and one for each 64 bytes of text.
const MAX_ALIASED_VALUES: usize = 1_000_000;
const BYTES_PER_VALUE: usize = 64;
/// The tag that `<<` has without saying so.
const MERGE: &str = "tag:yaml.org,2002:merge";

pub fn document(text: &str) -> FunctionResult {
    let mut reader =
        Reader { text, parser: Parser::new(text), anchors: BTreeMap::new(), aliased: 0 };
    if (reader.next()?.kind, reader.next()?.kind) != (Kind::Stream, Kind::Document) {
        return Err(FunctionError::at(0, "it holds no YAML document"));
    }
    let root = reader.next_node(0)?;
    match (reader.next()?.kind, reader.next()?.kind) {
        (Kind::End, Kind::End) => Ok(root.value),
        _ => Err(reader.fault("only one document is allowed")),
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a>,
    /// The values that are read to their end.
    anchors: BTreeMap<String, Node>,
    aliased: usize,
}

/// A value with its measures, as they are once its aliases are spelled out.
#[derive(Clone)]
struct Node {
    value: Value,
    size: usize,
    height: usize,
}

impl Node {
    const EMPTY: Self = Self { value: Value::NULL, size: 1, height: 0 };

    fn adopt(&mut self, child: Self) -> Value {
        self.size += child.size;
        self.height = self.height.max(child.height + 1);
        child.value
    }
}

impl Reader<'_> {
    fn next(&mut self) -> FunctionResult<Event> {
        self.parser.next().map_err(|problem| {
            // OpenTofu's parser reads `{a:}` and `"\'"`, so `try` must not hide their refusal.
            let is_ours = match &*problem {
                "found unexpected ':'" => true,
                "found unknown escape character" => self.text.contains("\\'"),
                _ => false,
            };
            self.fault(problem).limit_if(is_ours)
        })
    }

    fn next_node(&mut self, depth: usize) -> FunctionResult<Node> {
        let event = self.next()?;
        self.node(event, depth)
    }

    fn node(&mut self, Event { kind, anchor, tag }: Event, depth: usize) -> FunctionResult<Node> {
        self.check_depth(depth)?;
        if let Some(anchor) = &anchor {
            self.anchors.remove(anchor);
        }
        let node = match kind {
            Kind::Alias(anchor) => self.alias(&anchor, depth)?,
            Kind::Scalar(text, style) => {
                let mut value = self.scalar(&text, style, tag.as_deref())?;
                // A block is read as any scalar is, and only then made a string.
                if style == Style::Block && tag.is_none() {
                    value = value.convert(&Type::String)?;
                }
                Node { value, size: 1 + text.len() / BYTES_PER_VALUE, height: 0 }
            }
            Kind::Sequence => {
                self.check_tag(tag.as_deref(), "seq")?;
                self.sequence(depth + 1)?
            }
            Kind::Mapping => {
                self.check_tag(tag.as_deref(), "map")?;
                self.mapping(depth + 1)?
            }
            _ => return Err(self.fault("a value is required")),
        };
        self.anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        Ok(node)
    }

    fn alias(&mut self, anchor: &str, depth: usize) -> FunctionResult<Node> {
        let node = self.anchors.get(anchor).cloned();
        let missing = || self.fault(format!("no finished value has the anchor &{anchor}"));
        let node = node.ok_or_else(missing)?;
        self.check_depth(depth + node.height)?;
        self.aliased += node.size;
        if self.aliased > MAX_ALIASED_VALUES {
            return Err(self
                .fault(format!("aliases add more than the limit of {MAX_ALIASED_VALUES} values"))
                .limit_if(true));
        }
        Ok(node)
    }

    fn sequence(&mut self, depth: usize) -> FunctionResult<Node> {
        let (mut node, mut items) = (Node::EMPTY, Vec::new());
        loop {
            match self.next()? {
                Event { kind: Kind::End, .. } => {
                    return Ok(Node { value: Value::tuple(items), ..node });
                }
                event => items.push(node.adopt(self.node(event, depth)?)),
            }
        }
    }

    /// The last value of a key wins, whether it is written or merged in.
    fn mapping(&mut self, depth: usize) -> FunctionResult<Node> {
        let (mut node, mut fields) = (Node::EMPTY, Fields::new());
        loop {
            let Event { kind, tag, .. } = self.next()?;
            match kind {
                Kind::End => return Ok(Node { value: Value::object(fields), ..node }),
                Kind::Scalar(text, _) if tag.as_ref().map_or(text == "<<", |it| it == MERGE) => {
                    let merged = node.adopt(self.next_node(depth)?);
                    for mapping in merged.items().unwrap_or(std::slice::from_ref(&merged)) {
                        let misfit = || self.fault("`<<` takes a mapping, or a list of mappings");
                        fields.extend(mapping.fields().ok_or_else(misfit)?.clone());
                    }
                }
                Kind::Scalar(text, style) => {
                    let key = self.scalar(&text, style, tag.as_deref())?.convert(&Type::String)?;
                    let key: Name = key.as_str().ok_or_else(|| self.fault("a key is null"))?.into();
                    node.size += key.len() / BYTES_PER_VALUE;
                    fields.insert(key, node.adopt(self.next_node(depth)?));
                }
                _ => return Err(self.fault("a key must be a scalar, written in place")),
            }
        }
    }

    fn scalar(&self, text: &str, style: Style, tag: Option<&str>) -> FunctionResult {
        scalar::resolve(text, self.standard(tag)?, style == Style::Quoted)
            .map_err(|why| self.fault(why))
    }

    /// The short name of a tag that YAML itself defines.
    fn standard<'t>(&self, tag: Option<&'t str>) -> FunctionResult<Option<&'t str>> {
        let Some(tag) = tag else { return Ok(None) };
        let name = tag.strip_prefix("tag:yaml.org,2002:");
        name.map(Some).ok_or_else(|| self.fault(format!("the tag {tag} is not supported")))
    }

    fn check_tag(&self, tag: Option<&str>, fitting: &str) -> FunctionResult<()> {
        match self.standard(tag)?.filter(|name| *name != fitting) {
            Some(name) => Err(self.fault(format!("the tag !!{name} does not fit a !!{fitting}"))),
            None => Ok(()),
        }
    }

    fn check_depth(&self, depth: usize) -> FunctionResult<()> {
        if depth > MAX_NESTING {
            return Err(self
                .fault(format!("it nests deeper than the limit of {MAX_NESTING} levels"))
                .limit_if(true));
        }
        Ok(())
    }

    fn fault(&self, what: impl Display) -> FunctionError {
        FunctionError::at(0, format!("line {}: {what}", self.parser.line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn documents_that_would_exhaust_memory_or_stack_are_refused_by_name() {
        let chain = |count, body: &str| {
            let line =
                |n: usize| format!("a{n}: &a{n} {}\n", body.replace('@', &format!("*a{}", n - 1)));
            format!("a0: &a0 x\n{}", String::from_iter((1..count).map(line)))
        };
        let table = [
            (chain(40, "[@, @]"), "limit of 1000000 values"),
            (chain(300, "[@]"), "limit of 200 levels"),
            ("- ".repeat(10_000), "limit of 200 levels"),
            ("&a [*a]".to_owned(), "finished value"),
        ];
        for (text, expected) in table {
            let message = document(&text).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }
}

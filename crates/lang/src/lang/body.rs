//! Taking a body apart by name, the same way for native and JSON syntax.

use super::ast::{Attribute, Block, Body, Expr, ExprKind, Ident};
use super::{Diagnostic, Diagnostics, Release, Span, nearest};
use crate::value::normalized;

/// Hands out a body's arguments and blocks, and refuses whatever nobody asked for.
pub struct BodyReader<'a> {
    body: Body,
    header: Span,
    asked_arguments: Vec<&'a str>,
    asked_blocks: Vec<&'a str>,
    diagnostics: Diagnostics,
}

impl<'a> BodyReader<'a> {
    /// `header` is where a missing argument is reported.
    pub fn new(mut body: Body, header: Span) -> Self {
        body.attributes.retain(|attribute| !(attribute.from_json && &*attribute.name.name == "//"));
        let diagnostics = Diagnostics::default();
        Self { body, header, asked_arguments: Vec::new(), asked_blocks: Vec::new(), diagnostics }
    }

    pub fn of(block: Block) -> Self {
        let header = block.header();
        Self::new(block.body, header)
    }

    pub fn argument(&mut self, name: &'a str) -> Option<Expr> {
        self.asked_arguments.push(name);
        let mut found: Vec<_> =
            self.body.attributes.extract_if(.., |a| &*a.name.name == name).collect();
        for repeated in found.iter().skip(1) {
            let error = Diagnostic::error(format!("the argument `{name}` is set twice"));
            self.diagnostics.push(error.at(&repeated.name.span));
        }
        found.pop().map(|attribute| attribute.value)
    }

    pub fn required(&mut self, name: &'a str) -> Option<Expr> {
        let found = self.argument(name);
        if found.is_none() {
            let error = Diagnostic::error(format!("the argument `{name}` is required"));
            self.diagnostics.push(error.at(&self.header));
        }
        found
    }

    /// The blocks of one kind, each with exactly these labels.
    pub fn blocks(&mut self, kind: &'a str, labels: &[&str]) -> Vec<Block> {
        self.asked_blocks.push(kind);
        let mut blocks: Vec<_> =
            self.body.blocks.extract_if(.., |block| &*block.kind.name == kind).collect();
        let properties =
            self.body.attributes.extract_if(.., |a| a.from_json && &*a.name.name == kind);
        for Attribute { name, value, .. } in properties {
            let partial = Block {
                span: name.span.clone(),
                kind: name,
                labels: Vec::new(),
                body: Body::default(),
            };
            self.diagnostics.keep(json_blocks(&partial, labels, value, &mut blocks));
        }
        for block in blocks.extract_if(.., |block| block.labels.len() != labels.len()) {
            let wanted = match labels {
                [] => "no labels".to_owned(),
                [one] => format!("one label: its {one}"),
                several => format!("{} labels: its {}", several.len(), several.join(" and ")),
            };
            self.diagnostics.push(
                Diagnostic::error(format!("a `{kind}` block takes {wanted}")).at(&block.header()),
            );
        }
        blocks
    }

    /// A block without labels that may be there once.
    pub fn block(&mut self, kind: &'a str) -> Option<Block> {
        let mut blocks = self.blocks(kind, &[]).into_iter();
        let first = blocks.next();
        let repeated = |block: Block| {
            Diagnostic::error(format!("only one `{kind}` block is allowed here"))
                .at(&block.header())
        };
        self.diagnostics.extend(blocks.map(repeated));
        first
    }

    /// Takes the blocks of a kind that only a newer release has, and refuses them by name.
    pub fn refuse_newer(&mut self, kind: &str, release: Release) {
        let is_kind = |name: &Ident| *name.name == *kind;
        let blocks = self.body.blocks.extract_if(.., |it| is_kind(&it.kind)).map(|it| it.kind);
        let properties =
            self.body.attributes.extract_if(.., |it| it.from_json && is_kind(&it.name));
        for name in blocks.chain(properties.map(|it| it.name)) {
            self.diagnostics
                .push(release.refuse(format_args!("the `{kind}` block")).at(&name.span));
        }
    }

    /// Whether `name` is there as an argument. In JSON, it could also be blocks.
    pub fn has_argument(&self, name: &str) -> bool {
        self.body.attributes.iter().any(|attribute| &*attribute.name.name == name)
    }

    /// Every argument that is left, for bodies whose names are the user's own.
    pub fn remaining_arguments(&mut self) -> Vec<Attribute> {
        std::mem::take(&mut self.body.attributes)
    }

    /// Ends the reading, and gives what is left to someone who knows more names.
    pub fn rest(self, diagnostics: &mut Diagnostics) -> Body {
        diagnostics.extend(self.diagnostics);
        self.body
    }

    /// Ends the reading. What is left is an error.
    pub fn finish(self, diagnostics: &mut Diagnostics) {
        let advice = |name: &str, own: &[&str], other: &[&str], swap: String| match nearest(
            name,
            own.iter().chain(other),
        ) {
            Some(_) if other.contains(&name) => swap,
            Some(near) => format!("did you mean `{near}`?"),
            None => String::new(),
        };
        for Ident { name, span } in self.body.attributes.iter().map(|attribute| &attribute.name) {
            let swap = format!("write it as a block: `{name} {{ … }}`");
            let error =
                Diagnostic::error(format!("no argument named `{name}` is expected here")).at(span);
            diagnostics.push(error.detail(advice(
                name,
                &self.asked_arguments,
                &self.asked_blocks,
                swap,
            )));
        }
        for Ident { name, span } in self.body.blocks.iter().map(|block| &block.kind) {
            let swap = format!("write it as an argument: `{name} = …`");
            let error =
                Diagnostic::error(format!("no block of type `{name}` is expected here")).at(span);
            diagnostics.push(error.detail(advice(
                name,
                &self.asked_blocks,
                &self.asked_arguments,
                swap,
            )));
        }
        diagnostics.extend(self.diagnostics);
    }
}

/// JSON nests one object for each label, and an array at any level repeats it.
fn json_blocks(
    partial: &Block,
    labels: &[&str],
    value: Expr,
    out: &mut Vec<Block>,
) -> Result<(), Diagnostic> {
    match (value.kind, labels.split_first()) {
        (ExprKind::Literal(literal), _) if literal.is_null() => Ok(()),
        (ExprKind::Tuple(items), _) => {
            items.into_iter().try_for_each(|item| json_blocks(partial, labels, item, out))
        }
        (ExprKind::Object(entries), None) => {
            out.push(Block { body: body_of_entries(entries), ..partial.clone() });
            Ok(())
        }
        (ExprKind::Object(entries), Some((_, deeper))) => {
            entries.into_iter().try_for_each(|(key, inner)| {
                let mut longer = partial.clone();
                longer.labels.push(json_name(&key));
                json_blocks(&longer, deeper, inner, out)
            })
        }
        (_, wanted) => {
            let content =
                wanted.map_or("arguments".to_owned(), |(label, _)| format!("{label}s as keys"));
            let summary =
                format!("`{}` needs a JSON object here, with its {content}", partial.kind.name);
            Err(Diagnostic::error(summary).at(&value.span))
        }
    }
}

/// The body that a JSON object's entries stand for.
pub fn body_of_entries(entries: Vec<(Expr, Expr)>) -> Body {
    let attribute = |(key, value)| Attribute { name: json_name(&key), value, from_json: true };
    Body { attributes: entries.into_iter().map(attribute).collect(), blocks: Vec::new() }
}

fn json_name(key: &Expr) -> Ident {
    Ident { name: normalized(key.literal_text().unwrap_or_default()), span: key.span.clone() }
}

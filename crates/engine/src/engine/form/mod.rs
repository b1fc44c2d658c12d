//! A body matched against a schema. Names are checked once, and values made for each instance.

mod evaluate;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::lang::ast::{self, Body, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span, Uses};
use crate::provider::{Attribute, Block, NestedBlock, Nesting};
use crate::value::{Name, ObjectType, Path, Step, Type};

pub struct DecodedBody {
    pub block: Arc<Block>,
    pub span: Span,
    /// Each with the type that its value converts to.
    pub arguments: BTreeMap<Name, (Expr, Type)>,
    pub nested: BTreeMap<Name, Nested>,
}

/// The blocks of one type, in the order written.
pub struct Nested {
    pub schema: NestedBlock,
    /// The old SDK lets a list of objects be written as blocks. Without any, it is null.
    is_attribute: bool,
    pub items: Vec<Item>,
}

pub struct Item {
    /// The label, in a map of blocks.
    key: Option<Expr>,
    pub dynamic: Option<Dynamic>,
    pub form: DecodedBody,
}

pub struct Dynamic {
    pub for_each: Expr,
    pub iterator: Name,
    /// Where the content does not fit the schema. Errors, unless `for_each` is known to be empty.
    misfits: Diagnostics,
    /// References in the content that lead nowhere. Errors only once there is an element.
    broken_references: Diagnostics,
}

impl DecodedBody {
    pub fn new(body: Body, span: &Span, block: &Arc<Block>, diagnostics: &mut Diagnostics) -> Self {
        let mut reader = BodyReader::new(body, span.clone());
        let mut arguments = BTreeMap::new();
        let mut nested = BTreeMap::new();
        let mut block_names: Vec<&Name> = block.blocks.keys().collect();
        for (name, attribute) in &block.attributes {
            if let Some(schema) = as_blocks(attribute).filter(|_| !reader.has_argument(name)) {
                nested
                    .insert(name.clone(), Nested { schema, is_attribute: true, items: Vec::new() });
                block_names.push(name);
            } else if let Some(expr) =
                if attribute.required { reader.required(name) } else { reader.argument(name) }
            {
                arguments.insert(name.clone(), (expr, constraint(attribute)));
            }
        }
        for (name, schema) in &block.blocks {
            nested.insert(
                name.clone(),
                Nested { schema: schema.clone(), is_attribute: false, items: Vec::new() },
            );
        }
        for name in block_names {
            let Some(Nested { schema, items, .. }) = nested.get_mut(name) else { continue };
            let labels: &[&str] = if schema.nesting == Nesting::Map { &["key"] } else { &[] };
            items.extend(
                reader
                    .blocks(name, labels)
                    .into_iter()
                    .map(|written| Item::fixed(written, schema, diagnostics)),
            );
        }
        for written in reader.blocks("dynamic", &["type"]) {
            let Some(name) = written.labels.first().cloned() else { continue };
            match nested.get_mut(&name.name) {
                Some(Nested { schema, items, .. }) => {
                    items.extend(Item::dynamic(written, name.name, schema, diagnostics))
                }
                None => {
                    let error = Diagnostic::error(format!(
                        "no block of type `{}` is expected here",
                        name.name
                    ));
                    diagnostics.push(error.at(&name.span).suggest(&name.name, nested.keys()));
                }
            }
        }
        reader.finish(diagnostics);
        nested
            .values_mut()
            .for_each(|blocks| blocks.items.sort_by_key(|item| item.form.span.range().start));
        Self { block: block.clone(), span: span.clone(), arguments, nested }
    }

    pub fn add_uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.add_all(self.arguments.values().map(|(expr, _)| expr));
        self.nested.values().for_each(|blocks| blocks.add_uses(uses));
    }

    /// For each argument and each type of block.
    pub fn uses_by_name(&self) -> Vec<(&Name, Uses<'_>)> {
        let mut all = Vec::new();
        for name in self.arguments.keys().chain(self.nested.keys()) {
            let mut uses = Uses::default();
            uses.add_all(self.arguments.get(name).map(|(expr, _)| expr));
            self.nested.get(name).into_iter().for_each(|blocks| blocks.add_uses(&mut uses));
            all.push((name, uses));
        }
        all
    }

    pub fn uses(&self) -> Uses<'_> {
        let mut uses = Uses::default();
        self.add_uses(&mut uses);
        uses
    }

    /// Keeps an error that lies in the content of a `dynamic` block until that block is evaluated.
    /// Gives back any other.
    pub fn defer(&mut self, error: Diagnostic) -> Option<Diagnostic> {
        let Some(span) = error.span.clone() else { return Some(error) };
        let mut items = self.nested.values_mut().flat_map(|blocks| &mut blocks.items);
        let Some(item) = items.find(|item| item.has_content_at(&span)) else { return Some(error) };
        let error = item.form.defer(error)?;
        let Some(dynamic) = &mut item.dynamic else { return Some(error) };
        dynamic.broken_references.push(error);
        None
    }

    /// The source that is nearest to the value at `path`.
    pub fn locate(&self, path: &Path) -> &Span {
        self.locate_steps(path.steps())
    }

    fn locate_steps(&self, steps: &[Step]) -> &Span {
        let Some((name, rest)) =
            steps.split_first().and_then(|(first, rest)| Some((first.name()?, rest)))
        else {
            return &self.span;
        };
        if let Some((expr, _)) = self.arguments.get(name) {
            return &expr.span;
        }
        let items = self.nested.get(name).map(|blocks| blocks.items.as_slice()).unwrap_or_default();
        let (item, rest) = match rest {
            [Step::Index(position), rest @ ..] => (items.get(*position).or(items.last()), rest),
            _ => (items.first(), rest),
        };
        item.map_or(&self.span, |item| item.form.locate_steps(rest))
    }
}

impl Nested {
    fn add_uses<'a>(&'a self, uses: &mut Uses<'a>) {
        for item in &self.items {
            uses.add_all(item.dynamic.iter().map(|dynamic| &dynamic.for_each));
            uses.binding(item.dynamic.iter().map(|dynamic| &dynamic.iterator), |inner| {
                inner.add_all(&item.key);
                item.form.add_uses(inner);
            });
        }
    }
}

impl Item {
    /// Whether `span` is in one of its expressions other than its own `for_each`.
    fn has_content_at(&self, span: &Span) -> bool {
        let inner = || self.form.nested.values().flat_map(|blocks| &blocks.items);
        let arguments = self.form.arguments.values().map(|(expr, _)| expr);
        let collections = inner().filter_map(|item| Some(&item.dynamic.as_ref()?.for_each));
        self.key.iter().chain(arguments).chain(collections).any(|expr| expr.span.contains(span))
            || inner().any(|item| item.has_content_at(span))
    }

    fn fixed(written: ast::Block, schema: &NestedBlock, diagnostics: &mut Diagnostics) -> Self {
        let header = written.header();
        let literal = |label: &ast::Ident| Expr {
            kind: ast::ExprKind::Literal((*label.name).into()),
            span: label.span.clone(),
        };
        let key = written.labels.first().map(literal);
        Self {
            key,
            dynamic: None,
            form: DecodedBody::new(written.body, &header, &schema.block, diagnostics),
        }
    }

    fn dynamic(
        written: ast::Block,
        kind: Name,
        schema: &NestedBlock,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let header = written.header();
        let mut reader = BodyReader::of(written);
        let (for_each, content) = (reader.required("for_each"), reader.block("content"));
        let iterator = match reader.argument("iterator") {
            Some(expr) => diagnostics
                .keep(expr.keyword().ok_or_else(|| expr.error("the iterator is a bare name"))),
            None => Some(kind),
        };
        let labels = (schema.nesting == Nesting::Map).then(|| reader.required("labels")).flatten();
        let key = labels.and_then(|labels| match labels.written_list() {
            Ok([only]) => Some(only.clone()),
            _ => diagnostics.keep(Err(labels.error("a list of one label is required"))),
        });
        reader.finish(diagnostics);
        let content =
            diagnostics
                .keep(content.ok_or_else(|| {
                    Diagnostic::error("a `content` block is required").at(&header)
                }))?;
        let mut misfits = Diagnostics::default();
        let form = DecodedBody::new(content.body, &header, &schema.block, &mut misfits);
        let (for_each, iterator) = for_each.zip(iterator)?;
        let broken_references = Diagnostics::default();
        let dynamic = Some(Dynamic { for_each, iterator, misfits, broken_references });
        Some(Self { key, dynamic, form })
    }
}

/// The attribute's type, with the attributes of nested objects optional unless they are required.
fn constraint(attribute: &Attribute) -> Type {
    let Some(NestedBlock { nesting, block, .. }) = &attribute.nested else {
        return attribute.ty.clone();
    };
    let attributes =
        block.attributes.iter().map(|(name, inner)| (name.clone(), constraint(inner))).collect();
    let optional = block
        .attributes
        .iter()
        .filter(|(_, inner)| !inner.required)
        .map(|(name, _)| name.clone())
        .collect();
    nesting.wrap(Type::Object(Arc::new(ObjectType { attributes, optional })))
}

pub fn as_blocks(attribute: &Attribute) -> Option<NestedBlock> {
    let (nesting, element) = match (&attribute.ty, &attribute.nested) {
        (Type::List(element), None) => (Nesting::List, element),
        (Type::Set(element), None) => (Nesting::Set, element),
        _ => return None,
    };
    let Type::Object(object) = &**element else { return None };
    let block = Block::of(
        object.attributes.iter().map(|(name, ty)| (&**name, Attribute::optional(ty.clone()))),
    );
    Some(NestedBlock {
        nesting,
        block: Arc::new(block),
        min_items: attribute.required.into(),
        max_items: 0,
    })
}

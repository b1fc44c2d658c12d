//! What a provider says its configuration and its resources look like.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use crate::module::addr::Mode;
use crate::value::{Fields, Name, Path, Step, Type, Value};

#[derive(Debug, Default)]
pub struct ProviderSchema {
    /// Of the `provider` block.
    pub config: Arc<Block>,
    /// Of a `provider_meta` block, if the provider takes one.
    pub meta: Option<Arc<Block>>,
    pub functions: BTreeMap<Name, Arc<Signature>>,
    /// The encoded configuration of each type that can be listed.
    pub(super) lists: BTreeMap<Name, Vec<u8>>,
    types: BTreeMap<Mode, BTreeMap<Name, LazyType>>,
}

/// A large provider has thousands of types, of which a configuration uses a few.
#[derive(Debug)]
struct LazyType {
    encoded: Vec<u8>,
    decode: Decoder,
    decoded: OnceLock<Option<Arc<ResourceType>>>,
}

pub type Decoder = fn(Mode, &str, &[u8]) -> Option<ResourceType>;

#[derive(Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    pub variadic: Option<Parameter>,
    pub returns: Type,
}

#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    pub ty: Type,
    pub allows_null: bool,
    pub allows_unknown: bool,
}

#[derive(Clone, Debug)]
pub struct ResourceType {
    pub mode: Mode,
    pub name: Name,
    pub version: u64,
    pub block: Arc<Block>,
    /// The `provider_meta` of the module that uses the type. A schema's own types have none.
    pub meta: Option<Value>,
}

#[derive(Debug)]
pub struct Block {
    pub attributes: BTreeMap<Name, Attribute>,
    pub blocks: BTreeMap<Name, NestedBlock>,
    /// The type of the objects that it describes.
    pub ty: Type,
    /// The provider's advice, which may be empty.
    pub deprecated: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Attribute {
    /// With `nested`, the type that follows from it.
    pub ty: Type,
    /// Set when the attribute holds objects whose own attributes have flags.
    pub nested: Option<NestedBlock>,
    pub required: bool,
    pub optional: bool,
    pub computed: bool,
    pub sensitive: bool,
    pub write_only: bool,
    /// The provider's advice, which may be empty.
    pub deprecated: Option<String>,
}

#[derive(Clone, Debug)]
pub struct NestedBlock {
    pub nesting: Nesting,
    pub block: Arc<Block>,
    pub min_items: usize,
    /// Zero for no limit.
    pub max_items: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    Single,
    /// As `Single`, but an absent block is an object of nulls.
    Group,
    List,
    Set,
    Map,
}

impl ProviderSchema {
    pub fn new(config: Block, types: impl IntoIterator<Item = ResourceType>) -> Self {
        let mut schema = Self { config: Arc::new(config), ..Self::default() };
        for kind in types {
            let (mode, name) = (kind.mode, kind.name.clone());
            let decoded = Some(Arc::new(kind)).into();
            let ready = LazyType { encoded: Vec::new(), decode: |_, _, _| None, decoded };
            schema.types.entry(mode).or_default().insert(name, ready);
        }
        schema
    }

    /// Adds a type that is decoded when it is first used.
    pub fn add_encoded(&mut self, mode: Mode, name: Name, encoded: Vec<u8>, decode: Decoder) {
        let lazy = LazyType { encoded, decode, decoded: OnceLock::new() };
        self.types.entry(mode).or_default().insert(name, lazy);
    }

    pub fn resource_type(&self, mode: Mode, name: &str) -> Option<Arc<ResourceType>> {
        let LazyType { encoded, decode, decoded } = self.types.get(&mode)?.get(name)?;
        decoded.get_or_init(|| decode(mode, name, encoded).map(Arc::new)).clone()
    }

    pub fn can_list(&self, name: &str) -> bool {
        self.lists.contains_key(name)
    }

    pub fn type_names(&self, mode: Mode) -> impl Iterator<Item = &Name> {
        self.types.get(&mode).into_iter().flat_map(BTreeMap::keys)
    }
}

impl ResourceType {
    /// Credentials, and another state's secrets, come through these attributes without marks.
    pub fn unmarked_secrets(&self) -> Vec<Path> {
        match &*self.name {
            "terraform_remote_state" => ["config", "outputs"].map(Path::attr).into(),
            _ => Vec::new(),
        }
    }

    pub fn new(mode: Mode, name: &str, version: u64, block: impl Into<Arc<Block>>) -> Self {
        Self { mode, name: name.into(), version, block: block.into(), meta: None }
    }
}

impl Default for Block {
    fn default() -> Self {
        Self::new(BTreeMap::new(), BTreeMap::new())
    }
}

impl Block {
    pub fn new(attributes: BTreeMap<Name, Attribute>, blocks: BTreeMap<Name, NestedBlock>) -> Self {
        let plain = attributes.iter().map(|(name, attribute)| (name.clone(), attribute.ty.clone()));
        let nested = blocks.iter().map(|(name, nested)| (name.clone(), nested.block_type()));
        Self { ty: Type::object(plain.chain(nested)), attributes, blocks, deprecated: None }
    }

    /// A block of arguments alone.
    pub fn of<'a>(attributes: impl IntoIterator<Item = (&'a str, Attribute)>) -> Self {
        Self::new(
            attributes.into_iter().map(|(name, attribute)| (name.into(), attribute)).collect(),
            BTreeMap::new(),
        )
    }

    /// The value of a block with nothing written in it.
    pub fn empty_value(&self) -> Value {
        let plain = self
            .attributes
            .iter()
            .map(|(name, attribute)| (name.clone(), Value::null(attribute.ty.clone())));
        Value::object(
            plain.chain(
                self.blocks.iter().map(|(name, nested)| (name.clone(), nested.empty_value())),
            ),
        )
    }

    /// The paths in `value` to each attribute that passes `test`, whether it is null or not.
    /// Unknown and null objects have none.
    pub fn paths_where(&self, value: &Value, test: &impl Fn(&Attribute) -> bool) -> Vec<Path> {
        let mut found = Vec::new();
        self.find_paths(value, &Path::default(), test, &mut found);
        found.sort();
        found
    }

    fn find_paths(
        &self,
        value: &Value,
        path: &Path,
        test: &impl Fn(&Attribute) -> bool,
        found: &mut Vec<Path>,
    ) {
        let Some(fields) = value.fields() else { return };
        let here = |name: &Name| path.join(Step::Attr(name.clone()));
        let passing =
            self.attributes.iter().filter(|(name, it)| test(it) && fields.contains_key(*name));
        found.extend(passing.map(|(name, _)| here(name)));
        let nested = (self.attributes.iter())
            .filter_map(|(name, it)| Some((name, it.nested.as_ref().filter(|_| !test(it))?)));
        for (name, nested @ NestedBlock { block, .. }) in nested.chain(&self.blocks) {
            let Some(field) = fields.get(name) else { continue };
            if nested.holds_one() {
                block.find_paths(field, &here(name), test, found);
                continue;
            }
            for (step, element) in field.steps() {
                block.find_paths(element, &here(name).join(step), test, found);
            }
        }
    }

    /// `value` with the marks that the schema calls for.
    pub fn mark_sensitive(&self, value: &Value) -> Value {
        value.with_sensitive_paths(&self.paths_where(value, &|attribute| attribute.sensitive))
    }
}

impl Attribute {
    pub fn optional(ty: Type) -> Self {
        Self {
            ty,
            nested: None,
            required: false,
            optional: true,
            computed: false,
            sensitive: false,
            write_only: false,
            deprecated: None,
        }
    }

    pub fn required(ty: Type) -> Self {
        Self { required: true, optional: false, ..Self::optional(ty) }
    }

    pub fn computed(ty: Type) -> Self {
        Self { computed: true, optional: false, ..Self::optional(ty) }
    }
}

impl NestedBlock {
    /// Whether its value is one object, and not a collection of them.
    pub fn holds_one(&self) -> bool {
        matches!(self.nesting, Nesting::Single | Nesting::Group)
    }

    /// The type as a nested attribute.
    pub fn ty(&self) -> Type {
        self.nesting.wrap(self.block.ty.clone())
    }

    /// The type as a block. Blocks with a dynamic attribute can differ in type, so a list of them
    /// is a tuple, and a map of them an object.
    pub fn block_type(&self) -> Type {
        match self.nesting {
            Nesting::List | Nesting::Map if self.block.ty.has_dynamic() => Type::Dynamic,
            _ => self.ty(),
        }
    }

    /// The value when no such block is written.
    pub fn empty_value(&self) -> Value {
        let element = self.block.ty.clone();
        match self.nesting {
            Nesting::Single => Value::null(element),
            Nesting::Group => self.block.empty_value(),
            Nesting::List if element.has_dynamic() => Value::tuple([]),
            Nesting::Map if element.has_dynamic() => Value::object(Fields::new()),
            Nesting::List => Value::list(element, []),
            Nesting::Set => Value::set(element, []),
            Nesting::Map => Value::map(element, Fields::new()),
        }
    }
}

impl Nesting {
    pub fn wrap(self, element: Type) -> Type {
        match self {
            Self::Single | Self::Group => element,
            Self::List => Type::list(element),
            Self::Set => Type::set(element),
            Self::Map => Type::map(element),
        }
    }
}

//! Seeded random values come back from each codec as they went in.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::sync::Arc;

use fastrand::Rng;

use crate::module::addr::{
    InstanceAddr, InstanceKey, Mode, ModuleInstance, ObjectAddr, ProviderAddr, ProviderInstance,
    Resource,
};
use crate::state::{Attributes, Edit, Journal, Object, Output, State, StateFile};
use crate::value::{Bound, Name, Number, Refinement, Step, Type, Value, json, msgpack, normalized};

const SEEDS: u64 = 500;
const PIECES: [&str; 16] = [
    "a",
    "Z9",
    " ",
    "\"",
    "\\",
    "\n",
    "\0",
    "\u{7f}",
    "${",
    "%{",
    "$",
    ".[0]",
    "é",
    "日本",
    "👩‍👧",
    "\u{2028}",
];

struct Random(Rng);

fn seeds(count: u64) -> impl Iterator<Item = Random> {
    (0..count).map(|seed| Random(Rng::with_seed(seed)))
}

impl Random {
    fn few<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.u8(..4)).map(|_| make(self)).collect()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.0.bool().then(|| make(self))
    }

    fn text(&mut self) -> Name {
        let pieces = self.few(|random| random.0.choice(PIECES).unwrap()).concat();
        // MessagePack has a form for each range of lengths.
        normalized(&pieces.repeat(self.0.choice([1, 1, 1, 1, 1, 11, 90]).unwrap()))
    }

    fn name(&mut self) -> Name {
        self.0.choice(["a", "web-1", "_x", "größe", "module", "data"]).unwrap().into()
    }

    /// In the form in which numbers are printed.
    fn numeral(&mut self) -> String {
        let mut digits =
            |most| -> String { (0..self.0.usize(..=most)).map(|_| self.0.digit(10)).collect() };
        let (whole, fraction) = (digits(30), digits(40));
        let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty());
        let fraction = format!(".{fraction}");
        let fraction = if self.0.bool() { fraction.trim_end_matches('0') } else { "" };
        let text = format!("{}{}", whole.unwrap_or("0"), fraction.trim_end_matches('.'));
        if text != "0" && self.0.bool() { format!("-{text}") } else { text }
    }

    fn number(&mut self) -> Number {
        match self.0.bool() {
            true => (self.0.i64(..) >> self.0.u8(..64)).into(),
            false => Number::parse(&self.numeral()).unwrap(),
        }
    }

    fn ty(&mut self, depth: u8) -> Type {
        match self.0.u8(..if depth == 0 { 3 } else { 9 }) {
            0 => Type::Bool,
            1 => Type::Number,
            2 => Type::String,
            3 => Type::list(self.ty(depth - 1)),
            4 => Type::set(self.ty(depth - 1)),
            5 => Type::map(self.ty(depth - 1)),
            6 => Type::tuple(self.few(|random| random.ty(depth - 1))),
            _ => Type::object(self.few(|random| (random.text(), random.ty(depth - 1)))),
        }
    }

    /// A constraint that `value` meets, with some parts left open.
    fn constraint(&mut self, value: &Value) -> Type {
        match (value.ty(), value.fields()) {
            _ if self.0.u8(..4) == 0 => Type::Dynamic,
            (Type::Object(_), Some(fields)) => Type::object(
                fields.iter().map(|(name, field)| (name.clone(), self.constraint(field))),
            ),
            (ty, _) => ty,
        }
    }

    fn value(&mut self, ty: &Type, unknowns: bool) -> Value {
        match (self.0.u8(..10), ty) {
            (0, _) => Value::null(ty.clone()),
            (1, _) if unknowns => Value::refined(ty.clone(), self.refinement(ty)),
            (_, Type::Bool) => self.0.bool().into(),
            (_, Type::Number) => self.number().into(),
            (_, Type::String | Type::Dynamic) => Value::from(&*self.text()),
            (_, Type::List(of) | Type::Set(of)) => {
                Value::collect(ty, self.few(|random| random.value(of, unknowns))).unwrap()
            }
            (_, Type::Map(of)) => Value::map(
                Type::clone(of),
                self.few(|random| (random.text(), random.value(of, unknowns))),
            ),
            (_, Type::Tuple(types)) => {
                Value::tuple(types.iter().map(|ty| self.value(ty, unknowns)))
            }
            (_, Type::Object(object)) => Value::object(
                object.attributes.iter().map(|(name, ty)| (name.clone(), self.value(ty, unknowns))),
            ),
        }
    }

    fn refinement(&mut self, ty: &Type) -> Refinement {
        let plain = Refinement { not_null: self.0.bool(), ..Refinement::default() };
        match ty {
            Type::String => Refinement { prefix: "id-".repeat(self.0.usize(..3)), ..plain },
            Type::Number => {
                let mut bound = |range| {
                    self.maybe(|r| Bound { value: r.0.i64(range).into(), inclusive: r.0.bool() })
                };
                Refinement { min: bound(-300..0), max: bound(0..70_000), ..plain }
            }
            Type::List(_) | Type::Set(_) | Type::Map(_) => {
                plain.with_length(self.0.usize(..3), self.maybe(|random| random.0.usize(2..300)))
            }
            _ => plain,
        }
    }

    fn key(&mut self) -> Option<InstanceKey> {
        self.maybe(|random| match random.0.bool() {
            true => InstanceKey::Index(random.0.usize(..100_000)),
            false => InstanceKey::Name(random.text()),
        })
    }

    fn instance(&mut self) -> InstanceAddr {
        let mode = self.0.choice([Mode::Managed, Mode::Data]).unwrap();
        InstanceAddr {
            module: ModuleInstance(self.few(|random| (random.name(), random.key())).into()),
            resource: Resource { mode, kind: "local_file".into(), name: self.name() },
            key: self.key(),
        }
    }

    fn object_addr(&mut self) -> ObjectAddr {
        let deposed = self.maybe(|random| format!("{:08x}", random.0.u32(..)).into());
        ObjectAddr { instance: self.instance(), deposed }
    }

    fn provider(&mut self) -> ProviderInstance {
        let alias = self.maybe(Self::name);
        let key = alias.as_ref().and_then(|_| self.maybe(|r| InstanceKey::Name(r.text())));
        let source = "example.com/acme/local".parse().unwrap();
        let module = self.instance().module.path();
        ProviderInstance { block: ProviderAddr { module, source, alias }, key }
    }

    fn step(&mut self) -> Step {
        match self.0.u8(..3) {
            0 => Step::Attr(self.name()),
            1 => Step::Key(self.text()),
            _ => Step::Index(self.0.usize(..9)),
        }
    }

    fn object(&mut self) -> Object {
        let ty = Type::object([("id", self.ty(2))]);
        let value = Value::object([("id", self.value(ty.attribute("id").unwrap(), false))]);
        Object {
            provider: self.provider(),
            schema_version: self.0.u64(..5),
            attributes: Attributes::Json(json::encode(&value, &ty).unwrap().to_string()),
            sensitive: self.few(|random| random.few(Self::step).into_iter().collect()),
            hidden: Vec::new(),
            also_hidden: Vec::new(),
            import_secrets: Vec::new(),
            applied: None,
            private: self.maybe(|_| "bnVsbA==".to_owned()).unwrap_or_default(),
            dependencies: self.few(|random| random.instance().block()).into(),
            create_before_destroy: self.0.bool(),
            tainted: self.0.bool(),
            other: self.maybe(|r| ("novelty".to_owned(), (*r.text()).into())).into_iter().collect(),
        }
    }
}

#[test]
fn message_pack_keeps_values_types_and_refinements() {
    for mut random in seeds(SEEDS) {
        let ty = random.ty(3);
        let value = random.value(&ty, true);
        let constraint = random.constraint(&value);
        let bytes = msgpack::encode(&value, &constraint).unwrap();
        assert_eq!(msgpack::decode(&bytes, &constraint), Ok(value), "as {constraint}");
    }
}

#[test]
fn json_keeps_values_and_types() {
    for mut random in seeds(SEEDS) {
        let ty = random.ty(3);
        let value = random.value(&ty, false);
        let constraint = random.constraint(&value);
        let text = json::encode(&value, &constraint).unwrap().to_string();
        assert_eq!(json::decode(&text.parse().unwrap(), &constraint), Ok(value), "as {constraint}");
    }
}

#[test]
fn type_json_keeps_types() {
    for mut random in seeds(SEEDS) {
        let ty = random.ty(4);
        let value = random.value(&ty, false);
        let ty = random.constraint(&value);
        assert_eq!(Type::from_json_bytes(ty.to_json().to_string().as_bytes()).unwrap(), ty);
    }
}

#[test]
fn number_text_keeps_every_digit() {
    for mut random in seeds(SEEDS) {
        let text = random.numeral();
        assert_eq!(Number::parse(&text).unwrap().to_string(), text);
        let double = (random.0.f64() - 0.5) * 2f64.powi(random.0.i32(-900..900));
        assert_eq!(Number::from_f64(double).unwrap().to_string().parse(), Ok(double));
    }
}

#[test]
fn addresses_are_read_as_they_are_printed() {
    fn check<A: Display + Debug + PartialEq + FromStr<Err: Debug>>(address: A) {
        assert_eq!(address.to_string().parse::<A>().unwrap(), address);
    }
    for mut random in seeds(SEEDS) {
        check(random.instance().module);
        check(random.instance().block());
        check(random.instance());
        check(random.object_addr());
        check(random.provider());
    }
}

#[tokio::test]
async fn a_state_file_keeps_objects_and_outputs() {
    for (seed, mut random) in seeds(SEEDS / 10).enumerate() {
        let mut edits = Vec::new();
        for _ in 0..5 {
            edits.push(Edit::Put(random.object_addr(), Arc::new(random.object())));
            let ty = random.ty(3);
            let output = Output { value: random.value(&ty, false), sensitive: random.0.bool() };
            edits.push(Edit::SetOutput(random.name(), output));
        }
        let mut expected = State::default();
        edits.iter().cloned().for_each(|edit| expected.edit(edit));

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("terraform.tfstate");
        let file = StateFile::open(&path).unwrap();
        file.commit(edits).await.unwrap();
        file.close().await.unwrap();
        let state = StateFile::open(&path).unwrap().state().await;
        assert_eq!(state.objects, expected.objects, "seed {seed}");
        assert_eq!(state.outputs, expected.outputs, "seed {seed}");
    }
}

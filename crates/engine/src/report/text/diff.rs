//! Two values compared into a tree that is ready to print. No secret gets into that tree.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::pair::{Pair, Sign};
use crate::lang::quoted;
use crate::report::secrets::is_secret;
use crate::value::{Data, Path, Step, Value, json};

pub const UNKNOWN: &str = "(known after apply)";

pub struct Diff {
    pub sign: Sign,
    pub shape: Shape,
    pub forces_replacement: bool,
}

pub enum Shape {
    Word(String),
    /// With a remark if it became a secret, or stopped being one.
    Secret(Option<&'static str>),
    /// `old -> new`
    Transition(Box<Shape>, Box<Shape>),
    Heredoc(Vec<(Sign, String)>),
    /// A string that holds JSON.
    Encoded(Box<Diff>),
    Object(Vec<(String, Diff)>),
    Map(Vec<(String, Diff)>),
    List(Vec<Diff>),
    Set(Vec<Diff>),
}

/// Where in an object the comparison is.
#[derive(Clone, Default)]
pub struct Place<'a> {
    pub path: Path,
    pub replace_paths: &'a [Path],
    /// Set inside attributes that have a schema of their own, where null means "not set".
    pub skip_nulls: bool,
}

impl Place<'_> {
    pub fn join(&self, step: Step) -> Self {
        Self { path: self.path.join(step), ..*self }
    }

    /// Whether this place is the cause of a replacement, or the nearest to it that is printed.
    pub fn forces_replacement(&self, shown_further_in: bool) -> bool {
        let mut causes = self.replace_paths.iter().filter(|path| path.starts_with(&self.path));
        causes.any(|path| self.path.starts_with(path) || !shown_further_in)
    }
}

impl Diff {
    pub fn of(pair: Pair<'_>, place: &Place<'_>) -> Self {
        let shape = shape(pair, place);
        let forces_replacement = place.forces_replacement(shape.holds_cause());
        Self { sign: pair.sign(), shape, forces_replacement }
    }

    pub fn holds_cause(&self) -> bool {
        self.forces_replacement || self.shape.holds_cause()
    }

    pub fn matters(&self) -> bool {
        self.sign != Sign::Same || self.holds_cause()
    }
}

impl Shape {
    fn holds_cause(&self) -> bool {
        match self {
            Self::Object(entries) | Self::Map(entries) => {
                entries.iter().any(|(_, diff)| diff.holds_cause())
            }
            Self::List(items) | Self::Set(items) => items.iter().any(Diff::holds_cause),
            _ => false,
        }
    }
}

fn shape(pair: Pair<'_>, place: &Place<'_>) -> Shape {
    let all = |test: fn(&Value) -> bool| pair.sides().all(test);
    let any = |test: fn(&Data) -> bool| pair.sides().map(Value::data).any(test);
    if pair.sides().any(is_secret) {
        Shape::Secret(match (pair.before.map(is_secret), pair.after.map(is_secret)) {
            (Some(false), Some(true)) => Some("sensitive from now on"),
            (Some(true), Some(false)) => Some("no longer sensitive after this"),
            _ => None,
        })
    } else if all(|value| value.fields().is_some()) {
        let is_map = any(|data| matches!(data, Data::Map(_)));
        let entries = pair.by_step().into_iter().filter_map(|(step, pair)| {
            let pair = if place.skip_nulls && !is_map { pair.without_nulls() } else { pair };
            let name = step.name().filter(|_| !pair.is_absent())?;
            let key = if is_map { quoted(name) } else { attribute_name(name) };
            Some((key, Diff::of(pair, &place.join(step))))
        });
        if is_map { Shape::Map(entries.collect()) } else { Shape::Object(entries.collect()) }
    } else if all(|value| value.items().is_some()) {
        let compare = |pairs: Vec<(Step, Pair<'_>)>| {
            pairs.into_iter().map(|(step, pair)| Diff::of(pair, &place.join(step))).collect()
        };
        if !all(|value| value.deep_marks().is_empty()) {
            // By position, so that a secret also hides the element whose place it takes.
            Shape::List(compare(pair.by_step()))
        } else if all(|value| matches!(value.data(), Data::Set(_))) {
            Shape::Set(compare(pair.by_content()))
        } else {
            Shape::List(compare(pair.by_alignment()))
        }
    } else {
        encoded(pair).or_else(|| heredoc(pair)).unwrap_or_else(|| word_or_transition(pair, place))
    }
}

fn word_or_transition(pair: Pair<'_>, place: &Place<'_>) -> Shape {
    if pair.sign() == Sign::Change {
        let place = Place { skip_nulls: place.skip_nulls, ..Place::default() };
        let sides = [Pair { after: None, ..pair }, Pair { before: None, ..pair }];
        let both_text = pair.sides().all(|value| value.as_str().is_some());
        let [old, new] =
            sides.map(|side| Box::new(if both_text { word(side) } else { shape(side, &place) }));
        return Shape::Transition(old, new);
    }
    word(pair)
}

fn word(pair: Pair<'_>) -> Shape {
    Shape::Word(match pair.sides().next().map(Value::data) {
        Some(Data::Bool(truth)) => truth.to_string(),
        Some(Data::Number(number)) => number.to_string(),
        Some(Data::String(text)) => quoted(text),
        Some(Data::Unknown(..)) => UNKNOWN.to_owned(),
        _ => "null".to_owned(),
    })
}

fn encoded(pair: Pair<'_>) -> Option<Shape> {
    let decode = |side: Option<&Value>| {
        let Some(value) = side else { return Some(None) };
        let text = value.as_str().filter(|text| text.starts_with(['{', '[']))?;
        json::infer(&serde_json::from_str(text).ok()?).ok().map(Some)
    };
    let (before, after) = (decode(pair.before)?, decode(pair.after)?);
    let inner =
        Diff::of(Pair { before: before.as_ref(), after: after.as_ref() }, &Place::default());
    // A change of spacing alone shows only in the text.
    (inner.sign == pair.sign()).then(|| Shape::Encoded(Box::new(inner)))
}

fn heredoc(pair: Pair<'_>) -> Option<Shape> {
    let texts = pair.sides().map(Value::as_str).collect::<Option<Vec<_>>>()?;
    if !texts.iter().any(|text| text.contains('\n')) {
        return None;
    }
    // A final line break that only one side has must show as a difference.
    let ending = if texts.iter().all(|text| text.ends_with('\n')) { "\n" } else { "" };
    let lines = |text: Option<&&'_ str>| -> Vec<String> {
        let text = text.and_then(|text| text.strip_suffix(ending)).unwrap_or_default();
        text.split('\n').map(str::to_owned).collect()
    };
    let (old, new) = (lines(texts.first()), lines(texts.last()));
    let mut marked = Vec::new();
    for run in capture_diff_slices(Algorithm::Myers, &old, &new) {
        let (tag, removed, added) = run.as_tag_tuple();
        let signed = |sign| move |line: &String| (sign, line.clone());
        if tag == DiffTag::Equal {
            marked.extend(old[removed].iter().map(signed(Sign::Same)));
        } else {
            marked.extend(old[removed].iter().map(signed(Sign::Remove)));
            marked.extend(new[added].iter().map(signed(Sign::Add)));
        }
    }
    Some(Shape::Heredoc(marked))
}

/// Bare if it could be written so.
pub fn attribute_name(name: &str) -> String {
    let bare = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
    if bare { name.to_owned() } else { quoted(name) }
}

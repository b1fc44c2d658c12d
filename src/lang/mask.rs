//! The secrets that a run has seen, to be recognised where no mark says so: in text that another
//! program wrote, and in copies. `docs/security.md` states the rules.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::Value as Json;

use super::{Diagnostic, Diagnostics, Source, Span};
use crate::value::{Data, Value};

/// What stands in the place of a secret.
pub const HIDDEN: &str = "(sensitive value)";
/// Anything shorter, such as a brace, is found everywhere, and hiding it would show what it is.
const SHORTEST: usize = 4;
/// Anything shorter counts only as a word of its own.
const SHORTEST_IN_A_WORD: usize = 8;

#[derive(Default)]
pub struct Mask(Mutex<Known>);

#[derive(Default)]
struct Known {
    texts: BTreeMap<Arc<str>, Form>,
    /// Made when it is first needed after a change.
    finder: Option<Arc<Finder>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Whole,
    /// A line or an encoding. A line of a secret template is also in templates that are no secret.
    Derived,
}

struct Finder {
    /// `None` if the secrets are too many for it. Then everything counts as one.
    automaton: Option<AhoCorasick>,
    forms: Vec<Form>,
}

impl Mask {
    pub fn add(&self, secret: &str) {
        let (whole, mut known) = (secret.trim(), self.0.lock());
        if whole.len() < SHORTEST || known.texts.get(whole) == Some(&Form::Whole) {
            return;
        }
        let quoted = Json::from(secret).to_string();
        let escaped = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let in_url: String = url::form_urlencoded::byte_serialize(whole.as_bytes()).collect();
        let in_base64 = BASE64_STANDARD_NO_PAD.encode(secret);
        let encodings = [in_url.as_str(), &in_base64].into_iter().filter(|_| !whole.contains('\n'));
        let forms = secret.lines().map(str::trim).chain(escaped).chain(encodings);
        for form in forms.filter(|form| form.len() >= SHORTEST) {
            known.texts.entry(form.into()).or_insert(Form::Derived);
        }
        known.texts.insert(whole.into(), Form::Whole);
        known.finder = None;
    }

    /// Adds each string and number in it.
    pub fn add_all(&self, value: &Value) {
        match value.data() {
            Data::String(text) => self.add(text),
            Data::Number(number) => self.add(&number.to_string()),
            _ => value.children().for_each(|child| self.add_all(child)),
        }
    }

    /// Adds the parts of it that are sensitive or ephemeral.
    pub fn add_marked(&self, value: &Value) {
        if !value.marks().is_empty() {
            self.add_all(value);
        } else if !value.deep_marks().is_empty() {
            value.children().for_each(|child| self.add_marked(child));
        }
    }

    /// Adds all that `other` knows.
    pub fn absorb(&self, other: &Self) {
        let texts = other.0.lock().texts.clone();
        let mut known = self.0.lock();
        for (text, form) in texts {
            if form == Form::Whole || !known.texts.contains_key(&text) {
                known.texts.insert(text, form);
            }
        }
        known.finder = None;
    }

    /// Adds those secrets of `other` that are somewhere in `value`.
    pub fn add_found(&self, other: &Self, value: &Value) {
        let search = |text: &str| {
            let whole = other.find(text).into_iter().filter(|(_, form)| *form == Form::Whole);
            whole.for_each(|(range, _)| self.add(&text[range]));
        };
        match value.data() {
            Data::String(text) => search(text),
            Data::Number(number) => search(&number.to_string()),
            Data::Map(fields) | Data::Object(fields) => fields.keys().for_each(|key| search(key)),
            _ => {}
        }
        value.children().for_each(|child| self.add_found(other, child));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().texts.is_empty()
    }

    /// Whether a whole secret is in `text`.
    pub fn is_in(&self, text: &str) -> bool {
        self.find(text).iter().any(|(_, form)| *form == Form::Whole)
    }

    /// Whether `value` has a string or a number that is exactly a secret.
    pub fn knows_part_of(&self, value: &Value) -> bool {
        match value.data() {
            Data::String(text) => self.knows(text),
            Data::Number(number) => self.knows(&number.to_string()),
            _ => value.children().any(|child| self.knows_part_of(child)),
        }
    }

    fn knows(&self, text: &str) -> bool {
        self.0.lock().texts.get(text.trim()) == Some(&Form::Whole)
    }

    /// Secrets that overlap are hidden as one.
    pub fn hide(&self, text: &str) -> String {
        let mut found = self.find(text);
        found.sort_by_key(|(range, _)| range.start);
        let (mut shown, mut done) = (String::new(), 0);
        for (Range { start, end }, _) in found {
            if start >= done {
                shown.extend([&text[done..start], HIDDEN]);
            }
            done = done.max(end);
        }
        shown + &text[done..]
    }

    pub fn hide_in_json(&self, json: &mut Json) {
        match json {
            Json::String(text) => *text = self.hide(text),
            Json::Array(items) => items.iter_mut().for_each(|item| self.hide_in_json(item)),
            Json::Object(fields) => fields.values_mut().for_each(|field| self.hide_in_json(field)),
            _ => {}
        }
    }

    /// Source lines that spell out a secret are not quoted.
    pub fn hide_in(&self, diagnostics: Diagnostics) -> Diagnostics {
        let mut unquotable = BTreeMap::new();
        let mut hide_source = |span: Span| {
            if self.find(span.lines()).is_empty() {
                return span;
            }
            let Source { name, text, .. } = &**span.source();
            let source = unquotable.entry(name.clone());
            Span::new(source.or_insert_with(|| Source::confidential(name, text)), span.range())
        };
        let hide = |diagnostic: Diagnostic| Diagnostic {
            summary: self.hide(&diagnostic.summary),
            detail: diagnostic.detail.as_deref().map(|detail| self.hide(detail)),
            span: diagnostic.span.map(&mut hide_source),
            ..diagnostic
        };
        // What is said of a text that is itself a secret may quote any word of it.
        let withhold = |diagnostic: Diagnostic| match diagnostic.span.as_ref().map(Span::source) {
            Some(source) if self.knows(&source.text) => Diagnostic {
                summary: format!("{} is not a valid constant expression", source.name),
                detail: Some("it is a secret, so the cause is not shown".into()),
                ..diagnostic
            },
            _ => diagnostic,
        };
        diagnostics.into_iter().map(withhold).map(hide).collect()
    }

    fn find(&self, text: &str) -> Vec<(Range<usize>, Form)> {
        let finder = self.finder();
        let Some(automaton) = &finder.automaton else { return vec![(0..text.len(), Form::Whole)] };
        let counts = |found: &aho_corasick::Match| {
            let neighbours =
                [text[..found.start()].chars().next_back(), text[found.end()..].chars().next()];
            found.len() >= SHORTEST_IN_A_WORD
                || !neighbours.into_iter().flatten().any(char::is_alphanumeric)
        };
        let found = automaton.find_overlapping_iter(text).filter(counts);
        found.map(|found| (found.range(), finder.forms[found.pattern().as_usize()])).collect()
    }

    fn finder(&self) -> Arc<Finder> {
        let Known { texts, finder } = &mut *self.0.lock();
        Arc::clone(finder.get_or_insert_with(|| {
            // The default for a few patterns takes a table row for each of their bytes.
            let kind = Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA);
            let patterns = texts.keys().map(|text| text.as_bytes());
            let automaton = AhoCorasick::builder().kind(kind).build(patterns).ok();
            Arc::new(Finder { automaton, forms: texts.values().copied().collect() })
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Marks;

    #[test]
    fn a_secret_is_hidden_in_each_form_that_a_program_is_likely_to_print() {
        let mask = Mask::default();
        assert_eq!(mask.hide("so far none"), "so far none");
        for secret in ["abcdefgh", "efghéjkl", "", "{\n  \"key\"\n}\n", "p@ss/word", "on", "word"]
        {
            mask.add(secret);
        }
        let deep = Value::tuple([Value::from("deep")]).with_marks(Marks::SENSITIVE);
        mask.add_marked(&Value::object([("shut", deep), ("open", "open".into())]));
        let table = [
            ("1 abcdefghéjkl 2 xabcdefghx", "1 # 2 x#x"),
            (r#"> "{\n  \"key\"\n}\n""#, "> \"#\""),
            ("> {\n> \"key\"", "> {\n> #"),
            ("open and deep", "open and #"),
            ("me:p%40ss%2Fword@host cEBzcy93b3Jk", "me:#@host #"),
            ("on a word, a sword or words", "on a #, a sword or words"),
        ];
        for (text, expected) in table {
            assert_eq!(mask.hide(text), expected.replace('#', HIDDEN));
        }
        assert!(mask.is_in("a deep one") && !mask.is_in("only the \"key\""));
    }

    #[test]
    fn only_source_lines_without_a_secret_are_quoted() {
        let (mask, source) = (Mask::default(), Source::new("main.tf", "a = 1\nb = \"hunter2\"\n"));
        mask.add("hunter2");
        let error = |range| Diagnostic::error("hunter2 is wrong").at(&Span::new(&source, range));
        let errors = mask.hide_in([0..1, 6..7].map(error).into_iter().collect());
        let texts = Vec::from_iter(errors.iter().map(|error| error.render()));
        assert!(texts[0].contains("a = 1") && texts[1].contains("main.tf:2"), "{texts:?}");
        assert!(!texts.concat().contains("hunter2"), "{texts:?}");
    }
}

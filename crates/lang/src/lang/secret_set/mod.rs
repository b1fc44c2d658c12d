//! The secrets that a run has seen, to be recognised where no mark says so: in text that another
//! program wrote, and in copies. `docs/security.md` states the rules.

mod encodings;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use aho_corasick::AhoCorasick;
use parking_lot::Mutex;
use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use super::{Diagnostic, Diagnostics, Source, Span};
use crate::value::{Data, Path, Value};

/// What stands in the place of a secret.
pub const HIDDEN: &str = "(sensitive value)";
/// Anything shorter, such as a brace, is found everywhere, and hiding it would show what it is.
const MIN_BYTES: usize = 4;
/// Anything shorter counts only as a word of its own.
const MIN_BYTES_IN_A_WORD: usize = 8;
/// Every identity token of a run starts so. They are renewed too often to be known one by one.
const IDENTITY_TOKEN_START: &str = "eyJ0eXAiOiJKV1QiLCJhbGciOiJSUzI1NiIsImtpZCI6ImFwbG9t";

#[derive(Default)]
pub struct SecretSet(Mutex<Known>);

#[derive(Default)]
struct Known {
    texts: BTreeMap<Arc<str>, Variant>,
    /// Made when it is first needed after a change.
    finder: Option<Arc<Finder>>,
}

/// How a text comes from a secret. Of two ways, the later here counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Variant {
    /// It is no sign of the secret: a line of a secret template is also in templates that are none.
    Line,
    Encoded,
    Whole,
}

/// Whether a variable or an argument of this name usually holds a credential, and not its place.
pub fn names_credential(name: &str) -> bool {
    const ENDINGS: [&str; 12] = [
        "SECRET",
        "TOKEN",
        "PASSWORD",
        "PASSWD",
        "_PASS",
        "PASSPHRASE",
        "CREDENTIALS",
        "_KEY",
        "_KEYS",
        "APIKEY",
        "_PAT",
        "CONNECTION_STRING",
    ];
    let name = name.to_ascii_uppercase();
    (ENDINGS.iter().any(|ending| name.ends_with(ending)) && !name.contains("PUBLIC"))
        || name.starts_with("TF_TOKEN_")
}

pub fn without_colours(text: &str) -> Cow<'_, str> {
    static CODE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[mK]").expect("the pattern is valid"));
    CODE.replace_all(text, "")
}

impl Known {
    fn insert(&mut self, text: Arc<str>, variant: Variant) {
        let known = self.texts.entry(text).or_insert(variant);
        *known = variant.max(*known);
        self.finder = None;
    }
}

/// In clear, for a runner.
impl Serialize for SecretSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.lock().texts.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SecretSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Mutex::new(Known { texts: BTreeMap::deserialize(deserializer)?, finder: None })))
    }
}

struct Finder {
    /// `None` if the secrets are too many for it. Then everything counts as one.
    automaton: Option<AhoCorasick>,
    variants: Vec<Variant>,
}

impl SecretSet {
    pub fn add(&self, secret: &str) {
        let (whole, mut known) = (secret.trim(), self.0.lock());
        if whole.len() < MIN_BYTES || known.texts.get(whole) == Some(&Variant::Whole) {
            return;
        }
        let encoded = encodings::escaped(secret);
        let encoded = encoded.iter().map(|text| (text.as_str(), Variant::Encoded));
        let lines = secret.lines().map(|line| (line.trim(), Variant::Line));
        for (text, variant) in lines.chain(encoded).chain([(whole, Variant::Whole)]) {
            if text.len() >= MIN_BYTES {
                known.insert(text.into(), variant);
            }
        }
    }

    /// Adds each string and number in it.
    pub fn add_all(&self, value: &Value) {
        match value.data() {
            Data::String(text) => self.add(text),
            Data::Number(number) => self.add(&number.to_string()),
            _ => value.children().for_each(|child| self.add_all(child)),
        }
    }

    /// Adds the parts of it that have any mark.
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
        texts.into_iter().for_each(|(text, variant)| known.insert(text, variant));
    }

    /// Adds those secrets of `other` that are somewhere in `value`.
    pub fn add_found(&self, other: &Self, value: &Value) {
        let search = |text: &str| {
            let found =
                other.find(text).into_iter().filter(|(_, variant)| *variant != Variant::Line);
            found.for_each(|(range, _)| self.add(&text[range]));
        };
        match value.data() {
            Data::String(text) => search(text),
            Data::Number(number) => search(&number.to_string()),
            Data::Map(fields) | Data::Object(fields) => fields.keys().for_each(|key| search(key)),
            _ => {}
        }
        value.children().for_each(|child| self.add_found(other, child));
    }

    /// The places in `value` that have no mark, and hold a secret.
    pub fn copies_in(&self, value: &Value) -> BTreeSet<Path> {
        let mut found = BTreeSet::new();
        value.walk(&mut Path::default(), &mut |path, part| {
            let is_secret = match part.data() {
                _ if !part.marks().is_empty() => return false,
                Data::String(text) => self.is_in(text),
                Data::Number(_) => self.knows_part_of(part),
                Data::Map(fields) => fields.keys().any(|key| self.is_in(key)),
                Data::Object(fields) if !path.is_empty() => {
                    fields.keys().any(|key| self.is_in(key))
                }
                // An element has no place that is the same in each version.
                Data::Set(items) => items.iter().any(|item| !self.copies_in(item).is_empty()),
                _ => false,
            };
            found.extend(is_secret.then(|| path.clone()));
            !is_secret && !matches!(part.data(), Data::Set(_))
        });
        found
    }

    /// `value` with the hidden mark on those places.
    pub fn hiding_copies(&self, value: &Value) -> Value {
        value.with_hidden_paths(&self.copies_in(value))
    }

    /// Whether a whole secret is in `text`, as it is or encoded.
    pub fn is_in(&self, text: &str) -> bool {
        let finder = self.finder();
        finder.has_secret(text) || finder.find_in_base64(text).next().is_some()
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
        self.0.lock().texts.get(text.trim()) == Some(&Variant::Whole)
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

    /// Likewise for what a program has printed. Its colour codes go first, since one may split a secret.
    pub fn hide_in_output(&self, text: &str) -> String {
        self.hide(&without_colours(text))
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().texts.is_empty()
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
            summary: self.hide_in_output(&diagnostic.summary),
            detail: diagnostic.detail.as_deref().map(|detail| self.hide_in_output(detail)),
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

    fn find(&self, text: &str) -> Vec<(Range<usize>, Variant)> {
        let finder = self.finder();
        let in_base64 = finder.find_in_base64(text).map(|range| (range, Variant::Encoded));
        finder.find(text).into_iter().chain(in_base64).collect()
    }

    fn finder(&self) -> Arc<Finder> {
        let Known { texts, finder } = &mut *self.0.lock();
        Arc::clone(finder.get_or_insert_with(|| {
            // The default for a few patterns takes a table row for each of their bytes.
            let kind = Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA);
            let patterns = texts.keys().map(|text| text.as_bytes());
            let automaton = AhoCorasick::builder().kind(kind).build(patterns).ok();
            Arc::new(Finder { automaton, variants: texts.values().copied().collect() })
        }))
    }
}

impl Finder {
    fn find(&self, text: &str) -> Vec<(Range<usize>, Variant)> {
        let Some(automaton) = &self.automaton else { return vec![(0..text.len(), Variant::Whole)] };
        let counts = |found: &aho_corasick::Match| {
            let neighbours =
                [text[..found.start()].chars().next_back(), text[found.end()..].chars().next()];
            found.len() >= MIN_BYTES_IN_A_WORD
                || !neighbours.into_iter().flatten().any(char::is_alphanumeric)
        };
        let found = automaton.find_overlapping_iter(text).filter(counts);
        let found = found.map(|found| (found.range(), self.variants[found.pattern().as_usize()]));
        found.chain(identity_tokens_in(text).map(|range| (range, Variant::Whole))).collect()
    }

    fn has_secret(&self, text: &str) -> bool {
        let has = |text: &str| self.find(text).iter().any(|(_, variant)| *variant != Variant::Line);
        has(text) || (text.contains('\n') && has(&encodings::unindented(text)))
    }

    fn find_in_base64(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let runs = encodings::base64_runs(if self.variants.is_empty() { "" } else { text });
        runs.filter_map(|(range, mut readings)| {
            readings.any(|it| self.has_secret(&it)).then_some(range)
        })
    }
}

fn identity_tokens_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    let from = |at: usize| {
        let start = at + text[at..].find(IDENTITY_TOKEN_START)?;
        let length = text[start..].find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        Some(start..length.map_or(text.len(), |it| start + it))
    };
    std::iter::successors(from(0), move |last| from(last.end))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;
    use crate::value::Marks;

    #[test]
    fn a_secret_is_hidden_in_each_form_that_a_program_is_likely_to_print() {
        let secrets = SecretSet::default();
        assert_eq!(secrets.hide("so far none"), "so far none");
        for secret in ["abcdefgh", "efghéjkl", "", "{\n  \"key\"\n}\n", "p@ss/word", "on", "word"]
        {
            secrets.add(secret);
        }
        let deep = Value::tuple([Value::from("deep")]).with_marks(Marks::SENSITIVE);
        secrets.add_marked(&Value::object([("shut", deep), ("open", "open".into())]));
        let table = [
            ("1 abcdefghéjkl 2 xabcdefghx", "1 # 2 x#x"),
            (r#"> "{\n  \"key\"\n}\n""#, "> \"#\""),
            ("> {\n> \"key\"", "> {\n> #"),
            ("open and deep", "open and #"),
            ("me:p%40ss%2Fword@host cEBzcy93b3Jk", "me:#@host #"),
            ("on a word, a sword or words", "on a #, a sword or words"),
        ];
        for (text, expected) in table {
            assert_eq!(secrets.hide(text), expected.replace('#', HIDDEN));
        }
        assert_eq!(secrets.hide_in_output("\x1b[1;31mabcd\x1b[0mefgh"), HIDDEN);
        assert!(secrets.is_in("a deep one") && !secrets.is_in("only the \"key\""));
    }

    #[test]
    fn a_copy_is_recognised_when_it_is_escaped_indented_or_inside_base64() {
        let (password, key) = ("left&right<it's", "-----BEGIN-----\nfirst line\nsecond line\n");
        let secrets = SecretSet::default();
        [password, key].into_iter().for_each(|secret| secrets.add(secret));
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(format!("#cloud-config\npassword: {password}").as_bytes()).unwrap();
        let mut copies = vec![
            r#"{"p":"left\u0026right\u003cit's"}"#.to_owned(),
            r#""{\"p\":\"left\\u0026right\\u003cit's\"}""#.to_owned(),
            "<p>left&amp;right&lt;it's</p>".to_owned(),
            "p: 'left&right<it''s'".to_owned(),
            r#"{"k":"-----BEGIN-----\nfirst line\nsecond line"}"#.to_owned(),
            "k: |\n  -----BEGIN-----\n  first line\n  second line\n".to_owned(),
            BASE64_STANDARD.encode(packed.finish().unwrap()),
        ];
        for before in ["", "a", "ab", "a longer text, so that its base64 is folded into lines "] {
            let encoded = BASE64_STANDARD.encode(format!("{before}{password}?"));
            let lines = encoded.as_bytes().chunks(76).map(|line| str::from_utf8(line).unwrap());
            copies.push(Vec::from_iter(lines).join("\n"));
            copies.push(format!("/a/path/{}", BASE64_URL_SAFE.encode(format!("{before}{key}"))));
        }
        for copy in copies {
            assert!(secrets.is_in(&copy) && secrets.hide(&copy).contains(HIDDEN), "{copy}");
        }
        for other in ["-----BEGIN-----\nanother key", &BASE64_STANDARD.encode("left and right")] {
            assert!(!secrets.is_in(other), "{other}");
        }
    }

    #[test]
    fn only_source_lines_without_a_secret_are_quoted() {
        let (secrets, source) =
            (SecretSet::default(), Source::new("main.tf", "a = 1\nb = \"hunter2\"\n"));
        secrets.add("hunter2");
        let error = |range| Diagnostic::error("hunter2 is wrong").at(&Span::new(&source, range));
        let errors = secrets.hide_in([0..1, 6..7].map(error).into_iter().collect());
        let texts = Vec::from_iter(errors.iter().map(|error| error.render()));
        assert!(texts[0].contains("a = 1") && texts[1].contains("main.tf:2"), "{texts:?}");
        assert!(!texts.concat().contains("hunter2"), "{texts:?}");
    }
}

//! Block-style YAML, laid out as OpenTofu does it: every string is quoted or a literal block.

use crate::value::{Data, Fields, Value};

/// A quoted string folds at its first space past this column.
const WIDTH: usize = 80;
/// A longer key goes on a line of its own, after `?`.
const MAX_INLINE_KEY_BYTES: usize = 128;
const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn document(value: &Value) -> String {
    let mut page = Page::default();
    page.node(value, if value.as_str().is_some() { 2 } else { 0 });
    page.start_line(0);
    if matches!(value.data(), Data::Null(_) | Data::Bool(_) | Data::Number(_)) {
        page.put("...\n");
    }
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
    column: usize,
}

impl Page {
    /// Starts where the page ends. Further lines get `indent`.
    fn node(&mut self, value: &Value, indent: usize) {
        match value.data() {
            Data::Null(_) | Data::Unknown(..) => self.put("null"),
            Data::Bool(truth) => self.put(&truth.to_string()),
            Data::Number(number) => self.put(&number.to_string()),
            Data::String(text) => self.string(text, indent),
            Data::List(items) | Data::Set(items) | Data::Tuple(items) => self.items(items, indent),
            Data::Map(fields) | Data::Object(fields) => self.fields(fields, indent),
        }
    }

    fn items(&mut self, items: &[Value], indent: usize) {
        if items.is_empty() {
            self.put("[]");
        }
        for (position, item) in items.iter().enumerate() {
            if position > 0 {
                self.start_line(indent);
            }
            self.put("- ");
            self.node(item, indent + 2);
        }
    }

    fn fields(&mut self, fields: &Fields, indent: usize) {
        if fields.is_empty() {
            self.put("{}");
        }
        for (position, (key, value)) in fields.iter().enumerate() {
            if position > 0 {
                self.start_line(indent);
            }
            let mut inner = indent + 2;
            if key.len() > MAX_INLINE_KEY_BYTES || key.contains(is_break) {
                self.put("? ");
                self.string(key, inner);
                self.start_line(indent);
                self.put(": ");
            } else if value.children().next().is_some() {
                self.quoted(key, None);
                self.put(":");
                if value.items().is_some() {
                    inner = indent;
                }
                self.start_line(inner);
            } else {
                self.quoted(key, None);
                self.put(": ");
            }
            self.node(value, inner);
        }
    }

    fn string(&mut self, text: &str, indent: usize) {
        let ends_in_space = text.split(is_break).any(|line| line.ends_with(' '));
        if text.contains('\n') && !ends_in_space && text.chars().all(is_printable) {
            self.literal(text, indent);
        } else {
            self.quoted(text, Some(indent));
        }
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.put(if text.starts_with(' ') || text.starts_with(is_break) { "|2" } else { "|" });
        self.put(match text.strip_suffix(is_break) {
            None => "-\n",
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => "+\n",
            Some(_) => "\n",
        });
        for line in text.split_inclusive(is_break) {
            if !line.starts_with(is_break) {
                self.start_line(indent);
            }
            self.put(line);
        }
    }

    /// `fold` is the indent of further lines, if there may be any.
    fn quoted(&mut self, text: &str, fold: Option<usize>) {
        let escape_all = text.starts_with(BYTE_ORDER_MARK);
        self.put("\"");
        for (at, letter) in text.char_indices() {
            let (before, after) = (&text[..at], &text[at + letter.len_utf8()..]);
            let may_fold = letter == ' ' && at > 0 && !before.ends_with(' ') && !after.is_empty();
            if escape_all || !is_printable(letter) || is_break(letter) || "\"\\".contains(letter) {
                self.put(&escape(letter));
            } else if let Some(indent) = fold.filter(|_| may_fold && self.column > WIDTH) {
                self.start_line(indent);
                self.put(if after.starts_with(' ') { "\\" } else { "" });
            } else {
                self.put(letter.encode_utf8(&mut [0; 4]));
            }
        }
        self.put("\"");
    }

    fn start_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.put("\n");
        }
        self.put(&" ".repeat(indent));
    }

    fn put(&mut self, text: &str) {
        self.text += text;
        self.column = if text.ends_with(is_break) { 0 } else { self.column + text.chars().count() };
    }
}

fn is_break(letter: char) -> bool {
    matches!(letter, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(letter: char) -> bool {
    matches!(letter, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && letter != BYTE_ORDER_MARK
}

fn escape(letter: char) -> String {
    let named = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{a0}\u{2028}\u{2029}";
    let name = named.chars().zip("0abtnvfre\"\\N_LP".chars()).find(|(known, _)| *known == letter);
    match (name, u32::from(letter)) {
        (Some((_, name)), _) => format!("\\{name}"),
        (None, code @ ..=0xff) => format!("\\x{code:02X}"),
        (None, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}

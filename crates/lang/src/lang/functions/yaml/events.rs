//! A safe face on libyaml's parser.
//!
//! OpenTofu's parser descends from libyaml, and people's files rely on what that lets pass. Parsers
//! of YAML 1.2 refuse, for one, JSON that is pasted under a key without being indented.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use libyaml_rs as sys;

pub struct Event {
    pub kind: Kind,
    pub anchor: Option<String>,
    /// In full, such as `tag:yaml.org,2002:str`.
    pub tag: Option<String>,
}

#[derive(PartialEq)]
pub enum Kind {
    Scalar(String, Style),
    Alias(String),
    Sequence,
    Mapping,
    Document,
    Stream,
    /// Of whatever started last.
    End,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Quoted,
    Block,
}

pub struct Parser<'a> {
    /// Owned. It points to itself, so it is neither moved nor held as a `Box`.
    raw: *mut sys::yaml_parser_t,
    text: PhantomData<&'a str>,
    /// Of the last event or error, from 1.
    pub line: u64,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        let raw = Box::into_raw(Box::<sys::yaml_parser_t>::new_uninit()).cast();
        // SAFETY: `raw` has room for a parser, which the first call fills in: it cannot fail, since
        // it aborts when memory runs out. `text` outlives `Self`.
        unsafe {
            let _ = sys::yaml_parser_initialize(raw);
            sys::yaml_parser_set_input_string(raw, text.as_ptr(), text.len() as u64);
        }
        Self { raw, text: PhantomData, line: 1 }
    }

    pub fn next(&mut self) -> Result<Event, String> {
        let mut event = MaybeUninit::uninit();
        // SAFETY: `raw` is a live parser. On failure its `problem` is null or a static C string. On
        // success it has filled in the event, which is copied and then freed once.
        unsafe {
            if sys::yaml_parser_parse(self.raw, event.as_mut_ptr()).fail {
                let parser = &*self.raw;
                self.line = parser.problem_mark.line + 1;
                return Err(string(parser.problem.cast()).unwrap_or_default());
            }
            let event = event.assume_init_mut();
            self.line = event.start_mark.line + 1;
            let copy = copy(event);
            sys::yaml_event_delete(event);
            Ok(copy)
        }
    }
}

impl Drop for Parser<'_> {
    fn drop(&mut self) {
        // SAFETY: `raw` is a live parser in the allocation that `new` made, and is not used again.
        unsafe {
            sys::yaml_parser_delete(self.raw);
            drop(Box::from_raw(self.raw.cast::<MaybeUninit<sys::yaml_parser_t>>()));
        }
    }
}

/// # Safety
/// `event` must be as the parser gave it.
unsafe fn copy(event: &sys::yaml_event_t) -> Event {
    let bare = |kind| Event { kind, anchor: None, tag: None };
    // SAFETY: each arm reads the member of the union that the event's type names. Its names are
    // null or C strings, and a scalar's `value` has `length` bytes.
    unsafe {
        let (kind, anchor, tag) = match event.type_ {
            sys::YAML_SCALAR_EVENT => {
                let scalar = event.data.scalar;
                let bytes = std::slice::from_raw_parts(scalar.value, scalar.length as usize);
                let style = match scalar.style {
                    sys::YAML_PLAIN_SCALAR_STYLE => Style::Plain,
                    sys::YAML_LITERAL_SCALAR_STYLE | sys::YAML_FOLDED_SCALAR_STYLE => Style::Block,
                    _ => Style::Quoted,
                };
                let text = String::from_utf8_lossy(bytes).into_owned();
                (Kind::Scalar(text, style), scalar.anchor, scalar.tag)
            }
            sys::YAML_SEQUENCE_START_EVENT => {
                (Kind::Sequence, event.data.sequence_start.anchor, event.data.sequence_start.tag)
            }
            sys::YAML_MAPPING_START_EVENT => {
                (Kind::Mapping, event.data.mapping_start.anchor, event.data.mapping_start.tag)
            }
            sys::YAML_ALIAS_EVENT => {
                return bare(Kind::Alias(string(event.data.alias.anchor).unwrap_or_default()));
            }
            sys::YAML_DOCUMENT_START_EVENT => return bare(Kind::Document),
            sys::YAML_STREAM_START_EVENT => return bare(Kind::Stream),
            _ => return bare(Kind::End),
        };
        Event { kind, anchor: string(anchor), tag: string(tag) }
    }
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn string(text: *const u8) -> Option<String> {
    // SAFETY: the caller promises it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text.cast()) }.to_string_lossy().into_owned())
}

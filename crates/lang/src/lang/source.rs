//! Source text and places in it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Diagnostic;

pub struct Source {
    /// What a message calls it: a path relative to the root module, or where a value came from.
    pub name: String,
    pub text: String,
    /// Whether the text may hold secrets, so that no message quotes it.
    pub confidential: bool,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into(), confidential: false })
    }

    pub fn confidential(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into(), confidential: true })
    }

    /// A file's contents, which must be UTF-8.
    pub fn from_bytes(
        name: impl Into<String>,
        bytes: impl Into<Vec<u8>>,
        confidential: bool,
    ) -> Result<Arc<Self>, Diagnostic> {
        let name = name.into();
        match String::from_utf8(bytes.into()) {
            Ok(text) => Ok(Arc::new(Self { name, text, confidential })),
            Err(error) => {
                let summary = match error.as_bytes() {
                    [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "this file is encoded as UTF-16",
                    _ => "this line is not valid UTF-8",
                };
                let offset = error.utf8_error().valid_up_to();
                let text = String::from_utf8_lossy(&error.as_bytes()[..offset]).into_owned();
                let readable = Arc::new(Self { name, text, confidential });
                Err(Diagnostic::error(summary)
                    .at(&Span::new(&readable, offset..offset))
                    .detail("save the file as UTF-8"))
            }
        }
    }
}

/// A range of bytes that always lies within its source, on character boundaries.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    start: u32,
    end: u32,
}

impl Span {
    pub fn new(source: &Arc<Source>, range: Range<usize>) -> Self {
        let clamp =
            |offset: usize| source.text.floor_char_boundary(offset.min(u32::MAX as usize)) as u32;
        Self {
            source: source.clone(),
            start: clamp(range.start),
            end: clamp(range.end.max(range.start)),
        }
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range()]
    }

    /// The whole of each line that it touches.
    pub fn lines(&self) -> &str {
        let (text, range) = (&self.source.text, self.range());
        let start = text[..range.start].rfind('\n').map_or(0, |at| at + 1);
        let end = text[range.end..].find('\n').map_or(text.len(), |length| range.end + length);
        &text[start..end]
    }

    /// From the start of this span to the end of a later one in the same source.
    pub fn to(&self, last: &Self) -> Self {
        Self::new(&self.source, self.range().start..last.range().end)
    }

    pub fn contains(&self, inner: &Self) -> bool {
        self.source.name == inner.source.name && self.start <= inner.start && inner.end <= self.end
    }

    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.source.text[..self.range().start].matches('\n').count() + 1
    }
}

impl PartialEq for Span {
    fn eq(&self, other: &Self) -> bool {
        self.range() == other.range() && self.source.name == other.source.name
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

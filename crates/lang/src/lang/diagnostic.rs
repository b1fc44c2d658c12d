//! Errors and warnings for people, with the place that they are about.

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use regex::Regex;

use super::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub summary: String,
    /// Why, or what to do about it.
    pub detail: Option<String>,
    pub span: Option<Span>,
    /// The address of the object that it is about.
    pub subject: Option<String>,
    /// Whether aplomb refused to go on, which `try` and `can` do not hide.
    pub is_limit: bool,
    /// Whether evaluation has used up its time or its memory, as it would again.
    pub is_exhaustion: bool,
    /// Whether `detail` is the end of what a program printed, so that its last line says the most.
    pub has_output: bool,
}

impl Diagnostic {
    pub fn error(summary: impl ToString) -> Self {
        Self {
            severity: Severity::Error,
            summary: summary.to_string(),
            detail: None,
            span: None,
            subject: None,
            is_limit: false,
            is_exhaustion: false,
            has_output: false,
        }
    }

    pub fn limit(summary: impl ToString) -> Self {
        Self { is_limit: true, ..Self::error(summary) }
    }

    pub fn warning(summary: impl ToString) -> Self {
        Self { severity: Severity::Warning, ..Self::error(summary) }
    }

    /// Refuses something that OpenTofu has and aplomb lacks.
    pub fn unsupported(feature: impl fmt::Display) -> Self {
        Self::error(format!("aplomb does not support {feature} yet"))
    }

    pub fn at(mut self, span: &Span) -> Self {
        self.span = Some(span.clone());
        self
    }

    pub fn detail(mut self, detail: impl ToString) -> Self {
        self.detail = Some(detail.to_string()).filter(|detail| !detail.is_empty());
        self
    }

    pub fn about(mut self, subject: impl ToString) -> Self {
        self.subject = Some(subject.to_string());
        self
    }

    /// Adds "did you mean", if one of the candidates is near enough.
    pub fn suggest<S: AsRef<str>>(
        self,
        given: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Self {
        match nearest(given, candidates) {
            Some(name) => self.detail(format!("did you mean `{}`?", name.as_ref())),
            None => self,
        }
    }

    /// The same as a warning, with one more line on why it is no error.
    pub fn tolerated(self, why: &str) -> Self {
        let detail = self.detail.iter().map(String::as_str).chain([why]).collect::<Vec<_>>();
        let detail = Some(detail.join("\n"));
        Self { severity: Severity::Warning, is_limit: false, detail, ..self }
    }

    pub fn with_output(self, output: String) -> Self {
        Self { has_output: true, ..self.detail(output) }
    }

    /// The line of `detail` that is most likely to name the cause.
    fn main_detail(&self) -> Option<&str> {
        static ERROR: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i)^\W*([\w.]*(error|exception)|fatal|panic)\b[^:]{0,20}: *\S")
                .expect("the pattern is valid")
        });
        let mut lines = self.detail.as_deref()?.lines().filter(|line| !line.trim().is_empty());
        match self.has_output {
            true => lines.clone().rfind(|line| ERROR.is_match(line)).or(lines.next_back()),
            false => lines.clone().find(|line| ERROR.is_match(line)).or(lines.next()),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The message with its file, line and source.
    pub fn render(&self) -> String {
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let title = match &self.subject {
            Some(subject) => format!("{subject}: {}", self.summary),
            None => self.summary.clone(),
        };
        let mut group = Group::with_title(level.primary_title(title));
        if let Some(span) = &self.span {
            let source = span.source();
            group = if source.confidential || may_show_credentials(span) {
                group.element(Origin::path(&source.name).line(span.line()))
            } else {
                let annotation = AnnotationKind::Primary.span(span.range());
                group.element(
                    Snippet::source(&source.text).path(&source.name).annotation(annotation),
                )
            };
        }
        if let Some(detail) = &self.detail {
            group = group.element(Level::NOTE.no_name().message(detail));
        }
        Renderer::plain().render(&[group])
    }
}

/// Whether its lines have an address with a login or a query, as a module's `source` may.
fn may_show_credentials(span: &Span) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(://|\bsource\b).*(@|\S\?[\w-]+=)").expect("the pattern is valid")
    });
    PATTERN.is_match(span.lines())
}

/// One line, for a log or a status.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.span.iter().try_for_each(|span| write!(f, "{span}: "))?;
        self.subject.iter().try_for_each(|subject| write!(f, "{subject}: "))?;
        f.write_str(&self.summary)?;
        self.main_detail().into_iter().try_for_each(|line| write!(f, " ({line})"))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnostics(Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Keeps a failure's diagnostics, and hands on a success's value.
    pub fn keep<T>(&mut self, result: Result<T, impl Into<Self>>) -> Option<T> {
        result.map_err(|failure| self.extend(failure.into())).ok()
    }

    pub fn has_errors(&self) -> bool {
        self.iter().any(Diagnostic::is_error)
    }

    pub fn limit(&self) -> Option<&Diagnostic> {
        self.iter().find(|diagnostic| diagnostic.is_limit)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter()
    }

    /// `value`, unless there is an error. Warnings are dropped with the success.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.has_errors() { Err(self) } else { Ok(value) }
    }

    /// Errors first, in source order. A message that many instances share comes only once, and so
    /// does a warning that has become an error.
    pub fn tidied(mut self) -> Self {
        let place = |d: &Diagnostic| {
            d.span.as_ref().map(|span| (span.source().name.clone(), span.range().start))
        };
        let errors = self.iter().filter(|d| d.is_error() && d.span.is_some());
        let errors: HashSet<_> = errors.map(|d| (place(d), d.summary.clone())).collect();
        self.0.retain(|d| d.is_error() || !errors.contains(&(place(d), d.summary.clone())));
        self.0.sort_by_cached_key(|d| {
            (!d.is_error(), place(d), d.summary.clone(), d.detail.clone(), d.subject.clone())
        });
        self.0.dedup_by(|a, b| {
            a.span.is_some() && (&a.span, &a.summary, &a.detail) == (&b.span, &b.summary, &b.detail)
        });
        self
    }
}

/// The first error in one line, and how many more there are.
impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut errors = self.iter().filter(|diagnostic| diagnostic.is_error());
        errors.next().into_iter().try_for_each(|first| first.fmt(f))?;
        match errors.count() {
            0 => Ok(()),
            more => write!(f, ", and {more} more"),
        }
    }
}

impl std::error::Error for Diagnostics {}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, more: I) {
        self.0.extend(more);
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(diagnostics: I) -> Self {
        Self(diagnostics.into_iter().collect())
    }
}

impl IntoIterator for Diagnostics {
    type Item = Diagnostic;
    type IntoIter = std::vec::IntoIter<Diagnostic>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// The candidate that `given` is most likely a misspelling of.
pub fn nearest<S: AsRef<str>>(given: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let tolerance = (given.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(given.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(given, candidate.as_ref()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::Source;

    #[test]
    fn a_message_shows_file_line_and_source() {
        let source = Source::new("main.tf", "a = 1\nb = var.nmae\n");
        let diagnostic = Diagnostic::error("no such variable").at(&Span::new(&source, 10..18));
        let text = diagnostic.suggest("nmae", ["size", "name"]).render();
        for part in ["main.tf:2:5", "b = var.nmae", "^^^^^^^^", "did you mean `name`?"] {
            assert!(text.contains(part), "{part} is not in:\n{text}");
        }
    }

    #[test]
    fn a_line_with_a_login_or_a_query_is_never_quoted() {
        for line in [
            r#"url = "git::https://me:hunter2@example.com/a""#,
            r#"source = "git@example.com:a?sshkey=hunter2""#,
            r#"{"module": {"a": {"count": "x", "source": "hunter2@example.com/a"}}}"#,
        ] {
            let span = Span::new(&Source::new("main.tf", line), 0..3);
            let text = Diagnostic::error("bad").at(&span).render();
            assert!(text.contains("main.tf:1") && !text.contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn confidential_text_is_never_quoted() {
        let source = Source::confidential("prod.tfvars", "password = hunter2");
        let text = Diagnostic::error("bad value").at(&Span::new(&source, 11..18)).render();
        assert!(text.contains("prod.tfvars:1") && !text.contains("hunter2"), "{text}");
    }

    #[test]
    fn one_line_quotes_the_line_that_names_the_cause() {
        for (has_output, detail, expected) in [
            (false, "first\nsecond", "first"),
            (
                false,
                "It has failed.\n\nProgram: a\nError Message: no disk\nState: 1",
                "Error Message: no disk",
            ),
            (true, "starting\nno disk\n", "no disk"),
            (true, "starting\nERROR: no disk\ncleaning up", "ERROR: no disk"),
        ] {
            let error = Diagnostic { has_output, ..Diagnostic::error("failed").detail(detail) };
            assert_eq!(error.to_string(), format!("failed ({expected})"));
        }
    }
}

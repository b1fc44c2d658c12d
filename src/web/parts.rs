//! The small pieces that several pages use. maud escapes all text, and no page opts out of that.

use std::fmt::Display;

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use crate::engine::plan::Summary;
use crate::report::printable;
use crate::store::{RunStatus, RunSummary, StackStatus, Time};

/// One page of a list that is held whole.
pub struct Pager {
    number: usize,
    size: usize,
    total: usize,
}

impl Pager {
    /// A list may shrink under an open page, so a number past the end stands for the last.
    pub fn new(number: Option<usize>, size: usize, total: usize) -> Self {
        Self { number: number.unwrap_or(1).clamp(1, total.div_ceil(size).max(1)), size, total }
    }

    pub fn range(&self) -> std::ops::Range<usize> {
        (self.number - 1) * self.size..self.total.min(self.number * self.size)
    }

    pub fn of<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        all.chunks(self.size).nth(self.number - 1).unwrap_or_default()
    }

    /// `here` is the page's address without its number, and `fragment` leads to the list in it.
    pub fn links(&self, here: &str, fragment: &str) -> Markup {
        let Self { number, size, total } = *self;
        let to = |number: usize| link(here, [("page", number.to_string())]) + fragment;
        html! {
            @if total > size {
                nav.pager aria-label="Pages" {
                    @if number > 1 { a.button rel="prev" href=(to(number - 1)) { "Previous" } }
                    span.quiet { ((number - 1) * size + 1) " to " (total.min(number * size)) " of " (total) }
                    @if number * size < total { a.button rel="next" href=(to(number + 1)) { "Next" } }
                }
            }
        }
    }
}

/// The links under a list that is read a page at a time, newest first.
pub fn newest_and_older(newest: Option<String>, older: Option<String>) -> Markup {
    html! {
        nav.pager aria-label="Pages" {
            @if let Some(newest) = newest { a.button href=(newest) { "Newest" } }
            @if let Some(older) = older { a.button rel="next" href=(older) { "Older" } }
        }
    }
}

/// Adds the parameters that have a value.
pub fn link<'a>(
    to: &str,
    parameters: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>,
) -> String {
    let given = parameters.into_iter().filter(|(_, value)| !value.as_ref().is_empty());
    match url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => to.to_owned(),
        query => format!("{to}{}{query}", if to.contains('?') { '&' } else { '?' }),
    }
}

/// Text from outside, with an escape for each character that would hide or reorder its neighbours.
pub fn visible(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// One of the daemon's messages, which start in lower case and quote names in backticks.
pub fn sentence(message: &str) -> Markup {
    let mut message = visible(message.trim_end());
    let starts_with_a_word = message.split(' ').next().unwrap_or_default();
    if starts_with_a_word.trim_end_matches([':', ';', ',']).bytes().all(|c| c.is_ascii_lowercase())
    {
        message.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    }
    let parts = split_at_backticks(&message);
    if parts.len().is_multiple_of(2) {
        return html! { (message) };
    }
    html! {
        @for (at, part) in parts.iter().enumerate() {
            @if at % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// One in the key of an address, as in `a.b["c"]`, belongs to that address.
fn split_at_backticks(message: &str) -> Vec<&str> {
    let (mut is_in_a_key, mut last) = (false, ' ');
    let is_a_quote = |c| {
        match (std::mem::replace(&mut last, c), c) {
            ('[', '"') => is_in_a_key = true,
            ('"', ']') => is_in_a_key = false,
            _ => {}
        }
        c == '`' && !is_in_a_key
    };
    message.split(is_a_quote).collect()
}

/// A status or a trigger, such as `in_sync`.
pub fn words(word: impl Display) -> String {
    word.to_string().replace('_', " ")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn stack_tone(status: StackStatus) -> &'static str {
    match status {
        StackStatus::Failed | StackStatus::Blocked => "bad",
        StackStatus::Drifted | StackStatus::OutOfSync => "warn",
        StackStatus::AwaitingApproval => "ask",
        StackStatus::Applying | StackStatus::Pending => "busy",
        StackStatus::Paused => "idle",
        StackStatus::InSync => "good",
    }
}

pub fn run_tone(status: RunStatus) -> &'static str {
    match status {
        RunStatus::Failed | RunStatus::Interrupted => "bad",
        RunStatus::Planned | RunStatus::Cancelled | RunStatus::Rejected => "warn",
        RunStatus::AwaitingApproval => "ask",
        RunStatus::Planning | RunStatus::Applying => "busy",
        RunStatus::Superseded | RunStatus::NoChanges => "idle",
        RunStatus::Applied => "good",
    }
}

pub fn badge(tone: &str, word: impl Display) -> Markup {
    html! { span.badge.(tone) { (words(word)) } }
}

pub fn summary(summary: &RunSummary) -> Markup {
    let counts @ Summary { add, change, destroy, .. } = summary.counts().unwrap_or_default();
    let parts = [(add, "+", "add"), (change, "~", "change"), (destroy, "−", "destroy")];
    html! {
        span.summary {
            @for (number, sign, verb) in parts {
                @if number > 0 {
                    span.(verb) title=(format!("{number} to {verb}")) { (sign) (number) } " "
                }
            }
            @for (number, verb) in counts.of_state_alone() {
                span.(verb) { (number) " to " (verb) } " "
            }
        }
    }
}

pub fn commit(id: &str) -> Markup {
    html! { code title=(id) { (id.get(..8).unwrap_or(id)) } }
}

pub fn ago(Time(at): Time) -> Markup {
    let text = match Timestamp::now().duration_since(at) {
        // The database's clock may be a little ahead.
        age if age.as_secs().abs() < 5 => "just now".to_owned(),
        age if age.is_negative() => format!("in {}", roughly(age.abs())),
        age => format!("{} ago", roughly(age)),
    };
    html! { time datetime=(at) title=(at.strftime("%F %T UTC")) { (text) } }
}

pub fn exactly(Time(at): Time) -> Markup {
    html! { time datetime=(at) { (at.strftime("%F %T UTC")) } }
}

pub fn roughly(duration: SignedDuration) -> String {
    match duration.as_secs() {
        ..1 => format!("{} ms", duration.as_millis().max(0)),
        seconds @ 1..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// What stands in for a list with nothing in it.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { strong { (title) } p { (advice) } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_gets_a_capital_and_code_but_no_markup_of_its_own() {
        let table = [
            ("it deletes `a.b`", "It deletes <code>a.b</code>"),
            ("aws_vpc.main is held", "aws_vpc.main is held"),
            ("`<b>` and <i>", "<code>&lt;b&gt;</code> and &lt;i&gt;"),
            ("a.b[\"`c`\"] or `d`", "a.b[&quot;`c`&quot;] or <code>d</code>"),
            ("one ` alone", "One ` alone"),
            ("é\u{202e}", "é\\u202e"),
            ("", ""),
        ];
        for (message, expected) in table {
            assert_eq!(sentence(message).into_string(), expected);
        }
    }

    #[test]
    fn any_number_is_some_page_of_the_list() {
        let all = [1, 2, 3, 4, 5];
        let page = |number| Pager::new(number, 2, all.len()).of(&all);
        assert_eq!(
            [None, Some(0), Some(2), Some(usize::MAX)].map(page),
            [&[1, 2][..], &[1, 2], &[3, 4], &[5]]
        );
        assert!(Pager::new(Some(3), 2, 0).of::<u8>(&[]).is_empty());
    }
}

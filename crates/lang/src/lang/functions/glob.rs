//! The patterns of `fileset`: `*`, `**`, `?`, `[a-z]` and `{a,b}`.

use std::collections::BTreeSet;

use regex::Regex;

use super::cursor::{take, take_char};
use super::file_access::Refusal;
use super::paths::clean;
use super::{Environment, file_access};

/// Patterns that braces may stand for, those on the way included.
const MAX_ALTERNATIVES: usize = 10_000;
/// Names looked at in one call. Links between folders can make them endless.
const MAX_NAMES: usize = 1_000_000;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GlobError {
    #[error("a `[` needs at least one character and then a `]`")]
    Brackets,
    #[error("its braces do not pair up")]
    Braces,
    #[error("it ends in a backslash")]
    FinalBackslash,
    #[error("it is too large; braces may stand for at most {MAX_ALTERNATIVES} patterns")]
    TooLarge,
    #[error("the search goes beyond the limit of {MAX_NAMES} names; do links form a loop?")]
    TooManyNames,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl GlobError {
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::TooLarge | Self::TooManyNames | Self::Refused(_))
    }
}

#[derive(Clone, PartialEq)]
enum Token {
    Plain(char),
    Star,
    /// One character, as a regular expression.
    OneOf(String),
    Open,
    Or,
    Close,
}

impl Token {
    fn plain(&self) -> Option<char> {
        if let Self::Plain(letter) = self { Some(*letter) } else { None }
    }
}

/// The paths that a clean pattern matches. A folder that cannot be read counts as empty.
pub fn find(environment: &Environment, pattern: &str) -> Result<BTreeSet<String>, GlobError> {
    let (mut search, mut found) = (Search { environment, names: 0 }, BTreeSet::new());
    for tokens in alternatives(tokens(pattern)?)? {
        let mut paths =
            BTreeSet::from([if pattern.starts_with('/') { "/" } else { "." }.to_owned()]);
        let mut steps = tokens.split(|token| *token == Token::Plain('/')).peekable();
        while let Some(step) = steps.next() {
            paths = match step {
                [Token::Star, Token::Star] => search.below(paths, steps.peek().is_none())?,
                [] if steps.peek().is_none() => BTreeSet::new(),
                _ => search.inside(&paths, step)?,
            };
        }
        found.extend(paths);
    }
    Ok(found)
}

fn tokens(mut pattern: &str) -> Result<Vec<Token>, GlobError> {
    let (rest, mut tokens, mut depth) = (&mut pattern, Vec::new(), 0_usize);
    while let Some(letter) = take_char(rest) {
        tokens.push(match letter {
            '\\' => Token::Plain(take_char(rest).ok_or(GlobError::FinalBackslash)?),
            '*' => Token::Star,
            '?' => Token::OneOf(".".to_owned()),
            '[' => Token::OneOf(class(rest).ok_or(GlobError::Brackets)?),
            '{' => {
                depth += 1;
                Token::Open
            }
            ',' if depth > 0 => Token::Or,
            '}' if is_in_plain_folder(&tokens, rest) => Token::Plain(letter),
            '}' => {
                depth = depth.checked_sub(1).ok_or(GlobError::Braces)?;
                Token::Close
            }
            _ => Token::Plain(letter),
        });
    }
    if depth == 0 { Ok(tokens) } else { Err(GlobError::Braces) }
}

/// The folders before the first wildcard are no part of the pattern.
fn is_in_plain_folder(before: &[Token], after: &str) -> bool {
    before.iter().all(|token| token.plain().is_some())
        && after.chars().find(|letter| "/*?[{".contains(*letter)) == Some('/')
}

/// What follows a `[`.
fn class(rest: &mut &str) -> Option<String> {
    let negation = if take(rest, "!") || take(rest, "^") { "^" } else { "" };
    let character = |rest: &mut &str| {
        take(rest, "\\");
        take_char(rest).map(u32::from)
    };
    let mut members = String::new();
    while !take(rest, "]") {
        let low = character(rest)?;
        let high = if !rest.starts_with("-]") && take(rest, "-") { character(rest)? } else { low };
        members.push_str(&format!(r"\x{{{low:x}}}-\x{{{:x}}}", high.max(low)));
    }
    (!members.is_empty()).then(|| format!("[{negation}{members}]"))
}

/// The patterns without braces that `tokens` stands for.
fn alternatives(tokens: Vec<Token>) -> Result<Vec<Vec<Token>>, GlobError> {
    let (mut pending, mut done, mut made) = (vec![tokens], Vec::new(), 0);
    while let Some(tokens) = pending.pop() {
        let Some(open) = tokens.iter().position(|token| *token == Token::Open) else {
            done.push(tokens);
            continue;
        };
        let (choices, after) = choices(&tokens[open + 1..]);
        made += choices.len();
        if made > MAX_ALTERNATIVES {
            return Err(GlobError::TooLarge);
        }
        pending.extend(choices.into_iter().map(|choice| [&tokens[..open], choice, after].concat()));
    }
    Ok(done)
}

/// From just after a `{`: its choices, and what follows its `}`.
fn choices(tokens: &[Token]) -> (Vec<&[Token]>, &[Token]) {
    let (mut choices, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, token) in tokens.iter().enumerate() {
        match (token, depth) {
            (Token::Or, 0) => {
                choices.push(&tokens[start..at]);
                start = at + 1;
            }
            (Token::Close, 0) => {
                // OpenTofu overlooks an empty choice if it is the last, as in `{a,}`.
                choices.extend(Some(&tokens[start..at]).filter(|choice| !choice.is_empty()));
                return (choices, &tokens[at + 1..]);
            }
            (Token::Open, _) => depth += 1,
            (Token::Close, _) => depth -= 1,
            _ => {}
        }
    }
    (choices, &[])
}

struct Search<'a> {
    environment: &'a Environment,
    names: usize,
}

impl Search<'_> {
    fn names(&mut self, folder: &str) -> Result<Vec<String>, GlobError> {
        let names = file_access::names(self.environment, folder)?;
        self.names += names.len();
        if self.names > MAX_NAMES { Err(GlobError::TooManyNames) } else { Ok(names) }
    }

    /// What matches `step` directly in the folders.
    fn inside(
        &mut self,
        folders: &BTreeSet<String>,
        step: &[Token],
    ) -> Result<BTreeSet<String>, GlobError> {
        if let Some(name) = step.iter().map(Token::plain).collect::<Option<String>>() {
            let mut found = BTreeSet::new();
            for path in folders.iter().map(|folder| join(folder, &name)) {
                found.extend(
                    file_access::metadata(self.environment, &path)?.is_ok().then_some(path),
                );
            }
            return Ok(found);
        }
        let (matcher, mut found) = (matcher(step)?, BTreeSet::new());
        for folder in folders {
            let names = self.names(folder)?;
            found.extend(
                names.iter().filter(|name| matcher.is_match(name)).map(|name| join(folder, name)),
            );
        }
        Ok(found)
    }

    /// The folders among `paths` and those at any depth in them, and on request all else in them.
    fn below(
        &mut self,
        paths: BTreeSet<String>,
        with_files: bool,
    ) -> Result<BTreeSet<String>, GlobError> {
        let environment = self.environment;
        let is_folder = |path: &str| {
            file_access::metadata(environment, path).map(|found| found.is_ok_and(|it| it.is_dir()))
        };
        let (mut pending, mut found) = (Vec::new(), BTreeSet::new());
        for path in paths {
            pending.extend(is_folder(&path)?.then_some(path));
        }
        while let Some(folder) = pending.pop() {
            if !found.insert(folder.clone()) {
                continue;
            }
            for path in self.names(&folder)?.iter().map(|name| join(&folder, name)) {
                if is_folder(&path)? {
                    pending.push(path);
                } else if with_files {
                    found.insert(path);
                }
            }
        }
        Ok(found)
    }
}

fn matcher(step: &[Token]) -> Result<Regex, GlobError> {
    let pieces = step.iter().map(|token| match token {
        Token::Plain(letter) => regex::escape(&letter.to_string()),
        Token::OneOf(class) => class.clone(),
        _ => ".*".to_owned(),
    });
    Regex::new(&format!("(?s)^{}$", pieces.collect::<String>())).map_err(|_| GlobError::TooLarge)
}

fn join(folder: &str, name: &str) -> String {
    clean(&format!("{folder}/{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_cannot_multiply_without_end() {
        assert_eq!(find(&Environment::default(), &"{a,b}".repeat(40)), Err(GlobError::TooLarge));
    }

    #[test]
    fn links_that_multiply_a_folder_end_in_an_error() -> std::io::Result<()> {
        let folder = tempfile::tempdir()?;
        for link in ["a", "b"] {
            std::os::unix::fs::symlink(".", folder.path().join(link))?;
        }
        let environment = &Environment::new(folder.path().to_owned());
        let mut search = Search { environment, names: MAX_NAMES - 1000 };
        let refusal = search.below([".".to_owned()].into(), true).unwrap_err();
        assert!(refusal.is_limit() && refusal.to_string().contains("limit of 1000000 names"));
        Ok(())
    }
}

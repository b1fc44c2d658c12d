//! Values that must not be printed, and where they come from.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::entry::Entry;
use super::error::Problem;

/// Text that `Debug` hides.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub(super) String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("cannot read the secret `{setting}` from {file}: {cause}")]
    File { setting: String, file: PathBuf, cause: io::Error },
    #[error(
        "the secret `{setting}` comes from the environment variable `{variable}`, which is not set"
    )]
    Unset { setting: String, variable: String },
    #[error("the secret `{setting}` is not text: it must be UTF-8 without NUL characters")]
    NotText { setting: String },
}

/// The daemon's own environment, which `Debug` hides.
#[derive(Clone, PartialEq, Eq)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    pub fn of_process() -> Self {
        std::env::vars_os().collect()
    }

    /// An empty variable counts as unset, as it does for the XDG variables.
    pub fn non_empty(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub fn to_map(&self) -> BTreeMap<OsString, OsString> {
        self.0.clone()
    }
}

impl<T: Into<OsString>> FromIterator<(T, T)> for Environment {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// A string that is written in the settings, or that is read each time it is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Text {
    Literal(Secret),
    File(PathBuf),
    Env(String),
}

impl Text {
    /// What is written out in the settings is none.
    pub fn is_secret(&self) -> bool {
        !matches!(self, Self::Literal(_))
    }

    pub fn file(&self) -> Option<PathBuf> {
        if let Self::File(file) = self { Some(file.clone()) } else { None }
    }

    pub fn read(&self, setting: &str, environment: &Environment) -> Result<Secret, SecretError> {
        let setting = setting.to_owned();
        let text = match self {
            Self::Literal(text) => return Ok(text.clone()),
            Self::File(file) => match fs::read(file) {
                Ok(bytes) => String::from_utf8(bytes).ok().map(without_final_line_break),
                Err(cause) => return Err(SecretError::File { setting, file: file.clone(), cause }),
            },
            Self::Env(variable) => match environment.0.get(OsStr::new(variable)) {
                Some(value) => value.to_str().map(str::to_owned),
                None => return Err(SecretError::Unset { setting, variable: variable.clone() }),
            },
        };
        text.filter(|text| !text.contains('\0')).map(Secret).ok_or(SecretError::NotText { setting })
    }
}

/// `echo` adds a line break to a password, while a key of many lines needs its last one.
fn without_final_line_break(text: String) -> String {
    let mut lines = text.lines();
    match (lines.next(), lines.next()) {
        (Some(only), None) => only.to_owned(),
        _ => text,
    }
}

/// Reads [`Text`] settings, and notes each environment variable and file that they name.
pub struct TextReader<'a> {
    pub base: &'a Path,
    /// What `~` stands for.
    pub home: Option<PathBuf>,
    pub variables: BTreeSet<String>,
    pub files: BTreeSet<PathBuf>,
}

impl<'a> TextReader<'a> {
    pub fn new(base: &'a Path, environment: &Environment) -> Self {
        let home = environment.non_empty("HOME").map(PathBuf::from);
        Self { base, home, variables: BTreeSet::new(), files: BTreeSet::new() }
    }

    /// Where a relative path in `entry` starts.
    pub fn base_of<'e>(&self, entry: &Entry<'e>) -> &'e Path
    where
        'a: 'e,
    {
        entry.folder().unwrap_or(self.base)
    }

    pub fn text(&mut self, entry: &Entry<'_>) -> Result<Text, Problem> {
        const FORM: &str = r#"a string, { file = "…" } or { env = "…" }"#;
        if entry.value.is_str() {
            return Ok(Text::Literal(Secret(entry.string()?.to_owned())));
        } else if !entry.value.is_table() {
            return Err(entry.expected(FORM));
        }
        let source = entry.section(&["file", "env"])?;
        match (source.get("file"), source.get("env")) {
            (Some(file), None) => {
                let file = self.base_of(file).join(file.non_empty_string()?);
                self.files.insert(file.clone());
                Ok(Text::File(file))
            }
            (None, Some(env)) => {
                let name = variable_name(env, env.string()?)?;
                self.variables.insert(name.clone());
                Ok(Text::Env(name))
            }
            _ => Err(entry.problem(format!("must be {FORM}"))),
        }
    }
}

pub fn variable_name(entry: &Entry<'_>, name: &str) -> Result<String, Problem> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(entry.problem("does not name an environment variable"));
    }
    Ok(name.to_owned())
}

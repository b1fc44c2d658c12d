//! Typed reading of TOML values, with errors that know their place and their setting.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use toml::de::DeValue;

use super::error::Problem;
use super::include::Included;

const MIN_DURATION: Duration = Duration::from_millis(100);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_NAME_LENGTH: usize = 100;
/// What [`is_safe_name`] takes, as a regular expression.
pub const SAFE_NAME: &str = "^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$";

/// One key of the file, with its value.
#[derive(Clone)]
pub struct Entry<'a> {
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    /// The dotted keys from the top of the file.
    path: String,
    offset: usize,
    /// Set if it is in an included file.
    file: Option<&'a Included>,
}

/// A table whose keys are all known.
pub struct Section<'a>(Vec<Entry<'a>>);

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<&Entry<'a>> {
        self.0.iter().find(|entry| entry.key == key)
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Entry<'a>) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.get(key).map(read).transpose()
    }
}

impl<'a> Entry<'a> {
    pub fn root(value: &'a DeValue<'a>) -> Self {
        Self { key: "", value, path: String::new(), offset: 0, file: None }
    }

    pub fn root_of(file: &'a Included, value: &'a DeValue<'a>) -> Self {
        Self { file: Some(file), ..Self::root(value) }
    }

    /// The folder of the included file that it is in.
    pub fn folder(&self) -> Option<&'a Path> {
        self.file?.path.parent()
    }

    /// Such as `teams/shop.toml`.
    pub fn file_name(&self) -> String {
        self.file.map_or("the main file".into(), |it| it.path.display().to_string())
    }

    /// `complaint` continues a sentence whose subject is this setting.
    pub fn problem(&self, complaint: impl Display) -> Problem {
        Problem {
            offset: self.offset,
            message: format!("`{}` {complaint}", self.path),
            file: self.file.cloned(),
        }
    }

    pub fn expected(&self, what: &str) -> Problem {
        let found = self.value.type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.problem(format!("must be {what}, not {article} {found}"))
    }

    /// The entries of a table whose keys the user chooses, in the order of the file.
    pub fn entries(&self) -> Result<Vec<Self>, Problem> {
        let table = self.value.as_table().ok_or_else(|| self.expected("a table"))?;
        let mut entries = Vec::new();
        for (key, value) in table {
            let (offset, key) = (key.span().start, key.get_ref());
            let path =
                if self.path.is_empty() { key.to_string() } else { format!("{}.{key}", self.path) };
            entries.push(Self { key, value: value.get_ref(), path, offset, file: self.file });
        }
        entries.sort_by_key(|entry| entry.offset);
        Ok(entries)
    }

    pub fn section(&self, known: &[&str]) -> Result<Section<'a>, Problem> {
        let entries = self.entries()?;
        match entries.iter().find(|entry| !known.contains(&entry.key)) {
            Some(unknown) => {
                let nearest = nearest(unknown.key, known.iter().copied()).unwrap_or_default();
                Err(unknown
                    .problem(format!("is not a setting; the nearest known one is `{nearest}`")))
            }
            None => Ok(Section(entries)),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>, Problem> {
        let array = self.value.as_array().ok_or_else(|| self.expected("a list"))?;
        let items = array.iter().enumerate().map(|(index, item)| Self {
            key: self.key,
            value: item.get_ref(),
            path: format!("{}[{index}]", self.path),
            offset: item.span().start,
            file: self.file,
        });
        Ok(items.collect())
    }

    pub fn each<T>(&self, read: impl Fn(&Self) -> Result<T, Problem>) -> Result<Vec<T>, Problem> {
        self.items()?.iter().map(read).collect()
    }

    pub fn string(&self) -> Result<&'a str, Problem> {
        let text = self.value.as_str().ok_or_else(|| self.expected("a string"))?;
        if text.contains('\0') {
            Err(self.problem("must not hold a NUL character"))
        } else {
            Ok(text)
        }
    }

    pub fn non_empty_string(&self) -> Result<&'a str, Problem> {
        Some(self.string()?)
            .filter(|text| !text.is_empty())
            .ok_or_else(|| self.problem("must not be empty"))
    }

    pub fn boolean(&self) -> Result<bool, Problem> {
        self.value.as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub fn integer(&self) -> Result<i128, Problem> {
        let integer = self.value.as_integer().ok_or_else(|| self.expected("a whole number"))?;
        i128::from_str_radix(integer.as_str(), integer.radix())
            .map_err(|_| self.problem("is too large"))
    }

    pub fn duration(&self) -> Result<Duration, Problem> {
        const FORM: &str = r#"a duration such as "30s", "5m" or "1h30m""#;
        let text = self.value.as_str().ok_or_else(|| self.expected(FORM))?;
        let invalid = || self.problem(format!("must be {FORM}, not {text:?}"));
        let duration = super::parse_duration(text).ok_or_else(invalid)?;
        Duration::try_from(duration)
            .ok()
            .filter(|duration| (MIN_DURATION..=MAX_DURATION).contains(duration))
            .ok_or_else(|| self.problem(format!("must be between 100ms and a year, not {text:?}")))
    }

    pub fn choice<T: ValueEnum>(&self) -> Result<T, Problem> {
        let text = self.string()?;
        T::from_str(text, false).map_err(|_| {
            let values = T::value_variants().iter().filter_map(T::to_possible_value);
            let names: Vec<_> = values.map(|value| format!("{:?}", value.get_name())).collect();
            self.problem(format!("must be one of {}, not {text:?}", names.join(", ")))
        })
    }

    /// A string that is a [safe name](Self::safe_name).
    pub fn name(&self) -> Result<String, Problem> {
        self.safe_name(self.string()?)
    }

    /// Checks that `name` is safe as a folder name and as a URL segment.
    pub fn safe_name(&self, name: &str) -> Result<String, Problem> {
        if is_safe_name(name) {
            return Ok(name.to_owned());
        }
        Err(self.problem(format!(
            "has an unusable name: use up to {MAX_NAME_LENGTH} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
        )))
    }
}

/// A setting that is not given stays as it is.
pub fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

pub fn is_safe_name(name: &str) -> bool {
    name == nearest_safe_name(name) && !name.is_empty()
}

/// May be empty, which is no name.
pub fn nearest_safe_name(name: &str) -> String {
    name.chars()
        .skip_while(|c| !c.is_ascii_alphanumeric())
        .map(|c| if c.is_ascii_alphanumeric() || matches!(c, '_' | '.') { c } else { '-' })
        .take(MAX_NAME_LENGTH)
        .collect()
}

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    known.max_by(|a, b| strsim::jaro_winkler(word, a).total_cmp(&strsim::jaro_winkler(word, b)))
}

//! A backend's arguments, with the variables that stand in for them.

use std::path::PathBuf;

use url::Url;

use super::{BackendError, Result};
use crate::lang::nearest;
use crate::provider::Location;
use crate::{Environment, variable};

#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub location: &'a Location,
    pub environment: &'a Environment,
}

impl<'a> Arguments<'a> {
    /// `known` has names with spaces between. One that ends in `.*` is a list or a map.
    pub fn refuse_others(self, known: &str) -> Result<()> {
        let is_known = |name: &str| {
            known.split_whitespace().any(|it| match it.strip_suffix(".*") {
                Some(whole) => {
                    name.strip_prefix(whole).is_some_and(|it| it.is_empty() || it.starts_with('.'))
                }
                None => it == name,
            })
        };
        match self.location.config.keys().find(|name| !is_known(name)) {
            Some(name) => Err(self.unhonoured(name, nearest(name, known.split_whitespace()))),
            None => Ok(()),
        }
    }

    /// The first of `sources` that is set. Those in capitals are variables.
    pub fn text(self, sources: &str) -> Option<String> {
        sources.split(' ').find_map(|name| match name.starts_with(char::is_uppercase) {
            true => Some(variable(self.environment, name)?.to_string_lossy().into_owned()),
            false => self.location.config.get(name).filter(|it| !it.is_empty()).cloned(),
        })
    }

    pub fn required(self, sources: &str) -> Result<String> {
        self.text(sources).ok_or_else(|| self.invalid(sources, "a value"))
    }

    pub fn is_true(self, sources: &str) -> bool {
        self.text(sources).is_some_and(|it| it.eq_ignore_ascii_case("true") || it == "1")
    }

    /// One without a scheme has HTTPS.
    pub fn url(self, sources: &str) -> Result<Option<Url>> {
        let parse = |text: String| {
            let text = if text.contains("://") { text } else { format!("https://{text}") };
            Url::parse(&text)
                .ok()
                .filter(Url::has_host)
                .ok_or_else(|| self.invalid(sources, "a URL"))
        };
        self.text(sources).map(parse).transpose()
    }

    pub fn map(self, name: &str) -> Vec<(String, String)> {
        let prefix = format!("{name}.");
        let all = self.location.config.iter();
        all.filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value.clone())))
            .collect()
    }

    pub fn list(self, name: &str) -> Vec<String> {
        self.text(name).into_iter().chain(self.map(name).into_iter().map(|(_, it)| it)).collect()
    }

    /// `None` for the default one.
    pub fn workspace(self) -> Option<&'a str> {
        Some(self.location.workspace.as_str()).filter(|it| *it != "default")
    }

    /// `path` with the stack's home for a `~`.
    pub fn expand(self, path: &str) -> PathBuf {
        let in_home = path.strip_prefix("~/").zip(self.text("HOME"));
        in_home.map_or(path.into(), |(rest, home)| PathBuf::from(home).join(rest))
    }

    pub fn invalid(self, sources: &str, wanted: &'static str) -> BackendError {
        let name = sources.split(' ').next().unwrap_or_default().to_owned();
        BackendError::Invalid { backend: self.location.backend.clone(), name, wanted }
    }

    pub fn unhonoured(self, name: &str, nearest: Option<&str>) -> BackendError {
        let (backend, nearest) = (self.location.backend.clone(), nearest.map(Into::into));
        BackendError::Argument { backend, name: name.to_owned(), nearest }
    }
}

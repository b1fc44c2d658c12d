//! The variables from which the connection to the database takes secrets that its URL leaves out.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{ConnectionParameters, Settings};

/// Each with the parameter of a URL that takes its place.
const VARIABLES: [(&str, &str); 3] =
    [("PGPASSWORD", "password"), ("PGPASSFILE", "password"), ("PGSSLKEY", "sslkey")];

/// The file in the user's home that is read where such a variable is not set.
const HOME_FILES: [(&str, &str); 2] =
    [("PGPASSFILE", ".pgpass"), ("PGSSLKEY", ".postgresql/postgresql.key")];

/// `names`, and all of those variables.
pub fn with_its_variables(names: &BTreeSet<String>) -> BTreeSet<String> {
    names.iter().cloned().chain(VARIABLES.map(|(name, _)| name.to_owned())).collect()
}

impl Settings {
    /// Those that the daemon uses. The others can only be meant for a provider.
    pub(super) fn database_variables(&self) -> Vec<&'static str> {
        match self.database_url() {
            Ok(None) => Vec::new(),
            Ok(Some(url)) => used_by(url.expose()),
            Err(_) => used_by(""),
        }
    }

    /// The files in `home` from which the daemon may take its login.
    pub(super) fn database_files_in(&self, home: &Path) -> Vec<PathBuf> {
        let used = self.database_variables();
        HOME_FILES
            .iter()
            .filter(|(name, _)| used.contains(name))
            .map(|it| home.join(it.1))
            .collect()
    }
}

fn used_by(url: &str) -> Vec<&'static str> {
    let given = ConnectionParameters::read(url, |_| None).ok();
    let is_given = |parameter| given.as_ref().is_some_and(|given| given.get(parameter).is_some());
    VARIABLES.iter().filter(|(_, instead)| !is_given(instead)).map(|(name, _)| *name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_the_daemons_unless_the_url_takes_its_place() {
        let all = ["PGPASSWORD", "PGPASSFILE", "PGSSLKEY"];
        assert_eq!(used_by("postgres://me@db/aplomb"), all);
        assert_eq!(used_by("unreadable"), all);
        assert_eq!(used_by("postgres://me:word@db/aplomb"), ["PGSSLKEY"]);
        assert_eq!(used_by("postgres://me:word@a:1,b:2/aplomb"), ["PGSSLKEY"]);
        assert!(used_by("postgres://db/aplomb?password=word&sslkey=/key").is_empty());
    }
}

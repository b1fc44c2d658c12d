//! The token that the daemon gives a run. It is renewed all the time, so an environment only names it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::{fs, io};

pub const FILE_VARIABLE: &str = "APLOMB_IDENTITY_TOKEN_FILE";
/// A variable with this value gets the token itself when a program starts.
pub const PLACEHOLDER: &str = "$APLOMB_IDENTITY_TOKEN";

type Environment = BTreeMap<OsString, OsString>;

pub fn file(environment: &Environment) -> Option<&Path> {
    environment.get(OsStr::new(FILE_VARIABLE)).map(Path::new)
}

/// What a program that starts now gets.
pub fn filled_in(environment: &Environment) -> io::Result<Environment> {
    let mut filled = environment.clone();
    if let Some(file) = file(environment) {
        let token = fs::read_to_string(file).map_err(|error| {
            io::Error::other(format!("cannot read the identity token {}: {error}", file.display()))
        })?;
        filled.values_mut().filter(|it| *it == PLACEHOLDER).for_each(|it| *it = (&token).into());
    }
    Ok(filled)
}

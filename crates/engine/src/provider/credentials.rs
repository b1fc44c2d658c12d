//! A fingerprint of all that says where a provider acts, and as whom.

use std::ffi::OsStr;

use super::Processes;
use super::pool::{Key, KeyBuilder, named_files};
use crate::lang::names_credential;
use crate::value::{Value, json};

/// A variable counts if it holds a credential, or if its name has one of these words.
const WORDS: [&str; 22] = [
    "ACCOUNT",
    "ADDR",
    "ADDRESS",
    "CLIENT",
    "CLOUD",
    "CONFIG",
    "CONTEXT",
    "CREDENTIALS",
    "ENDPOINT",
    "HOST",
    "KEY",
    "KUBECONFIG",
    "NAMESPACE",
    "OWNER",
    "PROFILE",
    "PROJECT",
    "REGION",
    "ROLE",
    "SUBSCRIPTION",
    "TENANT",
    "URL",
    "USERNAME",
];
const WHOLE_NAMES: [&str; 5] = ["PGDATABASE", "PGHOST", "PGPORT", "PGUSER", "PGSERVICE"];
/// A name with one of these is about a token that is renewed all the time, for the same identity.
const RENEWED: [&str; 6] = [
    "WEB_IDENTITY_TOKEN",
    "FEDERATED_TOKEN",
    "OIDC_",
    "CONTAINER_AUTHORIZATION_TOKEN",
    "APLOMB_",
    "TF_VAR_",
];

/// `login` is the part of the provider's configuration that counts. Reads files.
pub fn fingerprint(processes: &Processes, login: &Value) -> Key {
    let counts = |name: &OsStr, value: &OsStr| {
        let name = name.to_string_lossy().to_ascii_uppercase();
        !is_renewed(&name)
            && (names_credential(&name)
                || WHOLE_NAMES.contains(&name.as_str())
                || name.split('_').any(|word| WORDS.contains(&word))
                || processes.secrets().is_in(&value.to_string_lossy()))
    };
    let variables = processes.environment().iter().filter(|(name, value)| counts(name, value));
    let mut key = KeyBuilder::default().environment(variables.clone());
    let mut given = Vec::new();
    login.walk(&mut Default::default(), &mut |path, value| {
        let name = path.to_string();
        let counts = !is_renewed(&name.to_ascii_uppercase());
        // What is not given has no part, so that a new version's new arguments change nothing.
        if counts
            && value.children().next().is_none()
            && value.items().is_none()
            && !value.is_null()
        {
            given.extend(
                json::encode(value, &value.ty()).map(|it| (name, it.to_string(), value.clone())),
            );
        }
        counts
    });
    key = given.iter().fold(key, |key, (name, text, _)| key.with(name).with(text));
    let texts = Value::tuple(given.into_iter().map(|(.., value)| value));
    let files = named_files(processes, variables.map(|(_, value)| value), Some(&texts), &[]);
    files.into_iter().fold(key, |key, (_, contents)| key.with(contents)).finish()
}

fn is_renewed(name: &str) -> bool {
    RENEWED.iter().any(|part| name.contains(part))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn only_what_may_lead_to_another_account_counts() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let of = |name: &str, is_file: bool, text: &str| {
            std::fs::write(&file, text).unwrap();
            let value = if is_file { file.to_str().unwrap() } else { text };
            let is_variable = name.starts_with(char::is_uppercase);
            let environment =
                is_variable.then(|| (name.into(), value.into())).into_iter().collect();
            let login = Value::object((!is_variable).then(|| (name, value.into())));
            fingerprint(&Processes::new(BTreeMap::new(), folder.path().into(), environment), &login)
        };
        let cases = [
            ("AWS_ACCESS_KEY_ID", false, true),
            ("AWS_PROFILE", false, true),
            ("VAULT_TOKEN", false, true),
            ("PGHOST", false, true),
            ("KUBECONFIG", true, true),
            ("GOOGLE_APPLICATION_CREDENTIALS", true, true),
            ("token", false, true),
            ("config_path", true, true),
            ("HOSTNAME", false, false),
            ("INVOCATION_ID", false, false),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", true, false),
            ("AZURE_FEDERATED_TOKEN_FILE", true, false),
            ("web_identity_token_file", true, false),
        ];
        for (name, is_file, counts) in cases {
            assert_eq!(of(name, is_file, "one") != of(name, is_file, "two"), counts, "{name}");
        }
    }
}

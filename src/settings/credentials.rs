//! The secrets that any stack's programs could come upon: the daemon's own, and credentials in
//! the environment.

use url::Url;

use super::secret::Text;
use super::{Settings, Stack};
use crate::lang::names_credential;
use crate::provider::identity_token;

/// The files in the data folder that hold generated secrets.
pub const ADMIN_TOKEN_FILE: &str = "admin-token";
pub const DATABASE_PASSWORD_FILE: &str = "database-password";
pub const ENCRYPTION_KEY_FILE: &str = "encryption-key";

impl Settings {
    /// Those that can be read, and afresh.
    pub fn credentials_around(&self, stack: &Stack) -> Vec<String> {
        let generated = [ADMIN_TOKEN_FILE, DATABASE_PASSWORD_FILE, ENCRYPTION_KEY_FILE];
        let generated = generated.map(|name| Text::File(self.data_dir.join(name)));
        let named = (self.repositories.values().flat_map(|it| it.secrets()))
            .chain(self.notifications.values().map(|it| it.secret()))
            .chain(self.sso.iter().flat_map(|it| &it.client_secret))
            .chain(&generated);
        let read = |text: &Text| Some(text.read("", &self.environment).ok()?.0);
        let mut found: Vec<_> = named.filter_map(read).collect();
        found.extend(self.database_url.iter().filter_map(read).filter_map(|it| password_in(&it)));

        let inherited = self.environment.to_map().into_iter();
        let inherited = inherited
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let of_phases =
            stack.phases.env_of_all().filter_map(|(name, it)| Some((name.clone(), read(it)?)));
        for (name, value) in inherited.chain(stack.plain_env()).chain(of_phases) {
            found.extend(password_in(&value));
            if name.starts_with("APLOMB_") && names_credential(&name) {
                found.extend(value.split([',', ' ', '\n']).map(str::to_owned));
            } else if holds_credential(&name, &value) {
                found.push(value);
            }
        }
        found
    }
}

/// A short value is mostly a stand-in such as `test`, and hiding that word would garble plans.
fn holds_credential(name: &str, value: &str) -> bool {
    names_credential(name)
        && value.len() >= 8
        && !value.contains(identity_token::PLACEHOLDER)
        && !std::path::Path::new(value).exists()
}

/// One that repeats the user's name keeps nothing secret.
fn password_in(url: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let parameter =
        || url.query_pairs().find(|(name, _)| name.ends_with("password")).map(|(_, it)| it);
    let written = url.password().filter(|password| *password != url.username());
    let written = written.map(|it| percent_encoding::percent_decode_str(it).decode_utf8_lossy());
    written.or_else(parameter).map(Into::into)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn the_daemons_secrets_and_credentials_in_the_environment_are_found_and_nothing_else() {
        let text = "database_url = 'postgres://me:of%20the-database@db/aplomb'
                    repositories.r = { url = 'r.git', webhook_secret = 'of-the-webhook' }
                    stacks.s = { repository = 'r', env.API_KEY = 'of-the-settings', env.ZONE = 'eu-west-1' }";
        let environment = [
            ("HOME", "/home"),
            ("APLOMB_ADMIN_TOKEN", "admin"),
            ("APLOMB_OLD_ENCRYPTION_KEYS", "first,second"),
            ("APLOMB_LOG", "info,aplomb=debug"),
            ("AWS_SECRET_ACCESS_KEY", "of-the-cloud"),
            ("AWS_SESSION_TOKEN", "test"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "/run/secrets/token"),
            ("GOOGLE_APPLICATION_CREDENTIALS", "/dev/null"),
            ("HTTPS_PROXY", "http://me:of-the-proxy@proxy"),
            ("PGPASSWORD", "of-a-provider"),
        ];
        let settings =
            Settings::parse(Path::new("/a.toml"), text, environment.into_iter().collect());
        let settings = settings.unwrap();
        let mut found = settings.credentials_around(&settings.stacks["s"]);
        found.sort();
        let expected = "admin|first|of the-database|of-a-provider|of-the-cloud|of-the-proxy|\
                        of-the-settings|of-the-webhook|second";
        assert_eq!(found.join("|"), expected);
    }
}

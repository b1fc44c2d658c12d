//! A repository's `github_app`.

use url::Url;

use super::entry::Entry;
use super::error::Problem;
use super::preview::{Previews, project};
use super::secret::{Text, TextReader};
use super::sso::plain_url;
use crate::source::git::RemoteUrl;
use crate::source::hosts::{Host, Project};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppLogin {
    pub id: i64,
    pub private_key: Text,
    pub project: Project,
}

impl AppLogin {
    pub fn read(
        table: &Entry<'_>,
        url: &RemoteUrl,
        previews: Option<&Previews>,
        texts: &mut TextReader<'_>,
    ) -> Result<Self, Problem> {
        let section = table.section(&["app_id", "private_key", "api_url", "project"])?;
        let required =
            |key| section.get(key).ok_or_else(|| table.problem(format!("needs `{key}`")));
        let url = Url::parse(&url.to_string()).ok().filter(|it| it.scheme().starts_with("http"));
        let url = url.ok_or_else(|| table.problem("needs an https `url` beside it"))?;
        let usual = previews.map_or_else(|| project_at(url), |it| it.project.clone());
        if usual.host != Host::GitHub {
            return Err(table.problem("cannot serve previews on another kind of host"));
        }
        let (id, key) = (required("app_id")?, required("private_key")?);
        if key.value.as_str().is_some_and(|text| !text.contains("PRIVATE KEY")) {
            return Err(
                key.problem(r#"must be a private key itself; for a path, write { file = "…" }"#)
            );
        }
        Ok(Self {
            id: id.integer()?.try_into().map_err(|_| id.problem("is too large"))?,
            private_key: texts.text(key)?,
            project: Project {
                host: Host::GitHub,
                api_url: section.read("api_url", plain_url)?.unwrap_or(usual.api_url),
                path: section
                    .read("project", |it| project(it, Host::GitHub))?
                    .unwrap_or(usual.path),
            },
        })
    }
}

fn project_at(mut url: Url) -> Project {
    let path = url.path().trim_matches('/').trim_end_matches(".git").to_owned();
    let host = url.host_str().unwrap_or_default().to_owned();
    let is_hosted = host == "github.com" || host.ends_with(".ghe.com");
    // None of these fails for an address that has a host.
    let _ = (url.set_username(""), url.set_password(None));
    let _ = url.set_host(Some(&if is_hosted { format!("api.{host}") } else { host }));
    url.set_path(if is_hosted { "" } else { "api/v3" });
    Project { host: Host::GitHub, api_url: url, path }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_found_from_the_address_of_the_repository() {
        for (url, api) in [
            ("https://github.com/ops/infra.git", "https://api.github.com/"),
            ("https://acme.ghe.com/ops/infra", "https://api.acme.ghe.com/"),
            ("https://git.test:8443/ops/infra/", "https://git.test:8443/api/v3"),
        ] {
            let Project { api_url, path, .. } = project_at(url.parse().unwrap());
            assert_eq!((api_url.as_str(), &*path), (api, "ops/infra"));
        }
    }
}

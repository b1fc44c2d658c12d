//! Names where a state is, whatever the credentials and however it is spelt.

use sha2::{Digest, Sha256};

use super::arguments::Arguments;
use super::{azure, gcs, pg, remote, s3};
use crate::Environment;
use crate::lang::functions::hex;
use crate::provider::Location;

/// Such as `s3://acme-state/network.tfstate`. It holds no secret. `None` if the arguments lack a
/// part of it, and for a backend that has no names outside one machine.
pub fn place(location: &Location, environment: &Environment) -> Option<String> {
    let arguments = Arguments { location, environment };
    let at = |sources| {
        let url = arguments.url(sources).ok().flatten();
        let server =
            url.map(|it| it[url::Position::BeforeHost..url::Position::AfterPort].to_owned());
        server
            .filter(|it| !it.ends_with(".amazonaws.com"))
            .map(|it| format!(" at {it}"))
            .unwrap_or_default()
    };
    Some(match location.backend.as_str() {
        "s3" => format!(
            "s3://{}/{}{}",
            arguments.text("bucket")?,
            s3::key(arguments).ok()?,
            at(s3::ENDPOINT)
        ),
        "gcs" => {
            format!(
                "gs://{}/{}.tfstate{}",
                arguments.text("bucket")?,
                gcs::stem(arguments),
                at(gcs::ENDPOINT)
            )
        }
        "azurerm" => crate::http::shown(&azure::blob_url(arguments).ok()?),
        "pg" => pg::place(arguments).ok()?,
        "http" => {
            let url = arguments.url("address TF_HTTP_ADDRESS").ok()??;
            // A query may tell states apart, and may hold a token.
            let query = url.query().map(|it| format!(" ({})", &hex(&Sha256::digest(it))[..8]));
            crate::http::shown(&url) + &query.unwrap_or_default()
        }
        "remote" | "cloud" => remote::names(arguments).ok()?.join("/"),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_has_the_workspace_and_no_credential() {
        for (backend, workspace, config, expected) in [
            ("s3", "default", "bucket=b key=a/k secret_key=x region=r", "s3://b/a/k"),
            (
                "s3",
                "prod",
                "bucket=b key=k endpoints.s3=http://u:x@minio:9000/",
                "s3://b/env:/prod/k at minio:9000",
            ),
            ("s3", "prod", "bucket=b key=k workspace_key_prefix=", "s3://b/prod/k"),
            ("gcs", "default", "bucket=b prefix=/net", "gs://b/net/default.tfstate"),
            (
                "azurerm",
                "prod",
                "storage_account_name=a container_name=c key=k sas_token=x",
                "https://a.blob.core.windows.net/c/kenv%3Aprod",
            ),
            (
                "pg",
                "prod",
                "conn_str=postgres://u:x@db/s",
                "postgres://db:5432/s terraform_remote_state.states/prod",
            ),
            ("http", "default", "address=https://u:x@h/s", "https://h/s"),
            (
                "remote",
                "eu",
                "organization=o workspaces.prefix=net- token=x",
                "app.terraform.io/o/net-eu",
            ),
        ] {
            let config = config.split(' ').filter_map(|it| it.split_once('='));
            let config = config.map(|(name, value)| (name.into(), value.into())).collect();
            let location =
                Location { backend: backend.into(), workspace: workspace.into(), config };
            assert_eq!(place(&location, &Environment::new()).as_deref(), Some(expected));
        }
    }
}

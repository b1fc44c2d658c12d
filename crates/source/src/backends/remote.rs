//! The `remote` backend and the `cloud` block, which are only read.

use serde_json::Value as Json;
use url::Url;

use super::arguments::Arguments;
use super::transport::below;
use super::{Backend, BackendError, LockInfo, Result};
use crate::discovery::Services;
use crate::{Environment, http};

pub const READ_ONLY: &str = "to a `remote` backend or a `cloud` block";
pub const ARGUMENTS: &str = "hostname organization token workspaces.name workspaces.prefix workspaces.tags.* workspaces.project";

pub struct Remote {
    environment: Environment,
    api: Url,
    workspace: Url,
    token: String,
}

/// Of the host, the organization and the workspace.
pub fn names(arguments: Arguments) -> Result<[String; 3]> {
    let host =
        arguments.text("hostname TF_CLOUD_HOSTNAME").unwrap_or_else(|| "app.terraform.io".into());
    let prefixed =
        || Some(arguments.text("workspaces.prefix").unwrap_or_default() + arguments.workspace()?);
    let workspace = arguments.text("workspaces.name").or_else(prefixed);
    let workspace = workspace.ok_or_else(|| {
        arguments.invalid("workspaces", "a `name`, unless the stack has a `workspace`,")
    })?;
    Ok([host, arguments.required("organization TF_CLOUD_ORGANIZATION")?, workspace])
}

impl Remote {
    pub fn new(arguments: Arguments) -> Result<Self> {
        let [host, organization, workspace] = names(arguments)?;
        let services = Services::new(arguments.environment).map_err(BackendError::failed)?;
        let token = arguments.text("token").or_else(|| services.token(&host).map(Into::into));
        let token = token.ok_or_else(|| {
            BackendError::Credentials(format!("no TF_TOKEN_ variable has a token for {host}"))
        })?;
        let api = services.locate(&host, "tfe.v2").map_err(BackendError::failed)?;
        let workspace =
            below(&api, &format!("organizations/{organization}/workspaces/{workspace}"));
        Ok(Self { environment: arguments.environment.clone(), api, workspace, token })
    }

    /// The token goes only to the API's own server.
    fn get(&self, url: &Url) -> Result<Vec<u8>> {
        let tls = ureq::tls::TlsConfig::builder().provider(ureq::tls::TlsProvider::NativeTls);
        let tls = tls.root_certs(ureq::tls::RootCerts::PlatformVerifier).build();
        let token = Some(&*self.token).filter(|_| url.origin() == self.api.origin());
        let answer =
            http::Client::for_state(&self.environment, tls, Default::default()).get(url, token);
        Ok(answer.map_err(|error| BackendError::failed(error.cause))?.body)
    }

    fn data(&self, url: &Url) -> Result<Json> {
        Ok(serde_json::from_slice::<Json>(&self.get(url)?).map_err(BackendError::failed)?["data"]
            .take())
    }
}

impl Backend for Remote {
    fn version(&mut self) -> Result<Option<String>> {
        let workspace = self.data(&self.workspace)?;
        Ok(workspace["relationships"]["current-state-version"]["data"]["id"]
            .as_str()
            .map(Into::into))
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        let Some(id) = self.version()? else { return Ok(Vec::new()) };
        let version = self.data(&below(&self.api, &format!("state-versions/{id}")))?;
        let url = version["attributes"]["hosted-state-download-url"]
            .as_str()
            .and_then(|it| self.api.join(it).ok());
        self.get(
            &url.ok_or_else(|| BackendError::failed("the server gives no address for the state"))?,
        )
    }

    fn holder(&mut self) -> Result<Option<LockInfo>> {
        Ok((self.data(&self.workspace)?["attributes"]["locked"] == true).then(LockInfo::default))
    }

    fn lock(&mut self, _: &LockInfo) -> Result<Option<LockInfo>> {
        Err(BackendError::ReadOnly(READ_ONLY))
    }

    fn unlock(&mut self, _: &LockInfo) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, _: &[u8], _: &LockInfo) -> Result<()> {
        Err(BackendError::ReadOnly(READ_ONLY))
    }
}

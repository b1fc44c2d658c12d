//! Credentials for the `azurerm` backend.

use std::path::Path;

use reqsign_azure_storage::{
    AzureCliCredentialProvider, ClientSecretCredentialProvider, Credential, ImdsCredentialProvider,
    RequestSigner, StaticCredentialProvider, WorkloadIdentityCredentialProvider,
};
use reqsign_core::{Context, ProvideCredentialChain, Signer};
use serde_json::Value as Json;
use url::Url;

use super::arguments::Arguments;
use super::transport::{self, Transport, below, succeeded};
use super::{BackendError, Result, signing};

pub const ARGUMENTS: &str = "environment access_key sas_token resource_group_name subscription_id tenant_id
    client_id client_id_file_path client_secret client_secret_file_path use_azuread_auth use_cli use_msi
    msi_endpoint use_oidc oidc_token oidc_token_file_path use_aks_workload_identity";
/// They would choose another server or another identity.
const REFUSED_VARIABLES: [&str; 4] = [
    "ARM_METADATA_HOST",
    "ARM_CLIENT_CERTIFICATE",
    "ARM_CLIENT_CERTIFICATE_PATH",
    "ARM_CUSTOMER_PROVIDED_KEY",
];
const STORAGE: &str = "https://storage.azure.com";

type Chain = ProvideCredentialChain<Credential>;

/// The hosts of one of Azure's clouds.
pub struct Cloud {
    pub storage: &'static str,
    login: &'static str,
    manager: &'static str,
}

impl Cloud {
    pub fn of(arguments: Arguments) -> Result<Self> {
        let (storage, login, manager) = match arguments
            .text("environment ARM_ENVIRONMENT")
            .as_deref()
        {
            None | Some("public") => {
                ("core.windows.net", "login.microsoftonline.com", "management.azure.com")
            }
            Some("usgovernment") => (
                "core.usgovcloudapi.net",
                "login.microsoftonline.us",
                "management.usgovcloudapi.net",
            ),
            Some("china") => {
                ("core.chinacloudapi.cn", "login.chinacloudapi.cn", "management.chinacloudapi.cn")
            }
            Some(_) => {
                return Err(arguments.invalid("environment", "`public`, `usgovernment` or `china`"));
            }
        };
        Ok(Self { storage, login, manager })
    }
}

pub fn credentials(
    arguments: Arguments,
    transport: &Transport,
    folder: &Path,
) -> Result<(Context, Chain)> {
    if let Some(name) = REFUSED_VARIABLES.into_iter().find(|name| arguments.text(name).is_some()) {
        return Err(arguments.unhonoured(name, None));
    }
    let mut environment = arguments.environment.clone();
    let client = text_or_file(arguments, folder, "client_id")?;
    environment.extend(client.map(|it| ("AZURE_CLIENT_ID".into(), it.into())));
    environment.extend(
        arguments.text("tenant_id ARM_TENANT_ID").map(|it| ("AZURE_TENANT_ID".into(), it.into())),
    );
    let (context, account) = (
        signing::context(transport, &environment, folder),
        arguments.required("storage_account_name")?,
    );
    let with_key =
        |key: &str| Chain::new().push(StaticCredentialProvider::new_shared_key(&account, key));
    let chain = match (
        arguments.text("access_key ARM_ACCESS_KEY"),
        arguments.text("sas_token ARM_SAS_TOKEN"),
    ) {
        (Some(key), _) => with_key(&key),
        (None, Some(token)) => Chain::new()
            .push(StaticCredentialProvider::new_sas_token(token.trim_start_matches('?'))),
        _ if arguments.is_true("use_azuread_auth ARM_USE_AZUREAD") => {
            identity(arguments, folder, STORAGE)?
        }
        _ => with_key(&account_key(arguments, transport, &context, folder, &account)?),
    };
    Ok((context, chain))
}

/// Gives tokens for `resource`.
fn identity(arguments: Arguments, folder: &Path, resource: &str) -> Result<Chain> {
    let (authority, scope) =
        (format!("https://{}", Cloud::of(arguments)?.login), format!("{resource}/.default"));
    let federated = || {
        WorkloadIdentityCredentialProvider::new().with_authority_host(&authority).with_scope(&scope)
    };
    Ok(if let Some(secret) = text_or_file(arguments, folder, "client_secret")? {
        let client = ClientSecretCredentialProvider::new().with_client_secret(secret);
        Chain::new().push(client.with_authority_host(&authority).with_scope(&scope))
    } else if arguments.is_true("use_oidc ARM_USE_OIDC")
        || arguments.is_true("use_aks_workload_identity ARM_USE_AKS_WORKLOAD_IDENTITY")
    {
        let file = || {
            arguments.required(
                "oidc_token_file_path ARM_OIDC_TOKEN_FILE_PATH AZURE_FEDERATED_TOKEN_FILE",
            )
        };
        Chain::new().push(match arguments.text("oidc_token ARM_OIDC_TOKEN") {
            Some(token) => federated().with_subject_token(token),
            None => federated().with_federated_token_file(file()?),
        })
    } else if arguments.is_true("use_msi ARM_USE_MSI") {
        let machine = ImdsCredentialProvider::new().with_resource(format!("{resource}/"));
        Chain::new().push(
            arguments
                .text("msi_endpoint ARM_MSI_ENDPOINT")
                .into_iter()
                .fold(machine, |it, url| it.with_endpoint(url)),
        )
    } else if arguments.text("use_cli ARM_USE_CLI").is_none_or(|it| it != "false") {
        let cli = AzureCliCredentialProvider::new().with_resource(format!("{resource}/"));
        Chain::new().push(
            arguments
                .text("tenant_id ARM_TENANT_ID")
                .into_iter()
                .fold(cli, |it, id| it.with_tenant_id(id)),
        )
    } else {
        return Err(BackendError::Credentials("the backend has no way to log in".into()));
    })
}

/// Asks the resource manager, as OpenTofu does without `use_azuread_auth`.
fn account_key(
    arguments: Arguments,
    transport: &Transport,
    context: &Context,
    folder: &Path,
    account: &str,
) -> Result<String> {
    let manager = format!("https://{}", Cloud::of(arguments)?.manager);
    let group = arguments.required("resource_group_name")?;
    let subscription = match arguments.text("subscription_id ARM_SUBSCRIPTION_ID") {
        Some(id) => id,
        None => {
            let asked = signing::wait(
                context.command_execute("az", &["account", "show", "--query=id", "--output=tsv"]),
            );
            let id = asked
                .ok()
                .filter(|it| it.status == 0)
                .ok_or_else(|| arguments.invalid("subscription_id", "a value"))?;
            String::from_utf8_lossy(&id.stdout).trim().to_owned()
        }
    };
    let path = format!(
        "subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Storage/storageAccounts/{account}/listKeys"
    );
    let mut url = below(&Url::parse(&manager).map_err(BackendError::failed)?, &path);
    url.set_query(Some("api-version=2023-05-01"));
    let signer = Signer::new(
        context.clone(),
        identity(arguments, folder, &manager)?,
        RequestSigner::bearer(),
    );
    let answer =
        succeeded(signing::send(transport, &signer, transport::request("POST", &url, &[], &[])?)?)?;
    let keys: Json = serde_json::from_slice(answer.body()).unwrap_or_default();
    let key = keys["keys"][0]["value"].as_str().map(str::to_owned);
    key.ok_or_else(|| BackendError::Credentials("the storage account has no key".into()))
}

/// The argument `name`, or what the file of `NAME_file_path` holds.
fn text_or_file(arguments: Arguments, folder: &Path, name: &str) -> Result<Option<String>> {
    let given = |name: &str| arguments.text(&format!("{name} ARM_{}", name.to_uppercase()));
    let Some(file) = given(&format!("{name}_file_path")) else { return Ok(given(name)) };
    let bytes = signing::read(&folder.join(file)).map_err(BackendError::failed)?;
    Ok(Some(String::from_utf8_lossy(&bytes).trim().to_owned()))
}

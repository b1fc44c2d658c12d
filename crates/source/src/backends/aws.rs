//! Credentials, regions and endpoints for the `s3` backend.

use std::path::Path;

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    DefaultCredentialProvider, RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::Signer;
use sha2::{Digest, Sha256};
use url::Url;

use super::arguments::Arguments;
use super::transport::{self, Headers, Response, Transport};
use super::{BackendError, Result, signing};
use crate::Environment;
use crate::lang::functions::hex;

pub const ARGUMENTS: &str = "region access_key secret_key token profile shared_credentials_file
    shared_credentials_files shared_config_files role_arn session_name external_id
    assume_role_duration_seconds assume_role_policy assume_role_policy_arns.* assume_role_tags.*
    assume_role.role_arn assume_role.duration assume_role.external_id assume_role.policy
    assume_role.policy_arns.* assume_role.session_name assume_role.tags.* assume_role_with_web_identity.*
    endpoints.sts sts_endpoint sts_region allowed_account_ids.* forbidden_account_ids.* custom_ca_bundle
    insecure http_proxy https_proxy no_proxy ec2_metadata_service_endpoint use_fips_endpoint
    use_dualstack_endpoint skip_metadata_api_check";
/// They are about checks and retries that change no result.
pub const WITHOUT_EFFECT: &str = "skip_credentials_validation skip_region_validation
    skip_requesting_account_id max_retries retry_mode endpoints.iam iam_endpoint";
/// Arguments that the signing crate takes as variables.
const AS_VARIABLES: [(&str, &str); 7] = [
    ("AWS_SHARED_CREDENTIALS_FILE", "shared_credentials_files shared_credentials_file"),
    ("AWS_CONFIG_FILE", "shared_config_files AWS_SHARED_CONFIG_FILE"),
    ("AWS_ENDPOINT_URL_STS", STS_ENDPOINT),
    ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint"),
    ("HTTP_PROXY", "http_proxy"),
    ("HTTPS_PROXY", "https_proxy http_proxy"),
    ("NO_PROXY", "no_proxy"),
];
const STS_ENDPOINT: &str = "endpoints.sts sts_endpoint AWS_ENDPOINT_URL_STS AWS_STS_ENDPOINT";

/// It renews credentials that expire.
pub struct Aws {
    transport: Transport,
    signer: Signer<Credential>,
    region: String,
    profile_endpoint: Option<Url>,
}

impl Aws {
    pub fn new(arguments: Arguments, folder: &Path) -> Result<Self> {
        let environment = environment(arguments);
        let bundle = arguments.text("custom_ca_bundle AWS_CA_BUNDLE SSL_CERT_FILE");
        let bundle = bundle.map(|it| folder.join(arguments.expand(&it)));
        let transport =
            Transport::new(&environment, bundle.as_deref(), arguments.is_true("insecure"))?;
        let context = signing::context(&transport, &environment, folder);
        let region = arguments.required("region AWS_REGION AWS_DEFAULT_REGION")?;
        let sts_region = arguments.text("sts_region").unwrap_or_else(|| region.clone());
        let sts = RequestSigner::new("sts", &sts_region);
        let mut signer =
            Signer::new(context.clone(), first_credentials(arguments, &sts_region)?, sts);
        if let Some(role) = arguments.text("assume_role.role_arn role_arn") {
            let assumed =
                assume_role(arguments, AssumeRoleCredentialProvider::new(role, signer.clone()))?;
            signer = signer.with_credential_provider(
                assumed.with_region(sts_region).with_regional_sts_endpoint(),
            );
        }
        let profile = arguments
            .text("profile")
            .into_iter()
            .fold(SharedConfig::new(), SharedConfig::with_profile);
        let profile = signing::wait(profile.load(&context)).ok();
        let profile_endpoint = profile.and_then(|it| Url::parse(it.endpoint_url()?).ok());
        let aws = Self { transport, signer, region, profile_endpoint };
        aws.check_account(arguments).map(|()| aws)
    }

    pub fn endpoint(&self, arguments: Arguments, service: &str, sources: &str) -> Result<Url> {
        if let Some(url) = arguments.url(sources)?.or(self.profile_endpoint.clone()) {
            return Ok(url);
        }
        let region = &self.region;
        let fips =
            if arguments.is_true("use_fips_endpoint AWS_USE_FIPS_ENDPOINT") { "-fips" } else { "" };
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let host =
            match (arguments.is_true("use_dualstack_endpoint AWS_USE_DUALSTACK_ENDPOINT"), service)
            {
                (false, _) => format!("{service}{fips}.{region}.{domain}"),
                (true, "s3") => format!("s3{fips}.dualstack.{region}.{domain}"),
                (true, _) => format!("{service}{fips}.{region}.api.aws"),
            };
        let url =
            Url::parse(&format!("https://{host}")).ok().filter(|it| it.host_str() == Some(&host));
        url.ok_or_else(|| arguments.invalid("region", "a region's name"))
    }

    pub fn send(
        &self,
        service: &str,
        method: &str,
        url: &Url,
        mut headers: Headers,
        body: &[u8],
    ) -> Result<Response> {
        headers.push(("x-amz-content-sha256", hex(&Sha256::digest(body))));
        let signer =
            self.signer.clone().with_request_signer(RequestSigner::new(service, &self.region));
        let mut request = transport::request(method, url, &headers, body)?;
        if method == "PUT" {
            request.extensions_mut().insert(transport::Once);
        }
        signing::send(&self.transport, &signer, request)
    }

    fn check_account(&self, arguments: Arguments) -> Result<()> {
        let (allowed, forbidden) =
            (arguments.list("allowed_account_ids"), arguments.list("forbidden_account_ids"));
        if allowed.is_empty() && forbidden.is_empty() {
            return Ok(());
        }
        let url = self.endpoint(arguments, "sts", &format!("{STS_ENDPOINT} AWS_ENDPOINT_URL"))?;
        let form = vec![("content-type", "application/x-www-form-urlencoded".into())];
        let answer =
            self.send("sts", "POST", &url, form, b"Action=GetCallerIdentity&Version=2011-06-15")?;
        let account =
            transport::element(&transport::succeeded(answer)?, "Account").unwrap_or_default();
        if forbidden.contains(&account) || !(allowed.is_empty() || allowed.contains(&account)) {
            return Err(BackendError::Credentials(format!(
                "the backend does not allow the account {account}"
            )));
        }
        Ok(())
    }
}

fn environment(arguments: Arguments) -> Environment {
    let mut environment = arguments.environment.clone();
    for (name, sources) in AS_VARIABLES {
        environment
            .extend(arguments.text(sources).map(|it| (name.into(), arguments.expand(&it).into())));
    }
    if arguments.is_true("skip_metadata_api_check") {
        environment.insert("AWS_EC2_METADATA_DISABLED".into(), "true".into());
    }
    environment
}

/// Those with which a role is then assumed, if there is one.
fn first_credentials(arguments: Arguments, region: &str) -> Result<DefaultCredentialProvider> {
    let web = |name: &str| format!("assume_role_with_web_identity.{name}");
    let mut identity = AssumeRoleWithWebIdentityCredentialProvider::new()
        .with_region(region.into())
        .with_regional_sts_endpoint();
    let only = DefaultCredentialProvider::builder()
        .no_env()
        .no_profile()
        .no_sso()
        .no_process()
        .no_ecs()
        .no_imds();
    if !arguments.map("assume_role_with_web_identity").is_empty() {
        identity = identity
            .with_role_arn(arguments.required(&format!("{} AWS_ROLE_ARN", web("role_arn")))?);
        identity = match arguments
            .text(&format!("{} AWS_WEB_IDENTITY_TOKEN", web("web_identity_token")))
        {
            Some(token) => identity.with_subject_token(token),
            None => {
                let file = arguments.required(&format!(
                    "{} AWS_WEB_IDENTITY_TOKEN_FILE",
                    web("web_identity_token_file")
                ))?;
                identity.with_web_identity_token_file(arguments.expand(&file))
            }
        };
        identity = arguments
            .text(&web("session_name"))
            .into_iter()
            .fold(identity, |it, name| it.with_role_session_name(name));
        identity = arguments
            .text(&web("policy"))
            .into_iter()
            .fold(identity, |it, policy| it.with_policy(policy));
        identity = seconds(arguments, &web("duration"))?
            .into_iter()
            .fold(identity, |it, n| it.with_duration_seconds(n));
        return Ok(only
            .web_identity(identity.with_policy_arns(arguments.list(&web("policy_arns"))))
            .build());
    }
    if let Some((key, secret)) = arguments.text("access_key").zip(arguments.text("secret_key")) {
        let given = StaticCredentialProvider::new(&key, &secret);
        let given =
            arguments.text("token").iter().fold(given, |it, token| it.with_session_token(token));
        return Ok(only.no_web_identity().build().push_front(given));
    }
    let usual = DefaultCredentialProvider::builder().web_identity(identity);
    // A profile that the backend names wins over variables, and nothing else stands in for it.
    Ok(match arguments.text("profile") {
        Some(profile) => usual.with_profile(profile).no_env().build(),
        None => usual.build(),
    })
}

fn assume_role(
    arguments: Arguments,
    mut role: AssumeRoleCredentialProvider,
) -> Result<AssumeRoleCredentialProvider> {
    let name = arguments.text("assume_role.session_name session_name");
    role = role.with_role_session_name(name.unwrap_or_else(|| "aplomb".into()));
    role = arguments
        .text("assume_role.external_id external_id")
        .into_iter()
        .fold(role, |it, id| it.with_external_id(id));
    role = arguments
        .text("assume_role.policy assume_role_policy")
        .into_iter()
        .fold(role, |it, text| it.with_policy(text));
    let duration = seconds(arguments, "assume_role.duration assume_role_duration_seconds")?;
    role = duration.into_iter().fold(role, |it, n| it.with_duration_seconds(n));
    let policies =
        [arguments.list("assume_role.policy_arns"), arguments.list("assume_role_policy_arns")]
            .concat();
    Ok(role
        .with_policy_arns(policies)
        .with_tags([arguments.map("assume_role.tags"), arguments.map("assume_role_tags")].concat()))
}

/// Of a number, or of a duration such as `1h30m`.
fn seconds(arguments: Arguments, sources: &str) -> Result<Option<u32>> {
    let parse = |text: String| {
        let duration = || text.parse::<jiff::SignedDuration>().ok()?.as_secs().try_into().ok();
        text.parse().ok().or_else(duration).ok_or_else(|| arguments.invalid(sources, "a duration"))
    };
    arguments.text(sources).map(parse).transpose()
}

//! OpenTofu's CLI configuration: where its files are, and what they say about hosts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use url::{Position, Url};

use super::disk::names_in;
use super::{Environment, hcl1, under, variable};
use crate::lang::ast::{Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Source, Span, constant, syntax};
use crate::value::Value;

/// Hosts are as [`canonical_host`] gives them.
#[derive(Default)]
pub struct CliConfig {
    pub tokens: BTreeMap<String, String>,
    /// By host and service, the addresses that `host` blocks put in place of discovery.
    pub services: BTreeMap<String, BTreeMap<String, String>>,
    pub has_credentials_helper: bool,
    /// The `provider_installation` blocks.
    pub installation: Vec<Block>,
}

impl CliConfig {
    pub fn load(environment: &Environment) -> Result<Self, Diagnostics> {
        let mut config = Self::default();
        for file in files(environment)? {
            config.read(&file)?;
        }
        config.tokens.extend(environment.iter().filter_map(|(name, token)| {
            let host = name.to_str()?.strip_prefix("TF_TOKEN_")?;
            let host = canonical_host(&host.replace("__", "-").replace('_', "."))?;
            Some((host, token.to_str().filter(|token| !token.is_empty())?.to_owned()))
        }));
        Ok(config)
    }

    /// The file's other settings are about OpenTofu's own working.
    fn read(&mut self, file: &Path) -> Result<(), Diagnostics> {
        let text = fs::read_to_string(file).map_err(|cause| {
            let file = file.display();
            Diagnostic::error(format!("cannot read the CLI configuration {file}: {cause}"))
        })?;
        let is_json = text.trim_start().starts_with('{');
        // The parser says what is wrong with a text that cannot be rewritten.
        let text = if is_json { text } else { hcl1::modernise(&text).unwrap_or(text) };
        let source = Source::confidential(file.display().to_string(), text);
        let body = if is_json { syntax::json_body(&source) } else { syntax::native_body(&source) }?;
        let mut reader = BodyReader::new(body, Span::new(&source, 0..0));
        let mut diagnostics = Diagnostics::default();
        self.installation.extend(reader.blocks("provider_installation", &[]));
        self.has_credentials_helper |= !reader.blocks("credentials_helper", &["name"]).is_empty();
        for block in reader.blocks("credentials", &["host"]) {
            let token = host_argument(block, "token", "a string", text_of);
            self.tokens.extend(diagnostics.keep(token).flatten());
        }
        for block in reader.blocks("host", &["name"]) {
            let services = host_argument(block, "services", "a map of addresses", |value| {
                let fields = value.fields()?.iter();
                Some(fields.filter_map(|(id, url)| Some((id.to_string(), text_of(url)?))).collect())
            });
            self.services.extend(diagnostics.keep(services).flatten());
        }
        reader.rest(&mut diagnostics);
        diagnostics.or(())
    }
}

/// In lower case and Punycode, without the port if that is 443.
pub fn canonical_host(host: &str) -> Option<String> {
    let url = Url::parse(&format!("https://{host}")).ok();
    let url = url.filter(|_| !host.contains(['/', '\\', '@', '?', '#']))?;
    Some(url[Position::BeforeHost..Position::AfterPort].to_owned())
}

fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// The host that labels `block`, with one argument if it is there.
fn host_argument<T>(
    block: Block,
    name: &str,
    wanted: &str,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Result<Option<(String, T)>, Diagnostics> {
    let host = block.labels.first().and_then(|label| canonical_host(&label.name));
    let host =
        host.ok_or_else(|| Diagnostic::error("this must name a host").at(&block.header()))?;
    let Some(expr) = BodyReader::of(block).argument(name) else { return Ok(None) };
    Ok(Some((host, read_constant(&expr, wanted, read)?)))
}

/// The constant value of `expr`, as `read` takes it. `wanted` says what `read` accepts.
pub fn read_constant<T>(
    expr: &Expr,
    wanted: &str,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, Diagnostics> {
    let wrong = || Diagnostic::error(format!("this must be {wanted}")).at(&expr.span).into();
    read(&constant(expr)?).ok_or_else(wrong)
}

fn files(environment: &Environment) -> Result<Vec<PathBuf>, Diagnostic> {
    let named = |name| variable(environment, name);
    if let Some(file) = named("TF_CLI_CONFIG_FILE").or(named("TERRAFORM_CONFIG")) {
        return Ok(vec![file.into()]);
    }
    let first_existing = |candidates: &[(&str, &str)]| {
        let paths = candidates.iter().map(|(name, relative)| under(environment, name, relative));
        paths.flatten().find(|path| path.exists())
    };
    let mut files = Vec::from_iter(first_existing(&[
        ("HOME", ".tofurc"),
        ("HOME", ".terraformrc"),
        ("XDG_CONFIG_HOME", "opentofu/tofurc"),
    ]));
    if let Some(folder) =
        first_existing(&[("HOME", ".terraform.d"), ("XDG_CONFIG_HOME", "opentofu")])
    {
        let is_config = |name: &String| name.ends_with(".tfrc") || name.ends_with(".tfrc.json");
        let names = names_in(&folder)?.into_iter().filter(is_config);
        files.extend(names.map(|name| folder.join(name)));
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_comes_from_a_variable_then_the_credentials_file_then_a_block() {
        let home = tempfile::TempDir::new().unwrap();
        let block = |host| format!("credentials \"{host}\" {{ token = \"block\" }}\n");
        let blocks = ["A.test:443", "b.test", "my-c.test"].map(block).concat();
        let host = "host \"a.test\" {\nservices {\n\"modules.v1\" = \"/m/\"\n}\n}\n";
        fs::write(home.path().join(".tofurc"), blocks + host).unwrap();
        fs::create_dir(home.path().join(".terraform.d")).unwrap();
        let json = r#"{"credentials": {"b.test": {"token": "file"}, "my-c.test": {"token": "x"}}}"#;
        fs::write(home.path().join(".terraform.d/credentials.tfrc.json"), json).unwrap();
        let environment =
            [("HOME".into(), home.path().into()), ("TF_TOKEN_my__c_test".into(), "set".into())];

        let config = CliConfig::load(&environment.into()).unwrap();
        let tokens = ["a.test", "b.test", "my-c.test"].map(|host| &*config.tokens[host]);
        assert_eq!(tokens, ["block", "file", "set"]);
        assert_eq!(config.services["a.test"]["modules.v1"], "/m/");
    }

    #[test]
    fn the_forms_of_hcl_1_are_read() {
        let load = |text: &str| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            CliConfig::load(&[("TF_CLI_CONFIG_FILE".into(), file.path().into())].into())
        };
        let token = r#"credentials "a.test" { token = "t" }"#;
        for text in [
            r#""credentials" a.test { "token" = "t", other = "\"}#", }"#.to_owned(),
            r#" {"credentials": {"a.test": {"token": "t"}}}"#.to_owned(),
            format!("x = 1\nx = <<E\n}}\nE\n/* {{ */ {token} // }}"),
            format!(
                r#"provider_installation {{ direct {{ include = ["a/b",], exclude = [] }} }} {token}"#
            ),
            format!(r#"host "a.test" {{ services {{ modules.v1 = "/m" "b" = "/b" }} }} {token}"#),
        ] {
            assert_eq!(load(&text).unwrap().tokens["a.test"], "t", "{text}");
        }
        for text in ["a {", "a = [", "}", "a = \"", "a", "a = <"] {
            assert!(load(text).is_err(), "{text}");
        }
    }
}

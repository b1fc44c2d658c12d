//! Where OpenTofu's CLI configuration says that providers come from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use super::mirror::names_in;
use super::pattern::Pattern;
use crate::lang::ast::{Block, Expr, Ident};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Source, Span, constant, syntax};
use crate::module::addr::ProviderSource;
use crate::value::Value;

const REMOTE_METHODS: [&str; 3] = ["network_mirror", "oci_mirror", "direct"];

#[derive(Default)]
pub struct Installation {
    pub methods: Vec<Method>,
    /// The providers in `dev_overrides`.
    pub overrides: BTreeMap<ProviderSource, Span>,
}

pub struct Method {
    pub location: Location,
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
}

pub enum Location {
    Folder(PathBuf),
    /// The type of a block that would download.
    Remote(Ident),
}

impl Method {
    pub fn serves(&self, source: &ProviderSource) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(source));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

impl Installation {
    pub fn load(environment: &BTreeMap<OsString, OsString>) -> Result<Self, Diagnostics> {
        let places = Places(environment);
        let mut blocks = Vec::new();
        for file in places.config_files()? {
            blocks.extend(installation_blocks(&file)?);
        }
        let mut blocks = blocks.into_iter();
        match (blocks.next(), blocks.next()) {
            (Some(block), None) => Self::read(block),
            (_, Some(second)) => {
                let error = Diagnostic::error("only one `provider_installation` block is allowed");
                Err(error.at(&second.header()).into())
            }
            (None, None) => {
                let methods = places.implied_mirrors().into_iter().map(|folder| Method {
                    location: Location::Folder(folder),
                    include: Vec::new(),
                    exclude: Vec::new(),
                });
                Ok(Self { methods: methods.collect(), ..Self::default() })
            }
        }
    }

    fn read(block: Block) -> Result<Self, Diagnostics> {
        let (mut installation, mut diagnostics) = (Self::default(), Diagnostics::default());
        let mut reader = BodyReader::of(block);
        for kind in ["filesystem_mirror"].into_iter().chain(REMOTE_METHODS) {
            let methods = reader.blocks(kind, &[]).into_iter();
            installation
                .methods
                .extend(methods.filter_map(|block| method(block, &mut diagnostics)));
        }
        if let Some(expr) = reader.argument("dev_overrides") {
            installation.overrides = diagnostics.keep(overrides(&expr)).unwrap_or_default();
        }
        reader.finish(&mut diagnostics);
        diagnostics.or(installation)
    }
}

/// The file's other settings, such as credentials, have no bearing on a filesystem mirror.
fn installation_blocks(file: &Path) -> Result<Vec<Block>, Diagnostics> {
    let text = fs::read_to_string(file).map_err(|cause| {
        Diagnostic::error(format!("cannot read the CLI configuration {}: {cause}", file.display()))
    })?;
    let source = Source::confidential(file.display().to_string(), overrides_as_argument(&text));
    let is_json = file.extension().is_some_and(|extension| extension == "json");
    let body = if is_json { syntax::json_body(&source) } else { syntax::native_body(&source) }?;
    let mut reader = BodyReader::new(body, Span::new(&source, 0..0));
    let blocks = reader.blocks("provider_installation", &[]);
    let mut diagnostics = Diagnostics::default();
    reader.rest(&mut diagnostics);
    diagnostics.or(blocks)
}

/// The file is in HCL 1, where a block may have quoted argument names, as `dev_overrides` does.
/// In today's syntax only an object may.
fn overrides_as_argument(text: &str) -> String {
    let rewrite = |line: &str| match line.trim_start().strip_prefix("dev_overrides") {
        Some(rest) if rest.trim_start().starts_with('{') => format!("dev_overrides = {rest}"),
        _ => line.to_owned(),
    };
    text.split_inclusive('\n').map(rewrite).collect()
}

fn method(block: Block, diagnostics: &mut Diagnostics) -> Option<Method> {
    let kind = block.kind.clone();
    let mut reader = BodyReader::of(block);
    let [include, exclude] = ["include", "exclude"].map(|name| {
        reader.argument(name).and_then(|expr| diagnostics.keep(patterns(&expr))).unwrap_or_default()
    });
    let location = if REMOTE_METHODS.contains(&&*kind.name) {
        reader.rest(diagnostics);
        Location::Remote(kind)
    } else {
        let path = reader.required("path");
        reader.finish(diagnostics);
        Location::Folder(diagnostics.keep(folder(&path?))?)
    };
    Some(Method { location, include, exclude })
}

/// The constant value of `expr`, as `read` takes it. `wanted` says what `read` accepts.
fn read_constant<T>(
    expr: &Expr,
    wanted: &str,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Result<T, Diagnostics> {
    let wrong = || Diagnostic::error(format!("this must be {wanted}")).at(&expr.span).into();
    read(&constant(expr)?).ok_or_else(wrong)
}

fn folder(expr: &Expr) -> Result<PathBuf, Diagnostics> {
    read_constant(expr, "the path of a folder", |value| path::absolute(value.as_str()?).ok())
}

fn patterns(expr: &Expr) -> Result<Vec<Pattern>, Diagnostics> {
    read_constant(expr, "a list of provider patterns, such as [\"hashicorp/*\"]", |value| {
        value.items()?.iter().map(|item| Pattern::parse(item.as_str()?)).collect()
    })
}

fn overrides(expr: &Expr) -> Result<BTreeMap<ProviderSource, Span>, Diagnostics> {
    read_constant(expr, "provider sources with a folder each", |value| {
        value.fields()?.keys().map(|key| Some((key.parse().ok()?, expr.span.clone()))).collect()
    })
}

/// The files and folders that the environment points to.
struct Places<'a>(&'a BTreeMap<OsString, OsString>);

impl Places<'_> {
    fn variable(&self, name: &str) -> Option<&OsString> {
        self.0.get(&OsString::from(name)).filter(|value| !value.is_empty())
    }

    fn under(&self, variable: &str, relative: &str) -> Option<PathBuf> {
        path::absolute(Path::new(self.variable(variable)?).join(relative)).ok()
    }

    fn first_existing(&self, candidates: &[(&str, &str)]) -> Option<PathBuf> {
        let paths = candidates.iter().map(|(variable, relative)| self.under(variable, relative));
        paths.flatten().find(|path| path.exists())
    }

    fn config_files(&self) -> Result<Vec<PathBuf>, Diagnostic> {
        if let Some(file) =
            self.variable("TF_CLI_CONFIG_FILE").or(self.variable("TERRAFORM_CONFIG"))
        {
            return Ok(vec![file.into()]);
        }
        let mut files = Vec::from_iter(self.first_existing(&[
            ("HOME", ".tofurc"),
            ("HOME", ".terraformrc"),
            ("XDG_CONFIG_HOME", "opentofu/tofurc"),
        ]));
        let folders = [("HOME", ".terraform.d"), ("XDG_CONFIG_HOME", "opentofu")];
        if let Some(folder) = self.first_existing(&folders) {
            let is_config = |name: &String| name.ends_with(".tfrc") || name.ends_with(".tfrc.json");
            let names = names_in(&folder)?.into_iter().filter(is_config);
            files.extend(names.map(|name| folder.join(name)));
        }
        Ok(files)
    }

    fn implied_mirrors(&self) -> Vec<PathBuf> {
        let mut folders = vec![
            self.under("HOME", ".terraform.d/plugins"),
            self.under("XDG_DATA_HOME", "opentofu/plugins"),
        ];
        if cfg!(target_os = "macos") {
            const SHARED: &str = "Library/Application Support/io.terraform/plugins";
            folders.extend([self.under("HOME", SHARED), Some(Path::new("/").join(SHARED))]);
        } else {
            let own = self.under("XDG_DATA_HOME", "terraform/plugins");
            folders.push(own.or_else(|| self.under("HOME", ".local/share/terraform/plugins")));
            let default = OsString::from("/usr/local/share:/usr/share");
            let shared = env::split_paths(self.variable("XDG_DATA_DIRS").unwrap_or(&default));
            folders.extend(shared.map(|base| path::absolute(base.join("terraform/plugins")).ok()));
        }
        folders.into_iter().flatten().collect()
    }
}

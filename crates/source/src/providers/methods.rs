//! Where OpenTofu's CLI configuration says that providers come from.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};

use url::Url;

use super::pattern::Pattern;
use crate::cli_config::{CliConfig, read_constant};
use crate::disk::names_in;
use crate::lang::ast::{Block, Expr};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Span};
use crate::module::addr::ProviderSource;
use crate::{Environment, http, under, variable};

#[derive(Default)]
pub struct Installation {
    methods: Vec<Method>,
    /// There is no `provider_installation` block.
    is_implied: bool,
    /// The providers in `dev_overrides`.
    pub overrides: BTreeMap<ProviderSource, Span>,
}

struct Method {
    location: Location,
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
}

pub enum Location {
    Folder(PathBuf),
    Network(Url),
    /// The one in the provider's address.
    Registry,
    /// An `oci_mirror`, which is refused if no other method has the provider.
    Oci(Span),
}

impl Location {
    /// `None` for what is never searched.
    pub fn name(&self, source: &ProviderSource) -> Option<String> {
        match self {
            Self::Folder(folder) => Some(folder.display().to_string()),
            Self::Network(url) => Some(http::shown(url)),
            Self::Registry => Some(format!("the registry {}", source.host)),
            Self::Oci(_) => None,
        }
    }
}

impl Method {
    fn serves(&self, source: &ProviderSource) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(source));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

impl Installation {
    pub fn new(
        config: &CliConfig,
        environment: &Environment,
        root_folder: &Path,
    ) -> Result<Self, Diagnostics> {
        match config.installation.as_slice() {
            [block] => Self::read(block.clone()),
            [_, second, ..] => {
                let error = Diagnostic::error("only one `provider_installation` block is allowed");
                Err(error.at(&second.header()).into())
            }
            [] => {
                let folders = implied_mirrors(environment, root_folder).into_iter();
                let folders = folders.filter(|folder| folder.is_dir()).map(Location::Folder);
                let methods = folders.chain([Location::Registry]).map(|location| Method {
                    location,
                    include: Vec::new(),
                    exclude: Vec::new(),
                });
                Ok(Self { methods: methods.collect(), is_implied: true, ..Self::default() })
            }
        }
    }

    /// Those that may have `source`, in the order of the configuration.
    pub fn locations(&self, source: &ProviderSource) -> Result<Vec<&Location>, Diagnostic> {
        let (mut locations, mut is_local) = (Vec::new(), false);
        for Method { location, .. } in self.methods.iter().filter(|method| method.serves(source)) {
            match location {
                Location::Folder(folder) if self.is_implied => {
                    is_local |= !names_in(&folder.join(source.to_string()))?.is_empty();
                }
                // A provider that someone put in an implied mirror is never downloaded.
                Location::Registry if is_local => continue,
                _ => {}
            }
            locations.push(location);
        }
        Ok(locations)
    }

    /// Whether a `direct` block includes `source` by the name of its registry.
    pub fn names_registry_of(&self, source: &ProviderSource) -> bool {
        let direct = self.methods.iter().filter(|it| matches!(it.location, Location::Registry));
        let mut patterns = direct.filter(|it| it.serves(source)).flat_map(|it| &it.include);
        patterns.any(|pattern| pattern.names_host() && pattern.matches(source))
    }

    fn read(block: Block) -> Result<Self, Diagnostics> {
        let (mut installation, mut diagnostics) = (Self::default(), Diagnostics::default());
        let mut reader = BodyReader::of(block);
        let kinds = ["filesystem_mirror", "network_mirror", "oci_mirror", "direct"];
        let mut blocks = kinds.map(|kind| reader.blocks(kind, &[])).concat();
        blocks.sort_by_key(|block| block.kind.span.range().start);
        installation.methods =
            blocks.into_iter().filter_map(|block| method(block, &mut diagnostics)).collect();
        if let Some(expr) = reader.argument("dev_overrides") {
            installation.overrides = diagnostics.keep(overrides(&expr)).unwrap_or_default();
        }
        reader.finish(&mut diagnostics);
        diagnostics.or(installation)
    }
}

fn method(block: Block, diagnostics: &mut Diagnostics) -> Option<Method> {
    let kind = block.kind.clone();
    let mut reader = BodyReader::of(block);
    let [include, exclude] = ["include", "exclude"].map(|name| {
        reader.argument(name).and_then(|expr| diagnostics.keep(patterns(&expr))).unwrap_or_default()
    });
    // OpenTofu's own tuning, which does not change what is installed.
    reader.argument("download_retry_count");
    let location = match &*kind.name {
        "filesystem_mirror" => {
            reader.required("path").map(|path| folder(&path).map(Location::Folder))
        }
        "network_mirror" => {
            // It chooses the hashes that OpenTofu writes to a lock file, and aplomb writes none.
            reader.argument("trust_all_hashes");
            reader.required("url").map(|url| https(&url).map(Location::Network))
        }
        "oci_mirror" => {
            reader.required("repository_template").map(|_| Ok(Location::Oci(kind.span)))
        }
        _ => Some(Ok(Location::Registry)),
    };
    reader.finish(diagnostics);
    Some(Method { location: diagnostics.keep(location?)?, include, exclude })
}

fn https(expr: &Expr) -> Result<Url, Diagnostics> {
    read_constant(expr, "an https address", |value| {
        Url::parse(value.as_str()?).ok().filter(|url| url.scheme() == "https")
    })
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

fn implied_mirrors(environment: &Environment, root_folder: &Path) -> Vec<PathBuf> {
    let mut folders = vec![
        path::absolute(root_folder.join("terraform.d/plugins")).ok(),
        under(environment, "HOME", ".terraform.d/plugins"),
        under(environment, "XDG_DATA_HOME", "opentofu/plugins"),
    ];
    if cfg!(target_os = "macos") {
        const SHARED: &str = "Library/Application Support/io.terraform/plugins";
        folders.extend([under(environment, "HOME", SHARED), Some(Path::new("/").join(SHARED))]);
    } else {
        let own = under(environment, "XDG_DATA_HOME", "terraform/plugins");
        folders.push(own.or_else(|| under(environment, "HOME", ".local/share/terraform/plugins")));
        let default = OsString::from("/usr/local/share:/usr/share");
        let shared = env::split_paths(variable(environment, "XDG_DATA_DIRS").unwrap_or(&default));
        folders.extend(shared.map(|base| path::absolute(base.join("terraform/plugins")).ok()));
    }
    folders.into_iter().flatten().collect()
}

//! `.terraform.lock.hcl`, as Terraform or OpenTofu wrote it. aplomb never writes one.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use semver::Version;

use super::cache::Installed;
use super::mirror;
use crate::cli_config::read_constant;
use crate::lang::ast::Block;
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Source, Span, syntax};
use crate::module::addr::ProviderSource;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

#[derive(Default)]
pub struct Locks(BTreeMap<ProviderSource, Lock>);

pub struct Lock {
    pub source: ProviderSource,
    pub version: Version,
    pub hashes: Vec<String>,
    pub span: Span,
}

impl Locks {
    /// A source without a host means another registry to Terraform, whose entry counts if ours
    /// has none.
    pub fn entry_for(&self, source: &ProviderSource) -> Option<&Lock> {
        self.0.get(source).or_else(|| self.0.get(&source.as_terraform_reads_it()?))
    }
}

impl Lock {
    /// Those that a package of `source` must have one of. OpenTofu's registry has builds of its own
    /// of HashiCorp's providers, which Terraform's hashes cannot fit, and the publishers' of all others.
    pub fn hashes_for(&self, source: &ProviderSource) -> &[String] {
        let is_rebuilt = *source != self.source && &*source.namespace == "hashicorp";
        if is_rebuilt { &[] } else { &self.hashes }
    }

    pub fn mismatch(&self, package: &Installed) -> Diagnostic {
        let Self { source, version, span, .. } = self;
        let has_zip_hash = |hash: &String| hash.starts_with("zh:");
        if !self.hashes.is_empty()
            && self.hashes.iter().all(has_zip_hash)
            && !package.hashes.iter().any(has_zip_hash)
        {
            let summary = format!(
                "the lock file has only `zh:` hashes for {source} {version}, which cannot check an unpacked package"
            );
            return Diagnostic::error(summary).at(span).detail(format!(
                "They are hashes of zip files, and {} is a folder.\nAdd an `h1:` hash with `tofu providers lock -platform={}`, or put the zip file in the mirror instead.",
                package.folder.display(), mirror::platform(),
            ));
        }
        let summary =
            format!("the package of {source} {version} has none of the hashes in the lock file");
        Diagnostic::error(summary).at(span).detail(format!(
            "{} has {}\nIt may have been tampered with. If you trust it, and the lock file was made \
             for another platform or registry, add its hash with `tofu providers lock -platform={}`.",
            package.folder.display(),
            package.hashes.join(" and "),
            mirror::platform(),
        ))
    }
}

pub fn read(file: &Path) -> Result<Locks, Diagnostics> {
    let text = match fs::read_to_string(file) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Locks::default()),
        other => {
            other.map_err(|cause| Diagnostic::error(format!("cannot read {LOCK_FILE}: {cause}")))?
        }
    };
    let source = Source::new(LOCK_FILE, text);
    let mut reader = BodyReader::new(syntax::native_body(&source)?, Span::new(&source, 0..0));
    let (mut locks, mut diagnostics) = (BTreeMap::new(), Diagnostics::default());
    for block in reader.blocks("provider", &["source"]) {
        let Some(lock) = entry(block, &mut diagnostics) else { continue };
        if let Some(Lock { source, span, .. }) = locks.insert(lock.source.clone(), lock) {
            diagnostics.push(Diagnostic::error(format!("{source} is locked twice")).at(&span));
        }
    }
    // The format reserves these, and OpenTofu passes over them too.
    reader.blocks("module", &["path"]);
    reader.finish(&mut diagnostics);
    diagnostics.or(Locks(locks))
}

fn entry(block: Block, diagnostics: &mut Diagnostics) -> Option<Lock> {
    let span = block.header();
    let source = block.labels.first()?.name.parse();
    let source = diagnostics.keep(source.map_err(|cause| Diagnostic::error(cause).at(&span)));
    let mut reader = BodyReader::of(block);
    let (version, hashes) = (reader.required("version"), reader.argument("hashes"));
    // Only a note of why the version was chosen.
    reader.argument("constraints");
    reader.finish(diagnostics);
    let version = read_constant(&version?, "a version, such as \"1.2.3\"", |value| {
        value.as_str()?.parse().ok()
    });
    let hashes = hashes.map_or(Ok(Vec::new()), |expr| {
        read_constant(&expr, "a list of hashes, such as [\"h1:…\"]", |value| {
            let hashes = value.items().filter(|items| !items.is_empty())?.iter();
            hashes
                .map(|hash| Some(hash.as_str().filter(|text| text.contains(':'))?.into()))
                .collect()
        })
    });
    let (version, hashes) = (diagnostics.keep(version), diagnostics.keep(hashes));
    Some(Lock { source: source?, version: version?, hashes: hashes?, span })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zip_hashes_alone_on_an_unpacked_package_are_not_called_tampering() {
        for (locked, found, expected) in [
            ("zh:a", "h1:b", "only `zh:`"),
            ("zh:a", "zh:b", "tampered"),
            ("h1:a", "h1:b", "tampered"),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let text = format!(
                "provider \"a.test/b/c\" {{\nversion = \"1.0.0\"\nhashes = [\"{locked}\"]\n}}\n"
            );
            fs::write(&file, text).unwrap();
            let lock = read(file.path()).unwrap().0.into_values().next().unwrap();
            let error =
                lock.mismatch(&Installed { folder: "m".into(), hashes: vec![found.into()] });
            assert!(format!("{error:?}").contains(expected), "{error:?}");
        }
    }
}

//! The files of one module's folder.

use std::cell::Cell;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use super::overrides;
use crate::lang::ast::{Block, Body};
use crate::lang::functions::{FileAccess, Usage};
use crate::lang::{BodyReader, Diagnostic, Diagnostics, Release, Source, Span, syntax};
use crate::module::Files;
use crate::module::blocks::{Declarations, KINDS};
use crate::module::layout::{ENDINGS, cleaned};

const MAX_FILE_MIB: u64 = 16;
const MAX_TOTAL_MIB: usize = 256;

/// Reads the files of one configuration.
pub struct Reader<'a> {
    access: &'a FileAccess,
    bytes: Cell<usize>,
}

impl<'a> Reader<'a> {
    pub fn new(access: &'a FileAccess) -> Self {
        Self { access, bytes: Cell::new(0) }
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        if self.bytes.get() > MAX_TOTAL_MIB << 20 {
            let refusal =
                format!("the configuration is larger than the limit of {MAX_TOTAL_MIB} MiB");
            return Err(io::Error::other(refusal));
        }
        self.access.admit(path).map_err(io::Error::other)?;
        // A var file may be a pipe, so this takes more than a function does.
        let (mut bytes, most) = (Vec::new(), MAX_FILE_MIB << 20);
        let file = fs::File::open(path)?;
        self.access.admit_open(&file).map_err(io::Error::other)?;
        let length = file.take(most + 1).read_to_end(&mut bytes)?;
        self.bytes.set(self.bytes.get() + length);
        if length as u64 > most {
            let refusal = format!("the file is larger than the limit of {MAX_FILE_MIB} MiB");
            return Err(io::Error::other(refusal));
        }
        Ok(bytes)
    }
}

pub struct Folder<'a> {
    reader: &'a Reader<'a>,
    files: &'a Files,
    /// From the root module.
    pub relative: String,
    /// The names of its files, in order.
    pub names: Vec<String>,
}

/// `base/path` without `.`, and with `..` only at the start.
pub fn join(base: &str, path: &str) -> String {
    let cleaned = cleaned(&Path::new(base).join(path.replace('\\', "/")));
    if cleaned.as_os_str().is_empty() {
        ".".to_owned()
    } else {
        cleaned.to_string_lossy().into_owned()
    }
}

impl Files {
    fn admits(&self, path: &Path, access: &FileAccess) -> bool {
        let Some(only) = &self.only else { return access.is_tracked(path).unwrap_or(true) };
        let through_links = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        only.contains(&cleaned(path)) || through_links().is_some_and(|real| only.contains(&real))
    }
}

impl<'a> Folder<'a> {
    pub fn open(
        reader: &'a Reader<'a>,
        files: &'a Files,
        relative: &str,
    ) -> Result<Self, Diagnostic> {
        let path = files.folder.join(relative);
        let shown =
            if relative == "." { files.folder.display().to_string() } else { relative.to_owned() };
        let unreadable = |error: io::Error| {
            Diagnostic::error(format!("cannot read the folder {shown}: {error}"))
        };
        let provided = reader.access.provide(vec![path.clone()], Usage::Module);
        provided.map_err(io::Error::other).map_err(unreadable)?;
        reader.access.admit(&path).map_err(io::Error::other).map_err(unreadable)?;
        let mut names = Vec::new();
        for entry in fs::read_dir(&path).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            // What a link to the outside leads to must make no difference.
            let is_folder = || reader.access.admit(&entry.path()).is_ok() && entry.path().is_dir();
            if files.admits(&entry.path(), reader.access) && !is_folder() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        // Otherwise a folder that left the repository would look like a module that was emptied.
        let is_listed = || files.only.is_some() || reader.access.is_tracked(&path).is_some();
        if names.is_empty() && relative != "." && is_listed() {
            return Err(Diagnostic::error(format!(
                "the commit has no files in the folder {relative}"
            )));
        }
        names.sort();
        Ok(Self { reader, files, relative: relative.to_owned(), names })
    }

    /// Whether it has this file, and that is not a link to nothing.
    pub fn has_file(&self, name: &str) -> bool {
        let path = self.files.folder.join(&self.relative).join(name);
        // What a link to the outside leads to must make no difference.
        let is_dangling = || {
            self.reader.access.admit(&path).is_ok() && path.try_exists().is_ok_and(|found| !found)
        };
        self.names.iter().any(|has| has == name) && !is_dangling()
    }

    pub fn declarations(&self, diagnostics: &mut Diagnostics) -> Declarations {
        let (overriding, primary): (Vec<_>, Vec<_>) = self
            .configuration_files()
            .partition(|(_, stem)| *stem == "override" || stem.ends_with("_override"));
        let mut unread = Diagnostics::default();
        let mut blocks: Vec<Block> =
            primary.iter().flat_map(|(name, _)| self.blocks(name, &mut unread)).collect();
        for (name, _) in &overriding {
            for block in self.blocks(name, &mut unread) {
                unread.keep(overrides::apply(&mut blocks, block, diagnostics));
            }
        }
        let incomplete = unread.has_errors();
        diagnostics.extend(unread);
        Declarations {
            incomplete,
            has_files: !blocks.is_empty() || !primary.is_empty(),
            ..Declarations::read(blocks, diagnostics)
        }
    }

    /// Each name with its stem. Hidden files are editors' own, and a `.tofu` file hides its `.tf` twin.
    fn configuration_files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.names.iter().filter(|name| !name.starts_with('.')).filter_map(|name| {
            let stem = ENDINGS.iter().find_map(|(plain, preferred)| {
                let hidden =
                    |stem: &&str| self.names.binary_search(&format!("{stem}{preferred}")).is_ok();
                name.strip_suffix(preferred)
                    .or_else(|| name.strip_suffix(plain).filter(|stem| !hidden(stem)))
            });
            Some((name.as_str(), stem?))
        })
    }

    fn blocks(&self, name: &str, diagnostics: &mut Diagnostics) -> Vec<Block> {
        let Some((body, start)) = diagnostics.keep(self.parse(Path::new(name), false)) else {
            return Vec::new();
        };
        let mut reader = BodyReader::new(body, start);
        let mut blocks: Vec<_> =
            KINDS.iter().flat_map(|(kind, labels)| reader.blocks(kind, labels)).collect();
        reader.refuse_newer("action", Release::Terraform1_14);
        reader.finish(diagnostics);
        blocks.sort_by_key(|block| block.kind.span.range().start);
        blocks
    }

    /// A file's body, and the place where the file starts.
    pub fn parse(&self, name: &Path, confidential: bool) -> Result<(Body, Span), Diagnostic> {
        let shown = join(&self.relative, &name.to_string_lossy());
        let path = self.files.folder.join(&self.relative).join(name);
        let unreadable =
            |why: &dyn std::fmt::Display| Diagnostic::error(format!("cannot read {shown}: {why}"));
        if !self.files.admits(&path, self.reader.access) {
            return Err(unreadable(&"the commit has no such file"));
        }
        let edited = Some(&self.reader.access.edited).filter(|all| !all.is_empty());
        let bytes = match edited.and_then(|all| all.get(&path.canonicalize().ok()?)) {
            Some(text) => text.clone().into_bytes(),
            None => self.reader.read(&path).map_err(|error| unreadable(&error))?,
        };
        let source = Source::from_bytes(&shown, bytes, confidential)?;
        let body = if shown.ends_with(".json") {
            syntax::json_body(&source)
        } else {
            syntax::native_body(&source)
        };
        Ok((body?, Span::new(&source, 0..0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_are_too_large_together_are_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_MIB << 20).unwrap();
        let access = FileAccess::default();
        let reader = Reader::new(&access);
        let outcomes = (0..18).map(|_| reader.read(file.path()).map(drop));
        let (position, refusal) = outcomes.enumerate().find(|(_, it)| it.is_err()).unwrap();
        assert_eq!(position, 17);
        assert!(refusal.unwrap_err().to_string().contains("limit of 256 MiB"));
    }
}

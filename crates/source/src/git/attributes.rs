//! What a commit's `.gitattributes` files say about each of its files.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use git2::Repository;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::GitError;
use super::blobs::Blobs;
use super::convert::{Conversion, Encoding, LineEnds};
use super::tree::{Kind, Tree};

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
/// Repositories keep these beside their configuration for people to look at.
const MEDIA: [&str; 17] = [
    "avi", "avif", "bmp", "gif", "ico", "jpeg", "jpg", "mkv", "mov", "mp4", "pdf", "png", "psd",
    "svg", "tiff", "webm", "webp",
];

/// Why the true content of a file cannot be made.
#[derive(Clone, Copy)]
pub enum Withheld {
    Lfs,
    Encoding,
}

/// Says of each file how it is to be written. Gives those that are withheld, but for media.
pub fn apply(
    repository: &Repository,
    Tree { files, submodules, .. }: &mut Tree,
) -> Result<BTreeMap<PathBuf, Withheld>, GitError> {
    let mut withheld = BTreeMap::new();
    let blobs = Blobs::new(repository);
    let mut by_folder = HashMap::new();
    for (path, file) in files.iter().filter(|(_, file)| file.kind != Kind::Symlink) {
        if let Some(folder) = path.parent().filter(|_| path.ends_with(".gitattributes")) {
            let rules =
                Rules::parse(&String::from_utf8_lossy(blobs.read(file.blob, path)?.content()));
            let rules =
                rules.map_err(|cause| GitError::Attributes { path: path.clone(), cause })?;
            by_folder.insert(folder.to_owned(), rules);
        }
    }
    for (path, file) in files.iter_mut().filter(|(_, file)| file.kind != Kind::Symlink) {
        // A repository's attributes do not reach into its submodules.
        let top = path.ancestors().find(|folder| submodules.contains_key(*folder));
        let attributes = attributes_of(path, top.unwrap_or(Path::new("")), &by_folder);
        let get = |name| attributes.get(name).copied().unwrap_or(UNSPECIFIED);
        let encoding = Encoding::named(get("working-tree-encoding"));
        let is_pointer = get("filter") == "lfs"
            && blobs.read(file.blob, path)?.content().starts_with(LFS_POINTER);
        let Some(encoding) = encoding.filter(|_| !is_pointer) else {
            if !is_media(path) {
                let cause = if is_pointer { Withheld::Lfs } else { Withheld::Encoding };
                withheld.insert(path.clone(), cause);
            }
            (file.kind, file.conversion) = (Kind::Symlink, Conversion::Withheld);
            continue;
        };
        let text = Some(get("text")).filter(|text| *text != UNSPECIFIED).unwrap_or(get("crlf"));
        let line_ends = match (get("eol"), text) {
            ("crlf", "auto") => LineEnds::CrlfIfText,
            ("crlf", text) if text != UNSET => LineEnds::Crlf,
            _ => LineEnds::AsStored,
        };
        file.conversion = Conversion::Text { ident: get("ident") == SET, line_ends, encoding };
    }
    Ok(withheld)
}

fn is_media(path: &Path) -> bool {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
    MEDIA.iter().any(|media| extension.eq_ignore_ascii_case(media))
}

// The states of an attribute without a value. No value can hold a space.
const SET: &str = " set";
const UNSET: &str = " unset";
const UNSPECIFIED: &str = "";

/// Nearer files, later lines and later words win, so they are read first.
fn attributes_of<'a>(
    path: &Path,
    top: &Path,
    by_folder: &'a HashMap<PathBuf, Rules>,
) -> HashMap<&'a str, &'a str> {
    let mut attributes = HashMap::new();
    for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(top)) {
        let (Some(rules), Ok(inner)) = (by_folder.get(folder), path.strip_prefix(folder)) else {
            continue;
        };
        let lines = rules.patterns.matches(inner).into_iter().filter_map(|n| rules.lines.get(n));
        let mut words: Vec<_> = lines.flat_map(|line| line.split_ascii_whitespace()).collect();
        while let Some(word) = words.pop() {
            let (name, state) = (word.strip_prefix('-').map(|name| (name, UNSET)))
                .or(word.strip_prefix('!').map(|name| (name, UNSPECIFIED)))
                .or(word.split_once('='))
                .unwrap_or((word, SET));
            if attributes.contains_key(name) {
                continue;
            }
            attributes.insert(name, state);
            let defined = by_folder.get(top).and_then(|rules| rules.macros.get(name));
            let expansion = defined.map(String::as_str).or((name == "binary").then_some("-text"));
            if let Some(expansion) = expansion.filter(|_| state == SET) {
                words.extend(expansion.split_ascii_whitespace());
            }
        }
    }
    attributes
}

/// One `.gitattributes` file.
struct Rules {
    patterns: GlobSet,
    /// What follows each pattern.
    lines: Vec<String>,
    macros: HashMap<String, String>,
}

impl Rules {
    fn parse(text: &str) -> Result<Self, globset::Error> {
        let (mut patterns, mut lines) = (GlobSetBuilder::new(), Vec::new());
        let mut macros = HashMap::new();
        for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
            let parts = match line.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"'),
                None => line.split_once([' ', '\t']),
            };
            let Some((pattern, words)) = parts.filter(|_| !line.starts_with(['#', '!'])) else {
                continue;
            };
            if let Some(name) = pattern.strip_prefix("[attr]") {
                macros.insert(name.to_owned(), words.to_owned());
                continue;
            }
            let anywhere = if pattern.contains('/') { "" } else { "**/" };
            // Git has no `{a,b}`, and `git lfs track` writes a space as a class.
            let pattern = (pattern.strip_prefix('/').unwrap_or(pattern))
                .replace('{', "\\{")
                .replace('}', "\\}")
                .replace("[:space:]", " \t");
            // To Git, a malformed pattern matches nothing.
            if let Ok(glob) =
                GlobBuilder::new(&format!("{anywhere}{pattern}")).literal_separator(true).build()
            {
                patterns.add(glob);
                lines.push(words.to_owned());
            }
        }
        Ok(Self { patterns: patterns.build()?, lines, macros })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::fixture::Origin;

    #[test]
    fn a_checkout_and_an_export_hold_the_bytes_of_a_clone() {
        let origin = Origin::new();
        let names = "a.ps1 d/a.ps1 d/b.ps1 raw.ps1 top d/top x.win e/f/g a.id a.u16 a.be {a,b} a";
        let mut files: Vec<_> = names.split(' ').map(|name| (name, "é $Id$\nb\n")).collect();
        files.extend([("a b", "a\n"), ("mixed.ps1", "a\r\nb\n"), ("mixed.auto", "a\r\nb\n")]);
        files.extend([("nul.auto", "\0\n"), ("text.auto", "a\n")]);
        let mirror = origin.mirror();
        origin.commit(&files);
        origin.check_out(&mirror, &mirror.fetch_default().unwrap().id, "").unwrap();

        let rules = "[attr]win text eol=crlf\n*.ps1 text eol=crlf\nraw.* binary\n/top eol=crlf\n\
            *.win win\ne/** win\nd/ win\n*.auto text=auto eol=crlf\n*.id ident\n{a,b} win\n\
            a[[:space:]]b win\n*.u16 working-tree-encoding=UTF-16LE-BOM win\n\
            *.be working-tree-encoding=UTF-16BE\n";
        fs::write(origin.file(".gitattributes"), rules).unwrap();
        fs::write(origin.file("d/.gitattributes"), "b.ps1 eol=lf\n").unwrap();
        origin.git(&["add", ".gitattributes", "d/.gitattributes"]);
        let commit = origin.git(&["commit-tree", "-m", "Rules", &origin.git(&["write-tree"])]);
        origin.git(&["update-ref", "refs/heads/main", &commit]);
        origin.git(&["clone", ".", "../clone"]);
        mirror.fetch_default().unwrap();
        origin.check_out(&mirror, &commit, "").unwrap();
        mirror.export(&commit, &origin.scratch("export")).unwrap();
        for (name, _) in files {
            let read = |folder| fs::read(origin.scratch(folder).join(name)).unwrap();
            assert_eq!(
                [read("work/files"), read("export")],
                [read("clone"), read("clone")],
                "{name}"
            );
        }
        assert_eq!(fs::read(origin.scratch("export/mixed.ps1")).unwrap(), b"a\r\nb\r\n");
    }

    #[test]
    fn an_lfs_pointer_is_refused_in_the_stack_and_unreadable_elsewhere() {
        let origin = Origin::new();
        let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
        let commit = origin.commit(&[
            (".gitattributes", "*.zip filter=lfs\n*.PNG filter=lfs\n"),
            ("app/logo.PNG", pointer),
            ("app/whole.zip", "PK"),
            ("other/code.zip", pointer),
        ]);
        let mirror = origin.mirror();
        mirror.fetch_default().unwrap();
        let root = origin.scratch("work/files");
        origin.check_out(&mirror, &commit, "app").unwrap().provide_all().unwrap();
        assert!(root.join("other/code.zip").is_symlink());
        let readable = ["app/logo.PNG", "app/whole.zip", "other/code.zip"]
            .map(|name| fs::read(root.join(name)).is_ok());
        assert_eq!(readable, [false, true, false]);
        for error in [
            origin.check_out(&mirror, &commit, "other").map(drop).unwrap_err(),
            mirror.export(&commit, &origin.scratch("export")).unwrap_err(),
        ] {
            assert!(error.to_string().starts_with("`other/code.zip` is in Git LFS"), "{error}");
        }
    }
}

//! Keeps reading inside some folders. Nothing outside them is looked at, so a refusal says nothing
//! of what is there.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// More than any system follows.
const MAX_LINKS: usize = 64;
const MAX_NAME_BYTES: usize = 255;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the path leads outside the checkout, and the stack's `readable_paths` does not allow it")]
pub struct Outside;

pub struct Confinement {
    /// Without links.
    roots: Vec<PathBuf>,
    /// The folders and links that lead to the roots.
    ways: BTreeSet<PathBuf>,
}

impl Confinement {
    pub fn new(allowed: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut ways = BTreeSet::from(["/".into()]);
        let mut note = |step: &Path| {
            ways.insert(step.to_owned());
            true
        };
        let roots = allowed.into_iter().filter_map(|path| resolve(&path, &mut note).ok()).collect();
        Self { roots, ways }
    }

    /// For reading a file or listing a folder.
    pub fn admit(&self, path: &Path) -> Result<(), Outside> {
        self.holds(&self.pass(path)?).then_some(()).ok_or(Outside)
    }

    /// Also lets through the folders above the roots, of which it is no secret that they exist.
    pub fn pass(&self, path: &Path) -> Result<PathBuf, Outside> {
        resolve(path, &mut |step| self.holds(step) || self.ways.contains(step))
    }

    pub fn holds(&self, real: &Path) -> bool {
        self.roots.iter().any(|root| real.starts_with(root))
    }
}

/// Follows `path` as the system would, but asks before each step. Where the system would give up,
/// the result is the place that was reached.
fn resolve(path: &Path, may_enter: &mut dyn FnMut(&Path) -> bool) -> Result<PathBuf, Outside> {
    let mut rest = std::path::absolute(path).map_err(|_| Outside)?;
    let (mut real, mut links) = (PathBuf::new(), 0);
    'path: loop {
        let mut steps = rest.components();
        while let Some(step) = steps.next() {
            match step {
                Component::CurDir | Component::Prefix(_) => {}
                Component::RootDir => real = "/".into(),
                Component::ParentDir => drop(real.pop()),
                Component::Normal(name) => {
                    real.push(name);
                    if !may_enter(&real) {
                        return Err(Outside);
                    }
                    match fs::read_link(&real).map_err(|error| error.kind()) {
                        Ok(target) if links < MAX_LINKS => {
                            links += 1;
                            real.pop();
                            rest = target.join(steps.as_path());
                            continue 'path;
                        }
                        // It is no link, or no name at all.
                        Err(ErrorKind::InvalidInput) => {}
                        Ok(_) | Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                            return Ok(real);
                        }
                        Err(_) if name.len() > MAX_NAME_BYTES => return Ok(real),
                        // Through links, the system reaches paths that are too long to ask about.
                        Err(_) => return Err(Outside),
                    }
                }
            }
        }
        return Ok(real);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::sync::Arc;

    use super::*;
    use crate::lang::functions::{Environment, FileAccess};
    use crate::lang::{Bindings, Evaluator, Source, syntax};
    use crate::value::Fields;

    #[test]
    fn functions_read_only_what_is_allowed_and_learn_nothing_of_the_rest() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        for name in ["real/app/a", "real/b", "shared/c", "shared-not/d", "home/key"] {
            fs::create_dir_all(at(name).parent().unwrap()).unwrap();
            fs::write(at(name), "text").unwrap();
        }
        let links = [
            ("checkout", "real"),
            ("real/app/near", "../b"),
            ("real/app/loop", "loop"),
            ("real/far", "../home/key"),
            ("real/dangling", "../home/none"),
            ("real/folder", "../home"),
            ("real/detour", "../home/../real/b"),
        ];
        links.iter().for_each(|(link, target)| symlink(target, at(link)).unwrap());
        let access = FileAccess::confined([at("checkout"), at("shared")]).with_home(at("home"));
        let environment =
            &Environment { file_access: Arc::new(access), ..Environment::new(at("checkout/app")) };
        let evaluate = |text: &str| {
            let text =
                format!("try({text}, \"failed\")").replace("TOP", top.path().to_str().unwrap());
            let expr = syntax::expression(&Source::new("test", text)).unwrap();
            let value = Evaluator::once(&Bindings { values: &Fields::new(), environment }, &expr);
            value.map_or_else(|errors| errors.to_string(), |value| format!("{value:?}"))
        };
        for (text, expected) in [
            (r#"file("a")"#, r#""text""#),
            (r#"file("near")"#, r#""text""#),
            (r#"file("TOP/shared/c")"#, r#""text""#),
            (r#"file("none")"#, r#""failed""#),
            (r#"file("loop")"#, r#""failed""#),
            (r#"file(format("%300s", ""))"#, r#""failed""#),
            (r#"fileexists("../none/none")"#, "false"),
            (r#"fileset("TOP/checkout/app", "{a,n*}")"#, r#"set["a", "near"]"#),
        ] {
            assert_eq!(evaluate(text), expected, "{text}");
        }
        let paths = ["../far", "../dangling", "../folder/key", "../folder/none", "../detour"];
        let more = ["~/key", "~/none", "../../home/key", "TOP/shared-not/d", "TOP/none"];
        let calls = ["file(P)", "filesha256(P)", "fileexists(P)", "templatefile(P, {})"];
        let calls = paths
            .iter()
            .chain(&more)
            .flat_map(|path| calls.map(|call| call.replace('P', &format!("{path:?}"))));
        let others = [
            r#"fileset("TOP", "*")"#,
            r#"fileset("TOP/none", "*")"#,
            r#"fileset("..", "**")"#,
            r#"fileset("..", "folder/*")"#,
            r#"fileset(".", "../../home/key")"#,
            r#"templatestring("$${can(file(\"../far\"))}", {})"#,
        ];
        for text in calls.chain(others.map(str::to_owned)) {
            assert!(evaluate(&text).ends_with(&Outside.to_string()), "{text}: {}", evaluate(&text));
        }
    }
}

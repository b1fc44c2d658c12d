//! A scan as a settings file, whose comments say what needs a person.

use std::path::{Path, PathBuf};

use super::{Scan, ScannedStack, Upstream};
use crate::report::printable;
use crate::source::git::Target;

const MAX_NOTES: usize = 10;

pub fn settings(
    Scan { stacks, skipped }: &Scan,
    repository: &str,
    Upstream { url, target, is_clone }: &Upstream,
) -> String {
    let mut lines = vec![format!("[repositories.{}]", key(repository))];
    let advice =
        "this clone has no `origin`, so its own commits count, whether or not they are pushed";
    lines.extend(is_clone.then(|| comment(advice)));
    lines.push(line("url", url.local_path().map_or_else(|| url.to_string(), text)));
    lines.extend(match target {
        Target::Branch(name) => Some(line("branch", &**name)),
        Target::Commit(id) => Some(line("commit", &**id)),
        _ => None,
    });
    lines.extend(["".into(), "[defaults]".into(), line("repository", repository)]);
    lines.extend(stacks.iter().flat_map(table));
    if !skipped.is_empty() {
        lines.extend(["".into(), "# These folders have no table:".into()]);
        lines.extend(
            skipped.iter().map(|(folder, why)| comment(&format!("{}: {why}", text(folder)))),
        );
    }
    lines.join("\n") + "\n"
}

pub fn summary(Scan { stacks, skipped }: &Scan) -> String {
    let count = |holds: fn(&ScannedStack) -> bool| stacks.iter().filter(|it| holds(it)).count();
    format!(
        "Stacks: {}. With errors: {}. With comments to read: {}. Folders left out: {}.",
        stacks.len(),
        count(|it| !it.loads),
        count(|it| !it.notes.is_empty()),
        skipped.len()
    )
}

fn table(
    ScannedStack { name, path, environment, depends_on, notes, .. }: &ScannedStack,
) -> Vec<String> {
    let mut lines = vec![String::new()];
    lines.extend(notes.iter().take(MAX_NOTES).map(|it| comment(it)));
    lines.extend(
        (notes.len() > MAX_NOTES)
            .then(|| comment(&format!("and {} more", notes.len() - MAX_NOTES))),
    );
    lines.extend([format!("[stacks.{}]", key(name)), line("path", text(path))]);
    lines.extend(environment.workspace.as_deref().map(|it| line("workspace", it)));
    let texts = |files: &[PathBuf]| Vec::from_iter(files.iter().map(|it| text(it)));
    let lists = [
        ("var_files", texts(&environment.var_files)),
        ("backend_config", texts(&environment.backend_files)),
        ("depends_on", depends_on.iter().cloned().collect()),
    ];
    lines.extend(
        lists.into_iter().filter(|(_, it)| !it.is_empty()).map(|(name, it)| line(name, it)),
    );
    lines.extend(
        environment.name.as_deref().map(|it| format!("labels = {{ {} }}", line("env", it))),
    );
    lines
}

fn line(name: &str, value: impl Into<toml::Value>) -> String {
    format!("{name} = {}", value.into())
}

/// `name` is a safe one.
fn key(name: &str) -> String {
    if name.contains('.') { format!("\"{name}\"") } else { name.to_owned() }
}

fn comment(text: &str) -> String {
    format!("# {}", printable(&text.replace('\n', " ")))
}

fn text(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into() }
}

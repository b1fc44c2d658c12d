//! Links between the Markdown files.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::deploy::{files_under, shipped};

fn pages(names: &[&str]) -> Vec<PathBuf> {
    let files = names.iter().flat_map(|name| files_under(&shipped(name)));
    files.filter(|file| file.extension().is_some_and(|it| it == "md")).collect()
}

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them from the headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let (mut count, mut broken) = (0, Vec::new());
    for page in
        pages(&["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "deploy", "docs", "examples"])
    {
        for found in link.captures_iter(&prose(&page)) {
            let target = match &found[1] {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            let is_there =
                |anchor: regex::Match| anchors(&target).contains(&anchor.as_str().into());
            if !(target.exists() && found.get(2).is_none_or(is_there)) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            count += 1;
        }
    }
    assert!(count > 100 && broken.is_empty(), "of {count}: {broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = prose(&shipped("docs/README.md"));
    for page in pages(&["docs"]) {
        let name = page.strip_prefix(shipped("docs")).unwrap().display().to_string();
        assert!(name == "README.md" || index.contains(&format!("]({name})")), "{name}");
    }
}

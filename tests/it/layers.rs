//! A folder of `src/` may use only the folders before it.

use std::fs;

use crate::deploy::{files_under, shipped};

const LAYERS: [&str; 14] = [
    "value",
    "lang",
    "module",
    "state",
    "provider",
    "engine",
    "report",
    "source",
    "settings",
    "store",
    "controller",
    "api",
    "web",
    "cli",
];

#[test]
fn each_folder_uses_only_those_before_it() {
    let src = shipped("src");
    for file in files_under(&src).into_iter().filter(|file| file.parent() != Some(&src)) {
        let own = LAYERS.iter().position(|layer| file.starts_with(src.join(layer)));
        let own = own.unwrap_or_else(|| panic!("{} is in no known layer", file.display()));
        let text = fs::read_to_string(&file).unwrap();
        assert!(
            !text.contains("crate::{"),
            "{} must name each folder that it uses on its own line",
            file.display()
        );
        for later in &LAYERS[own + 1..] {
            assert!(!text.contains(&format!("crate::{later}")), "{} uses {later}", file.display());
        }
    }
}

//! Paths as text. Nothing here touches the file system.

use super::{Environment, Function, FunctionError, FunctionResult, Param};
use crate::value::Type;

pub fn functions() -> Vec<Function> {
    let path = || [Param::string("path")];
    vec![
        Function::new("abspath", path(), Type::String, |args| {
            let whole = args.environment.folder.join(args.text(0)?).join(".");
            let whole = std::path::absolute(whole).map_err(FunctionError::new)?;
            Ok(clean(&args.environment.file_access.shown(&whole)).into())
        }),
        Function::new("basename", path(), Type::String, |args| {
            let path = args.text(0)?;
            let none = if path.is_empty() { "." } else { "/" };
            Ok(path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(none).into())
        }),
        Function::new("dirname", path(), Type::String, |args| {
            Ok(clean(args.text(0)?.trim_end_matches(|letter| letter != '/')).into())
        }),
        Function::new("pathexpand", path(), Type::String, |args| {
            Ok(expand_home(args.environment, args.text(0)?)?.into())
        }),
    ]
}

/// The shortest path that means the same: no `.`, no doubled or final `/`, and `..` only in front.
pub fn clean(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut names = Vec::new();
    for name in path.split('/') {
        match (name, names.last()) {
            ("" | ".", _) => {}
            ("..", None) if !root.is_empty() => {}
            ("..", Some(&last)) if last != ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    if root.is_empty() && names.is_empty() {
        return ".".to_owned();
    }
    format!("{root}{}", names.join("/"))
}

/// Replaces a leading `~` with the home folder.
pub fn expand_home(environment: &Environment, path: &str) -> FunctionResult<String> {
    let Some(rest) = path.strip_prefix('~') else { return Ok(path.to_owned()) };
    if !rest.is_empty() && !rest.starts_with(['/', '\\']) {
        return Err(FunctionError::new("`~` can only stand for the current user's home folder"));
    }
    let home = environment
        .file_access
        .home()
        .ok_or_else(|| FunctionError::new("the current user has no home folder"))?;
    Ok(clean(&format!("{}/{rest}", home.to_string_lossy())))
}

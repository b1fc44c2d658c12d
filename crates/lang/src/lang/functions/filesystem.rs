//! Functions that read files and folders.

use std::io::ErrorKind;

use super::encoding::to_base64;
use super::paths::{clean, expand_home};
use super::{Args, Function, FunctionError, FunctionResult, Param, file_access, glob};
use crate::value::{Type, Value};

pub fn functions() -> Vec<Function> {
    vec![
        define("file", &["path"], Type::String, |args| {
            let text = String::from_utf8(file_access::read(args, 0)?).map_err(|_| {
                FunctionError::at(0, "the file is not UTF-8 text; `filebase64` reads any file")
            })?;
            Ok(text.into())
        }),
        define("filebase64", &["path"], Type::String, |args| {
            Ok(to_base64(&file_access::read(args, 0)?).into())
        }),
        define("fileexists", &["path"], Type::Bool, exists),
        define("fileset", &["path", "pattern"], Type::set(Type::String), matching),
    ]
}

/// As in OpenTofu, the arguments' marks reach the result only once it is known.
fn define(
    name: &str,
    params: &[&str],
    returns: Type,
    body: fn(&Args<'_>) -> FunctionResult,
) -> Function {
    let params = params.iter().map(|name| Param::string(name).sees_marks());
    Function::new(name, params, returns, move |args| Ok(body(args)?.with_marks(args.marks())))
}

fn exists(args: &Args<'_>) -> FunctionResult {
    let path = args.text(0)?;
    let problem =
        match file_access::metadata(args.environment, &expand_home(args.environment, path)?)? {
            Ok(found) if found.is_file() => return Ok(true.into()),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false.into()),
            Ok(found) if found.is_dir() => format!("`{path}` is a folder"),
            Ok(_) => format!("`{path}` is not a regular file"),
            Err(error) => format!("cannot look at `{path}`: {error}"),
        };
    Err(FunctionError::at(0, problem))
}

fn matching(args: &Args<'_>) -> FunctionResult {
    let folder = clean(args.text(0)?);
    let pattern = clean(&format!("{folder}/{}", args.text(1)?));
    let mut found = Vec::new();
    for path in glob::find(args.environment, &pattern)
        .map_err(|error| FunctionError::at(1, &error).limit_if(error.is_limit()))?
    {
        let metadata = file_access::metadata(args.environment, &path)?
            .map_err(|error| FunctionError::new(format!("cannot look at `{path}`: {error}")))?;
        if metadata.is_file() {
            found.push(relative(&folder, &path).into());
        }
    }
    Ok(Value::set(Type::String, found))
}

/// The way from `folder` to `path`. Both are clean, and start from the same place.
fn relative(folder: &str, path: &str) -> String {
    let [folder, path] =
        [folder, path].map(|path| path.split('/').filter(|name| !matches!(*name, "" | ".")));
    let shared = folder.clone().zip(path.clone()).take_while(|(a, b)| a == b).count();
    let way: Vec<_> = folder.skip(shared).map(|_| "..").chain(path.skip(shared)).collect();
    clean(&way.join("/"))
}

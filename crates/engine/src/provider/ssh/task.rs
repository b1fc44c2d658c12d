//! What one provisioner does on its host.

use std::fs;
use std::path::{Path, PathBuf};

use super::session::Abort;
use super::{Session, SshError, Target, quoted, scp};
use crate::value::Value;

pub enum Task {
    Run(Vec<Source>),
    Upload { source: Source, destination: String },
}

pub enum Source {
    Text(String),
    /// With a slash at its end, a folder stands for what it holds.
    Path(PathBuf),
}

impl Task {
    /// `settings` are those of either provisioner. Relative paths start at `folder`.
    pub fn of(settings: &Value, folder: &Path, home: Option<&Path>) -> Result<Self, SshError> {
        let text = |name| settings.field(name).and_then(Value::as_str);
        let list = |name| {
            let items = settings.field(name).into_iter().flat_map(Value::children);
            let items: Option<Vec<_>> =
                items.map(|it| it.as_str().filter(|it| !it.is_empty())).collect();
            items.ok_or_else(|| {
                SshError::Invalid(format!("`{name}` has an item that is empty or null"))
            })
        };
        if let Some(destination) = text("destination") {
            let path = |path: &str| {
                path.strip_prefix("~/")
                    .zip(home)
                    .map_or(folder.join(path), |(rest, home)| home.join(rest))
            };
            let source =
                text("source").filter(|it| !it.is_empty()).map(|it| Source::Path(path(it)));
            let source = source
                .or(text("content").map(|it| Source::Text(it.into())))
                .filter(|_| !destination.is_empty());
            let source = source.ok_or_else(|| {
                SshError::Invalid("`source` and `destination` must not be empty".into())
            })?;
            return Ok(Self::Upload { source, destination: destination.into() });
        }
        let inline = Some(list("inline")?)
            .filter(|it| !it.is_empty())
            .map(|lines| Source::Text(lines.join("\n") + "\n"));
        let files = text("script")
            .into_iter()
            .chain(list("scripts")?)
            .map(|it| Source::Path(folder.join(it)));
        Ok(Self::Run(inline.into_iter().chain(files).collect()))
    }

    /// Blocks.
    pub(super) fn perform(
        &self,
        target: &Target,
        abort: &Abort,
        on_line: &dyn Fn(Vec<u8>),
    ) -> Result<(), SshError> {
        match self {
            Self::Run(sources) => {
                // No script runs unless all can be read.
                let scripts: Vec<_> = sources.iter().map(script).collect::<Result<_, _>>()?;
                let session = Session::open(target, abort)?;
                scripts.iter().try_for_each(|script| {
                    run(&session, script, &target.new_script_path(), on_line)
                })
            }
            Self::Upload { source: Source::Text(text), destination } => {
                scp::send_bytes(&Session::open(target, abort)?, text.as_bytes(), destination)
            }
            Self::Upload { source: Source::Path(path), destination } => {
                fs::metadata(path).map_err(scp::failed(path))?;
                scp::send_path(&Session::open(target, abort)?, path, destination)
            }
        }
    }
}

fn script(source: &Source) -> Result<Vec<u8>, SshError> {
    let bytes = match source {
        Source::Text(text) => text.clone().into_bytes(),
        Source::Path(path) => scp::read(path).map_err(scp::failed(path))?,
    };
    Ok(if bytes.starts_with(b"#!") { bytes } else { [b"#!/bin/sh\n".as_slice(), &bytes].concat() })
}

fn run(
    session: &Session,
    script: &[u8],
    path: &str,
    on_line: &dyn Fn(Vec<u8>),
) -> Result<(), SshError> {
    scp::send_bytes(session, script, path)?;
    // OpenTofu lets everyone write it, so that another user of the host could change what runs.
    session.run(&format!("chmod 0755 {}", quoted(path)), on_line)?;
    session.run(&quoted(path), on_line)?;
    // It may hold secrets. A script that has failed stays, to be looked at.
    let _ = scp::send_bytes(session, &[], path);
    Ok(())
}

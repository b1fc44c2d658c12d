//! What the daemon and a runner process say to each other: one line of JSON for each message.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use aplomb_engine::engine::recovery::Resolution;
use aplomb_engine::provider::Location;
use aplomb_lang::lang::SecretSet;
use aplomb_lang::lang::functions::Usage;
use aplomb_lang::module::VersionConstraint;
use aplomb_lang::module::addr::{ObjectAddr, ProviderSource};
use aplomb_lang::state::{Edit, State};
use serde::{Deserialize, Serialize};
use serde_json::ser::{Formatter, Serializer};
use serde_json::value::RawValue;

use crate::{ApplyCredentials, ApplyEvent, PlanSpec, RunSpec};
use crate::{KeepSpec, Listing};
use aplomb_engine::engine::discovery::ToImport;
use aplomb_engine::engine::keep::Patch;
use aplomb_engine::report::Claim;
use aplomb_lang::value::Name;

/// The exit status of a runner that has gone past its memory limit.
pub const OUT_OF_MEMORY: i32 = 70;
/// That of one which was told to stop, and went on evaluating.
pub const STOPPED: i32 = 71;

#[derive(Serialize, Deserialize)]
pub enum ToRunner {
    /// One at a time. Each gets a [`FromRunner::Done`].
    Request(Box<Request>),
    Answer(u64, Box<RawValue>),
    /// These two cancel the tokens of the same names.
    Stop,
    Interrupt,
    /// A newer commit has made the plan pointless.
    Overtaken,
}

/// Each stands for the method of the same name, and is answered with what that returns.
#[derive(Serialize, Deserialize)]
pub enum Request {
    SetState(State),
    Parse(Box<RunSpec>),
    WithProviders {
        /// Each program with its version.
        binaries: BTreeMap<ProviderSource, (PathBuf, String)>,
        schemas: Option<PathBuf>,
    },
    Resolve(ObjectAddr, Resolution),
    InterruptedCreates(SecretSet),
    Hide(String),
    Plan(Box<PlanSpec>),
    Document {
        is_public: bool,
    },
    PolicyInput,
    Findings(BTreeSet<ObjectAddr>),
    Apply(Option<ApplyCredentials>),
    Effects,
    FindPatch(KeepSpec),
    IsReachedBy(Patch),
    Prove(Claim),
    Listings(Option<Vec<Name>>),
    List(Vec<Listing>),
    Generate(Vec<ToImport>),
}

#[derive(Serialize, Deserialize)]
pub enum FromRunner {
    Done(Box<RawValue>),
    Ask(u64, Question),
    Event(ApplyEvent),
    /// A provider has answered a call of this name, with or without success.
    Called(ProviderSource, String, bool),
}

/// Each stands for a method of a trait that the daemon implements, and is answered likewise.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Provide(Vec<PathBuf>, Usage),
    IsTracked(PathBuf),
    InstallModule { key: String, source: String, version: Option<VersionConstraint> },
    StateAt(Location),
    StatesWithLineage(String, Location),
    Serial,
    Commit(Vec<Edit>),
}

/// Where in its package a module is and the package's files, or an error's summary and detail.
pub type InstallAnswer = Result<(String, Vec<PathBuf>), (String, Option<String>)>;

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    write_line(&mut line, message)?;
    Ok(line)
}

/// It makes no copy of the message, which may be a whole plan.
pub fn write_line(mut writer: impl Write, message: &impl Serialize) -> io::Result<()> {
    message.serialize(&mut Serializer::with_formatter(&mut writer, OneLine))?;
    writer.write_all(b"\n")?;
    writer.flush()
}

struct OneLine;

impl Formatter for OneLine {
    /// A raw value may have been stored with line breaks. Those in strings are escaped.
    fn write_raw_fragment<W: ?Sized + Write>(&mut self, to: &mut W, raw: &str) -> io::Result<()> {
        raw.split_inclusive('\n').try_for_each(|part| match part.strip_suffix('\n') {
            Some(line) => write!(to, "{line} "),
            None => to.write_all(part.as_bytes()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_raw_value_with_line_breaks_goes_on_one_line() {
        let raw = RawValue::from_string("[\n\"a\\nb\"\n]".into()).unwrap();
        assert_eq!(line(&FromRunner::Done(raw)).unwrap(), b"{\"Done\":[ \"a\\nb\" ]}\n");
    }
}

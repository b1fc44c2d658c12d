//! Reads the table of a stack, laid over `[defaults]`.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use globset::{Glob, GlobMatcher};

use super::entry::{Entry, nearest, set};
use super::error::Problem;
use super::order::ALL_OF_A_GLOB;
use super::pattern::{self, Pattern, RepositoryPaths};
use super::preview::StackPreview;
use super::secret::{TextReader, variable_name};
use super::variable::VariableSource;
use super::{ApplyMode, Command, DriftMode, Repository, Stack, Window, backend, labels};
use crate::module::addr::{AddressPattern, AttributePattern};
use crate::module::layout;
use crate::provider::OperationTimeout;

pub const KEYS: &[&str] = &[
    "repository",
    "path",
    "exclude",
    "apply",
    "drift",
    "approvals",
    "approvers",
    "identity",
    "plan_env",
    "apply_env",
    "ignore_drift",
    "discover",
    "discover_interval",
    "ignore_unmanaged",
    "mask",
    "new",
    "workspace",
    "var_files",
    "paths",
    "readable_paths",
    "writable_paths",
    "readers",
    "state_readers",
    "backend_config",
    "write_back",
    "labels",
    "vars",
    "env",
    "inherit_env",
    "preview",
    "after_apply",
    "interval",
    "full_check_interval",
    "parallelism",
    "operation_timeout",
    "retry_creates",
    "depends_on",
    "protect",
    "recreate",
    "follow",
    "windows",
    "policy_command",
];
const DEFAULT_PARALLELISM: NonZeroUsize = NonZeroUsize::new(10).unwrap();
const AFTER_APPLY_TIMEOUT: Duration = Duration::from_secs(600);
const POLICY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_PARALLELISM: usize = 1000;

/// A stack's settings so far: first the built-in ones, then `[defaults]`, then its own.
#[derive(Clone)]
pub struct Draft<'a> {
    stack: Stack,
    /// Its default follows the final `apply`.
    drift: Option<DriftMode>,
    /// They wait for the final `path`.
    files: RepositoryPaths<Entry<'a>>,
    /// `path`, if it is one.
    glob: Option<GlobMatcher>,
    exclude: Vec<GlobMatcher>,
}

impl<'a> Draft<'a> {
    pub fn built_in() -> Self {
        let stack = Stack {
            name: String::new(),
            glob: None,
            inherits: None,
            repository: String::new(),
            path: PathBuf::new(),
            apply: ApplyMode::default(),
            drift: DriftMode::default(),
            approval: Default::default(),
            phases: Default::default(),
            discovery: Default::default(),
            ignore_drift: Vec::new(),
            mask: Vec::new(),
            new: false,
            workspace: "default".to_owned(),
            var_files: Vec::new(),
            paths: Vec::new(),
            readable_paths: Vec::new(),
            writable_paths: Vec::new(),
            readers: Vec::new(),
            state_readers: Vec::new(),
            backend_files: Vec::new(),
            backend_arguments: BTreeMap::new(),
            write_back: true,
            labels: BTreeMap::new(),
            after_apply: None,
            interval: Duration::from_secs(60),
            full_check_interval: None,
            parallelism: DEFAULT_PARALLELISM,
            operation_timeout: OperationTimeout::default(),
            retry_creates: false,
            preview: StackPreview::default(),
            protect: Vec::new(),
            recreate: Vec::new(),
            follow: Vec::new(),
            windows: Vec::new(),
            policy_command: None,
            depends_on: Vec::new(),
            inherit_env: true,
            vars: BTreeMap::new(),
            env: BTreeMap::new(),
        };
        Self { stack, drift: None, files: Default::default(), glob: None, exclude: Vec::new() }
    }

    pub fn overlay(
        mut self,
        table: &Entry<'a>,
        repositories: &BTreeMap<String, Repository>,
        texts: &mut TextReader<'_>,
    ) -> Result<Self, Problem> {
        let section = table.section(KEYS)?;
        let stack = &mut self.stack;
        set(
            &mut stack.repository,
            section.read("repository", |entry| known_repository(entry, repositories))?,
        );
        if let Some(entry) = section.get("path") {
            stack.path = inside_repository(entry, Path::new(""), entry.string()?)?;
            let is_glob = pattern::is_glob(&stack.path);
            self.glob = is_glob.then(|| pattern::glob(entry, &stack.path)).transpose()?;
        }
        set(&mut self.exclude, section.read("exclude", globs)?);
        set(&mut stack.apply, section.read("apply", Entry::choice)?);
        self.drift = section.read("drift", Entry::choice)?.or(self.drift);
        stack.approval.overlay(&section)?;
        stack.discovery.overlay(&section)?;
        stack.phases.overlay(&section, texts)?;
        set(&mut stack.ignore_drift, section.read("ignore_drift", attribute_patterns)?);
        set(&mut stack.mask, section.read("mask", attribute_patterns)?);
        set(&mut stack.new, section.read("new", Entry::boolean)?);
        set(&mut stack.workspace, section.read("workspace", Entry::name)?);
        if let Some(entry) = section.get("after_apply") {
            stack.after_apply = Command::read(entry, texts.base_of(entry), AFTER_APPLY_TIMEOUT)?;
        }
        set(&mut stack.interval, section.read("interval", Entry::duration)?);
        set(&mut stack.parallelism, section.read("parallelism", parallelism)?);
        stack.operation_timeout.0 =
            section.read("operation_timeout", Entry::duration)?.or(stack.operation_timeout.0);
        set(&mut stack.retry_creates, section.read("retry_creates", Entry::boolean)?);
        set(&mut stack.inherit_env, section.read("inherit_env", Entry::boolean)?);
        let [var_files, paths, backend_files] = &mut self.files;
        set(var_files, section.read("var_files", Entry::items)?);
        set(paths, section.read("paths", Entry::items)?);
        match section.get("backend_config") {
            Some(list) if list.value.is_array() => *backend_files = list.items()?,
            Some(table) if table.value.is_table() => {
                backend::read("", table, texts, &mut stack.backend_arguments)?
            }
            Some(other) => return Err(other.expected("a table or a list of files")),
            None => {}
        }
        set(&mut stack.write_back, section.read("write_back", Entry::boolean)?);
        stack.labels.extend(section.read("labels", labels::read)?.unwrap_or_default());
        set(
            &mut stack.state_readers,
            section.read("state_readers", |list| list.each(name_pattern))?,
        );
        let paths = |list: &Entry<'_>| list.each(|entry| local_path(entry, texts));
        set(&mut stack.readable_paths, section.read("readable_paths", paths)?);
        set(&mut stack.writable_paths, section.read("writable_paths", paths)?);
        set(&mut stack.readers, section.read("readers", |list| list.each(name_pattern))?);
        for entry in section.read("vars", Entry::entries)?.unwrap_or_default() {
            stack.vars.insert(entry.key.to_owned(), VariableSource::from_entry(&entry, texts)?);
        }
        for entry in section.read("env", Entry::entries)?.unwrap_or_default() {
            stack.env.insert(variable_name(&entry, entry.key)?, texts.text(&entry)?);
        }
        section.read("preview", |table| stack.preview.overlay(table, texts))?;
        let full_check_interval = section.read("full_check_interval", Entry::duration)?;
        stack.full_check_interval = full_check_interval.or(stack.full_check_interval);
        set(&mut stack.depends_on, section.read("depends_on", |list| list.each(producer_name))?);
        set(&mut stack.protect, section.read("protect", |list| list.each(address_pattern))?);
        set(&mut stack.recreate, section.read("recreate", |list| list.each(address_pattern))?);
        set(&mut stack.follow, section.read("follow", |list| list.each(address_pattern))?);
        set(&mut stack.windows, section.read("windows", |list| list.each(Window::read))?);
        let command =
            |entry: &Entry<'_>| Command::read(entry, texts.base_of(entry), POLICY_TIMEOUT);
        set(&mut stack.policy_command, section.read("policy_command", command)?);
        Ok(self)
    }

    pub fn producers(&self) -> Vec<String> {
        self.stack.producers().into_iter().map(str::to_owned).collect()
    }

    pub fn has_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// Whether this table names outright a stack that the glob of `pattern` would make.
    pub fn is_match_of(&self, pattern: &Pattern) -> bool {
        let (own, template) = (&self.stack, &pattern.template);
        (own.repository.is_empty() || own.repository == template.repository)
            && own.workspace == template.workspace
            && pattern.matches(&own.path)
    }

    /// What the table for one match starts from, given that this is the glob `name`. Leave to
    /// apply unasked is not passed on, since such a table often marks the stack that needs care.
    pub fn for_one_match(mut self, name: &str, defaults: &Self) -> Self {
        let stack = &mut self.stack;
        stack.inherits = Some(name.to_owned());
        if stack.apply == ApplyMode::Auto {
            stack.apply = defaults.stack.apply;
        }
        stack.new &= defaults.stack.new;
        stack.path.clone_from(&defaults.stack.path);
        self.glob = None;
        self
    }

    /// For a match that the glob's other stacks depend on, which would otherwise wait for itself.
    pub fn without_producers(mut self) -> Self {
        self.stack.depends_on.clear();
        self.stack.vars.retain(|_, source| !matches!(source, VariableSource::Output { .. }));
        self
    }

    pub fn finish_pattern(mut self, table: &Entry<'_>) -> Result<Pattern, Problem> {
        let glob = self.glob.take().ok_or_else(|| table.problem("needs a glob in `path`"))?;
        self.stack.glob = Some(table.key.to_owned());
        let exclude = std::mem::take(&mut self.exclude);
        let mut as_written = RepositoryPaths::default();
        for (paths, entries) in as_written.iter_mut().zip(&self.files) {
            *paths = entries
                .iter()
                .map(|it| it.string().map(PathBuf::from))
                .collect::<Result<_, _>>()?;
        }
        Ok(Pattern::new(self.finish(table)?, glob, exclude, as_written))
    }

    pub fn finish(self, table: &Entry<'_>) -> Result<Stack, Problem> {
        let mut stack = self.stack;
        stack.name = table.safe_name(table.key)?;
        let is_manual = stack.apply == ApplyMode::Manual;
        stack.drift =
            self.drift.unwrap_or(if is_manual { DriftMode::Approve } else { DriftMode::Correct });
        if stack.approval.is_unreachable() {
            return Err(table.problem("asks for more `approvals` than its `approvers` can give"));
        }
        if stack.repository.is_empty() {
            return Err(table.problem("needs a `repository`"));
        }
        for (paths, entries) in [&mut stack.var_files, &mut stack.paths, &mut stack.backend_files]
            .into_iter()
            .zip(&self.files)
        {
            for entry in entries {
                paths.push(inside_repository(entry, &stack.path, entry.non_empty_string()?)?);
            }
        }
        Ok(stack)
    }
}

fn local_path(entry: &Entry<'_>, texts: &TextReader<'_>) -> Result<PathBuf, Problem> {
    let text = entry.non_empty_string()?;
    match (Path::new(text).strip_prefix("~"), &texts.home) {
        (Ok(rest), Some(home)) => Ok(home.join(rest)),
        _ if text.starts_with('~') => Err(entry.problem("must spell out the home folder")),
        _ => Ok(texts.base_of(entry).join(text)),
    }
}

fn known_repository(
    entry: &Entry<'_>,
    repositories: &BTreeMap<String, Repository>,
) -> Result<String, Problem> {
    let name = entry.string()?;
    if repositories.contains_key(name) {
        return Ok(name.to_owned());
    }
    let hint = match nearest(name, repositories.keys().map(String::as_str)) {
        Some(nearest) => format!("the nearest known one is `{nearest}`"),
        None => "declare it under [repositories]".to_owned(),
    };
    // A URL is an easy thing to put here by mistake, and it may hold a password.
    let shown = if name.contains(['/', '@']) { String::new() } else { format!(" `{name}`") };
    Err(entry.problem(format!("names an unknown repository{shown}; {hint}")))
}

fn attribute_patterns(entry: &Entry<'_>) -> Result<Vec<AttributePattern>, Problem> {
    let pattern = |item: &Entry<'_>| {
        item.string()?.parse().map_err(|error| item.problem(format!("has a mistake: {error}")))
    };
    entry.each(pattern)
}

fn globs(entry: &Entry<'_>) -> Result<Vec<GlobMatcher>, Problem> {
    let glob = |item: &Entry<'_>| {
        pattern::glob(item, &inside_repository(item, Path::new(""), item.non_empty_string()?)?)
    };
    entry.each(glob)
}

fn producer_name(entry: &Entry<'_>) -> Result<String, Problem> {
    let name = entry.string()?;
    entry.safe_name(name.strip_suffix(ALL_OF_A_GLOB).unwrap_or(name)).map(|_| name.to_owned())
}

fn name_pattern(entry: &Entry<'_>) -> Result<Glob, Problem> {
    Ok(pattern::glob(entry, Path::new(entry.non_empty_string()?))?.glob().clone())
}

fn inside_repository(entry: &Entry<'_>, start: &Path, relative: &str) -> Result<PathBuf, Problem> {
    joined(start, Path::new(relative)).ok_or_else(|| {
        entry.problem(format!("must be a relative path inside the repository, not {relative:?}"))
    })
}

/// `None` if it leaves the repository.
pub(super) fn joined(start: &Path, relative: &Path) -> Option<PathBuf> {
    let path = layout::cleaned(&start.join(relative));
    path.components().all(|part| matches!(part, Component::Normal(_))).then_some(path)
}

fn parallelism(entry: &Entry<'_>) -> Result<NonZeroUsize, Problem> {
    let count = usize::try_from(entry.integer()?).ok().filter(|&count| count <= MAX_PARALLELISM);
    count
        .and_then(NonZeroUsize::new)
        .ok_or_else(|| entry.problem(format!("must be between 1 and {MAX_PARALLELISM}")))
}

fn address_pattern(entry: &Entry<'_>) -> Result<AddressPattern, Problem> {
    entry.string()?.parse().map_err(|error| entry.problem(format!("cannot be used: {error}")))
}

//! From the text of a settings file to checked settings.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::de::{DeTable, DeValue};

use super::database;
use super::entry::{Entry, nearest_safe_name};
use super::error::{Problem, SettingsError};
use super::include::{Included, Includes};
use super::secret::{Environment, Text, TextReader};
use super::tables::Tables;
use super::{Notification, RemoteState, Repository, Settings, SingleStack, Sso, Tls};
use crate::source::git::RemoteUrl;

pub const KEYS: &[&str] = &[
    "listen",
    "tls",
    "external_url",
    "sso",
    "admin_token",
    "data_dir",
    "database_url",
    "log_format",
    "sandbox",
    "runner_memory",
    "lease",
    "retention",
    "audit_retention",
    "pool",
    "providers",
    "defaults",
    "repositories",
    "stacks",
    "include",
    "module_sources",
    "remote_states",
    "notifications",
];

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7373));
const DEFAULT_LEASE: Duration = Duration::from_secs(20);
const DEFAULT_RUNNER_MEMORY: u64 = 2 << 30;
const DATABASE_URL_VARIABLE: &str = "APLOMB_DATABASE_URL";

/// Relative paths in `text` start at `base`.
pub fn read(text: &str, base: &Path, environment: Environment) -> Result<Settings, Problem> {
    let document = document_of(text, None)?;
    let top = Entry::root(&document).section(KEYS)?;
    let mut texts = TextReader::new(base, &environment);

    let mut repositories = BTreeMap::new();
    for table in top.read("repositories", named_tables)?.unwrap_or_default() {
        repositories.insert(
            table.key.to_owned(),
            Repository::read(&table, base, &mut texts, &environment)?,
        );
    }
    let includes = top.read("include", |list| Includes::read(list, base))?.unwrap_or_default();
    let unreadable = |list: &Entry<'_>, (path, cause): (PathBuf, _)| {
        list.problem(format!("cannot read {}: {cause}", path.display()))
    };
    let included = top
        .read("include", |list| includes.files().map_err(|it| unreadable(list, it)))?
        .unwrap_or_default();
    let documents: Vec<_> = included
        .iter()
        .map(|file| document_of(&file.text, Some(file)))
        .collect::<Result<_, _>>()?;
    let mut tables = top.read("stacks", Entry::entries)?.unwrap_or_default();
    for (file, document) in included.iter().zip(&documents) {
        let entries = Entry::root_of(file, document).entries()?;
        if let Some(other) = entries.iter().find(|it| it.key != "stacks") {
            return Err(
                other.problem("cannot be in an included file, which has only tables of `[stacks]`")
            );
        }
        tables.extend(entries.first().map(Entry::entries).transpose()?.unwrap_or_default());
    }
    let tables = distinct(tables)?;
    let Tables { stacks, patterns } =
        Tables::read(top.get("defaults"), &tables, &repositories, &mut texts)?;

    let mut notifications = BTreeMap::new();
    for table in top.read("notifications", named_tables)?.unwrap_or_default() {
        notifications.insert(table.key.to_owned(), Notification::read(&table, &mut texts)?);
    }

    let external_url = top.read("external_url", super::sso::plain_url)?;
    let sso = top.read("sso", |table| match external_url {
        Some(_) => Sso::read(table, &mut texts),
        None => Err(table.problem("needs `external_url`, to which people are sent back")),
    })?;
    let database_url = top.read("database_url", |entry| database_url(entry, &mut texts))?;
    let database_override = environment
        .non_empty(DATABASE_URL_VARIABLE)
        .map(|_| Text::Env(DATABASE_URL_VARIABLE.into()));
    let data_dir = top.read("data_dir", Entry::non_empty_string)?.map(|path| base.join(path));
    let data_dir = data_dir.or_else(|| default_data_dir(&environment)).ok_or_else(|| Problem {
        offset: 0,
        file: None,
        message: "`data_dir` is needed, since neither XDG_DATA_HOME nor HOME is set".to_owned(),
    })?;
    for repository in repositories.values_mut() {
        repository.hide_from_helpers(&database::with_its_variables(&texts.variables));
    }
    let settings = Settings {
        listen: top.read("listen", listen)?.unwrap_or(DEFAULT_LISTEN),
        tls: top.read("tls", |table| tls(table, base))?,
        external_url: external_url.map(|it| it.as_str().trim_end_matches('/').to_owned()),
        sso,
        admin_token: top.read("admin_token", Entry::boolean)?.unwrap_or(true),
        data_dir: data_dir.components().collect(),
        log_format: top.read("log_format", Entry::choice)?.unwrap_or_default(),
        sandbox: top.read("sandbox", Entry::boolean)?.unwrap_or(true),
        runner_memory: top
            .read("runner_memory", super::pool::bytes)?
            .unwrap_or(DEFAULT_RUNNER_MEMORY),
        lease: top.read("lease", lease)?.unwrap_or(DEFAULT_LEASE),
        retention: super::Retention::read(&top)?,
        pool: super::pool::read(&top, base)?,
        repositories,
        stacks,
        module_sources: top
            .read("module_sources", |table| super::modules::sources(table, base))?
            .unwrap_or_default(),
        remote_states: top.read("remote_states", RemoteState::read_all)?.unwrap_or_default(),
        notifications,
        patterns,
        secret_variables: texts.variables,
        secret_files: texts.files,
        file: None,
        includes,
        included: included.clone(),
        database_url: database_override.or(database_url),
        environment,
    };
    let check_variables = |stack| {
        let checked =
            settings.check_tofu_variables(stack).and_then(|()| settings.check_identity(stack));
        checked.map_err(|complaint| (stack.name.as_str(), complaint))
    };
    if let Err((name, complaint)) =
        settings.check_order().and_then(|()| settings.tables().try_for_each(check_variables))
        && let Some(table) = tables.iter().find(|table| table.key == name)
    {
        return Err(table.problem(complaint));
    }
    Ok(settings)
}

/// Writes the arguments as a settings file, so that they meet the same checks.
pub fn single(
    arguments: &SingleStack,
    base: &Path,
    environment: Environment,
) -> Result<Settings, SettingsError> {
    let url = RemoteUrl::parse(&arguments.url, base).map_err(|error| {
        SettingsError::Arguments(format!("--repo is not a repository's address: {error}"))
    })?;
    let repository = name_after(&url.to_string()).unwrap_or_else(|| "default".to_owned());
    let stack =
        arguments.path.as_deref().and_then(name_after).unwrap_or_else(|| repository.clone());

    let line = |key: &str, value: Option<&str>| {
        value.map(|value| format!("{key} = {}\n", toml::Value::from(value))).unwrap_or_default()
    };
    let text = [
        format!("[repositories.\"{repository}\"]\n"),
        line("url", Some(&arguments.url)),
        line("branch", arguments.branch.as_deref()),
        format!("[stacks.\"{stack}\"]\n"),
        line("repository", Some(&repository)),
        line("path", arguments.path.as_deref()),
        format!("writable_paths = {}\n", toml::Value::from(arguments.writable_paths.clone())),
    ];
    let mut settings = read(&text.concat(), base, environment)
        .map_err(|problem| SettingsError::Arguments(problem.message))?;
    let templates = settings.patterns.values_mut().map(|pattern| &mut pattern.template);
    for stack in settings.stacks.values_mut().chain(templates) {
        stack.apply = arguments.apply.unwrap_or(stack.apply);
    }
    Ok(settings)
}

fn document_of<'a>(text: &'a str, file: Option<&Included>) -> Result<DeValue<'a>, Problem> {
    let table = DeTable::parse(text)
        .map_err(|error| Problem { file: file.cloned(), ..not_toml(text, &error) })?;
    Ok(DeValue::Table(table.into_inner()))
}

/// A space that was pasted from a web page looks like any other, and the parser does not name it.
fn not_toml(text: &str, error: &toml::de::Error) -> Problem {
    let offset = error.span().map_or(0, |span| span.start);
    let start = text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    let hint = line.chars().find(|c| c.is_whitespace() && !c.is_ascii());
    let hint = hint
        .map(|c| format!("; the line has U+{:04X}, which only looks like a space", u32::from(c)));
    let message =
        format!("this is not valid TOML: {}{}", error.message(), hint.unwrap_or_default());
    Problem { offset, message, file: None }
}

/// A safe name from the last part of a path or an address.
fn name_after(location: &str) -> Option<String> {
    let mut names =
        location.rsplit(['/', ':']).map(|part| nearest_safe_name(part.trim_end_matches(".git")));
    names.find(|name| !name.is_empty())
}

fn named_tables<'a>(entry: &Entry<'a>) -> Result<Vec<Entry<'a>>, Problem> {
    distinct(entry.entries()?)
}

/// Names become folders, and some file systems ignore case.
fn distinct(tables: Vec<Entry<'_>>) -> Result<Vec<Entry<'_>>, Problem> {
    let mut seen = BTreeMap::new();
    for table in &tables {
        match seen.insert(table.key.to_ascii_lowercase(), table) {
            Some(other) if other.key == table.key => {
                return Err(table.problem(format!("is also in {}", other.file_name())));
            }
            Some(other) => {
                return Err(table.problem(format!("differs from `{}` only in case", other.key)));
            }
            None => {}
        }
    }
    Ok(tables)
}

fn lease(entry: &Entry<'_>) -> Result<Duration, Problem> {
    match entry.duration()?.as_secs() {
        seconds @ 2..=3600 => Ok(Duration::from_secs(seconds)),
        _ => Err(entry.problem("must be between 2s and 1h")),
    }
}

fn listen(entry: &Entry<'_>) -> Result<SocketAddr, Problem> {
    let text = entry.string()?;
    text.parse().map_err(|_| {
        entry.problem(format!(
            "must be an IP address and a port, such as \"{DEFAULT_LISTEN}\", not {text:?}"
        ))
    })
}

fn tls(table: &Entry<'_>, base: &Path) -> Result<Tls, Problem> {
    let section = table.section(&["cert", "key"])?;
    let file = |key| {
        let path = section.read(key, Entry::non_empty_string)?.map(|path| base.join(path));
        path.ok_or_else(|| table.problem(format!("needs a `{key}`: the path of a PEM file")))
    };
    Ok(Tls { cert: file("cert")?, key: file("key")? })
}

fn database_url(entry: &Entry<'_>, texts: &mut TextReader<'_>) -> Result<Text, Problem> {
    match entry.value.as_str() {
        Some(url) if !url.starts_with("postgres://") && !url.starts_with("postgresql://") => {
            Err(entry.problem("must start with postgres:// or postgresql://"))
        }
        _ => texts.text(entry),
    }
}

/// The data folder of a daemon that this user starts without naming one.
pub fn usual_data_dir() -> Option<PathBuf> {
    default_data_dir(&Environment::of_process())
}

fn default_data_dir(environment: &Environment) -> Option<PathBuf> {
    let folder =
        |name| environment.non_empty(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let data_home =
        folder("XDG_DATA_HOME").or_else(|| Some(folder("HOME")?.join(".local/share")))?;
    Some(data_home.join("aplomb"))
}

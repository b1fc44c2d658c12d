use std::fs;

use serde_json::json;

use super::*;
use crate::source::git::Target;

/// Four lines that declare the stack `app` and leave its table open.
const STACK: &str = "[repositories.infra]\nurl = 'infra.git'\n[stacks.app]\nrepository = 'infra'\n";

fn environment(variables: &[(&str, &str)]) -> Environment {
    [("HOME", "/home/ada")].iter().chain(variables).copied().collect()
}

fn read(text: &str, variables: &[(&str, &str)]) -> Settings {
    file::read(text, Path::new("/etc/aplomb"), environment(variables)).unwrap()
}

#[track_caller]
fn check_error(text: &str, line: usize, expected: &str) {
    let problem = file::read(text, Path::new("/"), environment(&[])).unwrap_err();
    let error = problem.in_file(Path::new("a.toml"), text).to_string();
    assert!(
        error.starts_with(&format!("a.toml, line {line}: ")) && error.contains(expected),
        "{text}\n{error}"
    );
    assert!(!error.contains("hunter2"), "{error}");
}

#[test]
fn what_is_left_out_has_a_default() {
    let settings = read(STACK, &[]);
    assert_eq!(settings.listen.to_string(), "127.0.0.1:7373");
    assert_eq!(settings.data_dir, Path::new("/home/ada/.local/share/aplomb"));
    assert_eq!((settings.database_url().unwrap(), settings.log_format), (None, LogFormat::Text));
    let (repository, stack) = (&settings.repositories["infra"], &settings.stacks["app"]);
    assert_eq!((&repository.target, repository.poll.as_secs()), (&Target::DefaultBranch, 30));
    assert_eq!((stack.apply, stack.drift, stack.new), (ApplyMode::Safe, DriftMode::Correct, false));
    assert_eq!((stack.path.as_path(), stack.workspace.as_str()), (Path::new(""), "default"));
    assert_eq!((stack.interval.as_secs(), stack.parallelism.get()), (60, 10));
    assert_eq!(read("", &[("XDG_DATA_HOME", "/data")]).data_dir, Path::new("/data/aplomb"));
}

#[test]
fn a_stack_overrides_the_defaults_and_merges_their_tables() {
    let defaults = "[defaults]\napply = 'auto'\ninterval = '1h30m'\nvar_files = ['../all.tfvars']\nvars = { a = 1, b = 1 }\n";
    let settings = read(
        &format!(
            "{defaults}{STACK}path = './envs/prod/'\ninterval = '1s'\nvars.b = 2\ndepends_on = []"
        ),
        &[],
    );
    let stack = &settings.stacks["app"];
    assert_eq!((stack.apply, stack.interval.as_secs()), (ApplyMode::Auto, 1));
    assert_eq!(
        (stack.path.to_str(), &stack.var_files),
        (Some("envs/prod"), &vec![PathBuf::from("envs/all.tfvars")])
    );
    let expected =
        [("a".to_owned(), Variable::Plain(json!(1))), ("b".to_owned(), Variable::Plain(json!(2)))];
    assert_eq!(settings.variables_of(stack).unwrap(), expected.into());
}

#[test]
fn variables_keep_their_toml_values() {
    for (toml, json) in [
        ("0x10", "16"),
        ("18446744073709551617", "18446744073709551617"),
        ("+1_000.12345678901234567890", "1000.12345678901234567890"),
        ("2030-01-02T03:04:05Z", r#""2030-01-02T03:04:05Z""#),
        ("[true, { file = 'a' }]", r#"[true,{"file":"a"}]"#),
        ("{ env = 'prod', team = 'a' }", r#"{"env":"prod","team":"a"}"#),
        ("{ value = { env = 'prod' } }", r#"{"env":"prod"}"#),
    ] {
        let settings = read(&format!("{STACK}vars.x = {toml}"), &[]);
        let variables = settings.variables_of(&settings.stacks["app"]).unwrap();
        assert_eq!(variables["x"], Variable::Plain(json.parse().unwrap()), "{toml}");
    }
}

#[test]
fn paths_start_at_the_file_and_secret_files_are_read_each_time() {
    let folder = tempfile::tempdir().unwrap();
    let (file, secret) = (folder.path().join("aplomb.toml"), folder.path().join("secret"));
    fs::write(&file, format!("data_dir = 'data'\n{STACK}vars.x = {{ file = 'secret' }}")).unwrap();
    let settings = Settings::load(&file).unwrap();
    assert_eq!(settings.data_dir, folder.path().join("data"));
    assert_eq!(
        settings.repositories["infra"].url.to_string(),
        folder.path().join("infra.git").to_str().unwrap()
    );

    let variables = || settings.variables_of(&settings.stacks["app"]);
    assert!(
        variables().unwrap_err().to_string().starts_with("cannot read the secret `vars.x` from /")
    );
    for (content, expected) in
        [("one\n", "one"), (" two \r\n", " two "), ("a\nb\n", "a\nb\n"), ("", "")]
    {
        fs::write(&secret, content).unwrap();
        assert!(
            matches!(&variables().unwrap()["x"], Variable::Secret(text) if text.expose() == expected)
        );
    }
    fs::write(&secret, b"\xff").unwrap();
    assert!(matches!(variables(), Err(SecretError::NotText { .. })));
}

#[test]
fn a_child_gets_its_own_secrets_and_no_others() {
    let text = format!(
        "database_url = {{ env = 'DB' }}\n{STACK}env = {{ KEY = {{ env = 'APP_KEY' }}, REGION = 'eu' }}\n\
         [stacks.sealed]\nrepository = 'infra'\ninherit_env = false\nvars.x = {{ env = 'OTHER' }}\nenv.A = 'b'"
    );
    let daemon = [
        ("APP_KEY", "k"),
        ("OTHER", "o"),
        ("DB", "d"),
        ("APLOMB_X", "t"),
        ("REGION", "us"),
        ("PROFILE", "p"),
    ];
    let settings = read(&text, &daemon);
    let child = |name: &str| -> Vec<String> {
        let environment = settings.environment_of(&settings.stacks[name]).unwrap();
        environment
            .iter()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()))
            .collect()
    };
    assert_eq!(child("app"), ["HOME=/home/ada", "KEY=k", "PROFILE=p", "REGION=eu"]);
    assert_eq!(child("sealed"), ["A=b", "HOME=/home/ada"]);

    let settings = read(&text, &[]);
    let error = settings.environment_of(&settings.stacks["app"]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the secret `env.KEY` comes from the environment variable `APP_KEY`, which is not set"
    );
}

#[test]
fn the_environment_overrides_the_database_url() {
    for (variable, expected) in [("", "postgres://file"), ("postgres://env", "postgres://env")] {
        let settings =
            read("database_url = 'postgres://file'", &[("APLOMB_DATABASE_URL", variable)]);
        assert_eq!(settings.database_url().unwrap().unwrap().expose(), expected);
    }
}

#[test]
fn debug_output_shows_no_secret() {
    let text = "database_url = 'postgres://a:hunter2@db/a'\nrepositories.r.url = 'https://a:hunter2@host/r'\n\
                [stacks.app]\nrepository = 'r'\nenv.A = 'hunter2'\nvars = { a = 'hunter2', b = { env = 'B' } }";
    let settings = read(text, &[("B", "hunter2")]);
    let shown =
        format!("{settings:?} {:?}", settings.variables_of(&settings.stacks["app"]).unwrap()["b"]);
    assert!(shown.contains("app") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn mistakes_in_a_stack_are_named_with_their_line() {
    for (line, expected) in [
        (
            "intervall = '1m'",
            "`stacks.app.intervall` is not a setting; the nearest known one is `interval`",
        ),
        ("varfiles = []", "the nearest known one is `var_files`"),
        ("interval = 60", r#"must be a duration such as "30s", "5m" or "1h30m", not an integer"#),
        ("interval = 'soon'", r#"not "soon""#),
        ("interval = '0s'", "must be between 100ms and a year"),
        ("interval = '-1m'", "must be between 100ms and a year"),
        ("interval = '9999h'", "must be between 100ms and a year"),
        ("interval = '9999999999h'", "must be a duration such as"),
        ("full_check_interval = 1", "`stacks.app.full_check_interval` must be a duration"),
        ("apply = 'always'", r#"must be one of "auto", "safe", "manual", "never", not "always""#),
        ("new = 'yes'", "must be true or false, not a string"),
        ("parallelism = 0", "must be between 1 and 1000"),
        ("workspace = 'a/b'", "has an unusable name"),
        ("path = 'a/../..'", "must be a relative path inside the repository"),
        ("path = '/etc'", "must be a relative path inside the repository"),
        ("var_files = ['a', '../b']", "`stacks.app.var_files[1]` must be a relative path inside"),
        ("vars.x = nan", "must be a finite number"),
        ("vars.x = { file = 1 }", "`stacks.app.vars.x.file` must be a string"),
        ("env.X = 1", "must be a string, { file"),
        ("env.X = { fiel = 'a' }", "the nearest known one is `file`"),
        ("env.'A=B' = 'c'", "does not name an environment variable"),
        ("path = 'envs/[a'", "`stacks.app.path` is not a valid glob"),
        ("exclude = ['../x']", "must be a relative path inside the repository"),
        ("protect = ['a b']", "`stacks.app.protect[0]` cannot be used"),
        ("windows = [{ kind = 'deny', duration = '1h' }]", "needs a `cron`"),
        ("windows = [{ kind = 'deny', duration = '1h', cron = '* * * *' }]", "five fields"),
        ("windows = [{ kind = 'deny', duration = '1h', cron = '61 * * * *' }]", "not a cron"),
        ("windows = [{ kind = 'deny', duration = '1h', cron = '0 0 30 2 *' }]", "no such day"),
        ("windows = [{ time_zone = 'Mars/Base' }]", "must be a zone"),
        ("policy_command = 'conftest test'", "must be a list of arguments"),
        ("apply\u{a0}= 'auto'", "the line has U+00A0"),
        ("env.X = 'hunter2", "this is not valid TOML"),
    ] {
        check_error(&format!("{STACK}{line}"), 5, expected);
    }
}

#[test]
fn mistakes_elsewhere_are_named_with_their_line() {
    for (text, expected) in [
        ("\nlisen = 'a'", "`lisen` is not a setting; the nearest known one is `listen`"),
        ("\nlisten = '7373'", "must be an IP address and a port"),
        ("\nlog_format = 'xml'", r#"must be one of "text", "json""#),
        ("\ndatabase_url = 'mysql://a:hunter2@db'", "must start with postgres://"),
        ("[defaults]\ndrift = 'undo'", "`defaults.drift` must be one of"),
        ("\n[repositories.a]", "`repositories.a` needs a `url`"),
        ("\n[repositories.'..']\nurl = 'a'", "has an unusable name"),
        ("[repositories.a]\nurl = 'ftp://a:hunter2@host'", "is not a repository's address"),
        ("[repositories.a]\ntag = 'a b'", "must be the name of a tag"),
        ("[repositories.a]\ncommit = 'abc1234'", "must be a full commit hash"),
        ("repositories.a.branch = 'a'\nrepositories.a.tag = 'b'", "cannot be set beside `branch`"),
        ("[repositories.a]\nssh_key = 'hunter2'", "must be a private key itself"),
        ("[repositories.a]\nssh_passphrase = 'hunter2'", "needs `ssh_key`"),
        ("[repositories.a]\nbranch = 'a..b'", "must be the name of a branch"),
        ("[repositories.a]\npreviews = {}", "`repositories.a.previews` needs `webhook_secret`"),
        (
            "[repositories.a]\npreviews = {}\nwebhook_secret = 's'\ntag = 'v1'",
            "`repositories.a.previews` needs a branch to track",
        ),
        (
            "[repositories.a]\npreviews = { host = 'gitea', api_url = 'https://a:b@c' }\nwebhook_secret = 's'",
            "`repositories.a.previews.api_url` must be an http or https address",
        ),
        (
            "[repositories.a]\npreviews = { host = 'github', api_url = 'https://c', project = 'a/..' }\nwebhook_secret = 's'",
            "`repositories.a.previews.project` must be the repository's path",
        ),
        ("\n[stacks.a]", "`stacks.a` needs a `repository`"),
        ("\n[stacks.'a b']", "has an unusable name"),
        ("[stacks.a]\n[stacks.A]", "`stacks.A` differs from `a` only in case"),
        ("\n[[stacks]]", "`stacks` must be a table, not an array"),
        (
            "[stacks.a]\nrepository = 'https://a:hunter2@host'",
            "names an unknown repository; declare it",
        ),
        (
            "repositories.infra.url = 'a'\nstacks.a.repository = 'infr'",
            "`infr`; the nearest known one is `infra`",
        ),
    ] {
        check_error(text, 2, expected);
    }
}

#[test]
fn a_single_stack_is_named_after_its_folder_or_repository() {
    let single = |url: &str, path: Option<&str>| {
        let (branch, apply) = (Some("live".to_owned()), Some(ApplyMode::Auto));
        let arguments = SingleStack {
            url: url.into(),
            branch,
            path: path.map(Into::into),
            apply,
            ..SingleStack::default()
        };
        file::single(&arguments, Path::new("/home/ada/my infra"), environment(&[]))
    };
    for (url, path, repository, stack) in [
        ("git@example.com:infra.git", None, "infra", "infra"),
        ("https://example.com/ops/infra/", Some("envs/prod/"), "infra", "prod"),
        (".", Some("."), "my-infra", "my-infra"),
        ("/srv/a\"b/.git", None, "a-b", "a-b"),
    ] {
        let settings = single(url, path).unwrap();
        assert_eq!(settings.repositories[repository].target, Target::Branch("live".into()));
        assert_eq!(
            (settings.stacks[stack].repository.as_str(), settings.stacks[stack].apply),
            (repository, ApplyMode::Auto)
        );
    }
    assert!(
        single("infra", Some("../x")).unwrap_err().to_string().contains("inside the repository")
    );
}

#[test]
fn a_bad_module_source_is_refused_by_its_line_and_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("aplomb.toml");
    for (rule, expected) in [
        ("'https://me:hunter2@example.com/m.zip//sub' = './m'", "whole package"),
        ("'https://me:hunter2@example.com/m.zip' = 1", "and a string"),
    ] {
        fs::write(&file, format!("[module_sources]\n{rule}")).unwrap();
        let error = Settings::load(&file).unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains(expected), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_command_starts_at_the_folder_of_the_settings() {
    let command = |value: &str| {
        let text = format!("defaults.after_apply = ['other']\n{STACK}after_apply = {value}");
        let command = read(&text, &[]).stacks["app"].after_apply.clone();
        command.map(|it| format!("{} {:?} {:?}", it.program.display(), it.arguments, it.timeout))
    };
    assert_eq!(command("['./bin/go', './x']").unwrap(), r#"/etc/aplomb/bin/go ["./x"] 600s"#);
    assert_eq!(command("{ run = ['make'], timeout = '5s' }").unwrap(), "make [] 5s");
    assert_eq!(command("[]"), None);
    for (value, expected) in [
        ("'make all'", "must be a list of arguments"),
        ("['']", "must not be empty"),
        ("['make', 1]", "must be a string"),
        ("{ run = [] }", "needs a program"),
    ] {
        check_error(&format!("{STACK}after_apply = {value}"), 5, expected);
    }
}

#[test]
fn a_notification_that_cannot_work_is_refused() {
    let slack = "kind = 'slack', url = 'https://example.com/hunter2'";
    for (fields, expected) in [
        ("url = 'https://example.com'".to_owned(), "needs a `kind`"),
        ("kind = 'slack'".to_owned(), "needs a `url`"),
        ("kind = 'slack', url = 'example.com/hunter2'".to_owned(), "http or https"),
        ("kind = 'webhook', url = 'https://example.com'".to_owned(), "needs a `secret`"),
        (format!("{slack}, secret = 'hunter2'"), "only for a webhook"),
        (format!("{slack}, events = ['drift']"), r#"one of "drift_found", "drift_gone""#),
        (format!("{slack}, stacks = []"), "leave it out"),
        (format!("{slack}, stacks = ['[']"), "not a valid glob"),
    ] {
        check_error(&format!("notifications.ops = {{ {fields} }}"), 1, expected);
    }
}

#[test]
fn mistakes_about_the_pool_are_named() {
    for (line, expected) in [
        ("pool.memory = '1GB'", "`pool.memory` must be a whole number of MiB or GiB"),
        ("pool.process_memory = 400", "not an integer"),
        ("providers.aws.shared = true", "must be named by a source"),
        ("providers.'a/b'.reads_per_second = -1", "or 0 for no limit"),
        ("providers.'a/b'.share = true", "the nearest known one is `shared`"),
    ] {
        check_error(line, 1, expected);
    }
}

#[test]
fn the_example_loads() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let settings = Settings::load(&top.join("config/aplomb.toml")).unwrap();
    assert_eq!(settings.stacks["network"].var_files, [Path::new("envs/prod/network/prod.tfvars")]);
}

#[test]
fn the_manual_has_every_setting_and_no_other() {
    let manual = include_str!("../../docs/settings.md");
    let previews = include_str!("../../docs/git-hosts.md");
    for (page, start, keys) in [
        (manual, "\n## The daemon", file::KEYS),
        (manual, "\n## Repositories", repository::KEYS),
        (manual, "\n## Stacks", draft::KEYS),
        (manual, "\n## Notifications", notification::KEYS),
        (manual, "\n| `[pool]`", pool::POOL_KEYS),
        (manual, "\n| `[providers.SOURCE]`", pool::PROVIDER_KEYS),
        (include_str!("../../docs/sign-in.md"), "\n| In `[sso]`", sso::KEYS),
        (previews, "\n| In `previews`", preview::REPOSITORY_KEYS),
        (previews, "\n| In a stack's `preview`", preview::STACK_KEYS),
    ] {
        let lines = page.split_once(start).unwrap().1.lines();
        let rows =
            lines.skip_while(|line| !line.starts_with("|-")).map_while(|it| it.split('|').nth(1));
        let documented: BTreeSet<_> =
            rows.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        assert_eq!(documented, keys.iter().copied().collect(), "{start}");
    }
    for (setting, keys) in
        [("| `remote_states`", remote_state::KEYS), ("| `windows`", window::KEYS)]
    {
        let row = manual.lines().find(|line| line.starts_with(setting)).unwrap();
        assert!(keys.iter().all(|key| row.contains(&format!("`{key}`"))), "{row}");
    }
}

#[test]
fn a_stack_depends_only_on_known_stacks_and_never_on_itself() {
    let glob = "\n[stacks.envs]\nrepository = 'infra'\npath = 'envs/*'\n";
    for (lines, expected) in [
        ("depends_on = ['dns']".into(), "`stacks.app` depends on an unknown stack `dns`"),
        ("vars.x = { stack = 'ap', output = 'id' }".into(), "the nearest known one is `app`"),
        ("depends_on = ['app']".into(), "is in a cycle of dependencies among `app`"),
        (format!("depends_on = ['envs-eu-1']{glob}depends_on = ['app']"), "among `app`, `envs`"),
        (format!("vars.x = {{ stack = 'envs', output = 'id' }}{glob}"), "which is a glob"),
    ] {
        check_error(&format!("{STACK}{lines}"), 3, expected);
    }
}

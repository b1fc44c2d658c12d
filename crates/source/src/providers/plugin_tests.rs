//! The plugin client against real providers, which only this folder can find.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs};

use axum::http::{Method, StatusCode};
use futures_util::future::join_all;
use rustix::process::{Pid, test_kill_process};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::*;
use crate::module::addr::Mode;
use crate::provider::{
    ApplyRequest, Block, PlanRequest, Planned, Processes, Provider, Providers, Remote, Reply,
    ResourceType,
};
use crate::state::Attributes;
use crate::value::{Path, Value, json};

/// One provider, running in an empty folder.
struct Bench {
    source: ProviderSource,
    processes: Processes,
    calls: Arc<Mutex<Vec<&'static str>>>,
    folder: TempDir,
}

impl Bench {
    fn new(source: &str) -> Self {
        Self::of(source, Self::binary(source), &[("GIVEN", "yes")], Arc::default())
    }

    fn binary(source: &str) -> Binary {
        let source: ProviderSource = source.parse().unwrap();
        let required = [(source.clone(), VersionConstraint::default())].into();
        // Without this file, a provider would be looked for in the public registry.
        let mirror = env::var_os("TF_CLI_CONFIG_FILE").expect("run `make test`");
        let environment = [("TF_CLI_CONFIG_FILE".into(), mirror)].into();
        let needs = Needs {
            required: &required,
            state: &State::default(),
            root_folder: ".".as_ref(),
            lock_file: None,
            remembered: &BTreeMap::new(),
        };
        Installer::new(None, environment).install(&needs).unwrap().remove(&source).unwrap()
    }

    fn of(source: &str, binary: Binary, given: &[(&str, &str)], schemas: Arc<SchemaCache>) -> Self {
        let source: ProviderSource = source.parse().unwrap();
        let binaries = [(source.clone(), binary)].into();
        let folder = TempDir::new().unwrap();
        let environment = given.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let calls = Arc::<Mutex<Vec<_>>>::default();
        let seen = calls.clone();
        let processes = Processes::new(binaries, folder.path().into(), environment)
            .sharing(schemas)
            .on_call(move |_, call, _| seen.lock().unwrap().push(call));
        Self { source, processes, calls, folder }
    }

    async fn configured(&self, config: Json) -> Arc<dyn Provider> {
        let schema = self.processes.schema(&self.source).await.unwrap();
        sound(self.processes.configured(&self.source, &written(&schema.config, config)).await)
    }

    async fn kind(&self, mode: Mode, name: &str) -> Arc<ResourceType> {
        self.processes.schema(&self.source).await.unwrap().resource_type(mode, name).unwrap()
    }

    /// Has the `external` provider run a script, which prints a JSON object.
    async fn script(&self, provider: &dyn Provider, script: &str) -> Reply<Value> {
        let kind = self.kind(Mode::Data, "external").await;
        let config = written(&kind.block, json!({"program": ["/bin/sh", "-c", script]}));
        let reply = provider.read_data(&kind, &config).await;
        reply.and_then(|value| Ok(value.field("result").unwrap().clone()))
    }

    async fn pid(&self, provider: &dyn Provider) -> Pid {
        let result = sound(self.script(provider, r#"echo "{\"pid\": \"$PPID\"}""#).await);
        Pid::from_raw(text(&result, "pid").parse().unwrap()).unwrap()
    }

    fn count(&self, call: &str) -> usize {
        self.calls.lock().unwrap().iter().filter(|seen| **seen == call).count()
    }
}

#[track_caller]
fn sound<T>(reply: Reply<T>) -> T {
    assert!(!reply.has_errors(), "{:?}", reply.problems);
    reply.value.unwrap()
}

fn text<'a>(object: &'a Value, name: &str) -> &'a str {
    object.field(name).unwrap().as_str().unwrap()
}

/// `base` with the attributes of `top` that are not null.
fn overlaid(base: &Value, top: &Value) -> Value {
    base.map_children(|step, value| {
        top.child(&step).filter(|set| !set.is_null()).unwrap_or(value).clone()
    })
}

fn written(block: &Block, arguments: Json) -> Value {
    overlaid(&block.empty_value(), &json::decode(&arguments, &block.ty).unwrap())
}

fn absent() -> Remote {
    Remote::new(Value::NULL, Vec::new())
}

async fn plan(
    provider: &dyn Provider,
    kind: &ResourceType,
    prior: &Remote,
    config: &Value,
) -> Planned {
    let exists = !prior.value.is_null() && !config.is_null();
    let proposed = if exists { overlaid(&prior.value, config) } else { config.clone() };
    sound(provider.plan(kind, PlanRequest { prior, proposed: &proposed, config }).await)
}

/// Plans and applies. Null arguments delete the object.
async fn change(
    provider: &dyn Provider,
    kind: &ResourceType,
    prior: &Remote,
    arguments: Json,
) -> Reply<Remote> {
    let config = if arguments.is_null() { Value::NULL } else { written(&kind.block, arguments) };
    let planned = plan(provider, kind, prior, &config).await;
    assert_eq!(planned.requires_replace, []);
    let request = ApplyRequest { prior: &prior.value, planned: &planned.object, config: &config };
    provider.apply(kind, request).await.and_then(|applied| Ok(applied.object))
}

#[tokio::test]
async fn protocol_5_creates_reads_replaces_and_deletes_a_file() {
    let bench = Bench::new("hashicorp/local");
    let provider = &*bench.configured(json!({})).await;
    let kind = &*bench.kind(Mode::Managed, "local_file").await;
    let arguments = |content: &str| json!({"filename": "a.txt", "content": content});
    let file = bench.folder.path().join("a.txt");

    sound(provider.validate(kind, &written(&kind.block, arguments("one"))).await);
    let created = sound(change(provider, kind, &absent(), arguments("one")).await);
    assert_eq!(fs::read_to_string(&file).unwrap(), "one");
    assert_eq!(sound(provider.read(kind, &created).await).value, created.value);

    let mut stored = json::encode(&created.value, &kind.block.ty).unwrap();
    stored["since_removed"] = json!(1);
    let stored = Attributes::Json(stored.to_string());
    assert_eq!(sound(provider.upgrade(kind, kind.version, &stored).await), created.value);

    let other = written(&kind.block, arguments("two"));
    assert_eq!(
        plan(provider, kind, &created, &other).await.requires_replace,
        [Path::attr("content")]
    );

    assert!(sound(change(provider, kind, &created, Json::Null).await).value.is_null());
    assert!(!file.exists());
    assert!(sound(provider.read(kind, &created).await).value.is_null());
    assert_eq!(bench.count("PlanResourceChange"), 3);
}

#[tokio::test]
async fn protocol_5_updates_in_place() {
    let bench = Bench::new("hashicorp/time");
    let provider = &*bench.configured(json!({})).await;
    let kind = &*bench.kind(Mode::Managed, "time_offset").await;
    let days = |days: u8| json!({"base_rfc3339": "2020-01-01T00:00:00Z", "offset_days": days});
    let created = sound(change(provider, kind, &absent(), days(1)).await);
    let updated = sound(change(provider, kind, &created, days(2)).await);
    assert_eq!(text(&updated.value, "rfc3339"), "2020-01-03T00:00:00Z");
}

/// A REST service that holds one object.
async fn serve(object: Arc<Mutex<Option<String>>>) -> String {
    let answer = async move |method: Method, body: String| {
        let mut object = object.lock().unwrap();
        match method {
            Method::GET => object.clone().ok_or(StatusCode::NOT_FOUND),
            Method::DELETE => object.take().ok_or(StatusCode::NOT_FOUND),
            _ if body.contains("forbidden") => Err(StatusCode::FORBIDDEN),
            _ => Ok(object.insert(body).clone()),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    uri
}

#[tokio::test]
async fn protocol_6_creates_reads_updates_and_deletes_an_object() {
    let object = Arc::<Mutex<Option<String>>>::default();
    let bench = Bench::new("mastercard/restapi");
    let provider = &*bench.configured(json!({"uri": serve(object.clone()).await})).await;
    let kind = &*bench.kind(Mode::Managed, "restapi_object").await;
    assert!(kind.block.attributes["read_search"].nested.is_some());
    let data = |colour: &str| json!({"colour": colour, "id": "1"}).to_string();
    let arguments = |colour| json!({"path": "/things", "data": data(colour)});

    sound(provider.validate(kind, &written(&kind.block, arguments("red"))).await);
    let created = sound(change(provider, kind, &absent(), arguments("red")).await);
    assert_eq!(*object.lock().unwrap(), Some(data("red")));
    let stored = json::encode(&created.value, &kind.block.ty).unwrap().to_string();
    let upgraded = provider.upgrade(kind, kind.version, &Attributes::Json(stored)).await;
    assert_eq!(sound(upgraded), created.value);

    *object.lock().unwrap() = Some(data("green"));
    let read = sound(provider.read(kind, &created).await);
    assert_eq!(text(read.value.field("api_data").unwrap(), "colour"), "green");

    let refused = change(provider, kind, &read, arguments("forbidden")).await;
    assert!(refused.has_errors());
    assert_eq!(text(&refused.value.unwrap().value, "id"), "1");

    let updated = sound(change(provider, kind, &read, arguments("blue")).await);
    assert_eq!(*object.lock().unwrap(), Some(data("blue")));
    assert!(sound(change(provider, kind, &updated, Json::Null).await).value.is_null());
    assert_eq!(*object.lock().unwrap(), None);
}

#[tokio::test]
async fn a_providers_error_names_its_attribute() {
    let bench = Bench::new("hashicorp/local");
    let kind = bench.kind(Mode::Managed, "local_file").await;
    let arguments = json!({"filename": "a", "content": "", "file_permission": "rwx"});
    let provider = bench.processes.unconfigured(&bench.source).await.unwrap();
    let reply = provider.validate(&kind, &written(&kind.block, arguments)).await;
    assert!(reply.has_errors());
    assert_eq!(reply.problems[0].attribute, Path::attr("file_permission"));
}

#[tokio::test]
async fn a_legacy_provider_takes_a_write_only_attribute_and_plans_it_as_null() {
    // Planning a role connects to nothing, but the provider must be given somewhere to look.
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = json!({"host": "127.0.0.1", "port": unused.local_addr().unwrap().port()});
    let bench = Bench::new("cyrilgdn/postgresql");
    let provider = &*bench.configured(server).await;
    let kind = bench.kind(Mode::Managed, "postgresql_role").await;
    assert!(kind.block.attributes["password_wo"].write_only);
    let arguments = json!({"name": "a", "password_wo": "secret", "password_wo_version": "1"});
    let config = written(&kind.block, arguments);
    sound(provider.validate(&kind, &config).await);
    let planned = plan(provider, &kind, &absent(), &config).await;
    assert!(planned.legacy);
    assert!(planned.object.value.field("password_wo").unwrap().is_null());

    // This provider does not plan deletes, so it is not asked.
    assert!(plan(provider, &kind, &planned.object, &Value::NULL).await.object.value.is_null());
    assert_eq!(bench.count("PlanResourceChange"), 1);
}

#[tokio::test]
async fn an_answer_may_be_larger_than_grpcs_usual_limit() {
    let bench = Bench::new("hashicorp/local");
    fs::write(bench.folder.path().join("large"), "x".repeat(5 << 20)).unwrap();
    let kind = bench.kind(Mode::Data, "local_file").await;
    let config = written(&kind.block, json!({"filename": "large"}));
    let provider = bench.configured(json!({})).await;
    sound(provider.validate(&kind, &config).await);
    assert_eq!(text(&sound(provider.read_data(&kind, &config).await), "content").len(), 5 << 20);
}

#[tokio::test]
async fn an_answer_beyond_the_limit_is_refused_with_its_figure() {
    let bench = Bench::new("hashicorp/local");
    // The answer has it twice, once in Base64.
    fs::File::create(bench.folder.path().join("large")).unwrap().set_len(112 << 20).unwrap();
    let kind = bench.kind(Mode::Data, "local_file").await;
    let config = written(&kind.block, json!({"filename": "large"}));
    let reply = bench.configured(json!({})).await.read_data(&kind, &config).await;
    let problems = format!("{:?}", reply.problems);
    assert!(reply.has_errors() && problems.contains(&(256 << 20).to_string()), "{problems}");
}

#[tokio::test]
async fn a_provider_gets_only_the_given_environment() {
    let bench = Bench::new("hashicorp/external");
    let script = r#"echo "{\"seen\": \"$GIVEN,$CARGO_PKG_NAME,$TF_LOG_SDK\"}""#;
    let result = sound(bench.script(&*bench.configured(json!({})).await, script).await);
    assert_eq!(text(&result, "seen"), "yes,,off");
}

#[tokio::test]
async fn each_configuration_has_its_own_process_and_none_is_left_behind() {
    let bench = Bench::new("hashicorp/external");
    let first = bench.processes.unconfigured(&bench.source).await.unwrap();
    let mut providers = join_all([(); 3].map(|()| bench.configured(json!({})))).await;
    let pids = join_all(providers.iter().map(|provider| bench.pid(&**provider))).await;
    assert_eq!(BTreeSet::from_iter(pids.iter().map(|pid| pid.as_raw_nonzero())).len(), 3);
    assert!(pids.contains(&bench.pid(&*first).await));

    bench.processes.release().await;
    assert!(pids.iter().all(|pid| test_kill_process(*pid).is_err()));
    let late = bench.script(&*first, "echo {}").await;
    assert!(late.problems[0].diagnostic.summary.contains("exit status: 0"), "{:?}", late.problems);

    providers = vec![bench.configured(json!({})).await];
    let fresh = bench.pid(&*providers[0]).await;
    assert_eq!((bench.count("GetProviderSchema"), bench.count("ConfigureProvider")), (1, 4));
    drop(bench);
    assert!(test_kill_process(fresh).is_err());
}

#[tokio::test]
async fn a_schema_is_asked_for_once_and_a_damaged_or_unwritable_cache_only_costs_the_call() {
    const LOCAL: &str = "hashicorp/local";
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path().join("schemas");
    let bench = |schemas| Bench::of(LOCAL, Bench::binary(LOCAL), &[], schemas);
    let calls_of_a_new_process = async || {
        let bench = bench(Arc::new(SchemaCache::new(Some(folder.clone()))));
        let kind = bench.kind(Mode::Managed, "local_file").await;
        assert!(kind.block.attributes["filename"].required);
        bench.configured(json!({})).await;
        (bench.count("GetProviderSchema"), bench.count("GetResourceIdentitySchemas"))
    };
    assert_eq!(calls_of_a_new_process().await, (1, 1));
    assert_eq!(calls_of_a_new_process().await, (0, 0));

    let file = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(500), |bytes| bytes[500] ^= 1];
    for damage in damages {
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();
        assert_eq!(calls_of_a_new_process().await, (1, 1));
        assert_eq!(calls_of_a_new_process().await, (0, 0));
    }

    let shared = Arc::new(SchemaCache::new(Some(file.join("no folder"))));
    let benches = [(); 3].map(|()| bench(shared.clone()));
    let kinds = join_all(benches.iter().map(|it| it.kind(Mode::Managed, "local_file"))).await;
    assert!(kinds.iter().all(|kind| Arc::ptr_eq(kind, &kinds[0])));
    assert_eq!(benches.iter().map(|bench| bench.count("GetProviderSchema")).sum::<usize>(), 1);

    // As in runner processes, which share only the folder.
    fs::remove_file(&file).unwrap();
    let benches = [(); 3].map(|()| bench(Arc::new(SchemaCache::new(Some(folder.clone())))));
    join_all(benches.iter().map(|it| it.kind(Mode::Managed, "local_file"))).await;
    assert_eq!(benches.iter().map(|bench| bench.count("GetProviderSchema")).sum::<usize>(), 1);
}

#[tokio::test]
async fn a_cached_schema_starts_no_process_and_is_not_taken_for_a_changed_program() {
    let scratch = TempDir::new().unwrap();
    let (path, starts) = (scratch.path().join("provider"), scratch.path().join("starts"));
    let schemas = Arc::new(SchemaCache::new(Some(scratch.path().join("schemas"))));
    // The two scripts have one path, inode, size and time of modification.
    for (round, (name, kind)) in
        [("null", "null_resource"), ("time", "time_sleep")].iter().enumerate()
    {
        let real = Bench::binary(&format!("hashicorp/{name}"));
        let script = format!("#!/bin/sh\necho >>{starts:?}\nexec {:?}\n", real.path);
        // A file that this process has open for writing cannot be run by its other threads' children.
        let write = r#"printf %s "$1" >"$0" && chmod +x "$0" && touch -t 200001010000 "$0""#;
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", write]).arg(&path).arg(format!("{script:1000}"));
        assert!(shell.status().unwrap().success());
        for _ in 0..2 {
            let binary = Binary { path: path.clone(), version: semver::Version::new(1, 0, 0) };
            Bench::of("acme/thing", binary, &[], schemas.clone()).kind(Mode::Managed, kind).await;
            assert_eq!(fs::read(&starts).unwrap().len(), round + 1);
        }
    }
}

#[tokio::test]
async fn the_given_environment_wins_over_the_tuning() {
    const EXTERNAL: &str = "hashicorp/external";
    let given = [("TF_LOG_SDK", "warn"), ("GOGC", "50")];
    let bench = Bench::of(EXTERNAL, Bench::binary(EXTERNAL), &given, Arc::default());
    let provider = bench.configured(json!({})).await;
    let script = r#"echo "{\"seen\": \"$TF_LOG_SDK $GOGC $TF_LOG_PROVIDER_EXTERNAL\"}""#;
    assert_eq!(text(&sound(bench.script(&*provider, script).await), "seen"), "warn 50 off");
}

#[test]
fn a_provider_outlives_the_thread_that_asked_for_it() {
    let (runtime, bench) =
        (tokio::runtime::Runtime::new().unwrap(), Bench::new("hashicorp/external"));
    let start = || runtime.block_on(bench.configured(json!({})));
    let provider = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
    assert!(test_kill_process(runtime.block_on(bench.pid(&*provider))).is_ok());
}

#[tokio::test]
async fn a_provider_that_dies_in_a_call_is_reported_with_its_end() {
    let table = [("KILL", "signal: 9", ""), ("QUIT", "exit status: 2", "0x")];
    for (signal, status, output) in table {
        let bench = Bench::new("hashicorp/external");
        let provider = bench.configured(json!({})).await;
        let script = format!("kill -{signal} $PPID; sleep 600");
        let call = bench.script(&*provider, &script);
        let reply = tokio::time::timeout(Duration::from_secs(120), call).await.unwrap();
        assert!(reply.value.is_none());
        let Diagnostic { summary, detail, .. } = &reply.problems[0].diagnostic;
        assert!(summary.contains("hashicorp/external") && summary.contains(status), "{summary}");
        assert!(detail.as_deref().unwrap_or_default().contains(output), "{detail:?}");
    }
}

#[tokio::test]
async fn a_program_that_is_no_plugin_is_refused_and_the_built_in_provider_needs_none() {
    let source: ProviderSource = "acme/thing".parse().unwrap();
    let binary = Binary { path: "/bin/echo".into(), version: semver::Version::new(1, 0, 0) };
    let processes = Processes::new([(source.clone(), binary)].into(), "/".into(), BTreeMap::new());
    let error = processes.schema(&source).await.unwrap_err().to_string();
    let expected = "acme/thing 1.0.0 did not start (/bin/echo, run in /: it is not a provider";
    assert!(error.contains(expected), "{error}");

    let schema = processes.schema(&ProviderSource::built_in()).await.unwrap();
    assert!(schema.resource_type(Mode::Managed, "terraform_data").is_some());
}

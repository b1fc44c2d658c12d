//! Seeded faults in the middle of applies, and lies between them. `make chaos` runs many; see docs/reliability.md.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value as Json, json};

use super::support::{Cluster, Daemon, Postgres, eventually};

const STACKS: [&str; 2] = ["east", "west"];
const DATA_DIRS: [&str; 2] = ["a", "b"];
const ROLES_IN_A_GENERATION: usize = 6;
/// Only the first apply makes the file, and every later plan needs it.
const BUILD: &str = r#"resource "terraform_data" "build" {
  provisioner "local-exec" { command = "echo once >> built" }
}
output "built" { value = file(terraform_data.build.id == "" ? "" : "built") }
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillReplica,
    FreezeReplica,
    KillProvider,
    KillRunner,
    /// The replica is killed, and comes back with nothing on its disk.
    LoseDataFolder,
    RestartDatabase,
    /// All roles of a stack are renamed, so that they read as gone, and then get their names back.
    FalseNotFound,
    /// The stack's secret leads to another server, which is empty or has roles of the same names.
    SwappedCredentials,
}

/// How often each thing happened.
type Tally = BTreeMap<String, usize>;

struct World {
    replicas: [Daemon; 2],
    cluster: Cluster,
    target: Postgres,
    other_account: Postgres,
    generations: [usize; 2],
    random: Rng,
    tally: Tally,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_fault_loses_an_object_or_creates_one_twice() {
    let (faults, worlds) = (setting("CHAOS_FAULTS", 8), setting("CHAOS_WORLDS", 1));
    let seed = setting("CHAOS_SEED", 1);
    let threads: Vec<_> = (0..worlds)
        .map(|world| {
            thread::spawn(move || World::new(seed + world).suffer(faults.div_ceil(worlds)))
        })
        .collect();
    let mut total = Tally::new();
    for (what, count) in threads.into_iter().flat_map(|thread| thread.join().unwrap()) {
        *total.entry(what).or_default() += count;
    }
    println!("{total:#?}");
}

impl World {
    fn new(seed: u64) -> Self {
        let settings = STACKS.map(|name| {
            format!("apply = 'auto'\nparallelism = 3\nenv.PGPORT.file = '{name}-port'")
        });
        let cluster = Cluster::new(&[0, 1].map(|stack| (STACKS[stack], settings[stack].as_str())));
        let (target, other_account) = (Postgres::start(), Postgres::start());
        STACKS
            .iter()
            .for_each(|name| cluster.site.write(&format!("{name}-port"), &target.port.to_string()));
        let texts = [0, 1].map(|stack| module(&target, stack, 2));
        let commit = cluster.site.push(&[0, 1].map(|stack| (STACKS[stack], texts[stack].as_str())));
        let replicas = cluster.serve(DATA_DIRS);
        for stack in STACKS {
            replicas[0].reaches(stack, &commit, "in_sync");
        }
        if setting("CHAOS_WITHOUT_INTENTS", 0) == 1 {
            cluster.database.sql(
                "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                 CREATE TRIGGER nothing BEFORE INSERT ON intents FOR EACH ROW EXECUTE FUNCTION nothing()",
            );
        }
        let random = Rng::with_seed(seed);
        Self {
            replicas,
            cluster,
            target,
            other_account,
            generations: [2, 2],
            random,
            tally: Tally::new(),
        }
    }

    fn suffer(mut self, faults: u64) -> Tally {
        use Fault::*;
        let mut deck = Vec::new();
        for _ in 0..faults {
            if deck.is_empty() {
                deck = vec![
                    KillReplica,
                    FreezeReplica,
                    KillProvider,
                    KillRunner,
                    LoseDataFolder,
                    RestartDatabase,
                    FalseNotFound,
                    SwappedCredentials,
                ];
                self.random.shuffle(&mut deck);
            }
            let fault = deck.pop().unwrap();
            while !self.round(fault) {
                self.note("applies that ended before their fault");
            }
            self.note(&format!("{fault:?}"));
        }
        self.tally
    }

    /// False if the apply was too quick for the fault.
    fn round(&mut self, fault: Fault) -> bool {
        let stack = self.random.usize(..2);
        if matches!(fault, Fault::FalseNotFound | Fault::SwappedCredentials) {
            self.lie(fault, stack);
            return true;
        }
        self.generations[stack] += 1;
        let marks = self.replicas.each_ref().map(|replica| replica.process.stderr().len());
        let text = module(&self.target, stack, self.generations[stack]);
        let commit = self.cluster.site.push(&[(STACKS[stack], &text)]);

        let operations = self.random.usize(1..=2 * ROLES_IN_A_GENERATION);
        let news = |world: &Self, replica: usize| {
            world.replicas[replica].process.stderr_from(marks[replica])
        };
        let deadline = Instant::now() + Duration::from_secs(90);
        let victim = loop {
            let is_far_enough =
                |replica: &usize| news(self, *replica).matches("\"done\"").count() >= operations;
            if let Some(replica) = (0..2).find(is_far_enough) {
                break replica;
            }
            assert!(Instant::now() < deadline, "the apply did not begin");
            thread::sleep(Duration::from_millis(3));
        };
        thread::sleep(Duration::from_micros(self.random.u64(..10_000)));
        let is_in_time = news(self, victim).matches("\"done\"").count() < 3 * ROLES_IN_A_GENERATION
            && self.inflict(fault, victim, STACKS[stack]);

        self.assert_all_accounted_for();
        self.converge(STACKS[stack], &commit);
        let wanted = (0..2).flat_map(|stack| roles(stack, self.generations[stack]));
        assert_eq!(self.catalog(), wanted.map(|(name, _)| name).collect(), "after {fault:?}");
        assert_eq!(self.recorded(), self.catalog(), "after {fault:?}");
        assert_eq!(self.cluster.count("intents"), 0);
        let outputs =
            self.replicas[0].get(&format!("/stacks/{}/state", STACKS[stack]))["outputs"].take();
        assert_eq!(outputs["built"]["value"], "once\n", "after {fault:?}");
        assert!(!self.target.log().contains("already exists"), "an object was created twice");
        is_in_time
    }

    fn inflict(&mut self, fault: Fault, victim: usize, stack: &str) -> bool {
        let process = &self.replicas[victim].process;
        match fault {
            Fault::KillReplica | Fault::LoseDataFolder => {
                process.signal(Signal::KILL);
                self.replicas[victim].process.wait();
                self.assert_all_accounted_for();
                if fault == Fault::LoseDataFolder {
                    // What the replica had started may still be writing there.
                    let folder = self.cluster.site.path(DATA_DIRS[victim]);
                    eventually(|| std::fs::remove_dir_all(&folder).is_ok(), |is_gone| *is_gone);
                }
                [self.replicas[victim]] = self.cluster.serve([DATA_DIRS[victim]]);
            }
            Fault::FreezeReplica => {
                process.signal(Signal::STOP);
                let holder = || {
                    self.cluster
                        .database
                        .sql(&format!("SELECT holder FROM stacks WHERE name = '{stack}'"))
                };
                let frozen = holder();
                eventually(holder, |holder| *holder != frozen);
                self.assert_all_accounted_for();
                process.signal(Signal::CONT);
            }
            Fault::KillProvider | Fault::KillRunner => {
                let name =
                    if fault == Fault::KillRunner { "aplomb-runner" } else { "terraform-prov" };
                let mut victims = process.descendants();
                victims.retain(|(_, own)| own.starts_with(name));
                let kill = |(id, _): &(u32, String)| {
                    kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::KILL)
                };
                return victims.iter().filter(|victim| kill(victim).is_ok()).count() > 0;
            }
            Fault::RestartDatabase => {
                self.cluster.database.crash();
                thread::sleep(Duration::from_millis(self.random.u64(..4000)));
                self.cluster.database.resume();
            }
            Fault::FalseNotFound | Fault::SwappedCredentials => {
                unreachable!("a lie needs no apply")
            }
        }
        true
    }

    /// Keeps it up until a run waits, and then expects the stack to recover by itself.
    fn lie(&mut self, fault: Fault, stack: usize) {
        let (name, daemon) = (STACKS[stack], &self.replicas[0]);
        let for_each_role = |server: &Postgres, statement: &str| {
            let roles = roles(stack, self.generations[stack]);
            server
                .sql(&String::from_iter(roles.map(|(role, _)| statement.replace("$", &role) + ";")))
        };
        let lead_to = |server: &Postgres| {
            self.cluster.site.write(&format!("{name}-port"), &server.port.to_string())
        };
        let reaches = |status: &str| {
            daemon.call("POST", &format!("/stacks/{name}/reconcile"));
            eventually(
                || daemon.call("GET", &format!("/stacks/{name}")).json(),
                |it| it["status"] == status,
            )
        };
        let everything = || {
            let all = "SELECT oid, rolname, rolconnlimit FROM pg_roles ORDER BY oid";
            [&self.target, &self.other_account].map(|server| server.sql(all))
        };
        if fault == Fault::SwappedCredentials && self.random.bool() {
            for_each_role(
                &self.other_account,
                "DROP ROLE IF EXISTS $; CREATE ROLE $ CONNECTION LIMIT 7",
            );
        }
        let (before, recorded) = (everything(), self.recorded());
        match fault {
            Fault::FalseNotFound => {
                _ = for_each_role(&self.target, "ALTER ROLE $ RENAME TO hidden_$")
            }
            _ => lead_to(&self.other_account),
        }
        reaches("awaiting_approval");
        match fault {
            Fault::FalseNotFound => {
                _ = for_each_role(&self.target, "ALTER ROLE hidden_$ RENAME TO $")
            }
            _ => lead_to(&self.target),
        }
        reaches("in_sync");
        assert_eq!((everything(), self.recorded()), (before, recorded), "after {fault:?}");
    }

    /// Holds at any instant. The second look leaves out what was deleted in between.
    fn assert_all_accounted_for(&self) {
        let (before, recorded, after) = (self.catalog(), self.recorded(), self.catalog());
        let lost: Vec<_> =
            before.intersection(&after).filter(|it| !recorded.contains(*it)).collect();
        assert!(lost.is_empty(), "unaccounted for: {lost:?}");
    }

    /// Does what a person would: looks for each object in doubt, and adopts it or has it made again.
    fn converge(&mut self, name: &str, commit: &str) {
        let (mut answered, mut hurried) = (BTreeSet::new(), Json::Null);
        let look = || {
            let daemon = &self.replicas[0];
            let stack = daemon.call("GET", &format!("/stacks/{name}")).json();
            let post = |verb, body: Json| {
                let route = format!("/stacks/{name}/{verb}");
                daemon.call_with("POST", &route, &body.to_string()).status < 300
            };
            if stack["reason"].as_str().is_some_and(|reason| reason.contains("aplomb resolve")) {
                for address in stack["uncertain"].as_array().unwrap() {
                    let role = address.as_str().unwrap().split('"').nth(1).unwrap().to_owned();
                    let exists = self.catalog().contains(&role);
                    let body = match exists {
                        true => json!({ "address": address, "id": role }),
                        false => json!({ "address": address, "retry": true }),
                    };
                    if !answered.iter().any(|(it, _)| *it == role) && post("resolve", body) {
                        answered.insert((role, exists));
                    }
                }
            } else if stack["status"] == "failed" && stack["last_check_at"] != hurried {
                hurried = stack["last_check_at"].clone();
                post("reconcile", json!({}));
            }
            thread::sleep(Duration::from_millis(100));
            stack
        };
        eventually(look, |stack| stack["status"] == "in_sync" && stack["applied_commit"] == commit);
        for (_, exists) in answered {
            self.note(if exists { "creates adopted" } else { "creates tried again" });
        }
    }

    fn catalog(&self) -> BTreeSet<String> {
        let names = self.target.sql("SELECT rolname FROM pg_roles WHERE rolname ~ '^(east|west)_'");
        names.lines().map(str::to_owned).collect()
    }

    /// In state, or as an open intent.
    fn recorded(&self) -> BTreeSet<String> {
        let query = "SELECT address FROM objects UNION SELECT address FROM intents";
        let query = &format!("SELECT * FROM ({query}) AS every WHERE address ~ '^postgresql_role'");
        let addresses = self.cluster.database.sql(query);
        addresses.lines().map(|address| address.split('"').nth(1).unwrap().to_owned()).collect()
    }

    fn note(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }
}

/// Three generations, each with its limit. A new one creates, updates and deletes a third each.
fn roles(stack: usize, newest: usize) -> impl Iterator<Item = (String, usize)> {
    (newest - 2..=newest).flat_map(move |generation| {
        let limit = if generation == newest { 1 } else { 2 };
        (0..ROLES_IN_A_GENERATION)
            .map(move |n| (format!("{}_{generation}_{n}", STACKS[stack]), limit))
    })
}

fn module(target: &Postgres, stack: usize, newest: usize) -> String {
    let roles = json!(roles(stack, newest).collect::<BTreeMap<_, _>>());
    target.provider_without_port()
        + BUILD
        + &format!(
            "resource \"postgresql_role\" \"each\" {{\n  for_each = {roles}\n  name = each.key\n  \
             connection_limit = each.value\n}}\n"
        )
}

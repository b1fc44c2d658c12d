//! One of three replicas is killed, under the default `lease`.

use std::time::{Duration, Instant};

use crate::lab::{AUTO, Lab, settle};
use crate::report::Row;
use crate::report::Target::Under;
use crate::report::Unit::{Count, Seconds};
use crate::support::poll;
use crate::support::postgres::Postgres;
use crate::{Bench, workloads};

pub fn measure(bench: &Bench, row: &mut Row) {
    let (database, stacks) = (Postgres::start(), bench.scaled(900));
    let lab = Lab::with(&[
        ("APLOMB_DATABASE_URL", database.url()),
        ("APLOMB_ENCRYPTION_KEY", format!("{}=", "A".repeat(43))),
    ]);
    let repository = lab.repository("fleet", stacks, &workloads::counted(3));
    lab.write(
        "aplomb.toml",
        &format!(
            "listen = '127.0.0.1:0'\nlog_format = 'json'\n{repository}{AUTO}\ninterval = '1m'"
        ),
    );
    let [first, _second, third] = ["first", "second", "third"]
        .map(|it| lab.start(&mut lab.aplomb(".", &["serve", "--data-dir", it])));
    settle(&first, stacks, "in_sync");
    let number = |statement: &str| database.sql(statement).parse::<usize>().unwrap();
    let least = "SELECT min(held) FROM (SELECT count(stacks.id) AS held FROM replicas LEFT JOIN stacks USING (holder) GROUP BY holder) AS it";
    poll(Duration::from_secs(1), || number(least), |it| *it >= stacks / 3);

    database.sql("CREATE TABLE before AS SELECT id, holder FROM stacks");
    let began = Instant::now();
    drop(third);
    let moved = "SELECT count(*) FROM stacks JOIN before USING (id)
                 WHERE stacks.holder <> before.holder AND last_check_at > lease_until - interval '20 s'";
    let checked = poll(Duration::from_millis(250), || number(moved), |it| *it >= stacks / 3);
    row.note("stacks of the replica that was killed", checked as f64, Count);
    row.judge(
        "until another has checked them all",
        began.elapsed().as_secs_f64(),
        Seconds,
        Under(60.0),
    );
}

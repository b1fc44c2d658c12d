//! Random histories, each of which must keep the invariants. A failure prints its script.

use std::panic::catch_unwind;

use fastrand::Rng;

use super::world::World;

const HISTORIES: u64 = 1500;
const STEPS: usize = 12;

fn pick<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(Vec::from_iter(words.split('|'))).unwrap()
}

fn push(rng: &mut Rng) -> String {
    let object = |name| {
        Some(format!(" {name}={}", pick(rng, "1|1|1|1|2|11|?|-"))).filter(|it| !it.ends_with('-'))
    };
    format!("push{}", String::from_iter("abcr".chars().filter_map(object)))
}

/// What may also happen in the middle of a reconciliation.
fn outside_event(rng: &mut Rng) -> String {
    match rng.u8(..10) {
        0..2 => format!("edit {}={}", pick(rng, "a|b|c|r"), pick(rng, "1|2|3|21")),
        2 => format!("delete {}", pick(rng, "a|b|r|r")),
        3..7 => "approve".into(),
        7 => pick(rng, "replace a|replace b|refresh|destroy").into(),
        _ => {
            pick(rng, "reject|reject|reopen|expire c|cancel|pause|resume|resume|answer 2|answer 13")
                .into()
        }
    }
}

fn lie(rng: &mut Rng) -> String {
    let lies = "hide a|hide r|hide r|hide ar|hide abc|hide abcr|unhide|unhide|account empty|account twin|\
        account home|lag 5|lag 15|on ghost|on ghost-unclear|off ghost|on flapping|backup|restore|restore";
    pick(rng, lies).into()
}

fn event(rng: &mut Rng) -> String {
    match rng.u8(..34) {
        24..29 => lie(rng),
        29.. => "wait 10".into(),
        0..5 => push(rng),
        5..14 => outside_event(rng),
        14 => format!("meanwhile {} {}", rng.u8(..12), outside_event(rng)),
        15 => format!("meanwhile {} crash", rng.u8(..12)),
        16 => format!("{} {}", pick(rng, "fail|kill|cancel-apply"), rng.u8(..2)),
        17 | 18 => "takeover".into(),
        19 => pick(rng, "poll|wait 10|reconcile|resolve").into(),
        20 => format!(
            "{} {}",
            pick(rng, "on|off"),
            pick(rng, "outage|offline|producer|hook-fails|undoer")
        ),
        21 => pick(rng, "push broken|stubborn b|write-state").into(),
        _ => setting(rng),
    }
}

fn setting(rng: &mut Rng) -> String {
    match rng.u8(..6) {
        0..3 => format!("apply {}", pick(rng, "auto|auto|safe|manual|manual|manual|never")),
        3 => format!("drift {}", pick(rng, "correct|approve|approve|report")),
        4 => format!("policy_command {}", pick(rng, "pass|pass|hold|deny")),
        _ => pick(rng, "new false|protect a|after_apply|recreate a|follow s").into(),
    }
}

fn history(rng: &mut Rng) -> String {
    let mut script = format!("{}, {}, {}, poll", setting(rng), setting(rng), push(rng));
    script += pick(rng, "|; approve; backup");
    for _ in 0..STEPS {
        script += pick(rng, "; |; |, ");
        script += &event(rng);
    }
    script
}

#[test]
fn random_histories_keep_the_invariants() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (first, count) = (number("SIMULATION_SEED", 0), number("SIMULATION_HISTORIES", HISTORIES));
    let (mut applies, mut probes, mut duplicates) = (0, 0, 0);
    for seed in first..first + count {
        let script = history(&mut Rng::with_seed(seed));
        let ended = catch_unwind(|| {
            let mut world = World::after(&script);
            let applies = world.observed.applies;
            world.check_corrects();
            world.check_settles();
            (applies, world.observed.probes, world.observed.duplicates)
        });
        let ended = ended.unwrap_or_else(|_| panic!("seed {seed} fails: {script}"));
        (applies, probes, duplicates) = (applies + ended.0, probes + ended.1, duplicates + ended.2);
    }
    println!(
        "{applies} applies, {probes} changes by hand undone, {duplicates} objects made again under a false 404"
    );
    assert!(applies as u64 > count && probes as u64 > count / 4, "too little was checked");
}

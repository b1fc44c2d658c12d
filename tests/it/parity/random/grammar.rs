//! Random expressions, grown from `grammar.txt`.

use std::sync::LazyLock;

use fastrand::Rng;

const ODD_PERCENT: u8 = 11;
const PRIMITIVES: [&str; 3] = ["S", "N", "B"];

struct Rule {
    kind: &'static str,
    sort: &'static str,
    text: &'static str,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let lines = include_str!("grammar.txt").lines();
    let rules = |line: &'static str| {
        let (head, alternatives) = line.split_once(" = ").unwrap();
        let (kind, sort) = head.split_once(' ').unwrap();
        alternatives.split(" ¦ ").map(move |text| Rule { kind, sort, text })
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).flat_map(rules).collect()
});

/// The names that enclosing `for` expressions declare, and their sorts.
type Symbols = Vec<(String, String)>;

pub fn expression(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let depth = rng.u8(1..=3);
    let rule = choose(&mut rng, |rule| rule.sort == "whole").unwrap();
    expand(&mut rng, rule, "whole", depth, &Symbols::new())
}

fn grow(rng: &mut Rng, sort: &str, depth: u8, symbols: &Symbols) -> String {
    let usable: Vec<_> = symbols.iter().filter(|(_, found)| found == sort).collect();
    if !usable.is_empty() && rng.bool() {
        return rng.choice(usable).unwrap().0.clone();
    }
    let of = |kind, general: Option<bool>| {
        move |rule: &Rule| {
            rule.kind == kind
                && general.is_none_or(|general| general == (rule.sort == "T"))
                && (rule.sort == sort || rule.bound(sort).is_some())
        }
    };
    let is_special = sort.starts_with(char::is_lowercase);
    if rng.u8(..100) < if is_special { ODD_PERCENT / 2 } else { ODD_PERCENT } {
        let rule = choose(rng, of("odd", None)).unwrap();
        return expand(rng, rule, sort, depth.saturating_sub(1), symbols);
    }
    let general = !is_special && rng.u8(..5) == 0;
    match choose(rng, of("node", Some(general))).filter(|_| depth > 0) {
        Some(rule) if !is_special || rng.u8(..4) == 0 => {
            // Uneven depths keep most operands small.
            let depth = rng.u8(..depth).max(rng.u8(..depth));
            expand(rng, rule, sort, depth, symbols)
        }
        _ => {
            let rule = choose(rng, of("leaf", None)).unwrap_or_else(|| panic!("no leaf {sort}"));
            expand(rng, rule, sort, depth, symbols)
        }
    }
}

fn expand(rng: &mut Rng, rule: &Rule, sort: &str, depth: u8, symbols: &Symbols) -> String {
    let t = rule.bound(sort).map_or_else(|| any_sort(rng), str::to_owned);
    let u = any_sort(rng);
    let [p, q] = [(); 2].map(|()| rng.choice(PRIMITIVES).unwrap());
    let resolve =
        |sort: &str| sort.replace('T', &t).replace('U', &u).replace('P', p).replace('Q', q);

    let mut parts = rule.text.split('‹');
    let mut text = parts.next().unwrap().to_owned();
    for part in parts {
        let (hole, rest) = part.split_once('›').unwrap();
        let mut words = hole.split(' ');
        let sort = resolve(words.next().unwrap());
        let mut symbols = symbols.clone();
        for (name, sort) in words.map(|word| word.split_once('=').unwrap()) {
            symbols.retain(|(other, _)| other != name);
            symbols.push((name.to_owned(), resolve(sort)));
        }
        text += &grow(rng, &sort, depth, &symbols);
        text += rest;
    }
    text.replace('⏎', "\n")
}

impl Rule {
    /// What `T` stands for if this rule makes `sort`.
    fn bound<'a>(&self, sort: &'a str) -> Option<&'a str> {
        sort.strip_prefix(self.sort.strip_suffix('T')?)
    }
}

fn choose(rng: &mut Rng, fits: impl Fn(&Rule) -> bool) -> Option<&'static Rule> {
    rng.choice(RULES.iter().filter(|rule| fits(rule)).collect::<Vec<_>>())
}

fn any_sort(rng: &mut Rng) -> String {
    match rng.choice(["S", "S", "S", "N", "N", "B", "R", "[", "(", "{"]).unwrap() {
        container @ ("[" | "(" | "{") => container.to_owned() + &any_sort(rng),
        sort => sort.to_owned(),
    }
}

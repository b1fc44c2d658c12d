//! What evaluation may take of time and memory, so that no configuration can exhaust either.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Diagnostic, Span};
use crate::value::{Size, VALUE_BYTES, Value};

pub const MAX_VALUE: Size = Size { bytes: 256 << 20, depth: 512 };
/// Expressions inside one another, through templates and early evaluation too. Each takes stack.
const MAX_DEPTH: usize = 1500;
/// How long evaluation goes on after a stop, so that an operation which has ended is still checked.
const GRACE: Duration = Duration::from_secs(1);
const STEPS_BETWEEN_CLOCKS: usize = 64;

/// The refusal of a value that is, or would be, larger than [`MAX_VALUE`].
pub fn too_large() -> String {
    format!("a value is larger than the limit of {} MiB", MAX_VALUE.bytes >> 20)
}

pub fn too_deep() -> String {
    format!("a value nests deeper than the limit of {} levels", MAX_VALUE.depth)
}

#[derive(Clone, Copy)]
pub struct Allowance {
    /// For one expression or block, with all that it calls.
    pub steps: usize,
    /// For all the values that are kept or being made.
    pub bytes: usize,
    /// For all evaluation together. It catches the steps that are slow.
    pub time: Duration,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { steps: 50_000_000, bytes: 1 << 30, time: Duration::from_secs(600) }
    }
}

impl Allowance {
    /// There can be any number of constants, so each gets what is in proportion to its text.
    pub fn for_constant(span: &Span) -> Self {
        let length = span.range().len();
        let most = Self::default();
        let (steps, bytes) = (10_000 + 16 * length, 65_536 + 64 * length);
        Self { steps: steps.min(most.steps), bytes: bytes.min(most.bytes), ..most }
    }
}

/// Shared by the evaluations of one load or one walk, which never overlap. Once it is spent, all
/// of them fail.
#[derive(Default)]
pub struct Budget {
    allowance: Allowance,
    is_stopped: Option<Box<dyn Fn() -> bool + Send + Sync>>,
    meter: Mutex<Meter>,
}

#[derive(Default)]
struct Meter {
    depth: usize,
    steps: usize,
    held: usize,
    elapsed: Duration,
    /// When `elapsed` was last brought up to date, while an evaluation is going on.
    clock: Option<Instant>,
    /// What `elapsed` was when the stop was first seen.
    stopped_at: Option<Duration>,
    spent: Option<Diagnostic>,
}

/// One step that has begun.
pub struct Step {
    held_before: usize,
}

impl Budget {
    pub fn new(allowance: Allowance) -> Self {
        Self { allowance, ..Self::default() }
    }

    pub fn until(is_stopped: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_stopped: Some(Box::new(is_stopped)), ..Self::default() }
    }

    /// Why nothing more can be evaluated.
    pub fn spent(&self) -> Option<Diagnostic> {
        self.meter.lock().spent.clone()
    }

    /// Counts memory that stays in use until the run ends.
    pub fn hold(&self, bytes: usize, span: &Span) -> Result<(), Diagnostic> {
        let mut meter = self.meter.lock();
        meter.held = meter.held.saturating_add(bytes);
        self.check(&mut meter, span)
    }

    pub(super) fn begin(&self, span: &Span) -> Result<Step, Diagnostic> {
        let mut meter = self.meter.lock();
        if meter.depth == 0 {
            (meter.steps, meter.clock) = (0, Some(Instant::now()));
        }
        meter.steps += 1;
        if meter.steps.is_multiple_of(STEPS_BETWEEN_CLOCKS) {
            self.read_clock(&mut meter);
        }
        self.check(&mut meter, span)?;
        if meter.depth == MAX_DEPTH {
            let summary = format!("evaluation nests deeper than the limit of {MAX_DEPTH} levels");
            return Err(Diagnostic::limit(summary).at(span));
        }
        meter.depth += 1;
        Ok(Step { held_before: meter.held })
    }

    /// Of the memory that the step took, no more stays in use than its result can hold.
    pub(super) fn end(&self, step: Step, result: &Value, span: &Span) -> Result<(), Diagnostic> {
        let (size, made) = (result.size(), result.unshared_bytes());
        let mut meter = self.meter.lock();
        meter.depth -= 1;
        let taken = meter.held.saturating_sub(step.held_before).saturating_add(made);
        meter.held = step.held_before.saturating_add(taken.min(size.bytes));
        if meter.depth == 0 {
            // The place where the result is kept.
            meter.held = meter.held.saturating_add(2 * VALUE_BYTES);
            self.read_clock(&mut meter);
        }
        if size.bytes > MAX_VALUE.bytes {
            meter.held = step.held_before;
            return Err(Diagnostic::limit(too_large()).at(span));
        } else if size.depth > MAX_VALUE.depth {
            return Err(Diagnostic::limit(too_deep()).at(span));
        }
        self.check(&mut meter, span)
    }

    fn read_clock(&self, meter: &mut Meter) {
        let now = Instant::now();
        meter.elapsed += now - meter.clock.replace(now).unwrap_or(now);
        if meter.stopped_at.is_none() && self.is_stopped.as_ref().is_some_and(|ask| ask()) {
            meter.stopped_at = Some(meter.elapsed);
        }
    }

    fn check(&self, meter: &mut Meter, span: &Span) -> Result<(), Diagnostic> {
        let Allowance { steps, bytes, time } = self.allowance;
        let summary = match &meter.spent {
            Some(error) => return Err(error.clone()),
            None if meter.steps > steps => {
                format!("this takes more than the limit of {steps} steps to evaluate")
            }
            None if meter.held > bytes => match bytes >> 20 {
                0 => format!("values take more memory than the limit of {} KiB", bytes >> 10),
                mib => format!("values take more memory than the limit of {mib} MiB"),
            },
            None if meter.elapsed > time => {
                format!("evaluation takes longer than the limit of {} seconds", time.as_secs())
            }
            None if meter.stopped_at.is_some_and(|at| meter.elapsed > at + GRACE) => {
                "the run was stopped while this was evaluated".to_owned()
            }
            None => return Ok(()),
        };
        let error = Diagnostic::limit(summary).at(span);
        let is_exhaustion = meter.stopped_at.is_none();
        Err(meter.spent.insert(Diagnostic { is_exhaustion, ..error }).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::lang::functions::Environment;
    use crate::lang::{Bindings, Evaluator, Source, constant, syntax};
    use crate::value::Fields;

    /// `k` is a list of 1,000 numbers, and `m` a string of a million bytes.
    fn evaluate(text: &str, budget: &Arc<Budget>) -> Result<Value, String> {
        let values = &Fields::from([
            ("k".into(), Value::tuple((0..1000_i64).map(Value::from))),
            ("m".into(), "a".repeat(1_000_000).into()),
        ]);
        let environment =
            &Environment { budget: budget.clone(), applying: true, ..Environment::default() };
        let expr = syntax::expression(&Source::new("test", text)).unwrap();
        Evaluator::once(&Bindings { values, environment }, &expr).map_err(|it| it.to_string())
    }

    #[track_caller]
    fn assert_refused(text: &str, budget: Budget, limit: &str) {
        let refusal = evaluate(text, &Arc::new(budget)).map(drop).expect_err(text);
        assert!(refusal.contains(limit), "{text}: {refusal}");
    }

    /// Applies `step` to `x` again and again, starting from `seed`.
    fn repeated(seed: &str, step: &str, times: usize) -> String {
        (0..times).fold(seed.to_owned(), |inner, _| format!("[for x in [{inner}] : {step}][0]"))
    }

    const ENDLESS: &str =
        "[for a in k : [for b in k : [for c in k : 1 if length([for d in k : 1]) < 0]]]";

    #[test]
    fn each_limit_is_refused_by_name_even_inside_try_and_can() {
        let large = "larger than the limit of 256 MiB";
        let many = |piece: &str| piece.repeat(300);
        let deeper = format!("{}x{}", "[".repeat(20), "]".repeat(20));
        let cases = [
            ("range(2000)".to_owned(), "limit of 1024 numbers"),
            ("setproduct(k, k, k)".into(), "limit of 4000000 values"),
            (r#"format("%2000000s", "")"#.into(), "limit of 1000000"),
            (r#"indent(2000000, "")"#.into(), "limit of 1000000"),
            ("parseint(m, 16)".into(), "limit of 10000 digits"),
            ("1e100000 * 1e100000".into(), "exponent is beyond the limit"),
            (r#"bcrypt("a", 31)"#.into(), "limit of 16"),
            (r#"regex(replace(format("%100s", ""), " ", "("), "")"#.into(), "limit of 64 levels"),
            (format!(r#"jsondecode("{}{}")"#, many("["), many("]")), "limit of 200 levels"),
            (format!(r#"yamldecode("{}{}")"#, many("["), many("]")), "limit of 200 levels"),
            (r#"jsondecode(replace(m, "a", "[[["))"#.into(), "limit of 2000000 parts"),
            (r#"yamldecode(replace(m, "a", "[[["))"#.into(), "limit of 2000000 parts"),
            (r#"csvdecode(replace(m, "a", ",,,"))"#.into(), "limit of 2000000 parts"),
            (format!(r#"templatestring("$${{{}}}", {{}})"#, many("(")), "at most 100 levels"),
            (r#"fileset(".", replace(format("%20s", ""), " ", "{a,b}"))"#.into(), "at most 10000"),
            ("[for a in k : m]".into(), large),
            ("[for a in [k] : [for b in [[for c in k : a]] : [for d in k : b]]]".into(), large),
            (repeated("1", "[x, x]", 30), large),
            (repeated("[m]", "concat(x, x)", 30), large),
            (repeated("1", &deeper, 30), "limit of 512 levels"),
            (repeated("1", &format!("true ? null : {deeper}"), 30), "limit of 512 levels"),
            ("[for a in k : [1e100000, 1e100000, 1e100000]]".into(), large),
            (r#""%{ for a in k }${m}%{ endfor }""#.into(), large),
            (format!(r#""{}""#, many("${m}")), large),
            ("join(m, k)".into(), large),
            (format!("coalesce({})", many("m, ")), large),
            (r#"replace(m, "a", m)"#.into(), large),
            (r#"replace(m, "/a/", m)"#.into(), large),
            (format!(r#"replace(m, "/^.*/", "{}")"#, many("$0")), large),
            (r#"indent(1000000, replace(m, "a", "\n"))"#.into(), large),
            (r#"split("", "${m}${m}${m}${m}${m}${m}${m}${m}${m}")"#.into(), large),
            (format!(r#"format("{}", m)"#, many("%[1]s")), large),
            (r#"formatlist("%s%s", k, m)"#.into(), large),
            ("transpose({ (m) = k })".into(), large),
            (format!("yamlencode({})", repeated("[m, m]", "[[[[[[[[[[x]]]]]]]]]]", 20)), large),
        ];
        for (text, limit) in cases {
            assert_refused(&format!("try(can({text}), 1)"), Budget::default(), limit);
        }
    }

    #[test]
    fn a_limit_in_an_arm_that_is_not_taken_does_not_count() {
        assert_eq!(evaluate("true ? 1 : length(range(2000))", &Arc::default()), Ok(1_i64.into()));
    }

    #[test]
    fn a_for_is_refused_as_soon_as_it_has_grown_too_large() {
        // Each would take over 1,000 steps to finish.
        for text in ["[for a in k : m]", "{ for a in k : 1 => m... }"] {
            let budget = Budget::new(Allowance { steps: 900, ..Allowance::default() });
            assert_refused(text, budget, "larger than the limit of 256 MiB");
        }
    }

    #[test]
    fn endless_work_is_ended_wherever_it_is() {
        let most = Allowance::default();
        for text in [format!("can({ENDLESS})"), format!("true ? [] : {ENDLESS}")] {
            let budget = Budget::new(Allowance { steps: 10_000, ..most });
            assert_refused(&text, budget, "limit of 10000 steps");
            let budget = Budget::new(Allowance { time: Duration::ZERO, ..most });
            assert_refused(&text, budget, "limit of 0 seconds");
        }
        assert_refused(ENDLESS, Budget::until(|| true), "the run was stopped");
    }

    #[test]
    fn memory_counts_while_it_is_held_and_a_shared_value_once() {
        let budget = Arc::new(Budget::new(Allowance { bytes: 4 << 20, ..Allowance::default() }));
        for _ in 0..10 {
            evaluate(r#"[m, m, "${m}." == ""]"#, &budget).unwrap();
        }
        let refusal = (0..10).find_map(|_| evaluate(r#""${m}.""#, &budget).err()).unwrap();
        assert!(refusal.contains("more memory than the limit of 4 MiB"), "{refusal}");
    }

    #[test]
    fn a_constant_cannot_be_far_larger_than_its_text() {
        let large = repeated(r#""a""#, r#""${x}${x}""#, 25);
        let slow =
            (0..20).fold("1".to_owned(), |inner, _| format!("[for x in [1, 2] : {inner}][0]"));
        let memory = format!("memory than the limit of {} KiB", 64 + large.len() / 16);
        let steps = format!("limit of {} steps", 10_000 + 16 * slow.len());
        for (text, limit) in [(large, memory), (slow, steps)] {
            let refusal = constant(&syntax::expression(&Source::new("test", text)).unwrap());
            let refusal = refusal.unwrap_err().to_string();
            assert!(refusal.contains(&limit), "{limit}: {refusal}");
        }
    }

    #[test]
    fn templates_and_expressions_together_cannot_overflow_the_stack() {
        let template =
            format!("$${{{}templatestring(t, {{ t = t }}){}}}", "[".repeat(90), "]".repeat(90));
        let text = format!(r#"[for t in ["{template}"] : templatestring(t, {{ t = t }})]"#);
        let run = move || assert_refused(&text, Budget::default(), "limit of 1500 levels");
        // Half of what the binary gives a thread.
        std::thread::Builder::new().stack_size(8 << 20).spawn(run).unwrap().join().unwrap();
    }
}

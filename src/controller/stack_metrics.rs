//! The metrics of stacks, read from the database at each scrape.
//!
//! They are written straight as text, since a registry takes seconds for the series of a large fleet.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{Display, Write};

use strum::VariantArray;

use crate::settings::Settings;
use crate::store::{
    self, CheckResult, Page, RunStatus, StackRecord, StackStatus, Store, StoreError, Trigger,
};

/// A counter that first appears at 1 shows no increase, so the endings that alerts watch start at 0.
const COUNTED_FROM_ZERO: [RunStatus; 2] = [RunStatus::Applied, RunStatus::Failed];

struct Exposition<'a> {
    text: &'a mut String,
    stacks: &'a [StackRecord],
}

/// Writes the series of one metric and one stack.
struct Series<'a> {
    text: &'a mut String,
    metric: &'a str,
    stack: &'a str,
}

/// For the stacks that `holder` reports on.
pub async fn append(
    text: &mut String,
    store: &Store,
    holder: &str,
    settings: &Settings,
) -> Result<(), StoreError> {
    let own = store::replicas::reported_by(store, holder).await?;
    let mut stacks = store::stacks::list(store, &Page::ALL).await?;
    stacks.retain(|stack| own.contains(&stack.name));
    let unmanaged = HashMap::<_, _>::from_iter(store::unmanaged::counts(store).await?);
    let unplanned = HashMap::<_, _>::from_iter(store::drift::count_unplanned(store).await?);
    let mut runs = HashMap::<_, Vec<_>>::new();
    for (name, trigger, end, count) in store::stacks::run_counts(store).await? {
        runs.entry(name).or_default().push((trigger, end, count));
    }

    let mut out = Exposition { text, stacks: &stacks };
    out.statuses();
    out.drift();
    out.checks(settings);
    out.labels(settings);
    out.single("aplomb_unmanaged_objects", "Listed objects that no stack manages.", |it| {
        unmanaged.get(&it.name)
    });
    out.single(
        "aplomb_unplanned_changes",
        "Objects with a change that no plan would undo.",
        |it| unplanned.get(&it.name).or(Some(&0)),
    );
    out.metric("aplomb_runs_total", "Runs that ended.", |stack, series| {
        let counted = runs.get(&stack.name).map_or(&[][..], Vec::as_slice);
        let zeros =
            Trigger::VARIANTS.iter().flat_map(|it| COUNTED_FROM_ZERO.map(|end| (*it, end, 0)));
        let zeros = zeros.filter(|zero| counted.iter().all(|it| (it.0, it.1) != (zero.0, zero.1)));
        for (trigger, end, count) in zeros.chain(counted.iter().copied()) {
            series.add(&[("status", &end), ("trigger", &trigger)], count);
        }
    });
    Ok(())
}

impl Exposition<'_> {
    fn statuses(&mut self) {
        self.metric("aplomb_stack_status", "1 for the stack's status.", |stack, series| {
            for status in StackStatus::VARIANTS {
                series.add(&[("status", status)], u8::from(*status == stack.status));
            }
        });
        self.metric(
            "aplomb_stack_condition",
            "1 for each condition that the stack has.",
            |stack, series| {
                for code in
                    BTreeSet::from_iter(stack.conditions.iter().map(|it| it.code.to_string()))
                {
                    series.add(&[("code", &code)], 1);
                }
            },
        );
        self.single(
            "aplomb_doubtful_evidence",
            "1 while the stack waits because what was read or stored may be false.",
            |stack| Some(u8::from(stack.conditions.iter().any(|it| it.code.is_doubt()))),
        );
        self.single("aplomb_stack_watched", "1 while the stack is only watched.", |it| {
            Some(u8::from(it.is_watched()))
        });
        self.single("aplomb_managed_resources", "Managed objects in state.", |it| {
            Some(it.resources)
        });
        self.single(
            "aplomb_open_intents",
            "Objects whose provider call began, and whose result was never recorded.",
            |it| Some(it.uncertain.len()),
        );
    }

    fn drift(&mut self) {
        self.single("aplomb_drifted_resources", "Objects with open drift.", |it| Some(it.drifted));
        self.single("aplomb_drift_age_seconds", "The age of the oldest open drift.", |it| {
            Some(it.counts.drift_age_seconds)
        });
        self.single("aplomb_drift_detected_total", "Drift that was found.", |it| {
            Some(it.counts.drift_detected)
        });
        self.single("aplomb_drift_corrected_total", "Drift that aplomb undid.", |it| {
            Some(it.counts.drift_corrected)
        });
    }

    fn checks(&mut self, settings: &Settings) {
        self.single("aplomb_last_check_timestamp_seconds", "When a check last succeeded.", |it| {
            Some(it.last_check_at.map_or(0, |time| time.0.as_millisecond()) as f64 / 1000.0)
        });
        // No check of a vanished stack is due, so none can be late.
        self.single("aplomb_check_interval_seconds", "The time between checks.", |it| {
            Some(it.table_in(settings).filter(|_| it.vanished.is_none())?.interval.as_secs_f64())
        });
        self.metric(
            "aplomb_checks_total",
            "Reconciliations.",
            |StackRecord { counts, .. }, series| {
                series.add(&[("result", &CheckResult::InSync)], counts.checks_in_sync);
                series.add(&[("result", &CheckResult::Differs)], counts.checks_differs);
                series.add(&[("result", &CheckResult::Failed)], counts.checks_failed);
            },
        );
    }

    fn labels(&mut self, settings: &Settings) {
        let names = settings.tables().flat_map(|it| it.labels.keys());
        let names = BTreeMap::from_iter(names.map(|name| (format!("label_{name}"), name)));
        self.metric("aplomb_stack_info", "1, with the stack's labels.", |stack, series| {
            let own = stack.labels_in(settings);
            let escaped = |text: &String| {
                text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
            };
            let values = Vec::from_iter(
                names.values().map(|it| own.get(*it).map(escaped).unwrap_or_default()),
            );
            let labels =
                names.keys().zip(&values).map(|(name, value)| (&**name, value as &dyn Display));
            series.add(&Vec::from_iter(labels), 1);
        });
    }

    fn single<T: Display>(
        &mut self,
        name: &str,
        help: &str,
        value: impl Fn(&StackRecord) -> Option<T>,
    ) {
        self.metric(name, help, |stack, series| {
            value(stack).into_iter().for_each(|it| series.add(&[], it))
        });
    }

    fn metric(&mut self, metric: &str, help: &str, write: impl Fn(&StackRecord, &mut Series<'_>)) {
        let kind = if metric.ends_with("_total") { "counter" } else { "gauge" };
        let start = self.text.len();
        let _ = writeln!(self.text, "# HELP {metric} {help}\n# TYPE {metric} {kind}");
        let after_header = self.text.len();
        for stack in self.stacks {
            write(stack, &mut Series { text: self.text, metric, stack: &stack.name });
        }
        if self.text.len() == after_header {
            self.text.truncate(start);
        }
    }
}

impl Series<'_> {
    /// `labels` are escaped, and sorted by name. A stack's name needs no escape.
    fn add(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        let (before, after) = labels.split_at(labels.partition_point(|(name, _)| *name < "stack"));
        let stack = [("stack", &self.stack as &dyn Display)];
        self.text.push_str(self.metric);
        for (at, (name, label)) in before.iter().chain(&stack).chain(after).enumerate() {
            let _ = write!(self.text, "{}{name}=\"{label}\"", if at == 0 { '{' } else { ',' });
        }
        let _ = writeln!(self.text, "}} {value}");
    }
}

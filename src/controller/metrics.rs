//! Prometheus metrics. `docs/metrics.md` describes each.
//!
//! What concerns a stack is read from the database at each scrape. The rest belongs to this process.

use std::collections::BTreeSet;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, Histogram, HistogramOpts, IntCounterVec, IntGauge, Opts, Registry,
    TextEncoder,
};
use strum::VariantArray;

use super::setup::Setup;
use crate::provider::sandbox::Protection;
use crate::runner::QuickCheckResult;
use crate::store::{self, CheckResult, Page, RunStatus, StackStatus, Store, StoreError, Trigger};

const SECONDS: [f64; 14] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 60.0, 300.0, 900.0, 3600.0];

pub struct Metrics {
    pub check_duration: Histogram,
    pub apply_duration: Histogram,
    pub queue_delay: Histogram,
    pub settings_valid: IntGauge,
    pub git_fetches: IntCounterVec,
    pub notifications: IntCounterVec,
    pub provider_calls: IntCounterVec,
    quick_checks: IntCounterVec,
}

#[derive(Debug, thiserror::Error)]
pub enum MetricsError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot make the metrics: {0}")]
    Prometheus(#[from] prometheus::Error),
}

impl Metrics {
    pub fn new() -> Result<Self, MetricsError> {
        let histogram = |name, help| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(SECONDS.into()))
        };
        let settings_valid =
            IntGauge::new("aplomb_settings_valid", "0 while the settings file is refused.")?;
        settings_valid.set(1);
        let quick_checks = IntCounterVec::new(
            Opts::new("aplomb_quick_checks_total", "What quick checks concluded."),
            &["result"],
        )?;
        for result in ["same", "closer", "throttled"] {
            quick_checks.with_label_values(&[result]);
        }
        Ok(Self {
            quick_checks,
            settings_valid,
            check_duration: histogram(
                "aplomb_check_duration_seconds",
                "The time to plan a stack.",
            )?,
            apply_duration: histogram(
                "aplomb_apply_duration_seconds",
                "The time to apply a plan.",
            )?,
            queue_delay: histogram(
                "aplomb_queue_delay_seconds",
                "How long a stack that was due waited for its turn.",
            )?,
            git_fetches: IntCounterVec::new(
                Opts::new("aplomb_git_fetches_total", "Fetches of a repository."),
                &["repository", "result"],
            )?,
            notifications: IntCounterVec::new(
                Opts::new("aplomb_notifications_total", "What became of notifications."),
                &["target", "result"],
            )?,
            provider_calls: IntCounterVec::new(
                Opts::new("aplomb_provider_calls_total", "Calls to provider processes."),
                &["provider", "call", "result"],
            )?,
        })
    }

    pub fn count_quick_check(&self, result: QuickCheckResult) {
        let label = match result {
            QuickCheckResult::Same => "same",
            QuickCheckResult::Miss(_) => "closer",
            QuickCheckResult::Throttled => "throttled",
        };
        self.quick_checks.with_label_values(&[label]).inc();
    }

    /// In the text format. Of several replicas, one gives each stack.
    pub async fn render(
        &self,
        store: &Store,
        holder: &str,
        Setup { settings, runner, .. }: &Setup,
    ) -> Result<String, MetricsError> {
        let own = store::replicas::reported_by(store, holder).await?;
        let mut stacks = store::stacks::list(store, &Page::ALL).await?;
        stacks.retain(|stack| own.contains(&stack.name));
        let mut run_counts = store::stacks::run_counts(store).await?;
        run_counts.retain(|(name, ..)| own.contains(name));

        let registry = Registry::new();
        for histogram in [&self.check_duration, &self.apply_duration, &self.queue_delay] {
            add(&registry, histogram.clone())?;
        }
        add(&registry, self.settings_valid.clone())?;
        add(&registry, self.git_fetches.clone())?;
        add(&registry, self.notifications.clone())?;
        add(&registry, self.provider_calls.clone())?;
        add(&registry, self.quick_checks.clone())?;
        let old_keys = IntGauge::new(
            "aplomb_other_encryption_keys",
            "Keys that the database needs besides the one that this daemon encrypts with.",
        )?;
        add(&registry, old_keys)?.set(store::keys::others(store).await?.len() as i64);
        let gauge = |name, help, labels: &[&str]| {
            add(&registry, GaugeVec::new(Opts::new(name, help), labels)?)
        };
        let counter = |name, help, labels: &[&str]| {
            add(&registry, CounterVec::new(Opts::new(name, help), labels)?)
        };
        let sandbox = gauge(
            "aplomb_sandbox_enforced",
            "1 for each protection that stacks' programs are under.",
            &["protection"],
        )?;
        for protection in Protection::ALL {
            let is_enforced = settings.sandbox && protection.is_available();
            sandbox.with_label_values(&[protection.name()]).set(f64::from(is_enforced));
        }
        let processes = gauge("aplomb_provider_processes", "Pooled processes.", &["provider"])?;
        let memory =
            gauge("aplomb_provider_memory_bytes", "Their resident memory.", &["provider"])?;
        for (source, usage) in runner.pool.usage() {
            processes.with_label_values(&[source.to_string()]).set(usage.processes as f64);
            memory.with_label_values(&[source.to_string()]).set(usage.bytes() as f64);
        }
        let status =
            gauge("aplomb_stack_status", "1 for the stack's status.", &["stack", "status"])?;
        let managed = gauge("aplomb_managed_resources", "Managed objects in state.", &["stack"])?;
        let drifted = gauge("aplomb_drifted_resources", "Objects with open drift.", &["stack"])?;
        let age =
            gauge("aplomb_drift_age_seconds", "The age of the oldest open drift.", &["stack"])?;
        let last_check = gauge(
            "aplomb_last_check_timestamp_seconds",
            "When a check last succeeded.",
            &["stack"],
        )?;
        let interval =
            gauge("aplomb_check_interval_seconds", "The time between checks.", &["stack"])?;
        let intents = gauge(
            "aplomb_open_intents",
            "Objects whose provider call began, and whose result was never recorded.",
            &["stack"],
        )?;
        let conditions = gauge(
            "aplomb_stack_condition",
            "1 for each condition that the stack has.",
            &["stack", "code"],
        )?;
        let doubts = gauge(
            "aplomb_doubtful_evidence",
            "1 while the stack waits because what was read or stored may be false.",
            &["stack"],
        )?;
        let unmanaged =
            gauge("aplomb_unmanaged_objects", "Listed objects that no stack manages.", &["stack"])?;
        for (name, count) in store::unmanaged::counts(store)
            .await?
            .into_iter()
            .filter(|(name, _)| own.contains(name))
        {
            unmanaged.with_label_values(&[name]).set(count as f64);
        }
        let unplanned = gauge(
            "aplomb_unplanned_changes",
            "Objects with a change that no plan would undo.",
            &["stack"],
        )?;
        for (name, count) in store::drift::count_unplanned(store)
            .await?
            .into_iter()
            .filter(|(name, _)| own.contains(name))
        {
            unplanned.with_label_values(&[name]).set(count as f64);
        }
        let watched =
            gauge("aplomb_stack_watched", "1 while the stack is only watched.", &["stack"])?;
        let label_names = BTreeSet::from_iter(settings.tables().flat_map(|it| it.labels.keys()));
        let prefixed = Vec::from_iter(label_names.iter().map(|name| format!("label_{name}")));
        let columns =
            Vec::from_iter(["stack"].into_iter().chain(prefixed.iter().map(String::as_str)));
        let info = gauge("aplomb_stack_info", "1, with the stack's labels.", &columns)?;
        let detected = counter("aplomb_drift_detected_total", "Drift that was found.", &["stack"])?;
        let corrected =
            counter("aplomb_drift_corrected_total", "Drift that aplomb undid.", &["stack"])?;
        let checks = counter("aplomb_checks_total", "Reconciliations.", &["stack", "result"])?;
        let runs =
            counter("aplomb_runs_total", "Runs that ended.", &["stack", "trigger", "status"])?;

        for stack in &stacks {
            let (name, counts) = (stack.name.as_str(), &stack.counts);
            for each in StackStatus::VARIANTS.iter().copied() {
                status
                    .with_label_values(&[name, &each.to_string()])
                    .set(f64::from(each == stack.status));
            }
            let labels = stack.labels_in(settings);
            let values = label_names.iter().map(|it| labels.get(*it).map_or("", String::as_str));
            info.with_label_values(&Vec::from_iter([name].into_iter().chain(values))).set(1.0);
            watched.with_label_values(&[name]).set(f64::from(stack.is_watched()));
            managed.with_label_values(&[name]).set(stack.resources as f64);
            drifted.with_label_values(&[name]).set(stack.drifted as f64);
            age.with_label_values(&[name]).set(counts.drift_age_seconds);
            let checked = stack.last_check_at.map_or(0, |time| time.0.as_millisecond());
            last_check.with_label_values(&[name]).set(checked as f64 / 1000.0);
            // No check of a vanished stack is due, so none can be late.
            if let Some(table) = stack.table_in(settings).filter(|_| stack.vanished.is_none()) {
                interval.with_label_values(&[name]).set(table.interval.as_secs_f64());
            }
            intents.with_label_values(&[name]).set(stack.uncertain.len() as f64);
            for condition in &stack.conditions {
                conditions.with_label_values(&[name, &condition.code.to_string()]).set(1.0);
            }
            doubts
                .with_label_values(&[name])
                .set(f64::from(stack.conditions.iter().any(|it| it.code.is_doubt())));
            detected.with_label_values(&[name]).inc_by(counts.drift_detected as f64);
            corrected.with_label_values(&[name]).inc_by(counts.drift_corrected as f64);
            for (result, count) in [
                (CheckResult::InSync, counts.checks_in_sync),
                (CheckResult::Differs, counts.checks_differs),
                (CheckResult::Failed, counts.checks_failed),
            ] {
                checks.with_label_values(&[name, &result.to_string()]).inc_by(count as f64);
            }
        }
        // A counter that first appears at 1 shows no increase, so each one starts at 0.
        let zeros = stacks.iter().flat_map(|stack| {
            let endings =
                |trigger| RunStatus::FINAL.map(|end| (stack.name.clone(), trigger, end, 0));
            Trigger::VARIANTS.iter().copied().flat_map(endings)
        });
        for (name, trigger, end, count) in zeros.chain(run_counts) {
            runs.with_label_values(&[name, trigger.to_string(), end.to_string()])
                .inc_by(count as f64);
        }
        Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

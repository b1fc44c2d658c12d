//! Prometheus metrics. `docs/metrics.md` describes each.
//!
//! These belong to this process. Those of stacks are in [`stack_metrics`].

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
};

use super::setup::Setup;
use super::stack_metrics;
use crate::provider::sandbox::Protection;
use crate::runner::QuickCheckResult;
use crate::store::{self, Store, StoreError};

const SECONDS: [f64; 15] =
    [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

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
        let mut text = TextEncoder::new().encode_to_string(&registry.gather())?;
        stack_metrics::append(&mut text, store, holder, settings).await?;
        Ok(text)
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

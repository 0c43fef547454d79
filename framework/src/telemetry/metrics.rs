//! Publishes a worker's status through the `metrics` facade, so that no record pays for a metric.

use std::collections::HashSet;
use std::time::Duration;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, gauge};

use super::tenants::TenantMetrics;
use crate::status::{ConditionKind, Counts, PartitionState, PartitionStatus};
use crate::{Config, Status};

pub(super) const HANDLER_TIME: &str = "pawl_handler_duration_seconds";

/// Picks one counter's value.
type Source = fn(&Counts) -> u64;

#[derive(Debug)]
pub(crate) struct Metrics {
    group: Label,
    max_buffered_bytes: u64,
    max_store_bytes: u64,
    counts: Counts,
    /// The labels of the partitions that were last published.
    partitions: HashSet<Vec<Label>>,
    tenants: TenantMetrics,
}

impl Metrics {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            group: Label::new("group", config.group.clone()),
            max_buffered_bytes: config.max_buffered_bytes,
            max_store_bytes: config.dead_letters.max_bytes,
            counts: Counts::default(),
            partitions: HashSet::new(),
            tenants: TenantMetrics::default(),
        }
    }

    /// `ages` are those of the oldest waiting, held, exhausted and deferred entry.
    pub(crate) fn publish(&mut self, status: &Status, ages: [Duration; 4]) {
        self.publish_counts(status.counts);
        self.publish_condition(status);
        self.publish_levels(status);
        self.publish_dead_letters(status, ages);
        self.publish_partitions(&status.partitions);
        if let Some(tenants) = &status.tenants {
            self.tenants.publish(&self.group, tenants);
        }
        if status.tenants.is_some() || status.dead_letters.deferred + status.counts.deferred_succeeded > 0 {
            self.publish_deferred(status, ages[3]);
        }
    }

    fn publish_counts(&mut self, now: Counts) {
        let before = std::mem::replace(&mut self.counts, now);
        let growth = |of: Source| of(&now) - of(&before);
        let count = |name: &'static str, help: &'static str, of: Source| {
            describe_counter!(name, Unit::Count, help);
            counter!(name, self.labels(None)).increment(growth(of));
        };
        let count_outcomes = |name: &'static str, help: &'static str, outcomes: &[(&'static str, Source)]| {
            describe_counter!(name, Unit::Count, help);
            for &(outcome, of) in outcomes {
                let labels = self.labels([Label::from_static_parts("outcome", outcome)]);
                counter!(name, labels).increment(growth(of));
            }
        };
        count_outcomes(
            "pawl_records_total",
            "Records finished: they succeeded, were parked, or were held behind a dead letter of their key.",
            &[("succeeded", |it| it.succeeded), ("parked", |it| it.parked), ("held", |it| it.held)],
        );
        if now.deferred + now.deferred_succeeded > 0 {
            count_outcomes(
                "pawl_deferred_total",
                "Records stored with no failure, and those that have left a tenant's backlog by succeeding.",
                &[("stored", |it| it.deferred), ("succeeded", |it| it.deferred_succeeded)],
            );
        }
        count_outcomes(
            "pawl_replays_total",
            "Replays of dead letters.",
            &[("succeeded", |it| it.replayed), ("failed", |it| it.replays_failed)],
        );
        count_outcomes(
            "pawl_commits_total",
            "Commits that the broker accepted, or refused or never answered.",
            &[("accepted", |it| it.commits), ("failed", |it| it.commits_failed)],
        );
        count("pawl_retries_total", "Failed calls that were to be retried from memory.", |it| it.retried);
        count("pawl_exhausted_total", "Times that a dead letter was left to an operator.", |it| it.exhausted);
        count("pawl_missed_records_total", "Offsets that retention deleted before they were read.", |it| {
            it.missed
        });
        count("pawl_rebalances_total", "Assignments and revocations.", |it| it.rebalances);
    }

    fn publish_condition(&self, status: &Status) {
        for kind in ConditionKind::ALL {
            let (labels, is_it) =
                (self.labels([Label::new("kind", kind.to_string())]), kind == status.condition.kind);
            set(
                "pawl_condition",
                Unit::Count,
                "1 for the worker's condition, and 0 for the rest.",
                labels,
                is_it.into(),
            );
        }
        let help = "Unfinished records, here and in Kafka, that only a lack of time keeps from running.";
        set("pawl_runnable_records", Unit::Count, help, self.labels(None), status.runnable_records as f64);
        let help = "1 while the worker is behind for a reason that another worker would mend.";
        set(
            "pawl_more_workers_would_help",
            Unit::Count,
            help,
            self.labels(None),
            status.more_workers_would_help.into(),
        );
    }

    fn publish_levels(&self, status: &Status) {
        let count = |name, help, value: usize| set(name, Unit::Count, help, self.labels(None), value as f64);
        let bytes = |name, help, value: u64| set(name, Unit::Bytes, help, self.labels(None), value as f64);
        count("pawl_running_calls", "Calls of the handler that are running.", status.running);
        count("pawl_concurrency", "The most calls that may run at once.", status.concurrency);
        count(
            "pawl_buffered_records",
            "Records that have been read and are not finished.",
            status.buffered_records,
        );
        count("pawl_paused", "1 while an operator has paused the worker.", status.paused.into());
        count("pawl_breaker_open", "1 while the circuit breaker is open.", status.outage.into());
        count(
            "pawl_isolating",
            "1 while records run alone, in search of one that kills the process.",
            status.isolating.into(),
        );
        if let Some(limit) = status.adaptive_limit {
            count("pawl_adaptive_limit", "The calls that the adaptive limit allows at once.", limit);
        }
        count("pawl_commits_failing", "1 while the last commit has failed.", status.commits_failing.into());
        count(
            "pawl_store_full",
            "1 while a record waits for room in the dead-letter store.",
            status.store_full.into(),
        );
        bytes("pawl_buffered_bytes", "The charge of the buffered records.", status.buffered_bytes as u64);
        bytes("pawl_buffered_limit_bytes", "The setting max_buffered_bytes.", self.max_buffered_bytes);
        bytes("pawl_store_bytes", "The charge of the dead letters.", status.dead_letters.bytes);
        bytes("pawl_store_limit_bytes", "The setting dead_letters.max_bytes.", self.max_store_bytes);
    }

    fn publish_dead_letters(&self, status: &Status, ages: [Duration; 4]) {
        let entries = status.dead_letters;
        let states = [("waiting", entries.waiting), ("held", entries.held), ("exhausted", entries.exhausted)];
        for ((state, count), age) in states.into_iter().zip(ages) {
            let labels = self.labels([Label::from_static_parts("state", state)]);
            set("pawl_dead_letters", Unit::Count, "Entries in the store.", labels.clone(), count as f64);
            let help = "How long ago the oldest entry was parked; up to five minutes short.";
            set("pawl_dead_letter_oldest_age_seconds", Unit::Seconds, help, labels, age.as_secs_f64());
        }
    }

    fn publish_deferred(&self, status: &Status, age: Duration) {
        let (help, count) = ("Records in tenants' backlogs in the store.", status.dead_letters.deferred);
        set("pawl_deferred_records", Unit::Count, help, self.labels(None), count as f64);
        let help = "How long ago the oldest of them was deferred; up to five minutes short.";
        set("pawl_deferred_oldest_age_seconds", Unit::Seconds, help, self.labels(None), age.as_secs_f64());
    }

    /// The facade cannot remove a series, so those of a partition that has left go to zero.
    fn publish_partitions(&mut self, partitions: &[PartitionStatus]) {
        use PartitionState::{Active, Draining, Restoring, Tripped};

        let mut left = std::mem::take(&mut self.partitions);
        for partition in partitions {
            let number = Label::new("partition", partition.partition.to_string());
            let labels = self.labels([Label::new("topic", partition.topic.clone()), number]);
            let age = partition.oldest.as_ref().map_or(Duration::ZERO, |oldest| oldest.age);
            set_partition(&labels, partition.lag().unwrap_or(0), age);
            left.remove(&labels);
            self.partitions.insert(labels);
        }
        left.iter().for_each(|labels| set_partition(labels, 0, Duration::ZERO));

        for (name, state) in
            [("restoring", Restoring), ("active", Active), ("tripped", Tripped), ("draining", Draining)]
        {
            let count = partitions.iter().filter(|partition| partition.state == state).count();
            let labels = self.labels([Label::from_static_parts("state", name)]);
            set("pawl_partitions", Unit::Count, "Partitions that the worker owns.", labels, count as f64);
        }
    }

    fn labels(&self, more: impl IntoIterator<Item = Label>) -> Vec<Label> {
        std::iter::once(self.group.clone()).chain(more).collect()
    }
}

/// The process may outlive its worker.
impl Drop for Metrics {
    fn drop(&mut self) {
        self.publish_partitions(&[]);
    }
}

fn set_partition(labels: &[Label], lag: u64, age: Duration) {
    let help = "Offsets between the partition's commit and its end.";
    set("pawl_partition_lag", Unit::Count, help, labels.to_vec(), lag as f64);
    let help = "How long ago the record that holds the commit back was read.";
    set("pawl_partition_oldest_age_seconds", Unit::Seconds, help, labels.to_vec(), age.as_secs_f64());
}

pub(super) fn set(name: &'static str, unit: Unit, help: &'static str, labels: Vec<Label>, value: f64) {
    describe_gauge!(name, unit, help);
    gauge!(name, labels).set(value);
}

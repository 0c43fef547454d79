//! What the driver tells the outside: its status, its metrics and its log.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Driver;
use super::extents::Extents;
use super::sources::Sources;
use crate::admin::Admin;
use crate::engine::{Notice, PartitionView, Phase};
use crate::kafka::Rebalance;
use crate::runtime::Throttle;
use crate::status::{Counts, DeadLetterCounts, PartitionState, PartitionStatus, Unfinished};
use crate::telemetry::Metrics;
use crate::{Config, Error, Record, RecordId, Status, TopicPartition};

const METRICS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    metrics: Metrics,
    extents: Extents,
    next_metrics: Instant,
    /// The counts that the engine does not keep.
    counts: Counts,
    store_full: bool,
    exhausted: watch::Sender<()>,
    retries: Throttle,
    commit_failures: Throttle,
    outages: Throttle,
    fullness: Throttle,
}

impl Driver {
    pub(super) fn status(&self, now: Instant) -> Status {
        let view = self.engine.view();
        let Counts { exhausted, missed, rebalances, .. } = self.reporter.counts;
        let mut partitions: Vec<_> =
            self.engine.partition_views().into_iter().map(|view| self.partition_status(now, view)).collect();
        partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Status {
            group: self.config.group.clone(),
            paused: view.paused,
            stopping: view.stopping,
            outage: view.outage,
            commits_failing: view.commits_failing,
            store_full: self.reporter.store_full,
            concurrency: view.concurrency,
            rate_limit: view.rate_limit,
            running: self.pool.running(),
            buffered_records: view.buffered_records,
            buffered_bytes: view.buffered_bytes,
            counts: Counts { exhausted, missed, rebalances, ..view.counts },
            dead_letters: self.dead_letter_counts(),
            partitions,
        }
    }

    pub(super) fn dead_letter_counts(&self) -> DeadLetterCounts {
        self.store.counts()
    }

    pub(super) fn publish_metrics_if_due(&mut self, now: Instant) {
        if now >= self.reporter.next_metrics {
            let topics = self.sources.feeds().map(|(id, _)| self.sources[id].name.topic());
            self.reporter.extents.refresh(now, topics);
            self.publish_metrics(now);
        }
    }

    pub(super) fn publish_metrics(&mut self, now: Instant) {
        self.reporter.next_metrics = now + METRICS_INTERVAL;
        let status = self.status(now);
        let ages = self.store.oldest_ages(jiff::Timestamp::now().as_millisecond());
        self.pool.calls().publish();
        self.reporter.metrics.publish(&status, ages);
    }

    fn partition_status(&self, now: Instant, view: PartitionView) -> PartitionStatus {
        let source = &self.sources[view.id];
        let fetched = source.feed.as_ref().and_then(|feed| feed.reader.watermarks());
        let asked = self.reporter.extents.of(&source.name);
        PartitionStatus {
            topic: source.name.topic().into(),
            partition: source.name.partition(),
            state: match view.phase {
                Phase::Restoring => PartitionState::Restoring,
                Phase::Active if view.tripped => PartitionState::Tripped,
                Phase::Active => PartitionState::Active,
                Phase::Draining { .. } | Phase::Closing { .. } | Phase::Gone => PartitionState::Draining,
            },
            committed: view.committed,
            start: asked.map(|offsets| offsets.start),
            end: fetched.iter().chain(asked).map(|offsets| offsets.end).max(),
            oldest: view.oldest.map(|oldest| Unfinished {
                offset: oldest.offset,
                age: now.saturating_duration_since(oldest.arrived),
                attempts: oldest.failed_calls,
                error: oldest.error.as_deref().map(Into::into),
            }),
        }
    }
}

impl Reporter {
    pub(super) fn new(config: &Config, admin: Admin, exhausted: watch::Sender<()>) -> Self {
        Self {
            metrics: Metrics::new(config),
            extents: Extents::new(admin),
            next_metrics: Instant::now(),
            counts: Counts::default(),
            store_full: false,
            exhausted,
            retries: Throttle::new(5),
            commit_failures: Throttle::new(1),
            outages: Throttle::new(4),
            fullness: Throttle::new(2),
        }
    }

    /// Errors are the user's text. `?` escapes what would break a line or steer a terminal.
    pub(super) fn log(&mut self, notice: Notice<Record>, sources: &Sources) {
        match notice {
            Notice::Retrying { record, attempt, error, delay } => {
                let Some(skipped) = self.retries.admit() else { return };
                tracing::warn!(record = %record.id(), attempt, ?error, ?delay, skipped, "a call failed, and will be retried");
            }
            Notice::Outage { partitions } if self.outages.admit().is_some() => {
                tracing::error!(
                    partitions,
                    "every call fails, so the circuit breaker has opened; only probes run"
                );
            }
            Notice::OutageOver if self.outages.admit().is_some() => {
                tracing::info!("the circuit breaker has closed")
            }
            Notice::Outage { .. } | Notice::OutageOver => {}
            Notice::LogCut { partition, offset } => {
                tracing::warn!(partition = %sources[partition].name, offset, "the log was truncated; reading again from there");
            }
            Notice::CommitAbandoned(partition) => {
                tracing::warn!(partition = %sources[partition].name, "the last commit was not accepted in time; some records will repeat");
            }
            Notice::MetadataRefused { limit } => tracing::warn!(
                limit,
                "the broker refuses a completion map this long, so it is cut to the limit, and a restart may repeat \
                 more records; raise the broker's offset.metadata.max.bytes to 4096"
            ),
            Notice::CommitsThrottled => tracing::warn!(
                "the broker throttles commits, so they are sent less often; raise commit.every to stay below its limit"
            ),
        }
    }

    pub(super) fn note_rebalance(&mut self, rebalance: &Rebalance) {
        self.counts.rebalances += 1;
        match rebalance {
            Rebalance::Assign(names) | Rebalance::Revoke(names) if names.is_empty() => {}
            Rebalance::Assign(names) => tracing::info!(partitions = list(names), "assigned"),
            Rebalance::Revoke(names) => tracing::info!(partitions = list(names), "revoked; draining"),
            Rebalance::Lose(names) => {
                tracing::warn!(
                    partitions = list(names),
                    "the group has dropped this worker, or these partitions no longer exist; rejoining, and some records may repeat"
                );
            }
        }
    }

    pub(super) fn note_commit_failure(&mut self, error: &Error, rebalancing: bool) {
        if rebalancing {
            tracing::debug!(%error, "a commit met a rebalance");
        } else if let Some(skipped) = self.commit_failures.admit() {
            tracing::warn!(%error, skipped, "a commit failed, and will be retried");
        }
    }

    pub(super) fn note_missed(&mut self, partition: &TopicPartition, offsets: Range<i64>) {
        let missed = (offsets.end - offsets.start) as u64;
        self.counts.missed += missed;
        tracing::error!(
            %partition,
            missed,
            from = offsets.start,
            "retention deleted records before they were read; resuming at the oldest that is left"
        );
    }

    pub(super) fn note_suspects(&self, partition: &TopicPartition, suspects: u64) {
        if suspects > 0 {
            tracing::warn!(%partition, suspects, "the process has died repeatedly with no progress here; the next records run alone");
        }
    }

    pub(super) fn note_exhausted(&mut self, count: u64) {
        self.counts.exhausted += count;
        self.exhausted.send_replace(());
    }

    pub(super) fn note_full(&mut self, stopped_at: Option<RecordId>, store: &Path) {
        self.store_full = stopped_at.is_some();
        match stopped_at {
            _ if self.fullness.admit().is_none() => {}
            Some(record) => tracing::error!(
                %record,
                store = %store.display(),
                "the dead-letter store is full, so the commit stops at this record; replay or discard entries, or \
                 raise dead_letters.max_bytes"
            ),
            None => tracing::info!("the dead-letter store has room again"),
        }
    }
}

fn list(names: &[TopicPartition]) -> String {
    const SHOWN: usize = 32;
    let shown = names.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(" ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

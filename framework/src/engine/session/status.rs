//! What the session tells of itself. None of this is on the path of a record.

use std::time::Instant;

use super::signs::Oldest;
use super::{Session, Surroundings};
use crate::engine::diagnosis::diagnose;
use crate::engine::lanes::Queue;
use crate::engine::partitions::Phase;
use crate::engine::scheduler::FlowId;
use crate::engine::task::{Origin, Task};
use crate::engine::{Absence, LaneId, PartitionId, Rebalance};
use crate::model::{RecordId, Throttle, TopicPartition};
use crate::status::{PartitionState, PartitionStatus, Status, Tenants, Unfinished};

/// Keeps each kind of line that can repeat from flooding the log.
#[derive(Debug)]
pub(super) struct Logs {
    pub(super) retries: Throttle,
    pub(super) commit_failures: Throttle,
    pub(super) listings: Throttle,
    outages: Throttle,
    fullness: Throttle,
    backlogs: Throttle,
    tenants: Throttle,
    /// Whether the last line about the breaker said that it had opened.
    in_outage: bool,
}

impl Logs {
    pub(super) fn new() -> Self {
        let [retries, commit_failures, listings, outages, fullness, backlogs, tenants] =
            [5, 1, 1, 4, 2, 1, 5].map(Throttle::new);
        Self { retries, commit_failures, listings, outages, fullness, backlogs, tenants, in_outage: false }
    }
}

impl Session {
    /// All but the running calls, which only the pool knows.
    pub(crate) fn status(&self, now: Instant, outside: &impl Surroundings) -> Status {
        let oldest = self.oldest_tasks();
        let assigned = self.partitions.ids().filter(|&id| self.partitions[id].is_assigned());
        let mut partitions: Vec<_> =
            assigned.map(|id| self.partition_status(now, id, oldest.get(&id).copied(), outside)).collect();
        partitions.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let mut status = Status {
            group: self.settings.group.clone(),
            paused: self.scheduler.paused,
            stopping: self.is_stopping(),
            outage: self.scheduler.is_outage_announced(),
            isolating: self.search.is_on(),
            commits_failing: self.commits.is_failing(),
            store_full: self.store.is_full,
            concurrency: self.scheduler.concurrency(),
            adaptive_limit: self.scheduler.adaptive_limit(),
            rate_limit: self.scheduler.rate_limit(),
            buffered_records: self.partitions.ids().map(|id| self.partitions[id].tasks).sum(),
            buffered_bytes: self.buffered_bytes + self.backlog_bytes,
            counts: self.counts,
            dead_letters: outside.dead_letters(),
            partitions,
            tenants: self.scheduler.has_tenants().then(|| Tenants {
                backlog_in_kafka: self.is_backlog_in_kafka(),
                ..self.scheduler.tenant_status(now, outside.backlogs())
            }),
            ..Status::default()
        };
        diagnose(&mut status, &self.signs(now, &oldest, outside));
        status
    }

    /// Why the worker is out of its group, if it knows.
    pub(super) fn absence(&self) -> Option<Absence> {
        self.group.absence.map(|(absence, _)| absence)
    }

    pub(super) fn log_outage(&mut self, now: Instant) {
        if self.scheduler.is_outage_announced() == self.logs.in_outage {
            return;
        }
        self.logs.in_outage = !self.logs.in_outage;
        if self.logs.in_outage && self.logs.outages.admit(now).is_some() {
            let tripped = self.scheduler.tripped().len();
            let (tenants, partitions) =
                if self.scheduler.has_tenants() { (Some(tripped), None) } else { (None, Some(tripped)) };
            tracing::error!(
                partitions,
                tenants,
                "calls keep failing, so the circuit breaker has opened; only probes run"
            );
        } else if self.scheduler.was_closed_by_success() && self.logs.outages.admit(now).is_some() {
            tracing::info!("the circuit breaker has closed");
        }
    }

    pub(super) fn note_full_store(&mut self, now: Instant, stopped_at: Option<RecordId>) {
        self.store.is_full = stopped_at.is_some();
        match stopped_at {
            _ if self.logs.fullness.admit(now).is_none() => {}
            Some(record) => tracing::error!(
                %record,
                store = %self.settings.store.display(),
                "the dead-letter store is full, so the commit stops at this record; replay or discard entries, or \
                 raise dead_letters.max_bytes"
            ),
            None => tracing::info!("the dead-letter store has room again"),
        }
    }

    pub(super) fn note_room_to_defer(&mut self, now: Instant, is_full: bool) {
        self.store.is_full_of_deferred = is_full;
        if is_full && self.settings.defers && self.logs.backlogs.admit(now).is_some() {
            tracing::warn!(
                "the store takes no more deferred records, so backlogs stay in Kafka and can delay other tenants; they \
                 may fill half of dead_letters.max_bytes"
            );
        }
    }

    pub(super) fn log_tripped_tenant(&mut self, now: Instant, flow: FlowId, error: &str) {
        if let Some(skipped) = self.logs.tenants.admit(now) {
            let tenant = self.scheduler.tenant_name(flow).map_or("", |name| name);
            tracing::warn!(?tenant, ?error, skipped, "a tenant's calls fail, so only its probes run");
        }
    }

    fn partition_status(
        &self,
        now: Instant,
        id: PartitionId,
        oldest: Option<(LaneId, &Task)>,
        outside: &impl Surroundings,
    ) -> PartitionStatus {
        let (name, partition) = (self.partitions.name(id), &self.partitions[id]);
        let extent = outside.extent(name);
        PartitionStatus {
            topic: name.topic().into(),
            partition: name.partition(),
            state: match partition.phase {
                Phase::Restoring => PartitionState::Restoring,
                Phase::Active if self.is_tripped(id) => PartitionState::Tripped,
                Phase::Active => PartitionState::Active,
                Phase::Draining { .. } | Phase::Closing { .. } | Phase::Gone => PartitionState::Draining,
            },
            committed: partition.accepted.as_ref().map(|commit| commit.offset),
            start: extent.start,
            end: extent.end,
            oldest: oldest.map(|(lane, task)| Unfinished {
                stuck: self.stuck_for(now, lane, task).is_some(),
                offset: task.record.offset(),
                age: now.saturating_duration_since(task.arrived),
                attempts: task.calls,
                error: task.errors.as_ref().map(|errors| errors.last.to_string()),
            }),
        }
    }

    /// For each partition, the record that holds its commit back. It is first in its lane, or on its way to the store.
    pub(super) fn oldest_tasks(&self) -> Oldest<'_> {
        let firsts = self
            .lanes
            .open_lanes()
            .filter_map(|lane| Some((lane, self.lanes.tasks(lane, Queue::Fresh).front()?)));
        let writing = self.store.writes.iter().map(|(_, write)| (write.lane, &write.task));
        let mut oldest = Oldest::default();
        for (lane, task) in firsts.chain(writing) {
            let id = self.lanes.partition(lane);
            if matches!(task.origin, Origin::Log { assignment, .. } if assignment == self.partitions[id].assignment)
                && oldest.get(&id).is_none_or(|(_, other)| task.record.offset() < other.record.offset())
            {
                oldest.insert(id, (lane, task));
            }
        }
        oldest
    }
}

pub(super) fn log_rebalance(rebalance: &Rebalance) {
    match rebalance {
        Rebalance::Assign(names) | Rebalance::Revoke(names) if names.is_empty() => {}
        Rebalance::Assign(names) => tracing::info!(partitions = list(names), "assigned"),
        Rebalance::Revoke(names) => tracing::info!(partitions = list(names), "revoked; draining"),
        Rebalance::Lose(names) => tracing::warn!(
            partitions = list(names),
            "the group has dropped this worker, or these partitions no longer exist; rejoining, and some records may repeat"
        ),
    }
}

fn list(names: &[TopicPartition]) -> String {
    const SHOWN: usize = 32;
    let shown = names.iter().take(SHOWN).map(ToString::to_string).collect::<Vec<_>>().join(" ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

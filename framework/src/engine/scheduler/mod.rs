//! What may run, and when. Every limit on starting calls is here.
//!
//! Work is scheduled by **flow**: a tenant where those are set, and otherwise a partition. Each flow has a [`line`] of
//! lanes that are ready, a share of the pool, a [`pace`] and a [`breaker`]. Flows take [`turns`] at [`sending`] jobs.

mod adaptive;
mod breaker;
mod convoy;
mod flow;
mod line;
mod outage;
mod pace;
mod rate;
mod sending;
mod tenant;
mod tenant_status;
mod tenants;
#[cfg(test)]
mod tests;
mod turns;

use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;

use self::adaptive::Adaptive;
use self::convoy::Streak;
use self::flow::Flow;
pub(super) use self::line::Past;
use self::outage::Outage;
pub(super) use self::outage::{Blame, MAX_QUIET, Symptom};
use self::pace::Pace;
use self::rate::Rate;
use self::sending::OpenBatch;
pub(super) use self::sending::Sent;
use self::tenant::TenantFlow;
use self::tenants::Tenants;
pub(crate) use self::tenants::{MOST_STEERED, Steer};
pub(super) use self::turns::Turn;
use self::turns::Turns;
use super::{LaneId, PartitionId, Settings};

// The busy flows share each of these three. With more in hand, a record's state has left the CPU's caches by the time
// that it runs: with 1,024 for each of 8 flows, a handler that awaits lost a quarter of its rate.
/// The lanes in line, beyond the flows' shares of the pool.
const ENOUGH_IN_LINE: usize = 256;
/// The jobs out, beyond those shares.
const ENOUGH_AHEAD: usize = 2048;
/// The records in convoys.
const ENOUGH_IN_CONVOYS: usize = 8192;

/// What the worker spends on a tenant that has records in memory.
pub(super) const TENANT_BYTES: usize = size_of::<Flow>() + size_of::<TenantFlow>() + 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FlowId(usize);

#[derive(Debug)]
pub(super) struct Scheduler {
    /// The setting, which is the ceiling of an adaptive limit.
    concurrency: usize,
    adaptive: Option<Adaptive>,
    pub(super) paused: bool,
    /// While a suspect has its turn, nothing else is sent out.
    pub(super) isolation: Option<Isolation>,
    /// The most records in one call.
    batch: usize,
    linger: Duration,
    convoy_after: usize,
    rate: Option<Rate>,
    /// Without tenants, the flows have the numbers of their partitions.
    flows: Slab<Flow>,
    tenants: Option<Tenants>,
    turns: Turns,
    outage: Outage,
    /// By partition.
    streaks: Vec<Streak>,
    open_partitions: usize,
    flows_with_jobs: usize,
    /// How many had jobs out when the last round ended, and at least one. Between rounds, the count dips.
    busy_flows: usize,
    jobs_sent: u64,
    jobs_out: usize,
    /// The sum of the flows' `out`, and the part of that which is expected to hang.
    out: usize,
    hanging: usize,
    open_batch: Option<OpenBatch>,
    /// For each tenant's batch that is out, how many of its jobs are.
    batches: HashMap<u64, usize>,
    /// The jobs, or the records of batches, that the pool last had waiting for a slot.
    queued: usize,
    /// The most records that one of those jobs can have.
    longest_job: usize,
    /// Whether more slots would have been used when the last round ended.
    is_binding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Isolation {
    pub(super) lane: LaneId,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Other calls must end first, so that a crash can be blamed on the suspect alone.
    Clearing,
    Marking,
    Running,
}

impl Scheduler {
    pub(super) fn new(settings: &Settings, now: Instant) -> Self {
        let mut flows = Slab::new();
        let tenants = settings.tenants.as_ref().map(|tenants| {
            let convoys = Some(Box::new(TenantFlow::new(now, None, Duration::ZERO)));
            Tenants::new(tenants, FlowId(flows.insert(Flow { tenant: convoys, ..Flow::default() })))
        });
        Self {
            concurrency: settings.concurrency,
            adaptive: settings.adaptive.then(|| Adaptive::new(settings.concurrency)),
            paused: false,
            isolation: None,
            batch: settings.batch,
            linger: settings.linger,
            convoy_after: settings.convoy_after,
            rate: settings.rate_limit.map(|limit| Rate::new(limit, now)),
            flows,
            tenants,
            turns: Turns::default(),
            outage: Outage::new(settings.breaker),
            streaks: Vec::new(),
            open_partitions: 0,
            flows_with_jobs: 0,
            busy_flows: 1,
            jobs_sent: 0,
            jobs_out: 0,
            out: 0,
            hanging: 0,
            open_batch: None,
            batches: HashMap::default(),
            queued: 0,
            longest_job: 1,
            is_binding: false,
        }
    }

    /// Adds a partition that is seen for the first time. One that is not open has no share, but may still run replays.
    pub(super) fn add(&mut self, partition: PartitionId) {
        while self.streaks.len() <= partition.0 {
            self.streaks.push(Streak::default());
            if !self.has_tenants() {
                self.flows.insert(Flow::default());
            }
        }
    }

    pub(super) fn open(&mut self, partition: PartitionId) {
        if let Some(id) = self.own_flow(partition) {
            self.flows[id.0].pace = Pace::default();
        }
        self.streaks[partition.0] = Streak::default();
        self.open_partitions += 1;
    }

    pub(super) fn close(&mut self) {
        self.open_partitions -= 1;
    }

    /// With tenants, a partition has none.
    pub(super) fn own_flow(&self, partition: PartitionId) -> Option<FlowId> {
        self.tenants.is_none().then_some(FlowId(partition.0))
    }

    pub(super) fn flow_of_convoy(&self, partition: PartitionId) -> FlowId {
        self.tenants.as_ref().map_or(FlowId(partition.0), |tenants| tenants.convoys)
    }

    /// Takes a lane whose first record `arrived` at this time.
    pub(super) fn join_line(
        &mut self,
        id: FlowId,
        lane: LaneId,
        past: Past,
        goes_first: bool,
        arrived: Instant,
    ) {
        let flow = &mut self.flows[id.0];
        if let Some(tenant) = &mut flow.tenant {
            tenant.waits_since = if flow.line.is_empty() { arrived } else { tenant.waits_since.min(arrived) };
        }
        flow.line.join(lane, past, goes_first);
        self.wake(id);
        if self.has_tenants() {
            self.count_work(id, self.flows[id.0].standing.is_queued);
        }
    }

    /// Takes out of the lines the lanes that do not belong there any more.
    pub(super) fn clear_lines(&mut self, belongs: impl Fn(FlowId, LaneId) -> bool) -> Vec<LaneId> {
        let mut cleared = Vec::new();
        for (id, flow) in &mut self.flows {
            flow.line.retain(|lane| {
                let stays = belongs(FlowId(id), lane);
                cleared.extend((!stays).then_some(lane));
                stays
            });
        }
        cleared
    }

    /// Takes the jobs, or the records of batches, that wait in the pool for a slot.
    pub(super) fn note_queued(&mut self, queued: usize) {
        self.queued = queued;
        if queued == 0 {
            self.longest_job = 1;
        }
        let is_held_by_rate = self.rate.as_ref().is_some_and(|rate| rate.next_allowance().is_some());
        self.is_binding = self.adaptive.is_some()
            && !self.is_shut()
            && (queued > 0 || (!is_held_by_rate && self.has_queued_flows()));
    }

    /// Whether a lane with `own` of its partition's `all` records holds over twice a slot's share. It will be the last
    /// to finish, so it waits behind no other. Such lanes can never take half of the slots, but could take all of a rate
    /// limit, or all of a tenant's slots.
    pub(super) fn is_hot(&self, own: usize, all: usize) -> bool {
        own > 1
            && own * self.slots() > 2 * all * self.open_partitions
            && self.rate.is_none()
            && !self.has_tenants()
    }

    /// Whether the partition's calls end at once, so that running them side by side would gain nothing.
    pub(super) fn suits_a_convoy(&self, partition: PartitionId) -> bool {
        self.streaks[partition.0].has_reached(self.convoy_after) && self.batch == 1
    }

    pub(super) fn has_room_in_convoy(&self, records: usize) -> bool {
        let convoys = if self.has_tenants() { self.open_partitions.max(1) } else { self.busy_flows };
        records <= ENOUGH_IN_CONVOYS / convoys
    }

    pub(super) fn has_room_in_line(&self, partition: PartitionId) -> bool {
        self.has_fewer_in_line(partition, ENOUGH_IN_LINE / self.busy_flows)
    }

    pub(super) fn has_short_line(&self, partition: PartitionId) -> bool {
        self.has_fewer_in_line(partition, ENOUGH_IN_LINE / self.busy_flows / 2)
    }

    pub(super) fn is_idle(&self, id: FlowId) -> bool {
        self.flows[id.0].out == 0 && self.flows[id.0].line.is_empty()
    }

    /// Takes a tenant, and a job of its that has ended.
    pub(super) fn has_other_batch_out(&self, id: FlowId, ended: &Sent) -> bool {
        let is_own_out = ended.batch.is_some_and(|batch| self.batches.contains_key(&batch));
        self.flows[id.0].out > usize::from(is_own_out)
    }

    pub(super) fn jobs_out(&self) -> usize {
        self.jobs_out
    }

    /// Replays get a quarter of the pool. A tenant's wait while its own breaker is open.
    pub(super) fn replay_limit(&self) -> usize {
        let is_outage = self.outage.is_total() && !self.has_tenants();
        if self.paused || is_outage { 0 } else { (self.slots() * self.batch / 4).max(1) }
    }

    pub(super) fn rate_limit(&self) -> Option<f64> {
        self.rate.as_ref().map(|rate| rate.per_second)
    }

    pub(super) fn set_rate_limit(&mut self, limit: Option<f64>, now: Instant) {
        self.rate = limit.map(|limit| Rate::new(limit, now));
    }

    pub(super) fn concurrency(&self) -> usize {
        self.concurrency
    }

    pub(super) fn set_concurrency(&mut self, concurrency: usize) {
        self.concurrency = concurrency;
        if let Some(adaptive) = &mut self.adaptive {
            adaptive.set_ceiling(concurrency, self.jobs_sent);
        }
    }

    pub(super) fn adaptive_limit(&self) -> Option<usize> {
        self.adaptive.as_ref().map(Adaptive::limit)
    }

    /// The most calls that may run now.
    pub(super) fn slots(&self) -> usize {
        self.adaptive_limit().unwrap_or(self.concurrency)
    }

    /// A tripped partition reads on, since a good record further back may be all that can close its breaker.
    fn has_fewer_in_line(&self, partition: PartitionId, beyond_share: usize) -> bool {
        let Some(tenants) = &self.tenants else {
            let flow = &self.flows[partition.0];
            // A flow that is alone in having records must still be able to fill a batch.
            let enough = beyond_share + self.share().max(self.batch);
            let ready = flow.line.len_of(Past::Untried) + flow.line.len_of(Past::Failed);
            return ready < enough || flow.breaker.open.is_some();
        };
        !self.has_enough_work(tenants)
    }

    fn is_shut(&self) -> bool {
        self.paused || self.isolation.is_some()
    }

    /// What a flow's `out` rises by for each slot that it fills.
    fn jobs_in_a_slot(&self) -> usize {
        if self.has_tenants() { 1 } else { self.batch }
    }

    /// The `out` that keeps every slot busy.
    fn capacity(&self) -> usize {
        self.slots() * self.jobs_in_a_slot()
    }

    /// The jobs that each partition may always have out: its share of the slots, and half as many queued.
    fn share(&self) -> usize {
        (self.capacity() * 3 / 2 / self.open_partitions.max(1)).max(1)
    }
}

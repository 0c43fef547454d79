//! Counts the unfinished records, and finds what keeps more of them from running.

use std::collections::BTreeSet;
use std::time::Instant;

use super::signs::{Oldest, PATIENCE};
use super::{Session, Surroundings};
use crate::engine::PartitionId;
use crate::engine::diagnosis::{Load, Obstacle};
use crate::engine::lanes::Queue;
use crate::engine::partitions::Phase;
use crate::engine::task::Task;

impl Session {
    fn unread(&self, id: PartitionId, outside: &impl Surroundings) -> u64 {
        if self.open_transaction(id, outside).is_some() {
            return 0;
        }
        let extent = outside.extent(self.partitions.name(id));
        let end = extent.end.map(|end| end.min(self.end_of_run(id).unwrap_or(end)));
        let next = self.partitions[id].tracker.next().max(extent.start);
        end.zip(next).map_or(0, |(end, next)| (end - next).max(0).cast_unsigned())
    }

    pub(super) fn load(&self, now: Instant, oldest: &Oldest, outside: &impl Surroundings) -> Load {
        let stuck: BTreeSet<_> = oldest
            .values()
            .filter(|(lane, task)| self.stuck_for(now, *lane, task).is_some())
            .map(|(lane, _)| *lane)
            .collect();
        let mut load = Load::default();
        let mut is_moving = vec![false; self.partitions.ids().len()];
        let (mut longest, mut in_line, mut behind_others) = (None::<(usize, &Task)>, 0, 0);
        for lane in self.lanes.open_lanes() {
            let tasks = self.lanes.tasks(lane, Queue::Fresh);
            let Some(first) = tasks.front() else { continue };
            if self.lanes.is_backing_off(lane)
                || stuck.contains(&lane)
                || self.scheduler.is_held_back(now, first.flow)
            {
                load.held_back += tasks.len() as u64;
                continue;
            }
            is_moving[self.lanes.partition(lane).0] = true;
            load.runnable += tasks.len() as u64;
            if now < first.arrived + self.settings.linger {
                load.under_way += tasks.len() as u64;
                continue;
            }
            load.under_way += self.lanes.out_of(lane, Queue::Fresh) as u64;
            load.ready_lanes += 1;
            in_line += usize::from(self.lanes.is_in_line(lane));
            // A convoy is one lane only for speed.
            if !self.lanes.is_convoy(lane) {
                behind_others += tasks.len() - 1;
                longest = longest.filter(|&(length, _)| length >= tasks.len()).or(Some((tasks.len(), first)));
            }
        }
        for id in self.partitions.ids().filter(|&id| self.partitions[id].phase == Phase::Active) {
            let is_clogged = !is_moving[id.0] && self.partitions[id].tasks > 0 && self.room(id) == 0;
            load.add(self.unread(id, outside), is_clogged || self.is_tripped(id));
        }
        for (tenant, deferred) in outside.backlogs() {
            load.add(deferred, self.scheduler.is_tenant_held_back(now, &tenant));
        }
        if let Some((length, Task { record, arrived, .. })) = longest {
            load.longest_lane =
                Some((format!("{}:{}:{}", record.topic(), record.partition(), record.offset()), length));
            load.is_longest_lane_late = now >= *arrived + PATIENCE;
        }
        load.obstacle = self.obstacle(load.ready_lanes, in_line, behind_others);
        load
    }

    fn obstacle(&self, ready_lanes: usize, in_line: usize, behind_others: usize) -> Obstacle {
        let (scheduler, slots) = (&self.scheduler, self.scheduler.slots());
        let has_free_slots = scheduler.jobs_out() < slots;
        if in_line > 0 && has_free_slots && scheduler.rate_limit().is_some() {
            Obstacle::RateLimit
        } else if has_free_slots && scheduler.has_tenant_at_limit() {
            Obstacle::TenantLimits
        } else if ready_lanes < slots && behind_others > ready_lanes {
            Obstacle::Order
        } else if slots < scheduler.concurrency() && ready_lanes >= slots {
            Obstacle::Downstream
        } else {
            Obstacle::Capacity
        }
    }
}

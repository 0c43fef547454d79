//! What operators ask of a running worker.

use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use super::{Action, Session};
use crate::engine::lanes::Queue;
use crate::engine::task::{Origin, Task};
use crate::engine::{EntryChange, Errors, LaneId, MOST_STEERED, Steer, StoreRequest};
use crate::model::{Error, RecordId, TopicPartition, tenant_name};

const REASON: &str = "parked by an operator";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    /// Stops or resumes the starting of calls, without leaving the group. Resuming also ends a search.
    Pause(bool),
    Concurrency(usize),
    RateLimit(Option<f64>),
}

#[derive(Debug)]
pub(crate) struct ParkOrder {
    partition: TopicPartition,
    offset: i64,
    /// Whether a call was ended for it, which no report counts.
    interrupted: bool,
}

impl ParkOrder {
    pub(crate) fn new(partition: TopicPartition, offset: i64) -> Self {
        Self { partition, offset, interrupted: false }
    }
}

impl Session {
    /// Sends a record to the store as exhausted, and gives its id. There is none if it is finished, has not been read,
    /// or is not the first of its lane.
    ///
    /// A running call must end first. Ask again after the reports and before the poll, which would start another.
    pub(crate) fn park(&mut self, now: Instant, order: &mut ParkOrder) -> Poll<Option<RecordId>> {
        let Some(lane) = self.lane_headed_by(now, order) else { return Poll::Ready(None) };
        if !self.lanes.is_out(lane) {
            self.disband(now, lane);
        }
        let mut waiting = self.lanes.take_waiting(lane, Queue::Fresh);
        let tasks = self.lanes.tasks_mut(lane, Queue::Fresh);
        let first = if tasks.is_empty() { waiting.pop_front() } else { None };
        tasks.append(&mut waiting);
        let Some(task) = first else {
            order.interrupted = true;
            self.actions.push_back(Action::AbortLane(lane));
            return Poll::Pending;
        };

        let errors = match task.errors.as_deref() {
            Some(Errors { first, last }) => {
                Errors { first: first.clone(), last: format!("{REASON}: {last}").into() }
            }
            None => Errors { first: Arc::from(REASON), last: Arc::from(REASON) },
        };
        let (record, calls) = (task.record.id(), task.calls.saturating_add(order.interrupted.into()));
        tracing::info!(%record, "parking a record for an operator");
        self.write(lane, task, EntryChange::Park { stored: false, calls, errors, delay: None });
        Poll::Ready(Some(record))
    }

    pub(super) fn obey(&mut self, now: Instant, command: Command) {
        tracing::info!(?command, "obeying an operator");
        match command {
            Command::Pause(paused) => {
                self.scheduler.paused = paused;
                self.actions.push_back(Action::Recall);
                if !paused {
                    self.end_search("an operator has ended it");
                }
            }
            Command::RateLimit(limit) => {
                self.scheduler.set_rate_limit(limit, now);
                self.actions.push_back(Action::Recall);
            }
            Command::Concurrency(concurrency) => {
                self.scheduler.set_concurrency(concurrency);
                self.resize_pool();
            }
        }
    }

    pub(crate) fn steer_tenant(&mut self, now: Instant, tenant: &str, steer: Steer) -> Result<(), Error> {
        let tenant = tenant_name(tenant.as_bytes());
        if !self.scheduler.has_tenants() {
            return Err(Error::config(
                "the worker has no tenants; set `tenants.from`, or steer the whole worker",
            ));
        } else if !self.scheduler.steer(now, &tenant, steer) {
            return Err(Error::config(format!(
                "{MOST_STEERED} tenants are paused or have limits of their own already; resume some, or restart the worker"
            )));
        }
        tracing::info!(?tenant, ?steer, "obeying an operator");
        if matches!(steer, Steer::Pause(false)) {
            self.ask_store(StoreRequest::EndRests);
        }
        self.actions.push_back(Action::Recall);
        Ok(())
    }

    /// During a pause, gives back the entries whose replays have not begun, since nobody can change one that is
    /// out. They trickle in after the pause, from the pool's queue and from the store, so this is called often.
    pub(super) fn return_paused_replays(&mut self) {
        if self.scheduler.paused {
            self.drop_waiting(&self.partitions.ids().collect::<Vec<_>>(), &[Queue::Stored]);
        }
    }

    fn lane_headed_by(&self, now: Instant, order: &ParkOrder) -> Option<LaneId> {
        let id = self.partitions.find(&order.partition)?;
        let is_wanted = |task: &Task| {
            matches!(task.origin, Origin::Log { claim, .. } if claim.offset == order.offset)
                && self.may_run(now, id, task)
        };
        self.lanes.open_lanes().find(|&lane| {
            let first = self.lanes.tasks(lane, Queue::Fresh).front();
            let is_first = |task: &&Task| task.precedes_deferred || !self.lanes.has_deferred(lane);
            self.lanes.partition(lane) == id && first.filter(is_first).is_some_and(is_wanted)
        })
    }
}

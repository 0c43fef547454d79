//! Tells the [`Fetcher`](crate::engine::fetching::Fetcher) what each partition needs, and carries its plan out.

use std::time::Instant;

use super::{Action, ConsumerFacts, Session, Surroundings};
use crate::engine::PartitionId;
use crate::engine::fetching::{Demand, Plan};
use crate::engine::partitions::Phase;

impl Session {
    pub(super) fn steer_fetches(&mut self, now: Instant, outside: &impl Surroundings) {
        if now < self.fetcher.next_check {
            return;
        }
        let consumer = outside.consumer();
        let running_low: Vec<_> = self.partitions.ids().map(|id| self.is_running_low(id)).collect();
        let mut demands = Vec::new();
        for (id, partition) in self.partitions.iter_mut() {
            let Some(fetching) = &mut partition.fetching else { continue };
            // A pause at the moment at which the consumer starts a partition would cancel the start.
            if fetching.is_new && consumer.is_starting_partitions() {
                continue;
            }
            if consumer.has_records(id) || fetching.wants_a_look(now) {
                self.fetcher.note_backlog(now, fetching, consumer.backlog(id));
            }
            demands.push(Demand {
                id,
                fetching,
                is_running_low: running_low[id.0],
                is_dry: partition.tasks == 0,
            });
        }
        let Plan { pause, resume, sizes } = self.fetcher.check(now, &mut demands);
        if !pause.is_empty() {
            let unread = pause.iter().filter(|&&id| self.partitions[id].tracker.next().is_none()).count();
            tracing::debug!(paused = pause.len(), unread, "partitions that are behind take turns");
        }
        self.actions.extend(sizes.map(Action::SizeFetches));
        self.actions.extend((!pause.is_empty()).then_some(Action::PauseFetching(pause)));
        self.actions.extend((!resume.is_empty()).then_some(Action::ResumeFetching(resume)));
    }

    /// Whether a partition has room to spare, and so is worth a fetch.
    fn is_running_low(&self, id: PartitionId) -> bool {
        let partition = &self.partitions[id];
        // In a full buffer, the partitions that have queues take any room at once. A paused one would never see it.
        let could_have_had_room =
            partition.phase == Phase::Active && partition.tasks == 0 && self.fetcher.has_used_any;
        (could_have_had_room && !self.has_read_to_its_end(id))
            || (self.has_room(id)
                && self.scheduler.has_short_line(id)
                && partition.buffered_bytes <= self.buffer_share() / 2)
    }
}

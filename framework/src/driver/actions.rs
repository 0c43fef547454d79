//! The engine's actions are carried out, and the store's events come back.

use std::time::Instant;

use super::Driver;
use crate::dead_letters::keeper::{StoreEvent, StoreRequest};
use crate::engine::{Action, Commit, CommitOutcome, LaneKey, Notice, PartitionId, Phase};
use crate::{Record, TopicPartition};

impl Driver {
    pub(super) fn act(&mut self, now: Instant) {
        while let Some(action) = self.engine.poll_action() {
            match action {
                Action::Commit(commits) => self.commit(now, &commits),
                Action::Confirmed(sent) => self.store.send(StoreRequest::Confirmed(sent)),
                Action::Remember(id, log, commit) => {
                    self.store.send(StoreRequest::Remember(self.sources[id].name.clone(), log, commit));
                }
                Action::Write { ticket, record, lane, change } => {
                    let lane = self.sources.stored_lane(&record, lane);
                    self.store.send(StoreRequest::Write { ticket, record, lane, change });
                }
                Action::Mark(record) => self.store.send(StoreRequest::Mark(record.id())),
                Action::Unmark(record) => self.store.send(StoreRequest::Unmark(record.id())),
                Action::Replays(id, access) => {
                    self.store.send(StoreRequest::Replays(self.sources[id].name.clone(), access))
                }
                Action::ReplayLimit(limit) => self.store.send(StoreRequest::ReplayLimit(limit)),
                Action::Recall => self.pool.recall(),
                Action::Interrupt(id) => self.pool.interrupt(id),
                Action::Abort(id) => self.pool.abort(id),
                Action::Released(id) => self.note_released(id),
                Action::Notice(notice) => self.take_notice(notice),
            }
        }
        if self.store_failed {
            self.engine.abandon_writes();
        }
    }

    pub(super) fn take_store_event(&mut self, now: Instant, event: StoreEvent) {
        match event {
            StoreEvent::Written { ticket, durable } => self.engine.handle_written(ticket, durable),
            StoreEvent::Marked { deaths } => self.engine.handle_marked(now, deaths),
            StoreEvent::Due { record, lane, due } => {
                let id = self.sources.id(&TopicPartition::new(record.topic(), record.partition()));
                self.engine.handle_due(now, self.sources.arrival(id, record, lane), due);
            }
            StoreEvent::Blocked(lanes) => {
                lanes
                    .into_iter()
                    .for_each(|(lane, blocked)| self.engine.handle_blocked(LaneKey(lane), blocked));
            }
            StoreEvent::Restored(tenure, restored) => {
                let id = self.sources.id(&tenure.partition);
                let source = &mut self.sources[id];
                if let Some(feed) = source.feed.as_mut().filter(|_| source.tenure == tenure.number) {
                    feed.parked_until = restored.parked_until;
                    self.engine.handle_restored(id, restored);
                    self.reporter.note_suspects(&tenure.partition, restored.suspects);
                }
            }
            StoreEvent::WantsCommit => self.engine.commit_soon(),
            StoreEvent::CopyRewritten { left_out: 0 } => tracing::info!("the topic copy is whole again"),
            StoreEvent::CopyRewritten { left_out } => tracing::error!(
                entries = left_out,
                "the topic copy still lacks dead letters that are on this disk alone, since their partitions are not \
                 this worker's; keep the disk until it has owned them again, or export them and import them at their owner"
            ),
            StoreEvent::Exhausted(count) => self.reporter.note_exhausted(count),
            StoreEvent::Full(stopped_at) => self.reporter.note_full(stopped_at, self.store.path()),
            StoreEvent::Failed(error) => {
                self.store_failed = true;
                self.fail(now, error);
            }
        }
    }

    fn commit(&mut self, now: Instant, commits: &[(PartitionId, Commit)]) {
        if let Err(error) =
            self.consumer.commit(commits.iter().map(|(id, commit)| (&self.sources[*id].name, commit)))
        {
            self.engine.handle_committed(now, |_| CommitOutcome::Failed);
            self.fail(now, error);
        }
    }

    fn take_notice(&mut self, notice: Notice<Record>) {
        if let Notice::LogCut { partition: id, .. } = notice
            && self.engine.phase(id) == Phase::Active
        {
            self.pin_position(id);
        }
        self.reporter.log(notice, &self.sources);
    }
}

//! Carries out the session's actions, and answers its questions.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{Clients, Driver};
use crate::engine::{Action, ConsumerFacts, Event, Extent, Surroundings};
use crate::model::{Commit, Error, LogId, RecordId, Tenant, TopicPartition};
use crate::status::DeadLetterCounts;

impl Driver {
    pub(super) fn act(&mut self, now: Instant) {
        while let Some(action) = self.session.poll_action() {
            if let Err(error) = self.carry_out(action) {
                self.session.handle(now, Event::Failed(error), &self.clients);
            }
        }
    }

    fn carry_out(&mut self, action: Action) -> Result<(), Error> {
        let Clients { config, consumer, store, .. } = &mut self.clients;
        match action {
            Action::Subscribe(topics) => consumer.subscribe(&topics)?,
            Action::LookUp(number, partitions) => {
                self.lookups.look_up(number, partitions, consumer.commits())
            }
            Action::CancelLookUp => self.lookups.cancel_look_up(),
            Action::Assign(starts) => consumer.assign(&starts)?,
            Action::RunRevokedHook(partitions) => self.lookups.run_revoked_hook(partitions),
            Action::Unassign(ids, partitions) => consumer.unassign(&ids, &partitions)?,
            Action::ReplaceConsumer => consumer.replace(config)?,
            Action::Commit(commits) => consumer.commit(&commits)?,
            Action::Survey { topics, list_patterns, list_members } => {
                self.lookups.survey(topics, list_patterns, list_members)
            }
            Action::SizeFetches(sizes) => consumer.size_fetches(sizes),
            Action::PauseFetching(ids) => consumer.set_paused(&ids, true),
            Action::ResumeFetching(ids) => consumer.set_paused(&ids, false),
            Action::ReadAnew(id) => consumer.read_anew(id),
            Action::KeepPosition(id) => consumer.keep_position(id),
            Action::Store(request) => store.send(request),
            Action::Notify => self.exhausted.send_replace(()),
            Action::Recall => self.pool.recall(),
            Action::Interrupt(id) => self.pool.interrupt(id),
            Action::Abort(id) => self.pool.abort(id),
            Action::AbortLane(lane) => self.pool.abort_lane(lane),
            Action::SetConcurrency(concurrency) => self.pool.set_concurrency(concurrency),
        }
        Ok(())
    }
}

impl Surroundings for Clients {
    fn consumer(&self) -> &impl ConsumerFacts {
        &self.consumer
    }

    fn has_entry(&self, record: &RecordId) -> Result<bool, Error> {
        Ok(self.store.entries().state(record)?.is_some())
    }

    fn remembered_commit(&self, partition: &TopicPartition, log: LogId) -> Result<Option<Commit>, Error> {
        let last = self.store.entries().last_commit(&self.config.group, partition)?;
        Ok(last.and_then(|last| last.for_log(log)))
    }

    fn extent(&self, partition: &TopicPartition) -> Extent {
        let (asked, fetched) = (self.extents.of(partition), self.consumer.watermarks(partition));
        let end = asked.end.max(fetched.map(|offsets| offsets.end));
        Extent { end, unanswered_since: self.leaders.unanswered_since(partition), ..asked }
    }

    fn dead_letters(&self) -> DeadLetterCounts {
        self.store.counts()
    }

    fn backlogs(&self) -> BTreeMap<Tenant, u64> {
        self.store.entries().counts.lock().backlogs()
    }
}

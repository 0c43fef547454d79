//! Where a newly assigned partition starts.

use super::{Driver, Message};
use crate::dead_letters::keeper::{Assignment, StoreRequest};
use crate::engine::{Commit, LogId, PartitionId};

impl Driver {
    /// Gives a partition to the engine and the store. Returns the commit to read from, if it is of any use.
    pub(super) fn open(&mut self, id: PartitionId, commit: Option<Commit>, log: LogId) -> Option<Commit> {
        let stand_in = match &commit {
            Some(commit) => self.without_foreign_marks(id, commit),
            None => self.remembered_commit(id, log),
        };
        let is_stand_in = stand_in.is_some();
        let commit = stand_in.or(commit);
        let start = self.engine.handle_assigned(id, commit.as_ref(), log);
        if is_stand_in {
            self.engine.refresh_commit(id);
        }
        let source = &mut self.sources[id];
        if start.is_none() && commit.is_some() {
            tracing::warn!(partition = %source.name, "the commit is for an earlier topic of this name; reading from the beginning");
        }
        source.tenure += 1;
        self.store.send(StoreRequest::Assign {
            assignment: Assignment { partition: source.name.clone(), number: source.tenure },
            start,
            log,
        });
        commit.filter(|_| start.is_some())
    }

    /// Whoever copies a commit to another cluster answers for its offset. Topic ids and leader epochs are not copied.
    fn without_foreign_marks(&self, id: PartitionId, commit: &Commit) -> Option<Commit> {
        if !self.engine.is_from_elsewhere(commit) {
            return None;
        }
        tracing::warn!(
            partition = %self.sources[id].name,
            offset = commit.offset,
            "the commit was made on another cluster; going on from its offset, so what had finished beyond that repeats"
        );
        Some(Commit::plain(commit.offset))
    }

    fn remembered_commit(&self, id: PartitionId, log: LogId) -> Option<Commit> {
        let partition = &self.sources[id].name;
        let last = match self.store.entries().last_commit(&self.config.group, partition) {
            Ok(last) => last?,
            Err(error) => {
                self.mailbox.send(Message::Fail(error));
                return None;
            }
        };
        let commit = last.for_log(log)?;
        tracing::warn!(
            %partition,
            offset = commit.offset,
            "the group has lost its commit, so the worker goes on from the last one that its store saw; to start \
             elsewhere, use `pawl group reset`"
        );
        Some(commit)
    }
}

//! Where a newly assigned partition starts.

use super::Driver;
use crate::dead_letters::keeper::{Request, Tenure};
use crate::engine::{Commit, LogId, PartitionId};

impl Driver {
    /// Gives a partition to the engine and the store. Returns the commit to read from, if it is of any use.
    pub(super) fn open(&mut self, id: PartitionId, commit: Option<Commit>, log: LogId) -> Option<Commit> {
        let start = self.engine.handle_assigned(id, commit.as_ref(), log);
        let source = &mut self.sources[id];
        if start.is_none() && commit.is_some() {
            tracing::warn!(partition = %source.name, "the commit is for an earlier topic of this name; reading from the beginning");
        }
        source.tenure += 1;
        self.store.send(Request::Assign {
            tenure: Tenure { partition: source.name.clone(), number: source.tenure },
            start,
            log,
        });
        commit.filter(|_| start.is_some())
    }
}

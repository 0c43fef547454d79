//! The search for a record that kills the process.
//!
//! After crashes with no progress, the store names suspects. Each runs alone, behind a durable marker, so that another
//! crash can be blamed on it. That stops all other work, and the crashes may have had another cause. So a search is short.

use std::time::{Duration, Instant};

use super::{Action, Session};
use crate::engine::lanes::Queue;
use crate::engine::scheduler::{Isolation, Stage};
use crate::engine::{End, LaneId, Report, StoreRequest};
use crate::model::{Failed, Next};

/// A record that has killed the process this often, running alone, is parked.
const FATAL_DEATHS: u32 = 3;
/// The longest first search. It doubles with each further crash, so that a slow killer is found in the end.
const SEARCH_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Search {
    doublings: u32,
    /// When its first suspect had its turn.
    began: Option<Instant>,
}

impl Search {
    pub(super) fn allow(&mut self, doublings: u32) {
        self.doublings = self.doublings.max(doublings);
    }

    pub(super) fn is_on(&self) -> bool {
        self.began.is_some()
    }
}

impl Session {
    pub(super) fn isolate(&mut self, now: Instant, lane: LaneId) {
        self.search.began.get_or_insert(now);
        self.scheduler.isolation = Some(Isolation { lane, stage: Stage::Clearing });
        self.actions.push_back(Action::Recall);
        self.check_isolation(now);
    }

    /// Moves a suspect on once it is alone, or lets it go if its partition has left or the search has ended meanwhile.
    pub(super) fn check_isolation(&mut self, now: Instant) {
        let Some(Isolation { lane, stage: Stage::Clearing }) = self.scheduler.isolation else { return };
        if !self.suspect_may_run(now, lane) {
            self.handle_report(now, Report::returned(lane));
        } else if self.scheduler.jobs_out() == 1 {
            self.scheduler.isolation = Some(Isolation { lane, stage: Stage::Marking });
            self.ask_store(StoreRequest::Mark(self.lanes.first_out(lane).record.id()));
        }
    }

    /// The suspect's marker is durable. It has killed the process `deaths` times before.
    pub(super) fn take_marked(&mut self, now: Instant, deaths: u32) {
        let Some(Isolation { lane, stage }) = &mut self.scheduler.isolation else {
            panic!("a marker that nobody asked for")
        };
        *stage = Stage::Running;
        let lane = *lane;
        let end = if !self.may_run(now, self.lanes.partition(lane), self.lanes.first_out(lane)) {
            End::Returned
        } else if deaths >= FATAL_DEATHS {
            let error = format!("the process died {deaths} times while this record ran alone").into();
            End::Failed(Failed { next: Next::GiveUp, error })
        } else {
            return self.send(lane);
        };
        self.handle_report(now, Report { end: Some(end), ..Report::returned(lane) });
    }

    /// Ends a search that has had its time, or has no suspects left.
    pub(super) fn review_search(&mut self, now: Instant) {
        let Some(began) = self.search.began else { return };
        let has_suspect = |lane| {
            [Queue::Fresh, Queue::Stored]
                .into_iter()
                .flat_map(|it| self.lanes.tasks(lane, it))
                .any(|task| task.suspect)
        };
        let is_expected = |id| self.partitions[id].suspects > 0 && self.partitions[id].is_staying();
        if now >= began + SEARCH_TIME * (1 << self.search.doublings) {
            self.end_search("it has had its time");
        } else if !self.partitions.ids().any(is_expected) && !self.lanes.open_lanes().any(has_suspect) {
            self.end_search("no suspect is left");
        }
    }

    pub(super) fn end_search(&mut self, why: &str) {
        if self.search.began.is_none() {
            return;
        }
        for (_, partition) in self.partitions.iter_mut() {
            partition.suspects = 0;
        }
        for task in self.lanes.all_tasks_mut() {
            task.suspect = false;
        }
        match self.scheduler.isolation {
            // Its answer is on the way, and the next review ends the search.
            Some(Isolation { stage: Stage::Marking, .. }) => return,
            Some(Isolation { lane, stage: Stage::Running }) => {
                self.scheduler.isolation = None;
                self.ask_store(StoreRequest::Unmark(self.lanes.first_out(lane).record.id()));
            }
            Some(Isolation { stage: Stage::Clearing, .. }) | None => {}
        }
        self.search = Search::default();
        tracing::info!(why, "the search for a record that kills the process has ended");
    }

    fn suspect_may_run(&self, now: Instant, lane: LaneId) -> bool {
        let task = self.lanes.first_out(lane);
        task.suspect && self.may_run(now, self.lanes.partition(lane), task)
    }
}

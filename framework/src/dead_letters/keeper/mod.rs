//! The store's one writer, without its thread, its clock or its Kafka client.
//!
//! It works in rounds: apply every queued request, sync once, write the changed entries to the topic copy if
//! there is one, and only then let out the round's events.

mod admitting;
mod checking;
mod copying;
mod crashes;
mod messages;
mod parking;
mod purging;
mod reach;
mod replays;
mod restoring;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::checking::Checks;
use self::copying::Outbox;
pub(crate) use self::messages::*;
use self::parking::Parking;
use self::purging::Purges;
pub(crate) use self::reach::Reach;
use self::replays::Replays;
use self::restoring::Restore;
use super::format::State;
use super::keys::{self, Table};
use super::last_commit::LastCommit;
use super::ledger::{Edit, Ledger};
use super::tables::Tables;
pub(crate) use crate::engine::{Assignment, Departure, StoreEvent, StoreRequest};
use crate::model::LogId;
use crate::{Error, RecordId, TopicPartition};

/// Background work touches this many entries in a round, so that parking never waits long behind it.
const CHORE_SIZE: usize = 1000;

#[derive(Debug)]
pub(crate) struct Keeper {
    rules: Rules,
    pub(crate) ledger: Ledger,
    queue: VecDeque<Request>,
    owned: BTreeMap<TopicPartition, Owned>,
    /// Parkings that found the store full, and all that came after them.
    awaiting_room: VecDeque<Parking>,
    told_full: bool,
    newly_exhausted: u64,
    replays: Replays,
    outbox: Outbox,
    /// The copy's `max.message.bytes`, which a stopped store knows from its last run.
    copy_limit: Option<u64>,
    checks: Checks,
    purges: Purges,
    /// The outputs of this round, each with the partition whose copy must be written first.
    withheld: Vec<(Option<TopicPartition>, Output)>,
    outputs: VecDeque<Output>,
}

#[derive(Debug)]
struct Owned {
    assignment: Assignment,
    start: Option<i64>,
    log: LogId,
    /// Under strict order, its replays wait for the records up to here.
    catch_up: Option<i64>,
    /// The epoch under which it writes to the copy, once that is rebuilt.
    epoch: Option<u64>,
    restore: Option<Restore>,
    /// Whether its records already run, and the restore is only to fill a new copy.
    is_rewriting: bool,
}

impl Keeper {
    pub(crate) fn open(tables: Arc<dyn Tables>, rules: Rules) -> Result<Self, Error> {
        let mut keeper = Self {
            rules,
            ledger: Ledger::open(tables)?,
            queue: VecDeque::new(),
            owned: BTreeMap::new(),
            awaiting_room: VecDeque::new(),
            told_full: false,
            newly_exhausted: 0,
            replays: Replays::default(),
            outbox: Outbox::default(),
            copy_limit: None,
            checks: Checks::default(),
            purges: Purges::default(),
            withheld: Vec::new(),
            outputs: VecDeque::new(),
        };
        keeper.adopt_ordering()?;
        keeper.adopt_copy()?;
        Ok(keeper)
    }

    pub(crate) fn handle(&mut self, request: impl Into<Request>) {
        // These must get through while a round waits for Kafka.
        match request.into() {
            Request::Session(StoreRequest::Confirmed(sent)) => self.outbox.confirm(sent),
            Request::Produced(offsets) => self.outbox.acknowledge(offsets),
            Request::Unsent(records) => self.resend(records),
            Request::SameCopy { missing, offsets } => self.note_same_copy(&missing, offsets),
            Request::NewCopy(copy) => self.checks.new_copy = Some(copy),
            request => {
                if let Request::Session(StoreRequest::Release(partition, _)) = &request {
                    self.detach(partition);
                }
                self.queue.push_back(request);
            }
        }
    }

    /// Does a round of work, or as much of one as Kafka allows. After an error, the keeper must be dropped.
    pub(crate) fn poll(&mut self, now: Now) -> Result<(), Error> {
        self.take_new_copy()?;
        self.store_copy_offsets()?;
        self.check_if_due(now);
        if !self.finish_round(now)? {
            return Ok(());
        }
        while let Some(request) = self.queue.pop_front() {
            self.serve(now, request)?;
        }
        self.park_what_fits(now)?;
        self.check_if_due(now);
        self.purge()?;
        self.restore(now)?;
        self.hand_out(now)?;
        self.report_changes();
        self.ledger.sync()?;
        self.fill_outbox()?;
        self.finish_round(now).map(drop)
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// How long to wait for a request before polling again.
    pub(crate) fn poll_timeout(&self, now: Now) -> Option<Duration> {
        let check = self.next_check().map(|at| at.saturating_duration_since(now.instant));
        let work = if self.outbox.is_busy() {
            None
        } else if !self.queue.is_empty()
            || self.purges.has_work()
            || self.outbox.has_leftovers()
            || self.can_restore()
        {
            Some(Duration::ZERO)
        } else {
            self.next_due().map(|due| Duration::from_millis(due.saturating_sub(now.millis).max(0) as u64))
        };
        check.into_iter().chain(work).min()
    }

    pub(crate) fn close(mut self) -> Result<(), Error> {
        self.ledger.close()
    }

    fn serve(&mut self, now: Now, request: Request) -> Result<(), Error> {
        match request {
            Request::Session(request) => self.serve_session(now, request)?,
            Request::Page(assignment, records) => self.rebuild(now, &assignment, records)?,
            Request::ReadEnd(assignment, end) => self.end_read(now, &assignment, end),
            Request::Visit(Visit(visit)) => {
                let reply = visit(self, now)?;
                self.withheld.push((None, Output::Reply(reply, Ok(()))));
            }
            answer => self.handle(answer),
        }
        Ok(())
    }

    fn serve_session(&mut self, now: Now, request: StoreRequest) -> Result<(), Error> {
        match request {
            StoreRequest::Write { ticket, record, lane, change } => {
                self.write(now, Parking { ticket, record, lane, change })?
            }
            StoreRequest::Mark(id) => self.mark(&id)?,
            StoreRequest::Unmark(id) => self.ledger.write(vec![(Table::Deaths.of(&id), None)])?,
            StoreRequest::Replays(partition, access) => self.set_access(partition, access),
            StoreRequest::ReplayLimit(limit) => self.replays.limit = limit,
            StoreRequest::Assign { assignment, start, log } => self.assign(assignment, start, log)?,
            StoreRequest::Release(partition, departure) => self.release(&partition, departure)?,
            StoreRequest::Remember(partition, log, commit) => {
                self.ledger.write(LastCommit::new(&self.rules.group, log, commit).row(&partition))?
            }
            StoreRequest::Confirmed(sent) => self.outbox.confirm(sent),
        }
        Ok(())
    }

    fn assign(&mut self, assignment: Assignment, start: Option<i64>, log: LogId) -> Result<(), Error> {
        let partition = assignment.partition.clone();
        let restore = self.rules.copy.is_some().then(Restore::default);
        let owned =
            Owned { assignment, start, log, catch_up: None, epoch: None, restore, is_rewriting: false };
        self.owned.insert(partition.clone(), owned);
        if self.rules.copy.is_some() {
            self.purges.request(partition);
            Ok(())
        } else {
            self.announce_restored(&partition)
        }
    }

    fn release(&mut self, partition: &TopicPartition, departure: Departure) -> Result<(), Error> {
        self.detach(partition);
        let (dropped, kept): (VecDeque<_>, _) =
            self.awaiting_room.drain(..).partition(|parking| parking.is_of(partition));
        self.awaiting_room = kept;
        dropped
            .into_iter()
            .for_each(|parking| self.emit(StoreEvent::Written { ticket: parking.ticket, durable: false }));
        if self.rules.copy.is_some() && departure == Departure::Moved {
            self.purges.request(partition.clone());
        }
        if departure == Departure::Failed { Ok(()) } else { self.end_watch(partition) }
    }

    fn emit(&mut self, event: StoreEvent) {
        self.withheld.push((None, Output::Event(event)));
    }

    fn report_changes(&mut self) {
        let changes = std::mem::take(&mut self.ledger.lane_changes);
        if self.rules.strict && !changes.is_empty() {
            // First, so that no lane moves on an acknowledgement before it knows that it is blocked.
            self.withheld.insert(0, (None, Output::Event(StoreEvent::Blocked(changes))));
        }
        if self.newly_exhausted > 0 {
            let count = std::mem::take(&mut self.newly_exhausted);
            self.emit(StoreEvent::Exhausted(count));
        }
        self.report_rewritten();
    }

    /// When strict order is turned on, the entries from before take their places in their lanes.
    fn adopt_ordering(&mut self) -> Result<(), Error> {
        const ALL_ORDERED: &str = "ordered";
        if self.rules.strict && self.ledger.fact(ALL_ORDERED)?.is_none() {
            self.rewrite_all(|state| state.ordered = true)?;
        }
        self.ledger.set_fact(ALL_ORDERED, self.rules.strict.then(Vec::new))?;
        if self.rules.strict && self.rules.consuming { self.ledger.recount_lanes() } else { Ok(()) }
    }

    fn rewrite_all(&mut self, mut change: impl FnMut(&mut State)) -> Result<(), Error> {
        let entries = self.ledger.entries.clone();
        entries.states(Table::States.key().all()).try_for_each(|entry| {
            let (id, state) = entry?;
            self.ledger.apply(Edit::update(&id, &state, &mut change))
        })
    }

    /// The next few entries of a partition, for a chore that has got as far as `last`.
    fn next_chunk(
        &self,
        partition: &TopicPartition,
        last: Option<&RecordId>,
    ) -> Result<Vec<(RecordId, State)>, Error> {
        let all = Table::States.key().partition(partition).all();
        let rest = last.map_or(all.clone(), |last| keys::after(all, Table::States.of(last)));
        self.ledger.entries.states(rest).take(CHORE_SIZE).collect()
    }
}

//! The store's one writer, without its thread, its clock or its Kafka client.
//!
//! It works in rounds: apply the queued requests, write the changed entries to the topic copy if there is one, sync
//! once, and only then let out the round's events.
//!
//! Nothing outside this module can write to the [`ledger`]. An entry leaves it in these ways, and in no other:
//!
//! - For good, by `remove_for_good`: its replay has succeeded ([`parking`]), an operator has discarded it
//!   ([`repairing`]), or it has moved to a dead-letter topic ([`publishing`]). A restore repeats a removal that the copy has missed.
//! - From this disk only, by the [`protocol`]: a purge drops what the copy has, and a restore drops what the copy
//!   says that another owner has removed.

mod backlogs;
mod crashes;
mod ledger;
mod messages;
mod parking;
mod pipelines;
mod protocol;
mod publishing;
mod repairing;
mod replays;
mod scope;
mod scrubbing;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use self::backlogs::Backlogs;
use self::ledger::{Edit, Ledger};
pub(crate) use self::messages::*;
use self::parking::{EntryWrite, MAX_BLOCKED_KEYS};
use self::protocol::CopyProtocol;
use self::replays::Replays;
pub(crate) use self::scope::{Scope, still_restoring};
use self::scrubbing::Scrub;
pub(crate) use self::scrubbing::ScrubReport;
use super::copy::CopyAnswer;
use super::entries::Entries;
use super::keys::Table;
use super::last_commit::LastCommit;
use super::tables::Tables;
pub(crate) use crate::engine::{Assignment, Departure, StoreEvent, StoreRequest};
use crate::model::LogId;
use crate::{Error, ErrorKind, TopicPartition};

/// A round serves this many requests, which takes about 100 ms. Fewer would change as many blocks for fewer entries.
const ROUND_REQUESTS: usize = 8192;

#[derive(Debug)]
pub(crate) struct Keeper {
    rules: Rules,
    ledger: Ledger,
    copy: CopyProtocol,
    queue: VecDeque<Request>,
    owned: BTreeMap<TopicPartition, Owned>,
    /// Writes that found the store full, and all that came after them.
    awaiting_room: VecDeque<EntryWrite>,
    told_full: bool,
    newly_exhausted: u64,
    replays: Replays,
    backlogs: Backlogs,
    /// Whether the last process was holding records back when it ended.
    was_holding_back: bool,
    scrub: Scrub,
    /// Whether the files had work to do in the last round.
    is_tidying: bool,
    /// The outputs of this round, each with the partitions whose changes the copy must have first.
    withheld: Vec<(Vec<TopicPartition>, Output)>,
    outputs: VecDeque<Output>,
}

#[derive(Debug)]
struct Owned {
    assignment: Assignment,
    start: Option<i64>,
    log: LogId,
    /// Under strict order, its replays wait for the records up to here.
    catch_up: Option<i64>,
}

impl Keeper {
    pub(crate) fn open(tables: Arc<dyn Tables>, rules: Rules) -> Result<Self, Error> {
        let mut ledger = Ledger::open(tables)?;
        adopt_ordering(&mut ledger, &rules)?;
        ledger.recount_deferred()?;
        Ok(Self {
            was_holding_back: rules.consuming && crashes::take_excuse(&mut ledger)?,
            copy: CopyProtocol::open(&mut ledger, &rules)?,
            scrub: if rules.consuming { Scrub::left_by_last_run(&ledger)? } else { Scrub::Idle },
            is_tidying: false,
            rules,
            ledger,
            queue: VecDeque::new(),
            owned: BTreeMap::new(),
            awaiting_room: VecDeque::new(),
            told_full: false,
            newly_exhausted: 0,
            replays: Replays::default(),
            backlogs: Backlogs::default(),
            withheld: Vec::new(),
            outputs: VecDeque::new(),
        })
    }

    pub(crate) fn entries(&self) -> &Entries {
        &self.ledger.entries
    }

    pub(crate) fn scope(&self) -> Scope {
        let mut scope = self.copy.scope();
        for request in &self.queue {
            if let Request::Session(StoreRequest::Assign { assignment, .. }) = request
                && self.rules.copy.is_some()
            {
                scope.restoring.insert(assignment.partition.clone());
            }
        }
        scope
    }

    /// Queues a request for the next round, unless a round that waits for Kafka needs it now.
    pub(crate) fn handle(&mut self, request: impl Into<Request>) {
        match request.into() {
            Request::Session(StoreRequest::Confirmed(sent)) => self.copy.confirm(sent),
            request => {
                if let Request::Session(StoreRequest::Release(partition, _)) = &request {
                    self.detach(partition);
                }
                self.queue.push_back(request);
            }
        }
    }

    pub(crate) fn hear(&mut self, answer: CopyAnswer) {
        for partition in self.copy.hear(&mut self.ledger, answer) {
            self.handle(StoreRequest::Release(partition, Departure::Moved));
        }
    }

    /// Does a round of work, or as much of one as Kafka allows. After an error, the keeper must be dropped.
    pub(crate) fn poll(&mut self, now: Now) -> Result<(), Error> {
        self.copy.take_new_copy(&mut self.ledger)?;
        self.copy.store_copy_offsets(&mut self.ledger)?;
        self.copy.check_if_due(now);
        self.finish_round(now)?;
        if self.copy.is_flushing() {
            return Ok(());
        }
        self.tidy()?;
        if self.copy.take_reads(&mut self.ledger, now)? {
            self.want_scrub()?;
        }
        for request in self.next_requests() {
            match request {
                Request::Session(request) => self.serve_session(now, request)?,
                Request::Command(command) => self.serve_command(now, command)?,
            }
        }
        self.park_what_fits(now)?;
        let is_crowded =
            self.is_full() || self.entries().counts.lock().bytes_with_hidden() >= self.rules.max_bytes;
        self.copy.purge(&mut self.ledger, now, is_crowded || self.scrub == Scrub::Wanted)?;
        for partition in self.copy.restore(&mut self.ledger, now, &|id| self.replays.is_out(id))? {
            self.announce_restored(&partition)?;
        }
        self.copy.follow(now);
        self.hand_out(now)?;
        self.hand_out_backlogs(now)?;
        // Syncing after the copy's write leaves a bookmark at every crash. But the copy has no notices, and an upload
        // must leave a trace on the disk of where its entries went.
        if self.newly_exhausted > 0 || self.copy.is_uploading() {
            self.ledger.sync()?;
        }
        self.report_changes();
        self.copy.fill_outbox(&self.ledger)?;
        self.finish_round(now)
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front().or_else(|| self.copy.poll_output())
    }

    /// How long to wait for a request before polling again.
    pub(crate) fn poll_timeout(&self, now: Now) -> Option<Duration> {
        let check = self.copy.next_check().map(|at| at.saturating_duration_since(now.instant));
        let work = if self.copy.is_flushing() {
            None
        } else if !self.queue.is_empty() || self.copy.has_work() || self.has_tidying() {
            Some(Duration::ZERO)
        } else {
            let due = self
                .next_due()
                .map(|due| Duration::from_millis(due.saturating_sub(now.millis).max(0) as u64));
            due.into_iter().chain(self.has_backlog_to_send().then_some(backlogs::LOOK_INTERVAL)).min()
        };
        check.into_iter().chain(work).min()
    }

    pub(crate) fn close(mut self) -> Result<(), Error> {
        self.ledger.close()
    }

    fn next_requests(&mut self) -> Vec<Request> {
        // A release has already taken effect. Were it left for later, an assignment before it would undo that.
        let is_release = |request: &Request| matches!(request, Request::Session(StoreRequest::Release(..)));
        let through_releases = self.queue.iter().rposition(is_release).map_or(0, |last| last + 1);
        self.queue.drain(..through_releases.max(ROUND_REQUESTS).min(self.queue.len())).collect()
    }

    fn serve_command(&mut self, now: Now, command: Command) -> Result<(), Error> {
        let partitions = command.partitions();
        let answer = match command {
            Command::Replay(targets, plan, reply) => {
                Answer::Changes(reply, self.replay(now, targets, &plan)?)
            }
            Command::Discard(targets, reply) => Answer::Changes(reply, Ok(self.discard(now, targets)?)),
            Command::Import(letters, reply) => Answer::Changes(reply, self.import(now, letters)?),
            Command::ReadNotices(channel, limit, reply) => {
                Answer::Notices(reply, channel.pending(self.entries(), limit)?)
            }
            Command::NoticesDelivered(channel, notices, reply) => {
                self.ledger.write(channel.delivered(self.entries(), &notices)?)?;
                Answer::Done(reply)
            }
            Command::ReadUnpublished { anew, reply } => {
                Answer::Unpublished(reply, self.next_unpublished(anew)?)
            }
            Command::Published { entries, removes, reply } => {
                self.note_published(now, entries, removes)?;
                Answer::Done(reply)
            }
            Command::Scrub { starts, reply } => Answer::Scrub(reply, self.serve_scrub(starts)?),
            Command::Barrier(_, reply) => Answer::Done(reply),
        };
        self.withheld.push((partitions, Output::Answer(answer, Ok(()))));
        Ok(())
    }

    fn serve_session(&mut self, now: Now, request: StoreRequest) -> Result<(), Error> {
        match request {
            StoreRequest::Write { ticket, record, lane, tenant, change } => {
                self.write(now, EntryWrite { ticket, record, lane, tenant, change })?
            }
            StoreRequest::Mark(id) => self.mark(&id)?,
            StoreRequest::Unmark(id) => self.ledger.write(vec![(Table::Deaths.of(&id), None)])?,
            StoreRequest::HoldingBack(is_holding_back) => self.note_holding_back(is_holding_back)?,
            StoreRequest::EndRests => self.end_rests(),
            StoreRequest::Replays(partition, access) => self.set_access(partition, access),
            StoreRequest::ReplayLimit(limit) => self.replays.limit = limit,
            StoreRequest::Assign { assignment, start, log } => self.assign(assignment, start, log)?,
            StoreRequest::Release(partition, departure) => self.release(&partition, departure)?,
            StoreRequest::Remember(partition, log, commit) => {
                self.ledger.write(LastCommit::new(&self.rules.group, log, commit).row(&partition))?
            }
            StoreRequest::Confirmed(sent) => self.copy.confirm(sent),
        }
        Ok(())
    }

    fn assign(&mut self, assignment: Assignment, start: Option<i64>, log: LogId) -> Result<(), Error> {
        let partition = assignment.partition.clone();
        self.copy.attach(assignment.clone(), start, log);
        self.owned.insert(partition.clone(), Owned { assignment, start, log, catch_up: None });
        if self.copy.is_restoring(&partition) { Ok(()) } else { self.announce_restored(&partition) }
    }

    fn release(&mut self, partition: &TopicPartition, departure: Departure) -> Result<(), Error> {
        self.detach(partition);
        for write in std::mem::take(&mut self.awaiting_room) {
            if write.is_of(partition) {
                self.emit(StoreEvent::Written { ticket: write.ticket, durable: false });
            } else {
                self.awaiting_room.push_back(write);
            }
        }
        if departure == Departure::Moved {
            self.copy.note_moved(partition);
        }
        self.end_watch(partition, departure)
    }

    /// Stops owning a partition. If the copy may lack its changes, whoever waits for those is told that they failed.
    fn detach(&mut self, partition: &TopicPartition) {
        self.owned.remove(partition);
        for pipeline in self.replays.pipelines.values_mut() {
            pipeline.stop_if_of(partition);
        }
        let has_lost_changes = self.copy.detach(partition);
        if !has_lost_changes {
            return;
        }
        let message = format!("{partition} went to another worker during the change; run the command again");
        for (_, output) in self.withheld.iter_mut().filter(|(needed, _)| needed.contains(partition)) {
            match output {
                Output::Event(StoreEvent::Written { durable, .. }) => *durable = false,
                Output::Answer(_, durable) => *durable = Err(Error::new(ErrorKind::Kafka, message.clone())),
                _ => {}
            }
        }
    }

    /// Lets the round's outputs go, once the copy and the disk have the changes that they tell of.
    fn finish_round(&mut self, now: Now) -> Result<(), Error> {
        self.copy.flush(&mut self.ledger, now)?;
        if self.copy.is_flushing() {
            return Ok(());
        }
        self.copy.store_bookmarks(&mut self.ledger)?;
        // A restore or a purge takes many rounds, and loses nothing if a crash undoes them.
        if !self.withheld.is_empty() || !self.copy.is_rebuilding() {
            self.ledger.sync()?;
        }
        let ready =
            self.withheld.extract_if(.., |(needed, _)| !needed.iter().any(|it| self.copy.is_rewriting(it)));
        self.outputs.extend(ready.map(|(_, output)| output));
        Ok(())
    }

    fn edit(&mut self, edit: Edit) -> Result<(), Error> {
        self.copy.edit(&mut self.ledger, edit)
    }

    fn emit(&mut self, event: StoreEvent) {
        self.withheld.push((Vec::new(), Output::Event(event)));
    }

    fn report_changes(&mut self) {
        let changes = std::mem::take(&mut self.ledger.lane_changes);
        if self.rules.strict && !changes.is_empty() {
            // First, so that no lane moves on an acknowledgement before it knows that it is blocked.
            self.withheld.insert(0, (Vec::new(), Output::Event(StoreEvent::Blocked(changes))));
        }
        let changes = std::mem::take(&mut self.ledger.deferred_changes);
        if !changes.is_empty() {
            self.withheld.insert(0, (Vec::new(), Output::Event(StoreEvent::Deferred(changes))));
        }
        self.report_room_to_defer();
        if self.newly_exhausted > 0 {
            let count = std::mem::take(&mut self.newly_exhausted);
            self.emit(StoreEvent::Exhausted(count));
        }
        if let Some(left_out) = self.copy.poll_rewritten(&self.ledger) {
            self.emit(StoreEvent::CopyRewritten { left_out });
        }
    }
}

/// When strict order is turned on, the entries from before take their places in their lanes.
fn adopt_ordering(ledger: &mut Ledger, rules: &Rules) -> Result<(), Error> {
    const ALL_ORDERED: &str = "ordered";
    if rules.strict && ledger.fact(ALL_ORDERED)?.is_none() {
        ledger.rewrite_all(|state| state.ordered = true)?;
    }
    ledger.set_fact(ALL_ORDERED, rules.strict.then(Vec::new))?;
    if rules.strict && rules.consuming { ledger.recount_lanes() } else { Ok(()) }
}

//! Deferred entries go back to the session.
//!
//! A tenant has a backlog in each partition, which is handed out in its order, up to 1,000 at once. As in a
//! [pipeline](super::pipelines), an entry goes out ahead of its turn if the one before it in its lane is out, and only the
//! first has its attempt stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

use super::ledger::CHORE_SIZE;
use super::pipelines::Caution;
use super::replays::{Via, charge};
use super::{Edit, Keeper, MAX_BLOCKED_KEYS, Now, StoreEvent};
use crate::dead_letters::format::{Stage, State};
use crate::dead_letters::keys::{self, BacklogId, Table};
use crate::engine::{Due, ReplayAccess};
use crate::{Error, RecordId, TopicPartition};

/// Each takes about 200 bytes of memory.
const MAX_BACKLOGS: usize = 100_000;
/// So many are looked at in a round.
const VISITS: usize = 1000;
/// How often they are looked at when nothing else happens. It is also the least rest, so that no entry goes to and fro.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// After a rest, one entry goes out alone for this long, since the session may well give it back again.
const TRIAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Backlogs {
    draining: BTreeMap<BacklogId, Draining>,
    bytes: u64,
    last_visited: Option<BacklogId>,
    told_full: bool,
}

#[derive(Debug, Default)]
struct Draining {
    out: BTreeSet<RecordId>,
    /// Those of them whose followers have been given back. No more follow them, so other keys get the room.
    stuck: BTreeSet<RecordId>,
    bytes: u64,
    rests_until: Option<Instant>,
    caution: Caution,
}

impl Draining {
    fn room(&self, now: Instant) -> usize {
        let most = match self.rests_until {
            Some(until) if now < until => 0,
            Some(until) if now < until + TRIAL => 1,
            _ => self.caution.most_out(),
        };
        most.saturating_sub(self.out.len())
    }
}

impl Keeper {
    /// Takes an entry back. With a `rest` it has had no outcome.
    pub(super) fn take_back_deferred(
        &mut self,
        now: Now,
        backlog: BacklogId,
        id: &RecordId,
        bytes: u64,
        rest: Option<Duration>,
    ) -> Result<(), Error> {
        let given_back = if rest.is_some() { self.entries().state(id)? } else { None };
        let before = given_back.as_ref().map(|state| self.before_in_lane(id, state)).transpose()?.flatten();
        // The rest is for the entry's own tenant, to whose backlog it now returns.
        let rest = rest
            .map(|rest| if given_back.as_ref().is_some_and(State::is_guest) { Duration::ZERO } else { rest });

        let draining = self.backlogs.draining.get_mut(&backlog).expect("it has an entry out");
        draining.out.remove(id);
        let was_stuck = draining.stuck.remove(id);
        draining.stuck.extend(before.filter(|before| draining.out.contains(before)));
        draining.bytes -= bytes;
        self.backlogs.bytes -= bytes;
        if let Some(rest) = rest {
            draining.rests_until = draining.rests_until.max(Some(now.instant + rest.max(LOOK_INTERVAL)));
        } else {
            draining.rests_until.take_if(|until| *until <= now.instant);
            draining.caution.note_success();
        }
        // Either way the next round looks at it, if only to store the attempt of its new first entry.
        let all = backlog.keys();
        let next = self.ledger.unsent.entry(backlog).or_insert(all.end);
        if rest.is_some() || was_stuck {
            *next = all.start;
        }
        Ok(())
    }

    /// Those whose tenants still rest are given back again.
    pub(super) fn end_rests(&mut self) {
        for draining in self.backlogs.draining.values_mut() {
            draining.rests_until = None;
        }
    }

    pub(super) fn has_backlog_to_send(&self) -> bool {
        self.replays.limit > 0
            && self.ledger.unsent.keys().any(|backlog| self.is_backlog_open(&backlog.partition))
    }

    pub(super) fn hand_out_backlogs(&mut self, now: Now) -> Result<(), Error> {
        let (all, last) = (&self.ledger.unsent, self.backlogs.last_visited.clone());
        let later = all.range((last.clone().map_or(Unbounded, Excluded), Unbounded));
        let in_turn = later.chain(all).take(all.len().min(VISITS));
        for backlog in Vec::from_iter(in_turn.map(|(backlog, _)| backlog.clone())) {
            let had_room = self.backlogs.bytes < self.rules.max_replay_bytes;
            self.visit(now, &backlog)?;
            // The first one that found no room goes first next time.
            if had_room {
                self.backlogs.last_visited = Some(backlog);
            }
        }
        Ok(())
    }

    /// Tells the session when to stop deferring. The rest of the store is kept for dead letters.
    pub(super) fn report_room_to_defer(&mut self) {
        let counts = self.entries().counts.lock();
        let is_full = counts.deferred_bytes() >= self.rules.max_bytes / 2
            || counts.totals().bytes >= self.rules.max_bytes / 4 * 3
            || self.ledger.deferred_lanes >= MAX_BLOCKED_KEYS / 2
            || counts.backlog_count() >= MAX_BACKLOGS;
        drop(counts);
        if is_full != self.backlogs.told_full {
            self.backlogs.told_full = is_full;
            self.emit(StoreEvent::FullOfDeferred(is_full));
        }
    }

    /// Deferred records must keep their order, so only their partition's owner may run them, if it can have one.
    fn needs_owner_of_backlog(&self, partition: &TopicPartition) -> bool {
        self.rules.consuming && !self.copy.is_orphan(partition)
    }

    fn is_backlog_open(&self, partition: &TopicPartition) -> bool {
        let is_owned = self.replays.access_to(partition) == ReplayAccess::Owned;
        self.is_open(partition) && (is_owned || !self.needs_owner_of_backlog(partition))
    }

    fn visit(&mut self, now: Now, backlog: &BacklogId) -> Result<(), Error> {
        let first = self.entries().ids(backlog.keys()).next().transpose()?;
        let Some(first) = first else {
            self.ledger.unsent.remove(backlog);
            if self.backlogs.draining.get(backlog).is_some_and(|draining| draining.out.is_empty()) {
                self.backlogs.draining.remove(backlog);
            }
            return Ok(());
        };
        if self.replays.limit > 0 && self.is_backlog_open(&backlog.partition) {
            self.send_some(now, backlog, &first)?;
        }
        // So that a crash leaves a trace in the backlog.
        if self.replays.is_out(&first)
            && let state = self.ledger.state(&first)?
            && !state.out
            && self.copy.may_change(&first, &state)
        {
            self.mark_as_out(&first, &state)?;
        }
        Ok(())
    }

    fn send_some(&mut self, now: Now, backlog: &BacklogId, first: &RecordId) -> Result<(), Error> {
        let needs_owner = self.needs_owner_of_backlog(&backlog.partition);
        // The other half is for first entries, so that backlogs that are stuck never shut out one that comes later.
        let half = self.rules.max_replay_bytes / 2;
        let share = half / self.entries().counts.lock().backlog_count().max(1) as u64;
        let (entries, next) = (self.entries().clone(), self.ledger.unsent[backlog].clone());
        for (row, looked_at) in entries.scan(next..backlog.keys().end).zip(0..) {
            let (key, _) = row?;
            let draining = self.backlogs.draining.entry(backlog.clone()).or_default();
            // A partition that does not exist may come to, with an owner that the session never hears of.
            let is_one_too_many = self.rules.copy.is_some() && !needs_owner && !draining.out.is_empty();
            let most_bytes = if draining.out.is_empty() { self.rules.max_replay_bytes } else { half };
            let has_bytes = draining.bytes <= share && self.backlogs.bytes < most_bytes;
            if draining.room(now.instant) == 0 || is_one_too_many || !has_bytes || looked_at == CHORE_SIZE {
                self.ledger.unsent.insert(backlog.clone(), key);
                return Ok(());
            }
            let id = keys::id_in(&key)?;
            let state = self.ledger.state(&id)?;
            if self.replays.is_out(&id)
                || !self.copy.may_change(&id, &state)
                || !self.is_next(backlog, &id, &state)?
            {
                continue;
            }
            let draining = self.backlogs.draining.get_mut(backlog).expect("it was just added");
            if id == *first && state.unreturned > 0 {
                draining.caution.note_crash();
            }
            draining.out.insert(id.clone());
            draining.bytes += charge(&state);
            self.backlogs.bytes += charge(&state);
            let suspect = self.crashes_beyond_suspicion(state.unreturned);
            let due = Due {
                calls: state.calls,
                suspect,
                deferred: true,
                needs_owner,
                follows: true,
                ..Due::default()
            };
            self.send_out(id, &state, due, Via::Backlog(backlog.clone()))?;
        }
        self.ledger.unsent.remove(backlog);
        Ok(())
    }

    /// Whether nothing of its lane is before the entry, but for what this backlog has out. If something is, the entry
    /// moves to where it will get its turn: a key's order wins over its tenant.
    fn is_next(&mut self, backlog: &BacklogId, id: &RecordId, state: &State) -> Result<bool, Error> {
        let Some(before) = self.before_in_lane(id, state)? else { return Ok(true) };
        let draining = &self.backlogs.draining[backlog];
        if draining.out.contains(&before) {
            return Ok(!draining.stuck.contains(&before));
        }
        let before = self.ledger.state(&before)?;
        if before.stage() != Stage::Deferred {
            self.edit(Edit::update(id, state, |state| state.set_stage(Stage::Held)))?;
        } else if before.backlog_tenant() != state.backlog_tenant() {
            self.edit(Edit::update(id, state, |state| state.behind = Some(before.backlog_tenant().into())))?;
        }
        Ok(false)
    }

    fn before_in_lane(&self, id: &RecordId, state: &State) -> Result<Option<RecordId>, Error> {
        self.entries().before(if self.rules.strict { Table::Lanes } else { Table::DeferredLanes }, id, state)
    }
}

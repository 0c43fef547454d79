//! One group. A rebalance has two steps: every member joins, and then every member syncs to get what the
//! leader assigned to it.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::oneshot;
use uuid::Uuid;

use super::member::{Application, Caller, Member, Seat};
use super::{Admission, Pending, Result};
use crate::ErrorCode::*;
use crate::limits;

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Empty,
    /// Waiting for the members to join.
    PreparingRebalance,
    /// Waiting for the leader's assignments.
    CompletingRebalance,
    Stable,
}

pub(crate) struct Group {
    state: State,
    /// When the present step began.
    since: Instant,
    generation: i32,
    pub(crate) protocol_type: String,
    pub(crate) protocol: String,
    leader: String,
    /// Oldest first.
    pub(crate) seats: Vec<Seat>,
    /// Ids given to newcomers that have yet to join with them, and when each lapses.
    promised: BTreeMap<String, Instant>,
}

/// The answer to a join.
#[derive(Debug)]
pub(crate) struct Joined {
    pub(crate) generation: i32,
    pub(crate) protocol_type: String,
    pub(crate) protocol: String,
    pub(crate) leader: String,
    pub(crate) member_id: String,
    /// For the leader: each member's id, instance id and subscription.
    pub(crate) members: Vec<(String, Option<String>, Bytes)>,
    /// The leader is to keep the assignments as they are.
    pub(crate) skip_assignment: bool,
}

impl Group {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            state: State::Empty,
            since: now,
            generation: 0,
            protocol_type: String::new(),
            protocol: String::new(),
            leader: String::new(),
            seats: Vec::new(),
            promised: BTreeMap::new(),
        }
    }

    pub(crate) fn state_name(&self) -> String {
        format!("{:?}", self.state)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub(crate) fn is_stable(&self) -> bool {
        self.state == State::Stable
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = Member> {
        self.seats.iter().map(Seat::describe)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_empty() && self.promised.is_empty()
    }

    /// When an offset's retention began, by Apache Kafka's rules. `None` while the group needs the offset.
    pub(crate) fn offset_unused_since(&self, topic: &str, committed_at: Instant) -> Option<Instant> {
        let is_read = || self.seats.iter().any(|seat| seat.subscribes_to(topic));
        match (self.protocol_type.as_str(), self.state) {
            // It never had a member: its clients choose their partitions themselves.
            ("", _) => Some(committed_at),
            (_, State::Empty) => Some(self.since),
            ("consumer", State::Stable) if !is_read() => Some(committed_at),
            _ => None,
        }
    }

    pub(super) fn join(&mut self, mut application: Application, now: Instant) -> Result<Admission> {
        if !self.can_agree_with(&application) {
            return Err(InconsistentGroupProtocol);
        }
        if application.member_id.is_empty() {
            let name = application.instance_id.as_ref().unwrap_or(&application.client_id);
            application.member_id = format!("{name:.255}-{}", Uuid::new_v4());
            if let Some(index) = self.seat_of_instance(application.instance_id.as_deref()) {
                return Ok(self.take_over(index, application, now));
            }
            if self.seats.len() + self.promised.len() >= limits::GROUP_MEMBERS {
                return Err(GroupMaxSizeReached);
            }
            if application.takes_id_first && application.instance_id.is_none() {
                self.promised.insert(application.member_id.clone(), now + application.session_timeout);
                return Ok(Admission::IdRequired(application.member_id));
            }
        } else if application.instance_id.is_some() || self.promised.remove(&application.member_id).is_none()
        {
            let index = self.seat_of(&application.member_id, application.instance_id.as_deref())?;
            return Ok(self.rejoin(index, application, now));
        }
        self.protocol_type.clone_from(&application.protocol_type);
        self.seats.push(Seat::new(application, now));
        Ok(self.await_rebalance(self.seats.len() - 1, now))
    }

    /// `believed` is the protocol type and the protocol, if the caller names them.
    pub(crate) fn sync(
        &mut self,
        caller: Caller<'_>,
        believed: [Option<&str>; 2],
        assignments: &BTreeMap<&str, &[u8]>,
        now: Instant,
    ) -> Result<Pending<Bytes>> {
        let index = self.check_in(caller, now)?;
        let actual = [&self.protocol_type, &self.protocol];
        if believed.iter().zip(actual).any(|(believed, actual)| believed.is_some_and(|name| name != actual)) {
            return Err(InconsistentGroupProtocol);
        }
        if assignments.values().any(|assignment| assignment.len() > limits::MEMBER_BYTES) {
            return Err(InvalidRequest);
        }
        if self.state == State::PreparingRebalance {
            return Err(RebalanceInProgress);
        }
        let (answer, pending) = oneshot::channel();
        self.seats[index].syncing = Some(answer);
        self.seats[index].has_synced = true;
        if self.state == State::CompletingRebalance && caller.member_id == self.leader {
            self.state = State::Stable;
            for seat in &mut self.seats {
                seat.assignment =
                    Bytes::copy_from_slice(assignments.get(seat.id()).copied().unwrap_or_default());
            }
        }
        if self.state == State::Stable {
            self.seats.iter_mut().for_each(|seat| seat.answer_sync(Ok(seat.assignment.clone()), now));
        }
        Ok(pending)
    }

    pub(crate) fn heartbeat(&mut self, caller: Caller<'_>, now: Instant) -> Result<()> {
        self.check_in(caller, now)?;
        if self.state == State::PreparingRebalance { Err(RebalanceInProgress) } else { Ok(()) }
    }

    pub(super) fn admit_commit(&mut self, caller: Caller<'_>, now: Instant) -> Result<()> {
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.check_in(caller, now)?;
        if self.state == State::CompletingRebalance { Err(RebalanceInProgress) } else { Ok(()) }
    }

    pub(crate) fn leave(&mut self, member_id: &str, instance_id: Option<&str>, now: Instant) -> Result<()> {
        if self.promised.remove(member_id).is_some() {
            self.complete_join_if_ready(now);
            return Ok(());
        }
        let index = match member_id {
            // An operator removes a static member by its instance id alone.
            "" => self.seat_of_instance(instance_id).ok_or(UnknownMemberId)?,
            _ => self.seat_of(member_id, instance_id)?,
        };
        self.seats.remove(index).turn_away(UnknownMemberId, now);
        self.rebalance(now);
        Ok(())
    }

    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        self.promised.retain(|_, lapses| *lapses > now);
        let overdue = self.step_deadline().is_some_and(|deadline| deadline <= now);
        let preparing = self.state == State::PreparingRebalance;
        let gone = self.seats.extract_if(.., |seat| {
            // A static member that misses a rebalance keeps its seat until its session ends.
            let is_late = match preparing {
                true => seat.joining.is_none() && seat.application.instance_id.is_none(),
                false => !seat.has_synced,
            };
            (overdue && is_late) || seat.session_end().is_some_and(|end| end <= now)
        });
        if gone.map(|mut seat| seat.turn_away(UnknownMemberId, now)).count() > 0 {
            self.rebalance(now);
        }
        if overdue && preparing && self.state == State::PreparingRebalance {
            self.complete_join(now);
        }
        self.complete_join_if_ready(now);
        let sessions = self.seats.iter().filter_map(Seat::session_end);
        sessions.chain(self.promised.values().copied()).chain(self.step_deadline()).min()
    }

    pub(super) fn resume(&mut self, now: Instant) {
        if !self.is_empty() {
            self.since = now;
        }
        for seat in &mut self.seats {
            (seat.last_seen, seat.joining, seat.syncing) = (now, None, None);
        }
    }

    /// A known member joins again. Unless it has news, it only missed the last answer.
    fn rejoin(&mut self, index: usize, mut application: Application, now: Instant) -> Admission {
        let seat = &mut self.seats[index];
        let unchanged = seat.application.protocols == application.protocols;
        application.instance_id = seat.application.instance_id.take();
        (seat.application, seat.last_seen) = (application, now);
        match self.state {
            State::CompletingRebalance if unchanged => admit_at_once(self.joined(index)),
            // The leader joins again when it sees that the topics have changed.
            State::Stable if unchanged && seat.id() != self.leader => admit_at_once(self.joined(index)),
            _ => self.await_rebalance(index, now),
        }
    }

    /// A static member has restarted. It fences its former self and, if it can, resumes with no rebalance.
    fn take_over(&mut self, index: usize, application: Application, now: Instant) -> Admission {
        let seat = &mut self.seats[index];
        seat.turn_away(FencedInstanceId, now);
        let former = std::mem::replace(&mut seat.application, application);
        seat.last_seen = now;
        // An older client is kept from assigning by an answer that still names its former id as leader.
        let mut joined = self.joined(index);
        if former.member_id == self.leader {
            self.leader.clone_from(&joined.member_id);
            if self.seats[index].application.can_skip_assignment {
                joined = Joined { skip_assignment: true, ..self.joined(index) };
            }
        }
        if self.state == State::Stable && self.elect_protocol() == self.protocol {
            admit_at_once(joined)
        } else {
            self.await_rebalance(index, now)
        }
    }

    fn await_rebalance(&mut self, index: usize, now: Instant) -> Admission {
        let (answer, pending) = oneshot::channel();
        self.seats[index].joining = Some(answer);
        self.rebalance(now);
        Admission::Admitted(pending)
    }

    fn rebalance(&mut self, now: Instant) {
        if self.state != State::PreparingRebalance {
            (self.state, self.since) = (State::PreparingRebalance, now);
            self.seats.iter_mut().for_each(|seat| seat.answer_sync(Err(RebalanceInProgress), now));
        }
        self.complete_join_if_ready(now);
    }

    fn complete_join_if_ready(&mut self, now: Instant) {
        let all_joined = self.promised.is_empty() && self.seats.iter().all(|seat| seat.joining.is_some());
        if self.state == State::PreparingRebalance && (all_joined || self.seats.is_empty()) {
            self.complete_join(now);
        }
    }

    fn complete_join(&mut self, now: Instant) {
        self.since = now;
        let mut present = self.seats.iter().filter(|seat| seat.joining.is_some());
        match present.clone().find(|seat| seat.id() == self.leader).or(present.next()) {
            Some(leader) => (self.state, self.leader) = (State::CompletingRebalance, leader.id().to_owned()),
            None if self.seats.is_empty() => self.state = State::Empty,
            // Only absent static members are left: wait for them, or for their sessions to end.
            None => return,
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        for index in 0..self.seats.len() {
            let joined = self.joined(index);
            self.seats[index].has_synced = false;
            self.seats[index].answer_join(Ok(joined), now);
        }
    }

    /// When those who have not joined, or not synced, are left behind.
    fn step_deadline(&self) -> Option<Instant> {
        let is_waiting =
            self.state == State::PreparingRebalance || self.seats.iter().any(|seat| !seat.has_synced);
        let timeout = self.seats.iter().map(|seat| seat.application.rebalance_timeout).max()?;
        is_waiting.then(|| self.since + timeout)
    }

    fn joined(&self, index: usize) -> Joined {
        let member_id = self.seats[index].id();
        let members =
            self.seats.iter().filter(|_| member_id == self.leader).map(|Seat { application, .. }| {
                let subscription = application.metadata(&self.protocol).cloned().unwrap_or_default();
                (application.member_id.clone(), application.instance_id.clone(), subscription)
            });
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            member_id: member_id.to_owned(),
            members: members.collect(),
            skip_assignment: false,
        }
    }

    fn can_agree_with(&self, application: &Application) -> bool {
        (self.seats.is_empty() || application.protocol_type == self.protocol_type)
            && self.shared_protocols(application).next().is_some()
    }

    /// Each member votes for its favourite among the protocols that all support.
    fn elect_protocol(&self) -> String {
        let Some(oldest) = self.seats.first() else { return String::new() };
        let shared: Vec<_> = self.shared_protocols(&oldest.application).collect();
        let ballot = |seat: &Seat| {
            seat.application
                .protocols
                .iter()
                .find_map(|wanted| shared.iter().find(|&&name| name == wanted.name))
        };
        let ballots: Vec<_> = self.seats.iter().filter_map(ballot).collect();
        let winner =
            shared.iter().rev().max_by_key(|name| ballots.iter().filter(|&vote| vote == name).count());
        winner.copied().unwrap_or_default().to_owned()
    }

    fn shared_protocols<'a>(&'a self, application: &'a Application) -> impl Iterator<Item = &'a str> {
        let offered = application.protocols.iter().map(|protocol| protocol.name.as_str());
        offered.filter(|name| self.seats.iter().all(|seat| seat.application.metadata(name).is_some()))
    }

    /// Finds a member of this generation, and counts its request as a heartbeat.
    fn check_in(&mut self, caller: Caller<'_>, now: Instant) -> Result<usize> {
        let index = self.seat_of(caller.member_id, caller.instance_id)?;
        if caller.generation != self.generation {
            return Err(IllegalGeneration);
        }
        self.seats[index].last_seen = now;
        Ok(index)
    }

    fn seat_of(&self, member_id: &str, instance_id: Option<&str>) -> Result<usize> {
        let index = match instance_id {
            Some(_) => self.seat_of_instance(instance_id),
            None => self.seats.iter().position(|seat| seat.id() == member_id),
        };
        let index = index.ok_or(UnknownMemberId)?;
        if self.seats[index].id() == member_id { Ok(index) } else { Err(FencedInstanceId) }
    }

    fn seat_of_instance(&self, instance_id: Option<&str>) -> Option<usize> {
        instance_id.and_then(|id| {
            self.seats.iter().position(|seat| seat.application.instance_id.as_deref() == Some(id))
        })
    }
}

fn admit_at_once(joined: Joined) -> Admission {
    let (answer, pending) = oneshot::channel();
    let _ = answer.send(Ok(joined));
    Admission::Admitted(pending)
}

//! Membership under the classic group protocol. Nothing here does I/O or reads a clock.

mod group;
mod member;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

pub(crate) use self::group::{Group, Joined};
pub use self::member::Member;
pub(crate) use self::member::{Application, Caller, Protocol};
use crate::ErrorCode::{self, *};
use crate::limits;

type Result<T> = std::result::Result<T, ErrorCode>;
/// An answer that may have to wait for the other members.
pub(crate) type Pending<T> = oneshot::Receiver<Result<T>>;

/// A request that is superseded by the same member's next one is told to start over.
pub(crate) async fn wait<T>(pending: Pending<T>) -> Result<T> {
    pending.await.unwrap_or(Err(RebalanceInProgress))
}

pub(crate) enum Admission {
    /// The applicant is to apply again under this id.
    IdRequired(String),
    Admitted(Pending<Joined>),
}

pub(crate) struct Groups {
    min_session_timeout: Duration,
    groups: BTreeMap<String, Group>,
}

impl Groups {
    pub(crate) fn new<'a>(
        min_session_timeout: Duration,
        known: impl Iterator<Item = &'a str>,
        now: Instant,
    ) -> Self {
        Self { min_session_timeout, groups: known.map(|id| (id.to_owned(), Group::new(now))).collect() }
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Group> {
        self.groups.get(id)
    }

    /// The group that a request from a member is for.
    pub(crate) fn of_member(&mut self, id: &str) -> Result<&mut Group> {
        self.groups.get_mut(id).ok_or(if id.is_empty() { InvalidGroupId } else { UnknownMemberId })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.groups.iter().map(|(id, group)| (id.as_str(), group))
    }

    pub(crate) fn join(&mut self, id: &str, application: Application, now: Instant) -> Result<Admission> {
        if id.is_empty() {
            return Err(InvalidGroupId);
        }
        if !(self.min_session_timeout..=limits::MAX_SESSION_TIMEOUT).contains(&application.session_timeout) {
            return Err(InvalidSessionTimeout);
        }
        if application.protocol_type.is_empty() || application.protocols.is_empty() {
            return Err(InconsistentGroupProtocol);
        }
        let size: usize = application.protocols.iter().map(|protocol| protocol.metadata.len()).sum();
        if application.protocols.len() > limits::MEMBER_PROTOCOLS || size > limits::MEMBER_BYTES {
            return Err(InvalidRequest);
        }
        let group = if application.member_id.is_empty() { self.open(id, now) } else { self.of_member(id) };
        group?.join(application, now)
    }

    /// Whether the caller may commit now. A commit from outside any group makes the group.
    pub(crate) fn admit_commit(&mut self, id: &str, caller: Caller<'_>, now: Instant) -> Result<()> {
        let group = match caller.generation {
            ..0 => self.open(id, now)?,
            _ => self.groups.get_mut(id).ok_or(IllegalGeneration)?,
        };
        group.admit_commit(caller, now)
    }

    pub(crate) fn remove(&mut self, id: &str) {
        self.groups.remove(id);
    }

    /// Acts on the deadlines that have passed, and returns the next.
    pub(crate) fn expire(&mut self, now: Instant) -> Option<Instant> {
        self.groups.values_mut().filter_map(|group| group.expire(now)).min()
    }

    /// Gives every member its time anew, after a spell in which none could reach the broker.
    pub(crate) fn resume(&mut self, now: Instant) {
        self.groups.values_mut().for_each(|group| group.resume(now));
    }

    /// Forgets each group that has no members and no offsets.
    pub(crate) fn forget_idle(&mut self, has_no_offsets: impl Fn(&str) -> bool) {
        self.groups.retain(|id, group| !(group.is_idle() && has_no_offsets(id)));
    }

    fn open(&mut self, id: &str, now: Instant) -> Result<&mut Group> {
        if self.groups.len() >= limits::GROUPS && !self.groups.contains_key(id) {
            return Err(PolicyViolation);
        }
        Ok(self.groups.entry(id.to_owned()).or_insert_with(|| Group::new(now)))
    }
}

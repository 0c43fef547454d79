//! Where librdkafka cannot get back into the group, the worker counts its partitions as lost and opens a new consumer.

use std::time::{Duration, Instant};

use super::rebalances::{Answering, Group};
use super::surveys::Subscribing;
use super::{Action, Session, Surroundings};
use crate::engine::group::ASSUMED_SESSION;
use crate::engine::{Absence, Rebalance};
use crate::model::Error;

/// The time between two tries at an instance id that is in use.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

impl Session {
    /// Whether there is a consumer that is meant to be in the group.
    pub(super) fn can_join(&self) -> bool {
        self.group.reopen_at.is_none() && !self.is_stopping()
    }

    pub(super) fn take_consumer_failure(
        &mut self,
        now: Instant,
        error: Error,
        absence: Option<Absence>,
        outside: &impl Surroundings,
    ) -> Result<(), Error> {
        if self.group.reopen_at.is_some() {
            return Ok(());
        }
        // Another cluster refuses a member that it has never seen, and that would hide the cause.
        self.check_cluster(&outside.cluster_id())?;
        let absence = absence.filter(|_| !self.group.standing.has_waited_in_vain(now)).ok_or(error)?;
        self.abandon_consumer(now, absence);
        Ok(())
    }

    /// Under the consumer protocol, librdkafka keeps its partitions for as long as the coordinator is out of reach,
    /// though the group has long given them to others.
    pub(super) fn check_coordinator(&mut self, now: Instant) {
        if self.commits.is_in_flight() {
            self.group.standing.note_commit_in_flight(now);
        }
        if self.settings.new_protocol && self.group.standing.is_cut_off(now) {
            tracing::warn!(silence = ?ASSUMED_SESSION, "the group's coordinator does not answer commits");
            self.abandon_consumer(now, Absence::SessionExpired);
        }
    }

    /// Takes the next step towards a new consumer, if one is needed. The revocation hook comes first.
    pub(super) fn replace_abandoned_consumer(&mut self, now: Instant) {
        let Some(reopen_at) = self.group.reopen_at else { return };
        let lost = self.partitions.names(&self.partitions.fetched());
        if !lost.is_empty() {
            self.begin_rebalance(now, Rebalance::Lose(lost));
        } else if reopen_at <= now {
            self.actions.push_back(Action::ReplaceConsumer);
            self.group.reopen_at = None;
            self.group.warning = Group::first_warning(now);
            self.surveys.subscribing = Subscribing::Due;
        }
    }

    fn abandon_consumer(&mut self, now: Instant, absence: Absence) {
        if self.group.standing.absence() != Some(absence) {
            tracing::warn!(group = self.settings.group, "{}", absence.explain());
        }
        self.group.standing.note_absence(now, absence);
        if self.commits.is_in_flight() {
            self.take_commit_outcomes(now, &[]);
        }
        self.lose(&self.partitions.fetched());
        if let Answering::Assignment(_) = self.group.answering {
            self.actions.push_back(Action::CancelLookUp);
            self.group.answering = Answering::Nothing;
        }
        self.group.reopen_at = Some(match absence {
            Absence::SessionExpired => now,
            Absence::InstanceIdInUse => now + RETRY_PAUSE,
        });
    }
}

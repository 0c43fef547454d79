//! Where librdkafka cannot get back into the group, the worker counts its partitions as lost and opens a new consumer.

use std::time::{Duration, Instant};

use super::rebalances::{Answering, Group};
use super::surveys::Subscribing;
use super::{Action, ConsumerFacts, Session, Surroundings};
use crate::engine::{Absence, Rebalance};
use crate::model::Error;

/// Under the consumer protocol only the broker knows the session time-out. This is its default.
const ASSUMED_SESSION: Duration = Duration::from_secs(45);
/// Longer than the 60 seconds that a broker allows a session by default. A member that outlasts this is alive.
const INSTANCE_ID_PATIENCE: Duration = Duration::from_secs(75);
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
        self.check_cluster(&outside.consumer().cluster_id())?;
        if let Some((Absence::InstanceIdInUse, since)) = self.group.absence
            && now >= since + INSTANCE_ID_PATIENCE
        {
            return Err(error);
        }
        self.abandon_consumer(now, absence.ok_or(error)?);
        Ok(())
    }

    /// Under the consumer protocol, librdkafka keeps its partitions for as long as the coordinator is out of reach,
    /// though the group has long given them to others.
    pub(super) fn check_coordinator(&mut self, now: Instant) {
        if self.commits.is_in_flight() {
            self.group.unanswered_since.get_or_insert(now);
        }
        let is_cut_off = self.group.unanswered_since.is_some_and(|since| now >= since + ASSUMED_SESSION);
        if self.settings.new_protocol && is_cut_off {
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
            self.group = Group::new(now, self.group.absence);
            self.surveys.subscribing = Subscribing::Due;
        }
    }

    fn abandon_consumer(&mut self, now: Instant, absence: Absence) {
        if self.absence() != Some(absence) {
            tracing::warn!(group = self.settings.group, "{}", absence.explain());
        }
        self.group.note_absence(now, absence);
        self.group.unanswered_since = None;
        if self.commits.is_in_flight() {
            self.take_commit_outcomes(now, &[]);
        }
        self.lose(&self.partitions.fetched());
        if let Answering::EarlierCommit(_) | Answering::Assignment(_) = self.group.answering {
            self.actions.push_back(Action::CancelLookUp);
            self.group.answering = Answering::Nothing;
        }
        self.group.reopen_at = Some(match absence {
            Absence::SessionExpired => now,
            Absence::InstanceIdInUse => now + RETRY_PAUSE,
        });
    }
}

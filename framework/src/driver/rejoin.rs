//! Where librdkafka cannot get back into the group, the worker counts its partitions as lost and opens a new consumer.

use std::time::{Duration, Instant};

use super::Driver;
use super::standing::ASSUMED_SESSION;
use super::survey::Subscribing;
use crate::Error;
use crate::engine::CommitOutcome;
use crate::kafka::{Absence, Consumer, Rebalance};

/// The time between two tries at an instance id that is in use.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

impl Driver {
    /// Whether there is a consumer that is meant to be in the group.
    pub(super) fn can_join(&self) -> bool {
        self.group.reopen_at.is_none() && !self.engine.is_stopping()
    }

    /// See [`Consumer::poll`].
    pub(super) fn poll_consumer(&mut self, now: Instant, force: bool) -> Result<(), Error> {
        if self.group.reopen_at.is_some() {
            return Ok(());
        }
        let Err(error) = self.consumer.poll(force) else { return Ok(()) };
        // Another cluster refuses a member that it has never seen, and that would hide the cause.
        self.check_cluster(&self.consumer.cluster_id())?;
        match self.consumer.passing_absence() {
            Some(absence) if !self.group.standing.has_waited_in_vain(now) => {
                self.abandon_consumer(now, absence);
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// Under the consumer protocol, librdkafka keeps its partitions for as long as the coordinator is out of reach,
    /// though the group has long given them to others.
    pub(super) fn check_coordinator(&mut self, now: Instant) {
        if self.engine.is_committing() {
            self.group.standing.note_commit_in_flight(now);
        }
        if self.config.kafka.asks_for_new_group_protocol() && self.group.standing.is_cut_off(now) {
            tracing::warn!(silence = ?ASSUMED_SESSION, "the group's coordinator does not answer commits");
            self.abandon_consumer(now, Absence::SessionExpired);
        }
    }

    /// Takes the next step towards a new consumer. No rebalance may be waiting for its answer.
    pub(super) fn replace_consumer(&mut self, now: Instant) -> Result<(), Error> {
        let lost = self.sources.names(&self.sources.fed_ids());
        if !lost.is_empty() {
            self.begin_rebalance(now, Rebalance::Lose(lost));
        } else if self.group.reopen_at.take_if(|&mut at| at <= now).is_some() {
            let new = Consumer::open(&self.config, &self.mailbox.bell)?;
            std::mem::replace(&mut self.consumer, new).close(Duration::ZERO);
            self.group.expect_to_join(now);
            self.surveys.subscribing = Subscribing::Due;
        }
        Ok(())
    }

    fn abandon_consumer(&mut self, now: Instant, absence: Absence) {
        if self.group.standing.absence() != Some(absence) {
            tracing::warn!(group = self.config.group, "{}", absence.explain());
        }
        self.group.standing.note_absence(now, absence);
        if self.engine.is_committing() {
            self.engine.handle_committed(now, |_| CommitOutcome::Failed);
        }
        self.engine.handle_lost(&self.sources.fed_ids());
        self.group.cancel_assignment();
        self.group.reopen_at = Some(match absence {
            Absence::SessionExpired => now,
            Absence::InstanceIdInUse => now + RETRY_PAUSE,
        });
    }
}

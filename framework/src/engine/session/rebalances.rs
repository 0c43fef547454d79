//! Answers the group's rebalances. The group waits for each answer, and the rest of the worker goes on meanwhile.

use std::time::{Duration, Instant};

use super::status::log_rebalance;
use super::{Action, ConsumerFacts, Session, Surroundings};
use crate::engine::fetching::Fetching;
use crate::engine::{Absence, PartitionId, Rebalance, Starts};
use crate::model::{Error, TopicPartition};

/// A cooperative rebalance leaves a new member without partitions for a moment. This is longer.
const IDLE_WARNING_AFTER: Duration = Duration::from_secs(5);
/// Longer than a broker waits for the first members of a group.
const JOIN_WARNING_AFTER: Duration = Duration::from_secs(10);
const JOIN_WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Group {
    /// Why the worker is out of its group, and since when.
    pub(super) absence: Option<(Absence, Instant)>,
    /// Since when a commit has been waiting for the coordinator.
    pub(super) unanswered_since: Option<Instant>,
    pub(super) answering: Answering,
    /// While the consumer is of no more use: when to open another.
    pub(super) reopen_at: Option<Instant>,
    /// When to warn that the worker has no partition, and why.
    pub(super) warning: Option<(Instant, Idleness)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) enum Answering {
    #[default]
    Nothing,
    /// The assignment of these waits for a commit that was sent before it.
    EarlierCommit(Vec<TopicPartition>),
    /// The hook runs, and then the look-up of this number.
    Assignment(u64),
    /// These drain.
    Revocation(Vec<PartitionId>),
    /// They are released, and the hook runs.
    Hook(Vec<PartitionId>),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Idleness {
    /// librdkafka keeps some of the causes to itself.
    NeverAnswered,
    GivenNothing,
}

impl Group {
    /// For a consumer that has just been opened.
    pub(super) fn new(now: Instant, absence: Option<(Absence, Instant)>) -> Self {
        Self {
            absence,
            warning: Some((now + JOIN_WARNING_AFTER, Idleness::NeverAnswered)),
            ..Self::default()
        }
    }

    /// The time of an absence runs on for as long as its cause is the same.
    pub(super) fn note_absence(&mut self, now: Instant, absence: Absence) {
        self.absence = self.absence.filter(|&(before, _)| before == absence).or(Some((absence, now)));
    }
}

impl Session {
    pub(super) fn take_rebalance(&mut self, now: Instant, rebalance: Rebalance, outside: &impl Surroundings) {
        // The consumer is about to close, and answers by itself then.
        if !self.can_join() {
            return;
        }
        self.group.unanswered_since = None;
        match rebalance {
            Rebalance::Assign(_) => self.group.absence = None,
            Rebalance::Lose(_) if outside.consumer().member_id().is_empty() => {
                self.group.note_absence(now, Absence::SessionExpired);
            }
            Rebalance::Lose(_) | Rebalance::Revoke(_) => {}
        }
        self.begin_rebalance(now, rebalance);
    }

    pub(super) fn begin_rebalance(&mut self, now: Instant, rebalance: Rebalance) {
        log_rebalance(&rebalance);
        self.counts.rebalances += 1;
        self.surveys.owners.note_rebalance(now);
        self.group.warning = None;
        match &rebalance {
            // librdkafka may send that commit again, still in the name of the group's last generation, which the broker
            // refuses. Once the rebalance is over, librdkafka takes such a refusal for the loss of every partition.
            Rebalance::Assign(names) if self.commits.is_in_flight() => {
                self.group.answering = Answering::EarlierCommit(names.clone());
            }
            Rebalance::Assign(names) => self.look_up(names.clone()),
            Rebalance::Revoke(names) | Rebalance::Lose(names) => {
                let ids: Vec<_> = names.iter().map(|name| self.meet(name)).collect();
                match rebalance {
                    Rebalance::Lose(_) => self.lose(&ids),
                    _ => self.drain(now, &ids),
                }
                self.group.answering = Answering::Revocation(ids);
            }
        }
    }

    pub(super) fn is_taking_partitions(&self) -> bool {
        matches!(self.group.answering, Answering::EarlierCommit(_) | Answering::Assignment(_))
    }

    fn look_up(&mut self, names: Vec<TopicPartition>) {
        self.group.answering = Answering::Assignment(self.counts.rebalances);
        self.actions.push_back(Action::LookUp(self.counts.rebalances, names));
    }

    /// A worker that is stopping leaves the answer to the consumer's close.
    pub(super) fn assign(
        &mut self,
        now: Instant,
        lookup: u64,
        starts: Starts,
        outside: &impl Surroundings,
    ) -> Result<(), Error> {
        if self.group.answering != Answering::Assignment(lookup) || self.is_stopping() {
            return Ok(());
        }
        // The two clients have connections of their own, and may reach another cluster at different times.
        self.check_cluster(&starts.cluster_id)?;
        self.check_cluster(&outside.consumer().cluster_id())?;
        // All that can fail comes first, so that no assignment is left half done.
        let mut found = Vec::new();
        for (name, commit) in starts.commits {
            let log = starts.logs.get(name.topic()).copied().unwrap_or_default();
            let remembered = if commit.is_none() { outside.remembered_commit(&name, log)? } else { None };
            found.push((name, commit, remembered, log));
        }
        let mut readers = Vec::new();
        for (name, commit, remembered, log) in found {
            let id = self.meet(&name);
            let start = self.take_over(id, commit, remembered, log);
            self.partitions[id].fetching = Some(Fetching::new(now));
            readers.push((id, name, start));
        }
        self.fetcher.note_assignment(now);
        self.actions.push_back(Action::Assign(readers));
        self.group.answering = Answering::Nothing;
        if self.partitions.assigned == 0 {
            self.group.warning = Some((now + IDLE_WARNING_AFTER, Idleness::GivenNothing));
        }
        Ok(())
    }

    pub(super) fn continue_rebalance(&mut self, now: Instant) {
        // The worker's end runs the hook for all that it had. A hook begun now could be cut short by that end.
        if self.is_stopping() {
            return;
        }
        if self.group.answering == Answering::Nothing {
            self.replace_abandoned_consumer(now);
        }
        if let Answering::EarlierCommit(names) = &self.group.answering
            && !self.commits.is_in_flight()
        {
            self.look_up(names.clone());
        }
        if let Answering::Revocation(ids) = &self.group.answering
            && ids.iter().all(|&id| !self.partitions[id].is_assigned())
        {
            self.actions.push_back(Action::RunRevokedHook(self.partitions.names(ids)));
            self.group.answering = Answering::Hook(ids.clone());
        }
    }

    pub(super) fn unassign(&mut self) {
        let Answering::Hook(ids) = &self.group.answering else {
            unreachable!("only a revocation runs the hook")
        };
        for &id in ids {
            self.partitions[id].fetching = None;
        }
        if self.group.reopen_at.is_none() {
            self.actions.push_back(Action::Unassign(ids.clone(), self.partitions.names(ids)));
        }
        self.group.answering = Answering::Nothing;
    }

    pub(super) fn owed_a_hook(&self) -> Vec<TopicPartition> {
        let mut ids = self.partitions.fetched();
        if let Answering::Hook(running) = &self.group.answering {
            ids.retain(|id| !running.contains(id));
        }
        self.partitions.names(&ids)
    }

    pub(super) fn warn_if_idle(&mut self, now: Instant, outside: &impl Surroundings) {
        let Some((_, idleness)) = self.group.warning.filter(|&(at, _)| at <= now) else { return };
        let (group, new_protocol) = (&self.settings.group, self.settings.new_protocol);
        let has_no_topic = self.surveys.has_no_topic();
        self.group.warning = match idleness {
            Idleness::GivenNothing => {
                tracing::warn!(
                    group,
                    "this worker has no partition: the group has more members than its topics have partitions; add \
                     partitions, or run fewer workers"
                );
                None
            }
            // Under this protocol, librdkafka does not report an empty first assignment.
            Idleness::NeverAnswered if new_protocol && (has_no_topic || outside.consumer().is_member()) => {
                self.counts.rebalances += 1;
                self.group.absence = None;
                (!has_no_topic).then_some((now + IDLE_WARNING_AFTER, Idleness::GivenNothing))
            }
            Idleness::NeverAnswered => {
                let cause = match self.absence() {
                    Some(absence) => absence.explain(),
                    None if has_no_topic => "no topic matches the patterns",
                    None if new_protocol => {
                        "group.protocol = \"consumer\" needs Apache Kafka 4.0 or later, so remove it for any other broker"
                    }
                    None => "the group may be waiting for a member that died",
                };
                tracing::warn!(group, "this worker has not joined its group yet; {cause}");
                Some((now + JOIN_WARNING_INTERVAL, Idleness::NeverAnswered))
            }
        };
    }
}

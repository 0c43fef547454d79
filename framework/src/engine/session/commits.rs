//! Progress goes to the group, one commit at a time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::{Action, ConsumerFacts, Session, Surroundings};
use crate::engine::commit_limits::CommitLimits;
use crate::engine::partitions::Phase;
use crate::engine::{Committed, LaneId, PartitionId, Settings, StoreRequest};
use crate::model::{ClusterId, Commit, CommitOutcome, Error, ErrorKind, TopicPartition};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(25);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(800);
/// Kafka can let the commit of an idle partition expire, after a minute at the least. So every partition is
/// committed again this often, and the store notes where it stands.
const REFRESH_INTERVAL: Duration = Duration::from_secs(20);
/// Commits that have been unanswered or throttled for this long count as failing.
const OVERDUE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Commits {
    pub(super) cluster: Option<ClusterId>,
    in_flight: Option<Vec<Sent>>,
    last_sent: Instant,
    /// When the last accepted commit was sent.
    last_confirmed: Option<Instant>,
    /// When the first commit was sent that no accepted one has followed.
    unaccepted_since: Option<Instant>,
    overdue: bool,
    /// Records finished since the last commit was sent.
    finished: u64,
    /// Whether any partition is uncommitted or stale.
    pending: bool,
    /// Whether somebody waits for the next commit.
    urgent: bool,
    /// After a failure: when to try again, and how long that was put off.
    retry: Option<(Instant, Duration)>,
    next_refresh: Instant,
    limits: CommitLimits,
}

#[derive(Debug)]
struct Sent {
    partition: PartitionId,
    commit: Commit,
    /// False if it only repeats what the group has.
    is_progress: bool,
    awaited_by: Vec<LaneId>,
}

impl Commits {
    pub(super) fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            cluster: ClusterId::of(&settings.cluster_id),
            in_flight: None,
            last_sent: now,
            last_confirmed: None,
            unaccepted_since: None,
            overdue: false,
            finished: 0,
            pending: false,
            urgent: false,
            retry: None,
            next_refresh: now + REFRESH_INTERVAL,
            limits: CommitLimits::default(),
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.retry.is_some() || self.overdue
    }

    pub(super) fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    fn in_flight_for(&self, id: PartitionId) -> Option<&Sent> {
        self.in_flight.iter().flatten().find(|sent| sent.partition == id)
    }
}

impl Session {
    pub(super) fn take_commit_answer(
        &mut self,
        now: Instant,
        answer: &Committed,
        outside: &impl Surroundings,
    ) -> Result<(), Error> {
        // The commit of an abandoned consumer has been counted as failed already.
        if self.group.reopen_at.is_some() {
            return Ok(());
        }
        self.take_commit_outcomes(now, &answer.outcomes);
        if !matches!(answer.error.as_ref().map(Error::kind), Some(ErrorKind::Unreachable | ErrorKind::Denied))
        {
            self.group.unanswered_since = None;
        }
        let Some(error) = &answer.error else { return Ok(()) };
        if answer.hopeless {
            return Err(error.clone());
        } else if answer.rebalancing {
            tracing::debug!(%error, "a commit met a rebalance");
        } else if let Some(skipped) = self.logs.commit_failures.admit(now) {
            tracing::warn!(%error, skipped, "a commit failed, and will be retried");
        }
        // Before the commit is tried again.
        self.check_cluster(&outside.consumer().cluster_id())
    }

    /// Ends the commit in flight. A partition that has no outcome has failed.
    pub(super) fn take_commit_outcomes(
        &mut self,
        now: Instant,
        outcomes: &[(TopicPartition, CommitOutcome)],
    ) {
        let sent = self.commits.in_flight.take().expect("a commit is in flight");
        let by_name: HashMap<_, _> = outcomes.iter().map(|(name, outcome)| (name, *outcome)).collect();
        let outcome_of = |sent: &Sent| by_name.get(self.partitions.name(sent.partition)).copied();
        let outcomes: Vec<_> =
            sent.iter().map(|sent| outcome_of(sent).unwrap_or(CommitOutcome::Failed)).collect();
        // librdkafka gives one partition's refusal to all, so the longest metadata takes the blame.
        let longest = sent.iter().map(|sent| sent.commit.metadata.len()).max().unwrap_or(0);
        for (sent, &outcome) in sent.into_iter().zip(&outcomes) {
            self.take_outcome(sent, outcome);
        }
        if outcomes.contains(&CommitOutcome::Accepted) && self.settings.lease.is_some() {
            self.commits.last_confirmed = Some(self.commits.last_sent);
            self.ask_store(StoreRequest::Confirmed(self.commits.last_sent));
        }
        if outcomes.iter().all(|&outcome| outcome == CommitOutcome::Accepted) {
            // A survey may be waiting for the one node that is down.
            self.looks.unanswered_since = self.looks.unanswered_since.and(Some(now));
            self.commits.limits.note_accepted();
            self.commits.unaccepted_since = None;
            self.commits.retry = None;
            self.counts.commits += 1;
            return;
        }
        self.counts.commits_failed += 1;
        if outcomes.contains(&CommitOutcome::MetadataRefused) && longest > 0 {
            self.commits.limits.note_too_long(now, longest);
            tracing::warn!(
                limit = self.commits.limits.metadata(now),
                "the broker refuses a completion map this long, so it is cut to the limit, and a restart may repeat \
                 more records; raise the broker's offset.metadata.max.bytes to 4096"
            );
            self.commit_soon();
        } else if outcomes.contains(&CommitOutcome::Throttled) {
            if self.commits.limits.gap.is_zero() {
                tracing::warn!(
                    "the broker throttles commits, so they are sent less often; raise commit.every to stay below its limit"
                );
            }
            self.commits.limits.note_throttled();
            self.commit_soon();
        } else {
            let delay =
                self.commits.retry.map_or(FIRST_RETRY_DELAY, |(_, delay)| (delay * 2).min(MAX_RETRY_DELAY));
            self.commits.retry = Some((now + delay, delay));
        }
    }

    /// Commits as soon as possible. With a lease, that also confirms the worker's membership.
    pub(super) fn commit_soon(&mut self) {
        self.commits.urgent = true;
    }

    /// Keeps the lane's entries from starting until the group has what has finished so far.
    pub(super) fn await_commit(&mut self, id: PartitionId, lane: LaneId) {
        self.lanes.begin_write(lane, true);
        self.partitions[id].awaiting_commit.push(lane);
        self.note_progress(id);
        self.commit_soon();
    }

    pub(super) fn end_waits_for_commit(&mut self, lanes: Vec<LaneId>) {
        for lane in lanes {
            self.lanes.end_write(lane, true);
            self.advance(lane);
        }
    }

    /// Commits a partition again, though it has made no progress.
    pub(super) fn refresh_commit(&mut self, id: PartitionId) {
        self.partitions[id].stale = true;
        self.commits.pending = true;
    }

    pub(super) fn note_finished(&mut self, id: PartitionId) {
        self.commits.finished += 1;
        self.note_progress(id);
    }

    pub(super) fn note_progress(&mut self, id: PartitionId) {
        self.partitions[id].uncommitted = true;
        self.commits.pending = true;
    }

    /// Whether records would repeat if the partition were given up now.
    pub(super) fn has_unconfirmed_progress(&self, id: PartitionId) -> bool {
        self.partitions[id].uncommitted || self.commits.in_flight_for(id).is_some_and(|sent| sent.is_progress)
    }

    pub(super) fn is_committed(&self, id: PartitionId) -> bool {
        !self.partitions[id].needs_commit() && self.commits.in_flight_for(id).is_none()
    }

    /// Has the store note the partition's last accepted commit, unless it has that one.
    pub(super) fn remember_commit(&mut self, id: PartitionId) {
        let partition = &mut self.partitions[id];
        if let Some(commit) = partition.accepted.clone()
            && partition.accepted != partition.remembered
        {
            partition.remembered = Some(commit.clone());
            let log = partition.tracker.log();
            self.ask_store(StoreRequest::Remember(self.partitions.name(id).clone(), log, commit));
        }
    }

    pub(super) fn has_lease(&self, now: Instant) -> bool {
        self.settings
            .lease
            .is_none_or(|lease| self.commits.last_confirmed.is_some_and(|sent| now < sent + lease))
    }

    /// When [`poll_commits`](Self::poll_commits) has something to do next.
    pub(super) fn commit_deadline(&self) -> Option<Instant> {
        let refresh = (self.partitions.assigned > 0).then_some(self.commits.next_refresh);
        let waiting_since = self.commits.unaccepted_since.filter(|_| !self.commits.overdue);
        let overdue = waiting_since.map(|since| since + OVERDUE_AFTER);
        [self.next_commit(), refresh, overdue].into_iter().flatten().min()
    }

    pub(super) fn poll_commits(&mut self, now: Instant) {
        if now >= self.commits.next_refresh {
            self.commits.next_refresh = now + REFRESH_INTERVAL;
            self.refresh_commits();
        }
        if self.next_commit().is_some_and(|due| due <= now) {
            self.send_commit(now);
        }
        self.commits.overdue =
            self.commits.unaccepted_since.is_some_and(|since| now >= since + OVERDUE_AFTER);
    }

    fn refresh_commits(&mut self) {
        for id in self.partitions.ids() {
            if self.partitions[id].is_staying() {
                self.refresh_commit(id);
                self.remember_commit(id);
                // Otherwise a long `commit.interval` would put it off.
                self.commits.urgent |= !self.partitions[id].uncommitted;
            }
        }
    }

    fn next_commit(&self) -> Option<Instant> {
        let Commits { in_flight: None, last_sent, finished, pending, urgent, retry, .. } = self.commits
        else {
            return None;
        };
        let renewal =
            self.settings.lease.filter(|_| self.partitions.assigned > 0).map(|lease| last_sent + lease / 4);
        let wanted = if !pending && renewal.is_none() {
            None
        } else if let Some((at, _)) = retry {
            Some(at)
        } else if urgent || finished >= self.settings.commit_every {
            Some(last_sent)
        } else {
            pending.then_some(last_sent + self.settings.commit_interval).into_iter().chain(renewal).min()
        };
        wanted.map(|at| at.max(last_sent + self.commits.limits.gap))
    }

    fn send_commit(&mut self, now: Instant) {
        let metadata_limit = self.commits.limits.metadata(now);
        let mut sent = Vec::new();
        let has_news = self.partitions.ids().any(|id| self.partitions[id].needs_commit());
        let mut must_renew = self.settings.lease.is_some() && !has_news;
        for id in self.partitions.ids() {
            let partition = &mut self.partitions[id];
            let renews = must_renew && !matches!(partition.phase, Phase::Closing { .. } | Phase::Gone);
            if (partition.needs_commit() || renews)
                && let Some(commit) = partition.tracker.commit(self.commits.cluster, metadata_limit)
            {
                must_renew = false;
                let awaited_by = std::mem::take(&mut partition.awaiting_commit);
                sent.push(Sent { partition: id, commit, is_progress: partition.uncommitted, awaited_by });
            }
            partition.uncommitted = false;
            partition.stale = false;
        }
        self.commits.last_sent = now;
        self.commits.finished = 0;
        self.commits.pending = false;
        self.commits.urgent = false;
        if sent.is_empty() {
            self.commits.retry = None;
            self.commits.unaccepted_since = None;
        } else {
            let named = |sent: &Sent| (self.partitions.name(sent.partition).clone(), sent.commit.clone());
            self.actions.push_back(Action::Commit(sent.iter().map(named).collect()));
            self.commits.in_flight = Some(sent);
            self.commits.unaccepted_since.get_or_insert(now);
        }
    }

    fn take_outcome(&mut self, sent: Sent, outcome: CommitOutcome) {
        let id = sent.partition;
        if outcome == CommitOutcome::Accepted || !self.partitions[id].is_assigned() {
            self.end_waits_for_commit(sent.awaited_by);
        } else {
            self.partitions[id].awaiting_commit.extend(sent.awaited_by);
        }
        let partition = &mut self.partitions[id];
        // An assignment waits for the commit in flight, so a partition that is assigned has not been away meanwhile.
        if !partition.is_assigned() {
            // The next commit then finds nothing to send, which ends the alarm about this one.
            self.commits.pending = true;
        } else if outcome == CommitOutcome::Accepted {
            partition.accepted = Some(sent.commit);
            if partition.remembered.is_none() {
                self.remember_commit(id);
            }
        } else if sent.is_progress {
            self.note_progress(id);
        } else {
            self.refresh_commit(id);
        }
    }
}

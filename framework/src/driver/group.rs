//! The worker's life in its group: rebalances, and the answers to commits.
//!
//! A rebalance is answered only when the worker is ready, and the loop keeps turning meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::{AbortHandle, JoinSet};

use super::sources::Feed;
use super::standing::Standing;
use super::survey::Survey;
use super::{Driver, Mailbox, Message};
use crate::admin::Admin;
use crate::dead_letters::keeper::{Departure, StoreRequest};
use crate::engine::{Commit, CommitOutcome, LogId, PartitionId, Phase};
use crate::kafka::{Absence, Commits, Rebalance};
use crate::runtime::{Throttle, blocking};
use crate::{Error, ErrorKind, TopicPartition};

const LOOKUP_PAUSE: Duration = Duration::from_millis(200);
/// A cooperative rebalance leaves a new member without partitions for a moment. This is longer.
const IDLE_WARNING_AFTER: Duration = Duration::from_secs(5);
/// Longer than a broker waits for the first members of a group.
const JOIN_WARNING_AFTER: Duration = Duration::from_secs(10);
const JOIN_WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) type Hook = Arc<dyn Fn(Vec<TopicPartition>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The user's hooks for rebalances.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) assigned: Option<Hook>,
    pub(crate) revoked: Option<Hook>,
}

#[derive(Debug)]
pub(crate) enum GroupEvent {
    /// The look-up of this number has ended.
    Resolved(u64, Assignment),
    /// The revocation hook has ended.
    Parted,
    Surveyed(Result<Survey, Error>),
}

/// Where each newly assigned partition starts.
#[derive(Debug, Default)]
pub(crate) struct Assignment {
    commits: Vec<(TopicPartition, Option<Commit>)>,
    logs: HashMap<String, LogId>,
    cluster_id: String,
}

pub(super) struct Group {
    pub(super) admin: Admin,
    pub(super) standing: Standing,
    /// While the consumer is of no more use: when to open another.
    pub(super) reopen_at: Option<Instant>,
    hooks: Hooks,
    mailbox: Mailbox,
    runtime: tokio::runtime::Handle,
    tasks: JoinSet<()>,
    answering: Answering,
    /// Goes up when an assignment is cancelled, so that a late answer to its look-up can be told apart.
    lookups: u64,
    /// librdkafka starts new partitions only once the commit in flight is answered. A pause at that very moment
    /// would cancel the start.
    pub(super) starts_are_deferred: bool,
    /// When to warn that the worker has been given no partition.
    idle_warning: Option<Instant>,
    /// When to warn that the group has never answered. librdkafka keeps some of the causes to itself.
    join_warning: Option<Instant>,
}

#[derive(Debug)]
enum Answering {
    Nothing,
    /// The hook runs, and then the look-up.
    Assignment(AbortHandle),
    /// The engine drains these.
    Revocation(Vec<PartitionId>),
    /// They are released, and the hook runs.
    Parting(Vec<PartitionId>),
}

impl Group {
    pub(super) fn new(admin: Admin, hooks: Hooks, mailbox: Mailbox) -> Self {
        Self {
            admin,
            standing: Standing::default(),
            reopen_at: None,
            hooks,
            mailbox,
            runtime: tokio::runtime::Handle::current(),
            tasks: JoinSet::new(),
            answering: Answering::Nothing,
            starts_are_deferred: false,
            lookups: 0,
            idle_warning: None,
            join_warning: Some(Instant::now() + JOIN_WARNING_AFTER),
        }
    }

    /// For a new consumer.
    pub(super) fn expect_to_join(&mut self, now: Instant) {
        self.starts_are_deferred = false;
        self.idle_warning = None;
        self.join_warning = Some(now + JOIN_WARNING_AFTER);
    }

    /// Forgets an assignment that has not been answered yet.
    pub(super) fn cancel_assignment(&mut self) {
        if let Answering::Assignment(lookup) = &self.answering {
            lookup.abort();
            self.lookups += 1;
            self.answering = Answering::Nothing;
        }
    }

    pub(super) fn spawn(
        &mut self,
        task: impl Future<Output = Result<GroupEvent, Error>> + Send + 'static,
    ) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        let mailbox = self.mailbox.clone();
        let task = async move {
            if let Some(event) = mailbox.clone().supervise("a rebalance hook", task).await {
                mailbox.send(Message::Group(event));
            }
        };
        self.tasks.spawn_on(task, &self.runtime)
    }
}

impl Driver {
    pub(super) fn serve_group(&mut self, now: Instant) {
        self.poll_consumer(now, false).unwrap_or_else(|error| self.fail(now, error));
        self.take_commits_answer(now).unwrap_or_else(|error| self.fail(now, error));
        self.take_rebalance(now).unwrap_or_else(|error| self.fail(now, error));
        if let Answering::Revocation(ids) = &self.group.answering
            && ids.iter().all(|&id| self.engine.phase(id) == Phase::Gone)
        {
            let (ids, names) = (ids.clone(), self.sources.names(ids));
            let hook = self.run_hook(self.group.hooks.revoked.clone(), names);
            self.group.answering = Answering::Parting(ids);
            self.group.spawn(hook.map(|()| Ok(GroupEvent::Parted)));
        }
    }

    pub(super) fn take_group_event(&mut self, now: Instant, event: GroupEvent) {
        let result = match event {
            GroupEvent::Resolved(number, _) if number != self.group.lookups || self.engine.is_stopping() => {
                Ok(())
            }
            GroupEvent::Resolved(_, assignment) => self.assign(now, assignment),
            GroupEvent::Parted => self.unassign(),
            GroupEvent::Surveyed(survey) => self.take_survey(now, survey),
        };
        if let Err(error) = result {
            self.fail(now, error);
        }
    }

    pub(super) fn watch_group(&mut self, now: Instant) -> Result<(), Error> {
        if self.config.dead_letters.drain_only {
            return Ok(());
        }
        if self.group.idle_warning.take_if(|&mut at| at <= now).is_some() {
            tracing::warn!(
                group = self.config.group,
                "this worker has no partition: the group has more members than its topics have partitions; add \
                 partitions, or run fewer workers"
            );
        }
        if self.group.join_warning.take_if(|&mut at| at <= now).is_some() {
            self.explain_silence(now);
        }
        self.check_cluster(&self.consumer.cluster_id())?;
        self.check_coordinator(now);
        self.survey_if_due(now);
        self.subscribe_if_due()
    }

    pub(super) fn note_released(&mut self, id: PartitionId) {
        let parting = match self.blocked {
            Some(blocked) if blocked == id => Departure::Failed,
            _ if self.engine.is_stopping() => Departure::Stopped,
            _ => Departure::Moved,
        };
        self.store.send(StoreRequest::Release(self.sources[id].name.clone(), parting));
        self.mailbox.bell.ring();
    }

    /// The partitions for which the revocation hook is still owed when the worker stops.
    pub(super) fn unparted(&self) -> Vec<TopicPartition> {
        let parting = |id| matches!(&self.group.answering, Answering::Parting(ids) if ids.contains(&id));
        self.sources
            .feeds()
            .filter(|&(id, _)| !parting(id))
            .map(|(id, _)| self.sources[id].name.clone())
            .collect()
    }

    fn take_commits_answer(&mut self, now: Instant) -> Result<(), Error> {
        // The commit of an abandoned consumer has been counted as failed already.
        let Some(committed) = self.consumer.poll_commit().filter(|_| self.group.reopen_at.is_none()) else {
            return Ok(());
        };
        if std::mem::take(&mut self.group.starts_are_deferred) {
            self.consumer.await_main_thread();
        }
        let outcomes: HashMap<_, _> =
            committed.outcomes.iter().map(|(name, outcome)| (self.sources.id(name), *outcome)).collect();
        self.engine.handle_committed(now, |id| outcomes.get(&id).copied().unwrap_or(CommitOutcome::Failed));
        let kind = committed.error.as_ref().map(Error::kind);
        if !matches!(kind, Some(ErrorKind::Unreachable | ErrorKind::Denied)) {
            self.group.standing.note_coordinators_answer();
        }
        match committed.error {
            Some(error) if committed.forbidden => Err(error),
            Some(error) => {
                self.reporter.note_commit_failure(&error, committed.rebalancing);
                // Before the commit is tried again.
                self.check_cluster(&self.consumer.cluster_id())
            }
            None => Ok(()),
        }
    }

    fn take_rebalance(&mut self, now: Instant) -> Result<(), Error> {
        // A worker that is stopping leaves the answer to the consumer's close.
        if !matches!(self.group.answering, Answering::Nothing) || self.engine.is_stopping() {
            return Ok(());
        }
        if self.group.reopen_at.is_some() {
            return self.replace_consumer(now);
        }
        let Some(rebalance) = self.consumer.rebalance() else { return Ok(()) };
        match rebalance {
            Rebalance::Assign(_) => self.group.standing.note_joined(),
            Rebalance::Lose(_) if self.consumer.member_id().is_empty() => {
                self.group.standing.note_absence(now, Absence::SessionExpired);
            }
            Rebalance::Lose(_) | Rebalance::Revoke(_) => self.group.standing.note_coordinators_answer(),
        }
        self.begin_rebalance(now, rebalance);
        Ok(())
    }

    /// No rebalance has come since the consumer was opened.
    fn explain_silence(&mut self, now: Instant) {
        let is_new_protocol = self.config.kafka.asks_for_new_group_protocol();
        let has_no_topic = self.surveys.has_no_topic();
        if is_new_protocol && (has_no_topic || self.consumer.is_member()) {
            // Under this protocol, librdkafka does not report an empty first assignment.
            self.reporter.note_rebalance(&Rebalance::Assign(Vec::new()));
            self.group.standing.note_joined();
            self.group.idle_warning = (!has_no_topic).then_some(now + IDLE_WARNING_AFTER);
            return;
        }
        self.group.join_warning = Some(now + JOIN_WARNING_INTERVAL);
        let cause = match self.group.standing.absence() {
            Some(absence) => absence.explain(),
            None if has_no_topic => "no topic matches the patterns",
            None if is_new_protocol => {
                "group.protocol = \"consumer\" needs Apache Kafka 4.0 or later, so remove it for any other broker"
            }
            None => "the group may be waiting for a member that died",
        };
        tracing::warn!(group = self.config.group, "this worker has not joined its group yet; {cause}");
    }

    pub(super) fn begin_rebalance(&mut self, now: Instant, rebalance: Rebalance) {
        self.reporter.note_rebalance(&rebalance);
        self.surveys.owners.note_rebalance(now);
        self.group.idle_warning = None;
        self.group.join_warning = None;
        match &rebalance {
            Rebalance::Assign(names) => {
                let lookup = resolve(self.consumer.commits(), self.group.admin.clone(), names.clone());
                let hook = self.run_hook(self.group.hooks.assigned.clone(), names.clone());
                let number = self.group.lookups;
                let task = self.group.spawn(async move {
                    hook.await;
                    Ok(GroupEvent::Resolved(number, lookup.await?))
                });
                self.group.answering = Answering::Assignment(task);
            }
            Rebalance::Revoke(names) | Rebalance::Lose(names) => {
                let ids: Vec<_> = names.iter().map(|name| self.sources.id(name)).collect();
                match rebalance {
                    Rebalance::Lose(_) => self.engine.handle_lost(&ids),
                    _ => self.engine.handle_revoked(now, &ids),
                }
                self.group.answering = Answering::Revocation(ids);
            }
        }
    }

    fn run_hook(&self, hook: Option<Hook>, names: Vec<TopicPartition>) -> impl Future<Output = ()> + use<> {
        run_hook(hook, names, self.config.handler_timeout)
    }

    fn assign(&mut self, now: Instant, assignment: Assignment) -> Result<(), Error> {
        let Assignment { commits, logs, cluster_id } = assignment;
        // The two clients have connections of their own, and may reach another cluster at different times.
        self.check_cluster(&cluster_id)?;
        self.check_cluster(&self.consumer.cluster_id())?;
        self.group.answering = Answering::Nothing;
        self.group.starts_are_deferred = self.engine.is_committing();
        let mut starts = Vec::new();
        for (name, commit) in commits {
            let id = self.sources.id(&name);
            let start = self.open(id, commit, logs.get(name.topic()).copied().unwrap_or_default());
            starts.push((name, start));
        }
        for (reader, (name, start)) in self.consumer.assign(&starts)?.into_iter().zip(starts) {
            let id = self.sources.id(&name);
            self.sources[id].feed = Some(Feed::new(reader, start, now));
        }
        self.group.idle_warning = self.sources.feeds().next().is_none().then_some(now + IDLE_WARNING_AFTER);
        Ok(())
    }

    fn unassign(&mut self) -> Result<(), Error> {
        let Answering::Parting(ids) = std::mem::replace(&mut self.group.answering, Answering::Nothing) else {
            unreachable!("only a parting runs the hook")
        };
        let was_paused =
            |id: &&PartitionId| self.sources[**id].feed.take().is_some_and(|feed| feed.turn.is_paused());
        let paused: Vec<_> = ids.iter().filter(was_paused).copied().collect();
        if self.group.reopen_at.is_some() {
            return Ok(());
        }
        self.consumer.set_paused(&self.sources.names(&paused), false);
        self.consumer.unassign(&self.sources.names(&ids))
    }
}

/// A hook gets as long as a call. The rebalance then goes on without it.
pub(crate) async fn run_hook(hook: Option<Hook>, names: Vec<TopicPartition>, timeout: Duration) {
    let Some(hook) = hook.filter(|_| !names.is_empty()) else { return };
    if tokio::time::timeout(timeout, hook(names)).await.is_err() {
        tracing::warn!(?timeout, "a rebalance hook took too long, and was cancelled");
    }
}

/// Reads the partitions' commits, then their topics' ids, and then the cluster's. Kafka may be away for any time.
async fn resolve(commits: Commits, admin: Admin, names: Vec<TopicPartition>) -> Result<Assignment, Error> {
    let mut warnings = Throttle::new(1);
    while !names.is_empty() {
        let (commits, partitions) = (commits.clone(), names.clone());
        let lookup = async {
            let commits = blocking("pawl-commits", move || commits.fetch(&partitions)).await?;
            let logs = look_up_logs(&admin, &names).await?;
            Ok::<_, Error>(Assignment { commits, logs, cluster_id: admin.last_cluster_id() })
        };
        match lookup.await {
            Err(error) if error.kind() != ErrorKind::Denied => {
                warnings.admit().inspect(
                    |_| tracing::warn!(%error, "new partitions wait until their commits can be read"),
                );
            }
            result => return result,
        }
        tokio::time::sleep(LOOKUP_PAUSE).await;
    }
    Ok(Assignment::default())
}

/// A topic that does not exist is left out.
async fn look_up_logs(admin: &Admin, partitions: &[TopicPartition]) -> Result<HashMap<String, LogId>, Error> {
    let names: BTreeSet<_> = partitions.iter().map(|partition| partition.topic().to_owned()).collect();
    let topics = admin.existing_topics(&Vec::from_iter(names)).await?;
    Ok(topics.iter().map(|topic| (topic.name.clone(), topic.log())).collect())
}

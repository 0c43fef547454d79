//! The worker's life in its group: rebalances, commits' answers, and topics that are re-created.
//!
//! A rebalance is answered only when the worker is ready, and the loop keeps turning meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use super::sources::Feed;
use super::{Driver, Mailbox, Message};
use crate::admin::Admin;
use crate::dead_letters::keeper::{Parting, Request};
use crate::engine::{Commit, CommitOutcome, LogId, PartitionId, Phase};
use crate::kafka::{Commits, Rebalance};
use crate::runtime::{Throttle, blocking};
use crate::{Error, ErrorKind, TopicPartition};

/// How often the worker asks whether its topics are still the same ones. librdkafka does not tell.
const LOG_CHECK_INTERVAL: Duration = Duration::from_secs(3);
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
    /// Where each newly assigned partition starts.
    Resolved(Vec<(TopicPartition, Option<Commit>)>, Logs),
    /// The revocation hook has ended.
    Parted,
    /// The topics' ids as of some time after `asked`.
    Logs { asked: Instant, logs: Logs },
}

type Logs = HashMap<String, LogId>;

pub(super) struct Group {
    admin: Admin,
    hooks: Hooks,
    mailbox: Mailbox,
    runtime: tokio::runtime::Handle,
    tasks: JoinSet<()>,
    answering: Answering,
    /// librdkafka starts new partitions only once the commit in flight is answered. A pause at that very moment
    /// would cancel the start.
    pub(super) starts_are_deferred: bool,
    /// `None` while a check is under way.
    next_log_check: Option<Instant>,
    /// When to warn that the worker has been given no partition.
    idle_warning: Option<Instant>,
    /// When to warn that the group has never answered. librdkafka keeps some of the causes to itself.
    join_warning: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
enum Answering {
    Nothing,
    Assignment,
    /// The engine drains these.
    Revocation(Vec<PartitionId>),
    /// They are released, and the hook runs.
    Parting(Vec<PartitionId>),
}

impl Group {
    pub(super) fn new(admin: Admin, hooks: Hooks, mailbox: Mailbox) -> Self {
        Self {
            admin,
            hooks,
            mailbox,
            runtime: tokio::runtime::Handle::current(),
            tasks: JoinSet::new(),
            answering: Answering::Nothing,
            starts_are_deferred: false,
            next_log_check: Some(Instant::now() + LOG_CHECK_INTERVAL),
            idle_warning: None,
            join_warning: Some(Instant::now() + JOIN_WARNING_AFTER),
        }
    }

    fn spawn(&mut self, task: impl Future<Output = Result<GroupEvent, Error>> + Send + 'static) {
        while self.tasks.try_join_next().is_some() {}
        let mailbox = self.mailbox.clone();
        let task = async move {
            if let Some(event) = mailbox.clone().supervise("a rebalance hook", task).await {
                mailbox.send(Message::Group(event));
            }
        };
        self.tasks.spawn_on(task, &self.runtime);
    }
}

impl Driver {
    pub(super) fn serve_group(&mut self, now: Instant) {
        if let Err(error) = self.consumer.poll(false) {
            self.fail(now, error);
        }
        if let Some(committed) = self.consumer.poll_commit() {
            if std::mem::take(&mut self.group.starts_are_deferred) {
                self.consumer.await_main_thread();
            }
            let outcomes: HashMap<_, _> =
                committed.outcomes.iter().map(|(name, outcome)| (self.sources.id(name), *outcome)).collect();
            self.engine
                .handle_committed(now, |id| outcomes.get(&id).copied().unwrap_or(CommitOutcome::Failed));
            match committed.error {
                Some(error) if committed.forbidden => self.fail(now, error),
                Some(error) => self.reporter.note_commit_failure(&error, committed.rebalancing),
                None => {}
            }
        }
        // A worker that is stopping leaves the answer to the consumer's close.
        if self.group.answering == Answering::Nothing
            && !self.engine.is_stopping()
            && let Some(rebalance) = self.consumer.rebalance()
        {
            self.begin_rebalance(now, rebalance);
        }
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
            GroupEvent::Resolved(..) if self.engine.is_stopping() => Ok(()),
            GroupEvent::Resolved(commits, logs) => self.assign(now, commits, &logs),
            GroupEvent::Parted => self.unassign(),
            GroupEvent::Logs { asked, logs } => {
                self.restart_recreated(now, asked, &logs);
                Ok(())
            }
        };
        if let Err(error) = result {
            self.fail(now, error);
        }
    }

    pub(super) fn watch_group(&mut self, now: Instant) {
        if self.group.idle_warning.take_if(|&mut at| at <= now).is_some() {
            tracing::warn!(
                group = self.config.group,
                "this worker has no partition: the group has more members than its topics have partitions; add \
                 partitions, or run fewer workers"
            );
        }
        if self.group.join_warning.take_if(|&mut at| at <= now).is_some()
            && !self.config.dead_letters.drain_only
        {
            self.explain_silence(now);
        }
        if self.group.next_log_check.take_if(|&mut at| at <= now).is_some() {
            let names = self.sources.feeds().map(|(id, _)| self.sources[id].name.clone()).collect::<Vec<_>>();
            let admin = self.group.admin.clone();
            // The next check is as good as a retry.
            self.group.spawn(async move {
                Ok(GroupEvent::Logs {
                    asked: now,
                    logs: look_up_logs(&admin, &names).await.unwrap_or_default(),
                })
            });
        }
    }

    pub(super) fn note_released(&mut self, id: PartitionId) {
        let parting = match self.blocked {
            Some(blocked) if blocked == id => Parting::Failed,
            _ if self.engine.is_stopping() => Parting::Stopped,
            _ => Parting::Moved,
        };
        self.store.send(Request::Release(self.sources[id].name.clone(), parting));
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

    /// No rebalance has come since the start.
    fn explain_silence(&mut self, now: Instant) {
        let is_new_protocol = self.config.kafka.asks_for_new_group_protocol();
        if is_new_protocol && self.consumer.is_member() {
            // Under this protocol, librdkafka does not report an empty first assignment.
            self.reporter.note_rebalance(&Rebalance::Assign(Vec::new()));
            self.group.idle_warning = Some(now + IDLE_WARNING_AFTER);
            return;
        }
        self.group.join_warning = Some(now + JOIN_WARNING_INTERVAL);
        let cause = if is_new_protocol {
            "group.protocol = \"consumer\" needs Apache Kafka 4.0 or later, so remove it for any other broker"
        } else {
            "the group may be waiting for a member that died, or no topic may match the patterns"
        };
        tracing::warn!(group = self.config.group, "this worker has not joined its group yet; {cause}");
    }

    fn begin_rebalance(&mut self, now: Instant, rebalance: Rebalance) {
        self.reporter.note_rebalance(&rebalance);
        (self.group.idle_warning, self.group.join_warning) = (None, None);
        match &rebalance {
            Rebalance::Assign(names) => {
                let lookup = resolve(self.consumer.commits(), self.group.admin.clone(), names.clone());
                let hook = self.run_hook(self.group.hooks.assigned.clone(), names.clone());
                self.group.answering = Answering::Assignment;
                self.group.spawn(hook.then(|()| lookup));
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

    fn assign(
        &mut self,
        now: Instant,
        commits: Vec<(TopicPartition, Option<Commit>)>,
        logs: &Logs,
    ) -> Result<(), Error> {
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
        self.consumer.set_paused(&self.sources.names(&paused), false);
        self.consumer.unassign(&self.sources.names(&ids))
    }

    fn restart_recreated(&mut self, now: Instant, asked: Instant, logs: &Logs) {
        self.group.next_log_check = Some(now + LOG_CHECK_INTERVAL);
        for id in self.sources.ids() {
            let source = &self.sources[id];
            let Some(&log) = logs.get(source.name.topic()) else { continue };
            let is_current = source.feed.as_ref().is_some_and(|feed| feed.assigned < asked)
                && matches!(self.engine.phase(id), Phase::Restoring | Phase::Active);
            if is_current && self.engine.log(id).differs_from(log) && self.consumer.seek(&source.name, None) {
                tracing::warn!(partition = %source.name, "the topic was re-created; reading it from the beginning");
                self.engine.handle_lost(&[id]);
                self.act(now);
                self.open(id, None, log);
                self.sources[id]
                    .feed
                    .iter_mut()
                    .for_each(|feed| (feed.start, feed.from_beginning) = (None, true));
            }
        }
    }
}

/// A hook gets as long as a call. The rebalance then goes on without it.
pub(crate) async fn run_hook(hook: Option<Hook>, names: Vec<TopicPartition>, timeout: Duration) {
    let Some(hook) = hook.filter(|_| !names.is_empty()) else { return };
    if tokio::time::timeout(timeout, hook(names)).await.is_err() {
        tracing::warn!(?timeout, "a rebalance hook took too long, and was cancelled");
    }
}

/// Reads the partitions' commits, and then their topics' ids. Kafka may be away for any time.
async fn resolve(commits: Commits, admin: Admin, names: Vec<TopicPartition>) -> Result<GroupEvent, Error> {
    let mut warnings = Throttle::new(1);
    while !names.is_empty() {
        let (commits, partitions) = (commits.clone(), names.clone());
        let lookup = async {
            let commits = blocking("pawl-commits", move || commits.fetch(&partitions)).await?;
            Ok::<_, Error>(GroupEvent::Resolved(commits, look_up_logs(&admin, &names).await?))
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
    Ok(GroupEvent::Resolved(Vec::new(), Logs::new()))
}

/// A topic that does not exist, or has no id, is left out.
async fn look_up_logs(admin: &Admin, partitions: &[TopicPartition]) -> Result<Logs, Error> {
    let names: BTreeSet<_> = partitions.iter().map(|partition| partition.topic().to_owned()).collect();
    let topics =
        if names.is_empty() { Vec::new() } else { admin.existing_topics(&Vec::from_iter(names)).await? };
    Ok(topics.into_iter().filter_map(|topic| Some((topic.name, LogId(topic.id?.as_u128())))).collect())
}

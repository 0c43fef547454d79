//! The actions that wait, for Kafka or for the user's hooks. Each runs as a task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::task::{AbortHandle, JoinSet};

use super::{Clients, Extents, Leaders, Mailbox};
use crate::admin::{Admin, GroupState, Topic};
use crate::config::Subscription;
use crate::engine::{Event, Members, Shape, Starts, Survey};
use crate::kafka::Commits;
use crate::model::Throttle;
use crate::runtime::blocking;
use crate::{Error, ErrorKind, TopicPartition};

const LOOKUP_PAUSE: Duration = Duration::from_millis(200);
const EXTENTS_PAUSE: Duration = Duration::from_secs(4);

pub(crate) type Hook = Arc<dyn Fn(Vec<TopicPartition>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The user's hooks for rebalances.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) assigned: Option<Hook>,
    pub(crate) revoked: Option<Hook>,
}

/// Dropping it ends the tasks.
pub(super) struct Lookups {
    admin: Admin,
    group: String,
    subscription: Arc<Subscription>,
    hooks: Hooks,
    hook_timeout: Duration,
    mailbox: Mailbox,
    runtime: tokio::runtime::Handle,
    tasks: JoinSet<()>,
    look_up: Option<AbortHandle>,
    extents: Extents,
    asking_extents: Option<AbortHandle>,
    leaders: Leaders,
}

impl Lookups {
    pub(super) fn new(
        Clients { config, admin, mailbox, extents, leaders, .. }: &Clients,
        hooks: Hooks,
    ) -> Result<Self, Error> {
        Ok(Self {
            admin: admin.clone(),
            group: config.group.clone(),
            subscription: Arc::new(Subscription::of(config)?),
            hooks,
            hook_timeout: config.handler_timeout,
            mailbox: mailbox.clone(),
            runtime: tokio::runtime::Handle::current(),
            tasks: JoinSet::new(),
            look_up: None,
            extents: extents.clone(),
            asking_extents: None,
            leaders: leaders.clone(),
        })
    }

    pub(super) fn look_up(&mut self, number: u64, partitions: Vec<TopicPartition>, commits: Commits) {
        let hook = run_hook(self.hooks.assigned.clone(), partitions.clone(), self.hook_timeout);
        let starts = find_starts(commits, self.admin.clone(), partitions);
        self.look_up = Some(self.spawn(async move {
            hook.await;
            Ok(Event::LookedUp(number, starts.await?))
        }));
    }

    pub(super) fn cancel_look_up(&mut self) {
        if let Some(task) = self.look_up.take() {
            task.abort();
        }
    }

    pub(super) fn run_revoked_hook(&mut self, partitions: Vec<TopicPartition>) {
        let hook = run_hook(self.hooks.revoked.clone(), partitions, self.hook_timeout);
        self.spawn(async {
            hook.await;
            Ok(Event::HookEnded)
        });
    }

    pub(super) fn survey(&mut self, topics: Vec<String>, list_patterns: bool, list_members: bool) {
        let patterns = list_patterns.then(|| self.subscription.clone());
        let group = list_members.then(|| self.group.clone());
        let survey = survey(self.admin.clone(), self.leaders.clone(), topics, patterns, group);
        self.spawn(async { Ok(Event::Surveyed(survey.await)) });
    }

    /// Does nothing if the last time was lately.
    pub(super) fn refresh_extents(&mut self, topics: Vec<String>, has_lag: bool) {
        if topics.is_empty() || self.asking_extents.as_ref().is_some_and(|task| !task.is_finished()) {
            return;
        }
        let (admin, extents) = (self.admin.clone(), self.extents.clone());
        let ask = async move {
            _ = extents.refresh(&admin, &topics, has_lag).await;
            tokio::time::sleep(EXTENTS_PAUSE).await;
        };
        self.asking_extents = Some(self.tasks.spawn_on(ask, &self.runtime));
    }

    pub(super) fn ask_leaders(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        for (broker, partition) in self.leaders.take_due() {
            self.tasks
                .spawn_on(self.leaders.clone().ask(self.admin.clone(), broker, partition), &self.runtime);
        }
    }

    fn spawn(&mut self, task: impl Future<Output = Result<Event, Error>> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        let mailbox = self.mailbox.clone();
        let task = async move {
            if let Some(event) = mailbox.clone().supervise("a rebalance hook", task).await {
                mailbox.tell(event);
            }
        };
        self.tasks.spawn_on(task, &self.runtime)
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
async fn find_starts(
    commits: Commits,
    admin: Admin,
    partitions: Vec<TopicPartition>,
) -> Result<Starts, Error> {
    let topics: BTreeSet<_> = partitions.iter().map(|partition| partition.topic().to_owned()).collect();
    let topics = Vec::from_iter(topics);
    let mut warnings = Throttle::new(1);
    while !partitions.is_empty() {
        let (commits, partitions) = (commits.clone(), partitions.clone());
        let lookup = async {
            let commits = blocking("pawl-commits", move || commits.fetch(&partitions)).await?;
            let existing = admin.existing_topics(&topics).await?;
            let logs = existing.iter().map(|topic| (topic.name.clone(), topic.log())).collect();
            Ok::<_, Error>(Starts { commits, logs, cluster_id: admin.last_cluster_id() })
        };
        match lookup.await {
            Err(error) if error.kind() != ErrorKind::Denied => {
                if warnings.admit(Instant::now()).is_some() {
                    tracing::warn!(%error, "new partitions wait until their commits can be read");
                }
            }
            result => return result,
        }
        tokio::time::sleep(LOOKUP_PAUSE).await;
    }
    Ok(Starts::default())
}

async fn survey(
    admin: Admin,
    leaders: Leaders,
    names: Vec<String>,
    patterns: Option<Arc<Subscription>>,
    group: Option<String>,
) -> Result<Survey, Error> {
    let shape = |topic: &Topic| Shape { log: topic.log(), partitions: topic.partitions.len() };
    let known = admin.topics_or_missing(&names).await?;
    leaders.note_topics(Instant::now(), known.values().flatten());
    let mut topics: BTreeMap<_, _> =
        known.into_iter().map(|(name, topic)| (name, topic.as_ref().map(shape))).collect();
    // A listing only ever adds, so one that fails or lacks a topic drops nothing.
    let listing = match patterns {
        Some(patterns) => Some(admin.matching_topics(&patterns).await.map(|matches| {
            topics.extend(matches.iter().map(|topic| (topic.name.clone(), Some(shape(topic)))));
        })),
        None => None,
    };
    let members = match group {
        Some(group) => members(&admin, &group).await,
        None => None,
    };
    // After the topics, so that another cluster's topics cannot pass for re-created ones.
    Ok(Survey { topics, listing, members, cluster_id: admin.last_cluster_id() })
}

async fn members(admin: &Admin, group: &str) -> Option<Members> {
    let coordinator = admin.find_coordinator(group).await?;
    let group = admin.group_members(group, Some(coordinator)).await.ok()?;
    let members = group.members.into_iter().filter(|_| group.state == GroupState::Stable);
    Some(members.map(|member| (member.id, member.assignment)).collect())
}

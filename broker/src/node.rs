use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::Config;
use crate::disk::Disk;
use crate::error::Result;
use crate::faults::Faults;
use crate::groups::Groups;
use crate::policy::CommitQuota;
use crate::store::{self, Store};

/// The id of the only broker in the cluster.
pub(crate) const NODE_ID: i32 = 1;

/// All of a broker's state, shared by its connections and its in-process handle.
///
/// Whoever needs several of `groups`, `store` and `commit_quota` locks them in that order.
pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) groups: Mutex<Groups>,
    pub(crate) store: Mutex<Store>,
    pub(crate) commit_quota: Mutex<CommitQuota>,
    pub(crate) disk: Option<Arc<Disk>>,
    pub(crate) faults: Faults,
    /// Wakes long polls.
    pub(crate) logs_changed: Notify,
    /// Wakes the timer of the groups.
    pub(crate) deadlines_changed: Notify,
    /// Held by the one cleanup that may run at a time.
    cleaning: Mutex<()>,
}

impl Node {
    pub(crate) fn open(config: Config) -> Result<Self> {
        config.policy.validate()?;
        let disk = config.data_dir.as_deref().map(Disk::open).transpose()?.map(Arc::new);
        let store = Store::open(disk.clone(), config.max_memory_bytes)?;
        let groups = Groups::new(config.min_session_timeout, store.groups(), Instant::now());
        Ok(Self {
            commit_quota: Mutex::new(CommitQuota::new(config.max_commits_per_second)),
            config,
            groups: Mutex::new(groups),
            store: Mutex::new(store),
            disk,
            faults: Faults::default(),
            logs_changed: Notify::new(),
            deadlines_changed: Notify::new(),
            cleaning: Mutex::new(()),
        })
    }

    /// Makes a change that a long poll may be waiting for.
    pub(crate) fn change_logs<T>(&self, change: impl FnOnce(&mut Store) -> T) -> T {
        let outcome = change(&mut self.store.lock());
        self.logs_changed.notify_waiters();
        outcome
    }

    /// Makes a change that may bring a group's next deadline forward.
    pub(crate) fn change_groups<T>(&self, change: impl FnOnce(&mut Groups, Instant) -> T) -> T {
        let outcome = change(&mut self.groups.lock(), Instant::now());
        self.deadlines_changed.notify_one();
        outcome
    }

    /// Applies retention and compaction to every topic, and forgets offsets and groups that are long unused.
    pub(crate) fn clean_up(&self, stop: &CancellationToken) {
        let _cleaning = self.cleaning.lock();
        let topics: Vec<_> = self.store.lock().topics().map(|(name, _)| name.to_owned()).collect();
        for topic in topics {
            if let Err(error) = store::clean(&self.store, &topic, store::Urgency::WhenDue, stop) {
                error.report();
            }
        }
        let now = Instant::now();
        self.commit_quota.lock().forget_idle(now);
        if let Err(error) = self.expire_offsets(now) {
            error.report();
        }
    }

    fn expire_offsets(&self, now: Instant) -> Result<()> {
        let mut groups = self.groups.lock();
        let mut store = self.store.lock();
        for (id, group) in groups.iter() {
            store.expire_commits(id, |topic, committed_at| {
                let unused_since = group.offset_unused_since(topic, committed_at);
                unused_since.is_some_and(|since| now - since >= self.config.offsets_retention)
            })?;
        }
        groups.forget_idle(|id| store.commits(id).next().is_none());
        Ok(())
    }

    pub(crate) fn clean_now(&self, topic: &str) -> Result<()> {
        let _cleaning = self.cleaning.lock();
        store::clean(&self.store, topic, store::Urgency::Now, &CancellationToken::new())
    }
}

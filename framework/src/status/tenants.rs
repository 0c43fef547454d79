//! What a worker tells of its tenants.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How a worker's tenants fare. Each that is not idle counts under its [`TenantState`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Tenants {
    /// How many are paused.
    pub paused: usize,
    /// How many are failing.
    pub failing: usize,
    /// How many are limited.
    pub limited: usize,
    /// How many are behind.
    pub behind: usize,
    /// How many are busy.
    pub busy: usize,
    /// Whether a backlog fills a partition's buffer and cannot be deferred, so that other tenants wait behind it.
    pub backlog_in_kafka: bool,
    /// The first 100, in the order of the states above, and then with the most records first.
    pub listed: Vec<TenantStatus>,
}

impl Tenants {
    /// Each state, with how many are in it.
    pub fn counts(&self) -> impl Iterator<Item = (TenantState, usize)> {
        TenantState::ALL.into_iter().zip([self.paused, self.failing, self.limited, self.behind, self.busy])
    }
}

/// One tenant on one worker. Its counts start again when the worker has forgotten it, as it may an idle one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TenantStatus {
    /// Empty for the records that have no tenant. A name that is not text, or is over 128 bytes, ends in a hash.
    pub name: String,
    /// How it fares.
    pub state: TenantState,
    /// Its calls that are running.
    pub running: usize,
    /// Its records in memory.
    pub buffered: usize,
    /// Its records in the store's backlog.
    pub deferred: u64,
    /// Its records that have succeeded.
    pub succeeded: u64,
    /// Its calls that have failed.
    pub failed: u64,
    /// Its limit on calls.
    pub concurrency: Option<usize>,
    /// Its limit on records a second.
    pub rate_limit: Option<f64>,
    /// What is left of the quiet that it has asked for.
    pub quiet_for: Option<Duration>,
    /// Its last error.
    pub error: Option<String>,
}

/// How a tenant fares. The first that holds is its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TenantState {
    /// An operator has paused it.
    Paused,
    /// Its calls fail or hang.
    Failing,
    /// It has asked for quiet, or its own concurrency or rate holds it back.
    Limited,
    /// It has deferred records, or more in memory than it can soon start.
    Behind,
    /// It has had a call in the last 10 seconds.
    Busy,
    /// A state of a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

impl TenantState {
    pub(crate) const ALL: [Self; 5] = [Self::Paused, Self::Failing, Self::Limited, Self::Behind, Self::Busy];
}

impl std::fmt::Display for TenantState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

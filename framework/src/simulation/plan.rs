//! What a seed decides before the clock starts.

use std::time::Duration;

use fastrand::Rng;

use super::CopyLog;
use crate::config::{Ordering, Schedule, Tenants};
use crate::dead_letters::copy::{Compaction, CopyRules};
use crate::dead_letters::keeper::Rules;
use crate::engine::{CompletionMap, Settings};

/// After this long without a sign of life, the group evicts a member.
pub(super) const SESSION: Duration = Duration::from_secs(4);
pub(super) const TROUBLED_TENANTS: u64 = 2;
const LEASE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) settings: Settings,
    pub(super) rules: Rules,
    pub(super) workers: usize,
    pub(super) partitions: usize,
    pub(super) keys: u64,
    pub(super) records: usize,
    /// The first [`TROUBLED_TENANTS`] of them can get into trouble.
    pub(super) tenants: u64,
    /// Whether tenants' troubles are the only faults, so that the others must not notice them.
    pub(super) is_neighbourly: bool,
    pub(super) eager: bool,
    /// The longest metadata that the broker accepts.
    pub(super) metadata_limit: usize,
    /// The share of records that fail in some way.
    pub(super) troubled: f64,
    /// How many records kill the process.
    pub(super) killers: usize,
    /// The share of Kafka's requests that fail, and of those that are slow.
    pub(super) flakiness: f64,
    /// Each seed has only some kinds, so that no kind always hides another.
    pub(super) faults: Vec<Fault>,
    /// For how long faults come.
    pub(super) storm: Duration,
    pub(super) verbose: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Crash,
    /// A crash in the middle of the store's round.
    PowerCut,
    DeleteDirectory,
    /// A lone worker restarts with the copy turned on and, once that is done, without its directory.
    AdoptCopy,
    Stop,
    Freeze,
    /// A freeze past the session, between the check of the lease and the write to the copy.
    FreezeWhileWriting,
    Rebalance,
    LoseAssignment,
    /// librdkafka gives up, as it does for a static member whose session has expired.
    FailConsumer,
    StoreError,
    Compact,
    Outage,
    Pause,
    Tune,
    Replay,
    Discard,
    /// An operator parks the record that holds the commit back.
    Park,
    Elect,
    Truncate,
    Recreate,
    /// The group's commits expire.
    Expire,
    /// Once in a run, at any moment.
    DeleteCopy,
    /// A tenant's calls hang, fail or ask for quiet.
    TroubleTenant,
    FloodTenant,
    SteerTenant,
}

impl Plan {
    pub(super) fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed.rotate_left(32));
        let mut plan = Self::draw_freely(seed);
        plan.settings.adaptive = rng.u8(..6) == 0;
        match seed % 10 {
            0..4 => plan = plan.with_tenants(rng),
            4 => return plan.with_tenants(rng).neighbourly(rng),
            _ => {}
        }
        if plan.rules.copy.is_some() && seed.is_multiple_of(3) { plan.with_crossing_owners() } else { plan }
    }

    pub(super) fn turn_copy_on(&mut self) {
        (self.settings.lease, self.rules.copy) = (Some(LEASE), Some(copy_rules(self.settings.seed)));
    }

    fn with_tenants(mut self, rng: &mut Rng) -> Self {
        let (concurrency, rate_limit) =
            (pick(rng, &[None, None, Some(1)]), pick(rng, &[None, None, None, Some(10.0)]));
        self.settings.tenants = Some(Tenants { concurrency, rate_limit, ..Tenants::default() });
        self.settings.linger = millis(15);
        self.settings.defers =
            (self.rules.copy.is_some() || self.workers == 1) && self.settings.ordering != Ordering::Partition;
        self.faults.extend([Fault::TroubleTenant, Fault::FloodTenant, Fault::SteerTenant]);
        Self { tenants: 5, ..self }
    }

    fn neighbourly(mut self, rng: &mut Rng) -> Self {
        let ordering = pick(rng, &[Ordering::None, Ordering::Key, Ordering::StrictKey]);
        self.settings = Settings {
            ordering,
            concurrency: pick(rng, &[8, 16]),
            max_buffered_bytes: pick(rng, &[40_000, 1 << 20]),
            rate_limit: None,
            adaptive: false,
            defers: true,
            tenants: Some(Tenants::default()),
            ..self.settings
        };
        self.rules.strict = ordering == Ordering::StrictKey;
        self.rules.max_bytes = 1 << 30;
        self.rules.max_replay_bytes = self.settings.max_buffered_bytes as u64 / 4;
        Self {
            is_neighbourly: true,
            faults: vec![Fault::TroubleTenant, Fault::FloodTenant, Fault::SteerTenant],
            workers: if self.rules.copy.is_some() { self.workers } else { 1 },
            keys: 50,
            troubled: 0.0,
            killers: 0,
            flakiness: 0.0,
            metadata_limit: 4096,
            ..self
        }
    }

    /// Owners' writes to the copy cross only after several faults in a row, which chance alone seldom brings.
    fn with_crossing_owners(mut self) -> Self {
        self.faults.extend([Fault::FreezeWhileWriting, Fault::Compact, Fault::Rebalance].repeat(3));
        Self { workers: 3, partitions: 1, troubled: 0.6, flakiness: 0.3, storm: 3 * self.storm, ..self }
    }

    fn draw_freely(seed: u64) -> Self {
        use Ordering::{Key, Partition, StrictKey};

        let rng = &mut Rng::with_seed(seed);
        let ordering = pick(rng, &[Ordering::None, Key, Partition, StrictKey, StrictKey, StrictKey]);
        let (strict, copied) = (ordering == StrictKey, rng.u8(..3) > 0);
        let settings = Settings {
            concurrency: pick(rng, &[1, 2, 4, 16]),
            batch: pick(rng, &[1, 1, 1, 4]),
            rate_limit: pick(rng, &[None, None, None, Some(20.0)]),
            max_buffered_bytes: pick(rng, &[1000, 8000, 1 << 20, 1 << 20]),
            drain_timeout: millis(pick(rng, &[50, 3000])),
            commit_every: pick(rng, &[1, 10, 1000]),
            commit_interval: millis(pick(rng, &[100, 2000])),
            retry: Schedule { attempts: pick(rng, &[1, 2, 4]), initial: millis(50), max: millis(500) },
            replay: Schedule { attempts: pick(rng, &[0, 2, 5]), initial: millis(300), max: millis(3000) },
            breaker: rng.u8(..4) > 0,
            ordering,
            lease: copied.then_some(LEASE),
            // With few records, the value that ships would never see a convoy.
            convoy_after: pick(rng, &[2, 2, 2, Settings::for_tests().convoy_after]),
            cluster_id: "simulated".into(),
            seed,
            ..Settings::for_tests()
        };
        let rules = Rules {
            group: "billing".into(),
            strict,
            max_bytes: pick(rng, &[1500, 1 << 30, 1 << 30]),
            max_replay_bytes: settings.max_buffered_bytes as u64 / 4,
            suspects: pick(rng, &[4, 100]),
            webhook: false,
            consuming: true,
            copy: copied.then(|| copy_rules(seed)),
        };
        let metadata_limit = pick(rng, &[0, CompletionMap::MIN_LEN + 2, 4096, 4096, 4096, 4096, 4096, 4096]);
        let faults = Fault::ALL.into_iter().filter(|fault| match fault {
            Fault::DeleteDirectory => copied && rng.bool(),
            Fault::FreezeWhileWriting | Fault::Compact => copied && rng.u8(..4) > 0,
            // A commit without metadata does not say which life of the topic it is for.
            Fault::Recreate => metadata_limit > 0 && rng.u8(..6) == 0,
            Fault::AdoptCopy => !copied && rng.bool(),
            Fault::Truncate | Fault::Expire => rng.u8(..6) == 0,
            Fault::DeleteCopy => copied && rng.u8(..3) == 0,
            _ => rng.u8(..5) < 2,
        });
        Self {
            faults: faults.collect(),
            settings,
            rules,
            // Strict order without the copy takes the operator's word that there is one worker.
            workers: if strict && !copied { 1 } else { rng.usize(1..=3) },
            partitions: rng.usize(1..=3),
            keys: pick(rng, &[2, 5, 50]),
            records: rng.usize(15..70),
            tenants: 0,
            is_neighbourly: false,
            eager: rng.u8(..3) == 0,
            metadata_limit,
            troubled: pick(rng, &[0.05, 0.2, 0.4]),
            killers: pick(rng, &[0, 0, 0, 0, 0, 0, 1, 2]),
            flakiness: pick(rng, &[0.0, 0.05, 0.3]),
            storm: Duration::from_secs(15),
            verbose: false,
        }
    }
}

impl Fault {
    const ALL: [Self; 23] = [
        Self::Crash,
        Self::PowerCut,
        Self::DeleteDirectory,
        Self::AdoptCopy,
        Self::Stop,
        Self::Freeze,
        Self::FreezeWhileWriting,
        Self::Rebalance,
        Self::LoseAssignment,
        Self::FailConsumer,
        Self::StoreError,
        Self::Compact,
        Self::Outage,
        Self::Pause,
        Self::Tune,
        Self::Replay,
        Self::Discard,
        Self::Park,
        Self::Elect,
        Self::Truncate,
        Self::Recreate,
        Self::Expire,
        Self::DeleteCopy,
    ];
}

/// Where tombstones may go at any time, no bookmark is of use.
fn copy_rules(seed: u64) -> CopyRules {
    let tombstones_last = if seed % 5 < 3 { Duration::from_hours(24) } else { Duration::ZERO };
    let compaction = Compaction { tombstones_last, segment_age: millis(3000), max_lag: None };
    CopyRules { id: CopyLog::default().id(), lease: LEASE, max_message_bytes: u64::MAX, compaction }
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(super) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

//! The contenders, and the set-ups that each is tried with.

use std::collections::BTreeMap;

use super::case::Route;
use crate::contend::Run;

/// RustStream's lanes for a handler that does not sleep. With one, it hands nothing over between tasks.
const FEW_LANES: &[usize] = &[1, 8, 64, 1_024];
/// RustStream stops reading at a record whose lane is full, so it needs many more lanes than calls at once.
const MANY_LANES: &[usize] = &[150_000, 50_000, 10_000];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Contender {
    Pawl,
    #[value(skip)]
    OtherPawl,
    BareLoop,
    DefaultLoop,
    SpawnPerRecord,
    #[value(name = "ruststream")]
    RustStream,
    ParallelConsumer,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pawl => "Pawl",
            Self::OtherPawl => "Pawl, other build",
            Self::BareLoop => "Bare poll loop",
            Self::DefaultLoop => "Bare poll loop, defaults",
            Self::SpawnPerRecord => "Spawn per record",
            Self::RustStream => "RustStream",
            Self::ParallelConsumer => "Parallel Consumer",
        }
    }

    /// Each set-up's name, and the run with it. Those that tend to be fastest come first.
    pub fn setups(self, run: &Run, route: Route) -> Vec<(String, Run)> {
        let is_distant = matches!(route, Route::Distant(_));
        let clients = if is_distant {
            // The loop gets the size that Pawl gives a partition of this topic, and the others the largest of those.
            let mib = if self == Self::BareLoop { (32 / run.partitions).clamp(1, 8) } else { 8 };
            [("large fetches", large_fetches(mib)), ("defaults", defaults())]
        } else {
            [("defaults", defaults()), ("small fetches", small_fetches(run.partitions))]
        };
        let clients = clients.map(|(name, settings)| (name.to_owned(), Run { settings, ..run.clone() }));
        match self {
            Self::Pawl | Self::OtherPawl | Self::ParallelConsumer => vec![(String::new(), run.clone())],
            Self::DefaultLoop => vec![(String::new(), Run { settings: defaults(), ..run.clone() })],
            // Far away, the defaults are shown apart, as a contender of their own.
            Self::BareLoop if is_distant => clients[..1].into(),
            Self::BareLoop | Self::SpawnPerRecord => clients.into(),
            Self::RustStream => {
                let sweep = if run.sleeps.is_empty() { FEW_LANES } else { MANY_LANES };
                let setups = clients.iter().flat_map(|(name, run)| {
                    sweep
                        .iter()
                        .map(move |&lanes| (format!("{name}, n = {lanes}"), Run { lanes, ..run.clone() }))
                });
                setups.collect()
            }
        }
    }
}

/// librdkafka's own, except that it would rest for a second whenever its queue is full.
fn defaults() -> Vec<(String, String)> {
    vec![("auto.offset.reset".into(), "earliest".into()), ("fetch.queue.backoff.ms".into(), "2".into())]
}

fn large_fetches(mib: u32) -> Vec<(String, String)> {
    [defaults(), vec![("max.partition.fetch.bytes".into(), (mib << 20).to_string())]].concat()
}

/// Pawl's settings, with fetches that fit the CPU's caches, as its own do while the broker is near.
fn small_fetches(partitions: u32) -> Vec<(String, String)> {
    let sizes = [
        ("max.partition.fetch.bytes", 128 << 10),
        ("fetch.max.bytes", 2 << 20),
        ("fetch.wait.max.ms", 50),
        // These contenders have one queue for all partitions.
        ("queued.min.messages", 8000 * partitions),
        ("queued.max.messages.kbytes", 1024 * partitions),
    ];
    let pawls = pawl::CONSUMER_DEFAULTS.iter().map(|&(name, value)| (name.into(), value.into()));
    let settings: BTreeMap<String, String> =
        pawls.chain(sizes.map(|(name, value)| (name.into(), value.to_string()))).collect();
    settings.into_iter().collect()
}

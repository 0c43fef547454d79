//! The chaos run: worker processes under a seeded series of faults, held to the six promises.
//!
//! Each fault gets its share of the records, and lands when a part of that share is finished. The seed fixes
//! the records, the faults and their victims, but not the timing.

mod copy;
mod evidence;
mod faults;
mod network;
mod nodes;
mod operator;
mod report;
mod tenants;
mod victims;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::{Parser, ValueEnum};
use fastrand::Rng;

use self::evidence::Evidence;
pub use self::faults::Fault;
use self::network::Network;
use self::operator::Operator;
pub use self::report::Report;
use self::victims::Victims;
use crate::apache::Cluster;
use crate::{Act, Input, Kafka, Promise, Scenario};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const SESSION: Duration = Duration::from_secs(2);
const PARTITIONS: usize = 12;
const KEYS: usize = 200;
/// A run in which no record finishes for this long is over.
const STALL: Duration = Duration::from_secs(60);

/// Runs worker processes through faults, and checks Pawl's promises. Exits with 1 if one is broken.
#[derive(Clone, Debug, Parser)]
#[command(name = "pawl-chaos")]
pub struct Chaos {
    /// Fixes the records and the faults [default: random]
    #[arg(long, default_value_t = fastrand::u64(..1 << 32), hide_default_value = true)]
    seed: u64,
    /// How many records to produce
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..=50_000_000))]
    records: u32,
    /// How many faults to cause
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    faults: u32,
    /// The broker, which the run starts for itself
    #[arg(long, value_enum, default_value = "apache")]
    broker: Broker,
    /// The workers' setting
    #[arg(long, default_value = "strict-key", value_parser = ["none", "key", "strict-key", "partition"])]
    ordering: String,
    /// Where dead letters are kept
    #[arg(long, value_enum, default_value = "topic")]
    store: Store,
    /// Give the workers tenants, some of which get into trouble now and then
    #[arg(long)]
    tenants: bool,
    /// Copy the workers' logs into this directory. A run that fails keeps them in any case
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Broker {
    /// Three nodes of Apache Kafka
    Apache,
    /// Pawl's own broker
    Embedded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Store {
    /// On each worker's disk
    Local,
    /// In a topic copy; it and the workers' directories are deleted now and then
    Topic,
}

impl Chaos {
    /// Runs it, unless the options contradict each other.
    pub fn run(&self) -> Result<Report, String> {
        if self.ordering == "strict-key" && self.store == Store::Local {
            return Err("several workers need --store topic for --ordering strict-key".into());
        }
        if self.tenants && (self.store == Store::Local || self.ordering == "partition") {
            return Err("--tenants needs --store topic, and another --ordering than partition".into());
        }
        if let Some(logs) = &self.logs {
            fs::create_dir_all(logs).map_err(|error| format!("cannot create {}: {error}", logs.display()))?;
        }
        eprintln!("seed {}", self.seed);
        let began = Instant::now();
        let (mut s, network) = self.scenario();
        let directory = s.keep_directory();
        let mut evidence = Evidence { directory, copy_logs_to: self.logs.clone(), passed: false };
        let landed = self.with_operator(&s, &network, began);
        let report = Report::new(self.seed, &s.into_history(), &landed, began.elapsed());
        evidence.passed = report.passed();
        Ok(report)
    }

    /// Causes the faults while an operator repairs dead letters. Each worker gets a thread for that, so that one
    /// which is frozen does not hold up the others' repairs.
    fn with_operator(&self, s: &Scenario, network: &Network, began: Instant) -> Vec<(Fault, usize)> {
        let mut rng = Rng::with_seed(self.seed);
        let operator = &Operator::new(s);
        thread::scope(|scope| {
            let _ends_the_repairs_when_dropped = NAMES.map(|name| {
                let (sender, end) = mpsc::channel();
                let rng = rng.fork();
                scope.spawn(move || operator.look_after(name, rng, &end));
                sender
            });
            let victims = Victims::start(s, network, operator, rng.fork());
            self.cause_faults(s, victims, &mut rng, began)
        })
    }

    /// Returns each fault that landed, and how many records were unfinished when it came.
    fn cause_faults(
        &self,
        s: &Scenario,
        mut victims: Victims<'_>,
        rng: &mut Rng,
        began: Instant,
    ) -> Vec<(Fault, usize)> {
        let (records, faults) = (self.records as usize, self.faults as usize);
        let plan =
            Fault::plan(rng, faults, self.broker == Broker::Apache, self.store == Store::Topic, self.tenants);
        let (mut landed, mut produced) = (Vec::new(), 0);
        for (fault, number) in plan.into_iter().zip(1..) {
            let share = (records * number / faults).saturating_sub(produced);
            produced += s.produce(inputs(rng, share)).len();
            let can_finish = produced + victims.produced - victims.stuck();
            if !flows_to(s, can_finish - share * rng.usize(60..90) / 100) {
                break;
            }
            let unfinished = can_finish.saturating_sub(s.finished());
            let fault = victims.suffer(fault);
            let clock = jiff::Timestamp::now().strftime("%T%.3f");
            let elapsed = began.elapsed();
            eprintln!("{clock} {elapsed:>6.1?} {number:>3}. {fault}, with {unfinished} records unfinished");
            landed.push((fault, unfinished));
        }
        victims.recover();
        // Some faults produce records of their own, and the operator must stay until those are finished too.
        let all = s.records.lock().len();
        if landed.len() < faults || !flows_to(s, all) {
            // The checkers still object. This only spares the wait for a commit that will not come.
            s.waive(Promise::Live);
        }
        landed
    }

    fn scenario(&self) -> (Scenario, Network) {
        let (kafka, network) = match self.broker {
            Broker::Apache => {
                let (cluster, proxies) = Cluster::three_nodes_with_proxies();
                (Kafka::Cluster(Arc::new(cluster)), Network(proxies))
            }
            Broker::Embedded => {
                let (kafka, proxy) = Kafka::proxied();
                (kafka, Network(vec![proxy]))
            }
        };
        let s = Scenario::new(kafka, PARTITIONS);
        s.set("brokers", network.bootstrap());
        // Three workers then take about a second over one fault's share.
        let concurrency = (self.records / self.faults / 400).clamp(1, 256);
        s.set("concurrency", concurrency);
        s.set("ordering", &self.ordering).set("replay.attempts", 1000).set("breaker.enabled", true);
        s.set("commit.interval", "200ms").set("kafka.heartbeat.interval.ms", 200);
        s.set("kafka.session.timeout.ms", SESSION.as_millis());
        // A join whose connection has gone silent waits this long, which by default is more than `STALL`.
        s.set("kafka.max.poll.interval.ms", 15_000);
        if self.store == Store::Topic {
            s.set("dead_letters.topic", copy::topic(&s));
        }
        if self.tenants {
            // Three tenants in trouble need a few slots. A flood is several times the buffer.
            s.set("tenants.from", "key-prefix:/")
                .set("concurrency", concurrency.max(8))
                .set("max_buffered_bytes", "1MiB");
        }
        (s, network)
    }
}

/// One fault's share. Most records take a few milliseconds. Some are slow, some are retried, some are parked and
/// replayed, and about ten need an operator.
fn inputs(rng: &mut Rng, share: usize) -> impl Iterator<Item = Input> {
    (0..share).map(move |_| {
        let act = match rng.usize(..1000) {
            _ if rng.usize(..share.max(1000)) < 10 => Act::Permanent,
            0 => Act::Sleep(500),
            1..3 => Act::Fail(rng.u32(3..8)),
            3..13 => Act::Fail(1),
            _ => Act::Sleep(rng.u64(1..14)),
        };
        Input::new(act).partition(rng.usize(..PARTITIONS)).key(rng.usize(..KEYS))
    })
}

/// Waits until this many records are finished. Returns false if they stall.
fn flows_to(s: &Scenario, count: usize) -> bool {
    let (mut seen, mut since) = (s.finished(), Instant::now());
    while seen < count && since.elapsed() < STALL {
        thread::sleep(Duration::from_millis(10));
        let now = s.finished();
        if now > seen {
            (seen, since) = (now, Instant::now());
        }
    }
    seen >= count
}

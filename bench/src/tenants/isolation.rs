//! 100 tenants send 10 records a second each, while some of them are in trouble.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use pawl::config::{Field, Ordering};
use pawl::ops::{Count, Filter, GroupBy};
use pawl::status::TenantStatus;
use pawl::{Failure, Message, Record, Worker, handler};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::stage::{Running, Stage, TOPIC};
use crate::compare::report::Report;
use crate::compare::report::Target::{AtLeast, AtMost};

const TENANTS: u64 = 100;
const KEYS_OF_EACH: u64 = 100;
const CALL: Duration = Duration::from_millis(10);
const QUIET: Duration = Duration::from_secs(5);
/// Short enough that hanging calls time out and are retried within a run.
const HANDLER_TIMEOUT: Duration = Duration::from_secs(5);
/// The traffic goes on for this long, after any flood has been read.
const LENGTH: Duration = Duration::from_secs(20);
const VALUE_BYTES: usize = 1024;
/// Ten times the default buffer.
const FLOOD: u64 = 10 * (64 << 20) / VALUE_BYTES as u64;

const REFUSING: u64 = 5;
const FLOODING: u64 = 6;

/// The first tenants hang.
#[derive(Clone, Copy, Default)]
struct Trouble {
    hanging: u64,
    refuses: bool,
    floods: bool,
}

/// Times since the run began.
#[derive(Default)]
struct Flood {
    start: Duration,
    stored: Duration,
    caught_up: Duration,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Event {
    tenant: u64,
    /// Rises within each key.
    number: u64,
    sent: Duration,
}

struct Downstream {
    trouble: Trouble,
    is_mended: watch::Sender<bool>,
    began: Instant,
    sent: AtomicU64,
    healthy_sent: AtomicU64,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// When each healthy tenant's record was sent, and how long it then took to succeed.
    latencies: Vec<(Duration, Duration)>,
    last_of_key: HashMap<Vec<u8>, u64>,
    succeeded: u64,
    out_of_order: u64,
    /// When the last quiet was asked for, and the calls since then.
    quiet: Option<(Instant, u64)>,
    most_calls_in_quiet: u64,
}

pub async fn run(only: &str, report: &mut Report) -> Result<()> {
    let baseline = measure("No trouble", Trouble::default(), None, report).await?;
    for (name, trouble) in [
        ("One hangs", Trouble { hanging: 1, ..Trouble::default() }),
        ("Five hang", Trouble { hanging: 5, ..Trouble::default() }),
        ("One answers 429", Trouble { refuses: true, ..Trouble::default() }),
        ("One floods", Trouble { floods: true, ..Trouble::default() }),
        ("All at once", Trouble { hanging: 5, refuses: true, floods: true }),
    ] {
        if name.contains(only) {
            measure(name, trouble, Some(baseline), report).await?;
        }
    }
    Ok(())
}

/// Returns the healthy tenants' p99, in milliseconds.
async fn measure(name: &str, trouble: Trouble, baseline: Option<f64>, report: &mut Report) -> Result<f64> {
    let stage = Stage::start().await?;
    let downstream = Arc::new(Downstream {
        trouble,
        is_mended: watch::Sender::new(false),
        began: Instant::now(),
        sent: AtomicU64::new(0),
        healthy_sent: AtomicU64::new(0),
        seen: Mutex::default(),
    });
    let config = stage.config().tenants_from(Field::KeyPrefix("/".into())).handler_timeout(HANDLER_TIMEOUT);
    // Under any other ordering, a key goes on past a parked record.
    let config = config.ordering(Ordering::StrictKey).dead_letters_topic("events.pawl").build()?;
    let worker =
        Running::start(Worker::new(config, handler::with_state(downstream.clone(), Downstream::call)))
            .await?;

    let (end, ends) = watch::channel(false);
    let watching = async {
        let flood =
            if trouble.floods { flood(&stage, &worker, &downstream).await? } else { Flood::default() };
        tokio::time::sleep(LENGTH).await;
        end.send_replace(true);
        anyhow::Ok(flood)
    };
    let (flood, ()) = tokio::try_join!(watching, trickle(&stage, &downstream, ends))?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let latencies = downstream.seen.lock().latencies.clone();
    // Nothing that is parked can have succeeded yet.
    let parked = most_parked_of_one_tenant(&worker).await?;
    downstream.is_mended.send_replace(true);
    let (all, healthy) = (downstream.sent.load(Relaxed), downstream.healthy_sent.load(Relaxed));
    let status = worker
        .wait_for(|status| downstream.seen.lock().succeeded >= all && status.dead_letters.bytes == 0)
        .await?;
    worker.stop().await?;

    let mut usual: Vec<_> = latencies
        .iter()
        .filter(|(sent, _)| !(flood.start..flood.caught_up).contains(sent))
        .map(|&(_, took)| took)
        .collect();
    usual.sort();
    let p99 = usual.get(usual.len() * 99 / 100).map_or(f64::NAN, |took| took.as_secs_f64() * 1e3);
    let mut target =
        |what: &str, measured, target| report.target(&format!("{name}: {what}"), measured, target);
    target("% of the healthy records", 100.0 * latencies.len() as f64 / healthy as f64, AtLeast(100.0));
    target("their p99, ms", p99, AtMost(baseline.map_or(50.0, |baseline| (2.0 * baseline + 50.0).floor())));
    let seen = downstream.seen.lock();
    target("out of order", seen.out_of_order as f64, AtMost(0.0));
    target("most parked of one tenant", parked as f64, AtMost(10.0));
    if trouble.refuses {
        target("most calls in a quiet", seen.most_calls_in_quiet as f64, AtMost(1.0));
    }
    if trouble.floods {
        let (longest, storing) =
            (latencies.iter().map(|&(_, took)| took).max().unwrap_or_default(), flood.stored - flood.start);
        target("longest wait / time to store the flood", longest.div_duration_f64(storing), AtMost(1.0));
        report.figure(&format!("{name}: seconds to store the flood"), storing.as_secs_f64());
        report.figure(
            &format!("{name}: seconds to catch up then"),
            (flood.caught_up - flood.stored).as_secs_f64(),
        );
    }
    report.figure(&format!("{name}: parked in all"), status.counts.parked as f64);
    Ok(p99)
}

async fn most_parked_of_one_tenant(worker: &Running) -> Result<u64> {
    let stats = worker.client().count(Count::new(Filter::default(), GroupBy::Tenant)).await?;
    Ok(stats.groups.iter().map(|tenant| tenant.waiting + tenant.exhausted).max().unwrap_or(0))
}

/// Sends the flood, and waits until it is stored and the healthy records that came behind it have had their calls.
async fn flood(stage: &Stage, worker: &Running, downstream: &Downstream) -> Result<Flood> {
    let start = downstream.began.elapsed();
    // Its keys are not those of the tenant's steady traffic, which another task numbers.
    stage
        .send((0..FLOOD).map(|number| downstream.message(FLOODING, KEYS_OF_EACH + number % 1000, number)))
        .await?;
    let sent = FLOOD + (downstream.sent.load(Relaxed) - FLOOD) / TENANTS;
    let is_read = |tenant: &TenantStatus| {
        tenant.name == FLOODING.to_string()
            && tenant.succeeded + tenant.deferred + tenant.buffered as u64 >= sent
    };
    worker.wait_for(|status| status.tenants.iter().flat_map(|it| &it.listed).any(is_read)).await?;
    let stored = downstream.began.elapsed();
    let unfinished = || {
        let finished = downstream.seen.lock().latencies.len() as u64;
        downstream.healthy_sent.load(Relaxed) - finished
    };
    worker.wait_for(|_| unfinished() < TENANTS).await?;
    Ok(Flood { start, stored, caught_up: downstream.began.elapsed() })
}

/// Sends a record each millisecond until the end.
async fn trickle(stage: &Stage, downstream: &Downstream, ends: watch::Receiver<bool>) -> Result<()> {
    let (mut ticks, mut number) = (tokio::time::interval(Duration::from_millis(1)), 0);
    while !*ends.borrow() {
        ticks.tick().await;
        let tenant = number % TENANTS;
        drop(
            stage
                .producer
                .enqueue(downstream.message(tenant, number / TENANTS % KEYS_OF_EACH, number))
                .await?,
        );
        number += 1;
    }
    Ok(())
}

impl Trouble {
    fn spares(self, tenant: u64) -> bool {
        tenant >= self.hanging
            && !(self.refuses && tenant == REFUSING)
            && !(self.floods && tenant == FLOODING)
    }
}

impl Downstream {
    fn message(&self, tenant: u64, key: u64, number: u64) -> Message {
        self.sent.fetch_add(1, Relaxed);
        self.healthy_sent.fetch_add(u64::from(self.trouble.spares(tenant)), Relaxed);
        let event = serde_json::to_string(&Event { tenant, number, sent: self.began.elapsed() })
            .expect("it is numbers");
        Message::to(TOPIC).key(format!("{tenant}/{key}")).value(format!("{event:<VALUE_BYTES$}"))
    }

    async fn call(self: Arc<Self>, record: Record) -> Result<(), Failure> {
        let (event, is_mended) = (record.json::<Event>()?, *self.is_mended.borrow());
        if event.tenant < self.trouble.hanging {
            self.is_mended.subscribe().wait_for(|&is_mended| is_mended).await?;
        } else if self.trouble.refuses && event.tenant == REFUSING && !is_mended {
            self.seen.lock().note_refusal();
            return Err(Failure::retry_after(QUIET, "429"));
        }
        // What is left of a flood would take minutes more, and show nothing new.
        if !is_mended {
            tokio::time::sleep(CALL).await;
        }
        let seen = &mut *self.seen.lock();
        let before = seen.last_of_key.insert(record.key().unwrap_or_default().into(), event.number);
        seen.out_of_order += u64::from(before >= Some(event.number));
        seen.succeeded += 1;
        if self.trouble.spares(event.tenant) {
            seen.latencies.push((event.sent, self.began.elapsed() - event.sent));
        }
        Ok(())
    }
}

impl Seen {
    fn note_refusal(&mut self) {
        match &mut self.quiet {
            Some((asked, calls)) if asked.elapsed() < QUIET => {
                *calls += 1;
                self.most_calls_in_quiet = self.most_calls_in_quiet.max(*calls);
            }
            quiet => *quiet = Some((Instant::now(), 0)),
        }
    }
}

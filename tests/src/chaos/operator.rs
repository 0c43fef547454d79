//! The operator of a chaos run, who uses each worker's admin socket.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use pawl::ops::{
    Client, Correction, DeadLetter, Discard, EntryState, Filter, Outcome, Park, Query, Replay, Request,
    Response, Tune,
};
use pawl::{Error, Status};

use super::{KEYS, NAMES};
use crate::history::serial_at;
use crate::{Act, Input, Scenario};

const ROUND_INTERVAL: Duration = Duration::from_millis(400);
/// Records that wait for a repair must not stall the run, whatever it is waiting for.
const LONGEST_ABSENCE: Duration = Duration::from_secs(20);
const SLOW_RECORD: Duration = Duration::from_secs(2);

pub(super) struct Operator<'a> {
    s: &'a Scenario,
    away_until: Mutex<Instant>,
}

/// Repairs, which go on beside the faults.
impl<'a> Operator<'a> {
    pub(super) fn new(s: &'a Scenario) -> Self {
        Self { s, away_until: Mutex::new(Instant::now()) }
    }

    /// Repairs one worker's exhausted entries, until the sender of `end` is dropped.
    pub(super) fn look_after(&self, name: &str, mut rng: Rng, end: &Receiver<()>) {
        while end.recv_timeout(ROUND_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if Instant::now() >= *self.away_until.lock() {
                // The worker may be away, or between partitions. The next round tries again.
                let _ = self.s.block_on(self.repair_some(name, &mut rng));
            }
        }
    }

    /// Leaves the entries as they are, for a while.
    pub(super) fn go_away(&self) {
        *self.away_until.lock() = Instant::now() + LONGEST_ABSENCE;
    }

    pub(super) fn come_back(&self) {
        *self.away_until.lock() = Instant::now();
    }

    /// Each round passes over most entries, so that held keys live through faults.
    async fn repair_some(&self, name: &str, rng: &mut Rng) -> Result<(), Error> {
        let client = Client::connect(self.s.store(name)).await?;
        let page = client.export(&mut Query::new(exhausted())).await?;
        for letter in page.items.iter().filter(|_| rng.usize(..3) == 0) {
            self.repair(&client, letter).await?;
        }
        Ok(())
    }

    /// Of the records that can never succeed, half are discarded and half corrected. Others get another try.
    async fn repair(&self, client: &Client, letter: &DeadLetter) -> Result<(), Error> {
        let serial = serial_at(letter.timestamp);
        let is_hopeless = letter.value.as_ref().is_some_and(|value| Act::of(&value.0) == Act::Permanent);
        let mut filter = exhausted();
        filter.ids.insert(letter.entry.id.clone());
        if !is_hopeless || serial % 2 == 1 {
            let mut replay = Replay::new(filter);
            replay.correction = is_hopeless.then_some(Correction { value: None });
            return client.replay(&mut replay).await.map(drop);
        }

        let asked_at = self.s.journal.len();
        let answer = client.discard(&mut Discard::new(filter)).await;
        let may_be_gone = match &answer {
            Ok(page) => page.items.iter().any(|change| change.outcome == Outcome::Discarded),
            // The worker may have done it, and died before it could say so.
            Err(_) => true,
        };
        if may_be_gone {
            self.s.commands.lock().discarded.entry(serial).or_insert(asked_at);
        }
        answer.map(drop)
    }
}

/// The commands that count as faults.
impl Operator<'_> {
    pub(super) fn pause_for_a_while(&self, name: &str, rng: &mut Rng) {
        assert!(self.steer(name, &Request::Pause).paused);
        thread::sleep(Duration::from_millis(rng.u64(..600)));
        assert!(!self.steer(name, &Request::Resume).paused);
    }

    pub(super) fn slow_down_for_a_while(&self, name: &str, rng: &mut Rng) {
        let tune = |concurrency, rate_limit| {
            let mut tune = Tune::default();
            (tune.concurrency, tune.rate_limit) = (Some(concurrency), Some(rate_limit));
            let status = self.steer(name, &Request::Tune(tune));
            assert_eq!((status.concurrency, status.rate_limit), (concurrency, rate_limit));
        };
        let usual = self.steer(name, &Request::Status).concurrency;
        tune(rng.usize(1..=usual), Some(rng.u32(10..1000).into()));
        thread::sleep(Duration::from_millis(rng.u64(..600)));
        tune(usual, None);
    }

    /// Parks the first unfinished record of some partition. Where there is none, it produces a slow one, with a key
    /// that no other record can hold.
    pub(super) fn park_a_record(&self) {
        let mut next_slow_record = Instant::now();
        self.s.wait_for("a record to park", || {
            let parked = NAMES.iter().find_map(|name| self.s.block_on(self.park_oldest(name)));
            if parked.is_none() && Instant::now() >= next_slow_record {
                let key = KEYS + self.s.records.lock().len();
                self.s.produce([Input::new(Act::Sleep(SLOW_RECORD.as_millis() as u64)).key(key)]);
                next_slow_record = Instant::now() + SLOW_RECORD;
            }
            parked
        });
    }

    async fn park_oldest(&self, name: &str) -> Option<()> {
        let client = Client::connect(self.s.store(name)).await.ok()?;
        let partitions = client.status().await.ok()?.partitions;
        let unfinished = partitions.into_iter().filter_map(|it| Some((it.partition, it.oldest?)));
        let (partition, oldest) = unfinished.max_by_key(|(_, oldest)| oldest.age)?;

        let asked_at = self.s.journal.len();
        // A refusal means that the record has finished, or moved to another worker.
        client.park(Park::new(self.s.topic(), partition, oldest.offset)).await.ok()?;
        let records = self.s.records.lock();
        let serial = records
            .iter()
            .rposition(|it| (it.partition.partition(), it.offset) == (partition, oldest.offset));
        self.s.commands.lock().parked.entry(serial.expect("it was produced")).or_insert(asked_at);
        Some(())
    }

    /// Asks until the worker answers, since it may have only just been started.
    fn steer(&self, name: &str, request: &Request) -> Status {
        let ask = async || Client::connect(self.s.store(name)).await?.send(request.clone()).await;
        self.s.wait_for(&format!("worker {name} to answer {request:?}"), || match self.s.block_on(ask()) {
            Ok(Response::Status(status)) => Some(*status),
            _ => None,
        })
    }
}

fn exhausted() -> Filter {
    let mut filter = Filter::default();
    filter.state = Some(EntryState::Exhausted);
    filter
}

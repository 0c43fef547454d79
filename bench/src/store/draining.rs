//! One key's held records drain, with the topic copy.

use std::time::Duration;

use anyhow::{Result, anyhow};
use pawl::ops::{EntryState, Filter, Replay};

use super::rig::{DATA, Rig, Running, seconds};
use super::worker::Setup;
use crate::compare::data::Data;
use crate::compare::report::{Report, Target};

/// About a request to a service on the same machine.
const CALL: Duration = Duration::from_micros(200);
/// The records a second that go on coming during the last drain.
const TRAFFIC: u32 = 1000;

pub fn run(records: usize, report: &mut Report) -> Result<()> {
    for millis in [0, 20] {
        let rig =
            Rig::start(Data { records, keys: 1, partitions: 1, ..DATA }, Duration::from_millis(millis))?;
        let setup =
            |call, fails_below| Setup { is_strict: true, has_copy: true, call, fails_below, ..rig.setup() };
        let rate = |seconds: f64| records as f64 / seconds;

        let fresh = rate(time_fresh_records(&rig, &setup(CALL, 0))?);
        let [held, instant] = [CALL, Duration::ZERO].map(|call| time_drain(&rig, &setup(call, 1)).map(rate));
        let held = held?;
        report.figure(&format!("{millis} ms: fresh records a second"), fresh);
        report.figure(&format!("{millis} ms: held records a second"), held);
        report.target(&format!("{millis} ms: held / fresh"), held / fresh, Target::AtLeast(0.7));
        report.figure(&format!("{millis} ms: held records a second, empty handler"), instant?);

        // Twice as long as a key that drains at the least rate of the target needs to catch up.
        let traffic_seconds =
            2.0 * records as f64 / (0.7 * fresh - f64::from(TRAFFIC)).max(f64::from(TRAFFIC));
        let name = format!("{millis} ms: seconds to leave the store, under {TRAFFIC} records a second");
        let took = time_catching_up(&rig, &setup(CALL, 1), traffic_seconds)?;
        report.target(&name, took, Target::Under(traffic_seconds.round()));
    }
    Ok(())
}

fn time_fresh_records(rig: &Rig, setup: &Setup) -> Result<f64> {
    let worker = rig.run(setup)?;
    worker.wait_for(|status| status.counts.received > 0)?;
    seconds(|| worker.wait_for(|status| status.counts.succeeded == rig.data.records as u64))
}

fn time_drain(rig: &Rig, setup: &Setup) -> Result<f64> {
    let worker = with_backlog(rig, setup)?;
    seconds(|| {
        release(&worker)?;
        worker.wait_for(|status| status.counts.replayed == rig.data.records as u64)
    })
}

/// Until a record runs without having been held.
fn time_catching_up(rig: &Rig, setup: &Setup, traffic_seconds: f64) -> Result<f64> {
    let worker = with_backlog(rig, setup)?;
    let traffic =
        Data { records: traffic_seconds as usize * TRAFFIC as usize, live: Some(TRAFFIC), ..rig.data };
    std::thread::scope(|scope| {
        let producer = scope.spawn(|| traffic.produce(&setup.brokers, &setup.topic));
        let took = seconds(|| {
            release(&worker)?;
            let all = (rig.data.records + traffic.records) as u64;
            worker.wait_for(|status| status.counts.succeeded > 0 || status.counts.replayed == all)
        });
        producer.join().map_err(|_| anyhow!("the producer panicked"))?.and(took)
    })
}

fn with_backlog<'a>(rig: &'a Rig, setup: &Setup) -> Result<Running<'a>> {
    let worker = rig.run(setup)?;
    worker.wait_until_filled()?;
    Ok(worker)
}

fn release(worker: &Running) -> Result<()> {
    let mut replay = Replay::new(Filter::default());
    replay.filter.state = Some(EntryState::Exhausted);
    worker.ask(async |client| client.replay(&mut replay).await.map(drop))
}

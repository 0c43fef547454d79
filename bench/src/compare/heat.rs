//! One contender with one set-up on one case, and how a run of it is measured.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::broker::{Broker, unique};
use super::case::Route;
use super::data::Data;
use super::figures::{Figures, Sample};
use super::tap::Tap;
use crate::contend::{Outcome, Run};
use crate::process::{self, Owned};

/// Ten of librdkafka's fetches, by its defaults.
const COUNT_FETCHES_FOR: Duration = Duration::from_secs(5);

pub struct Heat {
    pub data: Data,
    pub route: Route,
    pub run: Run,
    pub figures: Figures,
}

impl Heat {
    /// Adds a sample, and gives the time from the start of the process to its outcome. `None` means that it ran
    /// out of patience.
    pub fn sample(
        &mut self,
        broker: &mut Broker,
        mut command: Command,
        patience: Duration,
    ) -> Result<Option<Duration>> {
        let topic = broker.topic(self.data)?;
        broker.expect_clients(self.route != Route::Direct)?;
        let upstream = broker.behind_proxy.parse()?;
        let tap = (self.route == Route::Tapped).then(|| Tap::start(upstream)).transpose()?;
        let upstream = tap.as_ref().map_or(upstream, |tap| tap.address);
        let proxy = (self.route != Route::Direct).then(|| broker.proxy_to(upstream)).transpose()?;
        if let (Some(proxy), Route::Distant(round_trip)) = (&proxy, self.route) {
            proxy.delay(round_trip);
        }
        let brokers = proxy.as_ref().map_or(broker.address.clone(), |proxy| proxy.address().to_string());
        let run = Run { brokers, topic, group: unique("run"), ..self.run.clone() };
        let directory = tempfile::tempdir()?;
        command.arg(serde_json::to_string(&run)?).current_dir(&directory);

        let (start, broker_before) = (Instant::now(), process::cpu_time(broker.process)?);
        let mut child = Owned(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let (sender, line) = mpsc::channel();
        let stdout = child.0.stdout.take().context("it has a pipe")?;
        std::thread::spawn(move || BufReader::new(stdout).lines().next().map(|line| sender.send(line)));
        if run.live {
            self.data.produce(&broker.address, &run.topic)?;
        }
        let outcome: Outcome = match line.recv_timeout(patience) {
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            line => serde_json::from_str(&line.context("it ended without an outcome")??)?,
        };

        let took = start.elapsed();
        let measured = (outcome.measured_to.unwrap_or(run.measure_to) - run.measure_from) as f64;
        let broker_cpu = process::cpu_time(broker.process)? - broker_before;
        self.figures.samples.push(Sample {
            rate: measured / outcome.seconds,
            cpu_micros: outcome.cpu_seconds * 1e6 / measured,
            peak_mib: process::memory_mib(child.0.id(), "VmHWM")?,
            broker_cores: broker_cpu.div_duration_f64(took),
            idle_fetches: tap.map_or(0.0, |tap| tap.fetches_a_second(COUNT_FETCHES_FOR)),
            outcome,
        });
        Ok(Some(took))
    }
}

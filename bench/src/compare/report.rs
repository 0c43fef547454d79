//! The figures of every run, and the targets that they meet or miss.

use std::io::Write;

use anyhow::{Result, ensure};
use comfy_table::Table;

use super::case::Standings;
use super::contender::Contender;
use super::figures::{Figures, grouped, table};

pub struct Report {
    throughput: Table,
    waiting: Table,
    latency: Table,
    idle: Table,
    parking: Table,
    targets: Table,
    missed: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Over(f64),
    Under(f64),
}

impl Report {
    pub fn new() -> Self {
        Self {
            throughput: table([
                "Workload",
                "Contender",
                "Records/s",
                "Pawl / this",
                "CPU, µs/record",
                "Peak MiB",
                "Broker cores",
            ]),
            waiting: table(["Workload", "Contender", "Longest wait of a partition, s"]),
            latency: table(["Workload", "Contender", "p50, ms", "p99, ms"]),
            idle: table(["Workload", "Contender", "% of a core", "Fetches/s"]),
            parking: table(["Workload", "Contender", "Records/s", "CPU, µs/record", "Records for each sync"]),
            targets: table(["Ratio or figure", "Measured", "Target", "Met"]),
            missed: 0,
        }
    }

    pub fn throughput(&mut self, case: &Standings) {
        for figures in &case.all {
            let ratio = case.pawl().map(|pawl| grouped(pawl.rate() / figures.rate(), 2));
            let cells = [
                figures.describe(0, |sample| sample.rate),
                ratio.unwrap_or_default(),
                figures.describe(2, |sample| sample.cpu_micros),
                figures.describe(0, |sample| sample.peak_mib),
                grouped(figures.median(|sample| sample.broker_cores), 2),
            ];
            add_row(&mut self.throughput, case, figures, &cells);
        }
    }

    pub fn waiting(&mut self, case: &Standings) {
        for figures in &case.all {
            let cells = [figures.describe(1, |sample| sample.outcome.longest_wait_seconds)];
            add_row(&mut self.waiting, case, figures, &cells);
        }
    }

    pub fn latency(&mut self, case: &Standings) {
        for figures in &case.all {
            let cells = [
                figures.describe(2, |sample| sample.outcome.p50_millis),
                figures.describe(2, |sample| sample.outcome.p99_millis),
            ];
            add_row(&mut self.latency, case, figures, &cells);
        }
    }

    pub fn idle(&mut self, case: &Standings) {
        for figures in &case.all {
            let cells = [
                figures.describe(2, |sample| sample.outcome.idle_cores * 100.0),
                figures.describe(1, |sample| sample.idle_fetches),
            ];
            add_row(&mut self.idle, case, figures, &cells);
        }
    }

    pub fn parking(&mut self, row: [String; 5]) {
        self.parking.add_row(row);
    }

    /// Holds Pawl's rate, as a multiple of the other's, to a target, if both ran.
    pub fn rate_target(&mut self, case: &Standings, other: Contender, target: Target) {
        if let Some((pawl, figures)) = case.pawl().zip(case.of(other)) {
            self.target(
                &format!("{}: rate / {}", case.name, other.name()),
                pawl.rate() / figures.rate(),
                target,
            );
        }
    }

    /// Holds a figure of Pawl's to a target, if Pawl ran.
    pub fn pawl_target(
        &mut self,
        case: &Standings,
        what: &str,
        figure: impl Fn(&Figures) -> f64,
        target: Target,
    ) {
        if let Some(pawl) = case.pawl() {
            self.target(&format!("{}: {what}", case.name), figure(pawl), target);
        }
    }

    /// A figure that has no target.
    pub fn figure(&mut self, name: &str, measured: f64) {
        self.targets.add_row([name, &grouped(measured, if measured < 100.0 { 2 } else { 0 }), "", ""]);
    }

    pub fn target(&mut self, name: &str, measured: f64, target: Target) {
        let (met, target) = match target {
            Target::AtLeast(bound) => (measured >= bound, format!("≥ {bound}")),
            Target::AtMost(bound) => (measured <= bound, format!("≤ {bound}")),
            Target::Over(bound) => (measured > bound, format!("> {bound}")),
            Target::Under(bound) => (measured < bound, format!("< {bound}")),
        };
        self.missed += usize::from(!met);
        self.targets.add_row([name, &grouped(measured, 2), &target, if met { "yes" } else { "no" }]);
    }

    pub fn is_empty(&self) -> bool {
        self.tables().next().is_none()
    }

    pub fn print(&self) -> Result<()> {
        for table in self.tables() {
            writeln!(std::io::stdout(), "{table}\n")?;
        }
        ensure!(self.missed == 0, "{} of the targets were missed", self.missed);
        Ok(())
    }

    fn tables(&self) -> impl Iterator<Item = &Table> {
        [&self.throughput, &self.waiting, &self.latency, &self.idle, &self.parking, &self.targets]
            .into_iter()
            .filter(|table| !table.is_empty())
    }
}

fn add_row(table: &mut Table, case: &Standings, figures: &Figures, cells: &[String]) {
    let row = [&[case.name.clone(), figures.name()], cells].concat();
    // The whole run is long, so show each row as it comes.
    eprintln!("{}", row.join("  "));
    table.add_row(row);
}

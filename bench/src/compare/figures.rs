//! Medians and spreads, and their tables.

use comfy_table::{Table, presets};

use super::contender::Contender;
use crate::contend::Outcome;

/// One run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    /// Records a second.
    pub rate: f64,
    /// The client's CPU time for each record.
    pub cpu_micros: f64,
    pub peak_mib: f64,
    /// Over the whole run, start-up included.
    pub broker_cores: f64,
    /// Fetches a second, after the run.
    pub idle_fetches: f64,
    pub outcome: Outcome,
}

/// One contender's runs of one case, with one set-up.
#[derive(Clone, Debug)]
pub struct Figures {
    pub contender: Contender,
    pub setup: String,
    pub samples: Vec<Sample>,
}

impl Figures {
    pub fn name(&self) -> String {
        let name = self.contender.name();
        if self.setup.is_empty() { name.into() } else { format!("{name} ({})", self.setup) }
    }

    pub fn rate(&self) -> f64 {
        self.median(|sample| sample.rate)
    }

    pub fn cpu_micros(&self) -> f64 {
        self.median(|sample| sample.cpu_micros)
    }

    pub fn peak_mib(&self) -> f64 {
        self.median(|sample| sample.peak_mib)
    }

    pub fn p99_millis(&self) -> f64 {
        self.median(|sample| sample.outcome.p99_millis)
    }

    pub fn highest(&self, of: impl Fn(&Sample) -> f64) -> f64 {
        self.samples.iter().map(of).fold(0.0, f64::max)
    }

    pub fn median(&self, of: impl Fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().map(of))
    }

    pub fn describe(&self, decimals: usize, of: impl Fn(&Sample) -> f64) -> String {
        describe(decimals, self.samples.iter().map(of))
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let values = sorted(values);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}

/// The median, and half the range as a share of it.
pub fn describe(decimals: usize, values: impl Iterator<Item = f64>) -> String {
    let values = sorted(values);
    let median = median(values.iter().copied());
    let spread = (values[values.len() - 1] - values[0]) / 2.0 / median;
    format!("{} ±{:.0}%", grouped(median, decimals), spread * 100.0)
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

pub fn table<const N: usize>(header: [&str; N]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    table
}

/// A number with commas between its thousands.
pub fn grouped(number: f64, decimals: usize) -> String {
    let mut text = format!("{number:.decimals$}");
    let whole = text.find('.').unwrap_or(text.len());
    (usize::from(number < 0.0) + 1..whole)
        .rev()
        .filter(|at| (whole - at) % 3 == 0)
        .for_each(|at| text.insert(at, ','));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_gives_the_median_and_half_the_range() {
        let sample = |rate| Sample { rate, ..Sample::default() };
        let figures = Figures {
            contender: Contender::Pawl,
            setup: String::new(),
            samples: [1.3e6, 0.9e6, 1e6].map(sample).into(),
        };
        assert_eq!(figures.describe(0, |sample| sample.rate), "1,000,000 ±20%");
    }
}

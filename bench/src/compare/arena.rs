//! Who runs a case, and in what order.

use std::time::Duration;

use anyhow::{Context, Result};

use super::broker::{Broker, Kafka};
use super::case::{Case, Standings};
use super::contender::Contender;
use super::data::Data;
use super::figures::Figures;
use super::heat::Heat;
use super::programs::Programs;
use super::{Args, chart};
use crate::contend::Run;

/// A run that takes longer has lost a record.
const PATIENCE: Duration = Duration::from_secs(600);
/// Covers the start of a process, and the joining of its group.
const START_UP: Duration = Duration::from_secs(1);
/// The set-ups of a contender that go on after the first round. With one, a lucky run could oust the best.
const FINALISTS: usize = 2;

pub struct Arena<'a> {
    pub args: &'a Args,
    programs: Programs,
    broker: Broker,
}

impl<'a> Arena<'a> {
    pub fn start(args: &'a Args) -> Result<Self> {
        let programs = Programs::new(args.pawl.as_deref())?;
        Ok(Self { args, programs, broker: Broker::start(args.kafka, args.keep.as_deref())? })
    }

    /// The standings lack whoever the options leave out.
    pub fn compare(&mut self, case: Case) -> Result<Standings> {
        let [standings] = self.in_turn([case])?;
        if let Some(path) = &self.args.chart
            && standings.all.len() > 1
        {
            std::fs::write(path, chart::draw(&standings.all)?)?;
        }
        Ok(standings)
    }

    /// Runs the heats in turn, round after round, so that a slow spell of the machine falls on all.
    pub fn in_turn<const N: usize>(&mut self, cases: [Case; N]) -> Result<[Standings; N]> {
        let mut heats = [const { Vec::new() }; N];
        for (case, heats) in cases.iter().zip(&mut heats) {
            for contender in self.contenders(case) {
                heats.extend(self.first_round(case, contender)?);
            }
        }
        for _ in 1..self.args.rounds {
            for heat in heats.iter_mut().flatten() {
                self.finish(heat)?;
            }
        }
        Ok(std::array::from_fn(|index| {
            let setups = Vec::from_iter(heats[index].iter().map(|heat| heat.figures.clone()));
            Standings::new(&cases[index], &setups)
        }))
    }

    fn contenders(&self, case: &Case) -> Vec<Contender> {
        let Args { contenders: chosen, kafka, .. } = self.args;
        let all = [Contender::Pawl, Contender::OtherPawl].iter().chain(case.rivals).copied();
        let runs = |contender: &Contender| match contender {
            Contender::OtherPawl => self.programs.other_pawl_knows(&case.run),
            Contender::ParallelConsumer if *kafka == Kafka::Embedded => false,
            _ => chosen.is_empty() || chosen.contains(contender),
        };
        all.filter(|_| self.args.wants(&case.name)).filter(runs).collect()
    }

    /// Tries the set-ups, and returns the best. It gives up on one that takes half as long again as an earlier one.
    fn first_round(&mut self, case: &Case, contender: Contender) -> Result<Vec<Heat>> {
        let data = Data { records: (case.data.records / usize::from(self.args.shrink)).max(10), ..case.data };
        let count = |share: f64| ((data.records as f64 * share) as usize).max(1);
        let run = Run {
            partitions: data.partitions,
            records: data.records,
            measure_from: count(case.measured.0),
            measure_to: count(case.measured.1),
            live: data.live.is_some(),
            ..case.run.clone()
        };
        // The best comes first.
        let mut heats: Vec<Heat> = Vec::new();
        let mut times: Vec<Duration> = Vec::new();
        for (setup, run) in contender.setups(&run, case.route) {
            // Lanes are swept with the first client settings, and the others get the best number.
            if heats
                .first()
                .is_some_and(|best| best.run.settings != run.settings && best.run.lanes != run.lanes)
            {
                continue;
            }
            let figures = Figures { contender, setup, samples: Vec::new() };
            let mut heat = Heat { data, route: case.route, run, figures };
            let took = match times.iter().min() {
                None => Some(self.finish(&mut heat)?),
                Some(&quickest) => self.sample(&mut heat, quickest * 3 / 2 + START_UP)?,
            };
            match took {
                Some(took) => {
                    times.push(took);
                    heats.push(heat);
                    heats.sort_by(|a, b| case.merit(&b.figures).total_cmp(&case.merit(&a.figures)));
                }
                None => eprintln!("{}: gave up on {}", case.name, heat.figures.name()),
            }
        }
        heats.truncate(FINALISTS);
        Ok(heats)
    }

    fn finish(&mut self, heat: &mut Heat) -> Result<Duration> {
        self.sample(heat, PATIENCE)?
            .with_context(|| format!("{} did not handle every record", heat.figures.name()))
    }

    fn sample(&mut self, heat: &mut Heat, patience: Duration) -> Result<Option<Duration>> {
        let command = self.programs.command(heat.figures.contender)?;
        heat.sample(&mut self.broker, command, patience)
            .with_context(|| format!("running {}", heat.figures.name()))
    }
}

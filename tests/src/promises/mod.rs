//! The six promises, each as a checker of a [`History`].

mod fair;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use pawl::TopicPartition;
use pawl::config::Ordering;

pub(crate) use self::fair::FAIR_WAIT;
use crate::{Call, Commands, Ending, Event, History, Outcome, Run, Sent, Serial};

/// The most by which one read may overfill the buffer, besides its largest record.
const READ_BYTES: usize = 1 << 20;

/// What every scenario checks, unless it [waives](crate::Scenario::waive) it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// What a commit passes or marks has succeeded or is parked, and leaves the store only by succeeding or
    /// by being discarded.
    NoLoss,
    /// A record starts only after the one before it in its lane, and a lane's calls never overlap in a worker.
    Order,
    /// Only a crash, a disturbance or a full completion map repeats a record, and not one that is committed.
    FewRepeats,
    /// Running calls and buffered bytes stay within the settings.
    Bounded,
    /// No worker fails or loses its membership unprovoked, and the commit reaches the end.
    Live,
    /// A healthy tenant's record does not wait for those of tenants in trouble.
    Fair,
}

impl Promise {
    /// All six.
    pub const ALL: [Self; 6] =
        [Self::NoLoss, Self::Order, Self::FewRepeats, Self::Bounded, Self::Live, Self::Fair];

    /// Every way in which the history breaks this promise.
    pub fn objections(self, history: &History) -> Vec<String> {
        match self {
            Self::NoLoss => no_loss(history),
            Self::Order => [overlaps(history), overtakings(history)].concat(),
            Self::FewRepeats => few_repeats(history),
            Self::Bounded => bounded(history),
            Self::Live => live(history),
            Self::Fair => fair::fair(history),
        }
    }
}

fn no_loss(history: &History) -> Vec<String> {
    let firsts = Firsts::of(history);
    let committed = history.committed_at().into_iter().enumerate();
    let mut kept = vec![false; history.records.len()];
    history.parked.iter().for_each(|&serial| kept[serial] = true);
    let discarded = &history.commands.discarded;
    let objection = |(serial, committed): (Serial, Option<usize>)| {
        let committed = committed.filter(|_| !history.records[serial].excused)?;
        let trouble = if !firsts.is_settled(serial, committed) && !firsts.may_be_deferred(serial) {
            "was committed before it succeeded or was parked"
        } else if firsts.success[serial].is_none() && !kept[serial] && !discarded.contains_key(&serial) {
            "left the store without succeeding"
        } else {
            return None;
        };
        Some(format!("{} {trouble}", history.name(serial)))
    };
    committed.filter_map(objection).collect()
}

fn overlaps(history: &History) -> Vec<String> {
    let (mut running, mut objections) = (HashMap::new(), Vec::new());
    for event in &history.events {
        let (Event::Start(call) | Event::End(call, _)) = event else { continue };
        let Some(lane) = lane(&history.records[call.record], history.runs[call.run].ordering) else {
            continue;
        };
        if let Event::End(..) = event {
            running.remove(&(call.run, lane));
        } else if let Some(other) = running.insert((call.run, lane), call.record) {
            objections.push(format!(
                "{} started while {} ran",
                history.name(call.record),
                history.name(other)
            ));
        }
    }
    objections
}

fn overtakings(history: &History) -> Vec<String> {
    let firsts = Firsts::of(history);
    let mut last = HashMap::new();
    let owed = history.records.iter().enumerate().filter(|(_, sent)| !sent.excused);
    let before: HashMap<_, _> = owed
        .filter_map(|(serial, sent)| Some((serial, last.insert(lane(sent, firsts.ordering)?, serial)?)))
        .collect();
    let overtaking = history.starts().filter_map(|(index, call)| {
        let before = *before.get(&call.record)?;
        let in_order = match firsts.ordering {
            Ordering::StrictKey => firsts.has_succeeded(before, index) || firsts.is_discarded(before, index),
            _ => {
                firsts.is_settled(before, index)
                    || (firsts.may_be_deferred(before) && firsts.has_failed(before, index))
            }
        };
        (!in_order)
            .then(|| format!("{} started ahead of {}", history.name(call.record), history.name(before)))
    });
    overtaking.collect()
}

fn few_repeats(history: &History) -> Vec<String> {
    #[derive(Clone, Copy, Default)]
    struct Past {
        succeeded: bool,
        /// Whether a worker that did not end cleanly has called it.
        shaken: bool,
    }

    let mut committed_at = history.committed_at();
    let (mut pasts, mut objections) = (vec![Past::default(); history.records.len()], Vec::new());
    // The latest commit of each partition whose map has been full. What that leaves out may repeat.
    let mut overflowed = HashMap::new();
    for (index, event) in history.events.iter().enumerate() {
        match *event {
            Event::Commit(commit) => {
                let commit = &history.commits[commit];
                if commit.is_full || overflowed.contains_key(&commit.partition) {
                    overflowed.insert(&commit.partition, commit);
                }
            }
            Event::Start(call) => {
                let (run, past) = (&history.runs[call.run], &mut pasts[call.record]);
                let Sent { partition, offset, .. } = &history.records[call.record];
                let excused =
                    run.disturbed || overflowed.get(partition).is_some_and(|it| !it.covers(*offset));
                let is_committed = committed_at[call.record].is_some_and(|at| at < index);
                if !excused && is_committed && !call.replay {
                    objections.push(format!("{} ran after its commit", history.name(call.record)));
                } else if !excused && past.succeeded && !past.shaken {
                    objections.push(format!("{} ran again, with no crash", history.name(call.record)));
                }
                past.shaken |= run.disturbed || run.ending != Ending::Stopped;
            }
            Event::End(call, Outcome::Succeeded) => pasts[call.record].succeeded = true,
            Event::Rewound => {
                pasts.fill(Past::default());
                committed_at.iter_mut().for_each(|at| *at = at.filter(|&at| at > index));
            }
            _ => {}
        }
    }
    objections
}

fn bounded(history: &History) -> Vec<String> {
    let largest = history.records.iter().map(|sent| sent.size).max().unwrap_or(0);
    let for_backlogs = |run: &Run| if run.has_tenants { run.max_buffered_bytes / 4 } else { 0 };
    let most_bytes = |run: &Run| run.max_buffered_bytes + for_backlogs(run) + READ_BYTES + largest;
    let (mut running, mut objections) = (vec![0; history.runs.len()], Vec::new());
    for event in &history.events {
        match *event {
            Event::Start(call) => {
                running[call.run] += 1;
                if running[call.run] > history.runs[call.run].concurrency {
                    objections.push(format!("run {} had {} calls at once", call.run, running[call.run]));
                }
            }
            Event::End(call, _) => running[call.run] -= 1,
            Event::Buffered { run, bytes } if bytes > most_bytes(&history.runs[run]) => {
                objections.push(format!("run {run} buffered {bytes} bytes"));
            }
            _ => {}
        }
    }
    objections
}

fn live(history: &History) -> Vec<String> {
    let mut objections = Vec::new();
    for (index, run) in history.runs.iter().enumerate() {
        if let Ending::Unexpected(last_words) = &run.ending {
            objections.push(format!("run {index} ended by itself: {last_words}"));
        }
        if run.evicted && !run.disturbed {
            objections.push(format!("run {index} lost its membership"));
        }
    }
    for (partition, sent) in last_owed(&history.records) {
        let commit = history.commits.iter().rfind(|commit| commit.partition == *partition);
        if !commit.is_some_and(|commit| commit.is_for(sent.log) && commit.offset > sent.offset) {
            let offset = commit.map(|commit| commit.offset);
            objections
                .push(format!("the commit of {partition} stopped at {offset:?}, before {}", sent.offset));
        }
    }
    objections
}

/// The last record of each partition that the workers owe a call.
pub(crate) fn last_owed(records: &[Sent]) -> HashMap<&TopicPartition, &Sent> {
    records.iter().filter(|sent| !sent.excused).map(|sent| (&sent.partition, sent)).collect()
}

fn lane(sent: &Sent, ordering: Ordering) -> Option<(&TopicPartition, &[u8])> {
    match ordering {
        Ordering::None => None,
        Ordering::Partition => Some((&sent.partition, &[])),
        _ => Some((&sent.partition, sent.key.as_deref()?)),
    }
}

/// For each record, the indexes of the events that can first have settled it.
struct Firsts<'a> {
    /// The last event of its first series of attempts. It cannot have been parked before that.
    tried: Vec<Option<usize>>,
    success: Vec<Option<usize>>,
    failure: Vec<Option<usize>>,
    parked: Vec<bool>,
    has_tenants: bool,
    ordering: Ordering,
    commands: &'a Commands,
}

impl<'a> Firsts<'a> {
    fn of(history: &'a History) -> Self {
        let count = history.records.len();
        let [mut tried, mut success, mut failure] = [(); 3].map(|()| vec![None; count]);
        let (mut latest, mut over): (Vec<Option<Call>>, _) = (vec![None; count], vec![false; count]);
        for (index, event) in history.events.iter().enumerate() {
            let (Event::Start(call) | Event::End(call, _)) = *event else { continue };
            let attempts_since = u32::from(matches!(event, Event::Start(_)));
            let follows = |last: Call| last.run == call.run && last.attempt + attempts_since == call.attempt;
            over[call.record] |= call.replay || !latest[call.record].is_none_or(follows);
            if !over[call.record] {
                (latest[call.record], tried[call.record]) = (Some(call), Some(index));
            }
            match event {
                Event::End(_, Outcome::Succeeded) => _ = success[call.record].get_or_insert(index),
                Event::End(..) => _ = failure[call.record].get_or_insert(index),
                _ => {}
            }
        }
        let ordering = history.runs.last().map_or(Ordering::None, |run| run.ordering);
        let has_tenants = history.runs.iter().any(|run| run.has_tenants);
        Self {
            tried,
            success,
            failure,
            parked: history.ever_parked(),
            has_tenants,
            ordering,
            commands: &history.commands,
        }
    }

    fn has_succeeded(&self, serial: Serial, by: usize) -> bool {
        self.success[serial].is_some_and(|at| at < by)
    }

    fn has_failed(&self, serial: Serial, by: usize) -> bool {
        self.failure[serial].is_some_and(|at| at < by)
    }

    /// A deferred record reaches the store with no call, and has its attempts when it comes back.
    fn may_be_deferred(&self, serial: Serial) -> bool {
        self.has_tenants && self.parked[serial]
    }

    fn is_discarded(&self, serial: Serial, by: usize) -> bool {
        self.commands.discarded.get(&serial).is_some_and(|&asked_at| asked_at <= by)
    }

    /// The moment of parking cannot be seen from outside. It follows the attempts or an operator's command,
    /// except behind a strict key.
    fn is_settled(&self, serial: Serial, by: usize) -> bool {
        let could_be_parked = self.ordering == Ordering::StrictKey
            || self.tried[serial].is_some_and(|at| at < by)
            || self.commands.parked.get(&serial).is_some_and(|&asked_at| asked_at <= by);
        self.has_succeeded(serial, by) || self.parked[serial] && could_be_parked
    }
}

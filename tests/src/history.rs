//! All that a scenario did, as plain data for the checkers.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pawl::config::Ordering;
use pawl::{Record, TopicPartition};

use crate::{Call, Commit, Event};

/// A record's number in its scenario, from 0 in the order of producing.
///
/// It travels in the timestamp, which leaves key, value and headers to the scenario, and tells apart the
/// records that a truncated or re-created log has had at one offset.
pub type Serial = usize;

/// In milliseconds this is about a day, so the timestamps stay well within Kafka's default retention.
const SERIALS: u128 = 100_000_000;

/// What the promises are checked against.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// By serial.
    pub records: Vec<Sent>,
    /// In the order in which they happened.
    pub events: Vec<Event>,
    /// On Apache Kafka these are samples, each seen a little after it was accepted.
    pub commits: Vec<Commit>,
    /// Every start of a worker.
    pub runs: Vec<Run>,
    /// The record of each entry that was in a store at the end.
    pub parked: Vec<Serial>,
    /// What operators did to single records.
    pub commands: Commands,
    /// The records that no other tenant's trouble may delay, each with the time at which Kafka had it.
    pub healthy: Vec<(Serial, Duration)>,
}

/// The records that operators' commands have changed, each with how many events came before the command was sent.
#[derive(Clone, Debug, Default)]
pub struct Commands {
    /// These may be in a store without having been called.
    pub parked: HashMap<Serial, usize>,
    /// These were in a store, and have left it without succeeding.
    pub discarded: HashMap<Serial, usize>,
}

/// A record that was produced.
#[derive(Clone, Debug)]
pub struct Sent {
    /// Where it went.
    pub partition: TopicPartition,
    /// Where it went.
    pub offset: i64,
    /// The id that its topic had.
    pub log: u128,
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// The bytes of its value.
    pub size: usize,
    /// How many events came before it.
    pub since: usize,
    /// Whether no worker owes it a call: it was deleted, aborted, discarded, or is older than the group.
    pub excused: bool,
}

/// One life of a worker.
#[derive(Clone, Debug)]
pub struct Run {
    /// Its setting.
    pub concurrency: usize,
    /// Its setting.
    pub ordering: Ordering,
    /// Its setting.
    pub max_buffered_bytes: usize,
    /// Whether it has tenants, whose records it may store without a call.
    pub has_tenants: bool,
    /// Whether the scenario froze it, evicted it or kept it from committing, after which records may repeat.
    pub disturbed: bool,
    /// Whether it reported that the group had dropped it.
    pub evicted: bool,
    /// How it ended.
    pub ending: Ending,
}

/// How a worker ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It was asked to stop, and did.
    Stopped,
    /// It was killed, or failed as the scenario expected.
    Crashed,
    /// It ended by itself, with these last words.
    Unexpected(String),
}

impl History {
    /// The start of every call, with its index among the events.
    pub fn starts(&self) -> impl Iterator<Item = (usize, Call)> {
        self.events.iter().enumerate().filter_map(|(index, event)| match event {
            Event::Start(call) => Some((index, *call)),
            _ => None,
        })
    }

    /// For each record, the index of the first event that committed past it or marked it done.
    pub fn committed_at(&self) -> Vec<Option<usize>> {
        let mut committed_at = vec![None; self.records.len()];
        let mut open: HashMap<&TopicPartition, BTreeSet<(i64, Serial)>> = HashMap::new();
        let mut records = self.records.iter().enumerate().peekable();
        for (index, event) in self.events.iter().enumerate() {
            let Event::Commit(commit) = *event else { continue };
            while let Some((serial, sent)) = records.next_if(|(_, sent)| sent.since <= index) {
                open.entry(&sent.partition).or_default().insert((sent.offset, serial));
            }
            let commit = &self.commits[commit];
            let open = open.entry(&commit.partition).or_default();
            for range in commit.marked.iter().chain([&(0..commit.offset)]) {
                let of_this_log = |&(_, serial): &(i64, Serial)| commit.is_for(self.records[serial].log);
                for (_, serial) in open.extract_if((range.start, 0)..(range.end, 0), of_this_log) {
                    committed_at[serial] = Some(index);
                }
            }
        }
        committed_at
    }

    /// For each record, whether it was ever in a store: it still is, or it was replayed or discarded from one.
    pub fn ever_parked(&self) -> Vec<bool> {
        let mut parked = vec![false; self.records.len()];
        let replayed = self.starts().filter(|(_, call)| call.replay).map(|(_, call)| call.record);
        let seen_there = self.parked.iter().chain(self.commands.discarded.keys()).copied();
        replayed.chain(seen_there).for_each(|serial| parked[serial] = true);
        parked
    }

    /// Names a record in an objection.
    pub fn name(&self, serial: Serial) -> String {
        let Sent { partition, offset, .. } = &self.records[serial];
        format!("record {serial} ({partition}:{offset})")
    }
}

pub(crate) fn timestamp_of(serial: Serial) -> i64 {
    static BASE: LazyLock<u128> = LazyLock::new(|| (millis(SystemTime::now()) / SERIALS - 1) * SERIALS);
    (*BASE + serial as u128) as i64
}

pub(crate) fn serial_of(record: &Record) -> Serial {
    serial_at(millis(record.timestamp().expect("a scenario's records have timestamps")) as i64)
}

pub(crate) fn serial_at(timestamp: i64) -> Serial {
    (timestamp as u128 % SERIALS) as Serial
}

fn millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap().as_millis()
}

//! Running counts of the entries, so that no question about them all needs a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use prost::Message;

use super::ages::{Ages, SavedPeriod};
use super::format::{Stage, State};
use crate::TopicPartition;
use crate::status::DeadLetterCounts;

/// What an entry is charged against `dead_letters.max_bytes` for its keys and counters.
const ENTRY_OVERHEAD: u64 = 256;
/// Errors beyond this many kinds are counted together.
const MAX_ERROR_KINDS: usize = 1000;
const OTHER_ERRORS: &str = "(other errors)";

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct EntryCounts {
    groups: BTreeMap<Group, Sum>,
    /// The kinds that have a count of their own. None is dropped until the store is empty, so an entry
    /// always leaves the group that it joined.
    kinds: BTreeSet<Arc<str>>,
    by_stage: [u64; 3],
    pub(crate) ages: Ages,
    bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    pub(crate) partition: TopicPartition,
    pub(crate) stage: Stage,
    /// The last error's [kind](error_kind).
    pub(crate) error: Arc<str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sum {
    pub(crate) entries: u64,
    pub(crate) bytes: u64,
}

impl EntryCounts {
    pub(crate) fn groups(&self) -> impl Iterator<Item = (&Group, &Sum)> {
        self.groups.iter()
    }

    pub(crate) fn totals(&self) -> DeadLetterCounts {
        let [waiting, held, exhausted] = self.by_stage;
        DeadLetterCounts { waiting, held, exhausted, bytes: self.bytes }
    }

    /// The kind under which an error is counted.
    pub(super) fn kind_of(&self, error: &str) -> Arc<str> {
        self.known_kind(&error_kind(error))
    }

    pub(super) fn add(&mut self, partition: &TopicPartition, state: &State) {
        let group = self.group(partition, state);
        self.add_sum(group, Sum { entries: 1, bytes: charge(state) });
        self.ages.add(state);
    }

    pub(super) fn remove(&mut self, partition: &TopicPartition, state: &State) {
        let group = self.group(partition, state);
        let sum = self.groups.entry(group.clone()).or_default();
        sum.entries -= 1;
        sum.bytes -= charge(state);
        if sum.entries == 0 {
            self.groups.remove(&group);
        }
        self.by_stage[group.stage as usize] -= 1;
        self.bytes -= charge(state);
        self.ages.remove(state);
        if self.groups.is_empty() {
            self.kinds.clear();
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let groups = self.groups.iter().map(|(group, sum)| SavedGroup {
            topic: group.partition.topic().into(),
            partition: group.partition.partition(),
            stage: group.stage.into(),
            error: group.error.to_string(),
            entries: sum.entries,
            bytes: sum.bytes,
        });
        let kinds = self.kinds.iter().map(|kind| kind.to_string()).collect();
        Saved { groups: groups.collect(), kinds, periods: self.ages.save() }.encode_to_vec()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let saved = Saved::decode(bytes).ok()?;
        let mut counts = Self { kinds: saved.kinds.into_iter().map(Arc::from).collect(), ..Self::default() };
        for group in saved.groups {
            let (partition, stage) = (TopicPartition::new(&group.topic, group.partition), group.stage());
            let sum = Sum { entries: group.entries, bytes: group.bytes };
            counts.add_sum(Group { partition, stage, error: group.error.into() }, sum);
        }
        counts.ages = Ages::load(&saved.periods, counts.totals().total())?;
        Some(counts)
    }

    fn add_sum(&mut self, group: Group, added: Sum) {
        self.by_stage[group.stage as usize] += added.entries;
        self.bytes += added.bytes;
        let sum = self.groups.entry(group).or_default();
        sum.entries += added.entries;
        sum.bytes += added.bytes;
    }

    fn group(&mut self, partition: &TopicPartition, state: &State) -> Group {
        let kind = error_kind(&state.last_error);
        if self.kinds.len() < MAX_ERROR_KINDS && !self.kinds.contains(&*kind) {
            self.kinds.insert(kind.as_str().into());
        }
        Group { partition: partition.clone(), stage: state.stage(), error: self.known_kind(&kind) }
    }

    fn known_kind(&self, kind: &str) -> Arc<str> {
        self.kinds.get(kind).cloned().unwrap_or_else(|| OTHER_ERRORS.into())
    }
}

fn charge(state: &State) -> u64 {
    ENTRY_OVERHEAD + state.size + (state.first_error.len() + state.last_error.len()) as u64
}

/// An error without what varies from record to record: each word that holds a digit becomes `#`. HTTP
/// statuses stay, since they are the kind.
pub(crate) fn error_kind(error: &str) -> String {
    const MAX_LEN: usize = 160;
    let is_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let mut kind = String::new();
    let mut rest = &error[..error.floor_char_boundary(4 * MAX_LEN)];
    while let Some(first) = rest.chars().next() {
        let (run, tail) = rest.split_at(rest.find(|c| is_word(c) != is_word(first)).unwrap_or(rest.len()));
        let is_status =
            run.len() == 3 && ["HTTP ", "status ", "answered "].iter().any(|lead| kind.ends_with(lead));
        kind.push_str(if run.contains(|c: char| c.is_ascii_digit()) && !is_status { "#" } else { run });
        rest = tail;
    }
    kind.truncate(kind.floor_char_boundary(MAX_LEN));
    kind
}

#[derive(Message)]
struct Saved {
    #[prost(message, repeated, tag = 1)]
    groups: Vec<SavedGroup>,
    #[prost(string, repeated, tag = 2)]
    kinds: Vec<String>,
    #[prost(message, repeated, tag = 3)]
    periods: Vec<SavedPeriod>,
}

#[derive(Message)]
struct SavedGroup {
    #[prost(string, tag = 1)]
    topic: String,
    #[prost(int32, tag = 2)]
    partition: i32,
    #[prost(enumeration = "Stage", tag = 3)]
    stage: i32,
    #[prost(string, tag = 4)]
    error: String,
    #[prost(uint64, tag = 5)]
    entries: u64,
    #[prost(uint64, tag = 6)]
    bytes: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_that_differ_only_in_numbers_and_ids_are_one_kind() {
        assert_eq!(error_kind("order 17 (3f2a-9c) got HTTP 503"), "order # (#) got HTTP 503");
    }

    #[test]
    fn endless_kinds_of_error_take_bounded_room_and_still_add_up() {
        let partition = TopicPartition::new("t", 0);
        let word = |n: usize| n.to_string().bytes().map(|digit| char::from(digit + 49)).collect();
        let states: Vec<_> = (0..3000).map(|n| State { last_error: word(n), ..State::default() }).collect();
        let mut counts = EntryCounts::default();
        states.iter().for_each(|state| counts.add(&partition, state));
        assert_eq!((counts.groups().count(), counts.totals().waiting), (MAX_ERROR_KINDS + 1, 3000));
        assert_eq!(EntryCounts::decode(&counts.encode()).as_ref(), Some(&counts));
        states.iter().for_each(|state| counts.remove(&partition, state));
        assert_eq!(counts, EntryCounts::default());
    }
}

//! Running counts of the entries, so that no question about them all needs a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::ages::{Ages, SavedPeriod};
use super::format::{Stage, State};
use crate::TopicPartition;
use crate::model::Tenant;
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
    ages: BTreeMap<TopicPartition, Ages>,
    /// The deferred entries of each tenant in each partition.
    backlogs: BTreeMap<(Tenant, TopicPartition), u64>,
    /// The partitions whose entries are on the disk, but no longer this store's to answer for.
    hidden: BTreeSet<TopicPartition>,
    /// The sums of the other partitions, and of the hidden ones, by stage.
    shown: [Sum; 4],
    unshown: [Sum; 4],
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

impl Sum {
    pub(super) fn of(state: &State) -> Self {
        let errors = state.first_error.len() + state.last_error.len();
        Self { entries: 1, bytes: ENTRY_OVERHEAD + state.size + errors as u64 }
    }

    fn add(&mut self, other: Self) {
        self.entries += other.entries;
        self.bytes += other.bytes;
    }

    fn subtract(&mut self, other: Self) {
        self.entries -= other.entries;
        self.bytes -= other.bytes;
    }
}

impl EntryCounts {
    pub(crate) fn groups(&self) -> impl Iterator<Item = (&Group, &Sum)> {
        self.groups.iter().filter(|(group, _)| !self.hidden.contains(&group.partition))
    }

    pub(crate) fn totals(&self) -> DeadLetterCounts {
        let [waiting, held, exhausted, deferred] = self.shown.map(|sum| sum.entries);
        DeadLetterCounts {
            waiting,
            held,
            exhausted,
            deferred,
            bytes: self.shown.iter().map(|sum| sum.bytes).sum(),
        }
    }

    /// How many entries each tenant has deferred.
    pub(crate) fn backlogs(&self) -> BTreeMap<Tenant, u64> {
        let mut backlogs = BTreeMap::new();
        for ((tenant, _), entries) in self.backlogs.iter().filter(|((_, it), _)| !self.hidden.contains(it)) {
            *backlogs.entry(tenant.clone()).or_default() += entries;
        }
        backlogs
    }

    pub(super) fn backlog_count(&self) -> usize {
        self.backlogs.len()
    }

    pub(super) fn deferred_bytes(&self) -> u64 {
        self.shown[Stage::Deferred as usize].bytes
    }

    pub(super) fn bytes_with_hidden(&self) -> u64 {
        self.shown.iter().chain(&self.unshown).map(|sum| sum.bytes).sum()
    }

    /// The age of the oldest waiting, held, exhausted and deferred entry.
    pub(super) fn oldest_ages(&self, now_millis: i64) -> [Duration; 4] {
        let shown = self.ages.iter().filter(|(partition, _)| !self.hidden.contains(partition));
        let older = |a: [Duration; 4], b: [Duration; 4]| std::array::from_fn(|stage| a[stage].max(b[stage]));
        shown.map(|(_, ages)| ages.oldest(now_millis)).fold([Duration::ZERO; 4], older)
    }

    /// The kind under which an error is counted.
    pub(super) fn kind_of(&self, error: &str) -> Arc<str> {
        self.known_kind(&error_kind(error))
    }

    pub(super) fn set_hidden(&mut self, partition: &TopicPartition, is_hidden: bool) {
        let has_changed =
            if is_hidden { self.hidden.insert(partition.clone()) } else { self.hidden.remove(partition) };
        if !has_changed {
            return;
        }
        let (from, to) = if is_hidden {
            (&mut self.shown, &mut self.unshown)
        } else {
            (&mut self.unshown, &mut self.shown)
        };
        for (group, &sum) in self.groups.iter().filter(|(group, _)| group.partition == *partition) {
            from[group.stage as usize].subtract(sum);
            to[group.stage as usize].add(sum);
        }
    }

    pub(super) fn add(&mut self, partition: &TopicPartition, state: &State) {
        let group = self.group(partition, state);
        self.add_sum(group, Sum::of(state));
        self.ages.entry(partition.clone()).or_default().add(state);
        if state.stage() == Stage::Deferred {
            *self.backlogs.entry((state.tenant().into(), partition.clone())).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, partition: &TopicPartition, state: &State) {
        let group = self.group(partition, state);
        self.total_of(&group).subtract(Sum::of(state));
        let sum = self.groups.entry(group.clone()).or_default();
        sum.subtract(Sum::of(state));
        if sum.entries == 0 {
            self.groups.remove(&group);
        }
        let ages = self.ages.entry(partition.clone()).or_default();
        ages.remove(state);
        if *ages == Ages::default() {
            self.ages.remove(partition);
        }
        if state.stage() == Stage::Deferred
            && let Some((backlog, entries @ 2..)) =
                self.backlogs.remove_entry(&(state.tenant().into(), partition.clone()))
        {
            self.backlogs.insert(backlog, entries - 1);
        }
        if self.groups.is_empty() {
            self.kinds.clear();
        }
    }

    /// Leaves out the kinds that no entry has, since they may quote an erased record. `None` if that would move entries
    /// out of the other errors.
    pub(super) fn encode(&self) -> Option<Vec<u8>> {
        let mut kinds: BTreeSet<_> = self.groups.keys().map(|group| &group.error).collect();
        let has_others = kinds.remove(&Arc::from(OTHER_ERRORS));
        if has_others && kinds.len() < self.kinds.len() {
            return None;
        }
        let groups = self.groups.iter().map(|(group, sum)| SavedGroup {
            topic: group.partition.topic().into(),
            partition: group.partition.partition(),
            stage: group.stage.into(),
            error: group.error.to_string(),
            entries: sum.entries,
            bytes: sum.bytes,
        });
        let ages = self.ages.iter().map(|(partition, ages)| SavedAges {
            topic: partition.topic().into(),
            partition: partition.partition(),
            periods: ages.save(),
        });
        let kinds = kinds.iter().map(|kind| kind.to_string()).collect();
        let backlogs = self.backlogs.iter().map(|((tenant, partition), &entries)| SavedBacklog {
            topic: partition.topic().into(),
            partition: partition.partition(),
            tenant: tenant.to_string(),
            entries,
        });
        Some(
            Saved { groups: groups.collect(), kinds, ages: ages.collect(), backlogs: backlogs.collect() }
                .encode_to_vec(),
        )
    }

    /// `None` unless the ages account for all entries, which they do not in what an earlier release has saved.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let saved = Saved::decode(bytes).ok()?;
        let mut counts = Self { kinds: saved.kinds.into_iter().map(Arc::from).collect(), ..Self::default() };
        for group in saved.groups {
            let (partition, stage) = (TopicPartition::new(&group.topic, group.partition), group.stage());
            let sum = Sum { entries: group.entries, bytes: group.bytes };
            counts.add_sum(Group { partition, stage, error: group.error.into() }, sum);
        }
        for ages in saved.ages {
            counts.ages.insert(TopicPartition::new(&ages.topic, ages.partition), Ages::load(&ages.periods));
        }
        for SavedBacklog { topic, partition, tenant, entries } in saved.backlogs {
            counts.backlogs.insert((tenant.into(), TopicPartition::new(&topic, partition)), entries);
        }
        let entries: u64 = counts.shown.iter().map(|sum| sum.entries).sum();
        (counts.ages.values().map(Ages::entries).sum::<u64>() == entries).then_some(counts)
    }

    fn add_sum(&mut self, group: Group, added: Sum) {
        self.total_of(&group).add(added);
        self.groups.entry(group).or_default().add(added);
    }

    fn total_of(&mut self, group: &Group) -> &mut Sum {
        let totals = if self.hidden.contains(&group.partition) { &mut self.unshown } else { &mut self.shown };
        &mut totals[group.stage as usize]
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
    /// Tag 3 had the periods of all partitions together.
    #[prost(message, repeated, tag = 4)]
    ages: Vec<SavedAges>,
    #[prost(message, repeated, tag = 5)]
    backlogs: Vec<SavedBacklog>,
}

#[derive(Message)]
struct SavedBacklog {
    #[prost(string, tag = 1)]
    topic: String,
    #[prost(int32, tag = 2)]
    partition: i32,
    #[prost(string, tag = 3)]
    tenant: String,
    #[prost(uint64, tag = 4)]
    entries: u64,
}

#[derive(Message)]
struct SavedAges {
    #[prost(string, tag = 1)]
    topic: String,
    #[prost(int32, tag = 2)]
    partition: i32,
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
        assert_eq!(EntryCounts::decode(&counts.encode().unwrap()).as_ref(), Some(&counts));
        states.iter().for_each(|state| counts.remove(&partition, state));
        assert_eq!(counts, EntryCounts::default());
    }

    #[test]
    fn a_hidden_partition_is_in_no_total_or_age_but_takes_room() {
        let [hidden, shown] = [0, 1].map(|partition| TopicPartition::new("t", partition));
        let (old, new) = (State::default(), State { parked_at: 3_600_000, ..State::default() });
        let mut counts = EntryCounts::default();
        counts.add(&hidden, &old);
        counts.add(&hidden, &old);
        counts.add(&shown, &new);
        counts.set_hidden(&hidden, true);
        counts.remove(&hidden, &old);
        assert_eq!((counts.totals().total(), counts.groups().count()), (1, 1));
        assert_eq!(counts.oldest_ages(3_600_000)[0], Duration::ZERO);
        assert_eq!(counts.bytes_with_hidden(), 2 * counts.totals().bytes);
        counts.set_hidden(&hidden, false);
        assert_eq!((counts.totals().total(), counts.oldest_ages(3_600_000)[0].as_secs()), (2, 3300));
    }

    #[test]
    fn the_error_of_an_entry_that_has_left_is_not_saved() {
        let partition = TopicPartition::new("t", 0);
        let [stays, leaves] =
            ["down", "no such user as Ada"].map(|it| State { last_error: it.into(), ..State::default() });
        let mut counts = EntryCounts::default();
        counts.add(&partition, &stays);
        counts.add(&partition, &leaves);
        counts.remove(&partition, &leaves);
        assert!(!String::from_utf8_lossy(&counts.encode().unwrap()).contains("Ada"));
    }
}

//! The fetcher against a model of librdkafka, one broker and the session, on a clock that counts milliseconds.

use super::*;
use crate::engine::Settings;

const MIB: usize = 1 << 20;
/// What the model's session buffers in all, and what a record costs in librdkafka beside its bytes.
const BUFFER: usize = 48 * MIB;
const OVERHEAD: usize = 450;

#[derive(Clone, Copy)]
struct Load {
    partitions: usize,
    /// The rest have no records.
    busy: usize,
    /// The first so many never finish a record.
    stuck: usize,
    round_trip: u64,
    link_bytes_per_milli: usize,
    record_bytes: usize,
    compression: usize,
    batch_records: usize,
    handled_per_milli: usize,
    limits: FetchLimits,
}

struct Part {
    fetching: Fetching,
    unfetched: usize,
    queued: usize,
    buffered: usize,
    /// Counts its pauses, each of which voids the fetch in flight.
    version: u32,
    is_known: bool,
    last_read: u64,
}

#[derive(Debug, Default)]
struct Seen {
    handled: usize,
    fetches: usize,
    pauses: usize,
    longest_wait: u64,
    longest_fetch: u64,
    most_queued_bytes: usize,
}

struct Model {
    load: Load,
    fetcher: Fetcher,
    parts: Vec<Part>,
    sizes: FetchSizes,
    /// librdkafka's list of the partitions to fetch, and the one that the next request begins with.
    list: Vec<usize>,
    first: usize,
    /// When the answer comes, and what it brings.
    in_flight: Option<(u64, Vec<Fetched>)>,
    seen: Seen,
}

struct Fetched {
    index: usize,
    version: u32,
    records: usize,
}

fn usual() -> Load {
    Load {
        partitions: 8,
        busy: usize::MAX,
        stuck: 0,
        round_trip: 50,
        link_bytes_per_milli: MIB / 2,
        record_bytes: 1024,
        compression: 1,
        batch_records: 64,
        handled_per_milli: 100_000,
        limits: Settings::for_tests().fetches,
    }
}

fn run(load: Load, seconds: u64) -> Seen {
    let start = Instant::now();
    let part = |index| Part {
        fetching: Fetching::new(start),
        unfetched: if index < load.busy { 1 << 30 } else { 0 },
        queued: 0,
        buffered: 0,
        version: 0,
        is_known: false,
        last_read: 0,
    };
    let mut model = Model {
        load,
        fetcher: Fetcher::new(load.limits, start),
        parts: (0..load.partitions).map(part).collect(),
        sizes: load.limits.most,
        list: Vec::new(),
        first: 0,
        in_flight: None,
        seen: Seen::default(),
    };
    model.fetcher.note_assignment(start);
    for milli in 0..seconds * 1000 {
        let now = start + Duration::from_millis(milli);
        model.check(now);
        model.fetch(milli);
        model.read(now, milli);
    }
    let wanting = model.parts.iter().filter(|part| part.unfetched > 0 && part.buffered == 0);
    let waits = wanting.map(|part| seconds * 1000 - part.last_read);
    Seen { longest_wait: waits.fold(model.seen.longest_wait, u64::max), ..model.seen }
}

impl Part {
    fn backlog(&self) -> Backlog {
        Backlog {
            queued: self.queued,
            lag: if self.is_known { self.queued + self.unfetched } else { 0 } as u64,
        }
    }
}

impl Model {
    fn share(&self) -> usize {
        (BUFFER / self.load.partitions / (self.load.record_bytes + OVERHEAD)).max(1)
    }

    fn check(&mut self, now: Instant) {
        if now < self.fetcher.next_check {
            return;
        }
        let share = self.share();
        let mut demands = Vec::new();
        for (index, part) in self.parts.iter_mut().enumerate() {
            let backlog = part.backlog();
            if part.queued > 0 || part.fetching.wants_a_look(now) {
                self.fetcher.note_backlog(now, &mut part.fetching, backlog);
            }
            let (is_running_low, is_dry) = (part.buffered <= share / 2, part.buffered == 0);
            demands.push(Demand {
                id: PartitionId(index),
                fetching: &mut part.fetching,
                is_running_low,
                is_dry,
            });
        }
        let plan = self.fetcher.check(now, &mut demands);
        self.sizes = plan.sizes.unwrap_or(self.sizes);
        for PartitionId(index) in plan.pause {
            let part = &mut self.parts[index];
            part.unfetched += std::mem::take(&mut part.queued);
            part.version += 1;
            self.seen.pauses += 1;
            self.leave_list(index);
        }
    }

    fn leave_list(&mut self, index: usize) {
        let Some(place) = self.list.iter().position(|&other| other == index) else { return };
        self.list.remove(place);
        self.first -= usize::from(place < self.first);
        self.first %= self.list.len().max(1);
    }

    fn fetch(&mut self, milli: u64) {
        if let Some((_, answer)) = self.in_flight.take_if(|(due, _)| *due <= milli) {
            for Fetched { index, version, records } in answer {
                let part = &mut self.parts[index];
                part.is_known = true;
                if part.version == version {
                    part.unfetched -= records;
                    part.queued += records;
                }
            }
            let queued: usize = self.parts.iter().map(|part| part.queued).sum();
            self.seen.most_queued_bytes =
                self.seen.most_queued_bytes.max(queued * (self.load.record_bytes + OVERHEAD));
        }
        if self.in_flight.is_none() {
            self.send(milli);
        }
    }

    fn send(&mut self, milli: u64) {
        for index in 0..self.parts.len() {
            let part = &self.parts[index];
            if part.fetching.is_paused || part.queued >= self.sizes.queued_records {
                self.leave_list(index);
            } else if !self.list.contains(&index) {
                self.list.push(index);
            }
        }
        if self.list.is_empty() {
            return;
        }
        let batch_bytes = self.load.batch_records * self.load.record_bytes / self.load.compression;
        let (mut bytes, mut answer) = (0, Vec::new());
        for &index in self.list[self.first..].iter().chain(&self.list[..self.first]) {
            let room = self.sizes.wire_bytes.saturating_sub(bytes).min(self.load.limits.partition_wire_bytes);
            let batches = (room / batch_bytes).max(usize::from(bytes == 0));
            let records = (batches * self.load.batch_records).min(self.parts[index].unfetched);
            bytes += records / self.load.batch_records * batch_bytes;
            answer.push(Fetched { index, version: self.parts[index].version, records });
        }
        self.first = (self.first + 1) % self.list.len();
        let at_the_broker = match bytes {
            0 => self.sizes.wait.as_millis() as u64,
            _ => bytes.div_ceil(self.load.link_bytes_per_milli) as u64,
        };
        self.seen.fetches += 1;
        self.seen.longest_fetch = self.seen.longest_fetch.max(self.load.round_trip + at_the_broker);
        self.in_flight = Some((milli + self.load.round_trip + at_the_broker, answer));
    }

    fn read(&mut self, now: Instant, milli: u64) {
        let (share, mut allowance) = (self.share(), self.load.handled_per_milli);
        for step in 0..self.parts.len() {
            let index = (milli as usize + step) % self.parts.len();
            let part = &mut self.parts[index];
            let handled =
                if index < self.load.stuck { 0 } else { allowance.min(part.buffered + part.queued) };
            let read = (share + handled - part.buffered).min(part.queued);
            if part.buffered == 0 && read > 0 {
                self.seen.longest_wait = self.seen.longest_wait.max(milli - part.last_read);
            }
            allowance -= handled;
            self.seen.handled += handled;
            self.fetcher.note_used(handled * (self.load.record_bytes + OVERHEAD));
            part.buffered = part.buffered + read - handled;
            part.queued -= read;
            if read + handled > 0 {
                part.last_read = milli;
            }
            if read > 0 {
                let left = part.backlog();
                self.fetcher.note_read(now, &mut part.fetching, &vec![self.load.record_bytes; read], left);
            }
        }
    }
}

/// What librdkafka's own sizes would bring in so many seconds, with no limit on memory.
fn unbounded_records(load: Load, seconds: usize) -> usize {
    let bytes = load.busy.min(load.partitions).min(50) * MIB;
    let millis = load.round_trip as usize + bytes / load.link_bytes_per_milli;
    seconds * 1000 * bytes * load.compression / load.record_bytes / millis
}

#[test]
fn a_distant_broker_is_read_nearly_as_fast_as_with_no_limit_on_memory() {
    for round_trip in [2, 10, 50] {
        for (partitions, busy, percent) in [(1, 1, 95), (8, 8, 95), (8, 1, 95), (300, 300, 80)] {
            let load = Load { partitions, busy, round_trip, ..usual() };
            let seen = run(load, 10);
            assert!(
                100 * seen.handled >= percent * unbounded_records(load, 10),
                "{partitions} at {round_trip}: {seen:?}"
            );
        }
    }
}

#[test]
fn each_of_a_thousand_partitions_with_large_batches_has_its_turn_whatever_the_handlers_speed() {
    for handled_per_milli in [100_000, 10] {
        let seen = run(Load { partitions: 1000, batch_records: 976, handled_per_milli, ..usual() }, 30);
        assert!(seen.longest_wait < 15_000, "{seen:?}");
    }
}

#[test]
fn a_batch_that_is_too_large_for_its_fetch_reaches_every_partition() {
    let most = FetchSizes { wire_bytes: 8 << 10, ..usual().limits.most };
    let limits = FetchLimits { budget: MIB, partition_wire_bytes: 8 << 10, most };
    let seen = run(Load { partitions: 60, round_trip: 100, handled_per_milli: 1, limits, ..usual() }, 60);
    assert!(seen.longest_wait < 15_000, "{seen:?}");
}

#[test]
fn queues_stay_within_the_budget_however_much_records_grow() {
    for (record_bytes, compression, batch_records) in [(100, 5, 3000), (1024, 1, 64), (900 << 10, 5, 1)] {
        for (partitions, stuck) in [(8, 0), (8, 8), (1000, 0), (1000, 500), (1000, 1000)] {
            let load = Load {
                partitions,
                stuck,
                record_bytes,
                compression,
                batch_records,
                round_trip: 2,
                ..usual()
            };
            let seen = run(load, 2);
            assert!(
                seen.most_queued_bytes <= load.limits.budget / 2 * 5,
                "{record_bytes}, {stuck} of {partitions}: {seen:?}"
            );
        }
    }
}

#[test]
fn handlers_that_are_slower_than_the_network_take_no_turns_once_the_buffer_is_full() {
    for handled_per_milli in [1, 20, 100] {
        let small = Load { record_bytes: 100, compression: 5, batch_records: 500, ..usual() };
        let seen = run(Load { round_trip: 10, handled_per_milli, ..small }, 20);
        assert!(seen.pauses <= 8 && seen.handled > 19_500 * handled_per_milli, "{seen:?}");
    }
}

#[test]
fn a_stuck_partition_gives_up_its_queue_once_much_has_passed_it() {
    assert_eq!(run(Load { stuck: 1, ..usual() }, 5).pauses, 1);
    assert_eq!(run(Load { stuck: 8, ..usual() }, 5).pauses, 0);
}

#[test]
fn a_slow_link_gets_no_fetch_that_takes_long() {
    let seen = run(Load { partitions: 300, link_bytes_per_milli: 1000, ..usual() }, 60);
    assert!(seen.longest_fetch < 5000 && seen.handled > 30_000, "{seen:?}");
}

#[test]
fn an_idle_worker_fetches_twice_a_second() {
    let [short, long] =
        [10, 20].map(|seconds| run(Load { busy: 0, round_trip: 0, ..usual() }, seconds).fetches);
    assert_eq!(long - short, 20);
}

#[test]
fn partitions_that_use_what_they_fetch_keep_their_turns_for_a_whole_round() {
    // The handlers are a little faster than the link, so the buffer is full for a while after each fetch.
    let seen = run(Load { partitions: 100, handled_per_milli: 600, round_trip: 10, ..usual() }, 20);
    assert!(seen.pauses < 300, "{seen:?}");
}

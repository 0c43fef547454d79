//! What becomes of dead letters: their key order, their copy in Kafka, and the troubles that make them.

mod backlogs;
mod changed_copy;
pub mod copy_setup;
mod draining;
pub mod outages;
mod poison;
mod publishing;
mod strict_key;
mod topic_copy;

use std::fs;

use pawl::ops::{Client, Discard, Filter, Replay};
use pawl_tests::{Act, Input, Scenario, Worker};

use super::scenario;

/// A scenario whose workers keep a topic copy.
pub fn copied(partitions: usize) -> Scenario {
    let s = scenario(partitions);
    s.set("dead_letters.topic", copy_topic(&s));
    s
}

pub fn copy_topic(s: &Scenario) -> String {
    format!("{}.pawl", s.group())
}

/// Records that are parked at once, each with a key of its own, dealt over the partitions.
pub fn hopeless(count: usize, partitions: usize) -> impl Iterator<Item = Input> {
    (0..count).map(move |n| Input::new(Act::Permanent).partition(n % partitions).key(n))
}

pub fn wait_for_entries(worker: &Worker, count: u64) {
    worker.wait_until(&format!("{count} entries"), |status| status.dead_letters.total() == count);
}

/// Stops a worker, deletes its store, and starts it again.
pub fn replace_disk(s: &Scenario, name: &str, worker: &Worker, partitions: usize) -> Worker {
    worker.stop();
    fs::remove_dir_all(s.store(name)).unwrap();
    let successor = s.worker(name).start();
    successor.wait_to_own(partitions);
    successor
}

/// The offsets of the entries in a store.
fn offsets(s: &Scenario, name: &str) -> Vec<i64> {
    s.dead_letters(name).iter().map(|letter| letter.entry.offset).collect()
}

/// Chooses the entries at these offsets.
fn at(s: &Scenario, name: &str, offsets: impl IntoIterator<Item = i64>) -> Filter {
    let offsets = Vec::from_iter(offsets);
    let entries = s.dead_letters(name).into_iter().map(|letter| letter.entry);
    Filter::ids(entries.filter(|entry| offsets.contains(&entry.offset)).map(|entry| entry.id))
}

/// As `pawl dlq replay`, whether or not the worker runs.
pub fn replay(s: &Scenario, name: &str, filter: Filter) {
    let mut replay = Replay::new(filter);
    operate(s, name, async |client| while client.replay(&mut replay).await.unwrap().next.is_some() {});
}

/// As `pawl dlq discard`, whether or not the worker runs.
fn discard(s: &Scenario, name: &str, filter: Filter) {
    let mut discard = Discard::new(filter);
    operate(s, name, async |client| while client.discard(&mut discard).await.unwrap().next.is_some() {});
}

fn operate<T>(s: &Scenario, name: &str, steps: impl AsyncFnOnce(&Client) -> T) -> T {
    s.block_on(async {
        let client = Client::open(s.store(name)).await.unwrap();
        let result = steps(&client).await;
        client.close().await;
        result
    })
}

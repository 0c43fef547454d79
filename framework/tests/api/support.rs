use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pawl::testing::{Sandbox, TestWorker};
use pawl::{Batch, BatchHandler, Message, Record, Worker};
pub use pawl_waiting::until;

pub const TOPIC: &str = "orders";
pub const MS: Duration = Duration::from_millis(1);
/// Longer than any test waits.
pub const FOREVER: Duration = Duration::from_secs(600);

/// What a handler has seen, for its test to look at.
#[derive(Debug)]
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, item: T) {
        self.0.lock().push(item);
    }

    pub fn items(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// With one partition, a record's offset is its place among those sent.
pub fn one_partition() -> Sandbox {
    Sandbox::with_partitions([TOPIC], 1)
}

pub fn message(key: &str, value: impl ToString) -> Message {
    Message::to(TOPIC).key(key).value(value.to_string())
}

/// Messages whose values count from 0, spread over `keys` keys, or over none.
pub fn numbered(count: usize, keys: Option<usize>) -> impl Iterator<Item = Message> {
    (0..count).map(move |n| match keys {
        Some(keys) => message(&(n % keys).to_string(), n),
        None => Message::to(TOPIC).value(n.to_string()),
    })
}

pub fn number(record: &Record) -> usize {
    record.json().unwrap()
}

pub fn numbers(batch: &Batch) -> Vec<usize> {
    batch.iter().map(number).collect()
}

pub async fn parked(worker: &TestWorker) -> Vec<i64> {
    worker.dead_letters().await.iter().map(|letter| letter.entry.offset).collect()
}

pub async fn start_batched(
    kafka: &Sandbox,
    handler: impl BatchHandler,
    size: usize,
    linger: Duration,
) -> TestWorker {
    let handler = Arc::new(handler);
    kafka.start_with(move |config| Worker::batched(config, handler.clone(), size, linger)).await
}

/// Lets the worker see all the messages at once, so that the first batches are the same in every run.
pub async fn send_at_once(kafka: &Sandbox, worker: &TestWorker, messages: impl Iterator<Item = Message>) {
    worker.handle().pause().await.unwrap();
    let sent = kafka.send_all(messages).await.len();
    until(async || worker.status().await.buffered_records == sent).await;
    worker.handle().resume().await.unwrap();
}

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::model::{Failed, Signal};
use crate::{Failure, Record};

/// The records of one call of a [`BatchHandler`](crate::BatchHandler). Clones are cheap, and are the same batch.
///
/// For a unit test, collect one from records. Those of one key in one partition then share a lane:
///
/// ```
/// use pawl::{Batch, Record};
///
/// let record = |offset, key| Record::builder("orders").offset(offset).key(key).build();
/// let batch: Batch = [record(0, "alice"), record(1, "alice"), record(2, "bob")].into_iter().collect();
///
/// let mut seen = Vec::new();
/// for record in &batch {
///     seen.push(record.offset());
///     if record.key() == Some(b"alice") {
///         batch.fail(record, "the account is locked");
///     }
/// }
/// assert_eq!(seen, [0, 2]);
/// assert_eq!(batch.failed().len(), 1);
/// ```
#[derive(Clone)]
pub struct Batch(Arc<Shared>);

struct Shared {
    /// Each with the number of its lane.
    records: Vec<(usize, Record)>,
    /// Each record's index by its address, made when the first is named.
    indexes: OnceLock<HashMap<usize, usize>>,
    failures: Mutex<Failures>,
}

#[derive(Default)]
struct Failures {
    /// The earliest of each lane, with its record's index.
    by_lane: HashMap<usize, (usize, Failure, Failed)>,
    /// Whether a record was named that is not in the batch.
    stray: bool,
}

impl Batch {
    /// The records, those of each lane in order.
    ///
    /// Once a record has been named with [`fail`](Self::fail), this leaves out the later ones of its lane, which
    /// must not overtake it.
    pub fn iter(&self) -> Records<'_> {
        Records { batch: &self.0, next: 0 }
    }

    /// How many records there are, failed or not.
    pub fn len(&self) -> usize {
        self.0.records.len()
    }

    /// Whether there are none, which is never so in a worker.
    pub fn is_empty(&self) -> bool {
        self.0.records.is_empty()
    }

    /// Names a record that failed, so that the others can succeed. It is retried or parked as `failure` says.
    ///
    /// Later records of its lane run again after it, whether or not this call has handled them. If the call then
    /// fails as a whole, the names are forgotten. So they are if `record` is not from this batch, which fails it.
    pub fn fail(&self, record: &Record, failure: impl Into<Failure>) {
        let Shared { records, indexes, failures } = &*self.0;
        let indexes = indexes.get_or_init(|| {
            records.iter().enumerate().map(|(index, (_, record))| (record.address(), index)).collect()
        });
        let failure = failure.into();
        let summary = failure.summarize();
        let mut failures = failures.lock();
        match indexes.get(&record.address()) {
            Some(&index) if failures.is_behind(records[index].0, index) => {}
            Some(&index) => drop(failures.by_lane.insert(records[index].0, (index, failure, summary))),
            None => failures.stray = true,
        }
    }

    /// The first record of each lane that has been named with [`fail`](Self::fail), in the batch's order.
    pub fn failed(&self) -> Vec<&Record> {
        let mut indexes: Vec<_> = self.0.failures.lock().by_lane.values().map(|&(index, ..)| index).collect();
        indexes.sort_unstable();
        indexes.into_iter().map(|index| &self.0.records[index].1).collect()
    }

    /// Whether Pawl has asked this call to end. See [`cancelled`](Self::cancelled).
    pub fn is_cancelled(&self) -> bool {
        self.signal().is_some_and(|signal| signal.is_raised())
    }

    /// As [`Record::cancelled`]. Losing the partition of any one record cancels the whole call.
    pub async fn cancelled(&self) {
        match self.0.records.first() {
            Some((_, record)) => record.cancelled().await,
            None => std::future::pending().await,
        }
    }

    /// Takes records with the numbers of their lanes.
    pub(crate) fn new(records: Vec<(usize, Record)>) -> Self {
        Self(Arc::new(Shared { records, indexes: OnceLock::new(), failures: Mutex::default() }))
    }

    pub(super) fn signal(&self) -> Option<Arc<Signal>> {
        self.0.records.first()?.1.signal.clone()
    }

    /// The named failures, each with its record's index and its summary.
    pub(crate) fn take_failures(&self) -> Result<Vec<(usize, Failure, Failed)>, Failure> {
        let Failures { by_lane, stray } = std::mem::take(&mut *self.0.failures.lock());
        if stray {
            return Err("the handler named a failed record that is not in its batch".into());
        }
        Ok(by_lane.into_values().collect())
    }
}

impl FromIterator<Record> for Batch {
    fn from_iter<I: IntoIterator<Item = Record>>(records: I) -> Self {
        let mut lanes = HashMap::new();
        let with_lane = |(index, record): (usize, Record)| {
            let key = record.key().map(|key| (record.id().source().clone(), key.to_vec()));
            (key.map_or(index, |key| *lanes.entry(key).or_insert(index)), record)
        };
        Self::new(records.into_iter().enumerate().map(with_lane).collect())
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a Record;
    type IntoIter = Records<'a>;

    fn into_iter(self) -> Records<'a> {
        self.iter()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// What [`Batch::iter`] returns.
#[derive(Clone)]
pub struct Records<'a> {
    batch: &'a Shared,
    next: usize,
}

impl<'a> Iterator for Records<'a> {
    type Item = &'a Record;

    fn next(&mut self) -> Option<&'a Record> {
        let (records, failures) = (&self.batch.records, self.batch.failures.lock());
        let index = (self.next..records.len()).find(|&index| !failures.is_behind(records[index].0, index))?;
        self.next = index + 1;
        Some(&records[index].1)
    }
}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

impl Failures {
    fn is_behind(&self, lane: usize, index: usize) -> bool {
        self.by_lane.get(&lane).is_some_and(|&(failed, ..)| failed < index)
    }
}

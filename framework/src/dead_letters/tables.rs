//! The ordered map under the store: sled in production, and memory in the simulation.

use std::fmt::Debug;
use std::ops::Range;

use crate::Error;

pub(crate) type Row = (Vec<u8>, Vec<u8>);
pub(crate) type Rows<'a> = Box<dyn DoubleEndedIterator<Item = Result<Row, Error>> + 'a>;

/// Rows to write, or with no value to delete, all together or not at all.
pub(crate) type Batch = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// One thread writes, and any may read. After a crash, some prefix of the batches since the last sync survives.
pub(crate) trait Tables: Debug + Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error>;

    /// It may or may not see what is written meanwhile. Bodies are read only with `get`.
    fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_>;

    fn apply(&self, batch: Batch) -> Result<(), Error>;

    /// Returns once every batch so far would survive a power cut. With nothing new, it touches no disk.
    fn sync(&self) -> Result<(), Error>;

    fn is_of_first_format(&self) -> bool {
        false
    }

    /// Says why a scrub cannot go on now, if it cannot.
    fn check_scrub(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Has [`tidy`](Self::tidy) rewrite the files, until none holds a byte of any row that is gone by now.
    fn begin_scrub(&self) -> Result<(), Error> {
        Ok(())
    }

    fn is_scrubbing(&self) -> bool {
        false
    }

    /// Takes one short step of a scrub, or of freeing space, and may sync. Returns whether there was one to take.
    fn tidy(&self) -> Result<bool, Error> {
        Ok(false)
    }
}

#[cfg(test)]
pub(crate) use memory::Memory;

#[cfg(test)]
mod memory {
    use std::collections::BTreeMap;

    use parking_lot::Mutex;

    use super::*;
    use crate::ErrorKind;

    /// Tables that can fail, and lose what was not synced.
    #[derive(Debug, Default)]
    pub(crate) struct Memory(Mutex<Inner>);

    #[derive(Debug, Default)]
    struct Inner {
        rows: BTreeMap<Vec<u8>, Vec<u8>>,
        /// For each batch since the last sync, the batch that undoes it.
        undo: Vec<Batch>,
        /// How many more writes and syncs succeed, if they are to fail.
        fuse: Option<usize>,
    }

    impl Memory {
        /// Lets this many more writes and syncs succeed, and fails the rest until the next crash.
        pub(crate) fn fail_after(&self, operations: usize) {
            self.0.lock().fuse = Some(operations);
        }

        pub(crate) fn is_synced(&self) -> bool {
            self.0.lock().undo.is_empty()
        }

        /// Keeps only the first `kept` batches since the last sync.
        pub(crate) fn crash(&self, kept: usize) {
            let inner = &mut *self.0.lock();
            while inner.undo.len() > kept {
                let undo = inner.undo.pop().unwrap();
                inner.write(undo);
            }
            inner.undo.clear();
            inner.fuse = None;
        }
    }

    impl Inner {
        fn burn(&mut self) -> Result<(), Error> {
            let Some(fuse) = &mut self.fuse else { return Ok(()) };
            *fuse = fuse.checked_sub(1).ok_or_else(|| Error::new(ErrorKind::Store, "the disk has failed"))?;
            Ok(())
        }

        fn write(&mut self, batch: Batch) -> Batch {
            let swap = |(key, value): (Vec<u8>, Option<Vec<u8>>)| {
                let old = self.rows.remove(&key);
                self.rows.extend(value.map(|value| (key.clone(), value)));
                (key, old)
            };
            let mut undo: Batch = batch.into_iter().map(swap).collect();
            undo.reverse();
            undo
        }
    }

    impl Tables for Memory {
        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
            Ok(self.0.lock().rows.get(key).cloned())
        }

        fn scan(&self, keys: Range<Vec<u8>>) -> Rows<'_> {
            let rows: Vec<_> =
                self.0.lock().rows.range(keys).map(|(key, value)| Ok((key.clone(), value.clone()))).collect();
            Box::new(rows.into_iter())
        }

        fn apply(&self, batch: Batch) -> Result<(), Error> {
            let mut inner = self.0.lock();
            inner.burn()?;
            let undo = inner.write(batch);
            inner.undo.push(undo);
            Ok(())
        }

        fn sync(&self) -> Result<(), Error> {
            let mut inner = self.0.lock();
            if !inner.undo.is_empty() {
                inner.burn()?;
                inner.undo.clear();
            }
            Ok(())
        }
    }
}

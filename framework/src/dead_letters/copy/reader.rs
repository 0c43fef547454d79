//! Reads the copy for the partitions that are being restored, all at once and on one thread.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::CopyAnswer;
use super::format::{CopyRecord, Layout};
use super::link::LinkSender;
use crate::engine::Assignment;
use crate::kafka::{Scanned, Scanner};
use crate::{Error, ErrorKind, TopicPartition};

/// The reader waits for the writer after this many bytes, which bounds the memory of a restore.
const PAGE_BYTES: usize = 2 << 20;
/// About what a decoded record takes besides its bytes.
const RECORD_OVERHEAD: usize = 512;
const POLL_TIMEOUT: Duration = Duration::from_millis(5);

/// Starts the thread, which takes each assignment to read and its first offset. Dropping the sender ends it.
pub(super) fn start(
    scanner: Scanner,
    layout: Layout,
    to_writer: LinkSender,
) -> Result<Sender<(Assignment, i64)>, Error> {
    let (sender, requests) = mpsc::channel();
    let mut scans = Scans {
        scanner,
        layout,
        to_writer,
        running: BTreeMap::new(),
        waiting: BTreeMap::new(),
        unsent_bytes: 0,
    };
    crate::runtime::spawn_thread("pawl-restore", move || {
        let read = panic::catch_unwind(AssertUnwindSafe(|| scans.run(&requests)));
        let panicked = |_| Err(Error::new(ErrorKind::Internal, "the topic copy's reader panicked"));
        if let Err(error) = read.unwrap_or_else(panicked) {
            scans.to_writer.fail(error);
        }
    })?;
    Ok(sender)
}

struct Scans {
    scanner: Scanner,
    layout: Layout,
    to_writer: LinkSender,
    /// By partition of the copy. One pass serves every source partition that lives there.
    running: BTreeMap<i32, Readers>,
    waiting: BTreeMap<i32, Readers>,
    unsent_bytes: usize,
}

type Readers = BTreeMap<TopicPartition, Read>;

struct Read {
    assignment: Assignment,
    from: i64,
    page: Vec<CopyRecord>,
}

impl Scans {
    fn run(&mut self, requests: &Receiver<(Assignment, i64)>) -> Result<(), Error> {
        let mut has_scanned = false;
        loop {
            // While idle, the client still needs a poll now and then, to renew its token.
            let idle = self.running.is_empty() && self.waiting.is_empty();
            let mut next = if idle { requests.recv_timeout(Duration::from_secs(1)).ok() } else { None };
            let is_quiet = idle && next.is_none();
            if has_scanned && is_quiet {
                self.scanner.release_memory();
            }
            has_scanned = !is_quiet;
            loop {
                match next.take().map_or_else(|| requests.try_recv(), Ok) {
                    Ok((assignment, from)) => self.enqueue(assignment, from),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
            }
            self.start_scans()?;
            self.poll()?;
        }
    }

    fn enqueue(&mut self, assignment: Assignment, from: i64) {
        let readers = self.waiting.entry(self.layout.home(&assignment.partition)).or_default();
        readers.insert(assignment.partition.clone(), Read { assignment, from, page: Vec::new() });
    }

    fn start_scans(&mut self) -> Result<(), Error> {
        let startable: Vec<_> =
            self.waiting.extract_if(.., |home, _| !self.running.contains_key(home)).collect();
        for (home, readers) in startable {
            self.scanner.start(home, readers.values().map(|read| read.from).min().unwrap_or(0))?;
            self.running.insert(home, readers);
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<(), Error> {
        match self.scanner.poll(POLL_TIMEOUT)? {
            Some(Scanned::Record { partition: home, offset, key, value }) => {
                let record = CopyRecord::decode(&key, value.as_deref()).map_err(|_| {
                    let topic = self.scanner.topic();
                    let why = "Pawl did not write it; only workers may write to that topic";
                    Error::new(
                        ErrorKind::Store,
                        format!(
                            "cannot read the record at {topic}:{home}:{offset} of dead_letters.topic: {why}"
                        ),
                    )
                })?;
                let read =
                    record.as_ref().and_then(|record| self.running.get_mut(&home)?.get_mut(record.source()));
                if let Some(read) = read.filter(|read| read.from <= offset) {
                    read.page.extend(record);
                    self.unsent_bytes += RECORD_OVERHEAD + value.map_or(0, |value| value.len());
                }
                if self.unsent_bytes >= PAGE_BYTES {
                    self.send_pages();
                    let (resume, resumed) = oneshot::channel();
                    self.to_writer.answer(CopyAnswer::ReadPaused(resume));
                    // An error means that the store has ended, or has another copy.
                    let _ = resumed.blocking_recv();
                    self.unsent_bytes = 0;
                }
            }
            Some(Scanned::End { partition: home, offset }) => {
                self.send_pages();
                for read in self.running.remove(&home).into_iter().flat_map(Readers::into_values) {
                    self.to_writer.answer(CopyAnswer::ReadEnd(read.assignment, offset.max(read.from)));
                }
            }
            None => {}
        }
        Ok(())
    }

    fn send_pages(&mut self) {
        for read in
            self.running.values_mut().flat_map(Readers::values_mut).filter(|read| !read.page.is_empty())
        {
            self.to_writer.answer(CopyAnswer::Page(read.assignment.clone(), std::mem::take(&mut read.page)));
        }
    }
}

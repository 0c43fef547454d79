//! Reads the copy for the partitions that are being restored, all at once and on one thread.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use super::courier::Mail;
use super::format::{CopyRecord, Layout};
use crate::dead_letters::keeper::{Assignment, Request};
use crate::dead_letters::store::Durability;
use crate::kafka::{Scanned, Scanner};
use crate::{Error, ErrorKind, TopicPartition};

/// The reader waits for the writer after this many bytes, which bounds the memory of a restore.
const PAGE_BYTES: usize = 2 << 20;
/// About what a decoded record takes besides its bytes.
const RECORD_OVERHEAD: usize = 512;
const POLL_TIMEOUT: Duration = Duration::from_millis(5);

/// Dropping it ends the thread.
#[derive(Debug)]
pub(super) struct Reader(Sender<(Assignment, i64)>);

impl Reader {
    pub(super) fn start(scanner: Scanner, layout: Layout, mail: Mail) -> Result<Self, Error> {
        let (sender, requests) = mpsc::channel();
        let mut scans = Scans {
            scanner,
            layout,
            mail,
            running: BTreeMap::new(),
            waiting: BTreeMap::new(),
            unsent_bytes: 0,
        };
        crate::runtime::spawn_thread("pawl-restore", move || {
            let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| scans.run(&requests)));
            if let Err(error) = read
                .unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "the topic copy's reader panicked")))
            {
                scans.mail.fail(error);
            }
        })?;
        Ok(Self(sender))
    }

    pub(super) fn read(&self, assignment: Assignment, from: i64) {
        // A thread that is gone has said why.
        let _ = self.0.send((assignment, from));
    }
}

struct Scans {
    scanner: Scanner,
    layout: Layout,
    mail: Mail,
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
            if std::mem::replace(&mut has_scanned, !is_quiet) && is_quiet {
                self.scanner.release_memory();
            }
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
                    // An error here is the store's, and it has been reported.
                    let _ = self.mail.inbox.visit(Durability::Disk, |_, _| Ok(())).blocking_recv();
                    self.unsent_bytes = 0;
                }
            }
            Some(Scanned::End { partition: home, offset }) => {
                self.send_pages();
                for read in self.running.remove(&home).into_iter().flat_map(Readers::into_values) {
                    self.mail.answer(Request::ReadEnd(read.assignment, offset.max(read.from)));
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
            self.mail.answer(Request::Page(read.assignment.clone(), std::mem::take(&mut read.page)));
        }
    }
}

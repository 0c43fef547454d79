//! An open store: the keeper on a thread of its own.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{oneshot, watch};

use super::copy::{Courier, News, OpenCopy};
use super::directory::Directory;
use super::entries::Entries;
use super::keeper::{Assignment, Keeper, Now, Output, Reach, Reply, Request, Rules, StoreEvent, Visit};
use super::notices::{Channel, Exhausted};
use super::tally::Tally;
use crate::engine::StoreRequest;
use crate::model::LogId;
use crate::{Error, ErrorKind, TopicPartition};

/// Due times are on the calendar, which can jump, so the writer never sleeps on one for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const RESTORE_LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// Clones share the store. Its directory stays locked until it is closed and the last clone is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    pub(super) entries: Entries,
    inbox: Arc<Closer>,
    tally: Arc<Mutex<Tally>>,
    path: Arc<PathBuf>,
    is_copied: bool,
    /// Why the writer failed. The channel closes when the writer has ended.
    failure: watch::Receiver<Option<Error>>,
}

/// The writer's queue. What fills it has limits of its own: the engine's buffer, and callers that await
/// their answers.
#[derive(Clone, Debug)]
pub(super) struct Inbox(Sender<Input>);

/// Closes the store when its last clone is dropped. The topic copy's inboxes do not keep it open.
#[derive(Debug)]
struct Closer(Inbox);

#[derive(Debug)]
enum Input {
    Request(Request),
    Copy(News),
    /// Answered between rounds, even while one waits for Kafka.
    Look(oneshot::Sender<Reach>),
    Close(oneshot::Sender<()>),
}

/// Where the changes of a visit must be for it to count as done.
#[derive(Clone, Copy, Debug)]
pub(super) enum Durability {
    /// For work that touches no entry. It is no worse off if a partition goes to another worker meanwhile.
    Disk,
    DiskAndCopy,
}

impl Store {
    /// Blocks while sled recovers. `events` is called on the writer's thread.
    pub(crate) fn open(
        directory: Directory,
        rules: Rules,
        copy: Option<OpenCopy>,
        events: impl Fn(StoreEvent) + Send + 'static,
    ) -> Result<Self, Error> {
        let path = Arc::new(directory.path().to_owned());
        let keeper = Keeper::open(directory.into_tables()?, rules)?;
        let (sender, inputs) = mpsc::channel();
        let (entries, tally) = (keeper.ledger.entries.clone(), keeper.ledger.tally.clone());
        let (failed, failure) = watch::channel(None);
        let inbox = Arc::new(Closer(Inbox(sender)));
        let store = Self { entries, inbox, tally, path, is_copied: copy.is_some(), failure };
        let copy = copy.map(|copy| (copy, store.inbox.0.clone()));
        crate::runtime::spawn_thread("pawl-store", move || {
            let written = panic::catch_unwind(AssertUnwindSafe(|| write(keeper, &inputs, copy, &events)));
            let panicked =
                |_| Err(Error::new(ErrorKind::Internal, "the dead-letter store's writer panicked"));
            match written.unwrap_or_else(panicked) {
                Ok(closed) => drop(closed),
                Err(error) => {
                    events(StoreEvent::Failed(error.clone()));
                    failed.send_replace(Some(error));
                }
            }
        })?;
        Ok(store)
    }

    pub(crate) fn send(&self, request: StoreRequest) {
        self.inbox.0.send(request.into());
    }

    /// Runs `work` on the writer's thread, and returns once what it changed is durable.
    pub(crate) async fn visit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Keeper, Now) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.await_answer(self.inbox.0.visit(Durability::DiskAndCopy, work)).await?
    }

    /// Which entries the worker answers for.
    pub(super) async fn reach(&self) -> Result<Reach, Error> {
        if self.is_copied { self.ask_writer().await } else { Ok(Reach::default()) }
    }

    /// Takes over partitions that no longer exist, and returns once their entries have come from the copy.
    pub(crate) async fn adopt_orphans(&self, orphans: BTreeSet<TopicPartition>) -> Result<(), Error> {
        for partition in orphans {
            // No record of it will be read again, as if the commit had passed them all.
            let (assignment, start) = (Assignment { partition, number: 0 }, Some(i64::MAX));
            self.send(StoreRequest::Assign { assignment, start, log: LogId::default() });
        }
        while !self.ask_writer().await?.restoring.is_empty() {
            tokio::time::sleep(RESTORE_LOOK_INTERVAL).await;
        }
        Ok(())
    }

    /// Returns once the writer has come round, whatever Kafka does.
    pub(crate) async fn ask_writer(&self) -> Result<Reach, Error> {
        let (answer, reach) = oneshot::channel();
        let _ = self.inbox.0.0.send(Input::Look(answer));
        self.await_answer(reach).await
    }

    /// The first notices that wait on a channel.
    pub(crate) async fn notices(&self, channel: Channel, limit: usize) -> Result<Vec<Exhausted>, Error> {
        let read = move |keeper: &mut Keeper, _| channel.pending(&keeper.ledger.entries, limit);
        self.await_answer(self.inbox.0.visit(Durability::Disk, read)).await?
    }

    pub(crate) async fn note_delivered(
        &self,
        channel: Channel,
        notices: Vec<Exhausted>,
    ) -> Result<(), Error> {
        let delete = move |keeper: &mut Keeper, _| {
            let rows = channel.delivered(&keeper.ledger.entries, &notices)?;
            keeper.ledger.write(rows)
        };
        self.await_answer(self.inbox.0.visit(Durability::Disk, delete)).await?
    }

    /// Writes what is queued, and closes the store.
    pub(crate) async fn close(self) {
        let closed = self.inbox.0.close();
        drop(self);
        let _ = closed.await;
    }

    pub(crate) fn entries(&self) -> &Entries {
        &self.entries
    }

    pub(crate) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A writer that fails drops its answers before it can say why, so this then waits for the cause.
    async fn await_answer<T>(&self, answer: oneshot::Receiver<T>) -> Result<T, Error> {
        if let Ok(answer) = answer.await {
            return Ok(answer);
        }
        let cause = self.failure.clone().wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        Err(cause.unwrap_or_else(|| Error::new(ErrorKind::Store, "the dead-letter store has closed")))
    }
}

#[cfg(test)]
impl Store {
    /// A store whose keeper the caller runs, and a function that passes the keeper what has been asked.
    pub(super) fn without_thread(keeper: &Keeper) -> (Self, impl Fn(&mut Keeper) + use<>) {
        let (sender, inputs) = mpsc::channel();
        let (entries, tally) = (keeper.ledger.entries.clone(), keeper.ledger.tally.clone());
        let inbox = Arc::new(Closer(Inbox(sender)));
        let pass_on = move |keeper: &mut Keeper| {
            for input in inputs.try_iter() {
                match input {
                    Input::Request(request) => keeper.handle(request),
                    Input::Look(answer) => drop(answer.send(keeper.reach())),
                    Input::Copy(_) | Input::Close(_) => {}
                }
            }
        };
        (
            Self {
                entries,
                inbox,
                tally,
                path: Arc::default(),
                is_copied: true,
                failure: watch::channel(None).1,
            },
            pass_on,
        )
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        drop(self.0.close());
    }
}

impl Inbox {
    fn close(&self) -> oneshot::Receiver<()> {
        let (closer, closed) = oneshot::channel();
        let _ = self.0.send(Input::Close(closer));
        closed
    }

    /// A writer that is gone has reported why, so nothing is lost by dropping the request.
    pub(super) fn send(&self, request: Request) {
        let _ = self.0.send(Input::Request(request));
    }

    pub(super) fn tell(&self, news: News) {
        let _ = self.0.send(Input::Copy(news));
    }

    pub(super) fn visit<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl FnOnce(&mut Keeper, Now) -> Result<T, Error> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, Error>> {
        let (answer, receiver) = oneshot::channel();
        self.send(Request::Visit(Visit(Box::new(move |keeper, now| {
            let value = work(keeper, now)?;
            Ok(Reply(Box::new(move |copied| {
                let result = match durability {
                    Durability::Disk => Ok(value),
                    Durability::DiskAndCopy => copied.map(|()| value),
                };
                let _ = answer.send(result);
            })))
        }))));
        receiver
    }
}

/// Returns whoever waits for the close, who is answered by being dropped.
fn write(
    mut keeper: Keeper,
    inputs: &Receiver<Input>,
    copy: Option<(OpenCopy, Inbox)>,
    events: &impl Fn(StoreEvent),
) -> Result<Vec<oneshot::Sender<()>>, Error> {
    let mut copy = copy.map(|(copy, inbox)| Courier::start(copy, inbox)).transpose()?;
    let mut closers = Vec::new();
    loop {
        keeper.poll(Now::read())?;
        while let Some(output) = keeper.poll_output() {
            match (output, &mut copy) {
                (Output::Event(event), _) => events(event),
                (Output::Reply(Reply(reply), durable), _) => reply(durable),
                (Output::Produce(records), Some(copy)) => copy.produce(records),
                (Output::Read(assignment, from), Some(copy)) => copy.read(assignment, from),
                (Output::Check(partitions), Some(copy)) => copy.check(partitions),
                (Output::Produce(_) | Output::Read(..) | Output::Check(_), None) => {
                    unreachable!("only a store with a copy uses it")
                }
            }
        }
        if !closers.is_empty() {
            return keeper.close().map(|()| closers);
        }
        let timeout =
            keeper.poll_timeout(Now::read()).map_or(Duration::MAX, |timeout| timeout.min(LONGEST_SLEEP));
        let first = inputs.recv_timeout(timeout);
        // Whatever has queued up during the last sync shares the next.
        for input in first.into_iter().chain(inputs.try_iter()) {
            match input {
                Input::Request(request) => keeper.handle(request),
                Input::Copy(news) => {
                    let courier = copy.as_mut().expect("only a courier brings news");
                    if let Some(request) = courier.hear(news)? {
                        keeper.handle(request);
                    }
                }
                Input::Look(answer) => drop(answer.send(keeper.reach())),
                Input::Close(closer) => closers.push(closer),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dead_letters::directory::Owner;

    #[tokio::test]
    async fn whoever_asks_a_failed_writer_learns_the_cause() {
        let directory = tempfile::tempdir().unwrap();
        let owner = Owner { cluster: "c".into(), group: "g".into(), strict: false, max_bytes: 1 << 20 };
        drop(Directory::claim(directory.path(), &owner, false).unwrap());
        let store = Store::open_stopped(directory.path()).unwrap();

        let during = store.visit(|_, _| Err::<(), _>(Error::new(ErrorKind::Store, "the disk is full"))).await;
        assert_eq!(during.unwrap_err().to_string(), "the disk is full");
        assert_eq!(store.ask_writer().await.unwrap_err().to_string(), "the disk is full");
    }
}

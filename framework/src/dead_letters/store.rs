//! An open store: the keeper on a thread of its own.

use std::collections::BTreeSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::copy::{CopyLink, LinkMessage, OpenCopy};
use super::directory::Directory;
use super::entries::Entries;
use super::keeper::{
    Assignment, Command, Keeper, Now, Output, Reply, Request, Rules, Scope, StoreEvent, Unpublished,
};
use super::notices::{Channel, Exhausted};
use crate::engine::StoreRequest;
use crate::model::LogId;
use crate::status::DeadLetterCounts;
use crate::{Error, ErrorKind, RecordId, TopicPartition};

/// Due times are on the calendar, which can jump, so the writer never sleeps on one for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// Clones share the store. Its directory stays locked until it is closed and the last clone is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    entries: Entries,
    inbox: Arc<Inbox>,
    path: Arc<PathBuf>,
    is_copied: bool,
    /// Why the writer failed. The channel closes when the writer has ended.
    failure: watch::Receiver<Option<Error>>,
}

/// The writer's queue. What fills it has limits of its own: the session's buffer, and callers that await
/// their answers. Dropping it closes the store.
#[derive(Debug)]
struct Inbox(Sender<Input>);

#[derive(Debug)]
enum Input {
    Request(Request),
    Link(LinkMessage),
    /// Answered between rounds, even while one waits for Kafka.
    Look(oneshot::Sender<Scope>),
    Close,
}

impl Store {
    /// Blocks while sled recovers. `events` is called on the writer's thread.
    pub(crate) fn open(
        directory: Directory,
        rules: Rules,
        copy: Option<OpenCopy>,
        events: impl Fn(StoreEvent) + Send + 'static,
    ) -> Result<Self, Error> {
        let path = directory.path.clone();
        Self::start(Keeper::open(directory.into_tables()?, rules)?, path, copy, events)
    }

    fn start(
        keeper: Keeper,
        path: PathBuf,
        copy: Option<OpenCopy>,
        events: impl Fn(StoreEvent) + Send + 'static,
    ) -> Result<Self, Error> {
        let (sender, inputs) = mpsc::channel();
        let (failed, failure) = watch::channel(None);
        let (entries, inbox) = (keeper.entries().clone(), Arc::new(Inbox(sender.clone())));
        let store = Self { entries, inbox, path: Arc::new(path), is_copied: copy.is_some(), failure };
        let copy = copy
            .map(|copy| CopyLink::start(copy, move |message| drop(sender.send(Input::Link(message)))))
            .transpose()?;
        crate::runtime::spawn_thread("pawl-store", move || {
            let written = panic::catch_unwind(AssertUnwindSafe(|| write(keeper, &inputs, copy, &events)));
            let panicked =
                |_| Err(Error::new(ErrorKind::Internal, "the dead-letter store's writer panicked"));
            if let Err(error) = written.unwrap_or_else(panicked) {
                events(StoreEvent::Failed(error.clone()));
                failed.send_replace(Some(error));
            }
        })?;
        Ok(store)
    }

    pub(crate) fn send(&self, request: StoreRequest) {
        self.inbox.send(Input::Request(request.into()));
    }

    /// Returns once what was sent for the partition before this is durable.
    pub(crate) async fn await_durable(&self, partition: TopicPartition) -> Result<(), Error> {
        self.ask(|reply| Command::Barrier(partition, reply)).await
    }

    /// Which entries the worker answers for.
    pub(super) async fn scope(&self) -> Result<Scope, Error> {
        if self.is_copied { self.ask_writer().await } else { Ok(Scope::default()) }
    }

    /// Takes over partitions that no longer exist, and returns once their entries have come from the copy.
    pub(crate) async fn adopt_orphans(&self, orphans: BTreeSet<TopicPartition>) -> Result<(), Error> {
        for partition in orphans {
            // No record of it will be read again, as if the commit had passed them all.
            let (assignment, start) = (Assignment { partition, number: 0 }, Some(i64::MAX));
            self.send(StoreRequest::Assign { assignment, start, log: LogId::default() });
        }
        while !self.ask_writer().await?.restoring.is_empty() {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Ok(())
    }

    /// Returns once the writer has answered or written anything, however much work it has before it.
    #[cfg(any(test, feature = "http"))]
    pub(crate) async fn await_sign_of_life(&self) {
        use std::pin::pin;
        use std::sync::atomic::Ordering;

        let writes = || self.entries.writes.load(Ordering::Relaxed);
        let (before, mut answer) = (writes(), pin!(self.ask_writer()));
        while writes() == before && tokio::time::timeout(LOOK_INTERVAL, &mut answer).await.is_err() {}
    }

    /// Returns once the writer has come round, whatever Kafka does.
    async fn ask_writer(&self) -> Result<Scope, Error> {
        let (answer, scope) = oneshot::channel();
        self.inbox.send(Input::Look(answer));
        self.await_answer(scope).await
    }

    /// The first notices that wait on a channel.
    pub(crate) async fn notices(&self, channel: Channel, limit: usize) -> Result<Vec<Exhausted>, Error> {
        self.ask(|reply| Command::ReadNotices(channel, limit, reply)).await
    }

    pub(crate) async fn note_delivered(
        &self,
        channel: Channel,
        notices: Vec<Exhausted>,
    ) -> Result<(), Error> {
        self.ask(|reply| Command::NoticesDelivered(channel, notices, reply)).await
    }

    /// The next entries to publish. With `anew`, those that were given before and are not published come again.
    pub(crate) async fn unpublished(&self, anew: bool) -> Result<Unpublished, Error> {
        self.ask(|reply| Command::ReadUnpublished { anew, reply }).await
    }

    pub(crate) async fn note_published(
        &self,
        entries: Vec<(RecordId, u32)>,
        removes: bool,
    ) -> Result<(), Error> {
        self.ask(|reply| Command::Published { entries, removes, reply }).await
    }

    /// Writes what is queued, and closes the store.
    pub(crate) async fn close(self) {
        self.inbox.send(Input::Close);
        let mut failure = self.failure.clone();
        drop(self);
        while failure.changed().await.is_ok() {}
    }

    pub(crate) fn entries(&self) -> &Entries {
        &self.entries
    }

    pub(crate) fn counts(&self) -> DeadLetterCounts {
        self.entries.counts.lock().totals()
    }

    /// The age of the oldest waiting, held, exhausted and deferred entry.
    pub(crate) fn oldest_ages(&self, now_millis: i64) -> [Duration; 4] {
        self.entries.counts.lock().oldest_ages(now_millis)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.inbox.send(Input::Request(Request::Command(command(reply))));
        self.await_answer(answer).await?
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

impl Drop for Inbox {
    fn drop(&mut self) {
        self.send(Input::Close);
    }
}

impl Inbox {
    /// A writer that is gone has reported why, so nothing is lost by dropping the request.
    fn send(&self, input: Input) {
        let _ = self.0.send(input);
    }
}

fn write(
    mut keeper: Keeper,
    inputs: &Receiver<Input>,
    mut copy: Option<CopyLink>,
    events: &impl Fn(StoreEvent),
) -> Result<(), Error> {
    let mut is_closing = false;
    loop {
        keeper.poll(Now::read())?;
        while let Some(output) = keeper.poll_output() {
            match output {
                Output::Event(event) => events(event),
                Output::Answer(answer, durable) => answer.send(durable),
                Output::Copy(request) => copy.as_mut().expect("there is a copy").carry_out(request),
            }
        }
        if is_closing {
            return keeper.close();
        }
        let timeout =
            keeper.poll_timeout(Now::read()).map_or(Duration::MAX, |timeout| timeout.min(LONGEST_SLEEP));
        let first = inputs.recv_timeout(timeout);
        // Whatever has queued up during the last sync shares the next.
        for input in first.into_iter().chain(inputs.try_iter()) {
            match input {
                Input::Request(request) => keeper.handle(request),
                Input::Link(message) => {
                    if let Some(answer) = copy.as_mut().expect("there is a copy").hear(message)? {
                        keeper.hear(answer);
                    }
                }
                Input::Look(answer) => drop(answer.send(keeper.scope())),
                Input::Close => is_closing = true,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dead_letters::keeper::tests::rules;
    use crate::dead_letters::tables::Memory;
    use std::pin::pin;

    impl Store {
        /// A store whose keeper the caller runs, and a function that passes the keeper what has been asked.
        pub(in crate::dead_letters) fn without_thread(
            keeper: &Keeper,
        ) -> (Self, impl Fn(&mut Keeper) + use<>) {
            let (sender, inputs) = mpsc::channel();
            let entries = keeper.entries().clone();
            let inbox = Arc::new(Inbox(sender));
            let pass_on = move |keeper: &mut Keeper| {
                for input in inputs.try_iter() {
                    match input {
                        Input::Request(request) => keeper.handle(request),
                        Input::Look(answer) => drop(answer.send(keeper.scope())),
                        Input::Link(_) | Input::Close => {}
                    }
                }
            };
            (
                Self {
                    entries,
                    inbox,
                    path: Arc::default(),
                    is_copied: true,
                    failure: watch::channel(None).1,
                },
                pass_on,
            )
        }
    }

    #[tokio::test]
    async fn whoever_asks_a_failed_writer_learns_the_cause() {
        let disk = Arc::new(Memory::default());
        let keeper = Keeper::open(disk.clone(), Rules { copy: None, ..rules() }).unwrap();
        let store = Store::start(keeper, PathBuf::new(), None, drop).unwrap();
        store.ask_writer().await.unwrap();
        disk.fail_after(0);

        let during = store.note_delivered(Channel::Local, Vec::new()).await;
        assert_eq!(during.unwrap_err().to_string(), "the disk has failed");
        assert_eq!(store.ask_writer().await.unwrap_err().to_string(), "the disk has failed");
    }

    #[tokio::test]
    async fn a_writer_that_is_too_busy_to_answer_is_alive_as_long_as_it_writes() {
        let mut keeper = Keeper::open(Arc::new(Memory::default()), Rules { copy: None, ..rules() }).unwrap();
        let (store, _never_passed_on) = Store::without_thread(&keeper);
        let mut probe = pin!(store.await_sign_of_life());
        assert!(tokio::time::timeout(3 * LOOK_INTERVAL, &mut probe).await.is_err());
        keeper.handle(StoreRequest::Unmark(crate::Record::builder("orders").build().id()));
        keeper.poll(Now::read()).unwrap();
        tokio::time::timeout(Duration::from_secs(30), probe).await.unwrap();
    }
}

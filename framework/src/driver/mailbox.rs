//! How other threads and tasks reach the driver.

use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{self, Receiver, Sender};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::engine::{Event, ParkOrder, Steer};
use crate::runtime::DriverWaker;
use crate::{Error, ErrorKind, RecordId, Status};

/// Each sender has a limit of its own, or awaits its answer.
#[derive(Clone, Debug)]
pub(crate) struct Mailbox {
    sender: Sender<Message>,
    pub(crate) waker: DriverWaker,
}

#[derive(Debug)]
pub(crate) enum Message {
    Event(Event),
    /// Answered once all earlier messages have taken effect.
    Status(oneshot::Sender<Status>),
    /// Names a tenant.
    Steer(String, Steer, oneshot::Sender<Result<(), Error>>),
    /// Answered once the store has been sent the record.
    Park(ParkOrder, oneshot::Sender<Option<RecordId>>),
}

impl Mailbox {
    pub(crate) fn new() -> (Self, Receiver<Message>) {
        let (sender, messages) = mpsc::channel();
        (Self { sender, waker: DriverWaker::default() }, messages)
    }

    pub(crate) fn tell(&self, event: Event) {
        self.send(Message::Event(event));
    }

    /// Fails if the driver has ended.
    pub(crate) fn ask<T>(
        &self,
        question: impl FnOnce(oneshot::Sender<T>) -> Message,
    ) -> oneshot::Receiver<T> {
        let (answer, answered) = oneshot::channel();
        self.send(question(answer));
        answered
    }

    /// Fails the worker if the task fails or panics.
    pub(crate) async fn supervise<T>(
        self,
        name: &str,
        task: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let panicked = |_| Err(Error::new(ErrorKind::Internal, format!("{name} panicked")));
        let result = AssertUnwindSafe(task).catch_unwind().await.unwrap_or_else(panicked);
        result.map_err(|error| self.tell(Event::Failed(error))).ok()
    }

    /// A message to a driver that has ended is dropped.
    fn send(&self, message: Message) {
        let _ = self.sender.send(message);
        self.waker.wake();
    }
}

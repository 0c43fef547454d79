//! The topic copy: a compacted topic that holds every entry, so that entries follow their partition.

mod create;
mod format;
mod history;
mod reader;
mod review;
mod setup;
mod sink;

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;

pub(crate) use self::format::{CopiedEntry, CopyRecord};
pub(super) use self::history::History;
use self::reader::Reader;
use self::sink::{Sink, Unsent};
use super::keeper::{CopyRules, Request, Tenure};
use super::store::Inbox;
use crate::Error;
use crate::kafka::Scanner;

const RESEND_PAUSE: Duration = Duration::from_secs(2);

/// A copy topic that has been checked, and the clients for it.
#[derive(Debug)]
pub(crate) struct CopyClient {
    sink: Sink,
    scanner: Scanner,
    identity: String,
    max_message_bytes: u64,
    runtime: Handle,
}

/// Carries out the keeper's reads and writes. Dropping it ends them.
#[derive(Debug)]
pub(super) struct Courier {
    sink: Sink,
    reader: Reader,
    inbox: Inbox,
    runtime: Handle,
    sending: JoinSet<()>,
}

impl CopyClient {
    pub(crate) fn rules(&self, lease: Duration) -> CopyRules {
        CopyRules { identity: self.identity.clone(), lease, max_message_bytes: self.max_message_bytes }
    }

    pub(super) fn start(self, inbox: Inbox) -> Result<Courier, Error> {
        let reader = Reader::start(self.scanner, self.sink.layout.clone(), inbox.clone())?;
        Ok(Courier { sink: self.sink, reader, inbox, runtime: self.runtime, sending: JoinSet::new() })
    }
}

impl Courier {
    pub(super) fn read(&self, tenure: Tenure, from: i64) {
        self.reader.read(tenure, from);
    }

    pub(super) fn produce(&mut self, records: Vec<CopyRecord>) {
        let (sink, inbox) = (self.sink.clone(), self.inbox.clone());
        let send = async move {
            match sink.send(&records).await {
                Ok(offsets) => inbox.send(Request::Produced(offsets)),
                // Kafka may be down for any time, and parking waits for it. A refusal ends the worker.
                Err(Unsent::ForNow(error)) => {
                    tracing::warn!(%error, "parking and replaying wait until the topic copy can be written");
                    tokio::time::sleep(RESEND_PAUSE).await;
                    inbox.send(Request::Unsent(records));
                }
                Err(Unsent::ForGood(error)) => inbox.fail(error),
            }
        };
        // The keeper sends one batch at a time, so the last task is over.
        self.sending = JoinSet::new();
        self.sending.spawn_on(send, &self.runtime);
    }
}

//! The notices that exhausted entries leave. Each is written with its entry and deleted once it has been
//! delivered, so a restart loses none.

use prost::Message;

use super::entries::Entries;
use super::format::{self, State};
use super::keys::{self, Table};
use super::tables::Batch;
use crate::{Error, RecordId};

/// A record that has run out of replays, or failed permanently. Only an operator can move it now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exhausted {
    /// The record's id, which `pawl dlq` takes.
    pub id: RecordId,
    /// How often the handler was called for it.
    pub attempts: u32,
    /// Its last error.
    pub error: String,
}

/// Each channel has its own queue, so that a webhook that is down does not hold up the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Channel {
    /// The log and the callback.
    Local,
    Webhook,
}

impl Channel {
    /// The first notices that wait.
    pub(crate) fn pending(self, entries: &Entries, limit: usize) -> Result<Vec<Exhausted>, Error> {
        let notices = entries.scan(self.table().key().all()).take(limit).map(|row| {
            let (key, value) = row?;
            let Stored { attempts, error } = format::decode(&value)?;
            Ok(Exhausted { id: keys::id_in(&key)?, attempts, error })
        });
        notices.collect()
    }

    /// The rows that delete notices, unless their entries have been exhausted again meanwhile.
    pub(crate) fn delivered(self, entries: &Entries, notices: &[Exhausted]) -> Result<Batch, Error> {
        let mut rows = Batch::new();
        for notice in notices {
            let key = self.table().of(&notice.id);
            let stored = entries.read::<Stored>(key.clone())?;
            rows.extend(stored.filter(|stored| stored.attempts == notice.attempts).map(|_| (key, None)));
        }
        Ok(rows)
    }

    fn table(self) -> Table {
        match self {
            Self::Local => Table::Untold,
            Self::Webhook => Table::Unposted,
        }
    }
}

#[derive(Message)]
struct Stored {
    #[prost(uint32, tag = 1)]
    attempts: u32,
    #[prost(string, tag = 2)]
    error: String,
}

pub(super) fn raise(id: &RecordId, state: &State, webhook: bool) -> Batch {
    let notice = Stored { attempts: state.calls, error: state.last_error.clone() }.encode_to_vec();
    let channels = [Some(Channel::Local), webhook.then_some(Channel::Webhook)];
    channels.into_iter().flatten().map(|channel| (channel.table().of(id), Some(notice.clone()))).collect()
}

/// An entry that leaves needs nobody's attention, and its notices go with it.
pub(super) fn withdraw(id: &RecordId, state: &State) -> Batch {
    let channels = [Channel::Local, Channel::Webhook].into_iter().filter(|_| state.failed_at.is_some());
    channels.map(|channel| (channel.table().of(id), None)).collect()
}

/// An entry that moves to another worker leaves its notices behind, and their errors may quote it.
pub(super) fn without_errors_of_the_departed(entries: &Entries) -> Result<Batch, Error> {
    let mut rows = Batch::new();
    for row in
        [Channel::Local, Channel::Webhook].into_iter().flat_map(|it| entries.scan(it.table().key().all()))
    {
        let (key, notice) = row?;
        if entries.state(&keys::id_in(&key)?)?.is_none() {
            let notice = Stored { error: "(erased)".into(), ..format::decode(&notice)? };
            rows.push((key, Some(notice.encode_to_vec())));
        }
    }
    Ok(rows)
}

//! What an operator does to a store, whether its worker runs or not.
//!
//! Each request covers one page. [`reading`] finds its entries away from the writer and the runtime, and
//! [`changing`] then sends the keeper one command, so parking never waits behind more than a page.

mod changing;
mod counting;
mod data;
mod filter;
mod letter;
mod model;
mod reading;
mod salvage;
mod scrubbing;

use std::path::Path;
use std::time::{Duration, Instant};

pub use self::counting::{Count, GroupBy, Stats, StatsGroup};
pub use self::data::Data;
pub use self::filter::Filter;
pub use self::letter::{Correction, DeadLetter, Decoded, RecordHeader};
pub use self::model::{Discard, Entry, EntryState, Found, Page, Replay};
pub use self::salvage::{Salvage, Salvaged};
pub use self::scrubbing::{Scrub, Scrubbing};
pub use super::change::{Change, Outcome};
use super::keeper::{Rules, Scope, StoreEvent, still_restoring};
use super::{Directory, Store};
use crate::{Error, TopicPartition};

/// The most entries in one request or one page.
pub const MAX_PAGE: usize = 1000;
/// How long a request waits for a partition that is being restored.
const RESTORE_PATIENCE: Duration = Duration::from_secs(3);
/// How often a request that waits looks again.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

impl Store {
    /// Opens a stopped worker's store. Nothing is replayed, and the topic copy catches up at the next start.
    pub(crate) fn open_stopped(path: &Path) -> Result<Self, Error> {
        let (directory, owner) = Directory::visit(path)?;
        let rules = Rules {
            group: owner.group,
            strict: owner.strict,
            max_bytes: owner.max_bytes,
            max_replay_bytes: 0,
            suspects: 0,
            webhook: false,
            consuming: false,
            copy: None,
        };
        Self::open(directory, rules, None, |event| {
            if let StoreEvent::Failed(error) = event {
                tracing::error!(%error, "the dead-letter store has failed");
            }
        })
    }

    /// What the worker answers for, once no partition that a request needs is being restored.
    async fn await_restores(&self, is_needed: impl Fn(&TopicPartition) -> bool) -> Result<Scope, Error> {
        let deadline = Instant::now() + RESTORE_PATIENCE;
        loop {
            let scope = self.scope().await?;
            match scope.restoring.iter().find(|partition| is_needed(partition)) {
                None => return Ok(scope),
                Some(partition) if Instant::now() >= deadline => return Err(still_restoring(partition)),
                Some(_) => {}
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }
}

fn check_page(len: usize, what: &str) -> Result<(), Error> {
    if len > MAX_PAGE {
        return Err(Error::config(format!(
            "one request takes at most {MAX_PAGE} {what}, not {len}; send several"
        )));
    }
    Ok(())
}

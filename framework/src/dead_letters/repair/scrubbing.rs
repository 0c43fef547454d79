//! The second half of an erasure: what has left the store leaves its files.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::dead_letters::Store;
use crate::dead_letters::keeper::Command;

/// Rewrites a store's files, until none holds a byte of any dead letter that has left it by now.
///
/// The work goes on after the answer, and a worker takes it up again after a restart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Scrub {
    /// Starts nothing, and only tells whether a scrub is running. A store that cannot be scrubbed refuses this too.
    pub dry_run: bool,
}

/// How far a [`Scrub`] has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scrubbing {
    /// Whether the files may still hold such bytes.
    pub running: bool,
    /// Whether the store has a topic copy.
    pub copied: bool,
    /// The most seconds until Kafka is due to compact a removed entry out of that copy. `None` if nothing bounds that.
    pub copy_keeps_seconds: Option<u64>,
}

impl Store {
    pub(crate) async fn scrub(&self, scrub: Scrub) -> Result<Scrubbing, Error> {
        let report = self.ask(|reply| Command::Scrub { starts: !scrub.dry_run, reply }).await?;
        Ok(Scrubbing {
            running: report.is_running,
            copied: report.has_copy,
            copy_keeps_seconds: report.copy_keeps.map(|time| time.as_secs()),
        })
    }
}

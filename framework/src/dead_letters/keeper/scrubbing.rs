//! Removed records leave the files, and their space is freed.

use std::time::Duration;

use super::{Keeper, Ledger};
use crate::Error;
use crate::dead_letters::notices;

/// The store's note that a scrub has not ended, so that a worker takes it up again after a crash.
const UNFINISHED: &str = "scrub";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scrub {
    Idle,
    /// It waits until the disk has dropped the entries of partitions that have moved away.
    Wanted,
    Running,
}

impl Scrub {
    pub(super) fn left_by_last_run(ledger: &Ledger) -> Result<Self, Error> {
        Ok(if ledger.fact(UNFINISHED)?.is_some() { Self::Wanted } else { Self::Idle })
    }
}

/// How far the erasing of removed records has got.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScrubReport {
    pub(crate) is_running: bool,
    pub(crate) has_copy: bool,
    /// How long Kafka may keep a removed entry in the copy, if that has a bound.
    pub(crate) copy_keeps: Option<Duration>,
}

impl Keeper {
    /// The inner error is a refusal, for the operator.
    pub(super) fn serve_scrub(&mut self, starts: bool) -> Result<Result<ScrubReport, Error>, Error> {
        if let Err(refusal) = self.ledger.tables.check_scrub() {
            return Ok(Err(refusal));
        }
        if self.rules.copy.is_none() && self.copy.size_limit.is_some() {
            return Ok(Err(Error::config(
                "this store has a topic copy, which would bring the records back; erase them while its worker runs",
            )));
        }
        if starts {
            self.want_scrub()?;
            self.copy.announce_erasure();
        }
        Ok(Ok(ScrubReport {
            is_running: self.scrub != Scrub::Idle,
            has_copy: self.rules.copy.is_some(),
            copy_keeps: self.copy.keeps_removed_entries_for(),
        }))
    }

    pub(super) fn want_scrub(&mut self) -> Result<(), Error> {
        self.scrub = Scrub::Wanted;
        self.ledger.set_fact(UNFINISHED, Some(Vec::new()))
    }

    /// Takes one step. It may sync, so no change must be on its way to the copy.
    pub(super) fn tidy(&mut self) -> Result<(), Error> {
        let tables = self.ledger.tables.clone();
        if self.scrub == Scrub::Wanted && !self.copy.has_entries_to_purge() {
            self.ledger.write(notices::without_errors_of_the_departed(&self.ledger.entries)?)?;
            tables.begin_scrub()?;
            self.scrub = Scrub::Running;
        }
        // Freeing space takes some first, and a command must be able to empty a store on a full disk.
        self.is_tidying = (self.rules.consuming || self.scrub == Scrub::Running) && tables.tidy()?;
        if self.scrub == Scrub::Running && !tables.is_scrubbing() {
            self.scrub = Scrub::Idle;
            self.ledger.set_fact(UNFINISHED, None)?;
        }
        Ok(())
    }

    pub(super) fn has_tidying(&self) -> bool {
        self.is_tidying || (self.scrub == Scrub::Wanted && !self.copy.has_entries_to_purge())
    }
}

//! What `replay` and `discard` share: a change over many pages, and the account of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use pawl::RecordId;
use pawl::ops::{Change, Client, Discard, Filter, MAX_PAGE, Outcome, Page, Replay};

use super::spool::Spool;
use crate::output::{self, count};
use crate::target::Member;

/// A request that changes a page at a time.
pub trait Paged {
    fn filter(&mut self) -> &mut Filter;

    async fn page(&mut self, client: &Client) -> Result<Page<Change>, pawl::Error>;
}

/// What was done on one worker. It is printed only afterwards, so that a closed pipe stops no change midway.
pub struct Changes<'a> {
    pub member: &'a Member,
    pub spool: Spool<Change>,
    pub outcomes: BTreeMap<Outcome, u64>,
    pub releases: u64,
    running: BTreeSet<RecordId>,
}

impl<'a> Changes<'a> {
    pub fn new(member: &'a Member) -> Result<Self> {
        Ok(Self {
            member,
            spool: Spool::new()?,
            outcomes: BTreeMap::new(),
            releases: 0,
            running: BTreeSet::new(),
        })
    }

    /// Sends every page of a request. Returns whether the worker answered them all.
    pub async fn make(&mut self, request: &mut impl Paged, progress: &ProgressBar) -> Result<bool> {
        while let Some(page) = self.member.check(request.page(&self.member.client).await)? {
            for change in page.items {
                if change.outcome == Outcome::Running {
                    self.running.insert(change.id);
                    continue;
                }
                *self.outcomes.entry(change.outcome).or_default() += 1;
                self.releases += change.releases;
                self.spool.push(&change)?;
                progress.inc(1);
            }
            if page.next.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Comes back to the entries that were being replayed, until their calls have ended.
    pub async fn finish(&mut self, request: &mut impl Paged, progress: &ProgressBar) -> Result<()> {
        if !self.running.is_empty() {
            let replays = count(self.running.len(), "replay");
            progress.suspend(|| {
                output::note(format_args!("{}Waiting for {replays} to end.", self.member.prefix()))
            });
        }
        let ids = std::mem::take(&mut request.filter().ids);
        while !self.running.is_empty() {
            request.filter().ids = std::iter::from_fn(|| self.running.pop_first()).take(MAX_PAGE).collect();
            if !self.make(request, progress).await? {
                break;
            }
        }
        request.filter().ids = ids;
        Ok(())
    }

    pub fn print_json(self) -> Result<()> {
        self.spool.read()?.try_for_each(|change| output::json(&self.member.sign(change?)))
    }
}

/// How many entries had an outcome, on all workers.
pub fn total(all: &[Changes], outcome: Outcome) -> u64 {
    all.iter().filter_map(|changes| changes.outcomes.get(&outcome)).sum()
}

/// Fails if some entries met with what only a later release knows.
pub fn check_known(unknown: u64) -> Result<()> {
    ensure!(
        unknown == 0,
        "{unknown} had an outcome that this `pawl` does not know; use the worker's release"
    );
    Ok(())
}

/// Drawn on standard error if that is a terminal, and wiped when it is dropped.
pub fn progress(doing: &'static str, len: Option<u64>) -> ProgressBar {
    let template = if len.is_some() { "{msg} {wide_bar} {pos}/{len}, {eta} left" } else { "{msg} {pos}" };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = len.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style).with_message(doing);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

impl Paged for Replay {
    fn filter(&mut self) -> &mut Filter {
        &mut self.filter
    }

    async fn page(&mut self, client: &Client) -> Result<Page<Change>, pawl::Error> {
        client.replay(self).await
    }
}

impl Paged for Discard {
    fn filter(&mut self) -> &mut Filter {
        &mut self.filter
    }

    async fn page(&mut self, client: &Client) -> Result<Page<Change>, pawl::Error> {
        client.discard(self).await
    }
}

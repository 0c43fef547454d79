//! Chooses a page of entries, and has the keeper replay, discard or import them.

use std::time::{Duration, Instant};

use super::reading::{Direction, Selection};
use super::{
    Change, Correction, DeadLetter, Discard, EntryState, Filter, LOOK_INTERVAL, Outcome, Page, Replay,
    check_page,
};
use crate::dead_letters::Store;
use crate::dead_letters::format::State;
use crate::dead_letters::keeper::{Command, ReplayPlan, Reply, Targets};
use crate::{Error, RecordId};

/// The most entries that one command replays or discards.
const CHUNK: usize = 250;
/// How long a request waits for entries that are being replayed.
const PATIENCE: Duration = Duration::from_secs(1);

impl Store {
    pub(crate) async fn replay(&self, replay: Replay) -> Result<Page<Change>, Error> {
        replay.check_rate()?;
        let Replay { filter, cursor, dry_run, rate, after, correction } = replay;
        if correction.is_some() && filter.ids.len() != 1 {
            return Err(Error::config("a corrected value is for one record; give exactly one id"));
        }
        let page = self.choose(&filter, Direction::Forward, cursor, |_, _, _| Ok(0)).await?;
        let step_millis = rate.map_or(0.0, |rate| 1000.0 / rate);
        let correction = correction.as_ref().map(Correction::to_stored);
        let plan = ReplayPlan { dry_run, step_millis, after, correction };
        self.repair(page, &filter, |targets, reply| Command::Replay(targets, plan.clone(), reply)).await
    }

    pub(crate) async fn discard(&self, discard: Discard) -> Result<Page<Change>, Error> {
        let Discard { filter, cursor, dry_run } = discard;
        let mut page = self.choose(&filter, Direction::Backward, cursor, Selection::released_by).await?;
        if dry_run {
            for change in &mut page.items {
                change.outcome = Outcome::Discarded;
            }
            return Ok(page);
        }
        page = self.repair(page, &filter, Command::Discard).await?;
        for kept in page.items.iter_mut().filter(|change| change.outcome != Outcome::Discarded) {
            kept.releases = 0;
        }
        Ok(page)
    }

    /// Adds none of them if any is bad or too large. Records of one key must come in their order.
    pub(crate) async fn import(&self, letters: Vec<DeadLetter>) -> Result<Page<Change>, Error> {
        check_page(letters.len(), "dead letters")?;
        let stored = letters.iter().map(DeadLetter::to_stored).collect::<Result<Vec<_>, _>>()?;
        self.await_restores(|partition| stored.iter().any(|letter| letter.id.source() == partition)).await?;
        let items = self.ask(|reply| Command::Import(stored, reply)).await?;
        Ok(Page { items, next: None })
    }

    /// The next page of entries to change, each as if it were still running.
    async fn choose(
        &self,
        filter: &Filter,
        direction: Direction,
        cursor: Option<RecordId>,
        releases: fn(&Selection, &RecordId, &State) -> Result<u64, Error>,
    ) -> Result<Page<Change>, Error> {
        filter.check_for_change()?;
        self.select(filter.clone(), move |selection| {
            let Page { items, next } = selection.page(direction, cursor, CHUNK)?;
            let items = items.into_iter().map(|(id, state)| {
                let releases = releases(selection, &id, &state)?;
                Ok(Change { releases, ..Change::new(id, Outcome::Running, state.calls) })
            });
            Ok(Page { items: items.collect::<Result<_, Error>>()?, next })
        })
        .await
    }

    /// Repeats a command for a while, as long as some of its entries are being replayed.
    async fn repair(
        &self,
        mut page: Page<Change>,
        filter: &Filter,
        command: impl Fn(Targets, Reply<Vec<Change>>) -> Command,
    ) -> Result<Page<Change>, Error> {
        let deadline = Instant::now() + PATIENCE;
        let stage = filter.state.map(EntryState::stage).transpose()?;
        while !page.items.is_empty() {
            let targets = Targets { changes: page.items, stage };
            page.items = self.ask(|reply| command(targets, reply)).await?;
            if page.items.iter().all(|change| change.outcome != Outcome::Running)
                || Instant::now() >= deadline
            {
                break;
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Ok(page)
    }
}

//! Replays, discards and imports a page of entries, on the writer's thread.

use std::time::{Duration, Instant};

use super::model::time;
use super::reading::{Direction, Selection};
use super::{
    Change, Correction, DeadLetter, Discard, EntryState, Filter, LOOK_INTERVAL, Outcome, Page, Replay,
    check_page, still_restoring,
};
use crate::dead_letters::Store;
use crate::dead_letters::format::{Body, Stage, State};
use crate::dead_letters::keeper::{Keeper, Now};
use crate::dead_letters::ledger::Edit;
use crate::{Error, RecordId};

/// The most entries that one visit to the writer replays or discards.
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
        if let (Some(correction), Some(change)) = (&correction, page.items.first()) {
            self.check_correction(change.id.clone(), correction.clone()).await?;
        }
        let step = rate.map_or(0.0, |rate| 1000.0 / rate);
        let last_due = after.map_or(f64::MIN, |after| after.as_millisecond() as f64);
        self.change(page, &filter, Replaying { dry_run, step, last_due, correction }).await
    }

    pub(crate) async fn discard(&self, discard: Discard) -> Result<Page<Change>, Error> {
        let Discard { filter, cursor, dry_run } = discard;
        let mut page = self.choose(&filter, Direction::Backward, cursor, Selection::released_by).await?;
        if dry_run {
            page.items.iter_mut().for_each(|change| change.outcome = Outcome::Discarded);
            return Ok(page);
        }
        self.change(page, &filter, Discarding).await
    }

    /// Adds none of them if any is bad or too large. Records of one key must come in their order.
    pub(crate) async fn import(&self, letters: Vec<DeadLetter>) -> Result<Page<Change>, Error> {
        check_page(letters.len(), "dead letters")?;
        let stored = letters.into_iter().map(|letter| Ok((letter.to_stored()?, letter.entry.id)));
        let stored = stored.collect::<Result<Vec<_>, Error>>()?;
        self.await_restores(|partition| stored.iter().any(|(_, id)| id.source() == partition)).await?;
        let items = self.visit(move |keeper, now| import(keeper, now, stored)).await??;
        Ok(Page { items, next: None })
    }

    async fn check_correction(&self, id: RecordId, correction: Correction) -> Result<(), Error> {
        self.visit(move |keeper, _| {
            let Some(state) = keeper.ledger.entries.state(&id)? else { return Ok(Ok(())) };
            Ok(keeper.check_size(&id, &state, &corrected(keeper, &id, &state, &correction)?))
        })
        .await?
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

    async fn change(
        &self,
        mut page: Page<Change>,
        filter: &Filter,
        mut repair: impl Repair,
    ) -> Result<Page<Change>, Error> {
        let deadline = Instant::now() + PATIENCE;
        let stage = filter.state.map(EntryState::stage).transpose()?;
        let is_open = |change: &Change| change.outcome == Outcome::Running;
        while page.items.iter().any(is_open) {
            let visit = self.visit(move |keeper, now| {
                for change in page.items.iter_mut().filter(|change| is_open(change)) {
                    let state = keeper.ledger.entries.state(&change.id)?;
                    change.outcome =
                        match state.filter(|state| stage.is_none_or(|stage| stage == state.stage())) {
                            None => Outcome::Gone,
                            Some(state) if !keeper.may_change(&change.id, &state) => Outcome::Elsewhere,
                            Some(_) if keeper.is_out(&change.id) => Outcome::Running,
                            Some(state) => repair.apply(keeper, now, change, &state)?,
                        };
                }
                Ok((page, repair))
            });
            (page, repair) = visit.await?;
            if !page.items.iter().any(is_open) || Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        page.items
            .iter_mut()
            .filter(|change| change.outcome != Outcome::Discarded)
            .for_each(|change| change.releases = 0);
        Ok(page)
    }
}

/// The outer error is a failure of the store, and the inner one a refusal.
fn import(
    keeper: &mut Keeper,
    now: Now,
    letters: Vec<((State, Body), RecordId)>,
) -> Result<Result<Vec<Change>, Error>, Error> {
    let reach = keeper.reach();
    for ((state, body), id) in &letters {
        if reach.restoring.contains(id.source()) {
            return Ok(Err(still_restoring(id.source())));
        } else if let Err(refusal) = keeper.check_size(id, state, body)
            && keeper.ledger.entries.state(id)?.is_none()
        {
            return Ok(Err(refusal));
        }
    }
    let mut changes = Vec::new();
    for ((state, body), id) in letters {
        let attempts = state.calls;
        let outcome = if !reach.covers(id.source()) {
            Outcome::Elsewhere
        } else if keeper.ledger.entries.state(&id)?.is_some() {
            Outcome::Present
        } else if keeper.is_full() {
            Outcome::Full
        } else if let Some(era) = keeper.era_of_import(&state)? {
            keeper.insert(now, Edit::create(&id, State { era, ..state }, &body))?;
            Outcome::Imported
        } else {
            return Ok(Err(Error::config(format!(
                "{id} was parked before its topic was re-created, and cannot go ahead of the later dead letters of \
                 its key; export and discard those, import this one, and then import them again"
            ))));
        };
        changes.push(Change::new(id, outcome, attempts));
    }
    Ok(Ok(changes))
}

fn corrected(keeper: &Keeper, id: &RecordId, state: &State, correction: &Correction) -> Result<Body, Error> {
    Ok(Body { correction: Some(correction.to_stored()), ..keeper.ledger.body(id, state)? })
}

/// What is done to each entry that is at rest.
trait Repair: Send + 'static {
    fn apply(
        &mut self,
        keeper: &mut Keeper,
        now: Now,
        change: &mut Change,
        state: &State,
    ) -> Result<Outcome, Error>;
}

struct Discarding;

impl Repair for Discarding {
    fn apply(
        &mut self,
        keeper: &mut Keeper,
        now: Now,
        change: &mut Change,
        state: &State,
    ) -> Result<Outcome, Error> {
        // First, so that no reader finds the entry gone and its discard unknown.
        keeper.ledger.entries.discards.lock().remember(&change.id);
        keeper.remove(now, &change.id, state).map(|()| Outcome::Discarded)
    }
}

/// Times are in milliseconds, with the fractions that high rates need.
struct Replaying {
    dry_run: bool,
    step: f64,
    last_due: f64,
    correction: Option<Correction>,
}

impl Repair for Replaying {
    fn apply(
        &mut self,
        keeper: &mut Keeper,
        now: Now,
        change: &mut Change,
        state: &State,
    ) -> Result<Outcome, Error> {
        keeper.ledger.entries.discards.lock().forget(&change.id);
        let mut new = state.clone();
        change.attempts = state.calls;
        let stays_held = state.stage() == Stage::Held && keeper.has_earlier(&change.id, state)?;
        let outcome = if stays_held || keeper.is_behind(&change.id, state)? {
            new.set_stage(Stage::Held);
            Outcome::Held
        } else {
            self.last_due = (self.last_due + self.step).max(now.millis as f64);
            new.schedule(self.last_due as i64);
            change.due_at = Some(time(new.due_at));
            Outcome::Scheduled
        };
        let mut body = None;
        if let Some(correction) = &self.correction {
            new.corrected = true;
            body = Some(corrected(keeper, &change.id, state, correction)?);
        }
        if !self.dry_run && (new != *state || body.is_some()) {
            keeper.edit(Edit {
                body: body.as_ref(),
                ..Edit::update(&change.id, state, |state| *state = new)
            })?;
        }
        Ok(outcome)
    }
}

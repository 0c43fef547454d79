//! An operator replays, corrects, discards and imports entries.

use prost::Message;

use super::{Edit, Import, Keeper, Now, ReplayPlan, Targets, still_restoring};
use crate::dead_letters::change::{Change, Outcome, time};
use crate::dead_letters::format::{Body, Stage, State};
use crate::dead_letters::keys::Table;
use crate::{Error, RecordId};

/// Left free in a record of the copy, for its key, Kafka's framing and the errors of later replays.
const RESERVED_BYTES: u64 = 8 << 10;

/// The changes, or a refusal. That is for the operator, where an outer error ends the store.
type Repaired = Result<Vec<Change>, Error>;

impl Keeper {
    pub(super) fn replay(
        &mut self,
        now: Now,
        targets: Targets,
        plan: &ReplayPlan,
    ) -> Result<Repaired, Error> {
        let Targets { mut changes, stage } = targets;
        let after = changes.iter().filter_map(|change| change.due_at).chain(plan.after).max();
        let mut last_due = after.map_or(f64::MIN, |after| after.as_millisecond() as f64);
        for change in &mut changes {
            let Some(state) = self.state_to_repair(change, stage)? else { continue };
            let mut edit =
                Edit::update(&change.id, &state, |state| state.corrected |= plan.correction.is_some());
            let corrected;
            if plan.correction.is_some() {
                corrected =
                    Body { correction: plan.correction.clone(), ..self.ledger.body(&change.id, &state)? };
                if let Err(refusal) = self.check_size(&change.id, &state, &corrected) {
                    return Ok(Err(refusal));
                }
                edit.body = Some(&corrected);
            }
            let new = edit.new.as_mut().expect("an update has a state");
            let keeps_its_turn = self.rules.strict || state.stage() == Stage::Held;
            if state.stage() == Stage::Deferred {
                // It is on its way already, and has its place in a backlog.
                change.outcome = Outcome::Held;
            } else if keeps_its_turn && self.entries().has_earlier(&change.id, &state)? {
                new.set_stage(Stage::Held);
                change.outcome = Outcome::Held;
            } else {
                last_due = (last_due + plan.step_millis).max(now.millis as f64);
                new.schedule(last_due as i64);
                change.due_at = Some(time(new.due_at));
                change.outcome = Outcome::Scheduled;
            }
            change.attempts = state.calls;
            self.entries().discards.lock().forget(&change.id);
            if !plan.dry_run && (*new != state || edit.body.is_some()) {
                self.edit(edit)?;
            }
        }
        Ok(Ok(changes))
    }

    pub(super) fn discard(&mut self, now: Now, mut targets: Targets) -> Result<Vec<Change>, Error> {
        for change in &mut targets.changes {
            let Some(state) = self.state_to_repair(change, targets.stage)? else { continue };
            // First, so that no reader finds the entry gone and its discard unknown.
            self.entries().discards.lock().remember(&change.id);
            self.copy.remove_for_good(&mut self.ledger, now, &change.id, &state)?;
            change.outcome = Outcome::Discarded;
        }
        Ok(targets.changes)
    }

    pub(super) fn import(&mut self, now: Now, letters: Vec<Import>) -> Result<Repaired, Error> {
        let scope = self.scope();
        for Import { id, state, body, .. } in &letters {
            if scope.restoring.contains(id.source()) {
                return Ok(Err(still_restoring(id.source())));
            } else if let Err(refusal) = self.check_size(id, state, body)
                && self.entries().state(id)?.is_none()
            {
                return Ok(Err(refusal));
            }
        }
        let mut changes = Vec::new();
        for Import { id, state, body, is_from_topic } in letters {
            let (attempts, mark) = (state.calls, Table::Imported.of(&id));
            let last_import = if is_from_topic { self.entries().read::<i64>(mark.clone())? } else { None };
            // A later record of the same id tells of a later failure.
            let was_imported = last_import >= Some(state.parked_at);
            let is_marked = is_from_topic && !was_imported;
            let rows = Vec::from_iter(is_marked.then(|| (mark, Some(state.parked_at.encode_to_vec()))));
            let outcome = if !scope.covers(id.source()) {
                Outcome::Elsewhere
            } else if was_imported || self.entries().state(&id)?.is_some() {
                self.ledger.write(rows)?;
                Outcome::Present
            } else if self.is_full() {
                Outcome::Full
            } else if let Some(topic_life) = self.life_of_import(&state)? {
                // It may belong ahead of the entries that would go out next.
                if let Some(pipeline) = self.replays.pipeline(state.lane) {
                    pipeline.stop();
                }
                self.insert(now, Edit { rows, ..Edit::create(&id, State { topic_life, ..state }, &body) })?;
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

    /// The state of an entry that is still to be repaired, and can be now. If it cannot, its outcome says why.
    fn state_to_repair(&self, change: &mut Change, stage: Option<Stage>) -> Result<Option<State>, Error> {
        if change.outcome != Outcome::Running {
            return Ok(None);
        }
        let state = self.entries().state(&change.id)?;
        change.outcome = match state.filter(|state| stage.is_none_or(|stage| stage == state.stage())) {
            None => Outcome::Gone,
            Some(state) if !self.copy.may_change(&change.id, &state) => Outcome::Elsewhere,
            Some(_) if self.replays.is_out(&change.id) => Outcome::Running,
            state => return Ok(state),
        };
        Ok(None)
    }

    /// Refuses an entry that the topic copy may not take. It cannot count on compression.
    fn check_size(&self, id: &RecordId, state: &State, body: &Body) -> Result<(), Error> {
        let needed = (state.encoded_len() + body.encoded_len()) as u64 + RESERVED_BYTES;
        match self.copy.size_limit {
            Some(limit) if needed > limit => Err(Error::config(format!(
                "{id} would be too large for dead_letters.topic, which had max.message.bytes={limit} when the \
                 worker last started; raise that to {needed} or more, and restart the worker"
            ))),
            _ => Ok(()),
        }
    }

    /// The number for its topic's life that puts an import in its place in its lane, or `None` if none does.
    fn life_of_import(&self, state: &State) -> Result<Option<u32>, Error> {
        let Some(lane) = state.lane.filter(|_| state.ordered || self.rules.strict) else {
            return Ok(Some(state.topic_life));
        };
        let (mut first, mut last) = (None, None);
        for id in self.entries().lane(lane).rev() {
            let other = self.ledger.state(&id?)?;
            if state.may_share_log_with(&other) {
                return Ok(Some(other.topic_life));
            }
            last.get_or_insert_with(|| other.clone());
            first = Some(other);
        }
        Ok(match first.zip(last) {
            None => Some(state.topic_life),
            Some((_, last)) if state.parked_at >= last.parked_at => last.topic_life.checked_add(1),
            Some((first, _)) => first.topic_life.checked_sub(1).filter(|_| state.parked_at < first.parked_at),
        })
    }
}

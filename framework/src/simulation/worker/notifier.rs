//! The notifier's task, which sends the keeper the same commands as the real one.

use std::time::Instant;

use tokio::sync::oneshot::{self, Receiver};

use crate::dead_letters::keeper::{Command, Keeper, Request};
use crate::dead_letters::{Channel, Entries, Stage};
use crate::simulation::history::Rare;
use crate::simulation::outside::{Outside, serial};
use crate::{Error, Exhausted};

/// Small, so that notices often take several pages.
const PAGE: usize = 3;

pub(super) struct Notifier {
    step: Step,
    /// Whether notices may wait that it has not read.
    pub(super) has_news: bool,
}

enum Step {
    Idle,
    Reading(Receiver<Result<Vec<Exhausted>, Error>>),
    /// The user's callback runs until then.
    Telling(Vec<Exhausted>, Instant),
    Deleting(Receiver<Result<(), Error>>),
}

impl Notifier {
    pub(super) fn new() -> Self {
        Self { step: Step::Idle, has_news: true }
    }

    pub(super) fn next_turn(&self) -> Option<Instant> {
        if let Step::Telling(_, until) = self.step { Some(until) } else { None }
    }

    /// Goes on until it must wait. No lost partition may fail its commands.
    pub(super) fn turn(&mut self, outside: &mut Outside, keeper: &mut Keeper) {
        loop {
            self.step = match &mut self.step {
                Step::Idle if self.has_news => {
                    self.has_news = false;
                    let (reply, answer) = oneshot::channel();
                    keeper.handle(Request::Command(Command::ReadNotices(Channel::Local, PAGE, reply)));
                    Step::Reading(answer)
                }
                Step::Reading(answer) => match answer.try_recv().map(Result::unwrap) {
                    Ok(notices) if notices.is_empty() => Step::Idle,
                    Ok(notices) => Step::Telling(notices, outside.after(1..300)),
                    Err(_) => return,
                },
                Step::Telling(notices, until) if *until <= outside.now => {
                    for notice in &*notices {
                        let record = outside.serial_of(&notice.id);
                        outside.history.told.insert((record, notice.attempts));
                    }
                    let (reply, answer) = oneshot::channel();
                    let command = Command::NoticesDelivered(Channel::Local, notices.clone(), reply);
                    keeper.handle(Request::Command(command));
                    Step::Deleting(answer)
                }
                Step::Deleting(answer) => {
                    let Ok(deleted) = answer.try_recv() else { return };
                    deleted.unwrap();
                    self.has_news = true;
                    Step::Idle
                }
                Step::Idle | Step::Telling(..) => return,
            };
        }
    }

    /// Once it rests, each entry that is exhausted has been told since it last failed, whatever crashes came between.
    /// With a copy that does not hold: the notice stays on the disk of the worker where the entry failed.
    pub(super) fn assert_all_told(&self, outside: &mut Outside, entries: &Entries) {
        if !matches!(self.step, Step::Idle) || self.has_news || outside.plan.rules.copy.is_some() {
            return;
        }
        let states = outside
            .records
            .iter()
            .filter_map(|(record, _)| Some((serial(record), entries.state(&record.id()).unwrap()?)));
        for (record, state) in Vec::from_iter(states.filter(|(_, state)| state.stage() == Stage::Exhausted)) {
            assert!(
                outside.history.told.contains(&(record, state.calls)),
                "nobody was told of record {record}"
            );
            outside.reach(Rare::Told);
        }
    }
}

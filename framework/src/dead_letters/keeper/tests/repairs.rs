//! What operators do, across stops and restores.

use futures_util::FutureExt;

use super::*;
use crate::dead_letters::change::Change;
use crate::dead_letters::format::State;
use crate::dead_letters::repair::{Correction, Count, DeadLetter, Discard, Filter, GroupBy, Outcome, Replay};
use crate::dead_letters::{Channel, Store};

impl Owner {
    /// The same disk, as a command opens it while the worker is stopped.
    pub(super) fn stop(self) -> Self {
        Self::open(self.disk, Rules { consuming: false, copy: None, ..rules() })
    }

    fn restart(self, copy: &mut CopyLog) -> Self {
        let mut owner = Self::open(self.disk, rules());
        owner.assign(100, 1);
        owner.settle(copy);
        owner
    }

    /// Stands in for the writer's thread until the request is answered.
    fn ask<T>(&mut self, copy: &mut CopyLog, request: impl AsyncFnOnce(&Store) -> T) -> T {
        let (store, pass_on) = Store::without_thread(&self.keeper);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut answer = std::pin::pin!(request(&store));
        loop {
            let turn = async { tokio::time::timeout(Duration::from_millis(2), &mut answer).await };
            if let Ok(answer) = runtime.block_on(turn) {
                return answer;
            }
            pass_on(&mut self.keeper);
            self.settle(copy);
        }
    }

    /// Parks the record in the one lane, and exports it.
    fn park_and_export(&mut self, record: &Record, copy: &mut CopyLog) -> DeadLetter {
        self.write(record.clone(), Some(LaneKey(1)), EntryChange::Hold);
        self.settle(copy);
        let page = self.ask(copy, async |store| store.export(Filter::ids([record.id()]), None, 1).await);
        page.unwrap().items.remove(0)
    }

    fn discard(&mut self, record: &Record, copy: &mut CopyLog) {
        let page =
            self.ask(copy, async |store| store.discard(Discard::new(Filter::ids([record.id()]))).await);
        assert_eq!(page.unwrap().items[0].outcome, Outcome::Discarded);
    }

    fn import(&mut self, letter: &DeadLetter, copy: &mut CopyLog) -> Result<Outcome, Error> {
        Ok(self.ask(copy, async |store| store.import(vec![letter.clone()]).await)?.items[0].outcome)
    }

    fn replay(&mut self, replay: Replay, copy: &mut CopyLog) -> Result<Outcome, Error> {
        Ok(self.ask(copy, async |store| store.replay(replay).await)?.items[0].outcome)
    }

    /// Goes on in this life of the topic, which begins this many seconds into the calendar.
    fn enter_life(&mut self, life: u8) {
        self.keeper.owned.values_mut().for_each(|owned| owned.log = LogId(life.into()));
        self.now.millis = i64::from(life) * 1000;
    }

    pub(super) fn state(&self, record: &Record) -> State {
        self.keeper.ledger.state(&record.id()).unwrap()
    }

    fn lane(&self) -> Vec<i64> {
        self.keeper.ledger.entries.lane(1).map(|id| id.unwrap().offset()).collect()
    }
}

/// The record at this offset, as exported in that life of the topic.
fn letter_of_life(life: u8, offset: i64) -> DeadLetter {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    owner.enter_life(life);
    owner.park_and_export(&at(offset), copy)
}

#[test]
fn an_import_into_a_stopped_store_outlives_an_earlier_discard_in_the_copy() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    let letter = owner.park_and_export(&record(), copy);
    owner.discard(&record(), copy);
    let mut stopped = owner.stop();
    stopped.import(&letter, copy).unwrap();
    assert!(stopped.restart(copy).has_entry(&record()));
    assert!(Owner::restored(100, copy).has_entry(&record()));
}

#[test]
fn the_last_of_the_discards_and_imports_on_a_stopped_store_counts() {
    for ends_discarded in [false, true] {
        let copy = &mut CopyLog::default();
        let mut owner = Owner::restored(0, copy);
        let letter = owner.park_and_export(&record(), copy);
        let mut stopped = owner.stop();
        stopped.discard(&record(), copy);
        stopped.import(&letter, copy).unwrap();
        if ends_discarded {
            stopped.discard(&record(), copy);
        }
        assert_eq!(stopped.restart(copy).has_entry(&record()), !ends_discarded);
        assert_eq!(Owner::restored(100, copy).has_entry(&record()), !ends_discarded);
    }
}

#[test]
fn an_import_or_correction_too_large_for_dead_letters_is_refused() {
    let copy = &mut CopyLog::default();
    let large = Record::builder("orders").offset(1).value("x".repeat(MAX_MESSAGE_BYTES as usize)).build();
    let mut owner = Owner::restored(0, copy);
    let letter = owner.park_and_export(&large, copy);
    owner.discard(&large, copy);
    owner.park_and_export(&record(), copy);
    let correction = Some(Correction { value: letter.value.clone() });
    let replay = Replay { correction, ..Replay::new(Filter::ids([record().id()])) };

    for _running_then_stopped in 0..2 {
        for answer in [owner.import(&letter, copy), owner.replay(replay.clone(), copy)] {
            let error = answer.unwrap_err().to_string();
            assert!(error.contains(&format!("max.message.bytes={MAX_MESSAGE_BYTES}")), "{error}");
        }
        assert!(!owner.has_entry(&large) && !owner.state(&record()).corrected);
        owner = owner.stop();
    }
    let mut uncopied = Owner::open(owner.disk, Rules { copy: None, ..rules() }).stop();
    assert_eq!(uncopied.import(&letter, copy).unwrap(), Outcome::Imported);
}

#[test]
fn an_import_that_was_held_behind_an_entry_that_another_owner_removed_goes_on() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    owner.park_and_export(&at(7), copy);
    let held = owner.park_and_export(&at(8), copy);
    owner.discard(&at(8), copy);
    let mut stopped = owner.stop();
    stopped.import(&held, copy).unwrap();
    assert_eq!(stopped.state(&at(8)).stage(), Stage::Held);

    Owner::restored(100, copy).discard(&at(7), copy);
    copy.compact(copy.end, false);
    assert_eq!(stopped.restart(copy).state(&at(8)).stage(), Stage::Waiting);
}

#[test]
fn a_replay_schedules_a_held_entry_only_if_it_is_first_in_its_lane() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    owner.park_and_export(&at(7), copy);
    owner.park_and_export(&at(8), copy);
    owner.keeper.ledger.rewrite_all(|state| state.set_stage(Stage::Held)).unwrap();
    let outcomes =
        [7, 8].map(|offset| owner.replay(Replay::new(Filter::ids([at(offset).id()])), copy).unwrap());
    assert_eq!(outcomes, [Outcome::Scheduled, Outcome::Held]);
}

#[test]
fn an_import_takes_its_place_among_the_lives_of_its_topic() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    owner.enter_life(1);
    owner.park_and_export(&at(50), copy);
    owner.enter_life(2);
    owner.park_and_export(&at(5), copy);

    owner.import(&letter_of_life(1, 60), copy).unwrap();
    owner.import(&letter_of_life(3, 1), copy).unwrap();
    assert_eq!(owner.lane(), [50, 60, 5, 1]);

    owner.discard(&at(60), copy);
    owner.discard(&at(50), copy);
    owner.import(&letter_of_life(1, 70), copy).unwrap();
    assert_eq!(owner.lane(), [70, 5, 1]);
}

#[test]
fn an_import_from_an_earlier_life_that_cannot_go_first_is_refused() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    owner.enter_life(2);
    owner.park_and_export(&at(5), copy);
    let error = owner.import(&letter_of_life(1, 50), copy).unwrap_err();
    assert!(error.to_string().contains("re-created"), "{error}");
    assert_eq!(owner.lane(), [5]);
}

#[test]
fn a_partition_that_is_being_restored_is_never_shown_in_part() {
    let copy = &mut CopyLog::default();
    let letter = Owner::restored(0, copy).park_and_export(&record(), copy);
    let mut owner = Owner::assigned(100);
    // No commit is accepted, so the restore cannot end.
    owner.keeper.handle(StoreRequest::Confirmed(owner.now.instant));
    owner.settle(copy);

    let errors = owner.ask(copy, async |store| {
        let (list, export, stats, import) = tokio::join!(
            store.list(Filter::all(), None, 1),
            store.export(Filter::ids([record().id()]), None, 1),
            store.count(Count::default()),
            store.import(vec![letter]),
        );
        [list.err(), export.err(), stats.err(), import.err()]
    });
    for error in errors {
        let error = error.expect("a refusal").to_string();
        assert!(error.contains("orders:0 is being restored") && error.contains("try again"), "{error}");
    }

    let other = Filter { partition: Some(1), ..Filter::default() };
    owner.ask(copy, async |store| store.count(Count::new(other, GroupBy::Error)).await).unwrap();
    // `pawl dlq replay` watches with this, and must neither fail nor take the entry for one that succeeded.
    let found = owner.ask(copy, async |store| store.find(vec![record().id()]).await).unwrap();
    assert_eq!(found.elsewhere, [record().id()]);
}

#[test]
fn a_list_waits_for_a_short_restore() {
    let copy = &mut CopyLog::default();
    Owner::restored(0, copy).park_and_export(&record(), copy);
    let page = Owner::assigned(100).ask(copy, async |store| store.list(Filter::all(), None, 9).await);
    assert_eq!(page.unwrap().items.len(), 1);
}

#[test]
fn a_replay_that_came_back_between_two_assignments_is_no_longer_out() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::open(Arc::default(), rules()).stop();
    owner.import(&letter_of_life(1, 7), copy).unwrap();
    let mut owner = Owner::open(owner.disk, Rules { strict: false, ..rules() });
    owner.now.millis = 1000;
    owner.keeper.handle(StoreRequest::ReplayLimit(1));
    owner.settle(copy);
    assert!(owner.state(&record()).out);

    owner.assign(100, 1);
    let fence = owner.next_write(copy).unwrap();
    owner.keeper.hear(CopyAnswer::Produced(land(&fence, copy)));
    let upload = owner.next_write(copy).unwrap();
    owner.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
    owner.keeper.hear(CopyAnswer::Produced(land(&upload, copy)));
    owner.write(record(), None, EntryChange::Return { calls: 0, rest: Duration::ZERO });
    owner.assign(100, 2);
    owner.settle(copy);
    assert!(!owner.state(&record()).out);
}

#[test]
fn losing_a_partition_during_a_round_fails_only_the_commands_that_need_it() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    let (store, pass_on) = Store::without_thread(&owner.keeper);
    let mut notifier = Box::pin(store.notices(Channel::Local, 10));
    let mut operator = Box::pin(store.await_durable(partition()));
    let mut bystander = Box::pin(store.await_durable(TopicPartition::new("orders", 1)));
    assert!((&mut bystander).now_or_never().is_none());
    assert!((&mut notifier).now_or_never().is_none() && (&mut operator).now_or_never().is_none());
    pass_on(&mut owner.keeper);
    owner.park(record());
    let unacknowledged = owner.next_write(copy).unwrap();

    owner.keeper.handle(StoreRequest::Release(partition(), Departure::Moved));
    owner.keeper.hear(CopyAnswer::Unsent(unacknowledged));
    owner.settle(copy);
    assert!(operator.now_or_never().unwrap().is_err());
    assert!(bystander.now_or_never().unwrap().is_ok());
    assert_eq!(notifier.now_or_never().unwrap().unwrap(), []);
}

#[test]
fn a_barrier_waits_until_a_new_copy_has_its_partition() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(0, copy);
    let (store, pass_on) = Store::without_thread(&owner.keeper);
    let mut barrier = Box::pin(store.await_durable(partition()));
    assert!((&mut barrier).now_or_never().is_none());
    owner.park(record());
    pass_on(&mut owner.keeper);
    owner.next_write(copy).unwrap();

    copy.delete();
    owner.wait_for_a_check();
    let fence = owner.next_write(copy).unwrap();
    assert!((&mut barrier).now_or_never().is_none());
    owner.keeper.hear(CopyAnswer::Produced(land(&fence, copy)));
    owner.settle(copy);
    assert!(barrier.now_or_never().unwrap().is_ok());
}

#[test]
fn an_entry_whose_replay_is_running_is_not_discarded() {
    let copy = &mut CopyLog::default();
    let mut owner = Owner::restored(100, copy);
    owner.park_and_export(&at(1), copy);
    owner.take_out(copy);
    let targets = Targets { changes: vec![Change::new(at(1).id(), Outcome::Running, 0)], stage: None };
    let (reply, mut answer) = tokio::sync::oneshot::channel();
    owner.keeper.handle(Request::Command(Command::Discard(targets, reply)));
    owner.settle(copy);
    assert_eq!(answer.try_recv().unwrap().unwrap()[0].outcome, Outcome::Running);
    assert!(owner.has_entry(&at(1)));
}

//! Carries out the session's actions on the models, and notes which promises they excuse.

use super::Worker;
use super::consumer::{Consumer, Reader};
use crate::engine::{Action, CompletionMap, EntryChange, Event, Shape, Starts, StoreRequest, Survey};
use crate::model::TopicPartition;
use crate::simulation::history::Rare;
use crate::simulation::outside::{Outside, Packet, TOPIC};
use crate::simulation::plan::millis;

/// A last commit that has had this long may be given up, and its records then repeat.
const LAST_COMMIT_MILLIS: u64 = 2500;

impl Worker {
    pub(super) fn act(&mut self, outside: &mut Outside) {
        while let Some(action) = self.session.poll_action() {
            outside.trace(format_args!("{} does {action:?}", self.pid));
            self.carry_out(outside, action);
        }
    }

    fn carry_out(&mut self, outside: &mut Outside, action: Action) {
        let cluster_id = || outside.plan.settings.cluster_id.clone();
        match action {
            Action::Subscribe(_) => self.consumer.is_subscribed = true,
            Action::LookUp(lookup, names) => {
                let commit =
                    |name: TopicPartition| (name.clone(), outside.group.commits[number(&name)].clone());
                let commits = names.into_iter().map(commit).collect();
                let starts = Starts {
                    commits,
                    logs: [(TOPIC.into(), outside.logs[0].id)].into(),
                    cluster_id: cluster_id(),
                };
                self.tell(outside.after_latency(), Event::LookedUp(lookup, starts));
            }
            // Its answer still comes, as that of a task that ends just then would.
            Action::CancelLookUp => {}
            Action::Assign(starts) => {
                for (id, name, start) in starts {
                    let partition = number(&name);
                    if start.is_some() && outside.group.commits[partition].is_none() {
                        outside.reach(Rare::CommitRemembered);
                    }
                    self.consumer.readers[partition] =
                        Some(Reader::new(id, self.seen[partition].log, start.as_ref()));
                }
                self.consumer.awaits_answer = false;
            }
            Action::RunRevokedHook(_) => self.tell(outside.after(0..20), Event::HookEnded),
            Action::Unassign(_, names) => {
                for partition in names.iter().map(number) {
                    self.consumer.readers[partition] = None;
                    outside.group.give_up(self.pid, partition);
                }
                self.consumer.awaits_answer = false;
            }
            Action::ReplaceConsumer => {
                outside.reach(Rare::ConsumerReplaced);
                outside.group.remove(self.pid, &mut outside.rng);
                self.consumer = Consumer::new(outside, self.pid, self.consumer.number + 1);
                self.inbox.retain(|(_, event)| !matches!(event, Event::Committed(_)));
            }
            Action::Commit(commits) => {
                let generation = outside.group.has(self.pid).then_some(outside.group.generation);
                outside
                    .send(self.pid, Packet::Commit { consumer: self.consumer.number, generation, commits });
            }
            Action::Survey { .. } => {
                let shape = Shape { log: outside.logs[0].id, partitions: self.seen.len() };
                let topics = [(TOPIC.into(), Some(shape))].into();
                let survey = Survey { topics, cluster_id: cluster_id(), ..Survey::default() };
                self.tell(outside.after_latency(), Event::Surveyed(Ok(survey)));
            }
            Action::ReadAnew(id) => {
                outside.reach(Rare::Recreated);
                let partition = self.consumer.number_of(id).expect("it is being read");
                self.consumer.readers[partition] = Some(Reader::new(id, self.seen[partition].log, None));
            }
            Action::KeepPosition(_) => outside.reach(Rare::LogCut),
            Action::SizeFetches(_) => {}
            Action::PauseFetching(_) | Action::ResumeFetching(_) => {
                unreachable!("there are too few partitions")
            }
            Action::Store(request) => {
                self.observe_request(outside, &request);
                self.store.requests.send(outside.now, request.into());
            }
            Action::Notify => self.store.wake_notifier(outside.now),
            Action::Recall => self.pool.recall(),
            Action::Interrupt(id) => self.pool.interrupt(|_, partition| partition == id),
            Action::Abort(id) => {
                let was_running = self.pool.abort(outside, |_, partition| partition == id, true);
                let partition = self.consumer.number_of(id).expect("it is assigned");
                self.seen[partition].aborted = Some(outside.now);
                if was_running || self.writes.iter().any(|&(_, of)| of == partition) {
                    outside.note_unclean(partition);
                }
            }
            Action::AbortLane(lane) => {
                if self.pool.abort(outside, |other, _| other == lane, false) {
                    outside.reach(Rare::CallEndedToPark);
                }
            }
            Action::SetConcurrency(concurrency) => {
                if outside.plan.settings.adaptive
                    && self.pool.concurrency != outside.plan.settings.concurrency
                {
                    outside.reach(Rare::AdaptiveLimitMoved);
                }
                self.pool.concurrency = concurrency;
                self.most_concurrency = self.most_concurrency.max(concurrency);
            }
        }
    }

    fn observe_request(&mut self, outside: &mut Outside, request: &StoreRequest) {
        match request {
            StoreRequest::Write { ticket, record, change, .. } => {
                self.writes.push((*ticket, record.partition() as usize));
                match change {
                    EntryChange::Hold => outside.reach(Rare::Hold),
                    EntryChange::Defer => outside.reach(Rare::Deferral),
                    EntryChange::Postpone { stored: false, .. } => outside.reach(Rare::Postponement),
                    EntryChange::Park { stored: false, .. } => {}
                    _ if let Some(place) = self.deferred_out.iter().position(|id| *id == record.id()) => {
                        self.deferred_out.swap_remove(place);
                        if matches!(change, EntryChange::Return { .. }) {
                            outside.reach(Rare::DeferredGivenBack);
                        }
                    }
                    _ => {
                        let place = self.replays_out.iter().position(|(id, ..)| *id == record.id());
                        let (.., follows) = self.replays_out.swap_remove(place.expect("it was handed out"));
                        if follows && matches!(change, EntryChange::Return { .. }) {
                            outside.reach(Rare::FollowerGivenBack);
                        }
                    }
                }
            }
            StoreRequest::Assign { assignment, log, .. } => {
                let partition = number(&assignment.partition);
                self.seen[partition].log = *log;
                if outside.rewriters.remove(&partition).is_some() {
                    outside.history.unsettled.insert(partition);
                }
            }
            StoreRequest::Release(name, _) => {
                let aborted = self.seen[number(name)].aborted.expect("its calls are dropped first");
                let is_late = outside.now >= aborted + millis(LAST_COMMIT_MILLIS);
                if is_late {
                    outside.reach(Rare::CommitAbandoned);
                }
                if is_late || outside.plan.metadata_limit < CompletionMap::MAX_LEN {
                    outside.note_unclean(number(name));
                }
            }
            _ => {}
        }
    }
}

fn number(name: &TopicPartition) -> usize {
    name.partition() as usize
}

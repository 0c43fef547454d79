//! Whether each partition has a leader that answers. The rest of a cluster can answer well while one does not.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::TopicPartition;
use crate::admin::{Admin, Topic};

/// Clones share what is known.
#[derive(Clone, Debug, Default)]
pub(crate) struct Leaders(Arc<Mutex<Known>>);

#[derive(Debug, Default)]
struct Known {
    partitions: HashMap<TopicPartition, Leader>,
    /// The brokers that have a question on its way. Each gets one at a time.
    being_asked: HashSet<i32>,
}

#[derive(Clone, Copy, Debug)]
struct Leader {
    broker: Option<i32>,
    unanswered_since: Option<Instant>,
}

impl Leaders {
    pub(super) fn unanswered_since(&self, partition: &TopicPartition) -> Option<Instant> {
        self.0.lock().partitions.get(partition)?.unanswered_since
    }

    /// Takes the topics as a survey has found them. Each of their leaders owes an answer from now on.
    pub(super) fn note_topics<'a>(&self, now: Instant, topics: impl Iterator<Item = &'a Topic>) {
        let known = &mut self.0.lock().partitions;
        let mut earlier = std::mem::take(known);
        for topic in topics {
            for partition in &topic.partitions {
                let (name, broker) = (TopicPartition::new(&topic.name, partition.id), partition.leader);
                // A new leader is not to blame for the last one's silence.
                let same = earlier.remove(&name).filter(|old| broker.is_none() || broker == old.broker);
                let unanswered_since = same.and_then(|old| old.unanswered_since).or(Some(now));
                known.insert(name, Leader { broker, unanswered_since });
            }
        }
    }

    /// The brokers to [`ask`](Self::ask) now, each with a partition that it leads.
    pub(super) fn take_due(&self) -> Vec<(i32, TopicPartition)> {
        let Known { partitions, being_asked } = &mut *self.0.lock();
        let due = partitions.iter().filter_map(|(name, leader)| {
            let broker = leader.broker.filter(|_| leader.unanswered_since.is_some())?;
            being_asked.insert(broker).then(|| (broker, name.clone()))
        });
        due.collect()
    }

    pub(super) async fn ask(self, admin: Admin, broker: i32, partition: TopicPartition) {
        let has_answered = admin.does_leader_answer(&partition).await;
        let known = &mut *self.0.lock();
        known.being_asked.remove(&broker);
        if has_answered {
            let led = known.partitions.values_mut().filter(|leader| leader.broker == Some(broker));
            led.for_each(|leader| leader.unanswered_since = None);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::admin::Partition;

    #[test]
    fn a_silence_lasts_through_the_loss_of_the_leader_and_begins_anew_with_the_next() {
        let (leaders, start, name) = (Leaders::default(), Instant::now(), TopicPartition::new("orders", 0));
        let steps = [(Some(1), 0, true), (Some(1), 0, false), (None, 0, false), (Some(2), 3, true)];
        for (second, (leader, silent_since, is_asked)) in (0..).zip(steps) {
            let partitions = vec![Partition { id: 0, leader, replicas: Vec::new(), in_sync: Vec::new() }];
            let topic = Topic { name: "orders".into(), id: None, internal: false, partitions };
            leaders.note_topics(start + Duration::from_secs(second), [&topic].into_iter());
            assert_eq!(leaders.unanswered_since(&name), Some(start + Duration::from_secs(silent_since)));
            assert_eq!(leaders.take_due().len(), usize::from(is_asked));
        }
    }
}

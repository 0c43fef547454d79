//! The topics that the worker reads, and how they change from one survey to the next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::engine::Shape;
use crate::model::LogId;

/// How long a topic that a pattern matched must be missing to be dropped. A broker that lags behind the others may
/// deny a topic for a moment.
const DROP_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Topics(BTreeMap<String, Known>);

struct Known {
    is_named: bool,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    Unseen,
    Present(Shape),
    Missing { since: Instant },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TopicChange {
    /// A pattern has brought it in.
    Matched,
    /// A pattern had brought it in, and it no longer exists.
    Dropped,
    /// It is named in the settings, and does not exist.
    Missing,
    Returned,
    Recreated,
    Grown {
        from: usize,
        to: usize,
    },
}

impl Topics {
    pub(crate) fn new(names: &[String]) -> Self {
        let named = |name: &String| (name.clone(), Known { is_named: true, state: State::Unseen });
        Self(names.iter().map(named).collect())
    }

    /// What to subscribe to.
    pub(crate) fn names(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// Every partition that exists, by its topic and number.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (&str, i32)> {
        self.0.iter().flat_map(|(name, known)| {
            let count = if let State::Present(shape) = known.state { shape.partitions } else { 0 };
            (0..count as i32).map(move |number| (name.as_str(), number))
        })
    }

    /// Takes the broker's word on one topic: its shape, or that it does not exist.
    pub(crate) fn observe(&mut self, now: Instant, name: &str, seen: Option<Shape>) -> Option<TopicChange> {
        let Some(known) = self.0.get_mut(name) else {
            self.0.insert(name.to_owned(), Known { is_named: false, state: State::Present(seen?) });
            return Some(TopicChange::Matched);
        };
        match (known.state, seen) {
            (_, Some(shape)) => known.see(shape),
            (State::Unseen | State::Present(_), None) => {
                known.state = State::Missing { since: now };
                known.is_named.then_some(TopicChange::Missing)
            }
            (State::Missing { since }, None) if !known.is_named && now >= since + DROP_AFTER => {
                self.0.remove(name);
                Some(TopicChange::Dropped)
            }
            (State::Missing { .. }, None) => None,
        }
    }
}

impl Known {
    fn see(&mut self, shape: Shape) -> Option<TopicChange> {
        let change = match self.state {
            State::Unseen => None,
            State::Missing { .. } => Some(TopicChange::Returned),
            State::Present(before) if before.log.differs_from(shape.log) => Some(TopicChange::Recreated),
            State::Present(before) if before.partitions < shape.partitions => {
                Some(TopicChange::Grown { from: before.partitions, to: shape.partitions })
            }
            // A topic never shrinks, so fewer partitions are the answer of a broker that lags. Without an id, they
            // may also be those of a new topic.
            State::Present(_) if shape.log != LogId::default() => return None,
            State::Present(_) => None,
        };
        self.state = State::Present(shape);
        change
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(log: u128, partitions: usize) -> Option<Shape> {
        Some(Shape { log: LogId(log), partitions })
    }

    #[test]
    fn each_change_to_a_named_topic_is_told_once_and_it_is_never_dropped() {
        let (mut topics, mut now) = (Topics::new(&["orders".into()]), Instant::now());
        for (seen, change) in [
            (shape(1, 2), None),
            (shape(1, 4), Some(TopicChange::Grown { from: 2, to: 4 })),
            (shape(1, 2), None),
            (shape(1, 4), None),
            (shape(2, 6), Some(TopicChange::Recreated)),
            (None, Some(TopicChange::Missing)),
            (None, None),
            (shape(3, 1), Some(TopicChange::Returned)),
        ] {
            now += DROP_AFTER;
            assert_eq!(topics.observe(now, "orders", seen), change, "{seen:?}");
            assert_eq!(topics.names(), ["orders"]);
        }
        assert_eq!(Vec::from_iter(topics.partitions()), [("orders", 0)]);
    }

    #[test]
    fn a_matched_topic_is_dropped_only_once_it_has_stayed_missing() {
        let (mut topics, start) = (Topics::new(&[]), Instant::now());
        let mut observe = |halves: u32, seen| topics.observe(start + DROP_AFTER / 2 * halves, "orders", seen);
        assert_eq!(observe(0, shape(1, 1)), Some(TopicChange::Matched));
        assert_eq!(observe(1, None), None);
        assert_eq!(observe(2, shape(1, 1)), Some(TopicChange::Returned));
        assert_eq!(
            [observe(3, None), observe(4, None), observe(5, None)],
            [None, None, Some(TopicChange::Dropped)]
        );
        assert!(topics.names().is_empty());
    }
}

use std::sync::Arc;
use std::time::Duration;

use super::Batching;
use crate::config::is_pattern;
use crate::engine::Gatherer;
use crate::{Config, Error, Handler};

const MAX_BATCH: usize = 100_000;
const MAX_LINGER: Duration = Duration::from_hours(1);

/// The user's handler, of either kind.
#[derive(Clone)]
pub(crate) enum Work {
    Records(Arc<dyn Handler>),
    Batches(Batching),
}

impl Work {
    /// Refuses what `config` alone cannot know to be wrong.
    pub(crate) fn check(&self, config: &Config) -> Result<(), Error> {
        let mistake = match self {
            Self::Records(handler) => {
                let mut names = config.topics.iter().filter(|topic| !is_pattern(topic));
                names.find(|topic| !handler.accepts(topic)).map(|topic| {
                    format!(
                        "the handler has no route for the topic {topic}; add one, or take it out of `topics`"
                    )
                })
            }
            Self::Batches(Batching { size, .. }) if !(1..=MAX_BATCH).contains(size) => {
                Some(format!("a batch's size must be from 1 to {MAX_BATCH} records, not {size}"))
            }
            Self::Batches(Batching { linger, .. }) if *linger > MAX_LINGER => {
                Some(format!("a batch's linger must be at most an hour, not {linger:?}"))
            }
            Self::Batches(_) => None,
        };
        mistake.map_or(Ok(()), |mistake| Err(Error::config(mistake)))
    }

    /// The most records in one call.
    pub(crate) fn batch_size(&self) -> usize {
        match self {
            Self::Records(_) => 1,
            Self::Batches(batching) => batching.size,
        }
    }

    pub(crate) fn linger(&self) -> Duration {
        match self {
            Self::Records(_) => Duration::ZERO,
            Self::Batches(batching) => batching.linger,
        }
    }

    pub(super) fn gatherer(&self) -> Option<Gatherer> {
        match self {
            Self::Records(_) => None,
            Self::Batches(batching) => Some(Gatherer::new(batching.size, batching.linger)),
        }
    }
}

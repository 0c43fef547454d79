//! The worker whose store is measured.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use pawl::config::Ordering;
use pawl::{Config, Failure, Record, handler};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

/// Pawl's defaults, apart from these and from failing at the first attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub brokers: String,
    pub topic: String,
    pub group: String,
    pub store: PathBuf,
    pub is_strict: bool,
    pub has_copy: bool,
    /// The records below this offset fail, unless they are replayed. Under strict order that is for good.
    pub fails_below: i64,
    /// How long a call that succeeds blocks.
    pub call: Duration,
}

pub fn run(setup: &Setup) -> Result<()> {
    let (second, day) = (Duration::from_secs(1), Duration::from_hours(24));
    let mut config = Config::builder()
        .brokers(&setup.brokers)
        .group(&setup.group)
        .topics([&setup.topic])
        .retry(1, second, second)
        .replay(1, day, day)
        .breaker(false)
        .ordering(if setup.is_strict { Ordering::StrictKey } else { Ordering::Key })
        .dead_letters_path(&setup.store)
        // So that a start after a kill does not wait for the old session to end.
        .kafka("group.instance.id", "only");
    config = if setup.has_copy {
        config.dead_letters_topic(format!("{}.pawl", setup.group))
    } else {
        config.single_worker(true)
    };
    let Setup { is_strict, fails_below, call, .. } = *setup;
    let handler = handler::from_fn(move |record: Record| async move {
        if record.is_replay() || record.offset() >= fails_below {
            // tokio's timer cannot wait for less than a millisecond.
            std::thread::sleep(call);
            Ok(())
        } else if is_strict {
            Err(Failure::permanent("the order is malformed"))
        } else {
            Err(Failure::retry("the bank is down"))
        }
    });
    Ok(Runtime::new()?.block_on(pawl::Worker::new(config.build()?, handler).run())?)
}

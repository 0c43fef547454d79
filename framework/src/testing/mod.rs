//! A real worker on an embedded broker, for a service's own tests. It needs the feature `testing`.
//!
//! ```
//! use pawl::testing::Sandbox;
//! use pawl::{Message, handler};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let kafka = Sandbox::new(["orders"]);
//! let worker = kafka.start(handler::from_fn(async |record| {
//!     let _cents: u64 = record.json()?;
//!     Ok(())
//! })).await;
//!
//! kafka.send(Message::to("orders").value("250")).await;
//! kafka.send(Message::to("orders").value("a lot")).await;
//! worker.settle().await;
//!
//! assert_eq!(worker.dead_letters().await.len(), 1);
//! # }
//! ```
//!
//! Everything here panics when it fails, with a message that says why. A worker catches its handler's panics, so
//! assert in the test and not in the handler. Either flavour of tokio's runtime will do, but not paused time.

mod faults;
mod sandbox;
mod worker;

use std::time::{Duration, Instant};

/// The embedded broker, with its faults.
pub use pawl_broker as broker;

pub use self::sandbox::Sandbox;
pub use self::worker::TestWorker;
#[cfg(feature = "avro")]
pub use crate::registry::testing::AvroSchemas;

/// Generous, for a loaded CI machine. Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// Neither the broker nor the worker announces all that a test waits for.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Waits until `look` finds no obstacle. Past the deadline, it panics with the last one.
async fn wait<F>(patience: Duration, goal: &str, look: impl Fn() -> F)
where
    F: Future<Output = Result<(), String>>,
{
    let began = Instant::now();
    while let Err(obstacle) = look().await {
        assert!(began.elapsed() < patience, "waited {patience:?} for {goal}, but {obstacle}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[track_caller]
fn must<T>(doing: &str, result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("cannot {doing}: {error}"),
    }
}

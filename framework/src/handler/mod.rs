//! The [`Handler`] trait, and ways to make a handler without implementing it.
//!
//! | To | Use |
//! |---|---|
//! | write a closure or an `async fn` | [`from_fn`], [`with_state`] |
//! | get decoded values | [`typed`], [`typed_with_state`] |
//! | block the thread or keep a core busy | [`blocking`] |
//! | treat topics differently | [`Router`] |
//! | take many records in one call | the [`batch`](crate::batch) module |

mod blocking;
mod closure;
mod failed_call;
mod router;
mod typed;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::blocking::blocking;
pub(crate) use self::blocking::run_blocking;
pub(crate) use self::closure::Closure;
pub use self::closure::{from_fn, with_state};
pub use self::failed_call::{Cause, FailedCall};
pub use self::router::Router;
pub use self::typed::{DecodeError, Decoder, Json, typed, typed_with_state};
use crate::{Failure, Record};

/// What a service does with each record.
///
/// ```
/// # #[derive(serde::Deserialize)] struct Order;
/// # struct Ledger;
/// # impl Ledger { async fn charge_once(&self, _: &str, _: &Order) -> std::io::Result<()> { Ok(()) } }
/// struct Billing {
///     ledger: Ledger,
/// }
///
/// #[pawl::async_trait]
/// impl pawl::Handler for Billing {
///     async fn handle(&self, record: &pawl::Record) -> Result<(), pawl::Failure> {
///         let order: Order = record.json()?; // undecodable: parked at once
///         self.ledger.charge_once(&record.id().to_string(), &order).await?; // any other error: retried
///         Ok(())
///     }
/// }
/// ```
///
/// # `Ok` means done
///
/// Once a call returns `Ok`, the commit may pass the record, and it never comes back. Finish the work first:
///
/// ```
/// # async fn save(_: pawl::Record) -> std::io::Result<()> { Ok(()) }
/// # async fn handle(record: &pawl::Record) -> Result<(), pawl::Failure> {
/// tokio::spawn(save(record.clone())); // wrong: a crash now loses the record
/// save(record.clone()).await?; // right
/// # Ok(()) }
/// ```
///
/// # Repeats
///
/// Delivery is at least once. A record is called again after a failure or a time-out, and after a crash if
/// it was running or had finished since the last commit. Make the effect idempotent: [`Record::id`] is the
/// same on every delivery.
///
/// # Order
///
/// Up to `concurrency` calls run at once. Calls of one lane (by default, one key in one partition) never
/// overlap, and a record starts only after the one before it succeeded or was parked. A record that waits
/// for a retry holds up its lane, but no slot of the pool. A parked record is replayed after later records of
/// its key, unless the ordering is [`StrictKey`](crate::config::Ordering::StrictKey).
///
/// # Cancellation
///
/// A call's future is dropped, at any `.await`, when it exceeds `handler_timeout`, or when a stop or a
/// revocation has waited `drain_timeout` for it. A time-out counts as a failure and is retried. The other two
/// are no outcome at all: the record stays unfinished, for whoever owns the partition next.
/// [`Record::cancelled`] gives early warning.
///
/// Code that blocks its thread cannot be dropped. It keeps its lane and its slot, and if it outlives the
/// time-out by a grace period (as long again, at least 5 and at most 30 seconds), the worker names the record
/// and fails. Give such code to [`blocking`], which keeps it off the runtime's threads.
///
/// # Panics
///
/// A panic is caught and counts as a failure that may pass. A record that kills the whole process (an abort,
/// a segmentation fault, a lack of memory) is found over the next few restarts, and parked.
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Handles one record.
    async fn handle(&self, record: &Record) -> Result<(), Failure>;

    /// Whether the handler knows what to do with a topic. A worker refuses to start if its `topics` name one
    /// that is not accepted. This filters nothing: records of a topic that a pattern matches still arrive.
    fn accepts(&self, _topic: &str) -> bool {
        true
    }
}

#[async_trait]
impl<H: Handler + ?Sized> Handler for Arc<H> {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        (**self).handle(record).await
    }

    fn accepts(&self, topic: &str) -> bool {
        (**self).accepts(topic)
    }
}

#[async_trait]
impl<H: Handler + ?Sized> Handler for Box<H> {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        (**self).handle(record).await
    }

    fn accepts(&self, topic: &str) -> bool {
        (**self).accepts(topic)
    }
}

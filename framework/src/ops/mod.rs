//! Looks into a worker and its dead letters, and repairs them: what `pawl dlq` and `pawl status` are made of.
//!
//! One [`Request`] and one [`Response`] serve a worker in this process, its admin socket, HTTP, and the store
//! of a worker that has stopped. A [`Client`] hides which of them it talks to.
//!
//! ```no_run
//! use pawl::ops::{Client, Filter, Replay};
//!
//! # async fn repair() -> Result<(), pawl::Error> {
//! let client = Client::open("pawl-data/billing").await?;
//! let mut replay = Replay::new(Filter::default());
//! replay.filter.error = Some("card declined".into());
//! while client.replay(&mut replay).await?.next.is_some() {}
//! client.close().await;
//! # Ok(())
//! # }
//! ```

mod check;
mod client;
#[cfg(feature = "http")]
pub(crate) mod http;
mod json;
#[cfg(feature = "http")]
mod page;
mod protocol;
mod schemas;
mod service;
pub(crate) mod socket;

pub use self::check::{Finding, Verdict, check};
pub use self::client::{Client, Transport};
#[cfg(feature = "http")]
pub use self::http::router;
pub use self::protocol::{MAX_REQUEST_BYTES, Park, Query, Request, Response, Tune};
pub(crate) use self::service::Service;
pub use crate::dead_letters::repair::{
    Change, Correction, Count, Data, DeadLetter, Decoded, Discard, Entry, EntryState, Filter, Found, GroupBy,
    MAX_PAGE, Outcome, Page, RecordHeader, Replay, Salvage, Salvaged, Scrub, Scrubbing, Stats, StatsGroup,
};

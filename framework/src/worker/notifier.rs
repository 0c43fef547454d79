//! Tells the log and the user's callback of exhausted entries.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use crate::dead_letters::{Channel, Store};
use crate::model::Throttle;
use crate::{Error, Exhausted};

const PAGE: usize = 256;

pub(super) type Callback = Arc<dyn Fn(Exhausted) -> BoxFuture<'static, ()> + Send + Sync>;

/// Runs until the driver has ended and every notice is delivered.
pub(super) async fn run(
    store: Store,
    mut news: watch::Receiver<()>,
    callback: Option<Callback>,
    timeout: Duration,
) -> Result<(), Error> {
    let mut lines = Throttle::new(20);
    loop {
        let notices = store.notices(Channel::Local, PAGE).await?;
        if notices.is_empty() {
            match news.changed().await {
                Ok(()) => continue,
                Err(_) => return Ok(()),
            }
        }
        for notice in &notices {
            if let Some(skipped) = lines.admit(Instant::now()) {
                let Exhausted { id, attempts, error } = notice;
                tracing::error!(record = %id, attempts, ?error, skipped, "a record is exhausted; see `pawl dlq`");
            }
            let Some(callback) = &callback else { continue };
            let call = AssertUnwindSafe(async { callback(notice.clone()).await }).catch_unwind();
            if !matches!(tokio::time::timeout(timeout, call).await, Ok(Ok(())))
                && lines.admit(Instant::now()).is_some()
            {
                tracing::warn!(record = %notice.id, "the on_exhausted callback panicked or timed out");
            }
        }
        store.note_delivered(Channel::Local, notices).await?;
    }
}

//! A listener on a thread and a runtime of its own, so that it answers even when handlers block theirs.

use std::io;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::Error;
use crate::runtime::spawn_thread;

/// Further ones are closed at once.
const MAX_CONNECTIONS: usize = 128;
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it ends the listener and its connections.
#[derive(Debug)]
pub(crate) struct Service {
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Service {
    /// Waits until its address is free again.
    pub(crate) async fn close(service: Option<Self>) {
        let Some(Self { stop, stopped }) = service else { return };
        drop(stop);
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, stopped).await;
    }

    pub(super) fn spawn(
        name: &'static str,
        serve: impl Future<Output = io::Result<()>> + Send + 'static,
    ) -> Result<Self, Error> {
        let (stop, stopping) = oneshot::channel();
        let (done, stopped) = oneshot::channel();
        let run = move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                tokio::select! {
                    served = serve => served,
                    _ = stopping => Ok(()),
                }
            })
        };
        spawn_thread(name, move || {
            if let Err(error) = run() {
                tracing::error!(%error, listener = name, "a listener has failed");
            }
            drop(done);
        })?;
        Ok(Self { stop, stopped })
    }
}

/// Runs each connection that `accept` gives, for ever.
pub(super) async fn serve_each<A, C>(accept: impl Fn() -> A) -> io::Result<()>
where
    A: Future<Output = io::Result<C>>,
    C: Future<Output: Send + 'static> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            accepted = accept() => match accepted {
                Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
                Ok(connection) => drop(connections.spawn(connection)),
                // As when the process is out of descriptors, which may pass.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

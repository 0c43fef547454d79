//! A listener on a thread and a runtime of its own, so that it answers even when handlers block theirs.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Error;
use crate::runtime::spawn_thread;

/// Further ones are closed at once.
const MAX_CONNECTIONS: usize = 128;
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);

/// Dropping it ends the listener and its connections.
#[derive(Debug)]
pub(crate) struct Service(watch::Sender<()>);

impl Service {
    /// Waits until its address is free again.
    pub(crate) async fn close(service: Option<Self>) {
        let Some(Self(stop)) = service else { return };
        stop.send_replace(());
        // The thread drops the receiver last, after its runtime and with that its sockets.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, stop.closed()).await;
    }

    pub(super) fn spawn(
        name: &'static str,
        serve: impl Future<Output = io::Result<()>> + Send + 'static,
    ) -> Result<Self, Error> {
        let (stop, mut stopping) = watch::channel(());
        spawn_thread(name, move || {
            let serve = async {
                tokio::select! {
                    served = serve => served,
                    _ = stopping.changed() => Ok(()),
                }
            };
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            if let Err(error) = runtime.and_then(|runtime| runtime.block_on(serve)) {
                tracing::error!(%error, listener = name, "a listener has failed");
            }
        })?;
        Ok(Self(stop))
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

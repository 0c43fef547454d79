//! What the HTTP routes ask a worker: whether it is alive, whether it is ready, and who may talk to it.

use std::time::Duration;

use tokio::time::timeout;

use super::{Handle, Life};
use crate::Config;
use crate::config::Secret;
use crate::driver::Message;
use crate::engine::Absence;
use crate::status::PartitionState;

/// Each of the worker's loops comes round many times a second, whatever Kafka and the handler's downstream do.
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// What is known of a worker once it is run.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) token: Option<Secret>,
    joins: bool,
    runtime: tokio::runtime::Handle,
}

impl Handle {
    /// Must be called on the runtime that handlers run on.
    pub(crate) fn set_up(&self, config: &Config) {
        let (token, joins) = (config.http.token.clone(), !config.dead_letters.drain_only);
        self.setup.get_or_init(|| Setup { token, joins, runtime: tokio::runtime::Handle::current() });
    }

    /// Says what is stuck, if anything is that a restart would mend. Starting and stopping take what they take.
    pub(crate) async fn check_alive(&self) -> Result<(), String> {
        let life = self.life.borrow().clone();
        let runtime = responds("the runtime that handlers run on", async {
            let _ = self.setup.get()?.runtime.spawn(async {}).await;
            Some(())
        });
        match life {
            Life::Starting => runtime.await,
            Life::Running(..) if *self.stopping.borrow() => Ok(()),
            Life::Running(store, _) => {
                let driver = responds("the worker's loop", self.status());
                let writer = responds("the dead-letter store's writer", store.await_sign_of_life());
                tokio::try_join!(runtime, driver, writer).map(drop)
            }
            Life::Ended => Err("the worker has ended".into()),
        }
    }

    /// Says why the worker cannot do its work now, if it cannot. A pause is no fault.
    pub(crate) async fn check_ready(&self) -> Result<(), String> {
        self.check_started().map_err(|error| error.to_string())?;
        let answer = timeout(STUCK_AFTER, self.mailbox.ask(Message::Status)).await;
        let (status, absence) =
            answer.map_err(|_| "the worker's loop is stuck")?.map_err(|_| "the worker has ended")?;
        let joins = self.setup.get().is_some_and(|setup| setup.joins);
        let is_restoring =
            status.partitions.iter().any(|partition| partition.state == PartitionState::Restoring);
        let troubles = [
            (status.stopping, "the worker is stopping"),
            (joins && status.counts.rebalances == 0, "the worker has not joined its group yet"),
            (is_restoring, "the worker is loading the dead letters of new partitions"),
            (status.commits_failing, "commits are failing"),
            (status.outage, "every call fails, so the circuit breaker is open"),
            (status.store_full, "the dead-letter store is full"),
        ];
        let troubles = troubles.into_iter().filter_map(|(is, trouble)| is.then_some(trouble));
        let troubles: Vec<_> = troubles.chain(absence.map(Absence::explain)).collect();
        if troubles.is_empty() { Ok(()) } else { Err(troubles.join("; ")) }
    }
}

/// Any answer will do: a part that has failed ends the worker by itself.
async fn responds(part: &str, answer: impl Future) -> Result<(), String> {
    timeout(STUCK_AFTER, answer)
        .await
        .map(drop)
        .map_err(|_| format!("{part} has been stuck for {STUCK_AFTER:?}"))
}

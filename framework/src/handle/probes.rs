//! What the HTTP routes ask a worker: whether it is alive, whether it is ready, and who may talk to it.

use std::time::Duration;

use tokio::time::timeout;

use super::{Handle, Life};
use crate::Config;
use crate::config::Secret;
use crate::status::{Condition, ConditionKind};

/// Each of the worker's loops comes round many times a second, whatever Kafka and the handler's downstream do.
const STUCK_AFTER: Duration = Duration::from_secs(5);

/// What is known of a worker once it is run.
#[derive(Debug)]
pub(crate) struct Setup {
    pub(crate) token: Option<Secret>,
    runtime: tokio::runtime::Handle,
}

impl Handle {
    /// Must be called on the runtime that handlers run on.
    pub(crate) fn set_up(&self, config: &Config) {
        self.setup.get_or_init(|| Setup {
            token: config.http.token.clone(),
            runtime: tokio::runtime::Handle::current(),
        });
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

    /// The worker's condition, or why it cannot be asked.
    pub(crate) async fn condition(&self) -> Result<Condition, String> {
        if let Err(error) = self.check_started() {
            return Ok(Condition::new(ConditionKind::Starting, error.to_string()));
        }
        let status = timeout(STUCK_AFTER, self.status()).await.map_err(|_| "the worker's loop is stuck")?;
        Ok(status.map_err(|error| error.to_string())?.condition)
    }
}

/// Any answer will do: a part that has failed ends the worker by itself.
async fn responds(part: &str, answer: impl Future) -> Result<(), String> {
    timeout(STUCK_AFTER, answer)
        .await
        .map(drop)
        .map_err(|_| format!("{part} has been stuck for {STUCK_AFTER:?}"))
}

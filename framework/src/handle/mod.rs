//! How a running worker is stopped, steered and watched.

#[cfg(feature = "http")]
mod probes;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::admin::Admin;
use crate::config::{check_concurrency, check_rate_limit};
use crate::dead_letters::Store;
use crate::dead_letters::repair::Entry;
use crate::driver::{Mailbox, Message};
use crate::engine::{Command, Event, ParkOrder, Steer};
use crate::{Error, ErrorKind, Status, TopicPartition};

/// How long a status waits for the brokers' end offsets.
const ENDS_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a call that is to be parked may take to end.
const PARK_TIMEOUT: Duration = Duration::from_secs(10);

/// Stops, steers and watches a [`Worker`](crate::Worker). Clones are cheap, and dropping one does nothing.
///
/// Before the worker has started, the `async` methods wait for that. After it has ended, or been dropped,
/// they fail.
#[derive(Clone, Debug)]
pub struct Handle {
    pub(crate) mailbox: Mailbox,
    pub(crate) life: watch::Sender<Life>,
    pub(crate) stopping: watch::Sender<bool>,
    #[cfg(feature = "http")]
    pub(crate) setup: Arc<OnceLock<probes::Setup>>,
    pub(crate) http_address: Arc<OnceLock<SocketAddr>>,
    /// For showing dead letters to operators.
    #[cfg(feature = "registry")]
    pub(crate) registry: Arc<OnceLock<crate::registry::Registry>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Life {
    Starting,
    Running(Store, Admin),
    Ended,
}

impl Handle {
    /// Asks the worker to drain, commit and leave the group. Its `run` returns when that is done.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
        self.mailbox.tell(Event::Stop);
    }

    /// What the worker is doing now.
    pub async fn status(&self) -> Result<Status, Error> {
        self.mailbox.ask(Message::Status).await.map_err(|_| ended())
    }

    /// Starts no more calls, replays included, until [`resume`](Self::resume). The worker keeps its partitions.
    pub async fn pause(&self) -> Result<(), Error> {
        self.command(Command::Pause(true)).await
    }

    /// Ends a [`pause`](Self::pause), and any search for a record that kills the process.
    pub async fn resume(&self) -> Result<(), Error> {
        self.command(Command::Pause(false)).await
    }

    /// Changes `concurrency` until the worker ends. Calls beyond a lower limit finish first.
    pub async fn set_concurrency(&self, calls: usize) -> Result<(), Error> {
        check_concurrency(calls)?;
        self.command(Command::Concurrency(calls)).await
    }

    /// Changes or lifts `rate_limit` until the worker ends.
    pub async fn set_rate_limit(&self, records_a_second: Option<f64>) -> Result<(), Error> {
        check_rate_limit(records_a_second)?;
        self.command(Command::RateLimit(records_a_second)).await
    }

    /// Starts no more calls of one tenant, until [`resume_tenant`](Self::resume_tenant) or the worker's end.
    ///
    /// These four fail if the worker has no tenants. The records that have none go by the empty name.
    pub async fn pause_tenant(&self, tenant: &str) -> Result<(), Error> {
        self.steer(tenant, Steer::Pause(true)).await
    }

    /// Ends a tenant's pause, and any quiet that it has asked for.
    pub async fn resume_tenant(&self, tenant: &str) -> Result<(), Error> {
        self.steer(tenant, Steer::Pause(false)).await
    }

    /// Changes a tenant's `concurrency` until the worker ends.
    pub async fn set_tenant_concurrency(&self, tenant: &str, calls: usize) -> Result<(), Error> {
        check_concurrency(calls)?;
        self.steer(tenant, Steer::Concurrency(calls)).await
    }

    /// Changes or lifts a tenant's `rate_limit` until the worker ends.
    pub async fn set_tenant_rate_limit(
        &self,
        tenant: &str,
        records_a_second: Option<f64>,
    ) -> Result<(), Error> {
        check_rate_limit(records_a_second)?;
        self.steer(tenant, Steer::RateLimit(records_a_second)).await
    }

    /// Parks an unfinished record as exhausted, so that the commit can pass it. If a call for it is running,
    /// that is cancelled first, as on a time-out.
    ///
    /// The record must be the first of its lane, as [`PartitionStatus::oldest`](crate::status::PartitionStatus)
    /// always is. This returns once it is durable.
    pub async fn park(&self, partition: TopicPartition, offset: i64) -> Result<Entry, Error> {
        let (store, name) = (self.store().await?, format!("{partition}:{offset}"));
        let fail = |kind, why| Error::new(kind, format!("{name} was not parked: {why}"));
        let sent =
            self.mailbox.ask(|answer| Message::Park(ParkOrder::new(partition.clone(), offset), answer));
        let blocked = |_| fail(ErrorKind::Stuck, "its call blocks and cannot be cancelled; try again later");
        let id =
            timeout(PARK_TIMEOUT, sent).await.map_err(blocked)?.map_err(|_| ended())?.ok_or_else(|| {
                fail(
                    ErrorKind::NotFound,
                    "it has finished, or is not the first unfinished record of its lane here",
                )
            })?;
        // The store's writer takes requests in order, so it answers this only after it has dealt with the parking.
        store.await_durable(id.source().clone()).await?;
        store.find(vec![id]).await?.entries.pop().ok_or_else(|| {
            fail(ErrorKind::Store, "it waits for room in the dead-letter store, or its partition has moved")
        })
    }

    /// Where the worker listens for HTTP, from early in its run. This tells the port if `http.listen` gave 0.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address.get().copied()
    }

    pub(crate) fn new(mailbox: Mailbox) -> Self {
        Self {
            mailbox,
            life: watch::Sender::new(Life::Starting),
            stopping: watch::Sender::new(false),
            #[cfg(feature = "http")]
            setup: Arc::default(),
            http_address: Arc::default(),
            #[cfg(feature = "registry")]
            registry: Arc::default(),
        }
    }

    #[cfg(feature = "registry")]
    pub(crate) fn use_registry(&self, settings: &crate::config::RegistrySettings) -> Result<(), Error> {
        if settings.url.is_some() {
            let registry = crate::registry::Registry::new(settings)?;
            self.registry.get_or_init(|| registry);
        }
        Ok(())
    }

    /// For a caller that should be told at once, and not kept waiting through a long start.
    pub(crate) fn check_started(&self) -> Result<(), Error> {
        if matches!(*self.life.borrow(), Life::Starting) {
            let message =
                "the worker is starting: it is connecting to Kafka, or opening its dead-letter store";
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        Ok(())
    }

    /// The status, with the end offsets that the brokers give now. If they do not, those last seen stand.
    pub(crate) async fn fresh_status(&self) -> Result<Status, Error> {
        let mut status = self.status().await?;
        let Life::Running(_, admin) = self.life.borrow().clone() else { return Ok(status) };
        if let Ok(Ok(ends)) = timeout(ENDS_TIMEOUT, admin.ends_of(&status.topics())).await {
            for partition in &mut status.partitions {
                let end = ends.get(&(partition.topic.clone(), partition.partition));
                partition.end = end.copied().or(partition.end);
            }
        }
        Ok(status)
    }

    /// The worker's store. It must not be kept, since it keeps the directory locked.
    pub(crate) async fn store(&self) -> Result<Store, Error> {
        let mut life = self.life.subscribe();
        tokio::select! {
            biased;
            _ = life.wait_for(|life| !matches!(life, Life::Starting)) => {}
            // A worker that is dropped unrun stays `Starting`, but it drops its commands unanswered.
            _ = self.status() => {}
        }
        match &*self.life.borrow() {
            Life::Running(store, _) => Ok(store.clone()),
            _ => Err(ended()),
        }
    }

    async fn steer(&self, tenant: &str, steer: Steer) -> Result<(), Error> {
        self.mailbox.ask(|answer| Message::Steer(tenant.into(), steer, answer)).await.map_err(|_| ended())?
    }

    /// Returns once the command has taken effect.
    async fn command(&self, command: Command) -> Result<(), Error> {
        self.mailbox.tell(Event::Command(command));
        self.status().await.map(drop)
    }
}

fn ended() -> Error {
    Error::new(ErrorKind::Unreachable, "the worker has ended")
}

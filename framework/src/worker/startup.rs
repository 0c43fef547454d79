//! A worker's run from end to end: checks, opening, the driver, and closing.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::opening::{Opened, open};
use super::publisher::{Publisher, all_published};
use super::{Handle, Worker, notifier};
use crate::dead_letters::Store;
use crate::driver::{Clients, Driver, Extents, Leaders, run_hook};
use crate::engine::{Ended, Event, Session, Settings, Sorters};
use crate::handle::Life;
use crate::kafka::Consumer;
use crate::ops::Service;
use crate::pool::{Pool, Work};
use crate::runtime::blocking;
use crate::{Config, Error, ErrorKind};

/// With the driver's own limits, these keep a stop within five seconds of the drain's end.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);
pub(super) const STORE_CLOSE_TIMEOUT: Duration = Duration::from_millis(800);

/// `on_fatal` is called on the driver's thread.
pub(super) async fn run(
    worker: Worker,
    shutdown: impl Future<Output = ()>,
    on_fatal: fn(&Error),
) -> Result<(), Error> {
    let Worker { mut config, handler, hooks, sorters, on_exhausted, on_failure, bounds, handle, messages } =
        worker;
    let fitted = bounds.map_or(Ok(()), |bounds| bounds.fit(&mut config));
    let running = Running::new(handle.clone(), &config);
    let (mailbox, mut stopping) = (handle.mailbox.clone(), handle.stopping.subscribe());
    let mut shutdown = pin!(shutdown.fuse());

    fitted?;
    config.validate()?;
    handler.check(&config)?;
    #[cfg(feature = "any-webhook")]
    let webhook = super::webhook::Webhook::of(&config)?;
    #[cfg(feature = "registry")]
    handle.use_registry(&config.registry)?;
    let sorters = sorters.or_fields(config.lane_from.clone(), config.tenants.from.clone());
    let settings = settings_of(&config, &handler, &sorters)?;
    // First, so that probes are answered through a long start.
    #[cfg(feature = "http")]
    let listener = crate::ops::http::listen(&handle, &config)?;
    let Opened { admin, store, partitions, goal } = tokio::select! {
        biased;
        _ = stopping.wait_for(|&stopping| stopping) => return Ok(()),
        () = &mut shutdown => return Ok(()),
        opened = open(&config, &settings, bounds, &mailbox) => opened?,
    };
    let ends = goal.as_ref().map(|goal| goal.ends.clone());
    let settings = Settings { ends, ..settings.on_cluster(&config, admin.cluster_id(), partitions) };
    handle.life.send_replace(Life::Running(store.clone(), admin.clone()));
    let socket = crate::ops::socket::serve(handle.clone(), &store)?;
    let consumer = Consumer::open(&config, settings.fetches.partition_wire_bytes, &mailbox.waker)?;

    let (exhausted, news) = watch::channel(());
    let mut notifiers = JoinSet::new();
    #[cfg(feature = "any-webhook")]
    if let Some(webhook) = webhook {
        notifiers
            .spawn(mailbox.clone().supervise("the webhook's task", webhook.run(store.clone(), news.clone())));
    }
    let publisher = Publisher::of(&config)?;
    let rounds = publisher.as_ref().map(Publisher::rounds);
    if let Some(publisher) = publisher {
        notifiers.spawn(
            mailbox.clone().supervise("the publisher's task", publisher.run(store.clone(), news.clone())),
        );
    }
    let notifier = notifier::run(store.clone(), news, on_exhausted, config.handler_timeout);
    notifiers.spawn(mailbox.clone().supervise("the notifier's task", notifier));

    let (revoked, is_copied) = (hooks.revoked.clone(), config.dead_letters.topic.is_some());
    let pool = Pool::new(handler, on_failure, &config, mailbox.waker.clone());
    let session = Session::new(settings, sorters, Instant::now());
    let group = config.group.clone();
    let clients = Clients {
        config,
        admin: admin.clone(),
        consumer,
        store: store.clone(),
        mailbox,
        extents: Extents::default(),
        leaders: Leaders::default(),
    };
    let driver = Driver::new(session, clients, pool, hooks, messages, exhausted)?;
    let mut ended = pin!(blocking("pawl-driver", move || {
        let ended = panic::catch_unwind(AssertUnwindSafe(|| driver.run()));
        let ended = ended.map_err(|_| Error::new(ErrorKind::Internal, "the worker's loop panicked"))?;
        if let Some(failure) = &ended.failure {
            on_fatal(failure);
        }
        Ok(ended)
    }));
    let reached = goal.as_ref().map(|goal| async {
        goal.reached(&handle, &admin).await;
        OptionFuture::from(rounds.map(all_published)).await.unwrap_or(Ok(()))
    });
    let mut reached = pin!(OptionFuture::from(reached).fuse());
    let mut is_through = false;
    let Ended { failure, owed_a_hook } = loop {
        tokio::select! {
            ended = &mut ended => break ended?,
            () = &mut shutdown => handle.stop(),
            Some(published) = &mut reached => {
                is_through = published.map_err(|error| handle.mailbox.tell(Event::Failed(error))).is_ok();
                handle.stop();
            }
        }
    };

    let notified = timeout(FAREWELL_TIMEOUT, async { while notifiers.join_next().await.is_some() {} });
    let (hook, _) = tokio::join!(
        AssertUnwindSafe(run_hook(revoked, owed_a_hook, FAREWELL_TIMEOUT)).catch_unwind(),
        notified
    );
    let _ = timeout(Duration::from_millis(100), notifiers.shutdown()).await;
    drop(running);
    #[cfg(feature = "http")]
    Service::close(listener).await;
    Service::close(socket).await;
    let empty_store = close(store, is_copied).await;
    if let Some(bounds) = bounds.filter(|_| is_through && failure.is_none()) {
        bounds.clear_up(&admin, &group, empty_store).await;
    }
    let panicked = hook.err().map(|_| Error::new(ErrorKind::Internal, "a rebalance hook panicked"));
    failure.or(panicked).map_or(Ok(()), Err)
}

fn settings_of(config: &Config, handler: &Work, sorters: &Sorters) -> Result<Settings, Error> {
    let settings = Settings { linger: handler.linger(), ..Settings::new(config, handler.batch_size()) };
    if sorters.tenant.is_some() {
        Ok(settings.with_tenants(config))
    } else if config.tenants.has_limits() {
        Err(Error::config(
            "[tenants] sets limits, but nothing names a record's tenant; add a line such as from = \"header:tenant\"",
        ))
    } else {
        Ok(settings)
    }
}

/// Returns its directory, if it has no entries and has closed in time.
async fn close(store: Store, is_copied: bool) -> Option<PathBuf> {
    let entries = store.counts().total() + store.counts().deferred;
    if entries > 0 && !is_copied {
        tracing::warn!(store = %store.path().display(), entries, "stopped; these dead letters exist only on this disk");
    } else {
        tracing::info!("stopped");
    }
    let path = store.path().to_owned();
    // All that was acknowledged is durable already.
    let closed = timeout(STORE_CLOSE_TIMEOUT, store.close()).await;
    (closed.is_ok() && entries == 0).then_some(path)
}

/// The workers of this process, by brokers and group.
static WORKERS: LazyLock<Mutex<HashMap<(String, String), usize>>> = LazyLock::new(Mutex::default);

/// Ends the worker when its run is dropped, at whatever stage.
struct Running {
    handle: Handle,
    key: (String, String),
}

impl Running {
    fn new(handle: Handle, config: &Config) -> Self {
        let key = (config.brokers.clone(), config.group.clone());
        let workers = *WORKERS.lock().entry(key.clone()).and_modify(|workers| *workers += 1).or_insert(1);
        if workers > 1 {
            tracing::warn!(
                group = config.group,
                "this process already runs a worker of this group; one is enough, with a higher concurrency"
            );
        }
        Self { handle, key }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.handle.stop();
        self.handle.life.send_replace(Life::Ended);
        WORKERS.lock().retain(|key, workers| {
            *workers -= usize::from(*key == self.key);
            *workers > 0
        });
    }
}

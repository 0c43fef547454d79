//! The one loop. It owns the consumer and the engine, on a thread of its own, and waits in one place.

mod actions;
mod extents;
mod group;
mod intake;
mod owners;
mod parking;
mod rejoin;
mod report;
mod rota;
mod sources;
mod standing;
mod starts;
mod survey;
mod topics;

use std::panic::AssertUnwindSafe;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::sync::{oneshot, watch};

use self::group::{Group, GroupEvent};
pub(crate) use self::group::{Hook, Hooks, run_hook};
pub(crate) use self::parking::ParkOrder;
use self::report::Reporter;
pub(crate) use self::sources::LaneKeyFn;
use self::sources::Sources;
use self::survey::Surveys;
use crate::admin::Admin;
use crate::config::Subscription;
use crate::dead_letters::Store;
use crate::dead_letters::keeper::StoreEvent;
use crate::engine::{self, Engine, PartitionId, Report};
use crate::kafka::{Consumer, Fetched};
use crate::pool::{Blocked, Pool};
use crate::runtime::Bell;
use crate::{Config, Error, ErrorKind, Record, Status, TopicPartition};

/// How often the driver polls librdkafka unasked, and looks for trouble that announces itself to nobody.
const TICK: Duration = Duration::from_millis(250);
/// How long reports may lie uncollected while the pool has plenty to do.
const DOZE: Duration = Duration::from_millis(2);
/// A convoy that runs for longer than this, or twice this at most, is broken up.
const CONVOY_CHECK: Duration = Duration::from_millis(10);
/// How long a call that blocks has to end, once a stop has drained.
const BLOCKING_GRACE: Duration = Duration::from_millis(400);
/// How long leaving the group may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Sends messages to the driver. Each sender has a limit of its own, or awaits its answer.
#[derive(Clone, Debug)]
pub(crate) struct Mailbox {
    sender: Sender<Message>,
    pub(crate) bell: Bell,
}

#[derive(Debug)]
pub(crate) enum Message {
    Stop,
    Fail(Error),
    Store(StoreEvent),
    Group(GroupEvent),
    Command(Command, oneshot::Sender<Status>),
    Park(ParkOrder),
    #[cfg(feature = "http")]
    AskAbsence(oneshot::Sender<Option<crate::kafka::Absence>>),
}

/// What a [`Handle`](crate::Handle) asks for. The answer is the status afterwards.
#[derive(Debug)]
pub(crate) enum Command {
    Look,
    Pause(bool),
    Concurrency(usize),
    RateLimit(Option<f64>),
}

/// Everything that a driver is made of.
pub(crate) struct Parts {
    pub(crate) config: Config,
    pub(crate) settings: engine::Settings,
    pub(crate) admin: Admin,
    pub(crate) consumer: Consumer,
    pub(crate) store: Store,
    pub(crate) pool: Pool,
    pub(crate) hooks: Hooks,
    pub(crate) lane_key: Option<LaneKeyFn>,
    pub(crate) mailbox: Mailbox,
    pub(crate) messages: Receiver<Message>,
    /// Told when entries are exhausted.
    pub(crate) exhausted: watch::Sender<()>,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) failure: Option<Error>,
    /// The partitions for which the revocation hook is still owed.
    pub(crate) unparted: Vec<TopicPartition>,
}

pub(crate) struct Driver {
    config: Config,
    engine: Engine<Record>,
    consumer: Consumer,
    pool: Pool,
    store: Store,
    sources: Sources,
    group: Group,
    surveys: Surveys,
    reporter: Reporter,
    mailbox: Mailbox,
    messages: Receiver<Message>,
    next_tick: Instant,
    next_rota: Instant,
    next_convoy_check: Instant,
    /// Why the worker is stopping, if it was not asked to.
    failure: Option<Error>,
    /// The partition of a call that could not be ended.
    blocked: Option<PartitionId>,
    store_failed: bool,
    /// Whether a worker that only drains its store found that empty at the last tick.
    was_drained: bool,
    park_orders: Vec<ParkOrder>,
    // Buffers, kept between turns.
    reports: Vec<Report>,
    fetched: Vec<Fetched>,
    scratch: Vec<u8>,
}

impl Mailbox {
    pub(crate) fn new() -> (Self, Receiver<Message>) {
        let (sender, messages) = mpsc::channel();
        (Self { sender, bell: Bell::default() }, messages)
    }

    /// A message to a driver that has ended is dropped.
    pub(crate) fn send(&self, message: Message) {
        let _ = self.sender.send(message);
        self.bell.ring();
    }

    /// Why the worker is out of its group, if it knows.
    #[cfg(feature = "http")]
    pub(crate) async fn ask_absence(&self) -> Option<crate::kafka::Absence> {
        let (answer, answered) = oneshot::channel();
        self.send(Message::AskAbsence(answer));
        answered.await.ok().flatten()
    }

    /// Fails the worker if the task fails or panics.
    pub(crate) async fn supervise<T>(
        self,
        name: &str,
        task: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let panicked = |_| Err(Error::new(ErrorKind::Internal, format!("{name} panicked")));
        let result = AssertUnwindSafe(task).catch_unwind().await.unwrap_or_else(panicked);
        result.map_err(|error| self.send(Message::Fail(error))).ok()
    }
}

impl Driver {
    /// Must be called on the runtime that the hooks are to run on.
    pub(crate) fn new(parts: Parts) -> Result<Self, Error> {
        let Parts {
            config,
            settings,
            admin,
            consumer,
            store,
            pool,
            hooks,
            lane_key,
            mailbox,
            messages,
            exhausted,
        } = parts;
        let now = Instant::now();
        Ok(Self {
            engine: Engine::new(settings, now),
            sources: Sources::new(config.ordering, lane_key),
            reporter: Reporter::new(&config, admin.clone(), exhausted),
            group: Group::new(admin, hooks, mailbox.clone()),
            surveys: Surveys::new(&config, Subscription::of(&config)?, now),
            config,
            consumer,
            pool,
            store,
            mailbox,
            messages,
            next_tick: now,
            next_rota: now,
            next_convoy_check: now,
            failure: None,
            blocked: None,
            store_failed: false,
            was_drained: false,
            park_orders: Vec::new(),
            reports: Vec::new(),
            fetched: Vec::new(),
            scratch: Vec::new(),
        })
    }

    /// Returns once the worker has drained, committed and left the group.
    pub(crate) fn run(mut self) -> Ended {
        self.mailbox.bell.listen();
        loop {
            let now = Instant::now();
            self.take_messages(now);
            let moving = self.take_reports(now);
            self.park_as_ordered(now);
            self.serve_group(now);
            self.read(now);
            self.tick(now);

            self.engine.poll(now);
            self.act(now);
            self.pool.submit(self.engine.poll_jobs());

            if self.engine.has_stopped(now) {
                break;
            } else if !self.has_more_to_read() {
                self.sleep(moving);
            }
        }
        self.publish_metrics(Instant::now());
        let unparted = self.unparted();
        if let Some((partition, offset)) = self.pool.close(BLOCKING_GRACE) {
            let message = format!(
                "the handler still blocks its thread on {}:{offset} after the drain, and cannot be stopped; give \
                 blocking calls a time-out of their own, or raise drain_timeout",
                self.sources[partition].name,
            );
            // This one matters most, since the process may not be able to end by itself.
            self.failure.take_if(|failure| failure.kind() != ErrorKind::Stuck);
            self.failure.get_or_insert(Error::new(ErrorKind::Stuck, message));
        }
        drop((self.sources, self.group, self.store));
        self.consumer.close(CLOSE_TIMEOUT);
        Ended { failure: self.failure, unparted }
    }

    fn sleep(&self, moving: bool) {
        let now = Instant::now();
        let doze = self.pool.doze(moving).then_some(now + DOZE);
        let convoys = self.engine.has_convoys().then_some(self.next_convoy_check);
        let deadlines = [self.engine.poll_deadline(), doze, convoys, self.rota_deadline()];
        let deadline = deadlines.into_iter().flatten().fold(self.next_tick, Instant::min);
        thread::park_timeout(deadline.saturating_duration_since(now));
    }

    fn take_messages(&mut self, now: Instant) {
        while let Ok(message) = self.messages.try_recv() {
            match message {
                Message::Stop => self.engine.handle_stop(now),
                Message::Fail(error) => self.fail(now, error),
                Message::Store(event) => self.take_store_event(now, event),
                Message::Group(event) => self.take_group_event(now, event),
                Message::Park(order) => self.park_orders.push(order),
                #[cfg(feature = "http")]
                Message::AskAbsence(answer) => {
                    let _ = answer.send(self.group.standing.absence());
                }
                Message::Command(command, answer) => {
                    self.obey(now, command);
                    let _ = answer.send(self.status(now));
                }
            }
        }
    }

    /// Returns whether there were any.
    fn take_reports(&mut self, now: Instant) -> bool {
        self.pool.collect(&mut self.reports);
        let any = !self.reports.is_empty();
        self.reports.drain(..).for_each(|report| self.engine.handle_report(now, report));
        any
    }

    fn obey(&mut self, now: Instant, command: Command) {
        match command {
            Command::Look => return,
            Command::Pause(paused) => self.engine.set_paused(paused),
            Command::RateLimit(limit) => self.engine.set_rate_limit(now, limit),
            Command::Concurrency(concurrency) => {
                self.engine.set_concurrency(concurrency);
                self.pool.set_concurrency(concurrency);
            }
        }
        // Before the answer, so that no call starts after a pause has been confirmed.
        self.act(now);
        tracing::info!(?command, "obeying an operator");
    }

    fn tick(&mut self, now: Instant) {
        self.rotate_fetching(now);
        if now >= self.next_tick || (now >= self.next_convoy_check && self.engine.has_convoys()) {
            self.next_convoy_check = now + CONVOY_CHECK;
            self.pool.check_progress();
        }
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + TICK;
        if let Err(error) = self.poll_consumer(now, true) {
            self.fail(now, error);
        }
        if self.pool.is_broken() {
            self.fail(
                now,
                Error::new(
                    ErrorKind::Internal,
                    "a task of the pool has ended; is its runtime shutting down?",
                ),
            );
        }
        if let Some(blocked) = self.pool.find_blocked(now).filter(|_| self.blocked.is_none()) {
            self.fail_blocked(now, blocked);
        }
        // A tick's delay lets a command that watches the replays see the last one succeed.
        let drained = self.config.dead_letters.drain_only && self.dead_letter_counts().total() == 0;
        if std::mem::replace(&mut self.was_drained, drained) && drained && !self.engine.is_stopping() {
            tracing::info!("the dead-letter store is drained");
            self.engine.handle_stop(now);
        }
        self.engine.return_paused_replays();
        if let Err(error) = self.watch_group(now) {
            self.fail(now, error);
        }
        self.publish_metrics_if_due(now);
    }

    fn fail_blocked(&mut self, now: Instant, Blocked { partition, offset, age }: Blocked) {
        let message = format!(
            "the handler has blocked its thread for {}s on {}:{offset}, and cannot be stopped; give blocking calls a \
             time-out of their own, or raise handler_timeout",
            age.as_secs(),
            self.sources[partition].name,
        );
        self.blocked = Some(partition);
        self.fail(now, Error::new(ErrorKind::Stuck, message));
    }

    /// Stops as gracefully as the trouble allows. The first error is the worker's result.
    fn fail(&mut self, now: Instant, error: Error) {
        if self.failure.is_none() {
            tracing::error!(%error, "the worker cannot go on");
            self.failure = Some(error);
        }
        self.engine.handle_stop(now);
        self.mailbox.bell.ring();
    }
}

//! The one loop, on a thread of its own. It brings the session its events, carries out its actions, and decides nothing.

mod actions;
mod extents;
mod leaders;
mod lookups;
mod mailbox;
mod status;

use std::sync::mpsc::Receiver;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};

pub(crate) use self::extents::Extents;
pub(crate) use self::leaders::Leaders;
use self::lookups::Lookups;
pub(crate) use self::lookups::{Hook, Hooks, run_hook};
pub(crate) use self::mailbox::{Mailbox, Message};
use crate::admin::Admin;
use crate::dead_letters::Store;
use crate::engine::{Ended, Event, Fetched, ParkOrder, Session};
use crate::kafka::Consumer;
use crate::pool::Pool;
use crate::telemetry::Metrics;
use crate::{Config, Error, ErrorKind, RecordId};

/// How often librdkafka is polled unasked, the pool is checked, and metrics may be published.
const TICK: Duration = Duration::from_millis(250);
/// A convoy that runs for longer than this, or twice this at most, is broken up.
const CONVOY_CHECK: Duration = Duration::from_millis(10);
/// How long a call that blocks has to end, once a stop has drained.
const BLOCKING_GRACE: Duration = Duration::from_millis(400);
/// How long leaving the group may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Driver {
    session: Session,
    clients: Clients,
    pool: Pool,
    lookups: Lookups,
    metrics: Metrics,
    messages: Receiver<Message>,
    /// Told when entries are exhausted.
    exhausted: watch::Sender<()>,
    park_orders: Vec<(ParkOrder, oneshot::Sender<Option<RecordId>>)>,
    next_tick: Instant,
    next_convoy_check: Instant,
    next_metrics: Instant,
}

/// What answers the session's questions.
pub(crate) struct Clients {
    pub(crate) config: Config,
    pub(crate) admin: Admin,
    pub(crate) consumer: Consumer,
    pub(crate) store: Store,
    pub(crate) mailbox: Mailbox,
    pub(crate) extents: Extents,
    pub(crate) leaders: Leaders,
}

impl Driver {
    /// Must be called on the runtime that the hooks are to run on.
    pub(crate) fn new(
        session: Session,
        clients: Clients,
        pool: Pool,
        hooks: Hooks,
        messages: Receiver<Message>,
        exhausted: watch::Sender<()>,
    ) -> Result<Self, Error> {
        let now = Instant::now();
        Ok(Self {
            lookups: Lookups::new(&clients, hooks)?,
            metrics: Metrics::new(&clients.config),
            session,
            clients,
            pool,
            messages,
            exhausted,
            park_orders: Vec::new(),
            next_tick: now,
            next_convoy_check: now,
            next_metrics: now,
        })
    }

    /// Returns once the worker has drained, committed and left the group.
    pub(crate) fn run(mut self) -> Ended {
        self.clients.mailbox.waker.register();
        let (mut reports, mut fetched) = (Vec::new(), Vec::new());
        loop {
            let now = Instant::now();
            self.take_messages(now);
            self.session.handle_queued(self.pool.collect(now, &mut reports));
            let moving = !reports.is_empty();
            reports.drain(..).for_each(|report| self.session.handle_report(now, report));
            self.park_as_ordered(now);
            self.poll_consumer(now, false);
            self.read(now, &mut fetched);
            self.tick(now);

            self.session.poll(now, &self.clients);
            self.act(now);
            self.pool.submit(self.session.poll_jobs());

            if self.session.has_stopped(now) {
                break;
            } else if !self.session.wants_records(&self.clients) {
                self.sleep(moving);
            }
        }
        self.publish_metrics(Instant::now());
        let ended = self.session.end(self.pool.close(BLOCKING_GRACE));
        drop((self.lookups, self.clients.store));
        self.clients.consumer.close(CLOSE_TIMEOUT);
        ended
    }

    /// Acts at once, so that a command has taken effect when it is answered, and a seek before the next read.
    fn handle(&mut self, now: Instant, event: Event) {
        self.session.handle(now, event, &self.clients);
        self.act(now);
    }

    fn take_messages(&mut self, now: Instant) {
        while let Ok(message) = self.messages.try_recv() {
            match message {
                Message::Event(event) => self.handle(now, event),
                Message::Status(answer) => drop(answer.send(self.status(now))),
                Message::Steer(tenant, steer, answer) => {
                    let steered = self.session.steer_tenant(now, &tenant, steer);
                    self.act(now);
                    drop(answer.send(steered));
                }
                Message::Park(order, answer) => self.park_orders.push((order, answer)),
            }
        }
    }

    fn park_as_ordered(&mut self, now: Instant) {
        // Whoever gives up waiting withdraws the order.
        self.park_orders.retain(|(_, answer)| !answer.is_closed());
        for (mut order, answer) in std::mem::take(&mut self.park_orders) {
            let parked = self.session.park(now, &mut order);
            // The answer must follow the request to the store.
            self.act(now);
            match parked {
                Poll::Ready(record) => drop(answer.send(record)),
                Poll::Pending => self.park_orders.push((order, answer)),
            }
        }
    }

    fn poll_consumer(&mut self, now: Instant, is_tick: bool) {
        if let Err(error) = self.clients.consumer.poll(is_tick) {
            self.handle(now, Event::ConsumerFailed(error, self.clients.consumer.passing_absence()));
        }
        if let Some(answer) = self.clients.consumer.poll_commit() {
            self.handle(now, Event::Committed(answer));
        }
        if let Some(rebalance) = self.clients.consumer.next_rebalance() {
            self.handle(now, Event::Rebalance(rebalance));
        }
    }

    fn read(&mut self, now: Instant, fetched: &mut Vec<Fetched>) {
        for id in self.session.reading_order() {
            if let Some(limit) = self.session.records_wanted(id, &self.clients) {
                self.clients.consumer.read(id, limit, fetched);
                self.session.handle_fetched(now, id, fetched, &self.clients);
            }
        }
    }

    fn tick(&mut self, now: Instant) {
        if now >= self.next_tick || (now >= self.next_convoy_check && self.session.has_convoys()) {
            self.next_convoy_check = now + CONVOY_CHECK;
            self.pool.check_progress();
        }
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + TICK;
        self.poll_consumer(now, true);
        if self.pool.is_broken() {
            let message = "a task of the pool has ended; is its runtime shutting down?";
            self.handle(now, Event::Failed(Error::new(ErrorKind::Internal, message)));
        }
        if let Some(blocked) = self.pool.find_blocked(now) {
            self.handle(now, blocked);
        }
        if now >= self.next_metrics {
            self.publish_metrics(now);
        }
    }

    fn sleep(&self, moving: bool) {
        let now = Instant::now();
        let pool = self.pool.prepare_sleep(moving).map(|longest| now + longest);
        let convoys = self.session.has_convoys().then_some(self.next_convoy_check);
        let deadline = self.session.poll_deadline().min(self.next_tick);
        let deadline = pool.into_iter().chain(convoys).fold(deadline, Instant::min);
        thread::park_timeout(deadline.saturating_duration_since(now));
    }
}

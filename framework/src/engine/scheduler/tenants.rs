//! The table of tenants, and what the session asks about them.
//!
//! With tenants, no job is sent unless a slot is free for it. The scheduler then knows who holds each slot, and a tenant
//! starts a call only while it holds fewer than are free. So calls that hang can never fill the pool.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::flow::Flow;
use super::outage::MAX_QUIET;
use super::tenant::TenantFlow;
use super::{ENOUGH_IN_LINE, FlowId, Scheduler};
use crate::config::{TenantLimits, Tenants as TenantSettings};
use crate::model::{Failed, Next, Tenant, tenant_name};

/// The idle tenants that are remembered, with their failures and their counts. They take about 4 MiB.
const MOST_IDLE: usize = 8192;
/// The tenants that operators may have paused or tuned.
pub(crate) const MOST_STEERED: usize = 10_000;
/// So many tenants with long lines fill all but a seventeenth of the pool.
const ENOUGH_TENANTS: usize = 16;
/// The store takes a few times this many records a second. A tenant that is handled faster gains nothing there.
const QUICK_RATE: f64 = 10_000.0;
/// A tripped tenant that has had nothing to probe with for this long starts afresh.
const IDLE_PATIENCE: Duration = Duration::from_secs(10);
const LEAST_REST: Duration = Duration::from_secs(2);
const MOST_REST: Duration = Duration::from_mins(5);

#[derive(Debug)]
pub(super) struct Tenants {
    pub(super) ids: HashMap<Tenant, FlowId>,
    pub(super) convoys: FlowId,
    limits: TenantLimits,
    /// From the settings, and from operators.
    pub(super) own: HashMap<Tenant, Steering>,
    /// The table is swept when it has grown to this size.
    sweep_at: usize,
    /// The average of all tenants, which a new one starts from.
    pub(super) call_time: Duration,
    /// The sum of the tenants' `counted_work`.
    work: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Steering {
    limits: TenantLimits,
    is_paused: bool,
}

/// What an operator does to one tenant.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Steer {
    Pause(bool),
    Concurrency(usize),
    RateLimit(Option<f64>),
}

impl Tenants {
    pub(super) fn new(settings: &TenantSettings, convoys: FlowId) -> Self {
        let limits = TenantLimits { concurrency: settings.concurrency, rate_limit: settings.rate_limit };
        let own = settings.overrides.iter().map(|(name, own)| {
            let concurrency = own.concurrency.or(limits.concurrency);
            let limits = TenantLimits { concurrency, rate_limit: own.rate_limit.or(limits.rate_limit) };
            (tenant_name(name.as_bytes()).into(), Steering { limits, is_paused: false })
        });
        Self {
            ids: HashMap::default(),
            convoys,
            limits,
            own: own.collect(),
            sweep_at: 2 * MOST_IDLE,
            call_time: Duration::ZERO,
            work: 0,
        }
    }

    fn usual(&self) -> Steering {
        Steering { limits: self.limits, is_paused: false }
    }
}

impl Scheduler {
    pub(in crate::engine) fn has_tenants(&self) -> bool {
        self.tenants.is_some()
    }

    /// The tenant's flow, and whether that is new. It lasts for as long as it has tasks.
    pub(in crate::engine) fn flow_of_tenant(&mut self, now: Instant, name: &str) -> (FlowId, bool) {
        if let Some(&id) = self.table().ids.get(name) {
            return (id, false);
        } else if self.table().ids.len() >= self.table().sweep_at {
            self.drop_idle_tenants(now);
        }
        let (name, tenants) = (Tenant::from(name), self.tenants.as_mut().expect("there are tenants"));
        let steering = tenants.own.get(&name).copied().unwrap_or(tenants.usual());
        let mut tenant = TenantFlow::new(now, Some(name.clone()), tenants.call_time);
        tenant.set_limits(now, steering.limits);
        tenant.is_paused = steering.is_paused;
        let id = FlowId(self.flows.insert(Flow { tenant: Some(Box::new(tenant)), ..Flow::default() }));
        tenants.ids.insert(name, id);
        (id, true)
    }

    pub(in crate::engine) fn tenant_name(&self, id: FlowId) -> Option<&Tenant> {
        self.flows[id.0].tenant.as_ref()?.name.as_ref()
    }

    /// Returns false if too many tenants are steered already.
    pub(in crate::engine) fn steer(&mut self, now: Instant, name: &str, steer: Steer) -> bool {
        let (id, _) = self.flow_of_tenant(now, name);
        let tenants = self.tenants.as_mut().expect("there are tenants");
        let mut steering = tenants.own.remove(name).unwrap_or(tenants.usual());
        let is_new = steering == tenants.usual();
        match steer {
            Steer::Pause(is_paused) => steering.is_paused = is_paused,
            Steer::Concurrency(calls) => steering.limits.concurrency = Some(calls),
            Steer::RateLimit(limit) => steering.limits.rate_limit = limit,
        }
        if steering != tenants.usual() {
            if is_new && tenants.own.len() >= MOST_STEERED {
                return false;
            }
            tenants.own.insert(name.into(), steering);
        }
        let tenant = self.flows[id.0].tenant.as_mut().expect("it is a tenant");
        tenant.set_limits(now, steering.limits);
        tenant.is_paused = steering.is_paused;
        if matches!(steer, Steer::Pause(false)) {
            tenant.quiet_until = None;
        }
        self.wake(id);
        true
    }

    /// Counts tasks that come to a flow or, if negative, leave it.
    pub(in crate::engine) fn count_tasks(&mut self, id: FlowId, tasks: isize, bytes: isize) {
        if let Some(tenant) = &mut self.flows[id.0].tenant {
            tenant.tasks = tenant.tasks.strict_add_signed(tasks);
            tenant.bytes = tenant.bytes.strict_add_signed(bytes);
            // It may be gathering a batch, which is now full.
            if tasks > 0 && self.batch > 1 {
                self.wake(id);
            }
        }
    }

    /// Notes the outcome of a record, of whatever origin.
    pub(in crate::engine) fn count_outcome(&mut self, now: Instant, id: FlowId, failed: Option<&Failed>) {
        let Some(tenant) = &mut self.flows[id.0].tenant else { return };
        let Some(Failed { next, error }) = failed else {
            tenant.succeeded += 1;
            tenant.hangs = false;
            return;
        };
        tenant.failed += 1;
        tenant.last_error = Some(error.clone());
        match *next {
            Next::TimedOut => tenant.note_time_out(),
            Next::RetryAfter(delay) => {
                tenant.quiet_until = tenant.quiet_until.max(Some(now + delay.min(MAX_QUIET)));
                tenant.has_asked_for_quiet = true;
            }
            _ => {}
        }
    }

    /// For a tenant that starts nothing now, how long its entries should stay in the store.
    pub(in crate::engine) fn rest(&self, now: Instant, id: FlowId, can_probe: bool) -> Option<Duration> {
        let flow = &self.flows[id.0];
        let tenant = flow.tenant.as_ref()?;
        let by_age = |since| now.saturating_duration_since(since).clamp(LEAST_REST, MOST_REST);
        let quiet = tenant.quiet_at(now).map(|until| (until - now).min(MOST_REST));
        match &flow.breaker.open {
            _ if tenant.is_paused => Some(if can_probe { LEAST_REST } else { by_age(tenant.last_progress) }),
            _ if quiet >= Some(LEAST_REST) => quiet,
            Some(open) if !can_probe => Some(by_age(open.since)),
            _ => None,
        }
    }

    /// Whether the tenant's records are going nowhere.
    pub(in crate::engine) fn is_troubled(&self, now: Instant, id: FlowId) -> bool {
        let flow = &self.flows[id.0];
        let is_halted =
            |tenant: &TenantFlow| tenant.is_paused || tenant.hangs || tenant.quiet_at(now).is_some();
        flow.tenant.as_deref().is_some_and(is_halted) || flow.breaker.open.is_some() || flow.is_stalled(now)
    }

    /// Whether the store would take the tenant's records much faster than the handler does.
    pub(in crate::engine) fn is_slow(&self, now: Instant, id: FlowId) -> bool {
        let flow = &self.flows[id.0];
        let Some(tenant) = &flow.tenant else { return false };
        let lanes = flow.out + flow.line.len();
        let calls = lanes.min(self.slots() / 2).min(tenant.concurrency.unwrap_or(usize::MAX)).max(1);
        let rate = (calls * tenant.records_in_last_call) as f64 / tenant.call_time.as_secs_f64();
        let limit = tenant.rate.as_ref().map_or(f64::INFINITY, |rate| rate.per_second);
        rate.min(limit) < QUICK_RATE || self.is_troubled(now, id)
    }

    /// Whether the tenant has more in memory than it could soon start, or more than so many bytes.
    pub(in crate::engine) fn has_excess(&self, id: FlowId, bytes: usize) -> bool {
        let tenant = self.flows[id.0].tenant.as_ref();
        tenant.is_some_and(|tenant| tenant.tasks > 2 * self.concurrency * self.batch || tenant.bytes > bytes)
    }

    /// Whether the tenant's records may run in a convoy, where none of its limits could hold.
    pub(in crate::engine) fn is_unchecked(&self, now: Instant, id: FlowId) -> bool {
        let flow = &self.flows[id.0];
        let is_free = |tenant: &TenantFlow| {
            let has_limits = tenant.concurrency.is_some() || tenant.rate.is_some();
            !has_limits && flow.out < tenant.window(self.slots()).min(self.slots().div_ceil(4))
        };
        flow.breaker.open.is_none()
            && flow.breaker.ramp.is_none()
            && flow.tenant.as_deref().is_none_or(|tenant| is_free(tenant) && !self.is_troubled(now, id))
    }

    /// Whether any tenant is paused, quiet, failing or hanging. Also closes the breakers that have nothing to probe with.
    pub(in crate::engine) fn review_tenants(&mut self, now: Instant) -> bool {
        let Some(tenants) = &self.tenants else { return false };
        let mut is_any_troubled = false;
        for id in Vec::from_iter(tenants.ids.values().copied().filter(|&id| self.is_troubled(now, id))) {
            let tenant = self.flows[id.0].tenant.as_ref().expect("it is a tenant");
            let idle_since = tenant.quiet_until.unwrap_or(tenant.last_progress).max(tenant.last_progress);
            is_any_troubled |= tenant.tasks > 0;
            // It may still have tasks that cannot probe, such as one that waits for room in the store.
            if now >= idle_since + IDLE_PATIENCE && self.is_tripped(id) && self.is_idle(id) {
                self.forget_failures(id);
            }
        }
        is_any_troubled
    }

    /// Whether enough tenants have records ready that reading on would put no more slots to use.
    pub(super) fn has_enough_work(&self, tenants: &Tenants) -> bool {
        tenants.work >= self.enough_work()
    }

    /// Counts the tenant's records as ready to run, up to a part of what is enough, or does not count them.
    pub(super) fn count_work(&mut self, id: FlowId, is_ready: bool) {
        let most = self.enough_work().div_ceil(ENOUGH_TENANTS);
        let (Some(tenants), Some(tenant)) = (&mut self.tenants, &mut self.flows[id.0].tenant) else { return };
        let work = if is_ready { tenant.tasks.min(most) } else { 0 };
        tenants.work = tenants.work - tenant.counted_work + work;
        tenant.counted_work = work;
    }

    pub(super) fn table(&self) -> &Tenants {
        self.tenants.as_ref().expect("there are tenants")
    }

    fn enough_work(&self) -> usize {
        ENOUGH_IN_LINE + self.slots() * self.batch * 3 / 2
    }

    /// Keeps the idle tenants that have most to lose: the quiet ones, then those that have failed, then the latest.
    fn drop_idle_tenants(&mut self, now: Instant) {
        let idle = self.table().ids.values().filter_map(|&id| {
            let flow = &self.flows[id.0];
            let tenant = flow.tenant.as_ref().filter(|tenant| tenant.tasks == 0 && flow.out == 0)?;
            let worth =
                (tenant.quiet_at(now).is_some(), flow.breaker.failures.count() > 0, tenant.last_progress);
            (flow.line.is_empty() && self.is_out_of_turns(id)).then_some((worth, id))
        });
        let mut idle: Vec<_> = idle.collect();
        idle.sort_unstable();
        for &(_, id) in &idle[..idle.len().saturating_sub(MOST_IDLE)] {
            self.forget_failures(id);
            let name = self.flows.remove(id.0).tenant.and_then(|tenant| tenant.name).expect("it is a tenant");
            self.tenants.as_mut().expect("there are tenants").ids.remove(&name);
        }
        let tenants = self.tenants.as_mut().expect("there are tenants");
        tenants.sweep_at = tenants.ids.len() + MOST_IDLE.max(tenants.ids.len() / 4);
    }
}

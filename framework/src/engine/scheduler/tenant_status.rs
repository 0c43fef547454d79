//! What operators are told of the tenants.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::flow::Flow;
use super::tenant::TenantFlow;
use super::{FlowId, Scheduler};
use crate::model::Tenant;
use crate::status::{TenantState, TenantStatus, Tenants};

const MOST_LISTED: usize = 100;
/// A tenant counts as busy for this long after a call.
const BUSY_FOR: Duration = Duration::from_secs(10);

impl Scheduler {
    /// Takes the number of records that each tenant has deferred.
    pub(in crate::engine) fn tenant_status(
        &self,
        now: Instant,
        mut deferred: BTreeMap<Tenant, u64>,
    ) -> Tenants {
        let mut all = Vec::new();
        for (name, id) in &self.table().ids {
            let (flow, deferred) = (&self.flows[id.0], deferred.remove(name).unwrap_or(0));
            let tenant = flow.tenant.as_deref().expect("it is a tenant");
            let load = deferred + tenant.tasks as u64;
            let state = self.state_of(now, flow, tenant, deferred);
            all.extend(state.map(|state| (state, Reverse((load, tenant.succeeded)), name, deferred)));
        }
        all.extend(
            deferred.iter().map(|(name, &count)| (TenantState::Behind, Reverse((count, 0)), name, count)),
        );

        let count = |wanted| all.iter().filter(|(state, ..)| *state == wanted).count();
        let [paused, failing, limited, behind, busy] = TenantState::ALL.map(count);
        if all.len() > MOST_LISTED {
            all.select_nth_unstable(MOST_LISTED);
            all.truncate(MOST_LISTED);
        }
        all.sort_unstable();
        let listed = all.into_iter().map(|(state, _, name, deferred)| TenantStatus {
            name: name.to_string(),
            state,
            deferred,
            ..self.table().ids.get(name).map(|id| details(now, &self.flows[id.0])).unwrap_or_default()
        });
        Tenants { paused, failing, limited, behind, busy, backlog_in_kafka: false, listed: listed.collect() }
    }

    /// Whether its breaker is open, or it is a tenant that is paused or has asked for quiet.
    pub(in crate::engine) fn is_held_back(&self, now: Instant, id: FlowId) -> bool {
        let tenant = self.flows[id.0].tenant.as_ref();
        self.is_tripped(id) || tenant.is_some_and(|tenant| tenant.is_paused || tenant.quiet_at(now).is_some())
    }

    pub(in crate::engine) fn is_tenant_held_back(&self, now: Instant, name: &Tenant) -> bool {
        let id = self.tenants.as_ref().and_then(|tenants| tenants.ids.get(name));
        id.is_some_and(|&id| self.is_held_back(now, id))
    }

    pub(in crate::engine) fn has_tenant_at_limit(&self) -> bool {
        self.flows
            .iter()
            .any(|(_, flow)| flow.tenant.as_ref().is_some_and(|tenant| is_at_limit(flow, tenant)))
    }

    /// `None` for an idle tenant that nobody has steered.
    fn state_of(&self, now: Instant, flow: &Flow, tenant: &TenantFlow, deferred: u64) -> Option<TenantState> {
        let is_announced = flow.breaker.open.as_ref().is_some_and(|open| open.is_announced);
        let has_work = tenant.tasks > 0 || deferred > 0;
        Some(if tenant.is_paused {
            TenantState::Paused
        } else if tenant.quiet_at(now).is_some() || (is_announced && tenant.has_asked_for_quiet) {
            TenantState::Limited
        } else if is_announced || flow.is_stalled(now) || (tenant.hangs && has_work) {
            TenantState::Failing
        } else if is_at_limit(flow, tenant) {
            TenantState::Limited
        } else if deferred > 0 || tenant.tasks > 2 * self.concurrency * self.batch {
            TenantState::Behind
        } else if has_work || now < tenant.last_progress + BUSY_FOR {
            TenantState::Busy
        } else {
            return None;
        })
    }
}

fn is_at_limit(flow: &Flow, tenant: &TenantFlow) -> bool {
    let is_at_rate = tenant.rate.as_ref().is_some_and(|rate| rate.next_allowance().is_some());
    !flow.line.is_empty() && (is_at_rate || tenant.concurrency.is_some_and(|limit| flow.out >= limit))
}

fn details(now: Instant, flow: &Flow) -> TenantStatus {
    let tenant = flow.tenant.as_ref().expect("it is a tenant");
    TenantStatus {
        running: flow.out,
        buffered: tenant.tasks,
        succeeded: tenant.succeeded,
        failed: tenant.failed,
        concurrency: tenant.concurrency,
        rate_limit: tenant.rate.as_ref().map(|rate| rate.per_second),
        quiet_for: tenant.quiet_at(now).map(|until| until - now),
        error: tenant.last_error.as_deref().map(Into::into),
        ..TenantStatus::default()
    }
}

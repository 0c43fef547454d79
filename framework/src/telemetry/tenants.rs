//! The metrics of tenants, of which there may be any number.

use std::collections::BTreeSet;

use metrics::{Label, Unit};

use super::metrics::set;
use crate::status::{TenantState, TenantStatus, Tenants};

/// The facade cannot remove a series, so a process gives only so many tenants their own.
const MOST_LABELLED: usize = 100;

#[derive(Debug, Default)]
pub(super) struct TenantMetrics {
    labelled: BTreeSet<String>,
}

impl TenantMetrics {
    pub(super) fn publish(&mut self, group: &Label, tenants: &Tenants) {
        for (state, count) in tenants.counts() {
            let labels = vec![group.clone(), Label::new("state", state.to_string())];
            set("pawl_tenants", Unit::Count, "Tenants that are not idle.", labels, count as f64);
        }
        let help = "1 while a backlog that cannot be deferred keeps other tenants waiting.";
        set(
            "pawl_backlog_in_kafka",
            Unit::Count,
            help,
            vec![group.clone()],
            f64::from(tenants.backlog_in_kafka),
        );

        // The labels go to those that an operator will want to know by name.
        let troubled = tenants.listed.iter().filter(|tenant| tenant.state != TenantState::Busy);
        for tenant in troubled {
            if self.labelled.len() < MOST_LABELLED {
                self.labelled.insert(tenant.name.clone());
            }
        }
        let idle = TenantStatus::default();
        for name in &self.labelled {
            let tenant = tenants.listed.iter().find(|tenant| tenant.name == *name).unwrap_or(&idle);
            let labels = vec![group.clone(), Label::new("tenant", name.clone())];
            let backlog = tenant.deferred + tenant.buffered as u64;
            let help = "The tenant's unfinished records, in memory and deferred.";
            set("pawl_tenant_backlog", Unit::Count, help, labels.clone(), backlog as f64);
            let help = "1 while the tenant's calls fail or hang.";
            set(
                "pawl_tenant_failing",
                Unit::Count,
                help,
                labels,
                f64::from(tenant.state == TenantState::Failing),
            );
        }
    }
}

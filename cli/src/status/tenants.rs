//! The part of `pawl status` that only a worker with tenants has.

use anyhow::Result;
use pawl::status::{TenantState, TenantStatus, Tenants};

use crate::output::{self, or_dash};
use crate::time::short_duration;

/// More would push the partitions off the screen.
const ROWS: usize = 15;

pub fn summary(tenants: &Tenants, deferred: u64) -> String {
    let counts =
        tenants.counts().filter(|&(_, count)| count > 0).map(|(state, count)| format!("{count} {state}"));
    let counts = Some(Vec::from_iter(counts).join(", ")).filter(|counts| !counts.is_empty());
    format!("{}; {} deferred", counts.as_deref().unwrap_or("all idle"), output::count(deferred, "record"))
}

pub fn print(tenants: &Tenants) -> Result<()> {
    if tenants.backlog_in_kafka {
        output::line(
            "A backlog stays in Kafka, and other tenants wait behind it. To defer it, the worker needs \
             dead_letters.topic or single_worker, and room in its store.",
        )?;
    }
    if tenants.listed.is_empty() {
        return Ok(());
    }
    let heading =
        ["TENANT", "STATE", "RUNNING", "BUFFERED", "DEFERRED", "SUCCEEDED", "FAILED", "LIMITS", "LAST ERROR"];
    output::table(heading, tenants.listed.iter().take(ROWS).map(row))?;
    if tenants.listed.len() > ROWS {
        output::line(format_args!("These are the first {ROWS}; --json has {}.", tenants.listed.len()))?;
    }
    Ok(())
}

fn row(tenant: &TenantStatus) -> [String; 9] {
    let limits = [
        tenant.concurrency.map(|calls| output::count(calls, "call")),
        tenant.rate_limit.map(|rate| format!("{rate}/s")),
        tenant.quiet_for.map(|quiet| format!("quiet for {}", short_duration(quiet))),
    ];
    let limits = Vec::from_iter(limits.into_iter().flatten()).join(", ");
    [
        if tenant.name.is_empty() { "(none)".into() } else { tenant.name.clone() },
        tenant.state.to_string(),
        tenant.running.to_string(),
        tenant.buffered.to_string(),
        tenant.deferred.to_string(),
        tenant.succeeded.to_string(),
        tenant.failed.to_string(),
        or_dash(Some(limits).filter(|limits| !limits.is_empty())),
        or_dash(tenant.error.as_ref().filter(|_| tenant.state != TenantState::Busy)),
    ]
}

use std::time::{Duration, Instant};

use super::breaker::Breaker;
use super::line::Line;
use super::pace::Pace;
use super::tenant::TenantFlow;
use super::turns::Standing;

/// What the scheduler shares the pool between: a tenant where those are set, and otherwise a partition.
#[derive(Debug, Default)]
pub(super) struct Flow {
    pub(super) line: Line,
    pub(super) standing: Standing,
    pub(super) pace: Pace,
    pub(super) breaker: Breaker,
    /// The slots that a tenant holds, or the jobs that a partition has out.
    pub(super) out: usize,
    pub(super) tenant: Option<Box<TenantFlow>>,
}

impl Flow {
    /// What a turn is charged. Partitions simply alternate, since their shares of the pool even out their time.
    pub(super) fn turn_time(&self) -> Duration {
        self.tenant.as_ref().map_or(Duration::ZERO, |tenant| tenant.call_time) + Duration::from_nanos(1)
    }

    /// Whether it is a tenant whose calls have stopped coming back.
    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        self.out > 0 && self.tenant.as_ref().is_some_and(|tenant| tenant.is_overdue(now))
    }
}

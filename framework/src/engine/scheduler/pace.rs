use std::time::Duration;

/// How far one flow may run ahead of the pool.
///
/// Quick handlers need deep queues and long jobs, or the hand-over between threads would cost more than the
/// call. Slow ones need neither, and would crowd out other flows. So, like a congestion window, the
/// allowance grows while records come back quickly and shrinks when they do not.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The jobs beyond its share that the flow may have out, and the records beyond one in each.
    pub(super) ahead: usize,
    /// Whether its last call failed slowly. It then borrows no idle slots, which it would not give back.
    pub(super) is_hanging: bool,
}

impl Pace {
    const QUICK: Duration = Duration::from_millis(25);
    const STALLED: Duration = Duration::from_secs(1);
    const MAX_AHEAD: usize = 1024;

    /// Notes a report that came `took` after its job went out. Returns whether the flow has just
    /// stalled with a deep queue, which is then worth recalling.
    pub(super) fn observe(&mut self, took: Duration, succeeded: usize, failed: bool) -> bool {
        let stalled = took >= Self::STALLED;
        if failed || succeeded > 0 {
            self.is_hanging = failed && stalled;
        }
        let was_ahead = self.ahead > 0;
        self.ahead = match took {
            _ if stalled => 0,
            took if took < Self::QUICK => (self.ahead + succeeded).min(Self::MAX_AHEAD),
            _ => self.ahead.saturating_sub(succeeded + usize::from(failed)),
        };
        stalled && was_ahead
    }
}

//! When a partition's records should share one lane. The session moves them in and out.

use std::time::Duration;

use crate::engine::{End, Report};

/// About what the driver spends on a record that has a lane and a job of its own. Calls that are quicker than this
/// cannot be handed out as fast as one slot makes them.
const HAND_OVER: Duration = Duration::from_micros(2);
/// Each partition's convoy has a slot, so with more busy ones the driver is the limit for longer calls too. Beyond this
/// many, lanes cost little beside the calls.
const MOST_FLOWS: usize = 8;

/// Roughly, how many of a partition's calls in a row have been instant.
#[derive(Debug, Default)]
pub(super) struct Streak(usize);

impl Streak {
    pub(super) fn has_reached(&self, calls: usize) -> bool {
        self.0 >= calls
    }

    /// A slow call may only have lost its thread for a moment, but a failure or a wait ends the streak.
    pub(super) fn note(&mut self, report: &Report, busy_flows: usize, enough: usize) {
        let instant = HAND_OVER * busy_flows.min(MOST_FLOWS) as u32;
        let were_instant = !report.waited && report.busy <= instant * report.succeeded as u32;
        self.0 = match report.end {
            None | Some(End::Failed(_) | End::FailedTogether(_)) => 0,
            Some(End::Returned) if report.succeeded == 0 => self.0,
            Some(End::Returned) if were_instant => (self.0 + report.succeeded).min(8 * enough),
            Some(End::Returned) => self.0 / 2,
        };
    }
}

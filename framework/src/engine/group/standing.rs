//! Whether the worker is in its group, and how long it bears with being out of it.

use std::time::{Duration, Instant};

use crate::engine::Absence;

/// Under the consumer protocol only the broker knows the session time-out. This is its default.
pub(crate) const ASSUMED_SESSION: Duration = Duration::from_secs(45);
/// Longer than the 60 seconds that a broker allows a session by default. A member that outlasts this is alive.
const INSTANCE_ID_PATIENCE: Duration = Duration::from_secs(75);

#[derive(Debug, Default)]
pub(crate) struct Standing {
    /// Why the worker is out of its group, and since when.
    absence: Option<(Absence, Instant)>,
    /// Since when a commit has been waiting for the coordinator.
    unanswered_since: Option<Instant>,
}

impl Standing {
    pub(crate) fn absence(&self) -> Option<Absence> {
        self.absence.map(|(absence, _)| absence)
    }

    pub(crate) fn note_joined(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn note_absence(&mut self, now: Instant, absence: Absence) {
        self.unanswered_since = None;
        if self.absence() != Some(absence) {
            self.absence = Some((absence, now));
        }
    }

    /// Whether the worker's `group.instance.id` has been in use for so long that another worker must have it.
    pub(crate) fn has_waited_in_vain(&self, now: Instant) -> bool {
        matches!(self.absence, Some((Absence::InstanceIdInUse, since)) if now >= since + INSTANCE_ID_PATIENCE)
    }

    pub(crate) fn note_commit_in_flight(&mut self, now: Instant) {
        self.unanswered_since.get_or_insert(now);
    }

    pub(crate) fn note_coordinators_answer(&mut self) {
        self.unanswered_since = None;
    }

    /// Whether the coordinator has been silent for so long that the group has probably dropped the worker.
    pub(crate) fn is_cut_off(&self, now: Instant) -> bool {
        self.unanswered_since.is_some_and(|since| now >= since + ASSUMED_SESSION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_instance_id_that_stays_in_use_ends_the_wait() {
        let (mut standing, start) = (Standing::default(), Instant::now());
        let [once, twice] = [1, 2].map(|times| start + INSTANCE_ID_PATIENCE * times);
        standing.note_absence(start, Absence::SessionExpired);
        assert!(!standing.has_waited_in_vain(once));
        standing.note_absence(once, Absence::InstanceIdInUse);
        assert!(!standing.has_waited_in_vain(once));
        standing.note_absence(twice, Absence::InstanceIdInUse);
        assert!(standing.has_waited_in_vain(twice));
        standing.note_joined();
        assert!(!standing.has_waited_in_vain(twice));
    }

    #[test]
    fn silence_is_counted_from_the_first_commit_that_got_no_answer() {
        let (mut standing, start) = (Standing::default(), Instant::now());
        standing.note_commit_in_flight(start);
        standing.note_commit_in_flight(start + ASSUMED_SESSION / 2);
        assert!(!standing.is_cut_off(start + ASSUMED_SESSION / 2));
        assert!(standing.is_cut_off(start + ASSUMED_SESSION));
        standing.note_coordinators_answer();
        assert!(!standing.is_cut_off(start + ASSUMED_SESSION));
    }
}

//! How long and how frequent commits may be. Managed services limit both, and say so only by refusing.

use std::time::{Duration, Instant};

use super::offsets::CompletionMap;

/// The lengths of metadata to try after the longest. The last two have no room for marks.
const SHORTER_LENGTHS: [usize; 8] = [2048, 1024, 512, 256, 128, 64, CompletionMap::MIN_LEN, 0];
/// An operator may raise the broker's limit, so the full length is tried again after this long.
const LENGTH_RETRY_AFTER: Duration = Duration::from_mins(10);

const FIRST_GAP: Duration = Duration::from_millis(50);
/// No longer, or the last commit of a drain would miss its deadline.
const MAX_GAP: Duration = Duration::from_secs(1);
/// Each accepted commit takes this part off the gap. Against a steady limit, about 1 commit in 45 is then refused.
const GAP_DECAY: u32 = 64;

#[derive(Debug, Default)]
pub(super) struct CommitLimits {
    /// The longest metadata to send, and until when that holds.
    shortened: Option<(usize, Instant)>,
    /// The least time from one commit to the next.
    pub(super) gap: Duration,
}

impl CommitLimits {
    pub(super) fn metadata(&self, now: Instant) -> usize {
        match self.shortened {
            Some((limit, until)) if now < until => limit,
            _ => CompletionMap::MAX_LEN,
        }
    }

    pub(super) fn note_too_long(&mut self, now: Instant, refused: usize) {
        let limit = SHORTER_LENGTHS.into_iter().find(|&length| length < refused).unwrap_or(0);
        self.shortened = Some((limit, now + LENGTH_RETRY_AFTER));
    }

    pub(super) fn note_throttled(&mut self) {
        self.gap = (self.gap * 2).clamp(FIRST_GAP, MAX_GAP);
    }

    pub(super) fn note_accepted(&mut self) {
        self.gap -= self.gap / GAP_DECAY;
        if self.gap < Duration::from_millis(1) {
            self.gap = Duration::ZERO;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_shrinks_to_over_half_of_any_limit_and_later_grows_again() {
        let now = Instant::now();
        for allowed in 0..CompletionMap::MAX_LEN {
            let mut limits = CommitLimits::default();
            while limits.metadata(now) > allowed {
                limits.note_too_long(now, limits.metadata(now));
            }
            assert!(2 * limits.metadata(now) > allowed || allowed < CompletionMap::MIN_LEN, "{allowed}");
            assert_eq!(limits.metadata(now + LENGTH_RETRY_AFTER), CompletionMap::MAX_LEN);
        }
    }

    #[test]
    fn the_gap_settles_above_what_the_broker_allows_and_ends_with_the_throttling() {
        let (mut limits, mut refused) = (CommitLimits::default(), 0);
        for _ in 0..1000 {
            if limits.gap < Duration::from_millis(250) {
                limits.note_throttled();
                refused += 1;
            } else {
                limits.note_accepted();
            }
        }
        assert!(refused < 30, "{refused}");
        (0..500).for_each(|_| limits.note_accepted());
        assert_eq!(limits.gap, Duration::ZERO);
    }
}

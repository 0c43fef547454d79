use std::time::{Duration, Instant};

/// A token bucket that holds a twentieth of a second, so that a late wake-up costs no throughput and an
/// idle spell buys no burst.
#[derive(Debug)]
pub(super) struct Rate {
    pub(super) per_second: f64,
    tokens: f64,
    filled: Instant,
}

impl Rate {
    pub(super) fn new(per_second: f64, now: Instant) -> Self {
        Self { per_second, tokens: 1.0, filled: now }
    }

    /// Records that are `waiting` for a slot count against the bucket, since they may all start at once.
    pub(super) fn allowance(&mut self, now: Instant, waiting: usize) -> usize {
        let earned = now.saturating_duration_since(self.filled).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min((self.size() - waiting as f64).max(0.0));
        self.filled = now;
        self.tokens as usize
    }

    pub(super) fn burst(&self) -> usize {
        self.size() as usize
    }

    pub(super) fn spend(&mut self, records: usize) {
        self.tokens -= records as f64;
    }

    pub(super) fn next_allowance(&self) -> Option<Instant> {
        let wait = ((1.0 - self.tokens) / self.per_second).clamp(0.001, 60.0);
        (self.tokens < 1.0).then(|| self.filled + Duration::from_secs_f64(wait))
    }

    fn size(&self) -> f64 {
        1.0 + self.per_second / 20.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_caller_gets_the_limit_and_idling_buys_no_burst() {
        let start = Instant::now();
        let mut rate = Rate::new(500.0, start);
        let (mut now, mut started) = (start, 0);
        while now < start + Duration::from_secs(10) {
            let allowance = rate.allowance(now, 0);
            rate.spend(allowance);
            started += allowance;
            now = rate.next_allowance().unwrap();
        }
        assert!((4995..=5001).contains(&started), "{started}");
        assert_eq!(rate.allowance(now + Duration::from_secs(3600), 0), 26);
        assert_eq!(rate.allowance(now + Duration::from_secs(7200), 20), 6);
    }
}

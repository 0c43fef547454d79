use std::time::{Duration, Instant};

/// Keeps one kind of log line from flooding.
#[derive(Debug)]
pub(crate) struct Throttle {
    limit: u32,
    window: Option<(Instant, u32)>,
    skipped: u64,
}

impl Throttle {
    const WINDOW: Duration = Duration::from_secs(10);

    /// Admits `limit` lines in ten seconds.
    pub(crate) fn new(limit: u32) -> Self {
        Self { limit, window: None, skipped: 0 }
    }

    /// If a line may be logged, how many were skipped since the last one.
    pub(crate) fn admit(&mut self, now: Instant) -> Option<u64> {
        let (start, lines) = self.window.filter(|&(start, _)| now < start + Self::WINDOW).unwrap_or((now, 0));
        self.window = Some((start, lines.saturating_add(1)));
        if lines < self.limit {
            return Some(std::mem::take(&mut self.skipped));
        }
        self.skipped += 1;
        None
    }
}

//! Whether a failure is retried or parked, and for how long.

use std::time::{Duration, Instant};

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

use super::Settings;
use super::scheduler::MAX_QUIET;
use crate::config::Schedule;
use crate::model::Next;

/// No handler can put a record off for longer.
const MAX_REQUESTED_DELAY: Duration = Duration::from_secs(30 * 24 * 3600);
/// With less, a record that is always put off would keep a core busy.
const SHORTEST_DEFERRAL: Duration = Duration::from_millis(1);

/// As long as the registry's client remembers a failure.
const UNAVAILABLE_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Retry(Duration),
    /// Replay it after this delay. Without one, it is exhausted.
    Park(Option<Duration>),
    /// It waits this long in the store, with no failure to its name.
    Postpone(Duration),
}

#[derive(Debug)]
pub(super) struct Policy {
    retry: Delays,
    replay: Delays,
    jitter: Jitter,
    /// A record that asks for a longer delay is parked. A tenant's waits with the rest of that tenant's.
    longest_in_memory: Duration,
}

impl Policy {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            retry: Delays::new(&settings.retry),
            replay: Delays::new(&settings.replay),
            jitter: Jitter {
                rng: fastrand::Rng::with_seed(settings.seed),
                shared: settings.batch > 1,
                last: None,
            },
            longest_in_memory: settings.retry.max.max(if settings.tenants.is_some() {
                MAX_QUIET
            } else {
                Duration::ZERO
            }),
        }
    }

    /// Judges a record that has now `spent` this many attempts, in replay number `replay` or, if 0, in none.
    pub(super) fn judge(&mut self, now: Instant, next: Next, spent: u32, replay: u32) -> Verdict {
        if self.has_retries(spent, replay) {
            self.retry_within(self.longest_in_memory, now, next, spent)
        } else {
            self.park(now, next, replay)
        }
    }

    /// Judges a record that the handler has put off. A replay would keep other entries from their turn.
    pub(super) fn put_off(&self, delay: Duration, replay: u32) -> Verdict {
        let delay = delay.clamp(SHORTEST_DEFERRAL, MAX_REQUESTED_DELAY);
        if replay == 0 && delay <= self.retry.max { Verdict::Retry(delay) } else { Verdict::Postpone(delay) }
    }

    /// Judges a record that could not be tried.
    pub(super) fn wait(&self, replay: u32) -> Verdict {
        if replay == 0 { Verdict::Retry(UNAVAILABLE_DELAY) } else { Verdict::Postpone(UNAVAILABLE_DELAY) }
    }

    pub(super) fn has_retries(&self, spent: u32, replay: u32) -> bool {
        replay == 0 && spent < self.retry.attempts
    }

    /// In an outage, retries whatever has been spent, unless the failure itself rules that out.
    pub(super) fn retry(&mut self, now: Instant, next: Next, spent: u32) -> Verdict {
        self.retry_within(self.retry.max.max(MAX_QUIET), now, next, spent)
    }

    pub(super) fn park(&mut self, now: Instant, next: Next, replay: u32) -> Verdict {
        Verdict::Park(match next {
            _ if replay >= self.replay.attempts => None,
            Next::GiveUp => None,
            Next::RetryAfter(delay) if delay > self.retry.max => Some(delay.min(MAX_REQUESTED_DELAY)),
            Next::RetryAfter(delay) => {
                Some(self.jitter.apply_in_steps(now, self.replay.after(replay)).max(delay))
            }
            Next::Retry | Next::TimedOut | Next::Unavailable | Next::Defer(_) => {
                Some(self.jitter.apply_in_steps(now, self.replay.after(replay)))
            }
        })
    }

    fn retry_within(&mut self, longest: Duration, now: Instant, next: Next, spent: u32) -> Verdict {
        match next {
            Next::RetryAfter(delay) if delay <= longest => Verdict::Retry(delay),
            Next::RetryAfter(_) | Next::GiveUp => self.park(now, next, 0),
            _ => Verdict::Retry(self.jitter.apply(now, self.retry.after(spent.saturating_sub(1)))),
        }
    }
}

/// A schedule's delays, doubling up to its cap.
#[derive(Debug)]
struct Delays {
    attempts: u32,
    max: Duration,
    below_max: Vec<Duration>,
}

impl Delays {
    fn new(schedule: &Schedule) -> Self {
        // The crate's own jitter is unseeded and can exceed the cap. With no time limit, its clock decides nothing.
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(schedule.initial)
            .with_max_interval(schedule.max)
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        let delays = std::iter::from_fn(|| backoff.next_backoff());
        let below_max = delays.take_while(|&delay| delay < schedule.max).take(64).collect();
        Self { attempts: schedule.attempts, max: schedule.max, below_max }
    }

    /// The delay that follows this many earlier ones.
    fn after(&self, delays: u32) -> Duration {
        self.below_max.get(delays as usize).copied().unwrap_or(self.max)
    }
}

/// Shortens delays by up to a quarter, so that records that failed together do not all return together.
#[derive(Debug)]
struct Jitter {
    rng: fastrand::Rng,
    /// The records of a batch are the exception: they fail at one instant, and should stay together.
    shared: bool,
    last: Option<(Instant, f64)>,
}

impl Jitter {
    /// The store keeps its entries by due time. With any factor, each new one would change another block of that index, and
    /// a million took three times as long each. With a few, they go to a few places.
    const STEPS: f64 = 8.0;

    fn apply(&mut self, now: Instant, delay: Duration) -> Duration {
        delay.mul_f64(1.0 - self.draw(now) / 4.0)
    }

    fn apply_in_steps(&mut self, now: Instant, delay: Duration) -> Duration {
        delay.mul_f64(1.0 - (self.draw(now) * Self::STEPS).floor() / Self::STEPS / 4.0)
    }

    fn draw(&mut self, now: Instant) -> f64 {
        let share = match self.last {
            Some((drawn, share)) if self.shared && drawn == now => share,
            _ => self.rng.f64(),
        };
        self.last = Some((now, share));
        share
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn policy(retries: u32, replays: u32) -> Policy {
        let retry = Schedule { attempts: retries, initial: MS, max: 20 * MS };
        let replay = Schedule { attempts: replays, initial: 1000 * MS, max: 8000 * MS };
        Policy::new(&Settings { retry, replay, ..Settings::for_tests() })
    }

    #[test]
    fn delays_double_and_then_stay_at_the_cap() {
        let mut policy = policy(200, 1);
        for spent in 1..200 {
            let full = MS * 2u32.saturating_pow(spent - 1).min(20);
            let Verdict::Retry(delay) = policy.judge(Instant::now(), Next::Retry, spent, 0) else { panic!() };
            assert!(full.mul_f64(0.74) <= delay && delay <= full.mul_f64(1.001), "{spent}: {delay:?}");
        }
        assert!(matches!(policy.judge(Instant::now(), Next::Retry, 200, 0), Verdict::Park(Some(_))));
    }

    #[test]
    fn a_requested_delay_is_kept_and_a_long_one_parks() {
        let (mut policy, now) = (policy(3, 1), Instant::now());
        assert_eq!(policy.judge(now, Next::RetryAfter(7 * MS), 1, 0), Verdict::Retry(7 * MS));
        assert_eq!(policy.judge(now, Next::RetryAfter(21 * MS), 1, 0), Verdict::Park(Some(21 * MS)));
        assert_eq!(
            policy.judge(now, Next::RetryAfter(Duration::MAX), 1, 0),
            Verdict::Park(Some(MAX_REQUESTED_DELAY))
        );
    }

    #[test]
    fn a_record_is_exhausted_by_permanence_or_by_its_last_replay() {
        let now = Instant::now();
        assert_eq!(policy(3, 2).judge(now, Next::GiveUp, 1, 0), Verdict::Park(None));
        assert!(matches!(policy(3, 2).judge(now, Next::Retry, 1, 1), Verdict::Park(Some(_))));
        assert_eq!(policy(3, 2).judge(now, Next::Retry, 1, 2), Verdict::Park(None));
        assert_eq!(policy(1, 0).judge(now, Next::Retry, 1, 0), Verdict::Park(None));
    }
}

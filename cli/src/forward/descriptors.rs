//! Each call takes a connection. If those used up the process's file descriptors, the store would fail.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For the store, the brokers and the admin API.
const RESERVED: u64 = 256;
/// A call that finds the pool empty opens a connection, and takes another if that comes free first.
const PER_CALL: u64 = 2;
/// Enough for the highest `concurrency`.
const MOST_NEEDED: u64 = RESERVED + PER_CALL * 100_000;
/// The most that macOS is sure to grant, though it reports no hard limit.
const MACOS_OPEN_MAX: u64 = 10_240;

/// Raises the soft limit on open files as far as it may go, and says how many calls fit in it.
pub fn make_room_for_calls() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = || getrlimit(Resource::Nofile).current.unwrap_or(MOST_NEEDED);
    for wanted in [MACOS_OPEN_MAX, MOST_NEEDED] {
        let wanted = wanted.min(maximum.unwrap_or(wanted));
        if limit() < wanted {
            // If it is refused, the calls make do with the limit as it is.
            _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
    }
    calls_within(limit().min(MOST_NEEDED))
}

/// The limit that this many calls need.
pub fn needed_by(calls: usize) -> u64 {
    RESERVED + PER_CALL * calls as u64
}

fn calls_within(limit: u64) -> usize {
    let reserved = RESERVED.min(limit / 2);
    ((limit - reserved) / PER_CALL).max(1) as usize
}

//! How tests wait for a condition. It is a crate of its own so that the broker and the framework, on which the
//! harness depends, can use it too.

use std::time::{Duration, Instant};

/// Generous, for a loaded machine. Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_mins(1);

/// Asks again until there is an answer, and panics if a minute brings none.
#[track_caller]
pub fn wait_for<T>(what: &str, answer: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, answer)
}

/// As [`wait_for`], for what takes a minute or more by design.
#[track_caller]
pub fn wait_within<T>(patience: Duration, what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(began.elapsed() < patience, "waited {patience:?} for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// As [`wait_for`], in a test that shares its thread with what it waits for. It panics after half a minute.
pub async fn until(condition: impl AsyncFn() -> bool) {
    let (began, patience) = (Instant::now(), Duration::from_secs(30));
    while !condition().await {
        assert!(began.elapsed() < patience, "the condition did not hold within {patience:?}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

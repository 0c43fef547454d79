//! For tests that wait on librdkafka's threads.

use std::time::{Duration, Instant};

pub(crate) async fn until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(1);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition did not come true within a minute");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

use std::time::SystemTime;

/// Milliseconds since the Unix epoch, as records count time.
pub(crate) fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

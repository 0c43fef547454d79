//! The checker of the sixth promise.

use std::collections::HashMap;
use std::time::Duration;

use crate::History;

/// Far more than a busy machine delays a call, and far less than a tenant's trouble lasts.
pub(crate) const FAIR_WAIT: Duration = Duration::from_secs(10);

/// A record that [must not wait](crate::Scenario::produce_for_healthy_tenants) starts soon after it was produced.
pub(super) fn fair(history: &History) -> Vec<String> {
    let mut started = HashMap::new();
    for (_, call) in history.starts() {
        started.entry(call.record).or_insert(call.at);
    }
    let objection = |&(serial, produced): &(_, Duration)| {
        let is_in_time = started.get(&serial).is_some_and(|&at| at <= produced + FAIR_WAIT);
        (!is_in_time).then(|| format!("{} waited for other tenants", history.name(serial)))
    };
    history.healthy.iter().filter_map(objection).collect()
}

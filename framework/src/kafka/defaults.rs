//! Defaults that depend on what the user has set.

use rdkafka::ClientConfig;

use super::role::Role;
use crate::config::KafkaSettings;

/// What librdkafka keeps free in an answer for all but the records.
const FETCH_OVERHEAD: i64 = 512;
/// The least that `message.max.bytes` can be.
const SMALLEST_MESSAGE_LIMIT: i64 = 1000;

/// Below this, a broker that is merely busy would lose its connections.
const SHORTEST_PATIENCE_MS: i64 = 5000;
/// librdkafka's own `socket.timeout.ms`.
const LONGEST_PATIENCE_MS: i64 = 60_000;
/// The controller is given 12 seconds for a change.
const ADMIN_PATIENCE_MS: i64 = 13_000;
/// The largest that `socket.timeout.ms` can be.
const PATIENCE_LIMIT_MS: i64 = 300_000;
/// A slow link: 1 MB a second.
const SLOW_BYTES_PER_MS: i64 = 1000;
/// Between continents.
const LONG_ROUND_TRIP_MS: i64 = 300;
/// The largest that `retry.backoff.ms` can be.
const BACKOFF_LIMIT_MS: i64 = 300_000;

/// Moves each default that does not suit the user's properties. librdkafka would refuse most such pairs.
pub(super) fn adjust(config: &mut ClientConfig, role: Role, users: &KafkaSettings) {
    let mut client = Client { config, role, users };
    client.choose_socket_timeout();
    client.raise("reconnect.backoff.max.ms", client.value("reconnect.backoff.ms"));
    client.lower("reconnect.backoff.ms", client.value("reconnect.backoff.max.ms"));
    match role {
        Role::Consumer => {
            client.fit_fetches();
            client.delay_retries_past_a_fetch();
        }
        Role::Producer => client.fit_sends(),
        Role::Admin | Role::Copy => {}
    }
}

struct Client<'a> {
    config: &'a mut ClientConfig,
    role: Role,
    users: &'a KafkaSettings,
}

impl Client<'_> {
    /// A connection that swallows its bytes is replaced only once a request on it has timed out. A worker's four
    /// clients may find that out one after another, so each gets a quarter of the session. A join is not bound
    /// by this, and an idempotent send that times out is repeated safely.
    fn choose_socket_timeout(&mut self) {
        let asked = |name| self.users.get(name).and_then(number);
        let session = asked("session.timeout.ms").unwrap_or_else(|| library("session.timeout.ms"));
        // A request that is too large for its time-out would be repeated for ever.
        let sizes = ["message.max.bytes", "fetch.max.bytes", "max.partition.fetch.bytes"];
        let transfer = sizes.into_iter().filter_map(asked).max().unwrap_or(0) / SLOW_BYTES_PER_MS;
        let patience = (session / 4).max(transfer).clamp(SHORTEST_PATIENCE_MS, LONGEST_PATIENCE_MS);
        let patience = match self.role {
            // Other requests wait behind a fetch.
            Role::Consumer => patience + self.value("fetch.wait.max.ms"),
            Role::Producer => patience.max(asked("request.timeout.ms").unwrap_or(0)),
            Role::Admin => patience.max(ADMIN_PATIENCE_MS),
            Role::Copy => patience,
        };
        self.set_default("socket.timeout.ms", patience.min(PATIENCE_LIMIT_MS));
    }

    fn fit_fetches(&mut self) {
        if self.is_users("receive.message.max.bytes") {
            self.lower("fetch.max.bytes", self.value("receive.message.max.bytes") - FETCH_OVERHEAD);
        }
        let largest_answer = self.value("message.max.bytes") + self.value("fetch.max.bytes") + FETCH_OVERHEAD;
        self.raise("receive.message.max.bytes", largest_answer.min(i32::MAX.into()));
        // A broker sends a batch that exceeds the size of a fetch all the same. So `message.max.bytes` limits
        // nothing here, and it can give way even if it is the user's.
        let fetch = self.value("fetch.max.bytes").max(SMALLEST_MESSAGE_LIMIT);
        if fetch < self.value("message.max.bytes") {
            self.config.set("message.max.bytes", fetch.to_string());
        }
    }

    /// When a commit's connection breaks, librdkafka looks for the coordinator again, and that request waits behind
    /// a fetch. If the commit's retry is queued first, the change of coordinator fails it, and all begins again. No
    /// heartbeat is sent meanwhile, so the group drops the worker. Hence even the user's shorter delay gives way.
    fn delay_retries_past_a_fetch(&mut self) {
        // librdkafka takes up to a fifth off each delay, at random.
        let needed = ((self.value("fetch.wait.max.ms") + LONG_ROUND_TRIP_MS) * 5 / 4).min(BACKOFF_LIMIT_MS);
        if self.value("retry.backoff.ms") < needed {
            // The first search for a partition's new leader would otherwise be delayed as well.
            self.set_default("topic.metadata.refresh.fast.interval.ms", library("retry.backoff.ms"));
        }
        for name in ["retry.backoff.ms", "retry.backoff.max.ms"] {
            self.config.set(name, self.value(name).max(needed).to_string());
        }
    }

    fn fit_sends(&mut self) {
        self.raise("delivery.timeout.ms", 2 * self.value("linger.ms"));
        self.raise("queue.buffering.max.kbytes", self.value("message.max.bytes") / 1024 + 1);
    }

    fn raise(&mut self, name: &str, floor: i64) {
        if self.value(name) < floor {
            self.set_default(name, floor);
        }
    }

    fn lower(&mut self, name: &str, ceiling: i64) {
        if self.value(name) > ceiling {
            self.set_default(name, ceiling);
        }
    }

    fn set_default(&mut self, name: &str, value: i64) {
        if !self.is_users(name) {
            self.config.set(name, value.to_string());
        }
    }

    fn is_users(&self, name: &str) -> bool {
        self.role.takes(name) && self.users.get(name).is_some()
    }

    fn value(&self, name: &str) -> i64 {
        self.config.get(name).and_then(number).unwrap_or_else(|| library(name))
    }
}

/// librdkafka's own default for a property.
fn library(name: &str) -> i64 {
    let default = ClientConfig::new().create_native_config().and_then(|defaults| defaults.get(name));
    default.ok().as_deref().and_then(number).unwrap_or(0)
}

/// `linger.ms` may have a fraction.
fn number(text: &str) -> Option<i64> {
    text.parse::<f64>().ok().map(|number| number.ceil() as i64)
}

#[cfg(test)]
mod tests {
    use super::super::client::settings;
    use super::*;
    use crate::Connection;

    #[test]
    fn the_defaults_of_librdkafka_can_be_read() {
        assert_eq!(library("fetch.max.bytes"), 50 << 20);
        assert_eq!(library("session.timeout.ms"), 45_000);
    }

    #[test]
    fn a_request_gets_a_quarter_of_the_session_unless_the_user_expects_it_to_take_longer() {
        for (role, (name, value), expected) in [
            (Role::Copy, ("client.id", "any"), "11250"),
            (Role::Copy, ("session.timeout.ms", "6000"), "5000"),
            (Role::Admin, ("session.timeout.ms", "6000"), "13000"),
            (Role::Admin, ("socket.timeout.ms", "700"), "700"),
            (Role::Consumer, ("fetch.wait.max.ms", "20000"), "31250"),
            (Role::Producer, ("request.timeout.ms", "900000"), "300000"),
            (Role::Copy, ("message.max.bytes", "30000000"), "30000"),
        ] {
            let config = settings(&Connection::new("a:1").with(name, value), role, &[]);
            assert_eq!(config.get("socket.timeout.ms"), Some(expected), "{role:?} with {name}");
        }
    }

    #[test]
    fn only_the_consumer_delays_its_retries_past_a_fetch() {
        for (role, (name, value), expected) in [
            (Role::Consumer, ("retry.backoff.ms", "100"), ["1000", "1000"]),
            (Role::Consumer, ("retry.backoff.max.ms", "9000"), ["1000", "9000"]),
            (Role::Consumer, ("fetch.wait.max.ms", "3700"), ["5000", "5000"]),
            (Role::Consumer, ("fetch.wait.max.ms", "300000"), ["300000", "300000"]),
            (Role::Producer, ("retry.backoff.ms", "20"), ["20", "1000"]),
        ] {
            let config = settings(&Connection::new("a:1").with(name, value), role, &[]);
            let config = config.create_native_config().unwrap();
            let delays = ["retry.backoff.ms", "retry.backoff.max.ms"].map(|name| config.get(name).unwrap());
            assert_eq!(delays.map(|delay| number(&delay)), expected.map(number), "{role:?} with {name}");
        }
    }
}

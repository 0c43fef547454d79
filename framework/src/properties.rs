//! What Pawl knows of librdkafka's property names: their aliases, and which kind of client each is for.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

/// Why librdkafka would not take a property.
pub(crate) enum Refusal {
    Unknown,
    /// librdkafka's own words, which may quote the value.
    Invalid(String),
}

/// Asks librdkafka whether it would take a property.
pub(crate) fn check(name: &str, value: &str) -> Result<(), Refusal> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => Err(Refusal::Unknown),
        Err(KafkaError::ClientConfig(_, reason, ..)) => Err(Refusal::Invalid(reason)),
        Err(_) => Err(Refusal::Invalid("it holds a NUL character".into())),
    }
}

pub(crate) fn exists(name: &str) -> bool {
    !matches!(check(name, ""), Err(Refusal::Unknown))
}

/// The number that librdkafka makes of a value, if the property takes a number and the value is in range.
pub(crate) fn number(name: &str, value: &str) -> Option<f64> {
    // librdkafka stops reading a number at the first other character, and keeps that character in any text.
    let native = ClientConfig::new().set(name, format!("{value}!")).create_native_config().ok()?;
    native.get(name).ok()?.parse().ok()
}

pub(crate) fn is_out_of_range(name: &str, value: &str) -> bool {
    matches!(check(name, value), Err(Refusal::Invalid(reason)) if reason.contains("outside allowed range"))
}

/// Whether librdkafka was built with Kerberos.
pub(crate) fn has_gssapi() -> bool {
    check("builtin.features", "sasl_gssapi").is_ok()
}

/// The one name by which Pawl knows a property. Two names for one property would be set in no fixed order.
pub(crate) fn canonical(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    let unaliased = |name| ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| *usual);
    // librdkafka takes a topic's properties both with and without this prefix.
    let of_topic = name
        .strip_prefix("topic.")
        .map(unaliased)
        .filter(|&name| is_for_consumers(name) || is_for_producers(name));
    of_topic.unwrap_or_else(|| unaliased(&name)).to_owned()
}

/// The property that the rest of a `PAWL_KAFKA__` variable names.
pub(crate) fn from_variable(name: &str) -> String {
    if name == "log_level" { name.to_owned() } else { name.replace("__", ".").replace('_', ".") }
}

/// The names to offer for one that is misspelt.
pub(crate) fn common() -> impl Iterator<Item = &'static str> {
    [FOR_ALL, FOR_CONSUMERS, FOR_PRODUCERS].into_iter().flatten().copied()
}

pub(crate) fn is_for_consumers(canonical: &str) -> bool {
    FOR_CONSUMERS.contains(&canonical)
}

pub(crate) fn is_for_producers(canonical: &str) -> bool {
    FOR_PRODUCERS.contains(&canonical)
}

/// Whether it says how to reach the brokers, and not how to read or write records.
pub(crate) fn is_for_connections(canonical: &str) -> bool {
    !is_for_consumers(canonical) && !is_for_producers(canonical) && !FOR_RECORDS.contains(&canonical)
}

/// Both consumers and producers take these.
const FOR_RECORDS: &[&str] = &[
    "allow.auto.create.topics",
    "client.rack",
    "message.max.bytes",
    "receive.message.max.bytes",
    "topic.metadata.propagation.max.ms",
];

const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("message.send.max.retries", "retries"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

const FOR_CONSUMERS: &[&str] = &[
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "check.crcs",
    "consume.callback.max.messages",
    "coordinator.query.interval.ms",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.partition.eof",
    "fetch.error.backoff.ms",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.queue.backoff.ms",
    "fetch.wait.max.ms",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "group.protocol.type",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "isolation.level",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "offset.store.method",
    "offset.store.path",
    "offset.store.sync.interval.ms",
    "partition.assignment.strategy",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "session.timeout.ms",
];

const FOR_PRODUCERS: &[&str] = &[
    "acks",
    "batch.num.messages",
    "batch.size",
    "compression.level",
    "compression.type",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "linger.ms",
    "partitioner",
    "queue.buffering.backpressure.threshold",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.messages",
    "queuing.strategy",
    "request.timeout.ms",
    "retries",
    "sticky.partitioning.linger.ms",
    "transaction.timeout.ms",
    "transactional.id",
];

/// Only those that people often set.
const FOR_ALL: &[&str] = &[
    "allow.auto.create.topics",
    "client.id",
    "client.rack",
    "debug",
    "enable.ssl.certificate.verification",
    "message.max.bytes",
    "metadata.max.age.ms",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socket.keepalive.enable",
    "socket.timeout.ms",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.key.pem",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "topic.metadata.refresh.interval.ms",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn librdkafka_knows_every_name_in_these_lists() {
        let aliases = ALIASES.iter().flat_map(|&(alias, usual)| [alias, usual]);
        let unknown: Vec<_> =
            common().chain(aliases).chain(FOR_RECORDS.iter().copied()).filter(|name| !exists(name)).collect();
        assert_eq!(unknown, [""; 0]);
        assert!(!exists("sasl.pasword"));
    }
}

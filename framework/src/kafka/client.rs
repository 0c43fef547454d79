//! What every Kafka client that Pawl opens has in common: its settings, its logging and its login.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::defaults;
use super::role::Role;
use super::trouble::{Cause, Trouble};
use crate::model::one_line;
use crate::{Connection, Error, ErrorKind, properties};

/// Warnings of one kind are logged at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// The settings of one client: `defaults`, with the user's `[kafka]` section on top.
///
/// The properties that Pawl owns, such as `group.id`, only ever come from `defaults`.
pub(super) fn settings(connection: &Connection, role: Role, defaults: &[(&str, &str)]) -> ClientConfig {
    #[cfg(feature = "any-tls")]
    super::openssl::keep_through_exit();
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &connection.brokers).set("client.id", "pawl");
    // Without it, a connection that a firewall has dropped in silence looks healthy.
    config.set("socket.keepalive.enable", "true");
    if connection.tokens.is_some() {
        config.set("security.protocol", "SASL_SSL").set("sasl.mechanism", "OAUTHBEARER");
    }
    for (name, value) in defaults {
        config.set(properties::canonical(name), *value);
    }
    if connection.kafka.asks_for_new_group_protocol() {
        // Under this protocol the broker decides these, and librdkafka refuses a client that sets them.
        config
            .remove("partition.assignment.strategy")
            .remove("session.timeout.ms")
            .remove("heartbeat.interval.ms");
    }
    for (name, value) in connection.kafka.passed_on().filter(|(name, _)| role.takes(name)) {
        config.set(name, value);
    }
    defaults::adjust(&mut config, role, &connection.kafka);
    if needs_system_certificates(&config) {
        config.set("ssl.ca.location", "probe");
    }
    let debugging = config.get("debug").is_some();
    config.set_log_level(if debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info });
    config
}

/// An OpenSSL that was built with the crate looks for CA certificates in its build directory.
fn needs_system_certificates(config: &ClientConfig) -> bool {
    config.get("security.protocol").is_some_and(|protocol| protocol.to_ascii_lowercase().ends_with("ssl"))
        && ["ssl.ca.location", "ssl.ca.pem"].iter().all(|name| config.get(name).is_none())
        && ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none())
}

/// Hears librdkafka's logs and errors.
///
/// `Events` is where the callbacks of one kind of client leave what they hear.
pub(super) struct Context<Events = ()> {
    pub(super) events: Events,
    connection: Connection,
    warns: bool,
    trouble: Mutex<Option<Trouble>>,
    last_warnings: Mutex<HashMap<String, Instant>>,
    /// Which of the token provider's answers the client has had.
    pub(super) token_answer: AtomicU64,
}

impl<Events: Default> Context<Events> {
    pub(super) fn new(connection: &Connection) -> Self {
        Self {
            events: Events::default(),
            connection: connection.clone(),
            warns: true,
            trouble: Mutex::default(),
            last_warnings: Mutex::default(),
            token_answer: AtomicU64::new(u64::MAX),
        }
    }

    /// For a client whose every failure is returned to a caller, and would otherwise be told twice.
    pub(super) fn quiet(connection: &Connection) -> Self {
        Self { warns: false, ..Self::new(connection) }
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.connection
    }

    /// One plain message for a failure. `doing` follows "cannot", as in "join the group billing".
    pub(super) fn explain(&self, doing: &str, error: KafkaError) -> Error {
        match error {
            KafkaError::ClientConfig(_, reason, ..) | KafkaError::ClientCreation(reason) => {
                // OpenSSL's own words for a missing file or a wrong password are "BIO lib" and the like.
                let mend = match reason.contains(".location") {
                    true => {
                        "; check that the file exists, can be read, and has the right format and password"
                    }
                    false => "",
                };
                Error::config(format!(
                    "cannot {doing}: librdkafka refuses the settings under [kafka]: {}{mend}",
                    self.clean(&reason)
                ))
            }
            other => match other.rdkafka_error_code() {
                Some(code) => self.explain_code(doing, code, ""),
                None => Error::new(
                    ErrorKind::Kafka,
                    format!("cannot {doing}: {}", self.clean(&other.to_string())),
                ),
            },
        }
    }

    /// As [`explain`](Self::explain), with the broker's own `detail` if it gave any.
    pub(super) fn explain_code(&self, doing: &str, code: Code, detail: &str) -> Error {
        let detail = if detail.is_empty() { describe(code) } else { self.clean(detail) };
        let detail =
            detail.trim_start_matches("Broker: ").trim_start_matches("Local: ").trim_end_matches('.');
        let (kind, mend) = match code {
            Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::SSL
            | Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::OperationTimedOut
            | Code::TimedOutQueue
            | Code::MessageTimedOut
            | Code::WaitingForCoordinator => {
                let trouble = self.trouble().unwrap_or_else(|| Trouble::of_code(code, detail));
                return Error::new(
                    trouble.kind(),
                    format!("cannot {doing}: {}", trouble.explain(&self.connection)),
                );
            }
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed => {
                (ErrorKind::Denied, "; grant this user the ACL that it needs")
            }
            Code::UnknownTopicOrPartition
            | Code::UnknownTopic
            | Code::UnknownPartition
            | Code::GroupIdNotFound => (ErrorKind::NotFound, ""),
            Code::TopicAlreadyExists => (ErrorKind::AlreadyExists, ""),
            Code::InvalidArgument => (ErrorKind::Config, ""),
            _ => (ErrorKind::Kafka, ""),
        };
        Error::new(kind, format!("cannot {doing}: {detail}{mend}"))
    }

    /// What has lately kept the client from its brokers, if anything.
    pub(super) fn trouble(&self) -> Option<Trouble> {
        self.trouble.lock().clone().filter(Trouble::is_recent)
    }

    /// To be called on proof that the brokers can be reached, so that no later failure is blamed on the past.
    pub(super) fn forget_trouble(&self) {
        *self.trouble.lock() = None;
    }

    /// Takes the outcome of giving the client a token.
    pub(super) fn note_token(&self, outcome: Result<(), String>) {
        match outcome {
            Ok(()) => drop(self.trouble.lock().take_if(|trouble| trouble.cause == Cause::Token)),
            Err(why) => {
                let trouble = Trouble::new(Cause::Token, why);
                self.warn("token", &trouble.explain(&self.connection));
                self.remember(trouble);
            }
        }
    }

    fn remember(&self, new: Trouble) {
        let mut trouble = self.trouble.lock();
        if trouble.as_ref().is_none_or(|old| new.supersedes(old)) {
            *trouble = Some(new);
        }
    }

    /// librdkafka repeats itself for every broker and every attempt, so most of it goes to the debug level.
    fn warn(&self, kind: &str, message: &str) {
        let now = Instant::now();
        let mut last_warnings = self.last_warnings.lock();
        last_warnings.retain(|_, at| now.duration_since(*at) < WARNING_INTERVAL);
        if self.warns && !last_warnings.contains_key(kind) {
            last_warnings.insert(kind.to_owned(), now);
            tracing::warn!(target: "pawl::kafka", "{message}");
        } else {
            tracing::debug!(target: "pawl::kafka", "{message}");
        }
    }

    fn clean(&self, text: &str) -> String {
        // Log lines begin with the name of librdkafka's thread.
        let text = text
            .strip_prefix("[thrd:")
            .and_then(|rest| rest.split_once("]: "))
            .map_or(text, |(_, text)| text);
        one_line(&self.connection.kafka.redact(text))
    }
}

impl rdkafka::consumer::ConsumerContext for Context {}

impl<Events: Default + Send + Sync> ClientContext for Context<Events> {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        let message = self.clean(message);
        let level = level as i32;
        if facility == "FAIL" && level <= RDKafkaLogLevel::Info as i32 {
            // A broker that hangs up is reported only here. Graver failures come to `error` as well.
            tracing::debug!(target: "pawl::kafka", "{message}");
            self.remember(Trouble::of_log(&message));
        } else if facility == "REQTMOUT" && level <= RDKafkaLogLevel::Warning as i32 {
            let mend = "if the broker or the network is only slow, raise socket.timeout.ms under [kafka]";
            self.warn(facility, &format!("{message}; {mend}"));
        // A fatal error comes to `error` or to the next poll as well, and a worker may get past it.
        } else if level <= RDKafkaLogLevel::Warning as i32 && facility != "FATAL" {
            self.warn(facility, &message);
        } else {
            tracing::debug!(target: "pawl::kafka", facility, "{message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let reason = self.clean(reason);
        match error.rdkafka_error_code().unwrap_or(Code::Unknown) {
            // These add nothing to the failure before them, or are no failure.
            Code::AllBrokersDown | Code::PartitionEOF => tracing::debug!(target: "pawl::kafka", "{reason}"),
            code @ (Code::BrokerTransportFailure | Code::Resolve | Code::SSL | Code::Authentication) => {
                self.remember(Trouble::of_code(code, &reason));
                if let Some(trouble) = self.trouble() {
                    self.warn(&format!("{:?}", trouble.cause), &trouble.explain(&self.connection));
                }
            }
            code => self.warn(&format!("{code:?}"), &reason),
        }
    }

    /// Nothing reads the statistics, so they are not worth parsing.
    fn stats_raw(&self, _: &[u8]) {}
}

/// librdkafka's words for a code, which rdkafka prints as `Name (words)`.
fn describe(code: Code) -> String {
    let text = code.to_string();
    text.split_once(" (").and_then(|(_, words)| words.strip_suffix(')')).unwrap_or(&text).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_gets_only_its_own_properties_with_the_users_on_top() {
        let connection = Connection::new("a:1")
            .with("fetch.message.max.bytes", "5000")
            .with("group.instance.id", "one")
            .with("compression.codec", "lz4")
            .with("enable.partition.eof", "false");
        let defaults = [("max.partition.fetch.bytes", "1"), ("enable.partition.eof", "true")];

        let consumer = settings(&connection, Role::Consumer, &defaults);
        let native = consumer.create_native_config().unwrap();
        assert_eq!(native.get("fetch.message.max.bytes").unwrap(), "5000");
        assert_eq!(
            (consumer.get("enable.partition.eof"), consumer.get("compression.type")),
            (Some("true"), None)
        );

        for (role, compression) in [(Role::Producer, Some("lz4")), (Role::Admin, None)] {
            let config = settings(&connection, role, &[]);
            assert_eq!(
                (config.get("compression.type"), config.get("group.instance.id")),
                (compression, None)
            );
        }
    }

    #[test]
    fn the_clients_that_pawl_opens_for_itself_take_only_how_to_connect() {
        let tuning =
            ["allow.auto.create.topics", "message.max.bytes", "batch.size", "fetch.max.bytes", "client.rack"];
        let connection = Connection::new("a:1").with("client.id", "mine");
        let connection = tuning.iter().fold(connection, |connection, name| connection.with(name, "1"));
        for role in [Role::Admin, Role::Copy] {
            let config = settings(&connection, role, &[]);
            assert_eq!(
                (config.get("client.id"), tuning.map(|name| config.get(name))),
                (Some("mine"), [None; 5])
            );
        }
    }

    #[test]
    fn the_new_group_protocol_drops_the_defaults_that_it_forbids() {
        let connection = Connection::new("a:1").with("group.protocol", "consumer");
        let config = settings(&connection, Role::Consumer, &[("partition.assignment.strategy", "range")]);
        assert_eq!(config.get("partition.assignment.strategy"), None);
    }

    #[test]
    fn a_time_out_is_explained_by_its_most_telling_cause_without_the_password() {
        let context = <Context>::new(&Connection::new("a:1").with("sasl.password", "hunter2"));
        context.error(
            KafkaError::Global(Code::Authentication),
            "a:1/bootstrap: no user has \"hunter2\" (after 3ms)",
        );
        context.error(KafkaError::Global(Code::BrokerTransportFailure), "a:1/bootstrap: Disconnected");
        context.error(KafkaError::Global(Code::AllBrokersDown), "1/1 brokers are down");

        let error = context.explain("join", KafkaError::Global(Code::OperationTimedOut));
        assert_eq!(error.kind(), ErrorKind::Denied);
        assert!(error.to_string().contains("refused the login (no user has \"[hidden]\")"), "{error}");
    }
}

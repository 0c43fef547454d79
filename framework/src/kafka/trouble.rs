//! Why a client cannot reach its brokers.
//!
//! A request that fails for want of a connection only says that it timed out. The reason came earlier, in a
//! log line or an error event, and is kept here until someone has to be told.

use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::{Connection, ErrorKind};

/// librdkafka repeats a lasting failure every 30 seconds or so. One that it has stopped repeating is over.
const MEMORY: Duration = Duration::from_secs(75);

#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub(super) cause: Cause,
    detail: String,
    seen: Instant,
}

/// From the vaguest to the most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    Silence,
    Network,
    Tls,
    Login,
    Token,
}

impl Trouble {
    pub(super) fn new(cause: Cause, detail: impl Into<String>) -> Self {
        Self { cause, detail: detail.into(), seen: Instant::now() }
    }

    pub(super) fn of_code(code: Code, reason: &str) -> Self {
        let cause = match code {
            Code::Authentication | Code::SaslAuthenticationFailed => Cause::Login,
            Code::SSL => Cause::Tls,
            Code::BrokerTransportFailure | Code::Resolve => return Self::of_log(reason),
            _ => Cause::Silence,
        };
        Self::new(cause, gist(reason))
    }

    pub(super) fn of_log(line: &str) -> Self {
        // Under TLS 1.3, a refused client certificate comes after the handshake, as a failure to receive.
        Self::new(if line.contains("SSL alert") { Cause::Tls } else { Cause::Network }, gist(line))
    }

    pub(super) fn is_recent(&self) -> bool {
        self.seen.elapsed() < MEMORY
    }

    pub(super) fn supersedes(&self, older: &Self) -> bool {
        self.cause >= older.cause || !older.is_recent()
    }

    /// Whether waiting for a broker to start is of no use.
    pub(super) fn is_final(&self) -> bool {
        self.cause >= Cause::Tls
    }

    pub(super) fn kind(&self) -> ErrorKind {
        match self.cause {
            Cause::Silence | Cause::Network | Cause::Tls => ErrorKind::Unreachable,
            Cause::Login | Cause::Token => ErrorKind::Denied,
        }
    }

    pub(super) fn explain(&self, connection: &Connection) -> String {
        let (brokers, detail) = (connection.brokers(), &self.detail);
        let protocol = connection.protocol();
        match self.cause {
            Cause::Silence => {
                format!("Kafka at {brokers} did not answer in time; check that it is up and healthy")
            }
            // librdkafka blames this on a broker from before 2016.
            Cause::Network if detail.contains("ApiVersionRequest failed: Local: Timed out") => {
                format!(
                    "{brokers} accepts connections but does not answer; check that it is Kafka, and healthy"
                )
            }
            Cause::Network if detail.contains("Disconnected") => format!(
                "Kafka at {brokers} closed the {protocol} connection; unless it is restarting, check that \
                 security.protocol under [kafka] suits that port, and whether it needs a client certificate"
            ),
            Cause::Network => {
                format!(
                    "Kafka at {brokers} is unreachable ({detail}); check the address, and that it is running"
                )
            }
            Cause::Tls if detail.contains("certificate verify failed") => format!(
                "the TLS certificate of {brokers} is not trusted; set ssl.ca.location under [kafka] to the file of \
                 its CA, and use a host name that the certificate lists"
            ),
            Cause::Tls => format!(
                "TLS with {brokers} failed ({detail}); check security.protocol, ssl.certificate.location and \
                 ssl.key.location under [kafka]"
            ),
            Cause::Login if connection.tokens.is_some() => {
                format!(
                    "Kafka at {brokers} refused the token ({detail}); check what [login] or the token provider gives, and its extensions"
                )
            }
            Cause::Login => format!(
                "Kafka at {brokers} refused the login ({detail}); check sasl.username, sasl.password and \
                 sasl.mechanism under [kafka]"
            ),
            Cause::Token => format!("the token provider failed: {detail}"),
        }
    }
}

/// Cuts `host:port/bootstrap: REASON (after 3ms in state CONNECT)` down to its reason.
fn gist(line: &str) -> &str {
    let line = line.rsplit_once(" (after ").map_or(line, |(line, _)| line);
    match line.split_once(": ") {
        Some((broker, reason)) if !broker.contains(' ') => reason,
        _ => line,
    }
}

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::{KafkaSettings, Secret, Sources, TokenProvider, TokenSource, validate};
use crate::{Error, properties};

/// How to reach a cluster and log in to it. Making one opens no socket.
///
/// ```
/// let connection = pawl::Connection::new("kafka.example.com:9093")
///     .with("security.protocol", "SASL_SSL")
///     .with("sasl.mechanism", "SCRAM-SHA-512")
///     .with("sasl.username", "billing")
///     .with("sasl.password", "correct horse");
/// assert!(!format!("{connection:?}").contains("horse"));
/// ```
#[derive(Clone, Debug)]
pub struct Connection {
    pub(crate) brokers: String,
    pub(crate) kafka: KafkaSettings,
    pub(crate) tokens: Option<Arc<TokenSource>>,
    /// The SASL extensions that go with each token.
    pub(crate) extensions: BTreeMap<String, Secret>,
}

impl Connection {
    /// A plain connection to `brokers`: `host:port`, separated by commas.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            kafka: KafkaSettings::default(),
            tokens: None,
            extensions: BTreeMap::new(),
        }
    }

    /// Reads `brokers`, `[kafka]` and `[login]` from a settings file or a properties file, with the environment on top.
    ///
    /// See [`Sources::connection`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Sources::file(path)?.with_env().connection()
    }

    /// Sets a librdkafka property. It is checked when a client is opened.
    #[must_use]
    pub fn with(mut self, property: &str, value: impl Into<String>) -> Self {
        self.kafka.set(property, value);
        self
    }

    /// Logs in by SASL OAUTHBEARER with tokens from `provider`, which all clients of this connection share.
    ///
    /// `security.protocol` then defaults to `SASL_SSL`.
    #[must_use]
    pub fn with_token_provider(mut self, provider: impl TokenProvider) -> Self {
        self.tokens = Some(TokenSource::new(provider));
        self
    }

    /// The brokers to ask first.
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// The properties for librdkafka.
    pub fn kafka(&self) -> &KafkaSettings {
        &self.kafka
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        validate::check_brokers(&self.brokers)?;
        self.kafka.validate()?;
        let mechanism = self.kafka.get("sasl.mechanism").unwrap_or("OAUTHBEARER");
        if self.tokens.is_some() && mechanism != "OAUTHBEARER" {
            return Err(Error::config(
                "[login] or a token provider is set, but sasl.mechanism under [kafka] is not OAUTHBEARER; remove one of them",
            ));
        }
        Ok(())
    }

    /// For when a client is opened. Settings that were just loaded may still get a token provider or a protocol.
    pub(crate) fn validate_for_use(&self) -> Result<(), Error> {
        self.validate()?;
        self.check_prefixes()?;
        self.check_mechanism()?;
        self.check_tokens()
    }

    /// In upper case.
    pub(crate) fn protocol(&self) -> String {
        let implied = if self.tokens.is_some() { "SASL_SSL" } else { "PLAINTEXT" };
        self.kafka.get("security.protocol").unwrap_or(implied).to_uppercase()
    }

    /// librdkafka drops each address whose prefix is not the protocol, and then waits for none.
    fn check_prefixes(&self) -> Result<(), Error> {
        let protocol = self.protocol();
        let prefix = |address: &str| address.split_once("://").map(|(prefix, _)| prefix.to_uppercase());
        let prefixes = Vec::from_iter(self.brokers.split(',').map(str::trim).map(prefix));
        let is_usable = |prefix: &Option<String>| prefix.as_ref().is_none_or(|prefix| *prefix == protocol);
        match &prefixes[0] {
            Some(first) if !prefixes.iter().any(is_usable) => Err(Error::config(format!(
                "`brokers` starts with {first}://, but the protocol is {protocol}; set security.protocol = \"{first}\" \
                 under [kafka], or remove the prefix"
            ))),
            _ => Ok(()),
        }
    }

    fn check_tokens(&self) -> Result<(), Error> {
        let wants_tokens =
            self.protocol().starts_with("SASL") && self.kafka.get("sasl.mechanism") == Some("OAUTHBEARER");
        if wants_tokens
            && self.tokens.is_none()
            && self.kafka.get("enable.sasl.oauthbearer.unsecure.jwt").is_none()
        {
            return Err(Error::config(
                "sasl.mechanism is OAUTHBEARER, but nothing provides tokens; say under [login] where they come from, or \
                 call with_token_provider",
            ));
        }
        Ok(())
    }

    /// librdkafka's default is Kerberos, and its advice is to recompile it.
    fn check_mechanism(&self) -> Result<(), Error> {
        let protocol = self.protocol();
        let is_kerberos = self.kafka.get("sasl.mechanism").is_none_or(|mechanism| mechanism == "GSSAPI");
        if protocol.starts_with("SASL") && self.tokens.is_none() && is_kerberos && !properties::has_gssapi() {
            return Err(Error::config(format!(
                "security.protocol is {protocol}, and Kerberos (GSSAPI, the default) is not built in; set \
                 sasl.mechanism under [kafka] to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
            )));
        }
        Ok(())
    }
}

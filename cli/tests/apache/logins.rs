//! Logins from settings, on a secured Apache Kafka.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use pawl_tests::apache::Operation::{All, Describe, Read};
use pawl_tests::apache::{Cluster, Listener, PASSWORD, Resource, USER, output_of, unsecured_token};
use pawl_tests::{Host, wait_for};
use serde_json::json;
use tempfile::TempDir;

use crate::forwarder::Endpoint;
use crate::support::{Outcome, command, words};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::secure);
const LIFE: Duration = Duration::from_secs(8);

/// A topic and a group of one name, and a worker's settings for them.
struct Team {
    name: &'static str,
    directory: TempDir,
}

impl Team {
    fn new(name: &'static str) -> Self {
        let create = format!("topic create {name} --partitions 1 --brokers {}", CLUSTER.bootstrap());
        crate::support::pawl(&words(&create)).ok();
        Self { name, directory: tempfile::tempdir().unwrap() }
    }

    fn with_rights(name: &'static str) -> Self {
        CLUSTER.grant(USER, Resource::Topic(name), &[All]);
        CLUSTER.grant(USER, Resource::Group(name), &[All]);
        Self::new(name)
    }

    /// Writes a file in one step, so that no reader finds half of it.
    fn write(&self, name: &str, text: &str) {
        let [draft, path] = ["draft", name].map(|name| self.directory.path().join(name));
        fs::write(&draft, text).and_then(|()| fs::rename(draft, path)).unwrap();
    }

    fn configure(&self, listener: Listener, settings: &str) {
        let (name, brokers, authority) =
            (self.name, CLUSTER.bootstrap_of(listener), CLUSTER.directory().join("ca.pem"));
        let start = format!(
            "brokers = '{brokers}'\ngroup = '{name}'\ntopics = ['{name}']\nkafka.ssl.ca.location = {authority:?}"
        );
        self.write("worker.toml", &format!("{start}\n{settings}"));
    }

    fn command(&self, line: &str) -> Command {
        let mut command = command(&words(line));
        command.current_dir(&self.directory);
        command
    }

    fn pawl(&self, line: &str, input: &str) -> Outcome {
        Outcome::of(&mut self.command(line), input.as_bytes())
    }

    /// Tokens are renewed at half their life, so the third has expired two lives after the first began.
    fn outlive_three_tokens(&self, login: &str) {
        let renew_the_file = || self.write("token", &unsecured_token(USER, SystemTime::now() + LIFE));
        renew_the_file();
        self.configure(Listener::OAuth, login);
        let endpoint = Endpoint::start(|_| ());
        let mut forward = self.command(&format!("forward --config worker.toml --url {}", endpoint.url()));
        let worker = Host::process(&mut forward, &self.directory.path().join("log"));
        let (mut sent, end) = (0, SystemTime::now() + 2 * LIFE + Duration::from_secs(2));
        while SystemTime::now() < end {
            self.pawl(&format!("produce {} --config worker.toml", self.name), "order").ok();
            sent += 1;
            wait_for("the order", || {
                renew_the_file();
                (endpoint.posts().len() == sent).then_some(())
            });
        }
        self.pawl("check --config worker.toml", "").ok();
        let log = worker.stop();
        assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
        assert_eq!(
            self.pawl(&format!("group describe {} --json --config worker.toml", self.name), "").json()[0]["lag"],
            0
        );
    }
}

#[test]
fn a_worker_and_the_commands_outlive_three_tokens_from_a_file() {
    Team::with_rights("file").outlive_three_tokens("login.token_file = 'token'");
}

#[test]
fn a_worker_and_the_commands_outlive_three_tokens_from_a_command() {
    Team::with_rights("command").outlive_three_tokens("login.token_command = ['cat', 'token']");
}

#[test]
fn a_worker_and_the_commands_outlive_three_tokens_from_oidc() {
    let provider = Endpoint::start(|_| {
        json!({ "access_token": unsecured_token(USER, SystemTime::now() + LIFE) }).to_string()
    });
    let client = "oidc_client_id = 'a'\noidc_client_secret = 'b'\nextensions = { logicalCluster = 'c' }";
    Team::with_rights("oidc")
        .outlive_three_tokens(&format!("[login]\noidc_url = '{}'\n{client}", provider.url()));
}

#[test]
fn properties_files_with_each_kind_of_store_log_in() {
    let team = Team::with_rights("stores");
    let file = |name: &str| CLUSTER.directory().join(name).display().to_string();
    let run = |program, line: String| {
        output_of(Command::new(program).args(words(&line)).current_dir(&team.directory))
    };
    let (authority, certificate, key) = (file("ca.pem"), file("client.pem"), file("client.key"));
    run("keytool", format!("-importcert -noprompt -file {authority} -keystore trust.jks -storepass secret"));
    run(
        "openssl",
        format!("pkcs12 -export -in {certificate} -inkey {key} -out key.p12 -passout pass:secret"),
    );
    let text = |path: &str| fs::read_to_string(Path::new(path)).unwrap();
    let inline = |path| text(path).trim().replace('\n', " \\\n  ");
    team.write("key.pem", &(text(&key) + &text(&certificate)));

    let trust = "ssl.truststore.location=trust.jks\nssl.truststore.password=secret";
    let scram = format!(
        "org.apache.kafka.common.security.scram.ScramLoginModule required username=\"{USER}\" password=\"{PASSWORD}\";"
    );
    for (listener, properties) in [
        (
            Listener::MutualTls,
            format!(
                "{trust}\nssl.keystore.location=key.p12\nssl.keystore.password=secret\nssl.key.password=secret"
            ),
        ),
        (
            Listener::MutualTls,
            format!(
                "ssl.truststore.type=PEM\nssl.truststore.location={authority}\nssl.keystore.location=key.pem"
            ),
        ),
        (
            Listener::MutualTls,
            format!(
                "ssl.ca.location={authority}\nssl.certificate.location={certificate}\nssl.key.location={key}"
            ),
        ),
        (
            Listener::MutualTls,
            format!(
                "ssl.truststore.certificates={}\nssl.keystore.certificate.chain={}\nssl.keystore.key={}",
                inline(&authority),
                inline(&certificate),
                inline(&key)
            ),
        ),
        (
            Listener::Scram,
            format!(
                "{trust}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={scram}"
            ),
        ),
    ] {
        let brokers = CLUSTER.bootstrap_of(listener);
        team.write(
            "client.properties",
            &format!("bootstrap.servers={brokers}\nsecurity.protocol=SSL\n{properties}"),
        );
        assert!(
            team.pawl("topic list --config client.properties", "").ok().contains("stores"),
            "{properties}"
        );
    }
}

#[test]
fn a_check_names_each_missing_right_and_makes_no_group() {
    let team = Team::new("rights");
    team.write("token", &unsecured_token("newcomer", SystemTime::now() + Duration::from_hours(1)));
    team.configure(Listener::OAuth, "login.token_file = 'token'\ndead_letters.topic = 'rights.pawl'");
    let fails_for = |causes: &[&str]| {
        let checked = team.pawl("check --config worker.toml", "");
        let failures = Vec::from_iter(checked.stdout.lines().filter(|line| line.starts_with("FAILED")));
        let is_told = failures.len() == causes.len()
            && failures.iter().zip(causes).all(|(line, cause)| line.contains(cause));
        assert!(is_told && checked.code == Some((!causes.is_empty()).into()), "{checked:?}");
    };
    let grant = |resource, operation| CLUSTER.grant("newcomer", resource, &[operation]);

    fails_for(&["topic rights: Topic authorization failed", "topic rights.pawl: Topic authorization failed"]);
    grant(Resource::Topic("rights"), Describe);
    grant(Resource::Topic("rights.pawl"), Describe);
    fails_for(&["lacks Read and DescribeConfigs on the topic rights", "cannot create the topic rights.pawl"]);
    grant(Resource::Topic("rights"), All);
    grant(Resource::Topic("rights.pawl"), All);
    grant(Resource::Group("rights"), Describe);
    fails_for(&["cannot use the group rights"]);
    grant(Resource::Group("rights"), Read);
    fails_for(&[]);
    assert!(
        !crate::support::pawl(&["group", "list", "--brokers", &CLUSTER.bootstrap()]).ok().contains("rights")
    );
}

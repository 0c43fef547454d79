//! The clusters that other tests rely on: their locks must be real, and their nodes must really end.

use std::error::Error;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use pawl_tests::apache::{Cluster, Listener, Operation, Resource, SCRIPT, USER, unsecured_token};
use pawl_tests::wait_for;
use rdkafka::client::OAuthToken;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

const TOPIC: &str = "orders";
const AUTO_CREATE: &str = "--set=auto.create.topics.enable=true";
const POLL: Duration = Duration::from_millis(20);

#[test]
fn secured_listeners_check_credentials_and_acls() {
    let cluster = Cluster::start(&["--secure", AUTO_CREATE]);
    let secured = |listener| {
        let mut config: ClientConfig = cluster.client_settings(listener).into_iter().collect();
        config.set("bootstrap.servers", cluster.bootstrap_of(listener));
        config
    };
    let listeners = [Listener::Scram, Listener::MutualTls, Listener::OAuth];
    assert_eq!(Client::new(&plaintext(&cluster)).produce(), Ok(0));

    for listener in listeners {
        let refused = Client::new(&secured(listener)).produce();
        assert_eq!(refused, Err(RDKafkaErrorCode::TopicAuthorizationFailed), "{listener:?}");
    }
    cluster.grant(USER, Resource::Topic(TOPIC), &[Operation::Write]);
    for (offset, listener) in (1..).zip(listeners) {
        assert_eq!(Client::new(&secured(listener)).produce(), Ok(offset), "{listener:?}");
    }

    Client::new(secured(Listener::Scram).set("sasl.password", "wrong")).wait_for_error("invalid credentials");
    let mut no_certificate = secured(Listener::MutualTls);
    no_certificate.remove("ssl.certificate.location").remove("ssl.key.location");
    Client::new(&no_certificate).wait_for_error("certificate");

    // The client is told that this token lasts; only a broker that asks for it again can notice its end.
    let client = Client::new(secured(Listener::OAuth).set("sasl.oauthbearer.config", "expires-unannounced"));
    assert_eq!(client.produce(), Ok(4));
    client.wait_for_error("invalid_token");
    assert_eq!(client.0.context().tokens.load(Ordering::Relaxed), 1);
}

#[test]
fn three_nodes_go_on_without_any_one() {
    let cluster = Cluster::start(&["--nodes=3", AUTO_CREATE]);
    let client = Client::new(plaintext(&cluster).set("enable.idempotence", "true"));
    assert_eq!(client.produce(), Ok(0));

    for (node, end) in [(1, Cluster::kill_node as fn(&Cluster, i32)), (2, Cluster::stop_node)] {
        end(&cluster, node);
        wait_for("the node to leave the cluster", || (client.live_nodes()? == 2).then_some(()));
        assert_eq!(client.produce(), Ok(node.into()));
        cluster.start_node(node);
        wait_for("the node to come back", || (client.live_nodes()? == 3).then_some(()));
    }
}

#[test]
fn a_node_that_cannot_start_shows_the_end_of_its_log() {
    let directory = tempfile::tempdir().unwrap();
    let mut start = Command::new(SCRIPT);
    start.arg("start").arg(directory.path()).arg("--set=metric.reporters=NoSuchReporter");
    let output = start.output().unwrap();

    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr.contains("node-1 exited") && stderr.contains("NoSuchReporter"), "{stderr}");
}

#[test]
fn the_shared_cluster_ends_when_its_process_is_killed() {
    const OWNER: &str = "PAWL_TEST_CLUSTER_OWNER";
    if std::env::var_os(OWNER).is_some() {
        eprintln!("{}", Cluster::shared().directory().display());
        io::read_to_string(io::stdin()).unwrap();
        return;
    }

    let awkward = tempfile::TempDir::with_prefix("café ").unwrap();
    let mut owner = Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "--exact", "cluster::the_shared_cluster_ends_when_its_process_is_killed"])
        .envs([(OWNER, "1"), ("LC_ALL", "C")])
        .env("TMPDIR", awkward.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let directory = BufReader::new(owner.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let pid = std::fs::read_to_string(Path::new(&directory).join("node-1/pid")).unwrap();
    let node_runs = || {
        let listing = Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid]).output().unwrap();
        String::from_utf8_lossy(&listing.stdout).contains("server.properties")
    };
    assert!(node_runs());

    owner.kill().unwrap();
    owner.wait().unwrap();
    wait_for("the node and its files to go", || {
        (!node_runs() && !Path::new(&directory).exists()).then_some(())
    });
}

fn plaintext(cluster: &Cluster) -> ClientConfig {
    ClientConfig::from_iter([("bootstrap.servers".to_owned(), cluster.bootstrap())])
}

struct Client(BaseProducer<Events>);

impl Client {
    fn new(config: &ClientConfig) -> Self {
        Self(config.create_with_context(Events::default()).unwrap())
    }

    fn produce(&self) -> Result<i64, RDKafkaErrorCode> {
        self.0.send(BaseRecord::<(), _>::to(TOPIC).payload("order")).unwrap();
        wait_for("a delivery report", || {
            self.0.poll(POLL);
            self.0.context().delivery.lock().take()
        })
    }

    fn live_nodes(&self) -> Option<usize> {
        Some(self.0.client().fetch_metadata(None, Duration::from_secs(5)).ok()?.brokers().len())
    }

    fn wait_for_error(&self, wanted: &str) {
        wait_for(wanted, || {
            self.0.poll(POLL);
            self.0.context().errors.lock().contains(wanted).then_some(())
        });
    }
}

#[derive(Default)]
struct Events {
    delivery: Mutex<Option<Result<i64, RDKafkaErrorCode>>>,
    errors: Mutex<String>,
    tokens: AtomicUsize,
}

impl ClientContext for Events {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.tokens.fetch_add(1, Ordering::Relaxed);
        let announced = SystemTime::now() + Duration::from_secs(3600);
        let expires = if config.is_some() { SystemTime::now() + Duration::from_secs(8) } else { announced };
        Ok(OAuthToken {
            token: unsecured_token(USER, expires),
            principal_name: USER.to_owned(),
            lifetime_ms: announced.duration_since(UNIX_EPOCH)?.as_millis().try_into()?,
        })
    }

    fn error(&self, _: KafkaError, reason: &str) {
        eprintln!("{reason}");
        self.errors.lock().push_str(reason);
    }
}

impl ProducerContext for Events {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        *self.delivery.lock() = Some(match result {
            Ok(message) => Ok(message.offset()),
            Err((error, _)) => Err(error.rdkafka_error_code().unwrap()),
        });
    }
}

//! `pawl broker` as a process: signals, crashes and the limit on open files.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use pawl_broker::{Broker, Config};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::pawl;

const TOPIC: &str = "orders";
const ANY_PORT: &str = "127.0.0.1:0";
const PATIENCE: Duration = Duration::from_secs(120);

/// The number in the record at each partition and offset.
type Records = BTreeMap<(i32, i64), usize>;

#[test]
fn fifty_sigkills_under_load_lose_no_acknowledged_record_or_commit() {
    let directory = tempfile::tempdir().unwrap();
    let small_segments = [("segment.bytes", "65536")];
    let setup = Broker::start(Config::default().data_dir(directory.path())).unwrap();
    setup.create_topic_with(TOPIC, 4, &small_segments).unwrap();
    drop(setup);
    // Bound but not listening, this keeps the port from other tests while the broker is down.
    let reservation = tokio::net::TcpSocket::new_v4().unwrap();
    reservation.set_reuseaddr(true).unwrap();
    reservation.bind(ANY_PORT.parse().unwrap()).unwrap();
    let address = reservation.local_addr().unwrap().to_string();

    let producer = producer(&address);
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut sent, mut last_commit) = (0, Offset::Invalid);
    for round in 0..50 {
        let broker = Process::start(&address, directory.path(), &[]);
        let consumer = consumer(&address);
        let committed = consumer.committed_offsets(positions(1, Offset::Invalid), PATIENCE).unwrap();
        assert_eq!(committed.elements()[0].offset(), last_commit);

        let goal = acknowledged(&producer) + rng.usize(1..2000);
        let mut top_up = || {
            while producer.in_flight_count() < 2000 {
                send(&producer, (sent % 4) as i32, sent);
                sent += 1;
            }
        };
        repeat_until(|| {
            top_up();
            producer.poll(Duration::from_millis(1));
            acknowledged(&producer) >= goal
        });
        top_up();
        last_commit = Offset::Offset(round);
        consumer.commit(&positions(1, last_commit), CommitMode::Sync).unwrap();
        drop(broker);
    }

    let _broker = Process::start(&address, directory.path(), &[]);
    producer.flush(PATIENCE).unwrap();
    assert_eq!(acknowledged(&producer), sent);
    assert!(read(&consumer(&address), 4, sent) == *producer.context().0.lock().unwrap());
}

#[test]
fn two_thousand_partitions_work_with_256_descriptors() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Process::start(ANY_PORT, directory.path(), &["--partitions", "2000"]);

    let broker = start();
    let producer = producer(&broker.address);
    for round in 0..2 {
        (0..2000).for_each(|partition| send(&producer, partition, round * 2000 + partition as usize));
        producer.flush(PATIENCE).unwrap();
    }
    assert_eq!(acknowledged(&producer), 4000);
    consumer(&broker.address).commit(&positions(2000, Offset::Offset(2)), CommitMode::Sync).unwrap();
    drop(broker);

    let broker = start();
    let consumer = consumer(&broker.address);
    assert!(read(&consumer, 2000, 4000) == *producer.context().0.lock().unwrap());
    let committed = consumer.committed_offsets(positions(2000, Offset::Invalid), PATIENCE).unwrap();
    assert!(committed.elements().iter().all(|partition| partition.offset() == Offset::Offset(2)));
}

#[test]
fn sigterm_and_ctrl_c_stop_it_cleanly() {
    let directory = tempfile::tempdir().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut broker = Process::start(ANY_PORT, directory.path(), &[]);
        kill_process(Pid::from_child(&broker.child), signal).unwrap();
        assert_eq!(broker.child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn what_keeps_it_from_starting_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let running = Process::start(ANY_PORT, directory.path(), &[]);
    for (args, code, message) in [
        (&["--listen", "9092"][..], 2, "give a host and a port"),
        (&["--listen", &running.address], 1, "cannot listen on"),
        (
            &["--listen", ANY_PORT, "--data-dir", directory.path().to_str().unwrap()],
            1,
            "another broker is using",
        ),
    ] {
        let outcome = pawl(&[&["broker"], args].concat());
        assert!(outcome.code == Some(code) && outcome.stderr.contains(message), "{outcome:?}");
    }
}

/// A broker that may open 256 files. Dropping it sends SIGKILL.
struct Process {
    child: Child,
    address: String,
}

impl Process {
    fn start(listen: &str, directory: &Path, args: &[&str]) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_pawl"), "broker"]);
        command.args(["--listen", listen, "--data-dir"]).arg(directory).args(args);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut process = Self { child, address: String::new() };
        let line = BufReader::new(process.child.stdout.take().unwrap()).lines().next();
        process.address = line.expect("the broker did not start").unwrap().replace("Listening on ", "");
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Default)]
struct Acknowledged(Mutex<Records>);

impl ClientContext for Acknowledged {}

impl ProducerContext for Acknowledged {
    type DeliveryOpaque = usize;

    fn delivery(&self, outcome: &DeliveryResult<'_>, number: usize) {
        if let Ok(record) = outcome {
            self.0.lock().unwrap().insert((record.partition(), record.offset()), number);
        }
    }
}

fn client(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", address)
        .set("reconnect.backoff.ms", "5")
        .set("reconnect.backoff.max.ms", "20");
    config
}

fn producer(address: &str) -> BaseProducer<Acknowledged> {
    let mut config = client(address);
    config.set("enable.idempotence", "true").set("batch.num.messages", "50").set("retry.backoff.ms", "5");
    config.set("retry.backoff.max.ms", "20").create_with_context(Acknowledged::default()).unwrap()
}

fn consumer(address: &str) -> BaseConsumer {
    let mut config = client(address);
    config.set("group.id", "billing").set("enable.auto.commit", "false").set("check.crcs", "true");
    config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "10").create().unwrap()
}

fn send(producer: &BaseProducer<Acknowledged>, partition: i32, number: usize) {
    let value = format!("{number:0100}");
    let record = BaseRecord::<(), _, _>::with_opaque_to(TOPIC, number).partition(partition).payload(&value);
    producer.send(record).unwrap();
}

fn acknowledged(producer: &BaseProducer<Acknowledged>) -> usize {
    producer.context().0.lock().unwrap().len()
}

fn positions(partitions: i32, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    (0..partitions).for_each(|partition| list.add_partition_offset(TOPIC, partition, offset).unwrap());
    list
}

fn read(consumer: &BaseConsumer, partitions: i32, count: usize) -> Records {
    consumer.assign(&positions(partitions, Offset::Beginning)).unwrap();
    let mut records = Records::new();
    repeat_until(|| {
        if let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) {
            let number = record.payload_view::<str>().unwrap().unwrap().parse().unwrap();
            records.insert((record.partition(), record.offset()), number);
        }
        records.len() == count
    });
    records
}

/// For steps that do the work themselves, so there is no pause between them.
#[track_caller]
fn repeat_until(mut step: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !step() {
        assert!(Instant::now() < deadline, "gave up waiting");
    }
}

//! Runs the binary, and looks at the broker with a client that is not Pawl's.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use pawl_broker::{Broker, Config};
use pawl_tests::wait_for;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::Value;

/// The binary, untouched by the settings in the environment of whoever runs the tests.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pawl"));
    for (name, _) in std::env::vars_os() {
        if [&b"PAWL_"[..], b"AWS_"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    // No test may find this machine's own credentials, or ask a metadata address for them.
    command
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_CONFIG_FILE", "/dev/null")
        .env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
    command.env_remove("RUST_LOG").args(args);
    command
}

/// Runs the binary to its end, with no input.
pub fn pawl(args: &[&str]) -> Outcome {
    Outcome::of(&mut command(args), b"")
}

/// Splits a command line that has no quoting in it.
pub fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            // A command that fails may not read it all.
            scope.spawn(move || _ = stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Each line of standard output, as JSON.
    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each line of standard output, with the padding of its columns cut to one space.
    #[track_caller]
    pub fn rows(self) -> Vec<String> {
        self.ok().lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    /// Asserts the exit code, and that standard error is one line that holds `message`.
    #[track_caller]
    pub fn fails(self, code: i32, message: &str) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{self:?}");
        assert!(self.stderr.contains(message), "{self:?} lacks {message:?}");
    }
}

/// An embedded broker with one topic, `orders`.
pub struct Kafka {
    pub broker: Broker,
}

impl Kafka {
    pub fn start(partitions: i32) -> Self {
        let broker = Broker::start(Config::default()).unwrap();
        broker.create_topic("orders", partitions).unwrap();
        Self { broker }
    }

    /// The binary, with `--brokers` added to the words of `line`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = command(&words(line));
        command.args(["--brokers", &self.broker.bootstrap()]);
        command
    }

    pub fn pawl(&self, line: &str) -> Outcome {
        self.pipe("", line)
    }

    pub fn pipe(&self, input: impl AsRef<[u8]>, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line), input.as_ref())
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.broker.bootstrap()).set("group.id", group);
        config.set("enable.auto.commit", "false").set("fetch.wait.max.ms", "10").create().unwrap()
    }

    /// Every record in one partition of `orders`.
    pub fn records(&self, partition: i32) -> Vec<OwnedMessage> {
        self.records_of("orders", partition)
    }

    pub fn records_of(&self, topic: &str, partition: i32) -> Vec<OwnedMessage> {
        let consumer = self.consumer("reader");
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        consumer.assign(&assignment).unwrap();
        let next =
            |_| wait_for("a record", || Some(consumer.poll(Duration::from_millis(50))?.unwrap().detach()));
        (0..self.broker.end_offset(topic, partition).unwrap()).map(next).collect()
    }
}

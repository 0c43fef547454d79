//! One group, its topics, its workers, and all that they did.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use pawl::admin::{Admin, NewTopic};
use pawl::ops::{Client, DeadLetter, Filter, Query};
use pawl::{Connection, ErrorKind, TopicPartition};
use pawl_broker::Broker;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::commits::Commits;
use crate::history::serial_at;
use crate::journal::Journal;
use crate::promises::last_owed;
use crate::{
    Call, Commands, Commit, Event, History, Kafka, Launch, Outcome, Promise, Sent, Serial, Switch, Worker,
    wait_for,
};

/// Every worker starts from these: short waits, and no replays until a scenario asks for them.
const SETTINGS: &[(&str, &str)] = &[
    ("commit.interval", "50ms"),
    ("retry.attempts", "3"),
    ("retry.initial", "2ms"),
    ("retry.max", "20ms"),
    ("replay.attempts", "0"),
    ("replay.initial", "20ms"),
    ("replay.max", "100ms"),
    ("breaker.enabled", "false"),
    ("kafka.session.timeout.ms", "10000"),
    ("kafka.heartbeat.interval.ms", "50"),
    ("kafka.reconnect.backoff.max.ms", "500"),
];
const LINES_SHOWN: usize = 25;

/// A test's world. When it is dropped, it [finishes](Self::finish), which checks the promises.
///
/// It can be shared between threads.
#[derive(Debug)]
pub struct Scenario {
    pub(crate) records: Mutex<Vec<Sent>>,
    /// Each topic's id.
    pub(crate) logs: Mutex<HashMap<String, u128>>,
    pub(crate) workers: Mutex<Vec<Worker>>,
    pub(crate) commands: Mutex<Commands>,
    pub(crate) healthy: Mutex<Vec<(Serial, Duration)>>,
    pub(crate) journal: Journal,
    /// Of the group and of the first topic.
    name: String,
    settings: Mutex<BTreeMap<String, String>>,
    promises: Mutex<Vec<Promise>>,
    progress: Mutex<Progress>,
    commits: Arc<Commits>,
    admin: Admin,
    runtime: Runtime,
    kafka: Kafka,
    directory: TempDir,
    finished: bool,
}

/// The journal, as far as it has been read.
#[derive(Debug, Default)]
struct Progress {
    events: Vec<Event>,
    /// By serial.
    succeeded: Vec<bool>,
    successes: usize,
}

/// Setting up.
impl Scenario {
    /// Creates a topic, and names a group, that no other scenario uses.
    pub fn new(kafka: Kafka, partitions: usize) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("scenario-{}-x", COUNT.fetch_add(1, Ordering::Relaxed));
        let directory = TempDir::with_prefix("pawl-scenario-").unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let names = [("brokers", &*kafka.bootstrap()), ("group", &name), ("topics", &name)].map(owned);
        let scenario = Self {
            records: Mutex::default(),
            logs: Mutex::default(),
            workers: Mutex::default(),
            commands: Mutex::default(),
            healthy: Mutex::default(),
            journal: Journal::open(directory.path()),
            settings: Mutex::new(SETTINGS.iter().copied().map(owned).chain(names).collect()),
            promises: Mutex::new(Promise::ALL.into()),
            progress: Mutex::default(),
            commits: Commits::watch(&kafka, &name, Journal::open(directory.path())),
            admin: runtime.block_on(Admin::connect(&Connection::new(kafka.bootstrap()))).unwrap(),
            name,
            runtime,
            kafka,
            directory,
            finished: false,
        };
        scenario.create_topic(scenario.topic(), partitions, &[]);
        scenario
    }

    /// Changes a setting of the workers that start from now on. See [`Launch::set`].
    pub fn set(&self, key: &str, value: impl ToString) -> &Self {
        self.settings.lock().insert(key.into(), value.to_string());
        self
    }

    /// Leaves one promise unchecked.
    pub fn waive(&self, promise: Promise) -> &Self {
        self.promises.lock().retain(|&other| other != promise);
        self
    }

    /// Prepares a worker. Those of one name have the same store, switches and `client.id`.
    pub fn worker(&self, name: &str) -> Launch<'_> {
        let launch = Launch { scenario: self, name: name.into(), settings: self.settings.lock().clone() };
        launch.set("kafka.client.id", name).set("dead_letters.path", self.store(name).display())
    }

    /// Sets a switch for all workers.
    pub fn switch(&self, switch: Switch, on: bool) {
        switch.set(self.directory(), on);
    }

    /// Tells the checkers that no worker owes these records a call any more.
    pub fn excuse(&self, serials: impl IntoIterator<Item = Serial>) {
        let mut records = self.records.lock();
        serials.into_iter().for_each(|serial| records[serial].excused = true);
    }

    /// Tells the checkers that an operator has moved the group back.
    pub fn note_rewind(&self) {
        self.journal.append(Event::Rewound);
    }
}

/// The cluster.
impl Scenario {
    /// The broker.
    pub fn kafka(&self) -> &Kafka {
        &self.kafka
    }

    /// The embedded broker, for its hooks.
    pub fn broker(&self) -> &Broker {
        self.kafka.broker().expect("this scenario needs the embedded broker")
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.name
    }

    /// The first topic's name. No other scenario has a topic that starts with it.
    pub fn topic(&self) -> &str {
        &self.name
    }

    /// An admin client, whose calls go to [`block_on`](Self::block_on).
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// Runs a future to its end.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Creates a topic whose records and commits enter the history.
    pub fn create_topic(&self, name: &str, partitions: usize, configs: &[(&str, &str)]) {
        let topic = NewTopic::new(name, partitions as u32);
        let topic = configs.iter().fold(topic, |topic, &(key, value)| topic.config(key, value));
        self.block_on(self.admin.create_topic(&topic)).unwrap();
        self.learn_topic(name, partitions);
    }

    /// Grows the first topic.
    pub fn add_partitions(&self, total: usize) {
        self.block_on(self.admin.add_partitions(self.topic(), total as u32)).unwrap();
        self.learn_topic(self.topic(), total);
    }

    /// Deletes the first topic and creates it again.
    pub fn recreate_topic(&self, partitions: usize, configs: &[(&str, &str)]) {
        self.block_on(self.admin.delete_topic(self.topic())).unwrap();
        wait_for("the topic to go", || {
            self.block_on(self.admin.topic(self.topic()))
                .err()
                .filter(|error| error.kind() == ErrorKind::NotFound)
        });
        self.create_topic(self.topic(), partitions, configs);
    }

    fn learn_topic(&self, name: &str, partitions: usize) {
        let topic = wait_for("the topic's leaders", || {
            let details = self.block_on(self.admin.describe_topic(name)).ok()?;
            (details.offsets.len() == partitions).then_some(details.topic)
        });
        self.logs.lock().insert(name.into(), topic.id.unwrap().as_u128());
        let mut sampled = self.commits.partitions.lock();
        sampled.retain(|partition| partition.topic() != name);
        sampled.extend(topic.partitions.iter().map(|partition| TopicPartition::new(name, partition.id)));
    }
}

/// What has happened so far.
impl Scenario {
    /// Where the journal, the logs and the stores are.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Leaves that directory to the caller to remove.
    pub(crate) fn keep_directory(&mut self) -> PathBuf {
        self.directory.disable_cleanup(true);
        self.directory().to_owned()
    }

    /// The dead-letter store of the workers of this name.
    pub fn store(&self, name: &str) -> PathBuf {
        self.home(name).join("store")
    }

    /// What that store holds, whether or not its worker runs. It must not be starting or stopping.
    pub fn dead_letters(&self, name: &str) -> Vec<DeadLetter> {
        self.read_store(&self.store(name))
    }

    /// The journal.
    pub fn events(&self) -> MappedMutexGuard<'_, [Event]> {
        MutexGuard::map(self.progress(), |progress| &mut progress.events[..])
    }

    /// The start of each call for a record.
    pub fn calls(&self, serial: Serial) -> Vec<Call> {
        let start = |event: &Event| match *event {
            Event::Start(call) if call.record == serial => Some(call),
            _ => None,
        };
        self.events().iter().filter_map(start).collect()
    }

    /// Waits until this many calls for a record have started.
    pub fn wait_for_calls(&self, serial: Serial, count: usize) -> Vec<Call> {
        self.wait_for(&format!("call {count} of record {serial}"), || {
            Some(self.calls(serial)).filter(|calls| calls.len() >= count)
        })
    }

    /// How many distinct records have succeeded.
    pub fn successes(&self) -> usize {
        self.progress().successes
    }

    pub(crate) fn have_succeeded(&self, mut serials: impl Iterator<Item = Serial>) -> bool {
        let progress = self.progress();
        serials.all(|serial| progress.succeeded.get(serial) == Some(&true))
    }

    /// How many distinct records have succeeded or been discarded. No record may do both.
    pub(crate) fn finished(&self) -> usize {
        self.successes() + self.commands.lock().discarded.len()
    }

    /// Waits until at least this many distinct records have succeeded, for as long as their number grows.
    pub fn wait_for_successes(&self, count: usize) {
        let mut seen = self.successes();
        while seen < count {
            let what = format!("more than {seen} of {count} successes");
            seen = self.wait_for(&what, || Some(self.successes()).filter(|&now| now > seen));
        }
    }

    /// The last commit for a partition of the first topic.
    pub fn committed(&self, partition: usize) -> Option<Commit> {
        self.commits.last(&TopicPartition::new(self.topic(), partition as i32))
    }

    /// Waits until the last commit for a partition of the first topic meets a condition.
    pub fn wait_for_commit(&self, partition: usize, condition: impl Fn(&Commit) -> bool) -> Commit {
        self.wait_for("a commit", || self.committed(partition).filter(&condition))
    }

    /// Waits until every partition is committed past its last record, for as long as records succeed.
    pub fn wait_for_the_end(&self) {
        let ends: Vec<_> = last_owed(&self.records.lock()).into_values().cloned().collect();
        for Sent { partition, offset, log, .. } in ends {
            let is_there =
                || self.commits.last(&partition).is_some_and(|it| it.is_for(log) && it.offset > offset);
            while !is_there() {
                let (what, seen) = (format!("a commit past {partition}:{offset}"), self.successes());
                self.wait_for(&what, || (is_there() || self.successes() > seen).then_some(()));
            }
        }
    }

    /// As [`wait_for`], but gives up at once if a worker fails unexpectedly.
    pub fn wait_for<T>(&self, what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
        wait_for(what, || {
            let answer = answer();
            let failed = answer.is_none() && self.workers.lock().iter().any(Worker::has_dropped_out);
            assert!(!failed, "waited for {what}, but a worker has failed");
            answer
        })
    }

    pub(crate) fn home(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        let mut progress = self.progress.lock();
        for event in self.journal.read_from(progress.events.len()) {
            if let Event::End(Call { record, .. }, Outcome::Succeeded) = event {
                let len = progress.succeeded.len().max(record + 1);
                progress.succeeded.resize(len, false);
                progress.successes += usize::from(!std::mem::replace(&mut progress.succeeded[record], true));
            }
            progress.events.push(event);
        }
        progress
    }
}

/// The end.
impl Scenario {
    /// Waits for the commit to reach the end (unless [`Promise::Live`] is waived), stops the workers, and
    /// checks the promises.
    pub fn finish(mut self) -> History {
        self.check()
    }

    /// As [`finish`](Self::finish), but leaves the checking to the caller.
    pub fn into_history(self) -> History {
        let is_live = self.promises.lock().contains(&Promise::Live);
        if is_live {
            self.wait_for_the_end();
        }
        self.promises.lock().clear();
        self.finish()
    }

    fn check(&mut self) -> History {
        // If the check panics, the drop must not check again.
        self.finished = true;
        let promises = self.promises.lock().clone();
        if promises.contains(&Promise::Live) {
            self.wait_for_the_end();
        }
        let history = self.history();
        let report = |promise: &Promise| {
            let objections = promise.objections(&history);
            let shown = objections[..objections.len().min(5)].join("\n  ");
            (!objections.is_empty())
                .then(|| format!("{promise:?} is broken {} times:\n  {shown}\n", objections.len()))
        };
        let report: String = promises.iter().filter_map(report).collect();
        assert!(report.is_empty(), "{report}");
        history
    }

    fn history(&self) -> History {
        let workers = self.workers.lock().clone();
        thread::scope(|scope| workers.iter().for_each(|worker| drop(scope.spawn(|| worker.stop()))));
        let stores: BTreeSet<_> = workers.iter().map(|worker| &worker.config().dead_letters.path).collect();
        let letters = stores.into_iter().flat_map(|store| self.read_store(store));
        let parked = letters.map(|letter| serial_at(letter.timestamp));
        let (parked, events) = (parked.collect(), self.events().to_vec());
        History {
            records: self.records.lock().clone(),
            events,
            commits: self.commits.all.lock().clone(),
            runs: workers.iter().map(Worker::summary).collect(),
            parked,
            commands: self.commands.lock().clone(),
            healthy: self.healthy.lock().clone(),
        }
    }

    fn read_store(&self, store: &Path) -> Vec<DeadLetter> {
        self.block_on(async {
            let client = match Client::open(store).await {
                // Its worker ended before it had made one.
                Err(error) if error.kind() == ErrorKind::NotFound => return Vec::new(),
                opened => opened.unwrap(),
            };
            let (mut query, mut letters) = (Query::new(Filter::all()), Vec::new());
            loop {
                let page = client.export(&mut query).await.unwrap();
                letters.extend(page.items);
                if page.next.is_none() {
                    client.close().await;
                    return letters;
                }
            }
        })
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        let workers = self.workers.lock().clone();
        let _explanation = ExplainPanic(workers);
        if !self.finished && !thread::panicking() {
            self.check();
        }
    }
}

/// Shows what the last workers were doing if the test fails, and ends them all.
struct ExplainPanic(Vec<Worker>);

impl Drop for ExplainPanic {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for worker in self.0.iter().rev().take(4).rev() {
            let log = worker.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            let status = serde_json::to_string(&worker.status()).unwrap();
            eprintln!("--- run {}: {status:.2000}\n{tail}", worker.run());
        }
        self.0.iter().for_each(|worker| worker.abandon());
    }
}

fn owned((key, value): (&str, &str)) -> (String, String) {
    (key.into(), value.into())
}

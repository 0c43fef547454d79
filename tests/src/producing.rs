//! Records go into a scenario's topics, and into its history.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use pawl::TopicPartition;
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Message;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use crate::history::timestamp_of;
use crate::{Act, Scenario, Sent, Serial};
use pawl_waiting::PATIENCE;

/// A record to produce.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    partition: i32,
    key: Option<Vec<u8>>,
    value: Vec<u8>,
}

impl Input {
    /// A record for partition 0, with no key.
    pub fn new(act: Act) -> Self {
        Self { partition: 0, key: None, value: act.value() }
    }

    /// Sets the partition.
    pub fn partition(self, partition: usize) -> Self {
        Self { partition: partition as i32, ..self }
    }

    /// Sets the key.
    pub fn key(self, key: impl ToString) -> Self {
        Self { key: Some(key.to_string().into_bytes()), ..self }
    }

    /// Appends bytes to the value, which the handler ignores.
    pub fn padding(mut self, bytes: &[u8]) -> Self {
        self.value.push(b' ');
        self.value.extend(bytes);
        self
    }
}

impl Scenario {
    /// Produces to the scenario's first topic, and returns once Kafka has acknowledged everything.
    pub fn produce(&self, inputs: impl IntoIterator<Item = Input>) -> Range<Serial> {
        self.produce_to(self.topic(), inputs)
    }

    /// As [`produce`](Self::produce), for records that the promise [`Fair`](crate::Promise::Fair) covers: nothing is amiss
    /// but other tenants.
    pub(crate) fn produce_for_healthy_tenants(
        &self,
        inputs: impl IntoIterator<Item = Input>,
    ) -> Range<Serial> {
        let serials = self.produce(inputs);
        self.healthy.lock().extend(serials.clone().map(|serial| (serial, crate::journal::now())));
        serials
    }

    /// Produces to a topic from [`create_topic`](Self::create_topic).
    pub fn produce_to(&self, topic: &str, inputs: impl IntoIterator<Item = Input>) -> Range<Serial> {
        self.send(&self.producer(&[]), topic, inputs)
    }

    /// Produces batches of exactly this many records, which must fill them. Otherwise their size depends on the machine's speed.
    pub fn produce_in_batches(&self, size: usize, inputs: impl IntoIterator<Item = Input>) -> Range<Serial> {
        let producer = self.producer(&[("batch.num.messages", &size.to_string()), ("linger.ms", "60000")]);
        self.send(&producer, self.topic(), inputs)
    }

    /// Produces in a transaction, and commits or aborts that.
    pub fn transact(&self, commit: bool, inputs: impl IntoIterator<Item = Input>) -> Range<Serial> {
        let producer = self.producer(&[("transactional.id", self.group())]);
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
        let serials = self.send(&producer, self.topic(), inputs);
        if commit {
            producer.commit_transaction(PATIENCE).unwrap();
        } else {
            producer.abort_transaction(PATIENCE).unwrap();
            self.excuse(serials.clone());
        }
        serials
    }

    /// Enters a record that the test will write by itself at `offset` of partition 0. Returns the timestamp
    /// that it must have.
    pub fn announce(&self, offset: i64, key: Option<&[u8]>) -> i64 {
        let input = Input { key: key.map(Vec::from), ..Input::new(Act::Pass) };
        let serial = self.enter(self.topic(), &[input]).start;
        self.records.lock()[serial].offset = offset;
        timestamp_of(serial)
    }

    /// Each call has its own, which knows nothing of topics that have since been re-created.
    fn producer(&self, settings: &[(&str, &str)]) -> BaseProducer<Offsets> {
        let mut client = self.kafka().client();
        let usual = [("enable.idempotence", "true"), ("compression.type", "lz4"), ("retry.backoff.ms", "20")];
        for (property, value) in usual.iter().chain(settings) {
            client.set(*property, *value);
        }
        let producer: BaseProducer<_> = client.create_with_context(Offsets::default()).unwrap();
        // Without a known broker, librdkafka asks for its producer id only half a second later. A broker that is
        // restarting fails this, and the sends then wait for it.
        _ = producer.client().fetch_metadata(Some(self.topic()), PATIENCE);
        producer
    }

    fn send(
        &self,
        producer: &BaseProducer<Offsets>,
        topic: &str,
        inputs: impl IntoIterator<Item = Input>,
    ) -> Range<Serial> {
        let inputs = Vec::from_iter(inputs);
        let serials = self.enter(topic, &inputs);
        for (serial, input) in serials.clone().zip(&inputs) {
            let mut record = BaseRecord::with_opaque_to(topic, serial).partition(input.partition);
            (record.key, record.payload) = (input.key.as_ref(), Some(&input.value));
            record = record.timestamp(timestamp_of(serial));
            while let Err((error, returned)) = producer.send(record) {
                assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
                producer.poll(Duration::from_millis(10));
                record = returned;
            }
        }
        // Each record is acknowledged or fails within librdkafka's own time-out.
        while producer.context().0.lock().len() < inputs.len() {
            producer.poll(Duration::from_millis(2));
        }
        let mut records = self.records.lock();
        for (serial, offset) in producer.context().0.lock().drain(..) {
            records[serial].offset = offset.unwrap();
        }
        serials
    }

    fn enter(&self, topic: &str, inputs: &[Input]) -> Range<Serial> {
        let log = self.logs.lock()[topic];
        let mut records = self.records.lock();
        let (first, since) = (records.len(), self.journal.len());
        records.extend(inputs.iter().map(|input| Sent {
            partition: TopicPartition::new(topic, input.partition),
            offset: -1,
            log,
            key: input.key.clone(),
            size: input.value.len(),
            since,
            excused: false,
        }));
        first..records.len()
    }
}

#[derive(Default)]
struct Offsets(Mutex<Vec<(Serial, Result<i64, KafkaError>)>>);

impl ClientContext for Offsets {}

impl ProducerContext for Offsets {
    type DeliveryOpaque = Serial;

    fn delivery(&self, result: &DeliveryResult<'_>, serial: Serial) {
        self.0
            .lock()
            .push((serial, result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone())));
    }
}

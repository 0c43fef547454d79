//! Changes the size of a running consumer's fetches.
//!
//! librdkafka has no call for that, and documents a running client's settings as read-only. But it reads these three
//! anew for each fetch, and does nothing else with them. A test shows that this holds for the version in use. A
//! version that read them once would keep to the sizes that the consumer started with, and only be slower.
#![allow(unsafe_code)]

use std::ffi::CString;

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer as _;

use super::Consumer;
use crate::engine::FetchSizes;

impl Consumer {
    pub(crate) fn size_fetches(&mut self, sizes: FetchSizes) {
        for (name, value) in [
            (c"fetch.max.bytes", sizes.wire_bytes),
            (c"queued.min.messages", sizes.queued_records),
            (c"fetch.wait.max.ms", sizes.wait.as_millis() as usize),
        ] {
            let value = CString::new(value.to_string()).expect("a number has no NUL");
            let mut error = [0; 128];
            // SAFETY: the settings live in the client, in writable memory, and only this thread changes them. Setting
            // a number frees nothing: it is one store to an aligned `int`. A broker's thread that reads it meanwhile
            // gets the old value or the new one, and either makes a valid request.
            unsafe {
                let settings = sys::rd_kafka_conf(self.client.client().native_ptr()).cast_mut();
                sys::rd_kafka_conf_set(
                    settings,
                    name.as_ptr(),
                    value.as_ptr(),
                    error.as_mut_ptr(),
                    error.len(),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use pawl_broker::{Api, Broker, Fault};
    use pawl_waiting::until;

    use super::*;
    use crate::engine::{ConsumerFacts, PartitionId};
    use crate::runtime::DriverWaker;
    use crate::{Config, Message, Producer, TopicPartition};

    const ID: PartitionId = PartitionId(0);

    #[tokio::test]
    async fn each_size_takes_effect_on_a_running_consumer() {
        let broker = Broker::start(pawl_broker::Config::default()).unwrap();
        broker.create_topic("orders", 1).unwrap();
        let config = Config::builder().brokers(broker.bootstrap()).group("billing").topics(["orders"]);
        let config = config.build().unwrap();
        let producer = Producer::new(&config.connection()).unwrap();
        for _ in 0..20 {
            producer.send(Message::to("orders").value([0; 1000])).await.unwrap();
        }
        let mut consumer = Consumer::open(&config, 1 << 20, &DriverWaker::default()).unwrap();
        let fetches = broker.inject(Fault::delay(Api::Fetch, Duration::ZERO));

        // One batch to a fetch, until three things are queued. The first is a mark of librdkafka's own.
        consumer.size_fetches(FetchSizes { wire_bytes: 1, queued_records: 3, wait: Duration::ZERO });
        consumer.assign(&[(ID, TopicPartition::new("orders", 0), None)]).unwrap();
        let consumer = parking_lot::Mutex::new(consumer);
        let queued = || consumer.lock().backlog(ID).queued;
        until(async || queued() >= 3).await;
        assert_eq!((queued(), fetches.hits(), consumer.lock().backlog(ID).lag), (3, 2, 20));

        // At the default wait, so many fetches would take minutes.
        consumer.lock().size_fetches(FetchSizes {
            wire_bytes: 1 << 20,
            queued_records: 100,
            wait: Duration::ZERO,
        });
        until(async || queued() >= 20 && fetches.hits() > 300).await;
    }
}

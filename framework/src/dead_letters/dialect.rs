//! The headers by which a record in a dead-letter topic says where it came from: Spring's, and Kafka Connect's.

use crate::config::PublishHeaders;
use crate::model::{Header, Position, check_topic_name};
use crate::{Error, Exhausted, Message, Record};

/// Spring's recoverer, and its `@RetryableTopic`.
const SPRING_PREFIXES: [&str; 2] = ["kafka_dlt-", "kafka_"];
const CONNECT_PREFIX: &str = "__connect.errors.";
/// Connect keeps the original's time as the record's own. Retention would then delete an old record at once, so Pawl
/// puts it here.
const ORIGINAL_TIME: &str = "pawl-original-timestamp";
/// The starts of the names that a record gains on its way to such a topic.
const ADDED: [&str; 6] =
    ["kafka_dlt-", "kafka_original-", "kafka_exception-", "retry_topic-", CONNECT_PREFIX, ORIGINAL_TIME];
/// What stands where Java names an exception's class.
const FAILURE_TYPE: &str = "pawl::Failure";

/// The record's key, value and headers, and after those the dialect's.
pub(crate) fn write(
    topic: &str,
    dialect: PublishHeaders,
    group: &str,
    record: &Record,
    failure: &Exhausted,
) -> Message {
    let Position { partition, offset, timestamp, .. } = record.position();
    let (message, error) = (Message::copy_of(record, topic), &failure.error);
    match dialect {
        PublishHeaders::Spring => message
            .header("kafka_dlt-original-topic", record.topic())
            .header("kafka_dlt-original-partition", partition.to_be_bytes())
            .header("kafka_dlt-original-offset", offset.to_be_bytes())
            .header("kafka_dlt-original-timestamp", timestamp.to_be_bytes())
            .header("kafka_dlt-original-timestamp-type", "CreateTime")
            .header("kafka_dlt-original-consumer-group", group)
            .header("kafka_dlt-exception-fqcn", FAILURE_TYPE)
            .header("kafka_dlt-exception-message", error)
            .header("kafka_dlt-exception-stacktrace", error),
        PublishHeaders::Connect => message
            .header("__connect.errors.topic", record.topic())
            .header("__connect.errors.partition", partition.to_string())
            .header("__connect.errors.offset", offset.to_string())
            .header("__connect.errors.connector.name", group)
            .header("__connect.errors.stage", "TASK_PUT")
            .header("__connect.errors.exception.class.name", FAILURE_TYPE)
            .header("__connect.errors.exception.message", error)
            .header("__connect.errors.exception.stacktrace", error)
            .header(ORIGINAL_TIME, timestamp.to_string()),
    }
}

/// What a record of a dead-letter topic stands for.
pub(super) struct Failed {
    pub(super) original: Record,
    pub(super) error: String,
}

struct Origin<'a> {
    topic: &'a [u8],
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    /// The exception's class and its message.
    error: [Option<&'a [u8]>; 2],
}

pub(super) fn read(record: &Record) -> Result<Failed, Error> {
    let origin = SPRING_PREFIXES.iter().find_map(|prefix| spring(record, prefix)).or_else(|| connect(record));
    let origin = origin.filter(|origin| origin.partition >= 0 && origin.offset >= 0).ok_or_else(|| {
        Error::config(
            "its headers do not say where it came from, in Spring's way or in Connect's; Connect writes them only with \
             errors.deadletterqueue.context.headers.enable=true",
        )
    })?;
    let topic = String::from_utf8_lossy(origin.topic);
    check_topic_name(&topic)?;

    let timestamp = origin.timestamp.unwrap_or(record.position().timestamp);
    let position =
        Position { partition: origin.partition, offset: origin.offset, leader_epoch: -1, timestamp };
    let is_own = |header: &Header| !ADDED.iter().any(|added| header.name().starts_with(added.as_bytes()));
    let headers = record.headers().filter(is_own);
    let said = origin.error.into_iter().flatten().filter(|&part| part != FAILURE_TYPE.as_bytes());
    let error = Vec::from_iter(said.map(String::from_utf8_lossy)).join(": ");
    Ok(Failed {
        original: Record::assemble(&mut Vec::new(), &topic, position, record.key(), record.value(), headers),
        error: if error.is_empty() { format!("imported from {}", record.topic()) } else { error },
    })
}

fn spring<'a>(record: &'a Record, prefix: &str) -> Option<Origin<'a>> {
    let origin = |name| first_header(record, &format!("{prefix}original-{name}"));
    let exception = |name| record.header(&format!("{prefix}exception-{name}"));
    Some(Origin {
        topic: origin("topic")?,
        partition: i32::from_be_bytes(origin("partition")?.try_into().ok()?),
        offset: i64::from_be_bytes(origin("offset")?.try_into().ok()?),
        timestamp: origin("timestamp").and_then(|bytes| bytes.try_into().ok()).map(i64::from_be_bytes),
        // The outer exception is nearly always Spring's own wrapper.
        error: [exception("cause-fqcn").or_else(|| exception("fqcn")), exception("message")],
    })
}

fn connect(record: &Record) -> Option<Origin<'_>> {
    let origin = |name| first_header(record, &format!("{CONNECT_PREFIX}{name}"));
    let exception = |name| record.header(&format!("{CONNECT_PREFIX}exception.{name}"));
    let number = |bytes| str::from_utf8(bytes).ok()?.parse::<i64>().ok();
    Some(Origin {
        topic: origin("topic")?,
        partition: number(origin("partition")?)?.try_into().ok()?,
        offset: number(origin("offset")?)?,
        timestamp: first_header(record, ORIGINAL_TIME).and_then(number),
        error: [exception("class.name"), exception("message")],
    })
}

/// Each further failure adds headers of the same names, and the first are those of the original.
fn first_header<'a>(record: &'a Record, name: &str) -> Option<&'a [u8]> {
    record.headers().find(|header| header.name() == name.as_bytes())?.value()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RecordBuilder;

    fn failed_at(record: RecordBuilder, prefix: &str, offset: i64) -> RecordBuilder {
        record
            .header(format!("{prefix}original-topic"), "orders")
            .header(format!("{prefix}original-partition"), 2_i32.to_be_bytes())
            .header(format!("{prefix}original-offset"), offset.to_be_bytes())
            .header(format!("{prefix}exception-message"), format!("at {offset}"))
    }

    #[test]
    fn of_a_record_that_failed_twice_the_first_origin_and_the_last_error_count() {
        for prefix in SPRING_PREFIXES {
            let record =
                Record::builder("dlt").header("kafka_correlationId", "1").header("retry_topic-attempts", "2");
            let Failed { original, error } =
                read(&failed_at(failed_at(record, prefix, 7), prefix, 9).build()).unwrap();
            assert_eq!(
                (original.topic(), original.partition(), original.offset(), &*error),
                ("orders", 2, 7, "at 9")
            );
            assert_eq!(
                Vec::from_iter(original.headers().map(|header| header.name())),
                [b"kafka_correlationId"]
            );
        }
    }

    #[test]
    fn an_origin_that_cannot_be_is_refused() {
        let connect = |topic: &str, partition, offset| {
            let headers = [("topic", topic), ("partition", partition), ("offset", offset)];
            let add = |record: RecordBuilder, (name, value)| {
                record.header(format!("{CONNECT_PREFIX}{name}"), value)
            };
            read(&headers.into_iter().fold(Record::builder("dlt"), add).build()).is_ok()
        };
        assert!(connect("orders", "0", "0"));
        assert!(
            !connect("a\0b", "0", "0") && !connect("orders", "-1", "0") && !connect("orders", "0", "1e3")
        );
        assert!(read(&failed_at(Record::builder("dlt"), "kafka_", -1).build()).is_err());
    }
}

//! Creates the copy topic if need be, and checks that it will keep what it is given.

use std::time::{Duration, Instant};

use prost::Message as _;

use super::format::{FORMAT_VERSION, LAYOUT_KEY, Layout};
use super::review::{Needs, Traits};
use super::{CopyClient, Sink};
use crate::admin::{Admin, NewTopic, Topic};
use crate::kafka::{Scanned, Scanner};
use crate::runtime::blocking;
use crate::{Config, Error, ErrorKind, Message, Producer};

/// A new copy topic gets a partition for each source partition, up to this many.
const MAX_PARTITIONS: usize = 32;
/// What an entry may add to its record: its state, its errors and its key.
const ENTRY_OVERHEAD: u64 = 16 << 10;
/// A source limits its records once they are compressed, and a corrected entry has two values. So a new copy
/// topic gets more than it is required to have.
const HEADROOM: u64 = 8;
const SEGMENT_AGE: Duration = Duration::from_secs(60);
const LAYOUT_TIMEOUT: Duration = Duration::from_secs(30);

impl CopyClient {
    pub(crate) async fn connect(
        config: &Config,
        name: &str,
        admin: &Admin,
        sources: &[Topic],
    ) -> Result<Self, Error> {
        let needs = Needs::of(admin, sources).await?;
        let largest = needs.largest_record;
        let topic = find_or_create(admin, name, sources, largest.max(1 << 20)).await?;
        let traits = Traits::of(admin, &topic).await?;
        if let Some(why) = traits.unusable(&needs).first() {
            return Err(Error::config(format!("dead_letters.topic {name} {why}")));
        }

        let connection = config.connection();
        let max_message_bytes = traits.max_message_bytes;
        let limit = (HEADROOM * max_message_bytes).clamp(1 << 20, 1_000_000_000).to_string();
        let defaults = [
            ("message.max.bytes", &*limit),
            ("compression.type", codec(max_message_bytes, largest.max(1 << 20))),
            ("linger.ms", "1"),
            ("allow.auto.create.topics", "false"),
        ];
        let producer = Producer::with_defaults(&connection, &defaults)?;

        let (scanner, layout) = read_layout(Scanner::open(&connection, &config.group, name)?).await?;
        let layout = match layout {
            Some(layout) => check_layout(name, layout, config, &topic)?,
            None => {
                let layout = Layout {
                    format: FORMAT_VERSION,
                    group: config.group.clone(),
                    partitions: topic.partitions.len() as u32,
                };
                let message = Message::to(name).partition(0).key(LAYOUT_KEY).value(layout.encode_to_vec());
                producer.send(message).await.map_err(|error| Error::new(error.kind(), error.to_string()))?;
                layout
            }
        };
        let identity = format!("{}/{name}/{:x}", admin.cluster_id(), topic.id.map_or(0, |id| id.as_u128()));
        let sink = Sink { topic: name.into(), layout, producer };
        Ok(Self { sink, scanner, identity, max_message_bytes, runtime: tokio::runtime::Handle::current() })
    }
}

async fn find_or_create(admin: &Admin, name: &str, sources: &[Topic], largest: u64) -> Result<Topic, Error> {
    match admin.topic(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        found => return found,
    }
    let partitions =
        sources.iter().map(|topic| topic.partitions.len()).sum::<usize>().clamp(1, MAX_PARTITIONS);
    let create = async |topic: NewTopic| match admin.create_topic(&topic).await {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created,
    };
    let bytes = |bytes: u64| bytes.min(i32::MAX as u64).to_string();
    let (needed, roomy) = (largest + ENTRY_OVERHEAD, HEADROOM * largest);
    let plain = NewTopic::new(name, partitions as u32).config("cleanup.policy", "compact");
    let tuned = (plain.clone().config("max.message.bytes", bytes(roomy)))
        // A restore reads all that is not compacted yet, and the active segment never is.
        .config("segment.bytes", bytes((64 << 20).max(2 * roomy)))
        .config("segment.ms", SEGMENT_AGE.as_millis().to_string());
    // A managed cluster may have a policy against the tuning.
    if create(tuned).await.is_err() {
        create(plain.config("max.message.bytes", bytes(needed))).await.map_err(|error| {
            let mend =
                format!("create it with cleanup.policy=compact and max.message.bytes={needed} or more");
            Error::new(error.kind(), format!("dead_letters.topic is missing, and Pawl {error}; or {mend}"))
        })?;
    }
    // Another worker may have created it a moment ago, and not every broker knows yet.
    let deadline = Instant::now() + LAYOUT_TIMEOUT;
    loop {
        match admin.topic(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound && Instant::now() < deadline => {}
            found => return found,
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// librdkafka allocates 3.5 MiB for each batch of zstd, after which glibc returns little to the system. So only
/// a topic without headroom, where a record must shrink as far as it did in its source, gets a strong codec.
fn codec(max_message_bytes: u64, largest: u64) -> &'static str {
    if max_message_bytes >= HEADROOM * largest {
        "lz4"
    } else if cfg!(feature = "zstd") {
        "zstd"
    } else {
        "gzip"
    }
}

fn check_layout(name: &str, layout: Layout, config: &Config, topic: &Topic) -> Result<Layout, Error> {
    let why = if layout.format > FORMAT_VERSION {
        format!(
            "has format {}, and this version of Pawl knows format {FORMAT_VERSION}; use a newer Pawl",
            layout.format
        )
    } else if layout.group != config.group && !config.dead_letters.adopt {
        format!("belongs to the group {}; name another topic, or set dead_letters.adopt = true", layout.group)
    } else if layout.partitions as usize > topic.partitions.len() {
        format!("was written with {} partitions and now has fewer; add partitions to it", layout.partitions)
    } else {
        return Ok(layout);
    };
    Err(Error::config(format!("dead_letters.topic {name} {why}")))
}

/// The layout is the first record ever written, so this reads little.
async fn read_layout(mut scanner: Scanner) -> Result<(Scanner, Option<Layout>), Error> {
    blocking("pawl-layout", move || {
        let foreign = format!(
            "dead_letters.topic {} holds records that Pawl did not write; name another topic",
            scanner.topic()
        );
        let (deadline, mut is_empty) = (Instant::now() + LAYOUT_TIMEOUT, true);
        scanner.start(0, 0)?;
        let layout = loop {
            match scanner.poll(Duration::from_millis(50))? {
                Some(Scanned::Record { key, value: Some(value), .. }) if key == LAYOUT_KEY => {
                    break Some(Layout::decode(&*value).map_err(|_| Error::config(foreign))?);
                }
                Some(Scanned::Record { .. }) => is_empty = false,
                Some(Scanned::End { .. }) if is_empty => break None,
                Some(Scanned::End { .. }) => return Err(Error::config(foreign)),
                None if Instant::now() < deadline => {}
                None => return Err(scanner.explain_silence()),
            }
        };
        scanner.stop(0)?;
        Ok((scanner, layout))
    })
    .await
}

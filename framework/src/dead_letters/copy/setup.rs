//! Creates the copy topic if need be, and checks that it will keep what it is given.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use prost::Message as _;

use super::create::create;
use super::format::{CopyRecord, FORMAT_VERSION, LAYOUT_KEY, Layout};
use super::review::{Needs, Traits};
use super::sink::{Sink, Unsent};
use super::{Compaction, CopyRules, CopyTopic, OpenCopy};
use crate::admin::Topic;
use crate::kafka::{Scanned, Scanner};
use crate::runtime::blocking;
use crate::{Config, Error, ErrorKind, TopicPartition};

/// How long each step here may go without progress.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What to do about a copy whose settings make it lose or refuse entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unfit {
    Refuse,
    /// For a running worker, whose disk may hold the only entries. They are safer in a poor copy than in none.
    Accept,
}

impl CopyTopic {
    pub(super) async fn connect(&self, unfit: Unfit) -> Result<OpenCopy, Error> {
        let sources = self.sources().await?;
        // Just after a topic is created or deleted, brokers disagree about it, and any step may find it missing.
        let deadline = Instant::now() + PATIENCE;
        let (sink, scanner, compaction) = loop {
            match self.open_clients(&sources, unfit).await {
                Err(error) if error.kind() == ErrorKind::NotFound && Instant::now() < deadline => {}
                opened => break opened?,
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        let id = self.identify().await?;
        let rules =
            CopyRules { id, lease: self.lease, max_message_bytes: sink.max_message_bytes, compaction };
        Ok(OpenCopy { topic: self.clone(), rules, sink, scanner })
    }

    /// Refuses an existing copy as a worker would, and writes nothing. Otherwise gives its weaknesses.
    pub(crate) async fn inspect(&self) -> Result<Vec<String>, Error> {
        let Self { name, config, admin, .. } = self;
        let topic = admin.topic(name).await?;
        check_usable(
            name,
            &Traits::of(admin, &topic).await?,
            &Needs::of(admin, &self.sources().await?).await?,
        )?;
        let scanner = Scanner::open(&config.connection(), &config.group, name)?;
        if let (_, Found::Layout(layout)) = read_layout(scanner, topic.partitions.len() as u32).await? {
            check_layout(layout, config, &topic)?;
        }
        self.weaknesses().await
    }

    async fn open_clients(
        &self,
        sources: &[Topic],
        unfit: Unfit,
    ) -> Result<(Sink, Scanner, Compaction), Error> {
        let Self { name, config, admin, .. } = self;
        let needs = Needs::of(admin, sources).await?;
        let topic = match admin.topic(name).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(admin, name, sources, &needs).await?;
                admin.topic(name).await?
            }
            found => found?,
        };
        let traits = Traits::of(admin, &topic).await?;
        if unfit == Unfit::Refuse {
            check_usable(name, &traits, &needs)?;
        }

        let connection = config.connection();
        let partitions = topic.partitions.len() as u32;
        let open_sink = |layout| Sink::open(&connection, name, layout, traits.max_message_bytes);
        let (scanner, found) =
            read_layout(Scanner::open(&connection, &config.group, name)?, partitions).await?;
        let homes = match found {
            Found::Layout(layout) => {
                return Ok((open_sink(check_layout(layout, config, &topic)?)?, scanner, traits.compaction));
            }
            Found::Homes(homes) => homes,
        };
        let mut sink = open_sink(layout_of(&homes, &config.group, partitions).ok_or_else(|| foreign(name))?)?;
        write_layout(&sink).await?;
        // Another worker may have written a different one just before. Readers take the first, and
        // compaction keeps the last, so that one is written again.
        let (scanner, first) = read_layout(scanner, partitions).await?;
        if let Found::Layout(first) = first
            && first != sink.layout
        {
            sink.layout = first.clone();
            write_layout(&sink).await?;
            check_layout(first, config, &topic)?;
        }
        Ok((sink, scanner, traits.compaction))
    }
}

fn check_usable(name: &str, traits: &Traits, needs: &Needs) -> Result<(), Error> {
    traits
        .unusable(needs)
        .first()
        .map_or(Ok(()), |why| Err(Error::config(format!("dead_letters.topic {name} {why}"))))
}

fn check_layout(layout: Layout, config: &Config, topic: &Topic) -> Result<Layout, Error> {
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
    Err(Error::config(format!("dead_letters.topic {} {why}", topic.name)))
}

enum Found {
    Layout(Layout),
    /// The copy is new, or its first records were deleted.
    Homes(Homes),
}

/// Each source partition that has records in the copy, with the partition that holds them.
type Homes = BTreeSet<(TopicPartition, i32)>;

async fn read_layout(mut scanner: Scanner, partitions: u32) -> Result<(Scanner, Found), Error> {
    blocking("pawl-layout", move || {
        let found = look_for_layout(&mut scanner, partitions)?;
        Ok((scanner, found))
    })
    .await
}

/// The layout is the first record ever written, so this usually reads little.
fn look_for_layout(scanner: &mut Scanner, partitions: u32) -> Result<Found, Error> {
    let (mut homes, mut has_strangers, mut unread) = (Homes::new(), false, partitions);
    scanner.start(0, 0)?;
    while unread > 0 {
        match next_scanned(scanner)? {
            Scanned::Record { partition: 0, key, value: Some(value), .. } if key == LAYOUT_KEY => {
                scanner.stop(0)?;
                return Layout::decode(&*value).map(Found::Layout).map_err(|_| foreign(scanner.topic()));
            }
            Scanned::Record { partition, key, value, .. } => {
                match CopyRecord::decode(&key, value.as_deref()) {
                    Ok(Some(record)) => _ = homes.insert((record.source().clone(), partition)),
                    // Beside a layout, which may still come, this could be the record of a later version.
                    _ => has_strangers = true,
                }
            }
            Scanned::End { .. } if has_strangers => return Err(foreign(scanner.topic())),
            Scanned::End { partition, .. } => {
                unread -= 1;
                if partition == 0 {
                    (1..partitions).try_for_each(|other| scanner.start(other as i32, 0))?;
                }
            }
        }
    }
    Ok(Found::Homes(homes))
}

/// Blocks until the scanner has news, and fails if Kafka stays silent.
pub(super) fn next_scanned(scanner: &mut Scanner) -> Result<Scanned, Error> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match scanner.poll(Duration::from_millis(50))? {
            Some(scanned) => return Ok(scanned),
            None if Instant::now() < deadline => {}
            None => return Err(scanner.explain_silence()),
        }
    }
}

/// The widest layout under which every record is where it belongs. The topic may have grown since they were
/// written, and a layout for all its partitions would then put them out of sight.
fn layout_of(homes: &Homes, group: &str, partitions: u32) -> Option<Layout> {
    let layout = |partitions| Layout { format: FORMAT_VERSION, group: group.into(), partitions };
    let fits = |layout: &Layout| homes.iter().all(|(source, home)| layout.home(source) == *home);
    (1..=partitions).rev().map(layout).find(fits)
}

async fn write_layout(sink: &Sink) -> Result<(), Error> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match sink.send_layout().await {
            Ok(()) => return Ok(()),
            Err(Unsent::ForNow(error)) if Instant::now() < deadline => {
                tracing::warn!(%error, "the topic copy cannot be written yet");
            }
            Err(Unsent::ForNow(error) | Unsent::ForGood(error)) => return Err(error),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn foreign(name: &str) -> Error {
    Error::config(format!(
        "dead_letters.topic {name} holds records that Pawl did not write; name another topic"
    ))
}

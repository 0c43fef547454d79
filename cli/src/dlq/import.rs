//! `pawl dlq import`: checks the whole input first, and then adds it in the order in which it must run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use pawl::admin::{Admin, Reading};
use pawl::ops::{DeadLetter, MAX_PAGE, Outcome};
use pawl::{Status, TopicPartition};
use serde_json::json;

use super::Manner;
use super::change::{check_known, progress};
use super::spool::Spool;
use crate::cluster::Cluster;
use crate::exit::usage;
use crate::output::{self, count};
use crate::produce::Lines;
use crate::target::{Fleet, Member, Need, Target, owner};

/// A batch ends with the record that takes it past this size.
const BATCH_BYTES: usize = 2 << 20;
/// Whose failure a record of a dead-letter topic is, by Spring's word or Connect's.
const GROUP_HEADERS: [&str; 2] = ["kafka_dlt-original-consumer-group", "__connect.errors.connector.name"];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file that `pawl dlq export` wrote [default: standard input]
    file: Option<PathBuf>,
    /// Read this dead-letter topic instead
    #[arg(long, value_name = "TOPIC", conflicts_with = "file")]
    from_topic: Option<String>,
    /// Of a topic that several consumer groups share, take only what this one failed
    #[arg(long, value_name = "NAME", requires = "from_topic")]
    group: Option<String>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    target: Target,
}

/// The checked input, on disk, and for each partition where its dead letters lie.
struct Input {
    spool: Spool<DeadLetter>,
    places: BTreeMap<TopicPartition, Vec<Place>>,
    /// How many records of a topic are no dead letters, and what is wrong with the first.
    left_out: Option<(u64, String)>,
}

impl Input {
    fn new() -> Result<Self> {
        Ok(Self { spool: Spool::new()?, places: BTreeMap::new(), left_out: None })
    }

    fn push(&mut self, letter: &DeadLetter) -> Result<()> {
        let position = self.spool.push(letter)?;
        let place =
            Place { order: letter.run_order(), position, bytes: (self.spool.len() - position) as usize };
        self.places.entry(letter.entry.id.source().clone()).or_default().push(place);
        Ok(())
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    order: (u32, i32, i64),
    position: u64,
    bytes: usize,
}

#[derive(Default)]
struct Counts {
    imported: u64,
    present: u64,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let input = match (&args.from_topic, args.file.as_deref().filter(|&path| path != Path::new("-"))) {
        (Some(topic), _) => read_topic(&args.cluster.admin().await?, topic, args.group.as_deref()).await,
        (None, Some(path)) => {
            let file = File::open(path)
                .map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
            check(BufReader::new(file))
        }
        (None, None) => check(io::stdin().lock()),
    };
    let mut input = input.map_err(|error| anyhow!("{error:#} (nothing was imported)"))?;
    let left_out = input.left_out.take();
    let import = async |fleet: &Fleet| {
        let mut counts = Counts::default();
        let outcome = add_all(fleet, input, &mut counts).await;
        let (imported, present) = (count(counts.imported, "dead letter"), counts.present);
        outcome.map_err(|error| {
            anyhow!("{error:#} (imported {imported}; running this again adds only the rest)")
        })?;
        match present {
            _ if args.manner.json => {
                output::json(&json!({ "imported": counts.imported, "present": present }))
            }
            0 => output::line(format_args!("Imported {imported}.")),
            _ => output::line(format_args!("Imported {imported}, and left out {present} already there.")),
        }
    };
    args.target.run(Need::Store, import).await?;
    match left_out {
        Some((records, first)) => {
            bail!("left out {} of the topic, such as {first}", count(records, "record"))
        }
        None => Ok(()),
    }
}

fn check(input: impl BufRead) -> Result<Input> {
    let (mut lines, mut input) = (Lines::new(input), Input::new()?);
    while let Some((number, line)) = lines.next()? {
        input.push(&DeadLetter::from_json(line).map_err(|error| anyhow!("line {number}: {error}"))?)?;
    }
    Ok(input)
}

/// A stray record must not keep all the others out for ever, so it is only counted.
async fn read_topic(admin: &Admin, topic: &str, group: Option<&str>) -> Result<Input> {
    let (mut records, mut input, mut first_group) =
        (admin.read(&Reading::of(topic)).await?, Input::new()?, None);
    let (mut all, mut of_others) = (0, 0);
    while let Some(record) = records.next().await? {
        all += 1;
        let failed_in =
            GROUP_HEADERS.iter().find_map(|name| record.header(name)).map(String::from_utf8_lossy);
        match (group, failed_in) {
            (Some(wanted), failed_in) if failed_in.as_deref() != Some(wanted) => {
                of_others += 1;
                continue;
            }
            (None, Some(other)) if *first_group.get_or_insert_with(|| other.to_string()) != other => {
                let first = first_group.unwrap_or_default();
                bail!(
                    "the topic has the failures of both {first:.200} and {other:.200}; choose one, with --group NAME"
                );
            }
            _ => {}
        }
        match DeadLetter::from_topic(&record) {
            Ok(letter) => input.push(&letter)?,
            Err(error) => {
                let first = || (0, format!("{topic}:{}:{}: {error}", record.partition(), record.offset()));
                input.left_out.get_or_insert_with(first).0 += 1;
            }
        }
    }
    if let Some(wanted) = group.filter(|_| all > 0 && all == of_others) {
        bail!(
            "none of the topic's {} failed in the group {wanted}; check --group, or leave it out",
            count(all, "record")
        );
    }
    Ok(input)
}

async fn add_all(fleet: &Fleet, input: Input, counts: &mut Counts) -> Result<()> {
    let statuses: Vec<(&Member, Status)> = if fleet.is_remote() {
        fleet.ask_all(async |client| client.status().await).await?
    } else {
        Vec::new()
    };
    let bar = progress("Importing", Some(input.places.values().map(|places| places.len() as u64).sum()));
    let mut letters = input.spool.read()?;
    for (partition, mut places) in input.places {
        let owner = owner(&statuses, partition.topic(), partition.partition());
        places.sort_unstable();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (index, place) in places.iter().enumerate() {
            batch.push(letters.at(place.position)?);
            bytes += place.bytes;
            if batch.len() == MAX_PAGE / 4 || bytes >= BATCH_BYTES || index + 1 == places.len() {
                bar.inc(batch.len() as u64);
                add(fleet, owner, std::mem::take(&mut batch), counts).await?;
                bytes = 0;
            }
        }
    }
    Ok(())
}

async fn add(
    fleet: &Fleet,
    owner: Option<&Member>,
    mut batch: Vec<DeadLetter>,
    counts: &mut Counts,
) -> Result<()> {
    // Without a topic copy, a dead letter may be with any worker that has ever had its partition.
    if fleet.is_remote() {
        let ids: Vec<_> = batch.iter().map(|letter| letter.entry.id.clone()).collect();
        for (member, found) in fleet.ask_all(async |client| client.find(ids.clone()).await).await? {
            let is_there =
                |letter: &mut DeadLetter| found.entries.iter().any(|entry| entry.id == letter.entry.id);
            let there: Vec<_> = batch.extract_if(.., is_there).collect();
            // It adds none of them, but remembers those of a topic, so that they do not come back once they have left.
            if !there.is_empty() {
                add_to(member, there, counts).await?;
            }
        }
    }
    ensure!(fleet.failures() == 0, "every worker must answer, or a dead letter might be added twice");
    let member = owner.or(fleet.members().next()).expect("a fleet with no failures has a member");
    add_to(member, batch, counts).await
}

async fn add_to(member: &Member, batch: Vec<DeadLetter>, counts: &mut Counts) -> Result<()> {
    let changes = member.client.import(batch).await.map_err(|error| anyhow!("{}{error}", member.prefix()))?;
    for change in changes {
        match change.outcome {
            Outcome::Imported => counts.imported += 1,
            Outcome::Present => counts.present += 1,
            Outcome::Full => {
                bail!("{}the store is full; make room, or raise dead_letters.max_bytes", member.prefix())
            }
            Outcome::Unknown => check_known(1)?,
            _ => bail!("another worker has {}; name them all with --worker", change.id.source()),
        }
    }
    Ok(())
}

//! `pawl dlq import`: checks the whole input first, and then adds it in the order in which it must run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use pawl::ops::{DeadLetter, MAX_PAGE, Outcome};
use pawl::{Status, TopicPartition};
use serde_json::json;

use super::Manner;
use super::change::{check_known, progress};
use super::spool::Spool;
use crate::exit::usage;
use crate::output::{self, count};
use crate::produce::Lines;
use crate::target::{Fleet, Member, Need, Target, owner};

/// A batch ends with the record that takes it past this size.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A file that `pawl dlq export` wrote [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    target: Target,
}

/// The checked input, on disk, and for each partition where its dead letters lie.
struct Input {
    spool: Spool<DeadLetter>,
    places: BTreeMap<TopicPartition, Vec<Place>>,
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
    let input = match args.file.as_deref().filter(|&path| path != Path::new("-")) {
        Some(path) => {
            let file = File::open(path)
                .map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
            check(BufReader::new(file))
        }
        None => check(io::stdin().lock()),
    };
    let input = input.map_err(|error| anyhow!("{error:#} (nothing was imported)"))?;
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
    args.target.run(Need::Store, import).await
}

fn check(input: impl BufRead) -> Result<Input> {
    let (mut lines, mut input) = (Lines::new(input), Input { spool: Spool::new()?, places: BTreeMap::new() });
    while let Some((number, line)) = lines.next()? {
        let letter = DeadLetter::from_json(line).map_err(|error| anyhow!("line {number}: {error}"))?;
        let place =
            Place { order: letter.run_order(), position: input.spool.push(&letter)?, bytes: line.len() };
        input.places.entry(letter.entry.id.source().clone()).or_default().push(place);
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
        for (_, found) in fleet.ask_all(async |client| client.find(ids.clone()).await).await? {
            batch.retain(|letter| found.entries.iter().all(|entry| entry.id != letter.entry.id));
        }
        counts.present += (ids.len() - batch.len()) as u64;
    }
    ensure!(fleet.failures() == 0, "every worker must answer, or a dead letter might be added twice");
    let member = owner.or(fleet.members().next()).expect("a fleet with no failures has a member");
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

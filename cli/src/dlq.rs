//! `pawl dlq`

mod change;
mod choice;
mod correction;
mod discard;
mod draft;
mod erase;
mod import;
mod merge;
mod read;
mod replay;
mod salvage;
mod show;
mod spool;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use pawl::RecordId;
use pawl::ops::Filter;

use self::choice::Choice;
use crate::exit::usage;
use crate::target::{Fleet, Need, Target};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List dead letters, by topic, partition and offset
    List(Choosing<read::ListArgs>),
    /// Show dead letters in full
    Show(Choosing<show::Args>),
    /// Count dead letters by their kind of error, their topic or a header
    Stats(Choosing<read::StatsArgs>),
    /// Run dead letters through the handler again
    Replay(Choosing<replay::Args>),
    /// Remove dead letters for good. This does not erase their bytes from the disk
    Discard(Choosing<discard::Args>),
    /// Remove dead letters, and erase them from the store's files and the topic copy
    Erase(Choosing<discard::Args>),
    /// Write dead letters as JSON Lines
    Export(Choosing<read::ExportArgs>),
    /// Add the dead letters of an export, or of a dead-letter topic of Spring's or Connect's
    Import(import::Args),
    /// Export what a damaged store still holds, and leave it as it is
    Salvage(salvage::Args),
}

/// A command that chooses dead letters.
#[derive(Debug, clap::Args)]
#[group(skip)]
struct Choosing<T: clap::Args> {
    #[command(flatten)]
    options: T,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, Debug, clap::Args)]
struct Manner {
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
    /// Ask no question
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Command::List(it) => it.run(read::list).await,
        Command::Stats(it) => it.run(read::stats).await,
        Command::Export(it) => it.run(read::export).await,
        Command::Show(it) => it.deliberate("show")?.run(show::run).await,
        Command::Replay(it) => it.deliberate("replay")?.run(replay::run).await,
        Command::Discard(it) => it.deliberate("discard")?.run(discard::run).await,
        Command::Erase(it) => it.deliberate("erase")?.run_on_any_ids(erase::run).await,
        Command::Import(args) => import::run(args).await,
        Command::Salvage(args) => salvage::run(&args),
    }
}

impl<T: clap::Args> Choosing<T> {
    /// A variable that a script left empty must not widen a command to everything.
    fn deliberate(self, verb: &str) -> Result<Self> {
        let filter = self.choice.filter()?;
        if filter.is_empty() && !filter.all {
            return Err(usage(format!("say which dead letters to {verb}: give ids or a filter, or --all")));
        }
        Ok(self)
    }

    async fn run(self, command: impl AsyncFnOnce(&Fleet, Filter, T, Manner) -> Result<()>) -> Result<()> {
        self.run_on_any_ids(async |fleet, filter, options, manner| {
            check_exist(fleet, &filter.ids).await?;
            command(fleet, filter, options, manner).await
        })
        .await
    }

    async fn run_on_any_ids(
        self,
        command: impl AsyncFnOnce(&Fleet, Filter, T, Manner) -> Result<()>,
    ) -> Result<()> {
        let filter = self.choice.filter()?;
        self.target
            .run(Need::Store, async |fleet| command(fleet, filter, self.options, self.manner).await)
            .await
    }
}

/// A mistyped id is refused before anything is done to the others.
async fn check_exist(fleet: &Fleet, ids: &BTreeSet<RecordId>) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let answers = fleet.ask_all(async |client| client.find(ids.iter().cloned().collect()).await).await?;
    let found: BTreeSet<_> =
        answers.iter().flat_map(|(_, found)| &found.entries).map(|entry| &entry.id).collect();
    let Some(id) = ids.iter().find(|id| !found.contains(id)).filter(|_| fleet.failures() == 0) else {
        return Ok(());
    };
    if answers.iter().all(|(_, found)| found.elsewhere.contains(id)) {
        bail!("another worker answers for {id}; ask the one that has {}", id.source());
    }
    bail!("there is no dead letter {id}; it may have succeeded or been discarded")
}

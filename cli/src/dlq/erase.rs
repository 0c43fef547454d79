//! `pawl dlq erase`: a discard, and then a scrub of each worker's files.

use std::time::Duration;

use anyhow::{Result, ensure};
use pawl::ops::{Filter, Scrub, Scrubbing};

use super::change::progress;
use super::{Manner, check_exist, discard};
use crate::output;
use crate::target::{Fleet, Member};
use crate::time::short_duration;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const NO_BOUND: &str = "they are in no file of the store, but Kafka may keep them in the topic copy for any time; set \
                        max.compaction.lag.ms=3600000 on that topic, and restart the workers";

pub(super) async fn run(
    fleet: &Fleet,
    mut filter: Filter,
    args: discard::Args,
    manner: Manner,
) -> Result<()> {
    filter.deferred_too = true;
    // A store that cannot erase refuses here, before anything is removed.
    ask(fleet, true).await?;
    ensure!(fleet.failures() == 0, "an erasure needs every worker, so nothing was changed");
    // Only a note, since the bytes of an entry that was discarded are still to be erased.
    if let Err(unknown) = check_exist(fleet, &filter.ids).await {
        output::note(format_args!("Note: {unknown}."));
    }
    let is_dry_run = args.dry_run;
    discard::remove(fleet, filter, args, manner, discard::ERASE).await?;
    if is_dry_run {
        return Ok(());
    }

    // Even if nothing matched: an earlier discard, or an erasure that was cut short, has left its bytes.
    let bar = progress("Rewriting the store's files", None);
    let mut answers = ask(fleet, false).await?;
    while answers.iter().any(|(_, scrubbing)| scrubbing.running) {
        tokio::time::sleep(LOOK_INTERVAL).await;
        answers = ask(fleet, true).await?;
    }
    drop(bar);
    ensure!(
        fleet.failures() == 0,
        "some workers may still have the records in their files; run the command again"
    );
    report(answers.into_iter().map(|(_, scrubbing)| scrubbing).collect())
}

async fn ask(fleet: &Fleet, dry_run: bool) -> Result<Vec<(&Member, Scrubbing)>> {
    let mut scrub = Scrub::default();
    scrub.dry_run = dry_run;
    fleet.ask_all(async |client| client.scrub(scrub.clone()).await).await
}

fn report(stores: Vec<Scrubbing>) -> Result<()> {
    let copies =
        Vec::from_iter(stores.iter().filter(|store| store.copied).map(|store| store.copy_keeps_seconds));
    ensure!(!copies.contains(&None), NO_BOUND);
    output::note("No file of the store holds a dead letter that has left it.");
    if let Some(seconds) = copies.into_iter().flatten().max() {
        let time = short_duration(Duration::from_secs(seconds));
        output::note(format_args!(
            "Kafka is due to remove them from the topic copy within {time}, if a worker runs."
        ));
    }
    Ok(())
}

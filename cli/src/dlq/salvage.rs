//! `pawl dlq salvage`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use pawl::ops::{Salvage, Salvaged};

use super::draft::Draft;
use crate::exit::usage;
use crate::output::{self, count};

/// The lost records beyond this many are only counted.
const MAX_NAMED: u64 = 100;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The dead_letters.path of the stopped worker
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// A new file, for its owner only, that `import` reads
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let directory = Draft::directory_of(&args.output).canonicalize().ok();
    if directory
        .zip(args.store.canonicalize().ok())
        .is_some_and(|(directory, store)| directory.starts_with(store))
    {
        return Err(usage("the store is never changed; give an --output outside it"));
    }
    let mut draft = Draft::new(&args.output)?;
    // Beside the output, since the usual temporary directory may be small, or in memory.
    let scratch = tempfile::Builder::new()
        .prefix("pawl-salvage-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(Draft::directory_of(&args.output))
        .context("cannot make a working directory beside the output")?;
    let salvage = Salvage::read(&args.store, &scratch)?;
    let [mut whole, mut without_state, mut mismatched, mut lost] = [0_u64; 4];
    for find in salvage.finds() {
        match find? {
            Salvaged::Whole(letter) => {
                whole += 1;
                draft.push(&letter)?;
            }
            Salvaged::WithoutState(letter) => {
                without_state += 1;
                draft.push(&letter)?;
            }
            Salvaged::Mismatched(letter) => {
                mismatched += 1;
                output::note(format_args!("{} may lack its latest correction.", letter.entry.id));
                draft.push(&letter)?;
            }
            Salvaged::Lost(id) => {
                lost += 1;
                if lost <= MAX_NAMED {
                    output::note(format_args!("The record of {id} is lost."));
                }
            }
            _ => {}
        }
    }
    draft.finish()?;
    output::note(format_args!("Salvaged {}.", count(whole + without_state + mismatched, "dead letter")));
    if without_state > 0 {
        output::note(format_args!(
            "{without_state} of them had no state, and are exhausted. Those may have succeeded or been discarded."
        ));
    }
    ensure!(lost == 0, "{} could not be read; Kafka may still have the records", count(lost, "dead letter"));
    ensure!(mismatched == 0, "{} may lack a correction", count(mismatched, "dead letter"));
    ensure!(
        salvage.is_index_whole(),
        "the store's index is damaged, so some dead letters may be missing or out of date"
    );
    Ok(())
}

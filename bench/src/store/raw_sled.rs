//! What sled takes by itself, with no Kafka and no checksums, to set beside the dead-letter store.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;

use super::rig::DATA;

#[derive(Debug, clap::Args)]
pub struct Args {
    path: PathBuf,
    records: usize,
    between_syncs: usize,
}

/// The quickest way: one row for each record, in the order of the keys, with sled's own 1 GiB of cache. Returns the
/// database open, so that closing it is not measured.
pub fn fill(args: &Args) -> Result<sled::Db> {
    let db = sled::Config::new().path(&args.path).flush_every_ms(None).open()?;
    let log = File::open(args.path.join("db"))?;
    for number in 1..=args.records {
        db.insert(number.to_be_bytes(), &[0; DATA.value_bytes][..])?;
        if number % args.between_syncs == 0 || number == args.records {
            db.flush()?;
            log.sync_data()?;
        }
    }
    Ok(db)
}

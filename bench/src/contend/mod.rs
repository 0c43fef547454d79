//! One contender's run, in a process of its own. The peers in `bench/peer` and `bench/ruststream` take the same
//! run and print the same result.

mod loops;
mod shared;
mod worker;

use anyhow::Result;

pub use self::shared::{HEADER_BYTES, ORDER, Outcome, Run, Sleep, Work, stamp};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Program {
    Pawl,
    BareLoop,
    SpawnPerRecord,
}

#[derive(Debug, clap::Args)]
pub struct Args {
    program: Program,
    /// The run, as JSON
    run: String,
}

pub fn run(Args { program, run }: Args) -> Result<()> {
    match program {
        Program::Pawl => shared::contend(&run, worker::run),
        Program::BareLoop => shared::contend(&run, loops::bare),
        Program::SpawnPerRecord => shared::contend(&run, loops::spawn_per_record),
    }
}

//! What all contenders in Rust have in common. `bench/ruststream` compiles this folder too, so it must use
//! neither Pawl nor rdkafka.

mod run;
mod tally;
mod waits;
mod work;

use std::time::Duration;

use anyhow::Result;

pub use self::run::{Outcome, Run, Sleep};
pub use self::tally::{HEADER_BYTES, Tally, number, stamp};
pub use self::work::{ORDER, Work};

/// Prints the outcome as a line of JSON, and then waits to be killed, so that its peak memory can be read.
pub fn contend(run: &str, consume: fn(&'static Run, &'static Tally) -> Result<()>) -> Result<()> {
    let run: &'static Run = Box::leak(Box::new(serde_json::from_str(run)?));
    let tally: &'static Tally = Box::leak(Box::new(Tally::new(run)));
    std::thread::spawn(move || {
        let error = consume(run, tally);
        eprintln!("the contender ended early: {error:?}");
        std::process::exit(1);
    });
    let mut outcome = tally.wait();
    if run.idle_seconds > 0 {
        let (idle, before) = (Duration::from_secs(run.idle_seconds), tally::cpu_time());
        std::thread::sleep(idle);
        outcome.idle_cores = (tally::cpu_time() - before).div_duration_f64(idle);
    }
    println!("{}", serde_json::to_string(&outcome)?);
    // The parent holds the other end, so this returns only if it dies.
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

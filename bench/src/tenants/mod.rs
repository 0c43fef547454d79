//! What one tenant's trouble costs the others, what tenants cost a healthy worker, and how well the adaptive limit does.

mod adaptive;
mod cost;
mod isolation;
mod stage;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::compare::report::Report;

#[derive(Debug, clap::Subcommand)]
pub enum Benchmark {
    /// The healthy tenants' latency beside those that hang, refuse and flood
    Isolation {
        /// Only the troubles whose name has this text, and the run with none
        #[arg(long, default_value = "")]
        only: String,
    },
    /// Rate and memory with no tenants, with 100, and with a million
    Cost {
        /// How often each runs
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
        rounds: u8,
    },
    /// The adaptive limit beside the best fixed one, as a downstream's capacity changes
    Adaptive,
    /// The worker of `cost`
    #[command(hide = true)]
    Worker { setup: String },
}

/// Prints the figures, and fails if one misses its target.
pub fn run(benchmark: Benchmark) -> Result<()> {
    let (runtime, mut report) = (Runtime::new()?, Report::new());
    let ran = match benchmark {
        Benchmark::Isolation { only } => runtime.block_on(isolation::run(&only, &mut report)),
        Benchmark::Cost { rounds } => runtime.block_on(cost::run(rounds, &mut report)),
        Benchmark::Adaptive => runtime.block_on(adaptive::run(&mut report)),
        Benchmark::Worker { setup } => return runtime.block_on(cost::work(serde_json::from_str(&setup)?)),
    };
    ran.and(report.print())
}

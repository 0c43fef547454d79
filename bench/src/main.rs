//! Pawl's benchmarks. Their figures mean something only in a release build, on a quiet machine.

mod avro;
mod broker;
mod compare;
mod contend;
mod process;
mod store;
mod tenants;

use clap::Parser;

#[derive(Debug, Parser)]
#[command(name = "pawl-bench")]
enum Benchmark {
    /// Pawl beside a bare poll loop, a spawn per record, RustStream and Parallel Consumer
    Compare(compare::Args),
    /// One contender of `compare`
    #[command(hide = true)]
    Contend(contend::Args),
    /// The start-up time, idle memory and CPU use of `pawl broker`
    Broker(broker::Args),
    /// The registry's Avro decoder beside apache-avro
    Avro,
    /// The dead-letter store
    #[command(subcommand)]
    Store(store::Benchmark),
    /// Tenants, and the adaptive limit
    #[command(subcommand)]
    Tenants(tenants::Benchmark),
}

fn main() -> anyhow::Result<()> {
    match Benchmark::parse() {
        Benchmark::Compare(args) => compare::run(args),
        Benchmark::Contend(args) => contend::run(args),
        Benchmark::Broker(args) => broker::run(args),
        Benchmark::Avro => tokio::runtime::Runtime::new()?.block_on(avro::run()),
        Benchmark::Store(benchmark) => store::run(benchmark),
        Benchmark::Tenants(benchmark) => tenants::run(benchmark),
    }
}

//! The `pawl` command: a thin layer over the framework and the embedded broker.

mod broker;
mod check;
mod cluster;
mod completions;
mod consume;
mod demo;
mod dlq;
mod exit;
mod forward;
mod group;
mod output;
mod plan;
mod produce;
mod schemas;
mod status;
mod steer;
mod target;
mod time;
mod topic;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// Process Kafka records at least once: run a worker or a broker, and look after dead letters, topics and groups.
#[derive(Debug, Parser)]
#[command(name = "pawl", version)]
enum Command {
    /// See Pawl at work: a broker, orders, failures and replays, in a few seconds
    Demo(demo::Args),
    /// Run a single-node broker that any Kafka client can use
    Broker(broker::Args),
    /// Run a worker that posts each record to a URL
    Forward(forward::Args),
    /// Try a worker's settings, login, topics and rights, without joining its group
    Check(check::Args),
    /// List, show, count, replay, discard, export and import dead letters
    Dlq(Box<dlq::Args>),
    /// Show how a worker fares, and what holds each partition's commit back
    Status(status::Args),
    /// Let a running worker start no more calls; it keeps its partitions
    Pause(steer::SteerArgs),
    /// End a pause
    Resume(steer::SteerArgs),
    /// Change a running worker's concurrency or rate limit
    Tune(steer::TuneArgs),
    /// Make a stuck record a dead letter, so that the commit can pass it
    Park(steer::ParkArgs),
    /// Create, list, describe, grow and delete topics
    Topic(topic::Args),
    /// List, describe, reset and delete consumer groups
    Group(group::Args),
    /// Send lines, or JSON Lines with keys and headers, to a topic
    Produce(produce::Args),
    /// Print a topic's records, without joining a group
    Consume(consume::Args),
    /// Work out the partitions, workers, memory and open files that a throughput needs
    Plan(plan::Args),
    /// Print the script that completes these commands in a shell
    Completions(completions::Args),
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(args) => demo::run(args).await,
        Command::Broker(args) => broker::run(args).await,
        Command::Forward(args) => forward::run(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Dlq(args) => dlq::run(*args).await,
        Command::Status(args) => status::run(args).await,
        Command::Pause(args) => steer::pause(args).await,
        Command::Resume(args) => steer::resume(args).await,
        Command::Tune(args) => steer::tune(args).await,
        Command::Park(args) => steer::park(args).await,
        Command::Topic(args) => topic::run(args).await,
        Command::Group(args) => group::run(args).await,
        Command::Produce(args) => produce::run(args).await,
        Command::Consume(args) => consume::run(args).await,
        Command::Plan(args) => plan::run(args).await,
        Command::Completions(args) => completions::run(&args),
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    exit::report(tokio::runtime::Runtime::new().context("cannot start").and_then(|runtime| {
        set_up_telemetry(&command)?;
        let outcome = runtime.block_on(run(command));
        // A blocked read of standard input, or a stuck handler, must not keep the process alive.
        runtime.shutdown_background();
        outcome
    }))
}

fn set_up_telemetry(command: &Command) -> Result<(), pawl::Error> {
    match command {
        Command::Forward(_) => pawl::telemetry::init(),
        // The demo tells its own story.
        Command::Demo(_) if std::env::var_os("RUST_LOG").is_none() => Ok(()),
        _ => pawl::telemetry::init_logs(),
    }
}

//! `pawl status`

mod tenants;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use pawl::Status;
use pawl::status::PartitionStatus;

use crate::exit::StdoutClosed;
use crate::output::{self, count, escape, or_dash};
use crate::target::{Fleet, Member, Need, Target};
use crate::time::short_duration;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Look again every second, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print JSON, one line for each worker
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> Result<()> {
    let look =
        async || args.target.run(Need::RunningWorker, async |fleet| print(fleet, args.json).await).await;
    if !args.watch {
        return look().await;
    }
    loop {
        if !args.json && io::stdout().is_terminal() {
            output::bytes(CLEAR_SCREEN)?;
        }
        match look().await {
            Err(error) if error.is::<StdoutClosed>() || crate::exit::is_usage(&error) => return Err(error),
            // A worker that restarts is worth watching.
            Err(error) => output::note(escape(&format!("error: {error:#}"))),
            Ok(()) => {}
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

pub fn print_json(member: &Member, status: &Status) -> Result<()> {
    let mut json = serde_json::to_value(member.sign(status))?;
    json["lag"] = lag(status).into();
    for (index, partition) in status.partitions.iter().enumerate() {
        json["partitions"][index]["lag"] = partition.lag().into();
    }
    output::json(&json)
}

pub fn rate(status: &Status) -> String {
    status
        .rate_limit
        .map_or_else(|| "no rate limit".into(), |rate| format!("at most {rate} records a second"))
}

async fn print(fleet: &Fleet, json: bool) -> Result<()> {
    let statuses = fleet.ask_all(async |client| client.status().await).await?;
    if json {
        return statuses.iter().try_for_each(|(member, status)| print_json(member, status));
    }
    for (member, status) in &statuses {
        print_text(member, status)?;
        output::line("")?;
    }
    if statuses.len() > 1 {
        let sum = |of: fn(&Status) -> u64| statuses.iter().map(|(_, status)| of(status)).sum::<u64>();
        output::line(format_args!(
            "{}: {}, lag {}, {}",
            count(statuses.len(), "worker"),
            count(sum(|status| status.partitions.len() as u64), "partition"),
            sum(lag),
            count(sum(|status| status.dead_letters.total()), "dead letter"),
        ))?;
    }
    Ok(())
}

fn print_text(member: &Member, status: &Status) -> Result<()> {
    let Status { counts, dead_letters: stored, .. } = status;
    let (running, buffered) = (status.running, ByteSize(status.buffered_bytes as u64));
    let concurrency = match status.adaptive_limit {
        Some(limit) => format!("{limit} (adaptive, up to {})", status.concurrency),
        None => status.concurrency.to_string(),
    };
    let lines = [
        format!("{}{} has a lag of {}", member.prefix(), status.group, lag(status)),
        format!("Condition     {}", condition(status)),
        format!("Calls         {running} of {concurrency} running, {}", rate(status)),
        format!("Buffered      {} in {buffered}", count(status.buffered_records, "record")),
        format!(
            "Since start   {} succeeded, {} retried, {} parked, {} replayed",
            counts.succeeded + counts.deferred_succeeded,
            counts.retried,
            counts.parked,
            counts.replayed
        ),
        format!(
            "Dead letters  {} waiting, {} held, {} exhausted",
            stored.waiting, stored.held, stored.exhausted
        ),
    ];
    lines.iter().try_for_each(|line| output::line(escape(line)))?;
    if let Some(tenants) = &status.tenants {
        output::line(format_args!("Tenants       {}", tenants::summary(tenants, stored.deferred)))?;
        tenants::print(tenants)?;
    } else if stored.deferred > 0 {
        output::line(format_args!("Deferred      {}", count(stored.deferred, "record")))?;
    }
    if status.partitions.is_empty() {
        return output::line("It has no partitions.");
    }
    let heading =
        ["PARTITION", "STATE", "COMMITTED", "END", "LAG", "HELD BACK BY", "AGE", "ATTEMPTS", "LAST ERROR"];
    output::table(heading, status.partitions.iter().map(row))
}

fn condition(status: &Status) -> String {
    if !status.condition.message.is_empty() {
        return status.condition.to_string();
    }
    let flags = [
        (status.stopping, "stopping"),
        (status.paused, "paused"),
        (status.outage, "outage"),
        (status.commits_failing, "commits_failing"),
        (status.store_full, "store_full"),
    ];
    let raised: Vec<_> =
        flags.into_iter().filter_map(|(is_raised, flag)| is_raised.then_some(flag)).collect();
    let raised = if raised.is_empty() { "none".into() } else { raised.join(", ") };
    format!("a worker of an earlier release gives only flags: {raised}")
}

fn lag(status: &Status) -> u64 {
    status.partitions.iter().filter_map(PartitionStatus::lag).sum()
}

fn row(partition: &PartitionStatus) -> [String; 9] {
    let (name, oldest) = (format!("{}:{}", partition.topic, partition.partition), partition.oldest.as_ref());
    [
        name.clone(),
        format!("{:?}", partition.state).to_lowercase(),
        or_dash(partition.committed),
        or_dash(partition.end),
        or_dash(partition.lag()),
        or_dash(oldest.map(|oldest| format!("{name}:{}", oldest.offset))),
        or_dash(oldest.map(|oldest| short_duration(oldest.age))),
        or_dash(oldest.map(|oldest| oldest.attempts)),
        or_dash(oldest.and_then(|oldest| oldest.error.as_ref())),
    ]
}

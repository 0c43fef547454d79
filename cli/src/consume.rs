//! `pawl consume`

mod shown;

use anyhow::Result;
use pawl::admin::{Position, Reading};

use self::shown::Shown;
use crate::cluster::Cluster;
use crate::output;
use crate::time::parse_time;

#[derive(Debug, clap::Args)]
pub struct Args {
    topic: String,
    /// Where to start in each partition: earliest, latest, an offset, -N for the last N, or a time such as 2h or 2026-03-01T09:30Z
    #[arg(long, value_name = "PLACE", default_value = "earliest", value_parser = parse_place, allow_negative_numbers = true)]
    from: Position,
    /// Where to stop, likewise; the record there is not printed
    #[arg(long, value_name = "PLACE", default_value = "latest", value_parser = parse_place, allow_negative_numbers = true)]
    until: Position,
    /// Wait for new records, until Ctrl-C
    #[arg(long, short, conflicts_with = "until")]
    follow: bool,
    /// A partition to read; may be repeated [default: all]
    #[arg(long = "partition", value_name = "N", value_delimiter = ',')]
    partitions: Vec<i32>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Print JSON Lines, which `pawl produce --json` reads
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    cluster: Cluster,
}

pub async fn run(args: Args) -> Result<()> {
    let (registry, admin) = (args.cluster.registry()?, args.cluster.admin().await?);
    let reading = Reading::of(args.topic).partitions(args.partitions).from(args.from);
    let mut records =
        admin.read(&if args.follow { reading.follow() } else { reading.until(args.until) }).await?;
    for _ in 0..args.limit.unwrap_or(u64::MAX) {
        let Some(record) = records.next().await? else { break };
        let shown = Shown::of(record, registry.as_ref()).await;
        if args.json { output::json(&shown.json()) } else { output::line(shown.text()) }?;
    }
    Ok(())
}

fn parse_place(text: &str) -> Result<Position, String> {
    match (text.trim().to_lowercase().as_str(), text.trim().parse()) {
        ("earliest" | "beginning", _) => Ok(Position::Earliest),
        ("latest" | "end", _) => Ok(Position::Latest),
        (_, Ok(offset @ 0..)) => Ok(Position::Offset(offset)),
        (_, Ok(back)) => Ok(Position::Shift(back)),
        _ => parse_time(text)
            .map(Position::Time)
            .map_err(|error| format!("{error}; or earliest, latest, an offset or -N")),
    }
}

//! `pawl dlq list`, `stats` and `export`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use jiff::Timestamp;
use pawl::ops::{Count, DeadLetter, Entry, Filter, GroupBy, MAX_PAGE, Query, Stats, StatsGroup};
use serde_json::json;

use super::Manner;
use super::draft::Draft;
use super::merge::Merged;
use super::show::{state, text};
use crate::output::{self, count, or_dash};
use crate::target::{Fleet, Member};
use crate::time::short_duration;

const DEFAULT_ROWS: usize = 100;

#[derive(Debug, clap::Args)]
pub struct ListArgs {
    /// The most to list [default: 100, or all with --json or --all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Debug, clap::Args)]
pub struct StatsArgs {
    /// What to group them by: error, tenant, topic or header:NAME
    #[arg(long, value_name = "WHAT", default_value = "error")]
    by: GroupBy,
}

#[derive(Debug, clap::Args)]
pub struct ExportArgs {
    /// A new file, for its owner only, that appears once it is whole [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub(super) async fn list(fleet: &Fleet, filter: Filter, args: ListArgs, manner: Manner) -> Result<()> {
    let limit = args.limit.unwrap_or(if manner.json || filter.all { usize::MAX } else { DEFAULT_ROWS });
    let mut query = Query::new(filter);
    query.limit = Some(limit.saturating_add(1));
    let mut entries = Merged::<Entry>::new(fleet, &query);
    let (mut listed, mut rows) = (0, Vec::new());
    while listed < limit
        && let Some((member, entry)) = entries.next().await?
    {
        listed += 1;
        if manner.json {
            output::json(&member.sign(entry))?;
        } else {
            rows.push(row(member, &entry));
        }
        if rows.len() == MAX_PAGE {
            print_rows(fleet, std::mem::take(&mut rows))?;
        }
    }
    if !rows.is_empty() {
        print_rows(fleet, rows)?;
    }
    if entries.next().await?.is_some() {
        output::note(format_args!(
            "These are the first {listed}. See more with --limit N, --all or a filter."
        ));
    } else if listed == 0 && !manner.json {
        output::note("No dead letters match.");
    }
    Ok(())
}

pub(super) async fn stats(fleet: &Fleet, filter: Filter, args: StatsArgs, manner: Manner) -> Result<()> {
    let request = Count::new(filter, args.by);
    let answers = fleet.ask_all(async |client| client.count(request.clone()).await).await?;
    let stats: Stats = answers.into_iter().flat_map(|(_, stats)| stats.groups).collect();
    let sum = |of: fn(&StatsGroup) -> u64| stats.groups.iter().map(of).sum::<u64>();
    let (waiting, held, exhausted) = (sum(|it| it.waiting), sum(|it| it.held), sum(|it| it.exhausted));
    let (total, deferred, bytes) = (stats.total(), sum(|it| it.deferred), sum(|it| it.bytes));
    if manner.json {
        return output::json(&json!({
            "total": total, "waiting": waiting, "held": held, "exhausted": exhausted, "deferred": deferred,
            "bytes": bytes, "groups": stats.groups,
        }));
    }
    let rows = stats.groups.iter().map(|group| {
        let counts = [group.total(), group.waiting, group.held, group.exhausted, group.deferred];
        let [total, waiting, held, exhausted, deferred] = counts.map(|count| count.to_string());
        [total, waiting, held, exhausted, deferred, group_name(group)]
    });
    let name = match request.by {
        GroupBy::Error => "ERROR",
        GroupBy::Tenant => "TENANT",
        GroupBy::Topic => "TOPIC",
        _ => "VALUE",
    };
    let mut entries = count(total - deferred, "dead letter");
    if deferred > 0 {
        entries += &format!(" and {}", count(deferred, "deferred record"));
        output::table(["ENTRIES", "WAITING", "HELD", "EXHAUSTED", "DEFERRED", name], rows)?;
    } else if total > 0 {
        let rows =
            rows.map(|[total, waiting, held, exhausted, _, name]| [total, waiting, held, exhausted, name]);
        output::table(["ENTRIES", "WAITING", "HELD", "EXHAUSTED", name], rows)?;
    }
    output::line(format_args!(
        "{entries} in {}: {waiting} waiting, {held} held, {exhausted} exhausted.",
        ByteSize(bytes)
    ))
}

pub(super) async fn export(fleet: &Fleet, filter: Filter, args: ExportArgs, _: Manner) -> Result<()> {
    let mut draft =
        args.output.as_deref().filter(|&path| path != Path::new("-")).map(Draft::new).transpose()?;
    let (mut letters, mut exported) = (Merged::<DeadLetter>::new(fleet, &Query::new(filter)), 0_u64);
    while let Some((_, letter)) = letters.next().await? {
        exported += 1;
        match &mut draft {
            Some(draft) => draft.push(&letter)?,
            None => output::json(&letter)?,
        }
    }
    if let Some(draft) = draft {
        ensure!(fleet.failures() == 0, "the export would be incomplete, so no file was written");
        draft.finish()?;
    }
    output::note(format_args!("Exported {}.", count(exported, "dead letter")));
    Ok(())
}

fn group_name(group: &StatsGroup) -> String {
    match &group.value {
        _ if group.others => "(other values)".into(),
        Some(value) => text(&value.0),
        None => or_dash(Some(&group.error).filter(|error| !error.is_empty())),
    }
}

fn row(member: &Member, entry: &Entry) -> [String; 7] {
    let age = Timestamp::now().duration_since(entry.parked_at).try_into().unwrap_or_default();
    [
        or_dash(member.url.as_ref()),
        entry.id.to_string(),
        state(entry),
        entry.attempts.to_string(),
        short_duration(age),
        or_dash(entry.key.as_ref().map(|key| shorten(&text(&key.0), 32))),
        shorten(&entry.error, 100),
    ]
}

fn print_rows(fleet: &Fleet, rows: Vec<[String; 7]>) -> Result<()> {
    let heading = ["WORKER", "ID", "STATE", "ATTEMPTS", "AGE", "KEY", "ERROR"];
    if fleet.is_remote() {
        return output::table(heading, rows);
    }
    let [_, heading @ ..] = heading;
    output::table(heading, rows.into_iter().map(|[_, row @ ..]| row))
}

fn shorten(text: &str, chars: usize) -> String {
    text.char_indices().nth(chars).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

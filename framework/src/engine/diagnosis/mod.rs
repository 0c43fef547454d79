//! Says how a worker fares. Nothing else does: the command, the page, the probes and the metrics only show this.

mod trend;

use std::time::Duration;

pub(super) use self::trend::{Load, Obstacle, Pace, Trend};
use crate::status::ConditionKind::{self, *};
use crate::status::{Condition, PartitionState, PartitionStatus, Status, TenantState};

/// What the diagnosis needs beyond a [`Status`].
#[derive(Debug, Default)]
pub(super) struct Signs {
    /// If Kafka has been silent for too long: for how long, and the cause if that is known.
    pub(super) silence: Option<(Duration, Option<String>)>,
    /// Likewise each partition whose leader has been, or that has had none.
    pub(super) silent_leaders: Vec<(String, Duration)>,
    /// Why the worker is not in its group, if it is not.
    pub(super) outside_group: Option<&'static str>,
    pub(super) drain_only: bool,
    /// Whether a lane is a whole partition.
    pub(super) in_partition_order: bool,
    /// The position of each stuck record, with how long it has been so.
    pub(super) stuck: Vec<(String, Duration)>,
    /// The position at which each transaction begins that has been open for long, with how long.
    pub(super) open_transactions: Vec<(String, Duration)>,
    pub(super) load: Load,
    pub(super) pace: Pace,
}

/// Fills in all of the status that is a judgement.
pub(super) fn diagnose(status: &mut Status, signs: &Signs) {
    let (kind, message) =
        halt(status, signs).or_else(|| hindrance(status, signs)).unwrap_or_else(|| progress(status, signs));
    let is_halted = matches!(kind, Stopping | KafkaUnreachable | StoreFull | Paused);
    status.runnable_records = if is_halted { 0 } else { signs.load.runnable };
    // Where every call hangs, another worker's would too. And one partition cannot be shared.
    status.more_workers_would_help = kind.is_ready()
        && !is_halted
        && kind != Isolating
        && (signs.pace.is_moving || signs.stuck.is_empty())
        && signs.pace.lasting_obstacle == Some(Obstacle::Capacity)
        && status.partitions.len() > 1;
    status.condition = Condition::new(kind, message);
}

/// What keeps the worker, or a whole partition, from its work.
fn halt(status: &Status, signs: &Signs) -> Option<(ConditionKind, String)> {
    let in_state =
        |state| status.partitions.iter().filter(|partition| partition.state == state).collect::<Vec<_>>();
    let restoring = in_state(PartitionState::Restoring).len();
    Some(if status.stopping {
        (Stopping, "It finishes the calls that have started, and commits.".into())
    } else if let Some((silence, cause)) = &signs.silence {
        let cause = cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        (KafkaUnreachable, format!("Kafka has not answered for {}{cause}.", span(*silence)))
    } else if let Some((partition, age, others)) = longest(&signs.silent_leaders) {
        let others = so_it_is_in(others);
        (KafkaUnreachable, format!("{partition} has had no leader that answers for {}.{others}", span(age)))
    } else if status.store_full {
        let mend = "Replay or discard dead letters, or raise dead_letters.max_bytes.";
        (StoreFull, format!("The dead-letter store is full, so the commit has stopped. {mend}"))
    } else if status.commits_failing {
        (
            CommitsFailing,
            "Its commits are failing. Nothing is lost, but a restart would repeat records.".into(),
        )
    } else if let Some(why) = signs.outside_group {
        (Starting, format!("It is not in its group: {why}."))
    } else if restoring > 0 {
        (Starting, format!("It is loading the dead letters of {}.", count(restoring as u64, "new partition")))
    } else if status.paused {
        (Paused, "No calls or replays start until it is resumed.".into())
    } else if status.outage {
        (Outage, outage(&in_state(PartitionState::Tripped), status.partitions.len()))
    } else if status.isolating {
        (
            Isolating,
            "The process keeps dying, so records run alone for a while. `pawl resume` ends that.".into(),
        )
    } else if status.partitions.is_empty() && !signs.drain_only {
        (NoPartitions, "The group is rebalancing, or has more workers than partitions.".into())
    } else {
        return None;
    })
}

/// With tenants no partition trips, and an outage is one of them all.
fn outage(tripped: &[&PartitionStatus], partitions: usize) -> String {
    match tripped {
        [first, rest @ ..] if tripped.len() < partitions => format!(
            "The calls of {}:{}{} fail, so only probes run there. The rest of the worker goes on.",
            first.topic,
            first.partition,
            and_others(rest.len(), "other partition"),
        ),
        _ => "Every call fails, so only probes run. It resumes by itself when one succeeds.".into(),
    }
}

/// What holds some records back, while the others go on.
fn hindrance(status: &Status, signs: &Signs) -> Option<(ConditionKind, String)> {
    let stuck = longest(&signs.stuck).map(|(record, age, others)| {
        let others = so_it_is_in(others);
        format!("{record} has hung or failed for {}, and holds its commit back.{others}", span(age))
    });
    if let Some(tenants) = &status.tenants
        && tenants.failing > 0
    {
        // A hundred that are paused fill the list.
        let first = tenants.listed.iter().find(|tenant| tenant.state == TenantState::Failing);
        let who = match first.map(|tenant| &*tenant.name) {
            Some("") => format!("records with no tenant{}", and_others(tenants.failing - 1, "tenant")),
            Some(name) => format!("the tenant {name}{}", and_others(tenants.failing - 1, "other tenant")),
            None => count(tenants.failing as u64, "tenant"),
        };
        let stuck = stuck.map(|sentence| format!(" {sentence}")).unwrap_or_default();
        return Some((TenantOutage, format!("The calls of {who} fail or hang.{stuck}")));
    } else if let Some(sentence) = stuck {
        return Some((StuckRecord, sentence));
    } else if let Some((position, age, _)) = longest(&signs.open_transactions) {
        let message = format!(
            "A producer's transaction at {position} has been open for {}, and hides the records behind it.",
            span(age)
        );
        return Some((OpenTransaction, message));
    }
    let (first, length) =
        signs.load.longest_lane.as_ref().filter(|_| signs.pace.lasting_obstacle == Some(Obstacle::Order))?;
    let lane = if signs.in_partition_order { "partition" } else { "key" };
    let message = format!(
        "Records wait for earlier ones of their {lane}, so only {} of {} can run. The longest line has {length}, from {first} on.",
        signs.load.ready_lanes,
        count(status.concurrency as u64, "call"),
    );
    Some((HotKey, message))
}

fn progress(status: &Status, Signs { load, pace, drain_only, .. }: &Signs) -> (ConditionKind, String) {
    if *drain_only {
        let entries = status.dead_letters.total() + status.dead_letters.deferred;
        return (CatchingUp, format!("It only drains its store, which has {}.", count(entries, "record")));
    } else if !pace.is_behind {
        let message = match (status.dead_letters.exhausted, load.held_back) {
            (0, 0) => "Nothing needs you.".into(),
            (0, held) => format!("Waiting for a retry, or for their tenant: {}.", count(held, "record")),
            (exhausted, _) => format!("Waiting for you: {}.", count(exhausted, "dead letter")),
        };
        return (KeepingUp, message);
    }
    let why = match pace.lasting_obstacle {
        Some(Obstacle::RateLimit) => " Its rate limit sets the pace.",
        Some(Obstacle::TenantLimits) => " The tenants' limits set the pace.",
        Some(Obstacle::Downstream) => " The adaptive limit finds that the downstream takes no more.",
        Some(Obstacle::Capacity) => " It goes as fast as its concurrency and its machine allow.",
        Some(Obstacle::Order) | None => "",
    };
    let behind = format!("{} to go", count(load.runnable, "record"));
    match pace.gain {
        None => (CatchingUp, format!("{behind}.{why}")),
        Some(gain) if gain > 0.0 => {
            let left = Duration::from_secs((load.runnable as f64 / gain) as u64);
            (CatchingUp, format!("{behind}, in about {}.{why}", span(left)))
        }
        Some(_) => (FallingBehind, format!("{behind}, and that does not shrink.{why}")),
    }
}

/// The one that has lasted longest, and how many others there are.
fn longest(all: &[(String, Duration)]) -> Option<(&str, Duration, usize)> {
    all.iter().max_by_key(|(_, age)| age).map(|(name, age)| (&**name, *age, all.len() - 1))
}

fn so_it_is_in(others: usize) -> String {
    if others == 0 {
        String::new()
    } else {
        format!(" So it is in {}.", count(others as u64, "other partition"))
    }
}

fn and_others(others: usize, noun: &str) -> String {
    if others == 0 { String::new() } else { format!(" and of {}", count(others as u64, noun)) }
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn span(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

//! `pawl dlq replay`: schedules every entry first, and then only watches, so it can be closed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use jiff::Timestamp;
use pawl::RecordId;
use pawl::ops::{Change, Entry, EntryState, Filter, Outcome, Replay};
use serde::Serialize;

use super::change::{Changes, check_known, progress, total};
use super::{Manner, correction};
use crate::output::{self, count, escape};
use crate::target::{Fleet, Member};

/// How many entries are watched at once, and how often.
const WINDOW: usize = 250;
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// After this long with an entry due and no outcome, the operator is told where to look.
const STALL: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Say what would be replayed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Replay at most this many a second, over all workers
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// Schedule the replays, and do not wait for their outcomes
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    correction: correction::Args,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Succeeded,
    Failed,
    Scheduled,
    Held,
    Gone,
    Discarded,
    Elsewhere,
    Unknown,
}

/// Prints each outcome, and counts them.
struct Account {
    json: bool,
    dry_run: bool,
    bar: ProgressBar,
    verdicts: BTreeMap<Verdict, u64>,
}

pub(super) async fn run(fleet: &Fleet, filter: Filter, args: Args, manner: Manner) -> Result<()> {
    let mut request = Replay::new(filter);
    request.dry_run = args.dry_run;
    request.rate = args.rate;
    request.correction = args.correction.read(fleet, &request.filter).await?;
    let all = schedule(fleet, request).await?;
    let scheduled = count(total(&all, Outcome::Scheduled), "dead letter");
    let chosen = all.iter().flat_map(|changes| changes.outcomes.values()).sum();
    let mut account = Account {
        json: manner.json,
        dry_run: args.dry_run,
        bar: progress("Replaying", Some(chosen)),
        verdicts: BTreeMap::new(),
    };
    for changes in all {
        if !args.dry_run && account.will_run(&changes, args.no_wait).await? {
            account.watch(changes).await?;
        } else {
            changes.spool.read()?.try_for_each(|change| account.tell_unwatched(changes.member, &change?))?;
        }
    }
    account.bar.finish_and_clear();

    let summary = match chosen {
        0 => "No dead letters match.".into(),
        _ if args.dry_run => format!("Would replay {scheduled}. Nothing was changed."),
        _ => format!("{}: {}.", count(chosen, "dead letter"), account.summary()),
    };
    if manner.json {
        output::note(summary);
    } else {
        output::line(summary)?;
    }
    let [failed, elsewhere, unknown] = [Verdict::Failed, Verdict::Elsewhere, Verdict::Unknown]
        .map(|it| *account.verdicts.entry(it).or_default());
    ensure!(failed == 0, "{} failed, and stayed in the store", count(failed, "replay"));
    ensure!(elsewhere == 0, "{elsewhere} went to another worker with their partition; look for them there");
    check_known(unknown)
}

/// One request serves every worker, so that each goes on at the rate from where the last one ended.
async fn schedule(fleet: &Fleet, mut request: Replay) -> Result<Vec<Changes<'_>>> {
    let (mut all, bar) = (Vec::new(), progress("Scheduling", None));
    for member in fleet.members() {
        let mut changes = Changes::new(member)?;
        request.cursor = None;
        changes.make(&mut request, &bar).await?;
        all.push(changes);
    }
    for changes in all.iter_mut().filter(|changes| changes.member.is_well()) {
        request.cursor = None;
        changes.finish(&mut request, &bar).await?;
    }
    Ok(all)
}

impl Account {
    /// Says why not, if not.
    async fn will_run(&self, changes: &Changes<'_>, no_wait: bool) -> Result<bool> {
        let member = changes.member;
        if changes.outcomes.is_empty() || !member.is_well() {
            return Ok(false);
        } else if member.client.is_offline() {
            self.note(member, "No worker is running. The replays are scheduled, and run when it starts.");
            return Ok(false);
        } else if no_wait {
            return Ok(false);
        }
        let Some(status) = member.check(member.client.status().await)? else { return Ok(false) };
        if status.paused {
            self.note(
                member,
                "The worker is paused. The replays are scheduled, and run after `pawl resume`.",
            );
        }
        Ok(!status.paused)
    }

    async fn watch(&mut self, changes: Changes<'_>) -> Result<()> {
        let (member, mut unwatched) = (changes.member, changes.spool.read()?);
        let (mut window, mut last_news) = (Vec::new(), Some(Instant::now()));
        loop {
            window.extend(unwatched.some(WINDOW - window.len())?);
            if window.is_empty() {
                return Ok(());
            }
            let Some(sight) = Sight::of(member, &window).await? else {
                let mut rest = window.into_iter().map(Ok).chain(unwatched);
                return rest.try_for_each(|change| self.tell_unwatched(member, &change?));
            };
            let watched = window.len();
            for change in std::mem::take(&mut window) {
                match sight.verdict(&change) {
                    Some(verdict) => self.tell(member, &change, verdict, sight.entries.get(&change.id))?,
                    None => window.push(change),
                }
            }
            if window.len() < watched || window[0].due_at > Some(Timestamp::now()) {
                last_news = Some(Instant::now());
            } else if last_news.take_if(|time| time.elapsed() > STALL).is_some() {
                self.note(
                    member,
                    "Still waiting; `pawl status` may say why. The replays go on if this is closed.",
                );
            }
            if window.len() > watched / 2 {
                tokio::time::sleep(LOOK_INTERVAL).await;
            }
        }
    }

    fn tell_unwatched(&mut self, member: &Member, change: &Change) -> Result<()> {
        let verdict = match change.outcome {
            Outcome::Scheduled => Verdict::Scheduled,
            Outcome::Held => Verdict::Held,
            Outcome::Elsewhere => Verdict::Elsewhere,
            Outcome::Gone => Verdict::Gone,
            _ => Verdict::Unknown,
        };
        self.tell(member, change, verdict, None)
    }

    fn tell(
        &mut self,
        member: &Member,
        change: &Change,
        outcome: Verdict,
        entry: Option<&Entry>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            id: &'a RecordId,
            outcome: Verdict,
            error: Option<&'a str>,
            due_at: Option<Timestamp>,
        }
        *self.verdicts.entry(outcome).or_default() += 1;
        self.bar.inc(1);
        let id = &change.id;
        let error = entry.filter(|_| outcome == Verdict::Failed).map(|entry| entry.error.as_str());
        let due_at =
            entry.map_or(change.due_at.filter(|_| outcome == Verdict::Scheduled), |entry| entry.due_at);
        let line = if self.json {
            output::to_json(&member.sign(Line { id, outcome, error, due_at }))?
        } else {
            let error = error.map(|error| format!(": {}", escape(error))).unwrap_or_default();
            let mood = if self.dry_run && outcome == Verdict::Scheduled { "would be " } else { "" };
            format!("{}{id} {mood}{}{error}", member.prefix(), outcome.word())
        };
        self.bar.suspend(|| output::line(line))
    }

    fn note(&self, member: &Member, text: &str) {
        self.bar.suspend(|| output::note(format_args!("{}{text}", member.prefix())));
    }

    fn summary(&self) -> String {
        Vec::from_iter(self.verdicts.iter().map(|(verdict, count)| format!("{count} {}", verdict.word())))
            .join(", ")
    }
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Scheduled => "scheduled",
            Self::Held => "held behind an earlier record",
            Self::Gone => "left or changed state meanwhile",
            Self::Discarded => "discarded meanwhile",
            Self::Elsewhere => "moved to another worker",
            Self::Unknown => "with an unknown outcome",
        }
    }
}

/// The watched entries at one moment, and those that they are held behind.
struct Sight {
    watched: BTreeSet<RecordId>,
    entries: BTreeMap<RecordId, Entry>,
    elsewhere: Vec<RecordId>,
    discarded: Vec<RecordId>,
}

impl Sight {
    async fn of(member: &Member, window: &[Change]) -> Result<Option<Self>> {
        let find = async |ids: &BTreeSet<RecordId>| {
            member.check(member.client.find(ids.iter().cloned().collect()).await)
        };
        let watched = window.iter().map(|change| change.id.clone()).collect();
        let Some(mut found) = find(&watched).await? else { return Ok(None) };
        let firsts =
            &BTreeSet::from_iter(found.entries.iter().filter_map(|entry| entry.behind.clone())) - &watched;
        if !firsts.is_empty() {
            let Some(firsts) = find(&firsts).await? else { return Ok(None) };
            found.entries.extend(firsts.entries);
        }
        let entries = found.entries.into_iter().map(|entry| (entry.id.clone(), entry)).collect();
        Ok(Some(Self { watched, entries, elsewhere: found.elsewhere, discarded: found.discarded }))
    }

    /// `None` while the outcome is still to come.
    fn verdict(&self, change: &Change) -> Option<Verdict> {
        match self.entries.get(&change.id) {
            _ if change.outcome == Outcome::Gone => Some(Verdict::Gone),
            _ if change.outcome == Outcome::Unknown => Some(Verdict::Unknown),
            None if change.outcome == Outcome::Elsewhere || self.elsewhere.contains(&change.id) => {
                Some(Verdict::Elsewhere)
            }
            None if self.discarded.contains(&change.id) => Some(Verdict::Discarded),
            None => Some(Verdict::Succeeded),
            // A call is counted when it starts.
            Some(entry) if entry.attempts.saturating_sub(entry.running.into()) > change.attempts => {
                Some(Verdict::Failed)
            }
            Some(Entry { behind: Some(first), id, .. }) if first == id || !self.is_moving(first) => {
                Some(Verdict::Held)
            }
            Some(Entry { state: EntryState::Unknown, .. }) => Some(Verdict::Unknown),
            Some(entry) => (entry.state == EntryState::Exhausted).then_some(Verdict::Failed),
        }
    }

    /// Whether the first entry of a key is about to make way.
    fn is_moving(&self, id: &RecordId) -> bool {
        let is_released = |entry: &Entry| entry.state == EntryState::Waiting && entry.failed_at.is_none();
        self.watched.contains(id)
            || self.entries.get(id).is_none_or(|entry| entry.running || is_released(entry))
    }
}

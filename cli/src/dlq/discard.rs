//! `pawl dlq discard`

use anyhow::{Result, ensure};
use pawl::ops::{Discard, Filter, MAX_PAGE, Outcome};

use super::Manner;
use super::change::{Changes, check_known, progress, total};
use crate::output::{self, count};
use crate::target::Fleet;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Say what would be removed, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}

/// What the command calls its removal.
#[derive(Clone, Copy)]
pub(super) struct Verb {
    question: &'static str,
    past: &'static str,
}

const DISCARD: Verb = Verb { question: "Discard", past: "Discarded" };
pub(super) const ERASE: Verb = Verb { question: "Erase", past: "Removed" };

pub(super) async fn run(fleet: &Fleet, filter: Filter, args: Args, manner: Manner) -> Result<()> {
    remove(fleet, filter, args, manner, DISCARD).await
}

pub(super) async fn remove(
    fleet: &Fleet,
    filter: Filter,
    args: Args,
    manner: Manner,
    verb: Verb,
) -> Result<()> {
    let plans = plan(fleet, &filter).await?;
    // The question would not count these, and the plan would discard them.
    check_known(total(&plans, Outcome::Unknown))?;
    let planned = total(&plans, Outcome::Discarded);
    if args.dry_run || planned == 0 {
        let summary = format!("Would {} {}.", verb.question.to_lowercase(), describe(&plans));
        return report(plans, if planned == 0 { "No dead letters match." } else { &summary }, manner);
    }
    output::confirm(&format!("{} {}? This cannot be undone.", verb.question, describe(&plans)), manner.yes)?;

    let done = carry_out(plans, filter, planned).await?;
    let (gone, elsewhere) = (total(&done, Outcome::Gone), total(&done, Outcome::Elsewhere));
    let unknown = total(&done, Outcome::Unknown);
    let mut summary = format!("{} {}.", verb.past, describe(&done));
    if gone > 0 {
        summary += &format!(" {gone} had left or changed state meanwhile.");
    }
    report(done, &summary, manner)?;
    ensure!(elsewhere == 0, "{elsewhere} went to another worker with their partition; run the command again");
    check_known(unknown)
}

async fn plan<'a>(fleet: &'a Fleet, filter: &Filter) -> Result<Vec<Changes<'a>>> {
    let (mut plans, bar) = (Vec::new(), progress("Counting", None));
    for member in fleet.members() {
        let (mut plan, mut request) = (Changes::new(member)?, Discard::new(filter.clone()));
        request.dry_run = true;
        if plan.make(&mut request, &bar).await? {
            plans.push(plan);
        }
    }
    Ok(plans)
}

/// Goes by the plan's ids, so that nothing that was parked since the question is discarded unseen.
async fn carry_out(plans: Vec<Changes<'_>>, filter: Filter, planned: u64) -> Result<Vec<Changes<'_>>> {
    let (mut all, bar) = (Vec::new(), progress("Discarding", Some(planned)));
    for plan in plans {
        let (mut done, mut request) = (Changes::new(plan.member)?, Discard::new(filter.clone()));
        let mut plan = plan.spool.read()?;
        loop {
            request.filter.ids = plan.some(MAX_PAGE)?.into_iter().map(|change| change.id).collect();
            if request.filter.ids.is_empty() {
                break done.finish(&mut request, &bar).await?;
            } else if !done.make(&mut request, &bar).await? {
                break;
            }
        }
        all.push(done);
    }
    Ok(all)
}

fn describe(all: &[Changes]) -> String {
    let discarded = count(total(all, Outcome::Discarded), "dead letter");
    match all.iter().map(|changes| changes.releases).sum::<u64>() {
        0 => discarded,
        releases => format!("{discarded}, releasing {}", count(releases, "held record")),
    }
}

fn report(all: Vec<Changes>, summary: &str, manner: Manner) -> Result<()> {
    if !manner.json {
        return output::line(summary);
    }
    output::note(summary);
    all.into_iter().try_for_each(Changes::print_json)
}

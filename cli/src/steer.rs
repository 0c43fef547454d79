//! `pawl pause`, `resume`, `tune` and `park`

use anyhow::{Context, Result};
use pawl::Status;
use pawl::ops::{Client, Park, Tune};

use crate::output::{self, escape};
use crate::status;
use crate::target::{Fleet, Need, Target, owner};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print JSON: each worker's status afterwards, or the entry that was parked
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Args)]
pub struct SteerArgs {
    /// Only this tenant, as `pawl status` names it; '' for the records that have none
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    #[command(flatten)]
    common: Args,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("setting").required(true).multiple(true))]
pub struct TuneArgs {
    /// The most calls that each worker runs at once
    #[arg(long, value_name = "N", group = "setting")]
    concurrency: Option<usize>,
    /// The most records that each worker starts in a second, or `none`
    #[arg(long, visible_alias = "rate-limit", value_name = "N", group = "setting", value_parser = parse_rate)]
    rate: Option<Rate>,
    #[command(flatten)]
    steer: SteerArgs,
}

#[derive(Debug, clap::Args)]
pub struct ParkArgs {
    /// The record, as `pawl status` names it
    #[arg(value_name = "TOPIC:PARTITION:OFFSET", value_parser = parse_position)]
    record: Park,
    #[command(flatten)]
    common: Args,
}

#[derive(Clone, Debug)]
struct Rate(Option<f64>);

pub async fn pause(SteerArgs { tenant, common }: SteerArgs) -> Result<()> {
    let paused =
        |running| format!("Paused{}, with {} still running.", named(&tenant), output::count(running, "call"));
    let Some(name) = &tenant else {
        return common.steer(async |client| client.pause().await, |status| paused(status.running)).await;
    };
    let running = |status: &Status| {
        let mut listed = status.tenants.iter().flat_map(|tenants| &tenants.listed);
        listed.find(|tenant| tenant.name == *name).map_or(0, |tenant| tenant.running)
    };
    common.steer(async |client| client.pause_tenant(name).await, |status| paused(running(status))).await
}

pub async fn resume(SteerArgs { tenant, common }: SteerArgs) -> Result<()> {
    let resume = async |client: &Client| match &tenant {
        Some(name) => client.resume_tenant(name).await,
        None => client.resume().await,
    };
    common.steer(resume, |_| format!("Resumed{}.", named(&tenant))).await
}

pub async fn tune(
    TuneArgs { concurrency, rate, steer: SteerArgs { tenant, common } }: TuneArgs,
) -> Result<()> {
    let mut tune = Tune::default();
    tune.tenant = tenant.clone();
    tune.concurrency = concurrency;
    tune.rate_limit = rate.map(|rate| rate.0);
    let tuned = |status: &Status| match tenant {
        Some(_) => format!("Tuned{}, until the worker restarts.", named(&tenant)),
        None => format!(
            "Concurrency {}, {}, until the worker restarts.",
            status.concurrency,
            status::rate(status)
        ),
    };
    common.steer(async |client| client.tune(tune.clone()).await, tuned).await
}

pub async fn park(ParkArgs { record, common }: ParkArgs) -> Result<()> {
    let park = async |fleet: &Fleet| {
        let statuses = fleet.ask_all(async |client| client.status().await).await?;
        let member = owner(&statuses, &record.topic, record.partition).with_context(|| {
            format!("no worker that answered has {}:{}; see `pawl status`", record.topic, record.partition)
        })?;
        let entry = member.client.park(record.clone()).await?;
        if common.json {
            return output::json(&member.sign(entry));
        }
        output::line(escape(&format!(
            "{}Parked {}. It waits for `pawl dlq replay`.",
            member.prefix(),
            entry.id
        )))
    };
    common.target.run(Need::RunningWorker, park).await
}

impl Args {
    async fn steer(
        &self,
        ask: impl AsyncFn(&Client) -> Result<Status, pawl::Error>,
        tell: impl Fn(&Status) -> String,
    ) -> Result<()> {
        let steer = async |fleet: &Fleet| {
            fleet.ask_all(ask).await?.iter().try_for_each(|(member, status)| match self.json {
                true => status::print_json(member, status),
                false => output::line(member.prefix() + &tell(status)),
            })
        };
        self.target.run(Need::RunningWorker, steer).await
    }
}

fn named(tenant: &Option<String>) -> String {
    tenant.as_ref().map_or_else(String::new, |name| format!(" the tenant \"{}\"", escape(name)))
}

fn parse_rate(text: &str) -> Result<Rate, String> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Rate(None));
    }
    // JSON has no infinity, and would carry it as `none`.
    let rate = text.parse().ok().filter(|rate: &f64| rate.is_finite());
    rate.map(|rate| Rate(Some(rate))).ok_or_else(|| "expected records a second, or `none`".into())
}

fn parse_position(text: &str) -> Result<Park, String> {
    let parse = || match text.trim().split(':').collect::<Vec<_>>()[..] {
        [topic, partition, offset] => Some(Park::new(topic, partition.parse().ok()?, offset.parse().ok()?)),
        _ => None,
    };
    parse().ok_or_else(|| "expected a position such as orders:3:1042".into())
}

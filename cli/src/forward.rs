//! `pawl forward`: a ready-made worker that posts each record to a URL.

mod descriptors;
mod endpoint;
mod passing;
mod settings;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use jiff::Timestamp;
use pawl::Worker;
use pawl::config::{Secret, Sources};
use pawl::registry::Registry;

use self::endpoint::Endpoint;
pub use self::settings::Settings;
use crate::exit::usage;
use crate::time::parse_time;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The worker's settings, with the PAWL_ variables on top [default: the variables alone]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where to post; PAWL_FORWARD__URL keeps a URL that holds a secret out of the process list
    #[arg(long, value_name = "URL")]
    url: Option<Secret>,

    /// Exit once the group has finished all that the topics have now
    #[arg(long)]
    until_caught_up: bool,

    /// Post the records from this time on again, beside the live group, and exit: 2026-03-01T09:30Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "until_caught_up")]
    from: Option<SystemTime>,

    /// Where --from stops [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "from")]
    until: Option<SystemTime>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut sources = args.config.map(Sources::file).transpose()?.unwrap_or_default().with_env();
    let settings = Settings::take(&mut sources)?;
    let Some(url) = args.url.as_ref().or(settings.url.as_ref()) else {
        return Err(usage("say where to post, with --url URL or PAWL_FORWARD__URL"));
    };
    let max_calls = descriptors::make_room_for_calls();
    let mut endpoint = Endpoint::new(url, &settings, max_calls)?;
    let mut config = sources.config()?;
    endpoint.registry = settings.decodes.then(|| Registry::new(&config.registry)).transpose()?;
    if config.concurrency > max_calls {
        tracing::warn!(
            "the limit on open files allows a concurrency of only {max_calls}; for {}, raise `ulimit -n` to {}",
            config.concurrency,
            descriptors::needed_by(config.concurrency)
        );
        config.concurrency = max_calls;
    }
    let worker = Worker::new(config, endpoint);
    let worker = match args.from {
        Some(from) => {
            let until = args.until.unwrap_or_else(SystemTime::now);
            let (first, last) = (Timestamp::try_from(from)?, Timestamp::try_from(until)?);
            tracing::info!("if this run is cut short, it goes on with --from {first} --until {last}");
            worker.between(from, until)
        }
        None if args.until_caught_up => worker.until_caught_up(),
        None => worker,
    };
    Ok(worker.run().await?)
}

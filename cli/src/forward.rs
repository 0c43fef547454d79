//! `pawl forward`: a ready-made worker that posts each record to a URL.

mod descriptors;
mod endpoint;
mod settings;

use std::path::PathBuf;

use anyhow::Result;
use pawl::Worker;
use pawl::config::{Secret, Sources};
use pawl::registry::Registry;

use self::endpoint::Endpoint;
pub use self::settings::Settings;
use crate::exit::usage;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The worker's settings, with the PAWL_ variables on top [default: the variables alone]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where to post; PAWL_FORWARD__URL keeps a URL that holds a secret out of the process list
    #[arg(long, value_name = "URL")]
    url: Option<Secret>,
}

/// Runs until SIGTERM or Ctrl-C.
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
    Ok(Worker::new(config, endpoint).run().await?)
}

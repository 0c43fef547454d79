//! The options by which a command finds its cluster.

use std::path::PathBuf;

use anyhow::Result;
use pawl::Connection;
use pawl::admin::Admin;
use pawl::config::Sources;
use pawl::registry::Registry;

use crate::exit::usage;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// The brokers to ask first, with commas between
    #[arg(long, global = true, value_name = "HOST:PORT", env = "PAWL_BROKERS", hide_env_values = true)]
    brokers: Option<String>,

    /// A worker's settings, or a Kafka client's properties file, for the brokers and the login
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Cluster {
    /// `--brokers` wins over the environment, and the environment over the file.
    pub fn connection(&self) -> Result<Connection> {
        Ok(self.sources()?.connection()?)
    }

    /// The schema registry, if the settings name one.
    pub fn registry(&self) -> Result<Option<Registry>> {
        let settings = self.sources()?.registry()?;
        Ok(settings.url.is_some().then(|| Registry::new(&settings)).transpose()?)
    }

    fn sources(&self) -> Result<Sources> {
        let sources = match (&self.config, &self.brokers) {
            (Some(path), _) => Sources::file(path)?,
            (None, Some(_)) => Sources::default(),
            (None, None) => {
                return Err(usage("say which cluster, with --brokers HOST:PORT or --config FILE"));
            }
        };
        let brokers = self.brokers.iter().map(|brokers| ("PAWL_BROKERS", brokers));
        Ok(sources.with_env().with_variables(brokers))
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(Admin::connect(&self.connection()?).await?)
    }
}

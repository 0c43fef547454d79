//! `pawl check`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use pawl::config::Sources;
use pawl::ops::Verdict;

use crate::output::{self, count, escape};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The worker's settings, with the PAWL_ variables on top [default: the variables alone]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A section of that file that is your program's own; may be repeated
    #[arg(long, value_name = "SECTION")]
    ignore: Vec<String>,
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let mut sources = args.config.map(Sources::file).transpose()?.unwrap_or_default().with_env();
    for section in &args.ignore {
        sources.take_section(section)?;
    }
    crate::forward::Settings::take(&mut sources)?;
    let findings = pawl::ops::check(&sources.config()?).await;
    for finding in &findings {
        let verdict = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            _ => "FAILED",
        };
        if args.json {
            output::json(finding)?;
        } else {
            output::line(format_args!("{verdict:<9}{:<12}{}", finding.subject, escape(&finding.message)))?;
        }
    }
    let failed = findings.iter().filter(|finding| finding.verdict == Verdict::Failed).count();
    ensure!(failed == 0, "{} failed", count(failed, "check"));
    Ok(())
}

//! The program that runs each contender.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::contender::Contender;
use crate::contend::{Run, Work};
use crate::process::{output_of, script};

pub struct Programs {
    other_pawl: Option<OtherPawl>,
    /// Built when it is first needed.
    ruststream: Option<PathBuf>,
}

struct OtherPawl {
    path: PathBuf,
    /// A build without the option `--pawl` ignores the newer fields of a run, and would do easier work.
    is_old: bool,
}

impl Programs {
    pub fn new(other_pawl: Option<&Path>) -> Result<Self> {
        let other_pawl = other_pawl.map(|path| -> Result<_> {
            let path = std::path::absolute(path)?;
            let help = output_of(Command::new(&path).args(["compare", "--help"]))?;
            Ok(OtherPawl { path, is_old: !help.contains("--pawl") })
        });
        Ok(Self { other_pawl: other_pawl.transpose()?, ruststream: None })
    }

    pub fn other_pawl_knows(&self, run: &Run) -> bool {
        let is_new = run.work != Work::Empty
            || run.stalled_partition.is_some()
            || run.limit_seconds.is_some()
            || run.time_waits;
        self.other_pawl.as_ref().is_some_and(|other| !(other.is_old && is_new))
    }

    /// The command, to which the run is still to be added.
    pub fn command(&mut self, contender: Contender) -> Result<Command> {
        let this = std::env::current_exe()?;
        Ok(match contender {
            Contender::Pawl => contend(&this, "pawl"),
            Contender::OtherPawl => {
                contend(&self.other_pawl.as_ref().context("no other build")?.path, "pawl")
            }
            Contender::BareLoop | Contender::DefaultLoop => contend(&this, "bare-loop"),
            Contender::SpawnPerRecord => contend(&this, "spawn-per-record"),
            Contender::RustStream => Command::new(self.ruststream()?),
            Contender::ParallelConsumer => {
                let mut command = script("bench/peer/run");
                command.arg("parallel-consumer");
                command
            }
        })
    }

    fn ruststream(&mut self) -> Result<&Path> {
        let path = match self.ruststream.take() {
            Some(path) => path,
            None => output_of(&mut script("bench/ruststream/build"))?.into(),
        };
        Ok(self.ruststream.insert(path))
    }
}

fn contend(bench: &Path, name: &str) -> Command {
    let mut command = Command::new(bench);
    command.args(["contend", name]);
    command
}

//! The `pawl` binary beside other projects' servers and clients; `scripts/install-test-tools` installs them.

mod conditions;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../cli/forwarder.rs"]
mod forwarder;
mod kcat;
mod logins;
mod msk;
mod registry;
mod spring;
#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "../cli/support.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::Command;

/// A path from the root of the repository.
fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn python(script: &str) -> Command {
    let mut python = Command::new(in_repository("target/venv/bin/python"));
    python.arg(in_repository(script));
    python
}

//! The scripted handler. A record's value says what to do with it, so any worker does the same.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pawl::{Failure, Handler, Record};
use serde::{Deserialize, Serialize};

use crate::history::serial_of;
use crate::journal::{self, Journal};
use crate::{Call, Event, Outcome};

const SWITCH_POLL: Duration = Duration::from_millis(10);

/// What the handler does with a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Act {
    /// Succeeds.
    #[default]
    Pass,
    /// Succeeds after this many milliseconds.
    Sleep(u64),
    /// Fails this many attempts, replays included, and then succeeds.
    Fail(u32),
    /// Fails until [`Switch::Mended`].
    Broken,
    /// Fails permanently until [`Switch::Mended`].
    Permanent,
    /// Panics until [`Switch::Mended`].
    Panic,
    /// Aborts the process until [`Switch::Mended`].
    Abort,
    /// Succeeds on [`Switch::Released`].
    Hold,
    /// As `Hold`, but blocks its thread meanwhile, and so cannot be cancelled.
    Block,
    /// Asks for this many milliseconds of quiet, until [`Switch::Released`].
    Refuse(u64),
    /// Never returns.
    Hang,
}

/// Changes what the handler does, while it runs. All start off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// Ends [`Act::Hold`], [`Act::Block`] and [`Act::Refuse`].
    Released,
    /// Makes the acts that fail for ever succeed.
    Mended,
    /// Makes every call fail.
    Outage,
}

impl Act {
    /// A value that starts with no act, or is null, is [`Act::Pass`].
    pub(crate) fn of(value: &[u8]) -> Self {
        let mut acts = serde_json::Deserializer::from_slice(value).into_iter();
        acts.next().and_then(Result::ok).unwrap_or_default()
    }

    pub(crate) fn value(self) -> Vec<u8> {
        if self == Self::Pass { Vec::new() } else { serde_json::to_vec(&self).unwrap() }
    }
}

impl Switch {
    /// A switch is a file in the scenario's directory for all workers, or in a worker's for that one.
    pub(crate) fn set(self, directory: &Path, on: bool) {
        fs::create_dir_all(directory).unwrap();
        if on {
            fs::write(self.path(directory), "").unwrap();
        } else if self.path(directory).exists() {
            fs::remove_file(self.path(directory)).unwrap();
        }
    }

    fn path(self, directory: &Path) -> PathBuf {
        directory.join(format!("{self:?}"))
    }
}

pub(crate) struct Scripted {
    pub(crate) run: usize,
    pub(crate) journal: Journal,
    /// Where switches are looked for.
    pub(crate) directories: [PathBuf; 2],
}

#[pawl::async_trait]
impl Handler for Scripted {
    async fn handle(&self, record: &Record) -> Result<(), Failure> {
        let mut running = Running::start(self, record);
        let result = self.perform(record).await;
        running.outcome = if result.is_ok() { Outcome::Succeeded } else { Outcome::Failed };
        result
    }
}

impl Scripted {
    async fn perform(&self, record: &Record) -> Result<(), Failure> {
        if self.is_on(Switch::Outage) {
            return Err(Failure::retry("an outage"));
        }
        match Act::of(record.value().unwrap_or_default()) {
            Act::Pass => {}
            Act::Sleep(millis) => tokio::time::sleep(Duration::from_millis(millis)).await,
            Act::Fail(times) if record.attempt() > times => {}
            Act::Broken | Act::Permanent | Act::Panic | Act::Abort if self.is_on(Switch::Mended) => {}
            Act::Fail(_) | Act::Broken => return Err(Failure::retry("a scripted failure")),
            Act::Permanent => return Err(Failure::permanent("a scripted permanent failure")),
            // This spares the output of the tests the panic hook's message.
            Act::Panic => std::panic::resume_unwind(Box::new("a scripted panic")),
            Act::Abort => std::process::abort(),
            Act::Hold => {
                while !self.is_on(Switch::Released) {
                    tokio::time::sleep(SWITCH_POLL).await;
                }
            }
            Act::Block => {
                while !self.is_on(Switch::Released) && self.directories[0].exists() {
                    std::thread::sleep(SWITCH_POLL);
                }
            }
            Act::Refuse(_) if self.is_on(Switch::Released) => {}
            Act::Refuse(millis) => {
                return Err(Failure::retry_after(Duration::from_millis(millis), "a scripted refusal"));
            }
            Act::Hang => std::future::pending().await,
        }
        Ok(())
    }

    fn is_on(&self, switch: Switch) -> bool {
        self.directories.iter().any(|directory| switch.path(directory).exists())
    }
}

/// Journals the end of a call, however it comes.
struct Running<'a> {
    journal: &'a Journal,
    call: Call,
    outcome: Outcome,
}

impl<'a> Running<'a> {
    fn start(Scripted { run, journal, .. }: &'a Scripted, record: &Record) -> Self {
        let (attempt, replay) = (record.attempt(), record.is_replay());
        let call = Call { run: *run, record: serial_of(record), attempt, replay, at: journal::now() };
        journal.append(Event::Start(call));
        Self { journal, call, outcome: Outcome::Dropped }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.journal.append(Event::End(Call { at: journal::now(), ..self.call }, self.outcome));
    }
}

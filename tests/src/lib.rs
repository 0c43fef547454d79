//! A harness that runs workers against a broker, records what they do, and holds them to Pawl's promises.
//!
//! A [`Scenario`] produces records that each carry an [`Act`] for the scripted handler. Its workers, in this
//! process or in their own, append every call to a journal that outlives them. When the scenario ends, that
//! becomes a [`History`], and each [`Promise`] is checked against it.
//!
//! Every call blocks until its work is done, and panics if it cannot be done.

pub mod apache;
pub mod chaos;
mod commits;
mod files;
mod history;
mod host;
mod http;
mod journal;
mod kafka;
mod login_desk;
mod producing;
mod promises;
mod proxy;
mod scenario;
mod script;
mod worker;

pub use pawl_waiting::wait_for;

pub use self::commits::Commit;
pub use self::files::any_file_holds;
pub use self::history::{Commands, Ending, History, Run, Sent, Serial};
pub use self::host::Host;
pub use self::journal::{Call, Event, Outcome};
pub use self::kafka::Kafka;
pub use self::login_desk::LoginDesk;
pub use self::producing::Input;
pub use self::promises::Promise;
pub use self::proxy::Proxy;
pub use self::scenario::Scenario;
pub use self::script::{Act, Switch};
pub use self::worker::{Launch, Worker, worker_main};

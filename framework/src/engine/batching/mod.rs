//! How jobs are gathered into batches, and how a batch that fails is split.

mod gatherer;
mod run;

pub(crate) use self::gatherer::Gatherer;
pub(crate) use self::run::BatchRun;

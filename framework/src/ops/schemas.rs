//! A worker's dead letters, through its schema registry.

use super::{Data, Decoded};
use crate::{Error, Handle, RecordId};

#[cfg(feature = "registry")]
pub(super) async fn decode(worker: &Handle, id: RecordId) -> Result<Decoded, Error> {
    let letter = letter(worker, id).await?;
    let Some(registry) = worker.registry.get() else { return Ok(Decoded::default()) };
    Ok(registry.decode_letter(&letter).await)
}

#[cfg(feature = "registry")]
pub(super) async fn encode(worker: &Handle, id: RecordId, json: &str) -> Result<Data, Error> {
    let letter = letter(worker, id).await?;
    worker.registry.get().ok_or_else(no_registry)?.encode_correction(&letter, json).await
}

#[cfg(feature = "registry")]
async fn letter(worker: &Handle, id: RecordId) -> Result<super::DeadLetter, Error> {
    let filter = super::Filter { ids: [id.clone()].into(), ..super::Filter::default() };
    let found = worker.store().await?.export(filter, None, 1).await?.items.pop();
    found.ok_or_else(|| Error::new(crate::ErrorKind::NotFound, format!("there is no dead letter {id}")))
}

#[cfg(not(feature = "registry"))]
pub(super) async fn decode(_: &Handle, _: RecordId) -> Result<Decoded, Error> {
    Ok(Decoded::default())
}

#[cfg(not(feature = "registry"))]
pub(super) async fn encode(_: &Handle, _: RecordId, _: &str) -> Result<Data, Error> {
    Err(no_registry())
}

pub(super) fn no_registry() -> Error {
    Error::config(
        "no running worker with a schema registry has that store; give the command one, with --config FILE or PAWL_REGISTRY__URL",
    )
}

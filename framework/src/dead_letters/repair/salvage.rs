//! Reads what a store that is refused still holds.

use std::path::Path;

use prost::Message;

use super::{DeadLetter, Entry};
use crate::dead_letters::Directory;
use crate::dead_letters::format::{Body, Stage, State};
use crate::dead_letters::storage::{Gathered, Parts};
use crate::engine::LaneKey;
use crate::{Error, RecordId};

const STATE_LOST: &str = "salvaged without its state: it may have succeeded or been discarded";

/// What can still be read of a stopped worker's store, however damaged. The store is never changed.
///
/// Use it in a process that runs no worker. Some damage leaves a thread stuck in sled, which then blocks other stores.
#[derive(Debug)]
pub struct Salvage(Gathered);

/// One find of a [`Salvage`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Salvaged {
    /// A dead letter as the store last had it or, if the index is damaged, as it had it at some time.
    Whole(DeadLetter),
    /// A dead letter whose record is of another time than its state, so that it may lack its latest correction.
    Mismatched(DeadLetter),
    /// A record whose state is lost, as an exhausted dead letter. It may be of one that had left the store.
    WithoutState(DeadLetter),
    /// A dead letter whose record is lost.
    Lost(RecordId),
}

impl Salvage {
    /// Reads the store in `directory`, and blocks meanwhile. `scratch` must be an empty directory with room for twice
    /// the store. It then holds payloads, so delete it afterwards.
    pub fn read(directory: impl AsRef<Path>, scratch: impl AsRef<Path>) -> Result<Self, Error> {
        let _lock = Directory::guard(directory.as_ref())?;
        Gathered::read_store(directory.as_ref(), scratch.as_ref()).map(Self)
    }

    /// Whether every dead letter of the store is known to be among the finds.
    pub fn is_index_whole(&self) -> bool {
        self.0.has_every_state
    }

    /// By topic, partition and offset.
    pub fn finds(&self) -> impl Iterator<Item = Result<Salvaged, Error>> {
        let mut last_epoch = None;
        let wanted =
            self.0.entries.iter().filter(|(_, parts)| parts.state.is_some() || !self.is_index_whole());
        wanted.map(move |(id, &parts)| {
            let (state, body) = self.decode(id, parts)?;
            last_epoch.take_if(|(partition, _)| *partition != id.source());
            if let Some(state) = &state {
                last_epoch = Some((id.source(), state.leader_epoch));
            }
            Ok(match (state, body) {
                (_, None) => Salvaged::Lost(id.clone()),
                (Some(state), Some(body)) if state.size == body.encoded_len() as u64 => {
                    Salvaged::Whole(letter(id, state, body))
                }
                (Some(state), Some(body)) => Salvaged::Mismatched(letter(id, state, body)),
                (None, Some(body)) => {
                    // A lane's order is by leader epoch first, and epochs rise with the offsets.
                    let leader_epoch = last_epoch.map_or(-1, |(_, epoch)| epoch);
                    Salvaged::WithoutState(letter(id, stand_in(id, &body, leader_epoch), body))
                }
            })
        })
    }

    /// There is a body only if it is the record that the id was made from.
    fn decode(&self, id: &RecordId, parts: Parts) -> Result<(Option<State>, Option<Body>), Error> {
        let [state, body] =
            [parts.state, parts.body].map(|span| span.map(|span| self.0.read(span)).transpose());
        let body = Body::decode(&*body?.unwrap_or_default()).ok();
        let state = state?.and_then(|state| State::decode(&*state).ok());
        Ok((state, body.filter(|body| body.original(id, &State::default()).id() == *id)))
    }
}

fn stand_in(id: &RecordId, body: &Body, leader_epoch: i32) -> State {
    let now = jiff::Timestamp::now().as_millisecond();
    let lane = body.key.as_ref().map(|key| LaneKey::of(id.source(), key).0);
    State {
        failed_at: Some(now),
        first_error: STATE_LOST.into(),
        last_error: STATE_LOST.into(),
        leader_epoch,
        ..State::new(&body.original(id, &State::default()), lane, Stage::Exhausted, now)
    }
}

fn letter(id: &RecordId, state: State, mut body: Body) -> DeadLetter {
    let (corrected, size) = (body.correction.is_some(), body.encoded_len() as u64);
    let state = State { out: false, corrected, size, ..state };
    DeadLetter::new(Entry::new(id, &state, body.key.take(), None), state, body)
}

//! An ordered map made of [`Block`]s, of which the changed and the lately used ones are in memory.
//!
//! sled's cost is by the row, whatever the row's size. The entries of a backlog are neighbours, so each write or read
//! of a block serves dozens of them. The blocks cover all keys with no gap, and each is stored under the last key
//! that it covers.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::ops::Range;
use std::sync::Arc;

use super::block::Block;
use crate::Error;
use crate::dead_letters::disk::Disk;
use crate::dead_letters::format::damaged;
use crate::dead_letters::keys::just_after;
use crate::dead_letters::tables::{Row, Tables};

/// The key of the last block. Every table's letter is below it.
pub(super) const LAST_KEY: [u8; 1] = [u8::MAX];
/// A larger block is split. Sixteen of them stay below the size at which sled gives a page a file of its own.
const MAX_BYTES: usize = 8 << 10;
/// A smaller block joins the next.
const MIN_BYTES: usize = MAX_BYTES / 8;
/// Room for the ends of 1,000 lanes that grow at once, in about 16 MiB.
const MAX_UNCHANGED: usize = 2048;

#[derive(Debug)]
pub(super) struct Blocks {
    pub(super) disk: Arc<Disk>,
    cached: BTreeMap<Vec<u8>, Cached>,
    /// The keys of the blocks that have joined another since the last sync.
    merged: Vec<Vec<u8>>,
    changed: usize,
    uses: u64,
}

#[derive(Debug)]
struct Cached {
    block: Block,
    /// A changed block stays in memory until the disk has it, so whatever is not in memory is up to date there.
    is_changed: bool,
    last_use: u64,
}

impl Blocks {
    pub(super) fn new(disk: Arc<Disk>) -> Self {
        Self { disk, cached: BTreeMap::new(), merged: Vec::new(), changed: 0, uses: 0 }
    }

    pub(super) fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.covering(key)?.1.block.get(key).map(Into::into))
    }

    pub(super) fn first(&mut self, keys: &Range<Vec<u8>>) -> Result<Option<Row>, Error> {
        let mut from = keys.start.clone();
        while from < keys.end {
            let (last, Cached { block, .. }) = self.covering(&from)?;
            if let Some((key, value)) = block.row(block.rank(&from)) {
                return Ok((*key < *keys.end).then(|| (key.into(), value.into())));
            }
            from = just_after(last);
        }
        Ok(None)
    }

    pub(super) fn last(&mut self, keys: &Range<Vec<u8>>) -> Result<Option<Row>, Error> {
        let mut from = keys.end.clone();
        while from >= keys.start && !from.is_empty() {
            let (_, Cached { block, .. }) = self.covering(&from)?;
            if let Some((key, value)) = block.rank(&keys.end).checked_sub(1).and_then(|at| block.row(at)) {
                return Ok((*key >= *keys.start).then(|| (key.into(), value.into())));
            }
            from = block.after.clone();
        }
        Ok(None)
    }

    /// Writes a row or, with no value, deletes it. Returns the value that it had.
    pub(super) fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<Option<Vec<u8>>, Error> {
        let (last, cached) = self.covering(key)?;
        let old = cached.block.put(key, value);
        if old.as_deref() == value {
            return Ok(old);
        }
        let is_newly_changed = !cached.is_changed;
        cached.is_changed = true;
        let is_small = cached.block.size() < MIN_BYTES && value.is_none() && *last != LAST_KEY;
        let misfit = (is_small || is_large(&cached.block)).then(|| last.clone());
        self.changed += usize::from(is_newly_changed);
        match misfit {
            Some(last) if is_small => self.merge_with_next(last)?,
            Some(last) => self.split_if_large(last),
            None => {}
        }
        Ok(old)
    }

    pub(super) fn changed(&self) -> usize {
        self.changed
    }

    /// The blocks to write and, with no value, to delete. Later ones replace earlier ones of the same key.
    pub(super) fn changes(&self) -> Vec<(Vec<u8>, Option<Block>)> {
        if self.changed == 0 {
            return Vec::new();
        }
        let merged = self.merged.iter().map(|last| (last.clone(), None));
        let changed = self.cached.iter().filter(|(_, cached)| cached.is_changed);
        merged.chain(changed.map(|(last, cached)| (last.clone(), Some(cached.block.clone())))).collect()
    }

    /// The disk has the [`changes`](Self::changes).
    pub(super) fn note_synced(&mut self) {
        for cached in self.cached.values_mut() {
            cached.is_changed = false;
        }
        self.merged.clear();
        self.changed = 0;
        self.make_room();
    }

    /// The block that has the key's row if there is one, and that block's own key.
    fn covering(&mut self, key: &[u8]) -> Result<(&Vec<u8>, &mut Cached), Error> {
        let from_key = (Included(key), Unbounded);
        let nearest = self.cached.range::<[u8], _>(from_key).next();
        if nearest.is_none_or(|(_, cached)| *cached.block.after >= *key) {
            self.load(key)?;
        }
        let (last, cached) = self.cached.range_mut::<[u8], _>(from_key).next().expect("it is loaded");
        self.uses += 1;
        cached.last_use = self.uses;
        Ok((last, cached))
    }

    fn load(&mut self, key: &[u8]) -> Result<(), Error> {
        let stored = self.disk.scan(key.into()..just_after(&LAST_KEY)).next().transpose()?;
        let found = stored.and_then(|(last, packed)| Some((last, Block::unpack(&packed)?)));
        let (last, block) = found
            .filter(|(_, block)| *block.after < *key)
            .ok_or_else(|| damaged("a block of its index is missing"))?;
        self.make_room();
        self.cached.insert(last, Cached { block, is_changed: false, last_use: self.uses });
        Ok(())
    }

    /// Drops the quarter of the unchanged blocks that has gone unused for longest.
    fn make_room(&mut self) {
        if self.cached.len() - self.changed < MAX_UNCHANGED {
            return;
        }
        let unchanged = self.cached.values().filter(|cached| !cached.is_changed);
        let mut uses: Vec<_> = unchanged.map(|cached| cached.last_use).collect();
        let excess = uses.len() - MAX_UNCHANGED * 3 / 4;
        let oldest_kept = *uses.select_nth_unstable(excess).1;
        self.cached.retain(|_, cached| cached.is_changed || cached.last_use >= oldest_kept);
    }

    fn merge_with_next(&mut self, last: Vec<u8>) -> Result<(), Error> {
        let next_last = self.covering(&just_after(&last))?.0.clone();
        let mut next = self.take(&next_last);
        let mut block = self.take(&last);
        block.append(&mut next);
        self.merged.push(last);
        self.insert_changed(next_last.clone(), block);
        self.split_if_large(next_last);
        Ok(())
    }

    fn split_if_large(&mut self, last: Vec<u8>) {
        if !is_large(&self.cached[&last].block) {
            return;
        }
        let mut front = self.take(&last);
        let mut back = front.split_off(front.len() / 2);
        front.shrink_to_fit();
        let middle = front.row(front.len() - 1).expect("a large block has two rows").0.to_vec();
        back.after = middle.clone();
        self.insert_changed(middle, front);
        self.insert_changed(last, back);
    }

    fn take(&mut self, last: &[u8]) -> Block {
        let cached = self.cached.remove(last).expect("it is in use");
        self.changed -= usize::from(cached.is_changed);
        cached.block
    }

    fn insert_changed(&mut self, last: Vec<u8>, block: Block) {
        self.changed += 1;
        self.cached.insert(last, Cached { block, is_changed: true, last_use: self.uses });
    }
}

fn is_large(block: &Block) -> bool {
    block.size() > MAX_BYTES && block.len() > 1
}

//! Following a row through the rewrites that gave it new addresses.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use foldhash::HashMap;

use crate::file::Files;
use crate::format::{RowId, RowMap, SegmentId, State};
use crate::rows::Rows;
use crate::store::Store;
use crate::{Error, Result, Snapshot};

/// Finds the present `_rowid` of rows that OPTIMIZE has moved.
pub struct Translator {
    files: Arc<Files>,
    state: Arc<State>,
    /// For each segment, the last row map that took its rows away. An earlier one was undone.
    exits: OnceLock<HashMap<SegmentId, usize>>,
    /// Pairs of the address before and after a map, sorted.
    loaded: HashMap<usize, Vec<(RowId, RowId)>>,
}

/// The index of a row map that has yet to be read.
struct Unread(usize);

impl Snapshot {
    /// Translates to this version. It reads nothing until it is told to.
    pub fn translator(&self) -> Translator {
        Translator::new(&self.store, &self.state)
    }
}

impl Translator {
    pub(super) fn new(store: &Store, state: &Arc<State>) -> Self {
        Self {
            files: Files::new(store),
            state: state.clone(),
            exits: OnceLock::new(),
            loaded: HashMap::default(),
        }
    }

    /// Reads where every row has moved since the last vacuum.
    pub async fn read_moves(&mut self) -> Result<()> {
        for index in 0..self.state.row_maps.len() {
            self.read(Unread(index)).await?;
        }
        Ok(())
    }

    /// The present addresses, or `None` if that takes [`Self::read_moves`]. That of a deleted row
    /// names no live one. It is an error if a vacuum has made it unknown whether a row has moved.
    pub fn current(&self, addresses: &UInt64Array) -> Result<Option<UInt64Array>> {
        let (mut current, mut present) = (addresses.values().to_vec(), None);
        for (row, address) in current.iter_mut().enumerate() {
            let given = RowId(*address);
            if present == Some(given.segment()) || addresses.is_null(row) {
                continue;
            }
            match self.follow(given)? {
                Err(Unread(_)) => return Ok(None),
                Ok(None) => *address = u64::MAX,
                Ok(Some(now)) if self.state.segment(now.segment())?.is_some() => {
                    (*address, present) = (now.0, Some(now.segment()))
                }
                Ok(Some(now)) if self.state.oldest > 0 && now.segment() < self.state.next_segment => {
                    return Err(unknown_address(&self.state, given));
                }
                Ok(Some(_)) => {}
            }
        }
        Ok(Some(UInt64Array::new(current.into(), addresses.nulls().cloned())))
    }

    /// The row's address after every known rewrite, or `None` if one of them dropped it as deleted.
    /// The segment of that address need not exist any more.
    pub(super) async fn translate(&mut self, address: RowId) -> Result<Option<RowId>> {
        loop {
            match self.follow(address)? {
                Ok(now) => return Ok(now),
                Err(map) => self.read(map).await?,
            }
        }
    }

    fn follow(&self, mut address: RowId) -> Result<Result<Option<RowId>, Unread>> {
        let mut first_usable = 0;
        while self.state.segment(address.segment())?.is_none() {
            let exits = self.exits.get_or_init(|| exits(&self.state.row_maps));
            let Some(&index) = exits.get(&address.segment()).filter(|&&index| index >= first_usable) else {
                break;
            };
            let Some(pairs) = self.loaded.get(&index) else { return Ok(Err(Unread(index))) };
            let Ok(found) = pairs.binary_search_by_key(&address, |pair| pair.0) else { return Ok(Ok(None)) };
            (address, first_usable) = (pairs[found].1, index + 1);
        }
        Ok(Ok(Some(address)))
    }

    async fn read(&mut self, Unread(index): Unread) -> Result<()> {
        self.loaded.insert(index, load(&self.files, &self.state.row_maps[index]).await?);
        Ok(())
    }
}

pub(super) fn unknown_address(state: &State, address: RowId) -> Error {
    Error::invalid(format!(
        "table {:?} has no row with the _rowid {}: it was deleted or moved, or read before the last VACUUM. Read the addresses again",
        state.name, address.0
    ))
}

fn exits(maps: &[Arc<RowMap>]) -> HashMap<SegmentId, usize> {
    let mut exits = HashMap::default();
    for (index, map) in maps.iter().enumerate() {
        match map.reversed {
            false => exits.extend(map.from.iter().map(|&id| (id, index))),
            true => exits.extend(map.into.iter().map(|&(id, _)| (id, index))),
        }
    }
    exits
}

async fn load(files: &Files, map: &RowMap) -> Result<Vec<(RowId, RowId)>> {
    let column = files.column(&map.file, 0, map.into.iter().map(|&(_, rows)| u64::from(rows)).sum()).await?;
    let old = column.read(&Rows::Range(0..column.rows())).await?;
    let old = old.as_primitive_opt::<UInt64Type>().filter(|old| old.null_count() == 0);
    let old = old
        .ok_or_else(|| column.damaged("it is not a row map"))?
        .values()
        .iter()
        .map(|&address| RowId(address));
    let new = map.into.iter().flat_map(|&(id, rows)| (0..rows).map(move |position| RowId::new(id, position)));
    let mut pairs: Vec<_> =
        old.zip(new).map(|(old, new)| if map.reversed { (new, old) } else { (old, new) }).collect();
    pairs.sort_unstable();
    Ok(pairs)
}

//! Following a row through the rewrites that gave it new addresses.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::UInt64Type;
use foldhash::HashMap;

use crate::Result;
use crate::file::Files;
use crate::format::{RowId, RowMap, SegmentId, State};
use crate::rows::Rows;
use crate::store::Store;

pub(super) struct Translator {
    files: Arc<Files>,
    state: Arc<State>,
    /// For each segment, the last row map that took its rows away. An earlier one was undone.
    exits: Option<HashMap<SegmentId, usize>>,
    /// Pairs of the address before and after a map, sorted.
    loaded: HashMap<usize, Vec<(RowId, RowId)>>,
}

impl Translator {
    pub fn new(store: &Store, state: &Arc<State>) -> Self {
        Self { files: Files::new(store), state: state.clone(), exits: None, loaded: HashMap::default() }
    }

    /// The row's address after every known rewrite, or `None` if one of them dropped it as deleted.
    /// The segment of that address need not exist any more.
    pub async fn translate(&mut self, mut address: RowId) -> Result<Option<RowId>> {
        let mut first_usable = 0;
        while self.state.segment(address.segment())?.is_none() {
            let exits = self.exits.get_or_insert_with(|| exits(&self.state.row_maps));
            let Some(&index) = exits.get(&address.segment()).filter(|&&index| index >= first_usable) else {
                break;
            };
            if !self.loaded.contains_key(&index) {
                self.loaded.insert(index, load(&self.files, &self.state.row_maps[index]).await?);
            }
            let pairs = &self.loaded[&index];
            let Ok(found) = pairs.binary_search_by_key(&address, |pair| pair.0) else { return Ok(None) };
            (address, first_usable) = (pairs[found].1, index + 1);
        }
        Ok(Some(address))
    }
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

//! Reading rows of one column of one file.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use arrow::array::{ArrayRef, new_empty_array};
use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::OnceCell;

use super::map::{self, ColumnMap, Encoding, SLOT_BYTES};
use super::{direct, frame, pages, stock};
use crate::format::{FileRef, Stats};
use crate::rows::Rows;
use crate::store::{Source, Store};
use crate::task::lock;
use crate::{Error, Result, arrays};

/// A page map up to this size is fetched whole, which saves two reads per column.
const WHOLE_MAP_BYTES: u64 = 1 << 20;
const WHOLE_LOCAL_MAP_BYTES: u64 = 64 << 10;
const PREFETCHED_MAPS: usize = 8;
const LARGE_CHUNK_BYTES: u64 = 256 << 10;

/// Opens files, once each for as long as any of their columns is in use.
pub(crate) struct Files {
    store: Store,
    open: Mutex<HashMap<Arc<str>, Weak<File>>>,
}

struct File {
    path: String,
    /// The same path, unless the file was adopted.
    map_path: String,
    reference: FileRef,
    opened: OnceCell<Opened>,
}

#[derive(Clone)]
struct Opened {
    source: Arc<dyn Source>,
    map_source: Arc<dyn Source>,
    whole_map: Option<Bytes>,
}

/// One column of an open file.
pub(crate) struct Column {
    file: Arc<File>,
    source: Arc<dyn Source>,
    map: ColumnMap,
}

impl Files {
    pub fn new(store: &Store) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), open: Mutex::default() })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Opens a column, which must have at least `rows` rows.
    pub async fn column(&self, reference: &FileRef, index: u32, rows: u64) -> Result<Column> {
        let file = self.file(reference);
        let Opened { source, map_source, whole_map } =
            file.opened.get_or_try_init(|| self.open(&file)).await?.clone();
        let read_map = |range: Range<u64>| async {
            if range.end > reference.map.1 || range.is_empty() {
                return Err(Error::corrupt("its page map is cut short").in_file(&file.map_path));
            }
            Ok(match &whole_map {
                Some(map) => map.slice(range.start as usize..range.end as usize),
                None => self.read_map(&file, &map_source, range).await?,
            })
        };
        let slot = u64::from(index) * SLOT_BYTES;
        let (range, crc) = map::read_slot(&read_map(slot..slot + SLOT_BYTES).await?)?;
        let entry = read_map(range).await?;
        let map = match crc32fast::hash(&entry) == crc {
            true => ColumnMap::read(&entry, reference.size),
            false => Err(Error::corrupt("the checksum of its page map does not match")),
        };
        let map = map.map_err(|error| error.in_file(&file.map_path))?;
        if u64::from(map.rows()) < rows {
            return Err(Error::corrupt("it has too few rows").in_file(&file.path));
        }
        Ok(Column { file, source, map })
    }

    /// Starts to fetch the page maps of some files, unless they are many or large. A read of a
    /// remote table then finds them at hand, after it has checked that its version is the latest.
    pub fn prefetch(self: &Arc<Self>, references: &[&FileRef]) {
        let bytes = references.iter().map(|reference| reference.map.1).fold(0, u64::saturating_add);
        if references.len() <= PREFETCHED_MAPS && bytes <= 2 * WHOLE_MAP_BYTES {
            for reference in references {
                let (files, file) = (self.clone(), self.file(reference));
                tokio::spawn(async move { drop(files.open(&file).await) });
            }
        }
    }

    /// How many columns a file has: its page map's directory ends where the first entry starts.
    pub async fn column_count(&self, reference: &FileRef) -> Result<u32> {
        let first = self.column(reference, 0, 0).await?;
        let opened = first.file.opened.get_or_try_init(|| self.open(&first.file)).await?;
        let (entry, _) =
            map::read_slot(&self.read_map(&first.file, &opened.map_source, 0..SLOT_BYTES).await?)?;
        Ok((entry.start / SLOT_BYTES) as u32)
    }

    fn file(&self, reference: &FileRef) -> Arc<File> {
        let map_path = reference.map_file.as_ref().unwrap_or(&reference.path);
        let mut open = lock(&self.open);
        let slot = open.entry(map_path.clone()).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let (path, map_path) = (self.store.locate(&reference.path), self.store.locate(map_path));
            let file =
                Arc::new(File { path, map_path, reference: reference.clone(), opened: OnceCell::new() });
            *slot = Arc::downgrade(&file);
            file
        })
    }

    async fn open(&self, file: &File) -> Result<Opened> {
        let FileRef { size, map: (offset, len), .. } = file.reference;
        let map_size = if file.reference.is_adopted() { len } else { size };
        if offset.saturating_add(len) > map_size || len == 0 {
            return Err(Error::corrupt("its page map lies past its end").in_file(&file.path));
        }
        let source = self.store.storage.open(&file.path, size).await?;
        let map_source = match file.reference.is_adopted() {
            true => self.store.storage.open(&file.map_path, map_size).await?,
            false => source.clone(),
        };
        let most = if self.store.storage.is_remote() { WHOLE_MAP_BYTES } else { WHOLE_LOCAL_MAP_BYTES };
        let whole_map =
            if len <= most { Some(self.read_map(file, &map_source, 0..len).await?) } else { None };
        Ok(Opened { source, map_source, whole_map })
    }

    async fn read_map(&self, file: &File, source: &Arc<dyn Source>, range: Range<u64>) -> Result<Bytes> {
        let (offset, _) = file.reference.map;
        self.store.read_index(source, &file.map_path, offset + range.start..offset + range.end).await
    }
}

impl Column {
    pub fn stats(&self, rows: Range<u32>) -> Stats {
        self.map.stats(rows)
    }

    /// About how much memory `rows` take once decoded.
    pub fn decoded_bytes(&self, rows: Range<u32>) -> u64 {
        self.map.share(rows, |chunk| chunk.decoded_bytes)
    }

    /// About how much of the file `rows` take.
    pub fn stored_bytes(&self, rows: Range<u32>) -> u64 {
        self.map.stored_bytes(rows)
    }

    /// The rows in `rows` that start a row group so large that joining it to another is costly.
    pub fn seams(&self, rows: Range<u32>) -> impl Iterator<Item = u32> {
        let later = self.map.chunks_in(&rows).iter().skip(1);
        later.filter(|chunk| chunk.decoded_bytes >= LARGE_CHUNK_BYTES).map(|chunk| chunk.first_row)
    }

    pub fn rows(&self) -> u32 {
        self.map.rows()
    }

    pub fn damaged(&self, why: &str) -> Error {
        Error::corrupt(why).in_file(&self.file.path)
    }

    /// Checks the bytes that lie in no page, given every column of a file.
    pub async fn check_frame(columns: &[Self]) -> Result<()> {
        let Some(first) = columns.first() else { return Ok(()) };
        let FileRef { size, frame: Some(crc), .. } = first.file.reference else { return Ok(()) };
        let pages = columns.iter().flat_map(|column| frame::all_pages_of(&column.map)).collect();
        match frame::read(&*first.source, size, pages).await? == crc {
            true => Ok(()),
            false => Err(first.damaged("the checksum of its page headers and footer does not match")),
        }
    }

    /// The values of `rows`, in the type that the file was written with.
    pub async fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let data_type = &self.map.data_type;
        let blame = |error: Error| error.in_file(&self.file.path);
        let mut wanted = Vec::new();
        for chunk in self.map.chunks_in(&rows.span()) {
            let rows = rows.within(chunk.row_range());
            if !rows.is_empty() {
                let addressing = direct::addressing(data_type, chunk.encoding);
                let leaves =
                    chunk.leaves.iter().map(|leaf| pages::select(leaf, chunk.first_row, &rows, addressing));
                wanted.push((chunk, leaves.collect::<Result<Vec<_>>>().map_err(blame)?, rows));
            }
        }
        if wanted.is_empty() {
            return Ok(new_empty_array(data_type));
        }
        let leaves = wanted.iter_mut().flat_map(|(_, leaves, _)| leaves).collect();
        pages::fetch(&*self.source, leaves).await?;
        let decoded = wanted.iter().map(|(chunk, leaves, rows)| match chunk.encoding {
            Encoding::Stock | Encoding::Adopted => {
                stock::decode(data_type, self.map.schema.as_ref(), leaves, rows)
            }
            _ => direct::decode(data_type, chunk, &leaves[0]),
        });
        let array = arrays::concat(&decoded.collect::<Result<Vec<_>>>().map_err(blame)?)?;
        if array.len() == rows.len() { Ok(array) } else { Err(self.damaged("it has too few rows")) }
    }
}

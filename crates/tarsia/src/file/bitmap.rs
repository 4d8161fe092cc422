//! Bitmaps of deleted positions. Those of one statement share a file.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::{Kind, Staging};
use crate::format::{Deletes, Segment};
use crate::store::Store;
use crate::{Error, Result};

pub(crate) async fn read(store: &Store, segment: &Segment) -> Result<RoaringBitmap> {
    let Some(deletes) = &segment.deletes else { return Ok(RoaringBitmap::new()) };
    let path = store.locate(&deletes.path);
    let damaged = |why: &str| Error::corrupt(why).in_file(&path);
    let range = deletes.offset..deletes.offset.saturating_add(deletes.len.into());
    if range.end > deletes.size {
        return Err(damaged("a bitmap lies past its end"));
    }
    let source = store.storage.open(&path, deletes.size).await?;
    let bytes = store.read_index(&source, &path, range).await?;
    if crc32fast::hash(&bytes) != deletes.crc {
        return Err(damaged("a bitmap's checksum does not match"));
    }
    match RoaringBitmap::deserialize_from(&bytes[..]) {
        Ok(bitmap) if bitmap.len() == u64::from(deletes.rows) && bitmap.max() < Some(segment.rows) => {
            Ok(bitmap)
        }
        _ => Err(damaged("a bitmap does not fit its segment")),
    }
}

/// The positions that are not deleted.
pub(crate) async fn live(store: &Store, segment: &Segment) -> Result<RoaringBitmap> {
    let mut all = RoaringBitmap::new();
    all.insert_range(0..segment.rows);
    Ok(all - read(store, segment).await?)
}

pub(crate) async fn write(staging: &Staging, bitmaps: Vec<RoaringBitmap>) -> Result<Vec<Deletes>> {
    if bitmaps.is_empty() {
        return Ok(Vec::new());
    }
    let (path, mut sink) = staging.create(Kind::Deletes).await?;
    let (mut bytes, mut written) = (Vec::new(), Vec::new());
    for mut bitmap in bitmaps {
        bitmap.optimize();
        let start = bytes.len();
        bitmap.serialize_into(&mut bytes).map_err(|error| Error::storage(error.to_string()))?;
        written.push(Deletes {
            path: Arc::clone(&path),
            size: 0,
            offset: start as u64,
            len: (bytes.len() - start) as u32,
            crc: crc32fast::hash(&bytes[start..]),
            rows: bitmap.len() as u32,
        });
    }
    written.iter_mut().for_each(|deletes| deletes.size = bytes.len() as u64);
    sink.write(vec![bytes.into()]).await?;
    sink.finish().await?;
    Ok(written)
}

//! Local files that lie outside the database, and that their owner may change at any time.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;

use super::Source;
use super::disk::{failed, unless_missing};
use crate::{Error, Result};

/// Read by copying. Truncating a mapped file would kill the process, and writing to one would
/// change bytes after they were checked.
pub(super) struct Outside {
    pub path: String,
    pub size: u64,
}

#[async_trait]
impl Source for Outside {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let fail = |error| failed(Path::new(&self.path), error);
        let file = unless_missing(File::open(&self.path)).map_err(fail)?;
        let mut file = file.ok_or_else(|| Error::missing_file(&self.path))?;
        super::check_size(&self.path, file.metadata().map_err(fail)?.len(), self.size)?;
        let read = |range: &Range<u64>| {
            let len = range.end - range.start;
            let mut bytes = Vec::with_capacity(len as usize);
            file.seek(SeekFrom::Start(range.start)).map_err(fail)?;
            match (&file).take(len).read_to_end(&mut bytes).map_err(fail)? as u64 == len {
                true => Ok(bytes.into()),
                false => Err(Error::corrupt("it was cut short").in_file(&self.path)),
            }
        };
        ranges.iter().map(read).collect()
    }
}

/// [`Storage::find`](super::Storage::find) on a local path or `file://` URL.
pub(super) fn find(location: &str) -> Result<(String, Vec<(String, u64)>)> {
    let path = if location.contains("://") {
        let url = url::Url::parse(location).ok().filter(|url| url.scheme() == "file");
        let path = url.and_then(|url| url.to_file_path().ok());
        path.ok_or_else(|| Error::invalid("a local database can adopt only local files"))?
    } else {
        PathBuf::from(location)
    };
    let root = unless_missing(path.canonicalize()).map_err(|error| failed(&path, error))?;
    let root = root.ok_or_else(|| Error::not_found(format!("there is no file or folder {location}")))?;
    let (mut files, mut pending) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        let fail = |error| failed(&path, error);
        let metadata = fs::metadata(&path).map_err(fail)?;
        if metadata.is_dir() {
            let entries = fs::read_dir(&path).map_err(fail)?.map(|entry| Ok(entry?.path()));
            pending.extend(entries.collect::<io::Result<Vec<_>>>().map_err(fail)?);
        } else if metadata.is_file() {
            files.push((text(&path)?, metadata.len()));
        }
    }
    Ok((text(&root)?, files))
}

fn text(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| super::is_outside(text)).map(String::from);
    text.ok_or_else(|| Error::unsupported(format!("{} is not a UTF-8 path from /", path.display())))
}

//! Reading a local file by copying.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;

use super::Source;
use super::disk::{failed, unless_missing};
use crate::{Error, Result};

/// It is opened for each read, since a scan may use more files than can stay open.
pub(super) struct Copied {
    pub path: PathBuf,
    /// What errors call it.
    pub name: String,
    pub size: u64,
}

impl Copied {
    pub fn open(&self) -> Result<File> {
        let fail = |error| failed(&self.path, error);
        let file = unless_missing(File::open(&self.path)).map_err(fail)?;
        let file = file.ok_or_else(|| Error::missing_file(&self.name))?;
        super::check_size(&self.name, file.metadata().map_err(fail)?.len(), self.size).map(|()| file)
    }

    pub fn copy(&self, file: &File, range: &Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match read_at(file, &mut bytes, range.start) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(Error::corrupt("it was cut short").in_file(&self.name))
            }
            read => read.map(|()| bytes.into()).map_err(|error| failed(&self.path, error)),
        }
    }
}

#[async_trait]
impl Source for Copied {
    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let file = self.open()?;
        ranges.iter().map(|range| self.copy(&file, range)).collect()
    }
}

#[cfg(unix)]
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> std::io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, bytes: &mut [u8], offset: u64) -> std::io::Result<()> {
    use std::io::{Read, Seek, SeekFrom};
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes))
}

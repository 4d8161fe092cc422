//! Cutting text into runs of whole records, which can be parsed apart from each other.

use std::io::Read;
use std::sync::Arc;

use futures::stream::BoxStream;
use tarsia::{Error, Result};

use super::input::{Input, Reader, failed};
use super::options::option;
use super::{Progress, parallel};

/// Small enough that a chunk's cells stay in a core's cache.
pub(super) const CHUNK_BYTES: usize = 1 << 20;
/// Offsets in a chunk have 32 bits.
const MOST_BYTES: usize = 1 << 30;

pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    first_line: usize,
}

/// Counts line ends of every kind.
fn lines(bytes: &[u8]) -> usize {
    let lone_returns = memchr::memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n'));
    memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()
}

impl Chunk {
    pub fn line_at(&self, offset: usize) -> usize {
        self.first_line + lines(&self.bytes[..offset])
    }

    pub fn text(&self) -> Result<&str> {
        std::str::from_utf8(&self.bytes).map_err(|error| not_text(self.line_at(error.valid_up_to())))
    }
}

pub(super) fn not_text(line: usize) -> Error {
    Error::invalid(format!(
        "line {line} is not UTF-8 text: name the file's encoding, as in {}",
        option("encoding", "windows-1252")
    ))
}

pub(super) struct Chunks<F> {
    /// `None` once it has ended.
    reader: Option<Reader>,
    rest: Vec<u8>,
    line: usize,
    size: usize,
    /// Given text that starts with a record, says where the last whole one ends, or 0.
    cut: F,
}

impl<F: Fn(&[u8]) -> usize> Chunks<F> {
    pub fn new(reader: Reader, first_line: usize, size: usize, cut: F) -> Self {
        Self { reader: Some(reader), rest: Vec::new(), line: first_line, size, cut }
    }

    fn read(&mut self) -> Result<Option<Chunk>> {
        let Some(mut reader) = self.reader.take() else { return Ok(None) };
        let mut bytes = std::mem::take(&mut self.rest);
        loop {
            let wanted = self.size.max(bytes.len());
            bytes.reserve(wanted);
            if reader.by_ref().take(wanted as u64).read_to_end(&mut bytes).map_err(failed)? < wanted {
                return Ok((!bytes.is_empty()).then_some(Chunk { bytes, first_line: self.line }));
            }
            match (self.cut)(&bytes) {
                0 if bytes.len() >= MOST_BYTES => {
                    return Err(Error::invalid(format!(
                        "the record at line {} is longer than 1 GiB: a quote or bracket may be left open",
                        self.line
                    )));
                }
                0 => {}
                end => {
                    (self.rest, self.reader) = (bytes.split_off(end), Some(reader));
                    let first_line = self.line;
                    self.line += lines(&bytes);
                    return Ok(Some(Chunk { bytes, first_line }));
                }
            }
        }
    }
}

impl<F: Fn(&[u8]) -> usize> Iterator for Chunks<F> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// Works on all cores on the chunks of files, in order. `open` and `work` are given the file's index.
pub(super) fn each_chunk<T: Send + 'static, I: Iterator<Item = Result<Chunk>> + 'static>(
    inputs: Arc<[Input]>,
    progress: &Progress,
    open: impl Fn(usize) -> Result<I> + Send + 'static,
    work: impl Fn(usize, &Chunk) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    progress.start(inputs.iter().map(Input::size).sum());
    let (count, named) = (inputs.len(), inputs.clone());
    let open = move |index: usize| {
        let input = named[index].clone();
        let chunks = open(index).map_err(|error| input.blame(error))?;
        Ok(chunks.map(move |chunk| Ok((index, chunk.map_err(|error| input.blame(error))?))))
    };
    let chunks = parallel::produce(move || Ok(parallel::chained(0..count, open)));
    parallel::map(chunks, move |(index, chunk)| {
        work(index, &chunk).map_err(|error| inputs[index].blame(error))
    })
}

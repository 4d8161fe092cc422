//! One column of one row group, encoded and waiting for its place in a file.

use arrow::array::ArrayRef;
use bytes::Bytes;
use parquet::basic::Compression;

use super::map::{Chunk, Encoding, Leaf};
use super::{direct, stock};
use crate::format::Stats;
use crate::{Result, arrays};

/// A Parquet column chunk. Offsets count from its first byte.
#[derive(Default)]
pub(super) struct EncodedLeaf {
    pub parts: Vec<Bytes>,
    /// The parts may go on past this length, with what only the page map names.
    pub len: u64,
    pub map: Leaf,
    /// Where the first data page's header is. Past 0, a dictionary page comes first.
    pub data_offset: u64,
    pub raw_len: u64,
    pub levels: u64,
    pub encodings: Vec<parquet::basic::Encoding>,
}

pub(super) struct EncodedChunk {
    /// Still without its leaves and its first row.
    pub map: Chunk,
    pub leaves: Vec<EncodedLeaf>,
}

impl EncodedChunk {
    /// Encodes an array of a stored type.
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let (encoding, leaves, stats) = match direct::encode(array)? {
            Some((encoding, leaf, stats)) => (encoding, vec![leaf], stats),
            None => (Encoding::Stock, stock::encode(array)?, Stats::of(array)),
        };
        let (rows, decoded_bytes) = (array.len() as u32, arrays::bytes_of(array, 0..array.len()) as u64);
        let map = Chunk { first_row: 0, rows, decoded_bytes, stats, encoding, leaves: Vec::new() };
        Ok(Self { map, leaves })
    }

    pub fn compression(&self) -> Compression {
        match self.map.encoding {
            Encoding::LengthsLz4 => Compression::LZ4_RAW,
            _ => Compression::UNCOMPRESSED,
        }
    }
}

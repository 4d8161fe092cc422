//! A whole version in one file: a line with all but the segments, and then a line for each shelf.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Opened};
use super::shelf::Summary;
use super::{Shelf, State};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Head<S> {
    state: S,
    shelves: Vec<Summary>,
}

impl State {
    pub fn to_checkpoint(&self) -> Result<Vec<u8>> {
        let stored = self.segments.shelves().map(|shelf| shelf.store(&self.definition));
        let (shelves, lines): (_, Vec<_>) = stored.collect::<Result<_>>()?;
        envelope::seal_with_lines(&Head { state: self, shelves }, &lines)
    }

    /// Checks every byte, and parses no segment. `path` is for the errors of those that are parsed later.
    pub fn from_checkpoint(bytes: &Bytes, path: &str) -> Result<Self> {
        let Opened { body: Head::<Self> { mut state, shelves }, writer_features } = envelope::open(bytes)?;
        let breaks: Vec<_> = memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]).collect();
        if breaks.len() != shelves.len() + 1 {
            return Err(Error::corrupt("its lines do not fit their summaries"));
        }
        let origin = (Arc::from(path), state.definition.partition_by.len());
        for (summary, line) in shelves.into_iter().zip(breaks.windows(2)) {
            let shelf = Shelf::unparsed(summary, bytes.slice(line[0] + 1..line[1]), origin.clone());
            state.segments.shelves.push(Arc::new(shelf));
        }
        state.writer_features = writer_features;
        state.check().map(|()| state)
    }
}

//! Rows handed to a write.

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

use crate::task::lock;
use crate::{Error, Result};

/// Batches to write. Their columns match the table's by name, in any order or letter case.
///
/// Batches in memory can be read again if a conflict makes the write run again. A stream cannot,
/// and the write then returns the conflict.
#[derive(Clone)]
pub struct Data(Source);

#[derive(Clone)]
enum Source {
    Batches(Arc<[RecordBatch]>),
    Stream(Arc<Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>>),
}

impl Data {
    /// Batches that arrive while the write runs.
    pub fn stream(batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self(Source::Stream(Arc::new(Mutex::new(Some(batches.boxed())))))
    }

    /// Starts reading the batches.
    pub fn open(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        match &self.0 {
            Source::Batches(batches) => Ok(stream::iter(batches.to_vec()).map(Ok).boxed()),
            Source::Stream(stream) => lock(stream).take().ok_or_else(|| {
                Error::conflict("the input is a stream, which cannot be read again").for_good()
            }),
        }
    }
}

impl From<Vec<RecordBatch>> for Data {
    fn from(batches: Vec<RecordBatch>) -> Self {
        Self(Source::Batches(batches.into()))
    }
}

impl From<RecordBatch> for Data {
    fn from(batch: RecordBatch) -> Self {
        vec![batch].into()
    }
}

impl From<crate::Batches> for Data {
    fn from(batches: crate::Batches) -> Self {
        Self::stream(batches)
    }
}

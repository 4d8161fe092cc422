//! What a statement gives back.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use tarsia::{Commit, Result};

use crate::{Query, reports};

/// What a statement gives back.
#[derive(Debug)]
pub enum Output {
    /// Rows, which are read when asked for.
    Rows(Box<Query>),
    /// A write, which has happened. Inside BEGIN it has no version or bytes yet.
    Written(Commit),
    /// Nothing.
    Done,
}

impl Output {
    pub(crate) fn batch(batch: RecordBatch) -> Result<Self> {
        Query::of_batch(batch).map(|query| Self::Rows(Box::new(query)))
    }

    /// The rows. For a write it is one row that says what it did.
    pub fn into_query(self) -> Result<Query> {
        match self {
            Self::Rows(query) => Ok(*query),
            Self::Written(commit) => Query::of_batch(reports::written(&commit)?),
            Self::Done => Query::of_batch(RecordBatch::new_empty(Arc::new(Schema::empty()))),
        }
    }

    /// Runs [`Self::into_query`] to its end.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.into_query()?.collect().await
    }
}

//! The plain data types of `format-spec.md`. Nothing here does I/O.

mod check;
mod checkpoint;
mod derived;
pub(crate) mod envelope;
mod literal;
mod partition;
mod record;
mod schema;
mod segment;
mod segments;
mod shelf;
mod state;
mod stats;
pub(crate) mod types;
pub(crate) mod varint;
mod widening;

pub(crate) use derived::{Generated, Tracker};
pub(crate) use literal::Literal;
pub(crate) use partition::{Calendar, PartitionField};
pub use partition::{PARTITION_DATE, PARTITION_TIME, Period};
pub(crate) use record::{Action, Entry, Fold, Record};
pub use schema::ROW_ID;
pub(crate) use schema::{Field, FieldId, Schema, fold_case};
pub(crate) use segment::{
    Deletes, FieldRuns, FileRef, LOGGED_BOUNDS, Layer, RowId, RowMap, Segment, SegmentId, Slice,
};
pub(crate) use segments::Segments;
pub(crate) use shelf::Shelf;
pub(crate) use state::{Definition, State};
pub(crate) use stats::{Bound, Stats};
pub(crate) use widening::is_wider;

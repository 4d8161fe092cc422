//! A table format and embedded engine for wide tables whose columns keep changing.
//!
//! Base files are immutable Parquet. An update writes only the cells that it sets, into sidecar
//! files keyed by row position, and a scan lays those over the base.
//!
//! Open a [`Database`], and from it a [`Table`]. Read a [`Snapshot`] of the table with a [`Scan`],
//! and change it in a [`Transaction`]. Every call needs a Tokio runtime with its timer enabled, and
//! uses as many cores as that has workers. `examples/embed.rs` is a whole program.

mod adopt;
mod arrays;
pub mod cast;
mod changes;
mod data;
mod database;
mod error;
mod expression;
mod file;
mod filter;
mod format;
mod inspect;
pub mod int96;
mod job;
mod layer;
mod log;
mod monitor;
mod ops;
mod partition;
pub mod properties;
mod rows;
mod scan;
mod simd;
mod snapshot;
#[doc(hidden)]
pub mod spill;
pub mod store;
mod table;
#[doc(hidden)]
pub mod task;
#[doc(hidden)]
pub mod text;
mod txn;

pub use arrow;
pub use changes::ChangeFeed;
pub use data::Data;
pub use database::Database;
pub use error::{Error, ErrorKind, Result};
pub use expression::{Compiler, Expression, computed};
pub use filter::{ColumnName, Comparison, Filter, Value, col};
pub use format::{PARTITION_DATE, PARTITION_TIME, Period, ROW_ID};
pub use inspect::{ByteUsage, ColumnInfo, FileInfo, HistoryEntry, Verification};
pub use job::{
    BackfillJob, BackfillOutcome, BackfillTask, BackfillWorker, Job, JobMode, JobPlan, JobSpec, Staged,
};
pub use monitor::Monitor;
pub use object_store;
pub use ops::vacuum::Vacuumed;
pub use ops::{
    Backfill, Change, Generation, NewColumn, NewValue, Optimize, Overwrite, Sorter, TableSpec, Translator,
};
pub use scan::{Batches, Estimate, Scan, Split};
pub use snapshot::{PartitionBy, Snapshot};
pub use store::Options;
pub use table::{Table, Version};
pub use tokio;
pub use txn::{Commit, Savepoint, Transaction};

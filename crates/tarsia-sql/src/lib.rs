//! SQL for Tarsia tables, on DataFusion.
//!
//! A [`Session`] runs statements. A [`TarsiaProvider`] puts one table version in a program's own
//! DataFusion context.
//!
//! Modules use only those that come after them here: `table` and `script`, which callers use;
//! `statements`; `bind`, which plans queries; `session`; `query`; `semantics`; `spilling`; and
//! `syntax`, `files` and `provider`.
//!
//! The large calls return boxed futures. The body of an `async fn` is compiled again in every crate
//! that awaits it, and these bodies hold the whole planner and engine.

mod bind;
mod error;
mod files;
mod layout;
mod names;
mod output;
mod provider;
mod query;
mod reports;
mod scratch;
mod script;
mod semantics;
mod session;
mod settings;
mod shallow;
mod source;
mod spilling;
mod stack;
mod statements;
mod syntax;
mod table;
mod transaction;
mod types;

pub use datafusion;
pub use files::{Exported, FileOptions, Progress, csv_header, csv_lines, export, json_lines};
pub use layout::Layout;
pub use names::{closest, quote_name};
pub use output::Output;
pub use provider::TarsiaProvider;
pub use query::Query;
pub use session::Session;
pub use source::{Source, Spool};
pub use statements::DryRun;
pub use syntax::{Statement, is_complete};
pub use table::{ImportMode, Imported, Keyed, SqlTable};
pub use types::{type_name, type_named};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

/// How long VACUUM keeps superseded versions, unless told otherwise.
pub const DEFAULT_RETENTION: std::time::Duration = std::time::Duration::from_hours(7 * 24);

/// Values for the `@name` parameters of a statement, by name without the `@`.
pub type Parameters = std::collections::HashMap<String, datafusion::common::ScalarValue>;

//! SQL for Tarsia tables, on DataFusion.
//!
//! A [`Session`] runs statements. A [`TarsiaProvider`] puts one table version in a program's own
//! DataFusion context.
//!
//! The large calls return boxed futures. The body of an `async fn` is compiled again in every crate
//! that awaits it, and these bodies hold the whole planner and engine.

mod bind;
mod error;
mod files;
mod provider;
mod query;
mod semantics;
mod session;
mod settings;
mod source;
mod spilling;
mod stack;
mod statements;
mod syntax;
mod table;
mod transaction;

pub use datafusion;
pub use error::{closest, suggestion};
pub use files::{
    Exported, FileOptions, FileReader, ImportMode, Imported, Progress, csv_header, csv_lines, export,
    json_lines,
};
pub use provider::TarsiaProvider;
pub use query::Query;
pub use semantics::{type_name, type_named};
pub use session::{Output, Parameters, Session};
pub use source::{Source, Spool};
pub use syntax::{Statement, is_complete};
pub use table::{Keyed, Layout, SqlTable};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

/// How long VACUUM keeps superseded versions, unless told otherwise.
pub const DEFAULT_RETENTION: std::time::Duration = std::time::Duration::from_hours(7 * 24);

/// A name as SQL, in quotes if it needs them.
pub fn quote_name(name: &str) -> String {
    use datafusion::sql::sqlparser::keywords::{
        ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
    };
    let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let keyword =
        ALL_KEYWORDS.binary_search(&name.to_uppercase().as_str()).map(|index| ALL_KEYWORDS_INDEX[index]);
    let is_reserved = keyword.is_ok_and(|keyword| {
        RESERVED_FOR_COLUMN_ALIAS.contains(&keyword) || RESERVED_FOR_TABLE_ALIAS.contains(&keyword)
    });
    // These would be read as a value, or as the start of a clause.
    let is_special = [
        "null",
        "true",
        "false",
        "default",
        "case",
        "not",
        "interval",
        "primary",
        "foreign",
        "constraint",
        "localtime",
        "localtimestamp",
        "user",
    ]
    .contains(&name.to_lowercase().as_str())
        || keyword.is_ok() && name.to_lowercase().starts_with("current_");
    if is_word && !is_reserved && !is_special {
        name.into()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

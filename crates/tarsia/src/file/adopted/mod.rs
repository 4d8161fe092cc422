//! Parquet files that another program wrote.
//!
//! Adoption reads such a file once, and writes the page map that it lacks as a file of its own.
//! Besides the usual contents, an entry holds the column's Parquet schema and each leaf's codec.
//! So a scan never parses the footer, and checks each page as it does in our own files.

mod footer;
mod header;
mod levels;
pub(super) mod schema;
mod survey;

pub(crate) use footer::Foreign;

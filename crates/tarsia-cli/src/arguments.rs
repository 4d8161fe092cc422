//! The command line's grammar.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Wide tables whose columns keep changing: updates write only the changed cells.
#[derive(Parser)]
#[command(name = "tarsia", version, after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

const EXAMPLES: &str = "Examples:
  tarsia import db flights flights.csv --null NA
  tarsia sql db \"ALTER TABLE flights ADD COLUMN gain INT; UPDATE flights SET gain = dep_delay - arr_delay\"
  tarsia sql db \"SELECT * FROM flights WHERE carrier = @c LIMIT 5\" --param c=UA --format csv
  tarsia info db flights";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Runs SQL: the given statements, a file, or else standard input
    Sql(Sql),
    /// Loads Parquet or CSV files into a table
    Import(Import),
    /// Lists the tables, or shows one table's columns, layers and bytes
    Info(Tables),
    /// Checks every checksum and invariant of the kept versions
    Verify(Tables),
}

#[derive(Args)]
pub(crate) struct Sql {
    /// A path, or an s3://, gs:// or az:// URL
    pub db: String,
    /// Statements, separated by semicolons
    #[arg(allow_hyphen_values = true)]
    pub sql: Option<String>,
    /// Reads the statements from a file
    #[arg(short, long, conflicts_with = "sql")]
    pub file: Option<PathBuf>,
    /// A value for @NAME. It is a number if it is written as one, and else text; NAME:TYPE=VALUE says which
    #[arg(long, value_name = "NAME=VALUE")]
    pub param: Vec<String>,
    /// How rows are printed
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Says how much each statement would read, and changes nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

#[derive(Args)]
pub(crate) struct Import {
    /// A path, or an s3://, gs:// or az:// URL
    pub db: String,
    /// The table to load
    pub table: String,
    /// Files of one format, with the same columns
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// What to do about the table
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// A column, or a period such as day(ts). Repeat it for several
    #[arg(long, value_name = "COL")]
    pub partition_by: Vec<String>,
    /// CSV text that means NULL, beside an empty cell
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Option<String>,
    /// What separates CSV cells, if the header does not make it plain
    #[arg(long, value_name = "CHAR")]
    pub delimiter: Option<String>,
    /// csv or parquet, if the files' names do not say
    #[arg(long)]
    pub format: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub(crate) enum Mode {
    /// Makes a new table
    #[default]
    Create,
    /// Adds to the table's rows
    Append,
    /// Replaces the table's rows
    Overwrite,
}

#[derive(Args)]
pub(crate) struct Tables {
    /// A path, or an s3://, gs:// or az:// URL
    pub db: String,
    /// By default, every table
    pub table: Option<String>,
}

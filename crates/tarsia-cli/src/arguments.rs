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
  tarsia info db flights
  tarsia export db flights flights.parquet
  tarsia sql db";

const SQL_EXAMPLES: &str = "Examples:
  tarsia sql db
  tarsia sql db \"SELECT * FROM flights WHERE carrier = @c LIMIT 5\" --param c=UA --format csv
  tarsia sql db -f nightly.sql --param day=2024-03-01 --dry-run
  tarsia sql :memory: \"SELECT count(*) FROM 'logs/*.parquet'\"";

const IMPORT_EXAMPLES: &str = "Examples:
  tarsia import db flights flights.csv --null NA
  tarsia import db events 'logs/*.jsonl.gz' --partition-by 'day(ts)'
  tarsia import db orders march.csv --mode append --encoding windows-1252 --date-order dmy
  unzip -p data.zip | tarsia import db data -";

const ADOPT_EXAMPLES: &str = "Examples:
  tarsia adopt db events warehouse/events
  tarsia adopt s3://bucket/db trips s3://bucket/raw/trips.parquet";

const EXPORT_EXAMPLES: &str = "Examples:
  tarsia export db flights flights.parquet
  tarsia export db flights before.csv.gz --version 3
  tarsia export db flights late.xlsx --columns carrier,dep_delay --where 'dep_delay > 60'";

const COMPLETION_EXAMPLES: &str = "Examples:
  source <(tarsia completions bash)
  tarsia completions fish > ~/.config/fish/completions/tarsia.fish";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Runs SQL: the given statements, a file, standard input, or else a shell
    #[command(after_help = SQL_EXAMPLES)]
    Sql(Sql),
    /// Loads CSV, TSV, JSON, Parquet or Arrow files into a table
    #[command(after_help = IMPORT_EXAMPLES)]
    Import(Box<Import>),
    /// Makes a table of Parquet files where they lie, without copying or changing them
    #[command(after_help = ADOPT_EXAMPLES)]
    Adopt(Adopt),
    /// Writes a table's current or earlier rows to a Parquet, CSV, TSV, JSON Lines or xlsx file
    #[command(after_help = EXPORT_EXAMPLES)]
    Export(Export),
    /// Lists the tables, or shows one table's columns, layers and bytes
    Info(Tables),
    /// Checks every checksum and invariant of the kept versions
    Verify(Tables),
    /// Prints the script that makes a shell complete this command
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Sql {
    /// A path, an s3://, gs:// or az:// URL, or :memory:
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
    Jsonl,
    /// CSV in which a row of NULLs is not blank, so that an import keeps it.
    #[value(skip)]
    ExportedCsv,
}

#[derive(Args)]
pub(crate) struct Import {
    /// A path, or an s3://, gs:// or az:// URL
    pub db: String,
    /// The table to load
    pub table: String,
    /// Files or patterns of one format, compressed or not. - is standard input
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    /// What to do about the table
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// Columns, or a period such as day(ts)
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    pub partition_by: Vec<String>,
    /// csv, tsv, json, parquet or arrow, if the files do not make it plain
    #[arg(long)]
    pub format: Option<String>,
    /// The encoding of text without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// The type of a column of CSV or JSON, such as zip=STRING. Repeat it for several
    #[arg(long, value_name = "COL=TYPE")]
    pub types: Vec<String>,
    /// Text that means NULL in every column. Repeat it for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = CSV)]
    pub null: Vec<String>,
    /// What separates cells, if it is not a comma, semicolon, tab or bar
    #[arg(long, value_name = "CHAR", help_heading = CSV)]
    pub delimiter: Option<String>,
    /// What encloses cells, or none [default: "]
    #[arg(long, value_name = "CHAR", help_heading = CSV)]
    pub quote: Option<String>,
    /// The decimal mark, where 1.234 could be either
    #[arg(long, value_name = "MARK", value_parser = [".", ","], help_heading = CSV)]
    pub decimal: Option<String>,
    /// Whether the day or the month is first in 01/02/2024
    #[arg(long, value_name = "ORDER", value_parser = ["dmy", "mdy"], help_heading = CSV)]
    pub date_order: Option<String>,
    /// The number of lines above the header
    #[arg(long, value_name = "N", help_heading = CSV)]
    pub skip: Option<String>,
    /// The first line is a row
    #[arg(long, help_heading = CSV)]
    pub no_header: bool,
    /// Column names to use in place of the header's
    #[arg(long, value_name = "A,B,C", help_heading = CSV)]
    pub names: Option<String>,
    /// Fills short rows with NULL, and drops cells that have no column
    #[arg(long, help_heading = CSV)]
    pub ragged: bool,
}

const CSV: &str = "CSV options";

#[derive(Args)]
pub(crate) struct Adopt {
    /// A path, or an s3://, gs:// or az:// URL
    pub db: String,
    /// The table to create
    pub table: String,
    /// A file, or a folder whose key=value folders become partitions. It is local, or in the database's bucket
    pub path: String,
}

#[derive(Args)]
pub(crate) struct Export {
    /// A path, or an s3://, gs:// or az:// URL
    pub db: String,
    /// The table to read
    pub table: String,
    /// The file to write, or - for CSV on standard output
    pub out: PathBuf,
    /// A version's number or tag [default: the latest]
    #[arg(long, value_name = "N")]
    pub version: Option<String>,
    /// The columns to write [default: all]
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// An SQL condition that the rows must pass
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// parquet, csv, tsv, jsonl or xlsx; text can add .gz or .zst [default: the end of the name]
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

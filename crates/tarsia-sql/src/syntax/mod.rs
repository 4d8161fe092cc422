//! Parsing. Queries and expressions are sqlparser's. Statements are our own, so that each clause
//! that parses is a clause that runs.

mod alter;
mod change;
mod create;
mod depth;
mod dialect;
mod parser;
mod tokens;
mod trees;

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::ast::{self, Expr, Ident, Query, TableVersion, TableWithJoins};
pub(crate) use depth::{MAX_CHAIN, too_deep};
pub(crate) use parser::{parse_expression, parse_partition, parse_query, parse_script};
use tarsia::{Data, Optimize, PartitionBy};
pub use tokens::is_complete;
pub(crate) use trees::{
    alias, all_of, alone, binary, conjuncts, is_subquery, qualified, quoted, relation_name, select,
    table_factor,
};

/// A parsed statement.
#[derive(Clone)]
pub struct Statement {
    pub(crate) text: String,
    pub(crate) kind: Kind,
}

impl Statement {
    /// The statement as it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it makes a stored table, and with it the database if there is none yet.
    pub fn creates_table(&self) -> bool {
        matches!(&self.kind, Kind::Create(create) if !create.temporary)
    }
}

impl std::fmt::Debug for Statement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone)]
pub(crate) enum Kind {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        inner: Box<Kind>,
    },
    Create(Box<Create>),
    CreateView {
        name: String,
        query: Box<Query>,
        replace: bool,
    },
    Drop {
        name: String,
        is_view: bool,
        if_exists: bool,
    },
    /// A change to one existing table.
    Write(String, Box<Write>),
    Vacuum {
        table: String,
        retain_hours: Option<f64>,
        dry_run: bool,
    },
    Show(Show),
    Set {
        name: String,
        value: String,
    },
    Begin,
    Commit,
    Rollback,
}

#[derive(Clone)]
pub(crate) enum Show {
    Tables,
    Columns(String),
    Create(String),
    Partitions(String),
    Tags(String),
}

#[derive(Clone)]
pub(crate) struct ColumnDef {
    pub name: String,
    /// Unspecified for a generated column that takes its expression's.
    pub data_type: ast::DataType,
    pub generated: Option<Expr>,
    pub not_null: bool,
    pub default: Option<Expr>,
    pub comment: Option<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Create {
    pub name: String,
    pub replace: bool,
    pub if_not_exists: bool,
    pub temporary: bool,
    pub columns: Vec<ColumnDef>,
    /// Columns that the partition clause declares, as Hive has it.
    pub partition_columns: Vec<ColumnDef>,
    pub partition_by: Vec<PartitionBy>,
    /// Set for `PARTITION BY ts`, which means days if the column is a timestamp.
    pub timestamps_by_day: bool,
    pub cluster_by: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub query: Option<Box<Query>>,
}

/// Columns with their values. Without a value, a column is filled by the query.
pub(crate) type PartitionValues = Vec<(String, Option<Expr>)>;

#[derive(Clone)]
pub(crate) enum Write {
    Insert(Insert),
    Change(RowChange),
    Alter(Alter),
    Restore {
        version: AsOf,
        columns: Vec<String>,
        filter: Option<Expr>,
    },
    Optimize {
        how: Optimize,
        filter: Option<Expr>,
    },
    /// Adds columns, typed by the values that the change then fills them with.
    AddAndFill(RowChange),
    Append(Data),
    Overwrite {
        data: Data,
        filter: Option<Expr>,
        schema: Option<arrow::datatypes::SchemaRef>,
    },
    /// Sets columns at the addresses in the first. Each has its index among those of the rows.
    UpdateByAddress {
        rows: crate::Source,
        columns: Vec<(String, usize)>,
    },
}

impl Write {
    /// What the history calls it.
    pub fn operation(&self) -> &'static str {
        match self {
            Self::Insert(insert) if insert.overwrite => "OVERWRITE",
            Self::Overwrite { .. } => "OVERWRITE",
            Self::Insert(_) | Self::Append(_) => "APPEND",
            Self::Change(change) => change.operation,
            Self::UpdateByAddress { .. } => "UPDATE",
            Self::AddAndFill(_) | Self::Alter(Alter::AddColumns { .. }) => "ADD COLUMNS",
            Self::Alter(_) => "ALTER",
            Self::Restore { .. } => "RESTORE",
            Self::Optimize { .. } => "OPTIMIZE",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Insert {
    pub overwrite: bool,
    pub partition: PartitionValues,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub query: Box<Query>,
}

/// UPDATE, DELETE or MERGE.
#[derive(Clone, Default)]
pub(crate) struct RowChange {
    pub operation: &'static str,
    pub alias: Option<Ident>,
    pub evolve: bool,
    pub source: Vec<TableWithJoins>,
    pub condition: Option<Expr>,
    pub clauses: Vec<Clause>,
    /// Values come from a caller's data, so they must have the column's kind of type already.
    pub strict: bool,
    /// With such data, pairs of the table's key column and the data's own.
    pub keys: Vec<(String, String)>,
}

impl RowChange {
    /// An UPDATE or DELETE.
    pub fn of_matches(operation: &'static str, action: Action, condition: Option<Expr>) -> Self {
        Self {
            operation,
            condition,
            clauses: vec![Clause { when: When::Matched, condition: None, action }],
            ..Self::default()
        }
    }
}

#[derive(Clone)]
pub(crate) struct Clause {
    pub when: When,
    pub condition: Option<Expr>,
    pub action: Action,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum When {
    Matched,
    NotInTarget,
    NotInSource,
}

/// Without assignments, every column comes from the source's column of its name.
#[derive(Clone)]
pub(crate) enum Action {
    Update(Option<Vec<(String, Expr)>>),
    /// With no names, the values fill the table's columns in order.
    Insert(Option<(Vec<String>, Vec<Expr>)>),
    Delete,
    Nothing,
}

#[derive(Clone)]
pub(crate) enum Alter {
    AddColumns { columns: Vec<ColumnDef>, if_not_exists: bool },
    DropColumns { names: Vec<String>, if_exists: bool },
    RenameColumn(String, String),
    SetType(String, ast::DataType),
    SetExpression(String, Expr),
    SetProperties(BTreeMap<String, String>),
    CreateTag(String, Option<AsOf>),
    DropTag(String),
    ClonePartition { from: PartitionValues, to: PartitionValues, overwrite: bool },
    DropPartition { filter: Expr, if_exists: bool },
}

/// Which version of a table.
#[derive(Clone, Debug)]
pub(crate) enum AsOf {
    /// A number or a tag.
    Version(Expr),
    Time(Expr),
}

impl AsOf {
    pub fn from_ast(version: TableVersion) -> tarsia::Result<Self> {
        match version {
            TableVersion::VersionAsOf(number) => Ok(Self::Version(number)),
            TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time) => Ok(Self::Time(time)),
            other => tokens::tag_of(&other).map(Self::Version).ok_or_else(|| refuse(other)),
        }
    }
}

pub(crate) fn refuse(what: impl std::fmt::Display) -> tarsia::Error {
    tarsia::Error::unsupported(format!("{} is not supported", what.to_string().trim()))
}

//! Writes from rows that are joined with the table by key.

use datafusion::sql::sqlparser::ast::BinaryOperator;
use tarsia::{Commit, Error, ROW_ID, Result};

use super::SqlTable;
use crate::Source;
use crate::names::same_name;
use crate::syntax::{
    Action, Clause, RowChange, When, Write, all_of, alone, binary, qualified, quoted, table_factor,
};

const SOURCE: &str = "source";
const SOURCE_DATA: &str = "#data";

/// Rows to join with a table.
#[derive(Clone, Debug)]
pub struct Keyed {
    /// The rows.
    pub rows: Source,
    /// Pairs of the table's key column and the rows' own. `_rowid` alone needs no join.
    pub on: Vec<(String, String)>,
    /// Pairs of the table's column and the rows' own. By default, all but the keys, by name.
    pub columns: Option<Vec<(String, String)>>,
}

impl SqlTable {
    /// Adds columns and fills them from the source rows with the same key, as one version.
    pub async fn add_columns_from(&self, source: Keyed) -> Result<Commit> {
        let (change, text) = source.change("add_columns", false)?;
        self.write_joined(Write::AddAndFill(change), text, source).await
    }

    /// Sets columns from the source rows with the same key.
    pub async fn update_from(&self, source: Keyed) -> Result<Commit> {
        let (change, text) = source.change("update_from", false)?;
        let key = match source.on.as_slice() {
            [(target, key)] if target.eq_ignore_ascii_case(ROW_ID) => key,
            _ => return self.write_joined(Write::Change(change), text, source).await,
        };
        let pairs = [(ROW_ID.to_owned(), key.clone())].into_iter().chain(source.value_columns()?);
        let pairs =
            pairs.map(|(target, own)| Ok((target, source.index_of(&own)?))).collect::<Result<Vec<_>>>()?;
        self.write(Write::UpdateByAddress { rows: source.rows, columns: pairs }, text).await
    }

    /// Sets columns from the source rows with the same key, and inserts the others.
    pub async fn upsert(&self, source: Keyed) -> Result<Commit> {
        let (change, text) = source.change("upsert", true)?;
        self.write_joined(Write::Change(change), text, source).await
    }

    async fn write_joined(&self, write: Write, text: String, source: Keyed) -> Result<Commit> {
        self.write_with(write, text, [(SOURCE_DATA.into(), source.rows)].into()).await
    }
}

impl Keyed {
    fn index_of(&self, name: &str) -> Result<usize> {
        let found = self.rows.schema().fields.iter().position(|field| same_name(field.name(), name));
        found.ok_or_else(|| Error::invalid(format!("the data has no column {name:?}")))
    }

    fn value_columns(&self) -> Result<Vec<(String, String)>> {
        let keys = self.on.iter().map(|(_, key)| self.index_of(key)).collect::<Result<Vec<_>>>()?;
        let others = self.rows.schema().fields.iter().enumerate().filter(|(index, _)| !keys.contains(index));
        let columns = self.columns.clone().unwrap_or_else(|| {
            others.map(|(_, field)| (field.name().clone(), field.name().clone())).collect()
        });
        columns.iter().try_for_each(|(_, own)| self.index_of(own).map(drop))?;
        Ok(columns)
    }

    /// The MERGE that the call stands for, and the call as the history shows it.
    fn change(&self, call: &str, inserts: bool) -> Result<(RowChange, String)> {
        let (target, source, columns) = (quoted("target"), quoted(SOURCE), self.value_columns()?);
        let equal = |(theirs, own): &(String, String)| {
            binary(qualified(&target, theirs), BinaryOperator::Eq, qualified(&source, own))
        };
        let condition = all_of(self.on.iter().map(equal))
            .ok_or_else(|| Error::invalid("at least one key column is needed"))?;
        if columns.is_empty() && !inserts {
            return Err(Error::invalid("the data has no column beside its keys"));
        }
        let values = |pairs: &[(String, String)]| {
            pairs.iter().map(|(theirs, own)| (theirs.clone(), qualified(&source, own))).collect::<Vec<_>>()
        };
        let update =
            if columns.is_empty() { Action::Nothing } else { Action::Update(Some(values(&columns))) };
        let mut change =
            RowChange::of_matches(if inserts { "MERGE" } else { "UPDATE" }, update, Some(condition));
        if inserts {
            let action =
                Action::Insert(Some(values(&[self.on.clone(), columns].concat()).into_iter().unzip()));
            change.clauses.push(Clause { when: When::NotInTarget, condition: None, action });
        }
        change.source = vec![alone(table_factor(SOURCE_DATA, Some(source)))];
        let keys: Vec<_> = self.on.iter().map(|(key, _)| key.as_str()).collect();
        Ok((
            RowChange { alias: Some(target), strict: true, keys: self.on.clone(), ..change },
            format!("{call} on {}", keys.join(", ")),
        ))
    }
}

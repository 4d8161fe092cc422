//! INSERT INTO and INSERT OVERWRITE.

use std::ops::ControlFlow;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, SetExpr, visit_expressions};
use futures::StreamExt;
use tarsia::{Data, Error, Filter, Overwrite, PartitionBy, Result, Snapshot, Transaction};

use super::alter::borrowed;
use super::rows::{RowMaker, default_of, is_default, writable_names};
use crate::bind::{Binder, exact_literal};
use crate::error::OrError;
use crate::layout::other_partition_spec;
use crate::names::same_name;
use crate::syntax::{Insert, is_subquery};

/// The rows of a bare VALUES, unless one of them needs a query.
pub(super) fn literal_rows(insert: &Insert) -> Option<&ast::Values> {
    let query = (!insert.by_name).then_some(&insert.query)?;
    let SetExpr::Values(values) = &*query.body else { return None };
    let subquery = visit_expressions(values, |expr| {
        if is_subquery(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let is_bare = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty();
    (is_bare && query.for_clause.is_none() && subquery.is_continue()).then_some(values)
}

fn check_width(table: &Snapshot, columns: &[String], values: usize) -> Result<()> {
    if columns.len() == values {
        return Ok(());
    }
    let shown =
        if columns.len() > 8 { format!("{}, ...", columns[..8].join(", ")) } else { columns.join(", ") };
    Err(Error::invalid(format!(
        "{values} values are given for {} columns of table {:?} ({shown})",
        columns.len(),
        table.name()
    )))
}

impl Binder<'_> {
    pub(super) async fn insert(&self, insert: &Insert, txn: &mut Transaction) -> Result<()> {
        let table = txn.snapshot();
        check_partition_clause(&table, insert)?;
        let fixed = self.partition_values(&table, &insert.partition)?;
        let is_fixed = |name: &str| fixed.iter().any(|(fixed, _)| same_name(fixed, name));
        if let Some(name) = insert.columns.iter().find(|name| is_fixed(name)) {
            return Err(Error::invalid(format!(
                "column {name:?} gets its value from the PARTITION clause, so leave it out of the list"
            )));
        }
        let mut columns =
            if insert.columns.is_empty() { writable_names(&table) } else { insert.columns.clone() };
        columns.retain(|name| !is_fixed(name));
        // As in Hive, partition columns without a value follow a list that leaves them out.
        for (name, _) in insert.partition.iter().filter(|(_, value)| value.is_none()) {
            if !columns.iter().any(|listed| same_name(listed, name)) {
                columns.push(name.clone());
            }
        }
        // Hive fills them in the clause's order, and we in the table's, so the two have to agree.
        let place = |name: &String| columns.iter().position(|column| same_name(column, name));
        if insert.columns.is_empty()
            && !insert.by_name
            && !insert.partition.iter().filter_map(|(name, _)| place(name)).is_sorted()
        {
            return Err(Error::invalid(format!(
                "the PARTITION clause must list its columns in the order that table {:?} has them",
                table.name()
            )));
        }
        let constants: Vec<_> = fixed.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();

        let data: Data = if let Some(values) = literal_rows(insert) {
            self.rows_of(
                values,
                &columns,
                &RowMaker::new(self, &table, &columns, true)?.for_insert(&table, constants)?,
                &table,
            )?
            .into()
        } else {
            let (schema, batches) = self.query(insert.query.clone()).await?.stream().await?;
            let mut taken: Vec<_> = (0..schema.fields.len()).collect();
            if insert.by_name || taken.len() > columns.len() {
                taken.retain(|&index| !is_fixed(schema.field(index).name()));
            }
            if insert.by_name {
                columns = taken.iter().map(|&index| schema.field(index).name().clone()).collect();
            }
            check_width(&table, &columns, taken.len())?;
            let maker = RowMaker::new(self, &table, &columns, true)?.for_insert(&table, constants)?;
            maker.check(schema.project(&taken)?.fields())?;
            let rows =
                move |batch: RecordBatch| maker.batch(batch.project(&taken)?.columns(), batch.num_rows());
            Data::stream(batches.map(move |batch| batch.and_then(&rows)))
        };

        if !insert.overwrite {
            return txn.append(data).await;
        }
        let names_it = !fixed.is_empty() && fixed.len() == table.partition_by().len();
        txn.overwrite(
            data,
            &if names_it {
                Overwrite::Where(Filter::partition(&borrowed(&fixed)))
            } else {
                Overwrite::WrittenPartitions
            },
        )
        .await
    }

    /// Each value is cast to its own column. A query would first find one type for all the rows.
    fn rows_of(
        &self,
        values: &ast::Values,
        columns: &[String],
        maker: &RowMaker,
        table: &Snapshot,
    ) -> Result<RecordBatch> {
        values.rows.iter().try_for_each(|row| check_width(table, columns, row.len()))?;
        let column = |(index, field): (usize, &Field)| {
            let value = |row: &ast::Parens<Vec<ast::Expr>>| match &row[index] {
                word if is_default(word) => {
                    ScalarValue::try_from_array(&default_of(table, field)?, 0).or_error()
                }
                value => self.constant(&exact_literal(value.clone(), field.data_type())),
            };
            let values = values.rows.iter().map(value).collect::<Result<Vec<_>>>()?;
            let cast_run = |run: &[ScalarValue]| {
                crate::semantics::assign(
                    &ScalarValue::iter_to_array(run.to_vec()).or_error()?,
                    field.data_type(),
                    &self.zone(),
                )
            };
            let runs = values
                .chunk_by(|a, b| a.data_type() == b.data_type())
                .map(cast_run)
                .collect::<Result<Vec<ArrayRef>>>()?;
            Ok(arrow::compute::concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        };
        let named = |(index, field): (usize, &Field)| {
            column((index, field))
                .map_err(|error: Error| error.context(format_args!("column {:?}", field.name())))
        };
        maker.batch(
            &maker.columns.iter().enumerate().map(named).collect::<Result<Vec<_>>>()?,
            values.rows.len(),
        )
    }
}

/// A PARTITION clause names each column that the table is partitioned by the value of.
fn check_partition_clause(table: &Snapshot, insert: &Insert) -> Result<()> {
    let by_value = |part: &PartitionBy| {
        if let PartitionBy::Value(name) = part { Some(name.to_lowercase()) } else { None }
    };
    let mut wanted: Vec<_> = table.partition_by().iter().filter_map(by_value).collect();
    let mut named: Vec<_> = insert.partition.iter().map(|(name, _)| name.to_lowercase()).collect();
    wanted.sort();
    named.sort();
    if named.is_empty() || named == wanted {
        return Ok(());
    }
    let given: Vec<_> = insert.partition.iter().map(|(name, _)| PartitionBy::Value(name.clone())).collect();
    Err(other_partition_spec(table, &given))
}

//! Each kind of write, as calls on a transaction.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use tarsia::{Change, Overwrite, Result, Transaction};

use super::optimize::SpillingSorter;
use crate::bind::{Binder, Target};
use crate::syntax::{AsOf, Write};

impl Binder<'_> {
    pub(super) async fn apply(&self, write: &Write, txn: &mut Transaction) -> Result<()> {
        match write {
            Write::Insert(insert) => self.aimed_at(txn, false, false).insert(insert, txn).await,
            Write::Change(change) => self.change(change, txn).await,
            Write::AddAndFill(change) => self.add_and_fill(change, txn).await,
            Write::Alter(alter) => self.alter(alter, txn).await,
            Write::Append(data) => txn.append(data.clone()).await,
            Write::Overwrite { data, filter, schema } => {
                let what = match (schema, filter) {
                    (Some(schema), _) => Overwrite::Table(schema.clone()),
                    (_, Some(_)) => {
                        Overwrite::Where(self.rows_to_write(&txn.snapshot(), filter.as_ref()).await?)
                    }
                    _ => Overwrite::All,
                };
                txn.overwrite(data.clone(), &what).await
            }
            Write::UpdateByAddress { rows, columns } => {
                for (name, index) in &columns[1..] {
                    tarsia::cast::check_extension(
                        rows.schema().field(*index),
                        &txn.snapshot().column(name)?,
                    )?;
                }
                let change = |batch: RecordBatch| async move {
                    let named = columns.iter().map(|(name, index)| (name, batch.column(*index).clone()));
                    let mut values = RecordBatch::try_from_iter(named)?;
                    let rows = tarsia::cast::assign(&values.remove_column(0), &DataType::UInt64)
                        .map_err(|error| error.context(tarsia::ROW_ID))?;
                    Ok(Change::update(arrow::array::AsArray::as_primitive(&rows).clone(), values))
                };
                txn.change_rows(rows.stream().and_then(change)).await
            }
            Write::Restore { version, columns, filter } => {
                let version = self.version_number(txn, version).await?;
                if columns.is_empty() {
                    return txn.restore(version).await;
                }
                let filter = self.rows_to_write(&txn.snapshot(), filter.as_ref()).await?;
                txn.restore_columns(version, &columns.iter().map(String::as_str).collect::<Vec<_>>(), &filter)
                    .await
            }
            Write::Optimize { how, filter } => {
                let filter = self.filter(&txn.snapshot(), filter.as_ref()).await?;
                txn.optimize(*how, &filter, Some(&SpillingSorter::new(self))).await
            }
        }
    }

    /// The same binder, seeing the table as `txn` has it now.
    pub(super) fn aimed_at(&self, txn: &Transaction, row_wise: bool, evolve: bool) -> Self {
        let rows = if row_wise { txn.row_wise_snapshot() } else { txn.snapshot() };
        Self { target: Some(Target { rows, whole: txn.snapshot(), evolve }), ..self.clone() }
    }

    pub(super) async fn version_number(&self, txn: &Transaction, as_of: &AsOf) -> Result<u64> {
        Ok(match self.version(as_of)? {
            tarsia::Version::Number(number) => number,
            other => self.session.handle(txn.snapshot().name())?.snapshot_at(other).await?.version(),
        })
    }
}

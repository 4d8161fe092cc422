//! Replacing rows by others in one step.

use std::sync::Arc;

use arrow::datatypes::Schema;
use foldhash::HashSet;
use futures::TryStreamExt;

use super::append::Appender;
use crate::format::Segment;
use crate::scan::{Columns, Predicate};
use crate::snapshot::Scope;
use crate::{Data, Error, Filter, Result, TableSpec, Transaction};

/// Which rows an overwrite replaces.
#[derive(Clone, Debug)]
pub enum Overwrite {
    /// Every row.
    All,
    /// The rows that pass the filter. The new rows must pass it too.
    Where(Filter),
    /// Every partition that a new row belongs to. In an unpartitioned table, every row.
    WrittenPartitions,
    /// Every row, and the columns too, which become these. Older versions keep theirs.
    Table(Arc<Schema>),
}

impl Transaction {
    /// Replaces rows with `data`.
    ///
    /// If another writer changes the same partitions meanwhile, the commit fails with a conflict
    /// and is not tried again, so that the other's rows are not lost.
    pub async fn overwrite(&mut self, data: impl Into<Data>, what: &Overwrite) -> Result<()> {
        let outcome = self.try_overwrite(data, what).await;
        self.explained(outcome).await
    }

    async fn try_overwrite(&mut self, data: impl Into<Data>, what: &Overwrite) -> Result<()> {
        let (mut txn, mut batches) = (self.fork("OVERWRITE"), data.into().open()?);
        if let Overwrite::Table(schema) = what {
            txn.create(&TableSpec::replacing(&txn.snapshot(), schema))?;
        }
        let state = txn.state();
        let predicate = match what {
            Overwrite::Where(filter) => match Predicate::bind(filter, &state)? {
                Some(predicate) if predicate.is_on_partition_values() => Some(predicate),
                _ => txn.row_wise_snapshot().admit(&Columns::default(), filter)?,
            },
            _ => None,
        };
        let mut appender = Appender::new(&txn)?;
        while let Some(batch) = batches.try_next().await? {
            appender.write_batch(&batch).await?;
        }
        txn.replace_rows(appender.finish().await?, what, predicate).await?;
        self.join(txn)
    }

    /// Puts segments that are already written in the place of rows.
    pub(crate) async fn replace_rows(
        &mut self,
        segments: Vec<Segment>,
        what: &Overwrite,
        predicate: Option<Arc<Predicate>>,
    ) -> Result<()> {
        let state = self.state();
        let (scope, replaced) =
            if matches!(what, Overwrite::WrittenPartitions) && !state.definition.partition_by.is_empty() {
                let written: HashSet<_> = segments.iter().map(|segment| segment.partition.clone()).collect();
                let replaced =
                    state.segments.all()?.into_iter().filter(|segment| written.contains(&segment.partition));
                let replaced = replaced.map(|segment| (segment.id, None)).collect();
                (Scope::Listed(written), replaced)
            } else {
                (Scope::Matching(predicate.clone()), self.matching_sets(predicate.clone()).await?)
            };
        self.draft.overwritten.push(scope);
        self.draft.report.rows_matched += self.delete_rows(replaced, false).await?;
        let inserted = self.add_segments(segments)?;
        self.draft.report.rows_changed += inserted;

        if predicate.is_some() {
            let added = self.draft.state.segments.from(state.next_segment)?;
            let passing = self
                .matching_among(added, predicate)?
                .try_fold(0, |rows, target| async move { Ok(rows + target.len() as u64) });
            if let outside @ 1.. = inserted - passing.await? {
                return Err(Error::invalid(format!(
                    "{outside} of the new rows do not pass the filter of the rows that they replace"
                )));
            }
        }
        Ok(())
    }
}

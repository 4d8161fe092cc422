//! Saying how much a scan would read.

use crate::Result;
use crate::format::{Bound, Layer, Stats};
use foldhash::{HashMap, HashSet};

use super::{Predicate, Scan};

/// The most that a scan reads, worked out from the log alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Estimate {
    /// Partitions that may hold a matching row.
    pub partitions: usize,
    /// Files that supply a needed column, or a bitmap.
    pub files: usize,
    /// Live rows before filtering.
    pub rows: u64,
    /// The needed columns' bytes. A base file counts as evenly divided among its columns.
    pub bytes: u64,
}

impl Scan {
    /// Says how much the scan would read at most, and reads nothing.
    pub fn estimate(&self) -> Result<Estimate> {
        let (mut columns, _) = self.output()?;
        let predicate = Predicate::bind(&self.filter, &self.snapshot.state)?;
        for col in predicate.iter().flat_map(|predicate| predicate.columns.iter()) {
            columns.add(col.clone());
        }
        let (mut partitions, mut files, mut rows) = (HashSet::default(), HashMap::<_, u64>::default(), 0);
        for segment in Predicate::segments(predicate.as_deref(), &self.snapshot.state)? {
            partitions.insert(&segment.partition);
            rows += u64::from(segment.live_rows());
            let column_bytes = segment.base.data_bytes() / segment.fields.ids().count().max(1) as u64;
            let mut reads: Vec<_> =
                segment.deletes.iter().map(|deletes| (&deletes.path, deletes.len.into())).collect();
            for field in columns.field_ids() {
                let stack = segment.stack(field);
                reads.extend(
                    stack.iter().filter_map(Layer::slice).map(|slice| (&slice.file.path, slice.bytes)),
                );
                if segment.base_column(field).is_some() {
                    reads.push((&segment.base.path, column_bytes));
                }
            }
            reads.into_iter().for_each(|(path, bytes)| *files.entry(path).or_default() += bytes);
        }
        Ok(Estimate { partitions: partitions.len(), files: files.len(), rows, bytes: files.values().sum() })
    }

    /// For each column that the scan yields, the most distinct values other than NULL that it can have.
    /// That is known for integers whose bounds are in the log, and nothing else is read.
    pub fn most_distinct(&self) -> Result<Vec<Option<u64>>> {
        let (columns, output) = self.output()?;
        let most = |&source: &usize| {
            let field = columns[source].field().filter(|field| field.unpacked_type().is_integer())?;
            let shelves = self.snapshot.state.segments.shelves();
            match shelves.map(|shelf| shelf.logged_stats(field)).reduce(Stats::union)?.range? {
                (Bound::Number(least, _), Bound::Number(greatest, _)) => {
                    u64::try_from(greatest.checked_sub(least)?).ok()?.checked_add(1)
                }
                _ => None,
            }
        };
        Ok(output.sources.iter().map(most).collect())
    }
}

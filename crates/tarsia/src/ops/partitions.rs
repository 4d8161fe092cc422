//! Cloning and dropping whole partitions, which touches no data file.

use std::sync::Arc;

use crate::format::{FieldId, Layer, Literal, Segment, SegmentId, State};
use crate::partition::Partitioning;
use crate::scan::{Predicate, Target};
use crate::snapshot::{Read, Scope};
use crate::{Error, Filter, Result, Transaction, Value, cast, col};

/// A place in the partition spec, its field, and a value for it.
type Named = (usize, FieldId, Literal);

fn resolve(state: &State, values: &[(&str, Value)]) -> Result<Vec<Named>> {
    let (partitioning, mut named) = (Partitioning::new(&state.definition)?, Vec::<Named>::new());
    for (name, value) in values {
        let field = state.field(name)?;
        let not_one = || {
            Error::invalid(format!(
                "table {:?} is not partitioned by the value of {:?}",
                state.name, field.name
            ))
        };
        let index = partitioning.value_index(field.id).ok_or_else(not_one)?;
        if named.iter().any(|earlier| earlier.0 == index) {
            return Err(Error::invalid(format!("the partition column {:?} is named twice", field.name)));
        }
        named.push((index, field.id, Literal::of(&cast::conform(&value.single()?, field)?)?));
    }
    named.sort_by_key(|(index, ..)| *index);
    if named.is_empty() {
        Err(Error::invalid("a partition is named by at least one value"))
    } else {
        Ok(named)
    }
}

impl Filter {
    /// Passes the rows whose columns have these values, where NULL equals NULL.
    pub fn partition(values: &[(&str, Value)]) -> Self {
        let equals = |(name, value): &(&str, Value)| match value.0.logical_null_count() {
            0 => col(*name).eq(value.clone()),
            _ => col(*name).is_null(),
        };
        Self::And(values.iter().map(equals).collect())
    }
}

impl Transaction {
    /// Copies the partitions that have the values `from` to ones that have the values `to`. The
    /// copies share their files, and then change independently.
    ///
    /// Fails if the target has rows, unless `overwrite` is set.
    pub async fn clone_partition(
        &mut self,
        from: &[(&str, Value)],
        to: &[(&str, Value)],
        overwrite: bool,
    ) -> Result<()> {
        let mut txn = self.fork("CLONE PARTITION");
        let state = txn.state();
        let (source, target) = (resolve(&state, from)?, resolve(&state, to)?);
        if !source.iter().map(|named| named.0).eq(target.iter().map(|named| named.0)) || source == target {
            return Err(Error::invalid(
                "a clone names the same partition columns on both sides, with different values",
            ));
        }
        let predicate = |values| Predicate::bind(&Filter::partition(values), &state);
        let inside = |values, named: &[Named]| -> Result<Vec<Arc<Segment>>> {
            let holds = |segment: &&Arc<Segment>| {
                named.iter().all(|(index, _, value)| segment.partition[*index] == *value)
            };
            Ok(Predicate::segments(predicate(values)?.as_deref(), &state)?
                .into_iter()
                .filter(holds)
                .cloned()
                .collect())
        };
        let (originals, replaced) = (inside(from, &source)?, inside(to, &target)?);
        if originals.is_empty() {
            return Err(Error::not_found(format!(
                "the partition to clone has no rows in table {:?}",
                state.name
            )));
        } else if !replaced.is_empty() && !overwrite {
            return Err(Error::invalid(
                "the target partition already has rows: add OVERWRITE to replace them",
            ));
        }

        let scope = |values| predicate(values).map(Scope::Matching);
        let fields = state.definition.stored_fields().map(|field| field.id).collect();
        txn.note_read(Read { fields, scope: scope(from)?, row_wise: false });
        txn.note_read(Read { fields: Vec::new(), scope: scope(to)?, row_wise: false });
        txn.draft.overwritten.extend(overwrite.then_some(scope(to)?));

        txn.draft.report.rows_matched +=
            txn.delete_rows(replaced.iter().map(|segment| (segment.id, None)).collect(), false).await?;
        let clones = originals.into_iter().map(Arc::unwrap_or_clone).map(|mut clone| {
            for (index, field, value) in &target {
                clone.partition[*index] = value.clone();
                clone.layers.insert(*field, Arc::new(vec![Layer::Constant(value.clone())]));
            }
            clone
        });
        txn.draft.report.rows_changed += txn.add_segments(clones.collect())?;
        txn.derive_in_clones(state.next_segment, &target).await?;
        self.join(txn)
    }

    /// Brings up to date what is derived from the partition columns, in the segments from `first` on.
    async fn derive_in_clones(&mut self, first: SegmentId, changed: &[Named]) -> Result<()> {
        let state = self.state();
        let clones: Vec<_> = state.segments.from(first)?.into_iter().map(Target::live).collect();
        let mut fields: Vec<_> = changed.iter().map(|(_, field, _)| *field).collect();
        for generated in &state.definition.generated {
            if fields.contains(&generated.field)
                || fields.iter().any(|&field| generated.reads(field))
                    && state.definition.partitions_on(generated.field)
            {
                return Err(Error::unsupported("a clone cannot change a generated partition column"));
            } else if fields.iter().any(|&field| generated.reads(field)) {
                self.recompute(
                    generated,
                    self.state().segments.from(first)?.into_iter().map(Target::live).collect(),
                )
                .await?;
                fields.push(generated.field);
            }
        }
        for tracker in state
            .definition
            .trackers
            .iter()
            .filter(|tracker| tracker.inputs.iter().any(|input| fields.contains(input)))
            .collect::<Vec<_>>()
        {
            self.mark_pending(&tracker.done, clones.clone()).await?;
        }
        Ok(())
    }

    /// Deletes the partitions that pass a filter, which may name only partition values.
    pub async fn drop_partitions(&mut self, filter: &Filter) -> Result<()> {
        let mut txn = self.fork("DROP PARTITION");
        if !Predicate::bind(filter, &txn.state())?.is_some_and(|predicate| predicate.is_on_partition_values())
        {
            return Err(txn.snapshot().not_a_partition_filter());
        }
        txn.delete(filter).await?;
        self.join(txn)
    }
}

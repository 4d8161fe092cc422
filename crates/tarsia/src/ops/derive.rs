//! Keeping what is derived from a column current: generated columns, and backfills' records of
//! the rows that they have done.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::Schema;
use roaring::RoaringBitmap;

use super::delete::RowSets;
use super::update::Source;
use crate::file::Files;
use crate::format::{Action, Field, FieldId, Generated, Layer, State};
use crate::layer::Stacks;
use crate::rows::Rows;
use crate::scan::{BoundExpression, Col, Columns, Target};
use crate::snapshot::{Read, Scope};
use crate::store::Store;
use crate::{Error, NewColumn, Result, Transaction};

/// How a generated column is computed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    /// Text for the database's [`Compiler`](crate::Compiler).
    pub expression: String,
    /// Each name in the expression, and the column that it stands for.
    pub inputs: Vec<(String, String)>,
}

impl Generation {
    pub(super) fn action(&self, state: &State, column: &str) -> Result<Action> {
        let inputs = self.inputs.iter().map(|(name, column)| Ok((name.clone(), state.field(column)?.id)));
        Ok(Action::Generate(Generated {
            field: state.field(column)?.id,
            expression: self.expression.clone(),
            inputs: inputs.collect::<Result<_>>()?,
        }))
    }
}

/// A generated column, ready to compute.
pub(super) struct Formula {
    pub field: Field,
    pub expression: BoundExpression,
    pub inputs: Columns,
}

impl Formula {
    pub fn new(store: &Store, state: &State, generated: &Generated) -> Result<Self> {
        let field_of = |id| {
            state
                .schema()
                .by_id(id)
                .ok_or_else(|| Error::corrupt("a generated column names an unknown field"))
        };
        let field = field_of(generated.field)?.clone();
        let stale = || {
            Error::unsupported(format!(
                "the write would leave the generated column {:?} stale: make it through tarsia-sql",
                field.name
            ))
        };
        let named = generated
            .inputs
            .iter()
            .map(|(name, id)| Ok(Col::Field(field_of(*id)?.clone()).to_arrow(true).with_name(name)));
        let schema = Schema::new(named.collect::<Result<Vec<_>>>()?);
        let compiled = store.compiler.as_ref().ok_or_else(stale)?.compile(
            &generated.expression,
            &schema,
            field.unpacked_type(),
        );
        let compiled =
            compiled.map_err(|error| error.context(format_args!("generated column {:?}", field.name)))?;
        let resolve = |name: &str| match generated.inputs.iter().find(|(input, _)| input == name) {
            Some((_, id)) => Ok(Col::Field(field_of(*id)?.clone())),
            None => Err(Error::invalid(format!(
                "{name:?} is not an input of the generated column {:?}",
                field.name
            ))),
        };
        let mut inputs = Columns::default();
        Ok(Self { expression: BoundExpression::resolving(&compiled, resolve, &mut inputs)?, field, inputs })
    }
}

/// Fails if a caller may not give the field values.
pub(super) fn check_not_generated(state: &State, field: &Field) -> Result<()> {
    match state.definition.generation(field.id) {
        Some(_) => Err(Error::invalid(format!(
            "column {:?} is generated from other columns, so it cannot be given values",
            field.name
        ))),
        None => Ok(()),
    }
}

pub(super) fn flag(value: bool) -> ArrayRef {
    Arc::new(BooleanArray::from(vec![value]))
}

impl Transaction {
    /// Adds a column that is computed now, and again by each write for the rows whose inputs it sets.
    pub async fn add_generated_column(&mut self, column: &NewColumn, generation: &Generation) -> Result<()> {
        let mut txn = self.fork("ADD COLUMNS");
        let field = column.to_field(txn.draft.state.next_field)?;
        if field.default.is_some() {
            return Err(Error::invalid(format!(
                "the generated column {:?} cannot have a default",
                field.name
            )));
        }
        txn.push(Action::AddFields(vec![field]))?;
        txn.generate(column.field().name(), generation).await?;
        self.join(txn)
    }

    /// Gives a generated column another expression, and recomputes it and what depends on it.
    pub async fn set_expression(&mut self, column: &str, generation: &Generation) -> Result<()> {
        let (mut txn, state) = (self.fork("ALTER COLUMN"), self.state());
        if state.definition.generation(state.field(column)?.id).is_none() {
            return Err(Error::invalid(format!("column {column:?} is not generated")));
        }
        txn.generate(column, generation).await?;
        self.join(txn)
    }

    async fn generate(&mut self, column: &str, generation: &Generation) -> Result<()> {
        self.push(generation.action(&self.state(), column)?)?;
        let (state, before) = (self.state(), self.draft.clone());
        let field = state.field(column)?;
        let targets = state.segments.all()?.into_iter().map(Target::live).collect();
        if let Some(generated) = state.definition.generation(field.id) {
            self.recompute(generated, targets).await?;
        }
        self.finish_update(before, std::slice::from_ref(field), state.live_rows()).await
    }

    /// Follows up the layers added since the action `first`: recomputes the generated columns that
    /// read them, and marks their rows as pending for the backfills that do.
    pub(super) async fn update_derived(&mut self, first: usize) -> Result<()> {
        let definition = self.draft.state.definition.clone();
        for generated in &definition.generated {
            let sets = self.rows_written(first, |field| generated.reads(field)).await?;
            if !sets.is_empty() {
                self.recompute(generated, self.targets_of(&sets)?).await?;
            }
        }
        for tracker in &definition.trackers {
            let sets = self.rows_written(first, |field| tracker.inputs.contains(&field)).await?;
            self.mark_pending(&tracker.done, self.targets_of(&sets)?).await?;
        }
        Ok(())
    }

    pub(super) async fn recompute(&mut self, generated: &Generated, targets: Vec<Target>) -> Result<()> {
        let Formula { field, expression, inputs } = Formula::new(self.store(), &self.draft.state, generated)?;
        let scope = Scope::Listed(targets.iter().map(|target| target.segment.partition.clone()).collect());
        self.note_read(Read { fields: inputs.field_ids().collect(), scope, row_wise: true });
        self.assign(vec![(field, Source::Computed(expression))], &inputs, crate::scan::at_hand(targets))
            .await
            .map(drop)
    }

    pub(crate) async fn mark_pending(&mut self, done: &Field, targets: Vec<Target>) -> Result<()> {
        self.assign(
            vec![(done.clone(), Source::Constant(flag(false)))],
            &Columns::default(),
            crate::scan::at_hand(targets),
        )
        .await
        .map(drop)
    }

    pub(crate) fn targets_of(&self, sets: &RowSets) -> Result<Vec<Target>> {
        let mut targets = Vec::with_capacity(sets.len());
        for (id, positions) in sets {
            let target =
                |segment| Target { rows: positions.as_ref().map(Rows::from_bitmap), ..Target::live(segment) };
            targets.extend(self.draft.state.segment(*id)?.map(target));
        }
        Ok(targets)
    }

    /// The rows that layers of the chosen fields have covered since the action `first`.
    pub(super) async fn rows_written(
        &self,
        first: usize,
        chosen: impl Fn(FieldId) -> bool,
    ) -> Result<RowSets> {
        self.rows_covered(&self.draft.actions[first..], chosen).await
    }

    /// The rows that the actions' layers of the chosen fields cover.
    pub(crate) async fn rows_covered(
        &self,
        actions: &[Action],
        chosen: impl Fn(FieldId) -> bool,
    ) -> Result<RowSets> {
        let (files, mut sets) = (Files::new(self.store()), BTreeMap::new());
        for action in actions {
            let Action::AddLayers { segment, layers } = action else { continue };
            // The layers of one action were written together, and cover the same rows.
            let Some((_, layer)) = layers.iter().find(|(field, _)| chosen(*field)) else { continue };
            match (
                layer,
                self.draft.state.segment(*segment)?,
                sets.entry(*segment).or_insert(Some(RoaringBitmap::new())),
            ) {
                (Layer::Patch(patch), Some(segment), Some(set)) => {
                    set.extend(Stacks::new(&files, segment).positions(patch).await?.iter())
                }
                (.., set) => *set = None,
            }
        }
        Ok(sets.into_iter().collect())
    }
}

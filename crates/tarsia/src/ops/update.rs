//! Setting columns of the rows that pass a filter, from constants and from the rows' own values.

use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::TryStreamExt;
use futures::future::ready;
use futures::stream::BoxStream;

use crate::format::{Action, Field, FieldId, Layer, Literal, SegmentId, State};
use crate::layer::{LayerWriter, Shape};
use crate::scan::{BoundExpression, Columns, Piece, Plan, Predicate, Target};
use crate::task::lock;
use crate::{Error, Expression, Filter, Monitor, Result, Transaction, Value, arrays, cast};

/// A longer constant goes in a sidecar, because the log would repeat it for every segment.
const LOGGED_CONSTANT_BYTES: usize = 2048;

/// What an update sets a column to.
#[derive(Clone, Debug)]
pub enum NewValue {
    /// The same value in every row.
    Constant(Value),
    /// A value computed from the row as it was before the update.
    Computed(Arc<dyn Expression>),
}

#[derive(Clone)]
pub(super) enum Source {
    Constant(ArrayRef),
    Computed(BoundExpression),
}

type Assignment = (Field, Source);

/// The fields that a write names, which must differ.
pub(super) fn assigned_fields<'a>(
    state: &State,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<Field>> {
    let (mut fields, mut seen) = (Vec::new(), foldhash::HashSet::default());
    for name in names {
        let field = state.field(name)?;
        super::derive::check_not_generated(state, field)?;
        if !seen.insert(field.id) {
            return Err(Error::invalid(format!("column {:?} is set twice", field.name)));
        }
        fields.push(field.clone());
    }
    if fields.is_empty() { Err(Error::invalid("an update must set at least one column")) } else { Ok(fields) }
}

impl Transaction {
    /// Sets columns of the rows that pass the filter. It writes only those cells, and reads only
    /// the columns that the filter and the expressions name.
    pub async fn update(&mut self, values: &[(&str, NewValue)], filter: &Filter) -> Result<()> {
        let outcome = self.try_update(values, filter).await;
        self.explained(outcome).await
    }

    async fn try_update(&mut self, values: &[(&str, NewValue)], filter: &Filter) -> Result<()> {
        let mut txn = self.fork("UPDATE");
        let (state, before, mut inputs) = (txn.state(), txn.draft.clone(), Columns::default());
        let fields = assigned_fields(&state, values.iter().map(|(name, _)| *name))?;
        let mut assignments = Vec::new();
        for (field, (_, value)) in fields.iter().zip(values) {
            assignments.push((
                field.clone(),
                match value {
                    NewValue::Computed(expression) => {
                        Source::Computed(BoundExpression::new(expression, &state, &mut inputs)?)
                    }
                    NewValue::Constant(value) => Source::Constant(value.single()?),
                },
            ));
        }
        let predicate = txn.row_wise_snapshot().admit(&inputs, filter)?;

        // Without a filter, constants need no file even beside computed columns.
        let (constants, computed): (Vec<_>, Vec<_>) =
            assignments.iter().cloned().partition(|assignment| as_layer(assignment).is_some());
        let groups = if predicate.is_none() { vec![constants, computed] } else { vec![assignments] };
        let mut rows = 0;
        for group in groups.into_iter().filter(|group| !group.is_empty()) {
            // The targets are segments as they were, so no group sees another's values.
            let targets =
                txn.matching_among(Predicate::segments(predicate.as_deref(), &state)?, predicate.clone())?;
            rows = txn.assign(group, &inputs, targets).await?;
        }
        txn.finish_update(before, &fields, rows).await?;
        self.join(txn)
    }

    pub(super) fn add_layers(&mut self, layers: Vec<(SegmentId, Vec<(FieldId, Layer)>)>) -> Result<()> {
        layers.into_iter().try_for_each(|(segment, layers)| self.push(Action::AddLayers { segment, layers }))
    }

    /// Adds layers with new values for the targets' rows, and returns how many those are.
    pub(super) async fn assign(
        &mut self,
        assignments: Vec<Assignment>,
        inputs: &Columns,
        targets: BoxStream<'static, Result<Target>>,
    ) -> Result<u64> {
        let constant_layers: Option<Vec<_>> = assignments.iter().map(as_layer).collect();
        let inputs = if constant_layers.is_some() { Columns::default() } else { inputs.clone() };
        let (can_be_constant, wholly_constant) =
            (constant_layers.is_some(), Arc::new(std::sync::Mutex::new(Vec::new())));
        let noted = wholly_constant.clone();
        let targets = targets.try_filter(move |target: &Target| {
            let needs_file = !can_be_constant || target.rows.is_some();
            lock(&noted).extend((!needs_file).then(|| target.segment.clone()));
            ready(needs_file)
        });

        let mut writer =
            LayerWriter::new(&self.staging, assignments.iter().map(|(field, _)| field.clone()).collect());
        let mut pieces = Plan::new(self.store(), &self.state(), inputs, None)?.run(targets, move |piece| {
            let values =
                assignments.iter().map(|assignment| evaluate(assignment, &piece)).collect::<Result<_>>()?;
            Ok(Piece { columns: values, ..piece })
        });
        let mut rows = 0;
        while let Some(Piece { segment, target_len, rows: positions, columns }) = pieces.try_next().await? {
            writer.write(&segment, Shape::of(&segment, target_len), &positions, &columns).await?;
            Monitor::add_rows(positions.len());
            rows += positions.len() as u64;
        }
        let mut layers = writer.finish().await?;
        for segment in lock(&wholly_constant).iter() {
            layers.push((segment.id, constant_layers.clone().unwrap_or_default()));
            rows += u64::from(segment.live_rows());
        }
        self.add_layers(layers).map(|()| rows)
    }
}

/// `None` also for a constant that does not fit, which is an error only if some row gets it.
fn as_layer((field, source): &Assignment) -> Option<(FieldId, Layer)> {
    let Source::Constant(value) = source else { return None };
    let literal = Literal::of(&cast::conform(value, field).ok()?).ok()?;
    (literal.logged_bytes() <= LOGGED_CONSTANT_BYTES).then_some((field.id, Layer::Constant(literal)))
}

fn evaluate((field, source): &Assignment, piece: &Piece) -> Result<ArrayRef> {
    match source {
        Source::Constant(value) => arrays::repeat(&cast::conform(value, field)?, piece.rows.len()),
        Source::Computed(expression) => {
            let values = expression.evaluate(piece.rows.len(), |index| Ok(piece.columns[index].clone()));
            cast::conform(
                &values.map_err(|error| error.context(format_args!("column {:?}", field.name)))?,
                field,
            )
        }
    }
}

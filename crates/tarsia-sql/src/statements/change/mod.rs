//! UPDATE, DELETE and MERGE.
//!
//! Each becomes one query over the target and its source. If the query looks at one row at a time,
//! its expressions go to the engine, which streams them segment by segment. Otherwise DataFusion
//! runs it, and it yields row addresses and new values, in any order, for the engine's writer.

mod addresses;
mod lower;

use addresses::Current;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::max;
use arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::{StreamExt, TryStreamExt};
use lower::{Effect, Lowered};
use tarsia::{Change, Error, Expression, NewValue, Result, Transaction, Value};

use super::create::result_column;
use crate::bind::Binder;
use crate::error::OrError;
use crate::provider::{check_evolve_filter, to_expression};
use crate::spilling::made_bytes;
use crate::syntax::{Action, RowChange, When};

/// The engine computes a row group's values at once. Longer ones come from a query, in smaller batches.
const LONG_TEXT_BYTES: usize = 4 << 10;

impl Binder<'_> {
    pub(super) async fn change(&self, change: &RowChange, txn: &mut Transaction) -> Result<()> {
        // Few statements meet a moved row, so the first run does without the moves.
        let (current, start) = (Current::new(txn.snapshot().translator()), txn.savepoint());
        match self.run_change(change, &current, txn).await {
            Err(_) if current.needs_moves() => {
                txn.roll_back_to(start);
                self.run_change(change, &Current::with_moves(&txn.snapshot()).await?, txn).await
            }
            outcome => outcome,
        }
    }

    async fn run_change(&self, change: &RowChange, current: &Current, txn: &mut Transaction) -> Result<()> {
        let inserts = change.clauses.iter().any(|clause| clause.when == When::NotInTarget);
        let mut binder = self.aimed_at(txn, !inserts, change.evolve);
        for rows in binder.data.values_mut() {
            rows.fit_keys(&change.keys, &txn.snapshot())?;
        }
        let mut lowered = binder.lower(change).await?;
        if lowered.names_addresses {
            let follow = |plan| current.apply(plan);
            (lowered.plan, lowered.source) = (follow(lowered.plan)?, lowered.source.map(follow).transpose()?);
        }
        let streams = change.source.is_empty() && made_bytes(&lowered.plan) <= LONG_TEXT_BYTES;
        if streams && binder.change_row_wise(&lowered, change.evolve, txn).await? {
            return Ok(());
        }

        let (_, batches) = self.runnable(lowered.plan.clone()).stream().await?;
        let mut tally = Tally { matched: (!inserts).then(Vec::new), without_target: 0 };
        let changes = batches.map(|batch| batch.and_then(|batch| split(&lowered, &batch, &mut tally)));
        txn.change_rows(
            changes.map_ok(|changes| futures::stream::iter(changes).map(Ok)).try_flatten().boxed(),
        )
        .await?;
        match lowered.source {
            _ if inserts => txn.add_unmatched(tally.without_target),
            Some(source) if change.source.len() == 1 => {
                txn.add_unmatched(self.count_rows(source).await?.saturating_sub(tally.matched_sources()))
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns false, having done nothing, if the statement needs more than one row at a time.
    async fn change_row_wise(&self, lowered: &Lowered, evolve: bool, txn: &mut Transaction) -> Result<bool> {
        let table = txn.snapshot();
        let Some(row_wise) = self.row_wise(&lowered.plan, &table)? else { return Ok(false) };
        if evolve {
            check_evolve_filter(&table, &row_wise.filter)?;
        }
        let Some(Effect::Update(maker, columns)) = lowered.effects.first() else {
            return txn.delete(&row_wise.filter).await.map(|()| true);
        };
        let mut values = Vec::new();
        for (column, expr) in maker.columns.iter().zip(&row_wise.values[columns.clone()]) {
            let data_type = column.data_type();
            let constant = if let Expr::Literal(value, _) = expr {
                crate::semantics::assign(&value.to_array().or_error()?, data_type, &self.zone()).ok()
            } else {
                None
            };
            let computed = || -> Result<std::sync::Arc<dyn Expression>> {
                to_expression(
                    &self.state.create_physical_expr(expr.clone(), &row_wise.schema).or_error()?,
                    Some((data_type.clone(), self.zone())),
                )
                .or_error()
            };
            values.push((
                column.name().as_str(),
                match constant {
                    Some(value) => NewValue::Constant(Value(value)),
                    None => NewValue::Computed(computed()?),
                },
            ));
        }
        txn.update(&values, &row_wise.filter).await.map(|()| true)
    }

    pub(super) async fn add_and_fill(&self, change: &RowChange, txn: &mut Transaction) -> Result<()> {
        let Some(Action::Update(Some(assignments))) = change.clauses.first().map(|clause| &clause.action)
        else {
            return Err(Error::invalid("there are no columns to add"));
        };
        let binder = self.aimed_at(txn, true, false);
        let query =
            binder.select_from(change, assignments.iter().map(|(_, value)| value.clone()).collect())?;
        let plan = binder.bind(query).await?.plan;
        let typed = assignments
            .iter()
            .zip(plan.schema().fields())
            .map(|((name, _), field)| result_column(&field.as_ref().clone().with_name(name)));
        txn.add_columns(&typed.collect::<Vec<_>>())?;
        self.change(change, txn).await
    }

    async fn count_rows(&self, relation: LogicalPlan) -> Result<u64> {
        let mut inner = &relation;
        while let LogicalPlan::SubqueryAlias(alias) = inner {
            inner = &alias.input;
        }
        if let LogicalPlan::TableScan(scan) = inner
            && let Some(statistics) = datafusion::datasource::source_as_provider(&scan.source)
                .ok()
                .and_then(|table| table.statistics())
            && let datafusion::common::stats::Precision::Exact(rows) = statistics.num_rows
        {
            return Ok(rows as u64);
        }
        let count = LogicalPlanBuilder::from(relation)
            .aggregate(Vec::<Expr>::new(), [count_all()])
            .and_then(LogicalPlanBuilder::build);
        let counted = self.runnable(count.or_error()?).collect().await?;
        Ok(counted
            .iter()
            .flat_map(|batch| batch.column(0).as_primitive::<arrow::datatypes::Int64Type>().values())
            .map(|&rows| rows as u64)
            .sum())
    }
}

/// Which source rows found a target row.
struct Tally {
    /// A bit for each source row's number. A statement that inserts sees each unmatched row, and needs none.
    matched: Option<Vec<u64>>,
    without_target: u64,
}

impl Tally {
    fn add(&mut self, addresses: &dyn Array, sources: &dyn Array) {
        self.without_target += addresses.null_count() as u64;
        let sources = sources.as_primitive::<UInt64Type>();
        let Some((matched, last)) = self.matched.as_mut().and_then(|bits| Some((bits, max(sources)?))) else {
            return;
        };
        matched.resize(matched.len().max(last as usize / 64 + 1), 0);
        // A loop this short has many words on their way from memory at once.
        let words = matched.as_mut_slice();
        let mark = |source: u64| words[source as usize / 64] |= 1 << (source % 64);
        match sources.null_count() {
            0 => sources.values().iter().copied().for_each(mark),
            _ => sources.iter().flatten().for_each(mark),
        }
    }

    fn matched_sources(&self) -> u64 {
        self.matched.iter().flatten().map(|word| u64::from(word.count_ones())).sum()
    }
}

/// Sorts a batch of the lowered query into the changes of each clause.
fn split(lowered: &Lowered, batch: &RecordBatch, tally: &mut Tally) -> Result<Vec<Change>> {
    if lowered.source.is_some() {
        tally.add(batch.column(Lowered::ADDRESS), batch.column(Lowered::SOURCE));
    }
    let mut changes = Vec::new();
    for (number, effect) in (0..).zip(&lowered.effects) {
        let chosen = lowered.clause_column.map(|column| {
            BooleanArray::from_unary(
                batch.column(column).as_primitive::<UInt32Type>() as &UInt32Array,
                |clause| clause == number,
            )
        });
        let rows = chosen.as_ref().map_or(batch.num_rows(), BooleanArray::true_count);
        let picker = chosen.map(|chosen| arrow::compute::FilterBuilder::new(&chosen).optimize().build());
        let pick = |columns: std::ops::Range<usize>| -> Result<Vec<ArrayRef>> {
            batch.columns()[columns]
                .iter()
                .map(|column| picker.as_ref().map_or(Ok(column.clone()), |picker| Ok(picker.filter(column)?)))
                .collect()
        };
        let addresses = || {
            Ok::<_, Error>(
                pick(Lowered::ADDRESS..Lowered::ADDRESS + 1)?[0].as_primitive::<UInt64Type>().clone(),
            )
        };
        let keys = || {
            let mut keys: Vec<_> = lowered
                .key_names
                .iter()
                .map(String::as_str)
                .zip(pick(lowered.key_columns.clone())?)
                .collect();
            if keys.is_empty() {
                keys.push((tarsia::ROW_ID, std::sync::Arc::new(addresses()?)));
            }
            Ok::<_, Error>(RecordBatch::try_from_iter(keys)?)
        };
        changes.extend(match effect {
            _ if rows == 0 => None,
            Effect::Nothing => None,
            Effect::Update(maker, columns) => Some(Change::Update {
                rows: addresses()?,
                values: maker.batch(&pick(columns.clone())?, rows)?,
                keys: Some(keys()?),
            }),
            Effect::Delete { once } => {
                Some(Change::Delete { rows: addresses()?, keys: once.then(keys).transpose()? })
            }
            Effect::Insert(maker, columns) => {
                Some(Change::Insert(maker.batch(&pick(columns.clone())?, rows)?))
            }
        });
    }
    Ok(changes)
}

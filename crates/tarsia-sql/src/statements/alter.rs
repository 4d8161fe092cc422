//! ALTER TABLE.

use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr};
use tarsia::{Error, Result, Snapshot, Transaction, Value};

use crate::bind::generated::generation;
use crate::bind::{Binder, exact_literal};
use crate::error::OrError;
use crate::syntax::{Alter, PartitionValues, all_of, conjuncts};
use crate::types::unpacked;

/// The form in which the engine takes a partition's values.
pub(super) fn borrowed(values: &[(String, Value)]) -> Vec<(&str, Value)> {
    values.iter().map(|(name, value)| (name.as_str(), value.clone())).collect()
}

impl Binder<'_> {
    pub(super) async fn alter(&self, alter: &Alter, txn: &mut Transaction) -> Result<()> {
        let table = txn.snapshot();
        let exists = |name: &str| table.column(name).is_ok();
        match alter {
            Alter::AddColumns { columns, if_not_exists } => {
                let wanted = columns.iter().filter(|column| !(*if_not_exists && exists(&column.name)));
                for run in wanted
                    .collect::<Vec<_>>()
                    .chunk_by(|a, b| a.generated.is_none() && b.generated.is_none())
                    .collect::<Vec<_>>()
                {
                    let Some(expression) = &run[0].generated else {
                        txn.add_columns(
                            &run.iter()
                                .map(|column| self.new_column(column, None))
                                .collect::<Result<Vec<_>>>()?,
                        )?;
                        continue;
                    };
                    let (generation, data_type) = generation(expression, &txn.snapshot().schema())?;
                    txn.add_generated_column(&self.new_column(run[0], Some(data_type))?, &generation).await?;
                }
                Ok(())
            }
            Alter::DropColumns { names, if_exists } => names
                .iter()
                .filter(|name| !if_exists || exists(name))
                .try_for_each(|name| txn.drop_column(name)),
            Alter::RenameColumn(name, new_name) => txn.rename_column(name, new_name),
            Alter::SetType(name, data_type) => txn.widen_column(name, &self.data_type(data_type)?),
            Alter::SetExpression(name, expression) => {
                txn.set_expression(name, &generation(expression, &table.schema())?.0).await
            }
            Alter::SetProperties(properties) => txn.set_properties(properties),
            Alter::CreateTag(name, None) => txn.create_tag(name, None),
            Alter::CreateTag(name, Some(version)) => {
                txn.create_tag(name, Some(self.version_number(txn, version).await?))
            }
            Alter::DropTag(name) => txn.drop_tag(name),
            Alter::ClonePartition { from, to, overwrite } => {
                if let Some((name, _)) = from.iter().chain(to).find(|(_, value)| value.is_none()) {
                    return Err(Error::invalid(format!("the partition column {name:?} needs a value")));
                }
                let (from, to) = (self.partition_values(&table, from)?, self.partition_values(&table, to)?);
                txn.clone_partition(&borrowed(&from), &borrowed(&to), *overwrite).await
            }
            Alter::DropPartition { filter: condition, if_exists } => {
                let rows = table.rows();
                let mut named = Vec::new();
                for part in conjuncts(condition) {
                    let mut part = part.clone();
                    match &mut part {
                        Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right }
                            if let Expr::Identifier(name) = &**left =>
                        {
                            self.keep_as_typed(right, &table, &name.value)?
                        }
                        Expr::InList { expr, list, .. } if let Expr::Identifier(name) = &**expr => list
                            .iter_mut()
                            .try_for_each(|value| self.keep_as_typed(value, &table, &name.value))?,
                        _ => {}
                    }
                    named.push(part);
                }
                txn.drop_partitions(&self.filter(&table, all_of(named).as_ref()).await?).await?;
                if txn.snapshot().rows() == rows && !if_exists {
                    return Err(Error::not_found(format!(
                        "table {:?} has no partition where {condition}",
                        table.name()
                    )));
                }
                Ok(())
            }
        }
    }

    /// The columns that are given a value, each cast to its type.
    pub(super) fn partition_values(
        &self,
        table: &Snapshot,
        values: &PartitionValues,
    ) -> Result<Vec<(String, Value)>> {
        let given = values.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let cast = |(name, value): (&String, &Expr)| {
            let mut value = value.clone();
            self.keep_as_typed(&mut value, table, name)?;
            let column = table.column(name)?;
            let fitted = self.assigned(&value, &column)?;
            if column.data_type().is_decimal() {
                // Rounded, it would name another partition.
                let exact = self.constant(&exact_literal(value.clone(), column.data_type()))?;
                tarsia::cast::comparable(&exact.to_array().or_error()?, column.data_type()).map_err(
                    |_| {
                        Error::invalid(format!(
                            "{value} has more decimal places than the partition column {name:?}"
                        ))
                    },
                )?;
            }
            Ok((name.clone(), Value(fitted)))
        };
        given.map(cast).collect()
    }

    /// A number names a partition of text by its digits: `0501` is not `'501'`, nor `2026-01-01` `'2024'`.
    fn keep_as_typed(&self, value: &mut Expr, table: &Snapshot, column: &str) -> Result<()> {
        if !table.column(column).is_ok_and(|column| unpacked(column.data_type()).is_string()) {
            return Ok(());
        }
        match &*value {
            Expr::Value(number) if let ast::Value::Number(digits, _) = &number.value => {
                *value = Expr::value(ast::Value::SingleQuotedString(digits.clone()))
            }
            other if self.constant(other).is_ok_and(|value| value.data_type().is_numeric()) => {
                return Err(Error::invalid(format!(
                    "the partition column {column:?} holds text, and {other} is a number: text goes in single quotes"
                )));
            }
            _ => {}
        }
        Ok(())
    }
}

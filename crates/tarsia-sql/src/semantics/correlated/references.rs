//! The columns that a subquery takes from the query around it.

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};

use crate::semantics::rewrite::{any_node, rewrite_node};

/// The subquery, if this side of a join is a LATERAL one.
pub(super) fn lateral(side: &LogicalPlan) -> Option<&Subquery> {
    match side {
        LogicalPlan::SubqueryAlias(named) if let LogicalPlan::Subquery(rows) = &*named.input => Some(rows),
        LogicalPlan::Subquery(rows) => Some(rows),
        _ => None,
    }
}

/// Whether the plan, or a subquery in it, refers to such an outer column.
pub(super) fn has_references(plan: &LogicalPlan, counts: impl Fn(&Column) -> bool) -> bool {
    let is_one = |expr: &Expr| Ok(matches!(expr, Expr::OuterReferenceColumn(_, column) if counts(column)));
    let visit = |expr: &Expr| {
        Ok(if expr.exists(is_one)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    any_node(plan, |node| matches!(node.apply_expressions(visit), Ok(TreeNodeRecursion::Stop)))
}

pub(super) struct References {
    /// Starts the new name of each, and is unique in the statement.
    prefix: String,
    given: Vec<(FieldRef, Column)>,
}

impl References {
    /// Also returns the plan with a new name for each, which no table inside it can shadow.
    pub fn find(plan: &LogicalPlan, prefix: String) -> Result<(Self, LogicalPlan)> {
        let mut found = Self { prefix, given: Vec::new() };
        let renamed = found.rename(plan.clone(), &[])?.data;
        Ok((found, renamed))
    }

    pub fn name(&self, suffix: impl std::fmt::Display) -> String {
        format!("{}{suffix}", self.prefix)
    }

    pub fn is_renamed(&self, column: &Column) -> bool {
        column.name.starts_with(&self.prefix)
    }

    /// Whether a part of the renamed plan uses any.
    pub fn are_in(&self, part: &LogicalPlan) -> bool {
        has_references(part, |column| self.is_renamed(column))
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.given.iter().map(|(_, column)| column)
    }

    pub fn as_given(&self) -> Vec<Expr> {
        self.given.iter().cloned().map(|(field, column)| Expr::OuterReferenceColumn(field, column)).collect()
    }

    /// `scopes` has the rows of the queries between the plan and the outer one.
    fn rename(&mut self, plan: LogicalPlan, scopes: &[DFSchemaRef]) -> Result<Transformed<LogicalPlan>> {
        let inputs: Vec<_> = plan.inputs().iter().map(|input| input.schema().clone()).collect();
        let is_lateral = matches!(&plan, LogicalPlan::Join(join) if lateral(&join.right).is_some());
        let mut seen = 0;
        let plan = plan.map_children(|input| {
            let visible = if is_lateral { &inputs[..seen] } else { &[] };
            seen += 1;
            self.rename(input, &[scopes, visible].concat())
        })?;
        let plan = plan.data.map_subqueries(|rows| self.rename(rows, &[scopes, &inputs].concat()))?;
        let plan = rewrite_node(plan.data, |expr, _| match expr {
            Expr::OuterReferenceColumn(field, column) if !scopes.iter().any(|it| it.has_column(&column)) => {
                let known = self.columns().position(|known| *known == column);
                let place = known.unwrap_or_else(|| {
                    self.given.push((field.clone(), column));
                    self.given.len() - 1
                });
                Ok(Transformed::yes(Expr::OuterReferenceColumn(
                    field,
                    Column::new_unqualified(self.name(place)),
                )))
            }
            other => Ok(Transformed::no(other)),
        })?;
        Ok(Transformed::yes(plan.data))
    }
}

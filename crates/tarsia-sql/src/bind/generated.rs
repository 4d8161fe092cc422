//! The expressions of generated columns.

use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, ExprSchemable, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{self, Expr, visit_expressions_mut};
use tarsia::{Compiler, Database, Error, Expression, Generation, Result};

use super::Binder;
use super::values::is_immutable;
use crate::error::OrError;
use crate::names::same_name;
use crate::provider::to_expression;
use crate::syntax::{parse_expression, quoted};
use crate::types::unpacked;
use crate::{Parameters, Session, quote_name};

/// Compiles with default settings, so that no session's time zone changes what is stored.
#[derive(Debug)]
pub(crate) struct SqlCompiler;

/// Plans an expression whose names are spelt exactly as in `inputs`.
fn plan(
    expression: &str,
    inputs: &Schema,
) -> Result<(datafusion::logical_expr::Expr, Arc<DFSchema>, Binder<'static>)> {
    static SESSION: LazyLock<Session> =
        LazyLock::new(|| Session::with_compiler(Database::in_memory(), Arc::new(SqlCompiler)));
    let (binder, schema) =
        (Binder::new(&SESSION, &Parameters::new()), Arc::new(DFSchema::try_from(inputs.clone()).or_error()?));
    let planned = binder.expression_on(&parse_expression(expression)?, &schema)?;
    if !is_immutable(&planned) {
        return Err(Error::invalid(format!(
            "{expression} must depend on nothing but its row: no time, randomness, aggregate, subquery or parameter"
        )));
    }
    let rows = Arc::new(LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: schema.clone(),
    }));
    let analyzed =
        binder.analyze(LogicalPlan::Projection(Projection::try_new(vec![planned], rows).or_error()?))?;
    Ok((binder.simplify(analyzed.expressions().remove(0).unalias(), &schema).or_error()?, schema, binder))
}

impl Compiler for SqlCompiler {
    fn compile(&self, expression: &str, inputs: &Schema, output: &DataType) -> Result<Arc<dyn Expression>> {
        // Parsing finds out how much room the rest needs.
        parse_expression(expression)?;
        crate::stack::with_room(|| {
            let (planned, schema, binder) = plan(expression, inputs)?;
            to_expression(
                &binder.state.create_physical_expr(planned, &schema).or_error()?,
                Some((output.clone(), binder.zone())),
            )
            .or_error()
        })
    }
}

/// Calls `rename` on each name that could be a column: a bare one, or the first part of `s.field`.
fn rename_columns(expression: &mut Expr, mut rename: impl FnMut(&mut ast::Ident)) {
    let _ = visit_expressions_mut(expression, |expr| {
        match expr {
            Expr::Identifier(name) => rename(name),
            Expr::CompoundIdentifier(parts) => parts.iter_mut().take(1).for_each(&mut rename),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

/// What to store for an expression over these columns, and the type that it gives.
pub(crate) fn generation(expression: &Expr, columns: &Schema) -> Result<(Generation, DataType)> {
    let (mut expression, mut inputs) = (expression.clone(), Vec::new());
    rename_columns(&mut expression, |name| {
        if let Some(column) = columns.fields.iter().find(|column| same_name(column.name(), &name.value)) {
            *name = quoted(column.name());

            let input = column.as_ref().clone().with_data_type(unpacked(column.data_type()).clone());
            inputs.extend((!inputs.contains(&input)).then_some(input));
        }
    });
    let (text, schema) = (expression.to_string(), Schema::new(inputs));
    // What is stored is text, so that has to mean the same.
    if parse_expression(&text)? != expression {
        return Err(Error::unsupported(format!(
            "{text} cannot be stored as it is written: simplify its quoting"
        )));
    }
    let (planned, planned_schema, _) = plan(&text, &schema)?;
    let inputs = schema.fields.iter().map(|input| (input.name().clone(), input.name().clone())).collect();
    Ok((Generation { expression: text, inputs }, planned.get_type(&planned_schema).or_error()?))
}

/// The expression with its columns as they are called now.
pub(crate) fn current_text(generation: &Generation) -> Result<String> {
    let mut expression = parse_expression(&generation.expression)?;
    rename_columns(&mut expression, |name| {
        if let Some((_, now)) = generation.inputs.iter().find(|(then, _)| *then == name.value) {
            *name = if quote_name(now) == *now { ast::Ident::new(now) } else { quoted(now) };
        }
    });
    Ok(expression.to_string())
}

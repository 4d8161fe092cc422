//! Fields and items of values. A struct's fields match without regard to case, as columns do.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions_nested::expr_fn::{array_element, map_extract};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};

use crate::names::same_name;

#[derive(Debug)]
pub(super) struct Members;

fn member<'a>(owner: &'a DataType, name: &str) -> Option<&'a Field> {
    let DataType::Struct(members) = owner else { return None };
    let folded = || members.iter().find(|member| same_name(member.name(), name));
    members.find(name).map(|(_, exact)| exact).or_else(folded).map(AsRef::as_ref)
}

impl ExprPlanner for Members {
    fn plan_compound_identifier(
        &self,
        column: &Field,
        table: Option<&TableReference>,
        path: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let (mut expr, mut owner) = (Expr::Column(Column::from((table, column))), Some(column));
        for name in path {
            owner = owner.and_then(|owner| member(owner.data_type(), name));
            expr = expr.field(owner.map_or(name, Field::name).as_str());
        }
        Ok(PlannerResult::Planned(expr))
    }

    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        // For an item of `array_agg`, DataFusion's shortcut ignores DISTINCT and IGNORE NULLS.
        if let (Expr::AggregateFunction(call), GetFieldAccess::ListIndex { key }) =
            (&access.expr, &access.field_access)
            && (call.params.distinct || call.params.null_treatment.is_some())
            && call.func.name() == "array_agg"
        {
            return Ok(PlannerResult::Planned(array_element(access.expr.clone(), *key.clone())));
        }
        // DataFusion looks only constants up in a map.
        if let GetFieldAccess::ListIndex { key } = &access.field_access
            && key.any_column_refs()
            && let Ok(DataType::Map(entries, _)) = access.expr.get_type(schema)
            && let (Ok(given), DataType::Struct(entry)) = (key.get_type(schema), entries.data_type())
            // The lookup would round any other number.
            && (given.is_integer() || !given.is_numeric() || given == *entry[0].data_type())
        {
            return Ok(PlannerResult::Planned(array_element(
                map_extract(access.expr, *key.clone()),
                lit(1_i64),
            )));
        }
        if let GetFieldAccess::NamedStructField { name: ScalarValue::Utf8(Some(name)) } =
            &mut access.field_access
            && let Ok(owner) = access.expr.get_type(schema)
            && let Some(member) = member(&owner, name)
        {
            name.clone_from(member.name());
        }
        Ok(PlannerResult::Original(access))
    }
}

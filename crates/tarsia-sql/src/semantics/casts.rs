//! Casts, written out or added by type coercion, that would change a value.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, cast};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;
use crate::type_name;

/// Runs after type coercion.
#[derive(Debug)]
pub(super) struct Casts;

impl AnalyzerRule for Casts {
    fn name(&self) -> &str {
        "casts"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            if let Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) =
                &mut expr
                && let to = field.data_type()
                && (to.is_decimal() || to.is_nested())
                && let Ok(from) = value.get_type(schema)
            {
                if let Some(name) = lost_field(&from, to) {
                    return plan_err!("the type {} has no place for the field {name:?}", type_name(to));
                } else if from.is_floating() {
                    // As text, 4.07 has the digits that its author typed. Scaled, it is 4.070000000000001.
                    **value = cast(std::mem::take(value), DataType::Utf8);
                    return Ok(Transformed::yes(expr));
                }
            }
            Ok(Transformed::no(expr))
        })
    }
}

/// Structs that share a name are cast by name, and the others by position.
fn lost_field<'a>(from: &'a DataType, to: &DataType) -> Option<&'a str> {
    use DataType as T;
    match (from, to) {
        (T::Struct(from), T::Struct(to)) if from.iter().any(|own| to.find(own.name()).is_some()) => {
            from.iter().find_map(|own| match to.find(own.name()) {
                Some((_, place)) => lost_field(own.data_type(), place.data_type()),
                None => Some(own.name().as_str()),
            })
        }
        (
            T::List(from) | T::LargeList(from) | T::FixedSizeList(from, _) | T::Map(from, _),
            T::List(to) | T::LargeList(to) | T::FixedSizeList(to, _) | T::Map(to, _),
        ) => lost_field(from.data_type(), to.data_type()),
        _ => None,
    }
}

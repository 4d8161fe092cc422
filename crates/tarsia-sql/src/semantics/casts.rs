//! Casts, written out or added by type coercion, that would change a value.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, internal_err, plan_err};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TryCast, Volatility,
};
use datafusion::optimizer::AnalyzerRule;

use super::arguments::on_array;
use super::rewrite_expressions;
use super::timestamps::{by_session_clock, may_hold_offset, read_in_zone, session_zone};
use crate::error::to_datafusion;
use crate::type_name;

/// Runs after type coercion.
#[derive(Debug)]
pub(super) struct Casts;

impl AnalyzerRule for Casts {
    fn name(&self) -> &str {
        "casts"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = session_zone(config);
        rewrite_expressions(plan, |mut expr, schema| {
            let or_null = matches!(expr, Expr::TryCast(_));
            if let Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) =
                &mut expr
                && let Ok(from) = value.get_type(schema)
            {
                let to = field.data_type();
                if let Some(name) = lost_field(&from, to) {
                    return plan_err!("the type {} has no place for the field {name:?}", type_name(to));
                } else if tarsia::cast::differs_from_arrow(&from, to)
                    || may_hold_offset(&from, to, zone)
                    // DataFusion would drop the cast from a comparison, and its NULLs with it.
                    || or_null && to.is_decimal() && from.is_numeric() && from != *to
                {
                    return Ok(Transformed::yes(Careful::call(std::mem::take(value), to, or_null)));
                }
                let changed = read_in_zone(value, &from, field, zone);
                return Ok(Transformed::new_transformed(expr, changed));
            }
            Ok(Transformed::no(expr))
        })
    }
}

/// [`tarsia::cast::explicit`] as a function.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Careful {
    to: DataType,
    or_null: bool,
    signature: Signature,
}

impl Careful {
    /// Checks that a decimal has no more digits than its type. Only the last step of a calculation needs it.
    pub fn within_digits(value: Expr, own: &DataType, schema: &DFSchema) -> Result<Expr> {
        let unchecked = |operand| match operand {
            Expr::ScalarFunction(mut call)
                if let Some(Self { to, .. }) = call.func.inner().downcast_ref()
                    && call.args[0].get_type(schema)? == *to =>
            {
                Ok(Transformed::yes(call.args.remove(0)))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(Self::call(value.map_children(unchecked)?.data, own, false))
    }

    fn call(value: Expr, to: &DataType, or_null: bool) -> Expr {
        let signature = Signature::any(1, Volatility::Immutable);
        ScalarUDF::from(Self { to: to.clone(), or_null, signature }).call(vec![value])
    }
}

impl ScalarUDFImpl for Careful {
    fn name(&self) -> &str {
        "cast"
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(args.iter().map(|value| value.schema_name().to_string()).collect())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("return_field_from_args is used instead")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = self.or_null || args.arg_fields[0].is_nullable();
        Ok(Arc::new(Field::new(self.name(), self.to.clone(), nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        on_array(&call.args[0], |values| {
            by_session_clock(values, &self.to, session_zone(&call.config_options))
                .and_then(|values| tarsia::cast::explicit(&values, &self.to, self.or_null))
                .map_err(to_datafusion)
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

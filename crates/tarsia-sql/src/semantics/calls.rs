//! Calls that are planned as others, by the types of their arguments or results.

use arrow::array::timezone::Tz;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::expr_fn::log10;
use datafusion::functions_nested::expr_fn::{
    array_concat, array_length, array_reverse, array_to_string, cardinality, make_array,
};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawScalarExpr, RawWindowExpr,
};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit, when};

use crate::type_name;
use crate::types::unpacked;

/// DataFusion's counts are unsigned, so they could not be subtracted, and would become decimals beside a BIGINT.
fn signed(count: Expr) -> Expr {
    cast(count, DataType::Int64)
}

fn is_unsigned(function: &str) -> bool {
    matches!(function, "row_number" | "rank" | "dense_rank" | "ntile" | "approx_distinct" | "regr_count")
}

/// Gives the choices of COALESCE one type, if some are text. A constant such as `'0'` or `'9999-12-31'`
/// takes that of another, as does any text beside a timestamp. Otherwise they all become text.
fn meet_text(choices: &mut [Expr], schema: &DFSchema) {
    let type_of = |it: &Expr| it.get_type(schema).map_or(DataType::Null, |own| unpacked(&own).clone());
    let types: Vec<_> = choices.iter().map(type_of).collect();
    let others = || types.iter().filter(|own| !own.is_string() && !own.is_null());
    if others().next().is_none() || others().any(|other| other.is_nested() || other.is_binary()) {
        return;
    }
    let has_time = others().any(|other| matches!(other, DataType::Timestamp(..)));
    let fitting = |text: &Expr| match text.as_literal().map(ScalarValue::to_array) {
        Some(Ok(text)) => others().find(|other| tarsia::cast::assign(&text, other).is_ok()),
        // A parameter has no value yet.
        _ => others().next().filter(|_| has_time || matches!(text, Expr::ScalarVariable(..))),
    };
    let all_fit =
        choices.iter().zip(&types).all(|(choice, own)| !own.is_string() || fitting(choice).is_some());
    for (choice, own) in choices.iter_mut().zip(&types) {
        let wanted = match (all_fit, own.is_string()) {
            // A timestamp's own rule follows later, and knows the session's zone.
            (true, true) if !has_time => fitting(choice),
            (false, false) => Some(&DataType::Utf8),
            _ => None,
        };
        if let Some(wanted) = wanted {
            *choice = cast(std::mem::take(choice), wanted.clone());
        }
    }
}

/// Refuses a list, struct or map that the function would take as its printed text.
fn check_not_printed(call: &RawScalarExpr, schema: &DFSchema) -> Result<()> {
    let fields = call.args.iter().map(|value| value.to_field(schema).map(|(_, field)| field));
    let Ok(given) = fields.collect::<Result<Vec<_>>>() else { return Ok(()) };
    let taken = std::cell::LazyCell::new(|| fields_with_udf(&given, call.func.as_ref()));
    for (place, nested) in given.iter().enumerate().filter(|(_, field)| field.data_type().is_nested()) {
        let is_text = match &*taken {
            Ok(taken) => taken[place].data_type().is_string(),
            Err(error) => error.to_string().contains("default cast for native type String"),
        };
        if is_text {
            return plan_err!(
                "{} takes text, not a {}",
                call.func.name().to_uppercase(),
                type_name(nested.data_type())
            );
        }
    }
    Ok(())
}

#[derive(Debug)]
pub(super) struct Calls;

impl ExprPlanner for Calls {
    fn plan_substring(&self, args: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(super::amended::substr().call(args)))
    }

    fn plan_scalar(
        &self,
        mut call: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        let is_list = |value: &Expr| value.get_type(schema).is_ok_and(|found| found.is_list());
        Ok(PlannerResult::Planned(match (call.func.name(), call.args.as_mut_slice()) {
            ("trunc", [number, ..]) => match number.get_type(schema) {
                Ok(integer) if integer.is_integer() => {
                    *number = cast(std::mem::take(number), DataType::Decimal128(20, 0));
                    cast(call.func.call(call.args), integer)
                }
                _ => return Ok(PlannerResult::Original(call)),
            },
            // They compare by length, but a month has to stay one.
            ("nullif", [value, other]) if matches!(value.get_type(schema), Ok(DataType::Interval(_))) => {
                let null = ScalarValue::try_from(value.get_type(schema)?)?;
                when(value.clone().eq(other.clone()), lit(null)).otherwise(value.clone())?
            }
            (name @ ("coalesce" | "nullif" | "greatest" | "least"), values) => {
                if name == "coalesce" {
                    meet_text(values, schema);
                }
                let is_decimal = |value: &&Expr| value.get_type(schema).is_ok_and(|found| found.is_decimal());
                if let Some(decimal) = values.iter().find(is_decimal).cloned() {
                    values
                        .iter_mut()
                        .for_each(|value| super::arithmetic::keep_exact(value, &decimal, schema));
                }
                return Ok(PlannerResult::Original(call));
            }
            ("array_length" | "array_ndims" | "array_position" | "cardinality", _) => {
                signed(call.func.call(call.args))
            }
            ("character_length", [list]) if is_list(list) => {
                signed(array_length(list.clone())).alias(format!("length({})", list.schema_name()))
            }
            ("character_length", [map]) if matches!(map.get_type(schema), Ok(DataType::Map(..))) => {
                signed(cardinality(std::mem::take(map)))
            }
            // A quotient of logarithms misses the powers of ten.
            ("log", [number]) => log10(number.clone()).alias(format!("log({})", number.schema_name())),
            ("reverse", [list]) if is_list(list) => array_reverse(std::mem::take(list)),
            ("concat", [first, rest @ ..]) if is_list(first) && rest.iter().all(is_list) => {
                array_concat(call.args)
            }
            ("concat_ws", [separator, parts @ ..]) if parts.iter().any(is_list) => {
                let items = |part: &Expr| match is_list(part) {
                    true => cast(part.clone(), DataType::new_list(DataType::Utf8, true)),
                    false => make_array(vec![cast(part.clone(), DataType::Utf8)]),
                };
                // With this, lists that are all NULL give the empty text, as other NULLs do.
                let skipped = make_array(vec![lit(ScalarValue::Utf8(None))]);
                array_to_string(
                    array_concat(parts.iter().map(items).chain([skipped]).collect()),
                    separator.clone(),
                )
            }
            ("from_unixtime", [_, Expr::Literal(ScalarValue::Utf8(Some(zone)), _)])
                if zone.parse::<Tz>().is_err() =>
            {
                return plan_err!(
                    "FROM_UNIXTIME takes a time zone, not '{zone}'. For a pattern, use to_char"
                );
            }
            _ => return check_not_printed(&call, schema).map(|()| PlannerResult::Original(call)),
        }))
    }

    fn plan_aggregate(&self, call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        if !is_unsigned(call.func.name()) {
            return Ok(PlannerResult::Original(call));
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = call;
        let call = AggregateFunction::new_udf(func, args, distinct, filter, order_by, null_treatment);
        Ok(PlannerResult::Planned(signed(Expr::AggregateFunction(call))))
    }

    fn plan_window(&self, call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if !is_unsigned(call.func_def.name()) {
            return Ok(PlannerResult::Original(call));
        }
        let RawWindowExpr {
            func_def,
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        } = call;
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        };
        Ok(PlannerResult::Planned(signed(WindowFunction { fun: func_def, params }.into())))
    }
}

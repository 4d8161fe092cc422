//! Functions of DataFusion's that would give a surprising value for some arguments.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{AsArray, Int64Array};
use arrow::compute::cast as cast_array;
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err, plan_err};
use datafusion::functions::{datetime, math, regex, unicode};
use datafusion::functions_nested::expr_fn::{array_concat, array_to_string, make_array};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr};
use datafusion::logical_expr::{
    Coercion, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TypeSignature, TypeSignatureClass, cast, lit,
};

use super::patterns::check_pattern;

pub(super) fn all() -> [ScalarUDF; 7] {
    [
        Amended::of(math::floor(), Amendment::KeepsIntegers),
        Amended::of(math::ceil(), Amendment::KeepsIntegers),
        Amended::of(unicode::substr(), Amendment::CountsFromEnd),
        Amended::of(datetime::to_char(), Amendment::ChecksPattern),
        Amended::of(regex::regexp_match(), Amendment::KeepsGroups),
        Amended::of(unicode::lpad(), Amendment::BoundsLength),
        Amended::of(unicode::rpad(), Amendment::BoundsLength),
    ]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Amendment {
    /// A double would round them.
    KeepsIntegers,
    /// For a negative start. Zero, and a start before the first letter, are the first letter.
    CountsFromEnd,
    ChecksPattern,
    /// DataFusion leaves out a group that matched nothing, which shifts those after it.
    KeepsGroups,
    /// DataFusion reserves the sum of the lengths unchecked, and takes a negative one for huge.
    BoundsLength,
}

/// It has no `preimage`: the range that DataFusion puts for `floor(x) = 999` can overflow a decimal.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Amended {
    original: Arc<ScalarUDF>,
    amendment: Amendment,
    signature: Signature,
}

impl Amended {
    fn of(original: Arc<ScalarUDF>, amendment: Amendment) -> ScalarUDF {
        let mut signature = original.signature().clone();
        if let (Amendment::KeepsIntegers, TypeSignature::OneOf(choices)) =
            (amendment, &mut signature.type_signature)
        {
            choices
                .insert(0, TypeSignature::Coercible(vec![Coercion::new_exact(TypeSignatureClass::Integer)]));
        }
        Self { original, amendment, signature }.into()
    }

    fn keeps(&self, argument: &DataType) -> bool {
        self.amendment == Amendment::KeepsIntegers && argument.is_integer()
    }
}

impl ScalarUDFImpl for Amended {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn aliases(&self) -> &[String] {
        self.original.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.original.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        match args.arg_fields {
            [only] if self.keeps(only.data_type()) => {
                Ok(Arc::new(arrow::datatypes::Field::new(self.name(), only.data_type().clone(), true)))
            }
            _ => self.original.return_field_from_args(args),
        }
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match (self.amendment, call.args.as_mut_slice()) {
            (_, [only]) if self.keeps(&only.data_type()) => return Ok(only.clone()),
            (Amendment::CountsFromEnd, [_, ColumnarValue::Scalar(ScalarValue::Int64(Some(1..))), ..]) => {}
            (Amendment::CountsFromEnd, [text, start, ..]) => {
                *start = from_front(text, start, call.number_rows)?
            }
            (Amendment::BoundsLength, [_, lengths, ..]) => *lengths = bounded(lengths, call.number_rows)?,
            (Amendment::KeepsGroups, args) => {
                let groups = super::patterns::groups(&ColumnarValue::values_to_arrays(args)?)?;
                let groups = cast_array(&groups, call.return_field.data_type())?;
                return Ok(match call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
                    true => ScalarValue::try_from_array(&groups, 0)?.into(),
                    false => groups.into(),
                });
            }
            // A duration's format is a word.
            (Amendment::ChecksPattern, [time, patterns])
                if !matches!(time.data_type(), DataType::Duration(_)) =>
            {
                let patterns = ColumnarValue::values_to_arrays(std::slice::from_ref(patterns))?.remove(0);
                let patterns = cast_array(&patterns, &DataType::Utf8View)?;
                patterns.as_string_view().iter().flatten().try_for_each(check_pattern)?
            }
            _ => {}
        }
        self.original.invoke_with_args(call)
    }
}

fn from_front(texts: &ColumnarValue, starts: &ColumnarValue, rows: usize) -> Result<ColumnarValue> {
    let texts = cast_array(&texts.to_array(rows)?, &DataType::Utf8View)?;
    let starts = cast_array(&starts.to_array(rows)?, &DataType::Int64)?;
    let place = |(text, start): (Option<&str>, Option<i64>)| match start? {
        start @ ..0 => Some((text?.chars().count() as i64 + start + 1).max(1)),
        start => Some(start.max(1)),
    };
    let places: Int64Array =
        texts.as_string_view().iter().zip(starts.as_primitive::<Int64Type>()).map(place).collect();
    Ok(ColumnarValue::Array(Arc::new(places)))
}

fn bounded(lengths: &ColumnarValue, rows: usize) -> Result<ColumnarValue> {
    let is_literal = matches!(lengths, ColumnarValue::Scalar(_));
    let (given, copies) = if is_literal { (1, rows as i64) } else { (rows, 1) };
    let all = cast_array(&lengths.to_array(given)?, &DataType::Int64)?;
    let all: Int64Array = all.as_primitive::<Int64Type>().unary(|length| length.max(0));
    match all.iter().flatten().fold(0, i64::saturating_add).saturating_mul(copies) {
        total @ 0x8000_0000.. => exec_err!("padding would make {total} characters at once, over 2 GiB"),
        _ if is_literal => Ok(ScalarValue::try_from_array(&all, 0)?.into()),
        _ => Ok(ColumnarValue::Array(Arc::new(all))),
    }
}

/// Calls that are planned as others, by the types of their arguments.
#[derive(Debug)]
pub(super) struct Calls;

impl ExprPlanner for Calls {
    fn plan_substring(&self, args: Vec<Expr>) -> Result<PlannerResult<Vec<Expr>>> {
        Ok(PlannerResult::Planned(Amended::of(unicode::substr(), Amendment::CountsFromEnd).call(args)))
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
            ("coalesce" | "nvl" | "nullif" | "greatest" | "least", values) => {
                let is_decimal = |value: &&Expr| value.get_type(schema).is_ok_and(|found| found.is_decimal());
                if let Some(decimal) = values.iter().find(is_decimal).cloned() {
                    values
                        .iter_mut()
                        .for_each(|value| super::arithmetic::keep_exact(value, &decimal, schema));
                }
                return Ok(PlannerResult::Original(call));
            }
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
            (name, [text, patterns @ ..]) if name.starts_with("to_timestamp") || name == "to_unixtime" => {
                super::patterns::keep_hours(text, patterns)?;
                return Ok(PlannerResult::Original(call));
            }
            ("from_unixtime", [_, Expr::Literal(ScalarValue::Utf8(Some(zone)), _)])
                if zone.parse::<Tz>().is_err() =>
            {
                return plan_err!(
                    "FROM_UNIXTIME takes a time zone, not '{zone}'. For a pattern, use to_char"
                );
            }
            _ => return Ok(PlannerResult::Original(call)),
        }))
    }
}

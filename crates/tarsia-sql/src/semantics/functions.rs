//! Functions on timestamps that DataFusion lacks, or computes in nanoseconds.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, FieldRef, TimeUnit, TimestampMicrosecondType};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::patterns::check_pattern;

pub(super) fn all() -> [ScalarUDF; 2] {
    [FormatTimestamp(Signature::user_defined(Volatility::Immutable)).into(), Coalesce(coalesce()).into()]
}

/// Takes a format, a zoned timestamp and perhaps another zone.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FormatTimestamp(Signature);

impl ScalarUDFImpl for FormatTimestamp {
    fn name(&self) -> &str {
        "format_timestamp"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let [_, time @ DataType::Timestamp(TimeUnit::Microsecond, Some(_)), zone @ ..] = types else {
            return plan_err!("FORMAT_TIMESTAMP takes a format, a timestamp and a zone");
        };
        Ok([DataType::Utf8, time.clone()].into_iter().chain(zone.iter().map(|_| DataType::Utf8)).collect())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = ColumnarValue::values_to_arrays(&args.args)?;
        let (formats, zones) = (columns[0].as_string::<i32>(), columns.get(2).map(AsArray::as_string::<i32>));
        let times = columns[1].as_primitive::<TimestampMicrosecondType>();
        let text = |row| {
            if columns.iter().any(|column| column.is_null(row)) {
                return Ok(None);
            }
            let (format, zone) =
                (formats.value(row), zones.map(|zones| zones.value(row)).or(times.timezone()));
            check_pattern(format)?;
            let time = TimestampMicrosecondArray::from(vec![times.value(row)]).with_timezone_opt(zone);
            let options = FormatOptions::new().with_timestamp_tz_format(Some(format));
            let text = ArrayFormatter::try_new(&time, &options)?.value(0).try_to_string();
            text.map(Some).map_err(|_| exec_datafusion_err!("cannot format the timestamp as {format:?}"))
        };
        Ok((Arc::new((0..times.len()).map(text).collect::<Result<StringArray>>()?) as ArrayRef).into())
    }
}

/// Also takes text and dates beside a timestamp, as in `coalesce(valid_to, '9999-12-31')`.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Coalesce(Arc<ScalarUDF>);

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let time = types.iter().find(|given| matches!(given, DataType::Timestamp(..)));
        let adapted = types
            .iter()
            .map(|given| time.filter(|_| given.is_string() || *given == DataType::Date32).unwrap_or(given));
        self.0.coerce_types(&adapted.cloned().collect::<Vec<_>>())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        // As a CASE, it has its first argument twice, so each one that is nested would double the plan.
        let is_nested = |part: &Expr| {
            Ok(matches!(part, Expr::Case(_))
                || matches!(part, Expr::ScalarFunction(call) if call.name() == self.name()))
        };
        match args.as_slice() {
            [first, rest @ ..]
                if rest.iter().all(|other| matches!(other, Expr::Literal(..) | Expr::Column(_)))
                    && first.exists(is_nested)? =>
            {
                Ok(ExprSimplifyResult::Original(args))
            }
            _ => self.0.simplify(args, context),
        }
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let choices = call.args.into_iter().map(|choice| choice.into_array(call.number_rows));
        let either = |first: Result<ArrayRef>, other: Result<ArrayRef>| {
            let first = first?;
            Ok(zip(&is_not_null(&first)?, &first, &other?)?)
        };
        choices.reduce(either).ok_or_else(|| exec_datafusion_err!("COALESCE needs a value"))?.map(Into::into)
    }
}

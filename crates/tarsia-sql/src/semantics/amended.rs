//! Functions of DataFusion's that would give a surprising value for some arguments.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::cast as cast_array;
use arrow::datatypes::{DataType, FieldRef, Float64Type, Int64Type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::functions::{datetime, math, regex, unicode};
use datafusion::logical_expr::{
    Coercion, ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, TypeSignatureClass,
};

use super::arguments::{array_of, is_constant, on_array, value_of};
use super::patterns::{check_pattern, groups, keep_hours, number_groups, texts};

pub(super) fn all() -> impl Iterator<Item = ScalarUDF> {
    let parsers = datetime::functions()
        .into_iter()
        .filter(|function| function.name().starts_with("to_timestamp") || function.name() == "to_unixtime");
    parsers.map(|parser| Amended::of(parser, Amendment::KeepsHours)).chain([
        Amended::of(math::round(), Amendment::StaysFinite),
        Amended::of(math::trunc(), Amendment::StaysFinite),
        Amended::of(math::floor(), Amendment::KeepsIntegers),
        Amended::of(math::ceil(), Amendment::KeepsIntegers),
        substr(),
        Amended::of(regex::regexp_replace(), Amendment::NumbersGroups),
        Amended::of(datetime::to_char(), Amendment::ChecksPattern),
        Amended::of(regex::regexp_match(), Amendment::KeepsGroups),
        Amended::of(unicode::lpad(), Amendment::BoundsLength),
        Amended::of(unicode::rpad(), Amendment::BoundsLength),
    ])
}

pub(super) fn substr() -> ScalarUDF {
    Amended::of(unicode::substr(), Amendment::CountsFromEnd)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Amendment {
    /// A double would round them.
    KeepsIntegers,
    /// For a negative start. Zero, and a start before the first letter, are the first letter.
    CountsFromEnd,
    ChecksPattern,
    KeepsHours,
    NumbersGroups,
    /// DataFusion scales a float by the places, which can overflow.
    StaysFinite,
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

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        Some(Self::of(self.original.inner().with_updated_config(config)?.into(), self.amendment))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.original.coerce_types(types)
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
            (Amendment::KeepsHours, [text, patterns @ ..]) => keep_hours(text, patterns)?,
            (Amendment::NumbersGroups, [_, _, replacement, ..]) => {
                *replacement = on_array(replacement, number_groups)?
            }
            (Amendment::KeepsGroups, args) => {
                let groups = cast_array(&groups(args)?, call.return_field.data_type())?;
                return value_of(groups, call.args.iter().all(is_constant));
            }
            (Amendment::StaysFinite, [number, _]) if number.data_type().is_floating() => {
                let (args, rounded) = (call.args.clone(), self.original.invoke_with_args(call)?);
                return value_of(finite(&args[0], &args[1], rounded)?, args.iter().all(is_constant));
            }
            // A duration's format is a word.
            (Amendment::ChecksPattern, [time, patterns])
                if !matches!(time.data_type(), DataType::Duration(_)) =>
            {
                texts(patterns)?.iter().flatten().try_for_each(check_pattern)?
            }
            _ => {}
        }
        self.original.invoke_with_args(call)
    }
}

/// A float that is too large to scale has no digits to round off, unless the places leave none at all.
fn finite(given: &ColumnarValue, places: &ColumnarValue, rounded: ColumnarValue) -> Result<ArrayRef> {
    let doubles = |values: &ArrayRef| {
        Result::<_>::Ok(cast_array(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
    };
    let rounded = array_of(&rounded)?;
    let (results, rows) = (doubles(&rounded)?, rounded.len());
    if results.values().iter().all(|result| result.is_finite()) {
        return Ok(rounded);
    }
    let (given, places) = (doubles(&given.to_array(rows)?)?, doubles(&places.to_array(rows)?)?);
    let mended = |((result, given), places): ((Option<f64>, Option<f64>), Option<f64>)| match result? {
        result if result.is_finite() => Some(result),
        result if result.is_nan() && given?.is_finite() && places? < 0.0 => Some(0.0),
        _ => given,
    };
    let mended: Float64Array = results.iter().zip(&given).zip(&places).map(mended).collect();
    Ok(cast_array(&mended, rounded.data_type())?)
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
    let copies = if is_constant(lengths) { rows as i64 } else { 1 };
    let all = cast_array(&array_of(lengths)?, &DataType::Int64)?;
    let all: Int64Array = all.as_primitive::<Int64Type>().unary(|length| length.max(0));
    match all.iter().flatten().fold(0, i64::saturating_add).saturating_mul(copies) {
        total @ 0x8000_0000.. => exec_err!("padding would make {total} characters at once, over 2 GiB"),
        _ => value_of(Arc::new(all), is_constant(lengths)),
    }
}

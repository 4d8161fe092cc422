//! Fitting values to a column. What does not fit is an error, never a NULL or another value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, GenericListArray, Int64Array, MapArray,
    OffsetSizeTrait, StructArray, make_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, FieldRef, Fields, Float64Type,
    TimeUnit,
};
use arrow::util::display::{FormatOptions, array_value_to_string};

use crate::arrays::convert;
pub use crate::format::types::map_leaves;
use crate::format::{Field, fold_case, types};
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// Any cast that SQL's assignment makes.
    Assignment,
    /// Only between types of one family, such as from one number type to another.
    SameFamily,
    /// As CAST, or as TRY_CAST.
    Explicit { or_null: bool },
}

/// Casts as an SQL assignment does.
///
/// Overflow, text that does not parse and a fraction assigned to an integer are errors that show
/// the value. A number is no date or time. Struct fields match by name.
pub fn assign(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    fit(array, to, Rule::Assignment)
}

/// Casts as SQL's CAST does, which may round, but never gives an infinity for a finite number or
/// reads a bare number as a time or an interval. With `or_null`, what does not fit is NULL.
pub fn explicit(array: &ArrayRef, to: &DataType, or_null: bool) -> Result<ArrayRef> {
    if to.is_nested() || array.data_type() == to || matches!(array.data_type(), DataType::Dictionary(..)) {
        return fit(array, to, Rule::Explicit { or_null });
    }
    let typed = if needs_typed_digits(array, to) { &convert(array, &DataType::Utf8)? } else { array };
    // With a space, the text of a timestamp sorts among those that people write.
    let format_options = FormatOptions::new()
        .with_null("NULL")
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    let options = CastOptions { safe: or_null, format_options };
    let cast = cast_with_options(typed, to, &options)?;
    match misread(array, &cast)? {
        Some(rows) if or_null => Ok(arrow::compute::nullif(&cast, &rows)?),
        Some(rows) => refuse_any(array, &rows, to).map(|()| cast),
        None => Ok(cast),
    }
}

/// Whether [`explicit`] can differ from Arrow's cast.
pub fn differs_from_arrow(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    match (from, to) {
        (
            T::List(from) | T::LargeList(from) | T::FixedSizeList(from, _),
            T::List(to) | T::LargeList(to) | T::FixedSizeList(to, _),
        ) => differs_from_arrow(from.data_type(), to.data_type()),
        (T::Dictionary(_, from), _) => differs_from_arrow(from, to),
        (T::Struct(from), T::Struct(to)) => {
            let mut pairs = from.iter().filter_map(|own| Some((own, to.find(own.name())?.1)));
            pairs.any(|(own, place)| differs_from_arrow(own.data_type(), place.data_type()))
        }
        (_, T::Time32(_) | T::Time64(_) | T::Interval(_)) => from.is_string(),
        (_, T::Float16) => from.is_string() || from.is_numeric(),
        (_, T::Float32 | T::Float64) => from.is_string() || (from, to) == (&T::Float64, &T::Float32),
        _ => {
            from.is_floating() && to.is_decimal()
                || to.is_string() && (from.is_list() || matches!(from, T::Timestamp(..)))
        }
    }
}

/// The rows for which Arrow's cast made up a value.
fn misread(given: &ArrayRef, cast: &ArrayRef) -> Result<Option<BooleanArray>> {
    use DataType as T;
    let (from, to) = (given.data_type(), cast.data_type());
    let texts = || convert(given, &T::Utf8View).map(|texts| texts.as_string_view().clone());
    Ok(Some(match to {
        T::Time32(_) | T::Time64(_) | T::Interval(_) if from.is_string() => {
            BooleanArray::from_unary(&texts()?, |text| text.trim().parse::<f64>().is_ok())
        }
        _ if to.is_floating() && from.is_string() => {
            let overflowed = |text: &str, number: f64| number.is_infinite() && !text.contains(['i', 'I']);
            BooleanArray::from_binary(
                &texts()?,
                convert(cast, &T::Float64)?.as_primitive::<Float64Type>(),
                overflowed,
            )
        }
        _ if to.is_floating() && from.is_numeric() && to.primitive_width() < from.primitive_width() => {
            differing_floats(given, cast, |before, after| before.is_finite() && !after.is_finite())?
        }
        _ => return Ok(None),
    }))
}

/// Refuses values of one extension type for a column of another, where they would mean something
/// else: periods of another length, or tensors of another shape.
pub fn check_extension(given: &arrow::datatypes::Field, column: &arrow::datatypes::Field) -> Result<()> {
    let (Some(ours), Some(theirs)) = (column.extension_type_name(), given.extension_type_name()) else {
        return Ok(());
    };
    let [our_form, their_form] =
        [column, given].map(|field| field.extension_type_metadata().unwrap_or_default());
    let parsed = |form: &str| {
        let mut form = serde_json::from_str(form).unwrap_or_else(|_| serde_json::Value::from(form));
        // Some writers of tensors spell out the order of axes that is the default.
        let is_default =
            |axes: &Vec<serde_json::Value>| axes.iter().enumerate().all(|(place, axis)| *axis == place);
        if let Some(entries) = form.as_object_mut() {
            entries.retain(|key, value| !(key == "permutation" && value.as_array().is_none_or(is_default)));
        }
        form
    };
    if ours == theirs && parsed(our_form) == parsed(their_form) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "column {:?}: a value of type {theirs}{their_form} does not fit the type {ours}{our_form}",
        column.name()
    )))
}

/// Fits a caller's data to `field`, in the field's stored type.
pub(crate) fn conform(array: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let to = field.stored_type();
    let fitted = check_empty(array, &to).and_then(|()| fit(array, &to, Rule::SameFamily)).and_then(|array| {
        if field.required && array.logical_null_count() > 0 {
            return Err(Error::invalid("it is NOT NULL, and a value is NULL"));
        }
        Ok(array)
    });
    fitted.map_err(|error| error.context(format_args!("column {:?}", field.name)))
}

/// NULLs of any type fit, but an input without rows would then pass with any schema.
fn check_empty(array: &ArrayRef, to: &DataType) -> Result<()> {
    let from = array.data_type();
    let may_fit = || {
        matches!(types::stored(from), DataType::Null | DataType::RunEndEncoded(..))
            || family(from) == family(to) && from.is_nested() == to.is_nested()
    };
    if !array.is_empty() || may_fit() { Ok(()) } else { Err(mismatch(from, to)) }
}

/// Fits a value that a column is compared with. Rounding it would change which rows pass.
pub fn comparable(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    let from = array.data_type();
    let exact = match *to {
        T::Decimal32(digits, scale)
        | T::Decimal64(digits, scale)
        | T::Decimal128(digits, scale)
        | T::Decimal256(digits, scale)
            if from.is_string() || from.is_floating() =>
        {
            // As text, a float has the digits that its author typed.
            convert(&convert(array, &T::Utf8)?, &T::Decimal256(76, scale + (76 - digits as i8).min(20)))?
        }
        T::Date32 if from.is_string() => convert(array, &T::Timestamp(TimeUnit::Microsecond, None))?,
        _ if from.is_string() => return fit(array, to, Rule::Assignment),
        _ => array.clone(),
    };
    fit(&exact, to, Rule::SameFamily)
}

fn fit(array: &ArrayRef, to: &DataType, rule: Rule) -> Result<ArrayRef> {
    use DataType as T;
    let from = array.data_type();
    match (from, to) {
        _ if from == to => check_digits(array).map(|()| array.clone()),
        _ if array.logical_null_count() == array.len() => Ok(new_null_array(to, array.len())),
        (T::Dictionary(_, values), _) => fit(&convert(array, values)?, to, rule),
        (T::RunEndEncoded(_, values), _) => fit(&convert(array, values.data_type())?, to, rule),
        (T::ListView(item) | T::LargeListView(item), _) => {
            fit(&convert(array, &T::LargeList(item.clone()))?, to, rule)
        }
        (_, T::Dictionary(_, values)) => convert(&fit(array, values, rule)?, to),
        (T::Struct(_), T::Struct(fields)) => Ok(Arc::new(fit_struct(array.as_struct(), fields, rule)?)),
        (T::Map(..), T::Map(entries, sorted)) => fit_map(array.as_map(), entries, *sorted, rule),
        (_, T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _)) if from.is_list() => {
            let options =
                CastOptions { safe: rule == Rule::Explicit { or_null: true }, ..Default::default() };
            Ok(cast_with_options(&fit_items(array, item.data_type(), rule)?, to, &options)?)
        }
        (_, T::Duration(unit)) if from.is_string() && rule == Rule::Assignment => {
            parse_durations(array, *unit)
        }
        _ if let (Rule::Explicit { or_null }, false) = (rule, to.is_nested()) => explicit(array, to, or_null),
        _ if from.is_nested() || to.is_nested() || !can_cast_types(from, to) => Err(mismatch(from, to)),
        _ if family(from) != family(to) && (rule == Rule::SameFamily || !converts(from, to)) => {
            Err(mismatch(from, to))
        }
        _ => fit_flat(array, to, rule),
    }
}

/// Reads what Arrow prints, but does not parse: seconds in the manner of ISO 8601, such as `-PT1.5S`.
fn parse_durations(texts: &ArrayRef, unit: TimeUnit) -> Result<ArrayRef> {
    let places = 3 * unit as usize;
    let ticks = |text: &str| {
        let (sign, length) = text.strip_prefix('-').map_or(("", text), |length| ("-", length));
        let seconds = if length == "P0D" { "0" } else { length.strip_prefix("PT")?.strip_suffix('S')? };
        let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
        (!whole.is_empty() && fraction.len() <= places)
            .then(|| format!("{sign}{whole}{fraction:0<places$}").parse().ok())?
    };
    let to = DataType::Duration(unit);
    let parse = |text| {
        ticks(text).ok_or_else(|| Error::invalid(format!("the text {text:?} is no {to}, such as 'PT90S'")))
    };
    let texts = convert(texts, &DataType::Utf8)?;
    let ticks: Result<Int64Array> =
        texts.as_string::<i32>().iter().map(|text| text.map(parse).transpose()).collect();
    convert(&(Arc::new(ticks?) as ArrayRef), &to)
}

/// Arrow lets a decimal have more digits than its type says, and a file would cut them off.
fn check_digits(array: &dyn Array) -> Result<()> {
    use DataType as T;
    match *array.data_type() {
        T::Decimal32(digits, _) => {
            array.as_primitive::<Decimal32Type>().validate_decimal_precision(digits)?
        }
        T::Decimal64(digits, _) => {
            array.as_primitive::<Decimal64Type>().validate_decimal_precision(digits)?
        }
        T::Decimal128(digits, _) => {
            array.as_primitive::<Decimal128Type>().validate_decimal_precision(digits)?
        }
        T::Decimal256(digits, _) => {
            array.as_primitive::<Decimal256Type>().validate_decimal_precision(digits)?
        }
        ref other if other.is_nested() => {
            array
                .to_data()
                .child_data()
                .iter()
                .try_for_each(|child| check_digits(&make_array(child.clone())))?;
        }
        _ => {}
    }
    Ok(())
}

/// Whether a value keeps its meaning in a type of another family. Arrow would also take a number
/// for a count of days or microseconds.
fn converts(from: &DataType, to: &DataType) -> bool {
    matches!(
        (family(from), family(to)),
        ("text", _)
            | (_, "text")
            | ("boolean", "number")
            | ("number", "boolean")
            | ("moment", "time")
            | ("duration", "interval")
            | ("interval", "duration")
    )
}

fn mismatch(from: &DataType, to: &DataType) -> Error {
    if to.is_null() {
        return Error::invalid(
            "it was made of NULLs and has no type: give it one with ALTER COLUMN ... TYPE",
        );
    }
    Error::invalid(format!("a value of type {from} does not fit the type {to}"))
}

fn family(data_type: &DataType) -> &'static str {
    use DataType as T;
    match types::stored(data_type) {
        number if number.is_numeric() => "number",
        T::Boolean => "boolean",
        T::Utf8 => "text",
        T::Binary | T::FixedSizeBinary(_) => "bytes",
        T::Date32 | T::Date64 | T::Timestamp(..) => "moment",
        T::Time32(_) | T::Time64(_) => "time",
        T::Duration(_) => "duration",
        T::Interval(_) => "interval",
        _ => "other",
    }
}

fn fit_flat(array: &ArrayRef, to: &DataType, rule: Rule) -> Result<ArrayRef> {
    let from = array.data_type();
    let cast = explicit(array, to, false)?;
    // Only 0 and 1 come back from a boolean.
    let drops_fraction =
        from.is_numeric() && (to.is_integer() && !from.is_integer() || *to == DataType::Boolean);
    let drops_digits =
        rule == Rule::SameFamily && (from.is_temporal() || from.is_decimal() && to.is_decimal());
    if drops_fraction || drops_digits {
        let back = convert(&cast, from)?;
        let differs = if from.is_floating() {
            differing_floats(array, &back, |before, after| before != after)?
        } else {
            cmp::neq(array, &back)?
        };
        refuse_any(array, &differs, to)?;
    }
    Ok(cast)
}

fn refuse_any(array: &ArrayRef, misfits: &BooleanArray, to: &DataType) -> Result<()> {
    match misfits.values().set_indices().find(|&row| misfits.is_valid(row)) {
        None => Ok(()),
        Some(row) => {
            let value = array_value_to_string(array, row)?;
            Err(Error::invalid(format!("the value {value} does not fit the type {to}")))
        }
    }
}

/// Whether floats have to become decimals by way of text, which has the digits that their author
/// typed. Scaling is faster, and gives the same unless its own error can decide how a value rounds.
fn needs_typed_digits(array: &dyn Array, to: &DataType) -> bool {
    use DataType as T;
    let (T::Decimal32(_, scale) | T::Decimal64(_, scale) | T::Decimal128(_, scale) | T::Decimal256(_, scale)) =
        *to
    else {
        return false;
    };
    let Some(doubles) = array.as_primitive_opt::<Float64Type>() else {
        return array.data_type().is_floating();
    };
    let factor = 10_f64.powi(scale.into());
    let is_clear = |scaled: f64| {
        (scaled - scaled as i64 as f64 - 0.5).abs() > scaled * 8.0 * f64::EPSILON && scaled < 1e14
    };
    !doubles.values().iter().all(|value| is_clear(value.abs() * factor))
}

fn differing_floats(
    before: &ArrayRef,
    after: &ArrayRef,
    differ: impl Fn(f64, f64) -> bool,
) -> Result<BooleanArray> {
    let (before, after) = (convert(before, &DataType::Float64)?, convert(after, &DataType::Float64)?);
    let (before, after) = (before.as_primitive::<Float64Type>(), after.as_primitive::<Float64Type>());
    Ok(BooleanArray::from_binary(before, after, differ))
}

fn fit_struct(array: &StructArray, to: &Fields, rule: Rule) -> Result<StructArray> {
    let find = |fields: &Fields, name: &str| {
        let exact = fields.iter().position(|field| field.name() == name);
        exact.or_else(|| fields.iter().position(|field| fold_case(field.name()) == fold_case(name)))
    };
    let mut columns = vec![None; to.len()];
    for (field, column) in array.fields().iter().zip(array.columns()) {
        let name = field.name();
        let unknown = || Error::invalid(format!("the struct has no place for the field {name:?}"));
        let index = find(to, name).filter(|&index| columns[index].is_none()).ok_or_else(unknown)?;
        // What lies under a NULL struct is not a value, and need not fit.
        let column = match array.nulls() {
            Some(_) => arrow::compute::nullif(column, &arrow::compute::is_null(array)?)?,
            None => column.clone(),
        };
        let fitted = fit(&column, to[index].data_type(), rule);
        columns[index] = Some(fitted.map_err(|error| error.context(format_args!("field {name:?}")))?);
    }
    let or_null = |(column, field): (Option<ArrayRef>, &FieldRef)| {
        column.unwrap_or_else(|| new_null_array(field.data_type(), array.len()))
    };
    let columns = columns.into_iter().zip(to).map(or_null).collect();
    Ok(StructArray::try_new(to.clone(), columns, array.nulls().cloned())?)
}

/// The same kind of list, with items of another type.
fn fit_items(array: &ArrayRef, to: &DataType, rule: Rule) -> Result<ArrayRef> {
    fn variable<O: OffsetSizeTrait>(
        list: &GenericListArray<O>,
        item: FieldRef,
        rule: Rule,
    ) -> Result<ArrayRef> {
        let (offsets, items) = used_items(list.offsets(), list.values());
        let items = fit(&items, item.data_type(), rule)?;
        Ok(Arc::new(GenericListArray::try_new(item, offsets, items, list.nulls().cloned())?))
    }
    let item = Arc::new(arrow::datatypes::Field::new_list_field(to.clone(), true));
    match array.data_type() {
        DataType::List(_) => variable(array.as_list::<i32>(), item, rule),
        DataType::LargeList(_) => variable(array.as_list::<i64>(), item, rule),
        _ => {
            let list = array.as_fixed_size_list();
            let items = fit(list.values(), to, rule)?;
            Ok(Arc::new(FixedSizeListArray::try_new(
                item,
                list.value_length(),
                items,
                list.nulls().cloned(),
            )?))
        }
    }
}

/// A sliced list still holds every item of the whole.
fn used_items<O: OffsetSizeTrait>(
    offsets: &OffsetBuffer<O>,
    items: &dyn Array,
) -> (OffsetBuffer<O>, ArrayRef) {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    (OffsetBuffer::from_lengths(offsets.lengths()), items.slice(start, end - start))
}

fn fit_map(map: &MapArray, entries: &FieldRef, sorted: bool, rule: Rule) -> Result<ArrayRef> {
    let DataType::Struct(fields) = entries.data_type() else {
        return Err(mismatch(map.data_type(), entries.data_type()));
    };
    // Keys and values go by position: libraries disagree on their names.
    let (offsets, used) = used_items(map.offsets(), map.entries());
    let pairs = used.as_struct().columns().iter().zip(fields);
    let columns = pairs.map(|(column, field)| fit(column, field.data_type(), rule)).collect::<Result<_>>()?;
    let fitted = StructArray::try_new(fields.clone(), columns, None)?;
    Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, fitted, map.nulls().cloned(), sorted)?))
}

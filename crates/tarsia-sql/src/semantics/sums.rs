//! Sums, and means of durations, in which overflow is an error. DataFusion's wrap around.

use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::compute::{not, nullif, prep_null_mask_filter};
use arrow::datatypes::*;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion::physical_expr::NullState;

/// Stands in for `sum` or `avg`, whose name and types it keeps.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct CheckedSum(pub Arc<AggregateUDF>);

impl CheckedSum {
    fn is_mean(&self) -> bool {
        self.name() == "avg"
    }
}

/// Evaluates `$body` with `$adder` for a sum of this type.
macro_rules! with_adder {
    ($data_type:expr, $adder:ident => $body:expr) => {{
        macro_rules! of {
            ($value:ty, $total:ty) => {{
                let $adder = Adder::<$value, $total>($data_type.clone(), PhantomData);
                Ok($body)
            }};
        }
        use {DataType as T, IntervalUnit::*, TimeUnit::*};
        match $data_type {
            T::Int64 => of!(Int64Type, Decimal128Type),
            T::UInt64 => of!(UInt64Type, Decimal128Type),
            T::Decimal32(..) => of!(Decimal32Type, Decimal128Type),
            T::Decimal64(..) => of!(Decimal64Type, Decimal128Type),
            T::Decimal128(..) => of!(Decimal128Type, Decimal128Type),
            T::Decimal256(..) => of!(Decimal256Type, Decimal256Type),
            T::Duration(Second) => of!(DurationSecondType, Decimal128Type),
            T::Duration(Millisecond) => of!(DurationMillisecondType, Decimal128Type),
            T::Duration(Microsecond) => of!(DurationMicrosecondType, Decimal128Type),
            T::Duration(Nanosecond) => of!(DurationNanosecondType, Decimal128Type),
            T::Interval(YearMonth) => of!(IntervalYearMonthType, Decimal128Type),
            T::Interval(DayTime) => of!(IntervalDayTimeType, IntervalDayTimeType),
            T::Interval(MonthDayNano) => of!(IntervalMonthDayNanoType, IntervalMonthDayNanoType),
            other => internal_err!("{other} has no checked sum"),
        }
    }};
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let total = with_adder!(args.return_type(), adder => adder.total_type())?;
        let parts = match (args.is_distinct, self.is_mean()) {
            (true, _) => vec![("values", DataType::new_list(total, true))],
            (false, true) => vec![("total", total), ("count", DataType::UInt64)],
            (false, false) => vec![("total", total)],
        };
        let field =
            |(part, data_type)| Field::new(format_state_name(args.name, part), data_type, true).into();
        Ok(parts.into_iter().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        with_adder!(args.return_type(), adder => Box::new(Total {
            adder,
            total: Default::default(),
            count: 0,
            copies: args.is_distinct.then(Default::default),
            is_mean: self.is_mean(),
        }) as _)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct && !self.is_mean()
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        with_adder!(args.return_type(), adder => {
            Box::new(Totals { adder, totals: Vec::new(), seen: NullState::new() }) as _
        })
    }
}

/// A type that holds totals of values of type `V`.
trait TotalOf<V: ArrowPrimitiveType>:
    ArrowPrimitiveType<Native: From<V::Native> + TryInto<V::Native> + Eq + Hash> + Send
{
}

impl<V: ArrowPrimitiveType, W> TotalOf<V> for W where
    W: ArrowPrimitiveType<Native: From<V::Native> + TryInto<V::Native> + Eq + Hash> + Send
{
}

/// Adds values of type `V` in type `W`, for a result of this data type.
struct Adder<V, W>(DataType, PhantomData<fn(V) -> W>);

impl<V: ArrowPrimitiveType, W: TotalOf<V>> Adder<V, W> {
    fn total_type(&self) -> DataType {
        W::DATA_TYPE
    }

    fn overflow(&self) -> DataFusionError {
        exec_datafusion_err!("a sum overflows {}", self.0)
    }

    fn results(&self, totals: &PrimitiveArray<W>) -> Result<ArrayRef> {
        let results = totals.try_unary::<_, V, _>(|total| total.try_into().map_err(|_| self.overflow()))?;
        let results: ArrayRef = Arc::new(results.with_data_type(self.0.clone()));
        let digits_fit = match self.0 {
            DataType::Decimal32(digits, _) => fits::<Decimal32Type>(&results, digits),
            DataType::Decimal64(digits, _) => fits::<Decimal64Type>(&results, digits),
            DataType::Decimal128(digits, _) => fits::<Decimal128Type>(&results, digits),
            DataType::Decimal256(digits, _) => fits::<Decimal256Type>(&results, digits),
            _ => true,
        };
        if digits_fit { Ok(results) } else { Err(self.overflow()) }
    }
}

fn fits<T: DecimalType>(decimals: &ArrayRef, digits: u8) -> bool {
    decimals.as_primitive::<T>().validate_decimal_precision(digits).is_ok()
}

/// The total of a table, a window or a group.
struct Total<V, W: ArrowPrimitiveType> {
    adder: Adder<V, W>,
    total: W::Native,
    count: u64,
    /// With DISTINCT, how often each value is there.
    copies: Option<foldhash::HashMap<W::Native, u64>>,
    is_mean: bool,
}

impl<V, W: ArrowPrimitiveType> std::fmt::Debug for Total<V, W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Total({:?})", self.total)
    }
}

impl<V: ArrowPrimitiveType, W: TotalOf<V>> Total<V, W> {
    fn add<T: ArrowPrimitiveType>(&mut self, values: &PrimitiveArray<T>) -> Result<()>
    where
        W::Native: From<T::Native>,
    {
        let (mut total, mut count, mut overflowed) = (self.total, self.count, false);
        let mut add = |value: T::Native| {
            (overflowed, count) = (overflowed | add_to(&mut total, value.into()), count + 1);
        };
        let all = values.values();
        match (&mut self.copies, values.nulls()) {
            (None, None) => all.iter().copied().for_each(add),
            (None, Some(nulls)) => nulls.valid_indices().for_each(|row| add(all[row])),
            (Some(copies), _) => values.iter().flatten().for_each(|value| {
                if *copies.entry(value.into()).and_modify(|copies| *copies += 1).or_insert(1) == 1 {
                    add(value);
                }
            }),
        }
        (self.total, self.count) = (total, count);
        if overflowed { Err(self.adder.overflow()) } else { Ok(()) }
    }

    /// NULL if there are no values.
    fn or_null(&self, total: W::Native) -> PrimitiveArray<W> {
        [(self.count > 0).then_some(total)].into_iter().collect()
    }
}

/// Returns whether it overflowed.
#[inline]
fn add_to<N: ArrowNativeTypeOp>(total: &mut N, value: N) -> bool {
    total.add_checked(value).map(|sum| *total = sum).is_err()
}

impl<V: ArrowPrimitiveType, W: TotalOf<V>> Accumulator for Total<V, W> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add::<V>(values[0].as_primitive())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<V>().iter().flatten().map(W::Native::from) {
            if let Some(copies) = &mut self.copies
                && let Some(more @ 2..) = copies.remove(&value)
            {
                copies.insert(value, more - 1);
            } else {
                self.total = self.total.sub_checked(value).map_err(|_| self.adder.overflow())?;
                self.count -= 1;
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        if let Some(copies) = &self.copies {
            let values = PrimitiveArray::<W>::from_iter_values(copies.keys().copied());
            return Ok(vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()]);
        }
        let total = ScalarValue::try_from_array(&self.or_null(self.total), 0)?;
        Ok([total].into_iter().chain(self.is_mean.then(|| self.count.into())).collect())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        if self.copies.is_some() {
            let mut lists = states[0].as_list::<i32>().iter().flatten();
            return lists.try_for_each(|values| self.add::<W>(values.as_primitive()));
        }
        let before = self.count;
        self.add::<W>(states[0].as_primitive())?;
        if let [_, counts] = states {
            self.count = before + counts.as_primitive::<UInt64Type>().iter().flatten().sum::<u64>();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = match self.is_mean && self.count > 0 {
            true => self.total.div_checked(W::Native::usize_as(self.count as usize))?,
            false => self.total,
        };
        ScalarValue::try_from_array(&self.adder.results(&self.or_null(total))?, 0)
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + self.copies.as_ref().map_or(0, |all| all.capacity() * size_of::<(W::Native, u64)>())
    }
}

/// A total for each group.
struct Totals<V, W: ArrowPrimitiveType> {
    adder: Adder<V, W>,
    totals: Vec<W::Native>,
    seen: NullState,
}

impl<V: ArrowPrimitiveType, W: TotalOf<V>> Totals<V, W> {
    fn add<T: ArrowPrimitiveType + Send>(
        &mut self,
        values: &PrimitiveArray<T>,
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()>
    where
        W::Native: From<T::Native>,
    {
        self.totals.resize(group_count, W::Native::ZERO);
        let (totals, mut overflowed) = (&mut self.totals[..], false);
        self.seen.accumulate(groups, values, filter, group_count, |group, value| {
            if add_to(&mut totals[group], value.into()) {
                overflowed = true;
            }
        });
        if overflowed { Err(self.adder.overflow()) } else { Ok(()) }
    }

    fn take(&mut self, groups: EmitTo) -> PrimitiveArray<W> {
        PrimitiveArray::new(groups.take_needed(&mut self.totals).into(), self.seen.build(groups))
    }
}

impl<V: ArrowPrimitiveType + Send, W: TotalOf<V>> GroupsAccumulator for Totals<V, W> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.add::<V>(values[0].as_primitive(), groups, filter, group_count)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(groups))])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let totals = values[0].as_primitive::<V>().unary::<_, W>(W::Native::from);
        Ok(vec![match filter {
            None => Arc::new(totals),
            Some(filter) if filter.null_count() == 0 => nullif(&totals, &not(filter)?)?,
            Some(filter) => nullif(&totals, &not(&prep_null_mask_filter(filter))?)?,
        }])
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.add::<W>(states[0].as_primitive(), groups, None, group_count)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        let totals = self.take(groups);
        self.adder.results(&totals)
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<W::Native>() + self.seen.size()
    }
}

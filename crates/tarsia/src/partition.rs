//! Which partition a row belongs to, and what a partition's values say about its rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};

use crate::format::{Bound, Calendar, Definition, FieldId, Literal, Stats};
use crate::{Error, Result, arrays, properties};

const DAY_MICROS: i64 = 86_400_000_000;
pub(crate) const WALL_CLOCK: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

pub(crate) fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// A table's partition spec, ready for use.
#[derive(Clone, Debug)]
pub(crate) struct Partitioning {
    definition: Definition,
    /// The place in the spec of its one time part, and that part's calendar.
    time: Option<(usize, Calendar)>,
}

/// How many nanoseconds one step of a date or timestamp is.
fn tick(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Date32 => i128::from(DAY_MICROS) * 1000,
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1000,
        _ => 1,
    }
}

/// Dates and timestamps without a zone are wall-clock times already.
fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

impl Partitioning {
    pub fn new(definition: &Definition) -> Result<Self> {
        let zone = definition.properties.get(properties::TIME_ZONE).map_or("UTC", String::as_str);
        let time =
            definition.partition_by.iter().enumerate().find_map(|(index, part)| Some((index, part.period?)));
        let time = time.map(|(index, period)| Calendar::new(period, zone).map(|calendar| (index, calendar)));
        Ok(Self { definition: definition.clone(), time: time.transpose()? })
    }

    /// The place in the spec of a field that partitions by value.
    pub fn value_index(&self, field: FieldId) -> Option<usize> {
        self.definition
            .partition_by
            .iter()
            .position(|part| part.source == Some(field) && part.period.is_none())
    }

    pub fn is_time_source(&self, field: FieldId) -> bool {
        self.time.is_some_and(|(index, _)| self.definition.partition_by[index].source == Some(field))
    }

    /// The value of the time part, for rows that arrive at the instant `now`.
    pub fn arrival(&self, now: i64) -> Result<Literal> {
        let start = self.time.and_then(|(_, calendar)| calendar.start(calendar.wall_clock(now)?));
        Literal::of(&(Arc::new(TimestampMicrosecondArray::from(vec![start])) as ArrayRef))
    }

    /// The value of the time part in a partition.
    pub fn time_value<'a>(&self, partition: &'a [Literal]) -> &'a Literal {
        self.time.and_then(|(index, _)| partition.get(index)).unwrap_or(&Literal::NULL)
    }

    /// The partition values of rows, given all their columns.
    pub fn keys(&self, columns: &[ArrayRef], arrival: &Literal) -> Result<Vec<ArrayRef>> {
        let fields = self.definition.schema.fields();
        let key = |source: Option<FieldId>, by_time: bool| match fields
            .iter()
            .position(|field| Some(field.id) == source)
        {
            None => arrays::repeat(&arrival.to_array(&WALL_CLOCK)?, columns[0].len()),
            Some(index) if by_time => self
                .periods(&columns[index])
                .map_err(|error| error.context(format_args!("column {:?}", fields[index].name))),
            Some(index) => Ok(columns[index].clone()),
        };
        self.definition.partition_by.iter().map(|part| key(part.source, part.period.is_some())).collect()
    }

    fn periods(&self, times: &ArrayRef) -> Result<ArrayRef> {
        let (tick, is_instant) = (tick(times.data_type()), is_instant(times.data_type()));
        let start = |ticks: i64| {
            let (_, calendar) = self.time?;
            let micros = i64::try_from((i128::from(ticks) * tick).div_euclid(1000)).ok()?;
            calendar.start(if is_instant { calendar.wall_clock(micros)? } else { micros })
        };
        let out_of_range = || Error::invalid("a time lies too far in the past or future for a partition");
        let ticks = arrays::convert(times, &DataType::Int64)?;
        let starts: TimestampMicrosecondArray =
            ticks.as_primitive::<Int64Type>().try_unary(|ticks| start(ticks).ok_or_else(out_of_range))?;
        Ok(Arc::new(starts))
    }

    fn start_of(&self, partition: &[Literal]) -> Result<Option<(i64, Calendar)>> {
        let start = arrays::convert(&self.time_value(partition).to_array(&WALL_CLOCK)?, &DataType::Int64)?;
        let start = start.is_valid(0).then(|| start.as_primitive::<Int64Type>().value(0));
        Ok(start.zip(self.time.map(|(_, calendar)| calendar)))
    }

    /// `_PARTITIONTIME`, as a one-row array.
    pub fn time(&self, partition: &[Literal]) -> Result<ArrayRef> {
        let instant =
            self.start_of(partition)?.and_then(|(start, calendar)| Some(calendar.instants(start)?.0));
        Ok(Arc::new(TimestampMicrosecondArray::from(vec![instant]).with_data_type(instant_type())))
    }

    /// `_PARTITIONDATE`, as a one-row array.
    pub fn date(&self, partition: &[Literal]) -> Result<ArrayRef> {
        let day = self.start_of(partition)?.map(|(start, _)| start.div_euclid(DAY_MICROS) as i32);
        Ok(Arc::new(Date32Array::from(vec![day])))
    }

    /// The bounds that a partition puts on the time part's source column.
    pub fn source_stats(&self, partition: &[Literal], data_type: &DataType) -> Result<Stats> {
        let Some((start, calendar)) = self.start_of(partition)? else {
            return Ok(Stats { may_have_nulls: true, ..Stats::EMPTY });
        };
        let range = || {
            let (mut start, mut end) = (start, calendar.next(start)?);
            if is_instant(data_type) {
                (start, end) = (calendar.instants(start)?.0, calendar.instants(end)?.1);
            }
            let bound = |nanos: i128| Bound::Number(nanos.div_euclid(tick(data_type)), 0);
            Some((bound(i128::from(start) * 1000), bound(i128::from(end) * 1000 - 1)))
        };
        Ok(Stats { may_have_nulls: false, may_have_values: true, range: range() })
    }
}

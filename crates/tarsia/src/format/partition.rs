//! Partition specs, and the calendar of tables that are partitioned by time.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, Months, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Timelike};
use serde::{Deserialize, Serialize};

use super::FieldId;
use crate::{Error, Result};

/// The hidden column that holds the instant at which a row's time partition starts.
pub const PARTITION_TIME: &str = "_PARTITIONTIME";
/// The hidden column that holds the local date on which a row's time partition starts.
pub const PARTITION_DATE: &str = "_PARTITIONDATE";

/// The length of a time partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Period {
    Hour,
    Day,
    Month,
    Year,
}

/// One part of a partition spec: a field's value, its period, or the period of a row's arrival.
///
/// The value of a period is its start on the table's wall clock, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionField {
    pub source: Option<FieldId>,
    pub period: Option<Period>,
}

/// Periods in a time zone. Instants and wall-clock times are both microseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Calendar {
    period: Period,
    zone: Tz,
}

fn date_time(micros: i64) -> Option<NaiveDateTime> {
    // The margin keeps every zone's shift of the time within chrono's range.
    DateTime::from_timestamp_micros(micros)
        .map(|time| time.naive_utc())
        .filter(|time| time.year().abs() < 200_000)
}

impl Calendar {
    pub fn new(period: Period, zone: &str) -> Result<Self> {
        let zone = zone.parse().map_err(|_| Error::invalid(format!("{zone:?} is not a time zone")))?;
        Ok(Self { period, zone })
    }

    pub fn wall_clock(&self, instant: i64) -> Option<i64> {
        Some(self.zone.from_utc_datetime(&date_time(instant)?).naive_local().and_utc().timestamp_micros())
    }

    /// The start of the period that holds a wall-clock time.
    pub fn start(&self, wall_clock: i64) -> Option<i64> {
        let time = date_time(wall_clock)?;
        let start = match self.period {
            Period::Hour => time.date().and_hms_opt(time.hour(), 0, 0)?,
            Period::Day => time.date().and_time(NaiveTime::MIN),
            Period::Month => time.date().with_day(1)?.and_time(NaiveTime::MIN),
            Period::Year => time.date().with_ordinal(1)?.and_time(NaiveTime::MIN),
        };
        Some(start.and_utc().timestamp_micros())
    }

    /// The start of the period after the one that starts at `start`.
    pub fn next(&self, start: i64) -> Option<i64> {
        let start = date_time(start)?;
        let next = match self.period {
            Period::Hour => start + TimeDelta::hours(1),
            Period::Day => start + TimeDelta::days(1),
            Period::Month => start + Months::new(1),
            Period::Year => start + Months::new(12),
        };
        Some(next.and_utc().timestamp_micros())
    }

    /// The first and last instant at which the clock shows `wall_clock`, or else jumps past it.
    pub fn instants(&self, wall_clock: i64) -> Option<(i64, i64)> {
        let time = date_time(wall_clock)?;
        let after = |seconds| {
            let shown = self.zone.from_local_datetime(&(time + TimeDelta::seconds(seconds)));
            Some((shown.earliest()?.timestamp_micros(), shown.latest()?.timestamp_micros()))
        };
        // Some clocks have jumped by no whole number of minutes.
        let minute = (0..=24 * 60).find(|minutes| after(60 * minutes).is_some())?;
        ((60 * minute - 59).max(0)..=60 * minute).find_map(after)
    }
}

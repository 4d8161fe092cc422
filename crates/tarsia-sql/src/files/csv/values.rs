//! The spellings of numbers, dates and times. Each function takes a trimmed cell, and refuses one
//! whose value would lose something that the text has.

use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::Date32Type;
use chrono::{DateTime, Month, NaiveDate, NaiveTime, Timelike, Utc};

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// Doubles hold every integer up to here.
pub(in crate::files) const EXACT_IN_DOUBLE: u64 = 1 << 53;

/// How numbers are punctuated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::files) enum Marks {
    /// 1234.5
    Plain,
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// How to read 01/02/2024. Every order reads the spellings that leave no doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::files) enum Order {
    Plain,
    DayFirst,
    MonthFirst,
}

/// Whether the cell stands for a missing value, in a column that is not text.
pub(super) fn is_missing(cell: &str) -> bool {
    matches!(cell, "" | "NA" | "N/A" | "n/a" | "#N/A" | "NULL" | "null" | "Null" | "\\N")
}

pub(super) fn boolean(cell: &str) -> Option<bool> {
    if cell.eq_ignore_ascii_case("true") {
        Some(true)
    } else {
        cell.eq_ignore_ascii_case("false").then_some(false)
    }
}

/// A leading zero or plus sign makes it a code.
#[inline]
pub(super) fn integer(cell: &str) -> Option<i64> {
    let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
    if !(1..=19).contains(&digits.len()) || digits[0] == b'0' && digits.len() > 1 {
        return None;
    }
    let mut value = 0u64;
    for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
        if digit > 9 {
            return None;
        }
        value = value * 10 + u64::from(digit);
    }
    if digits.len() < cell.len() { 0i64.checked_sub_unsigned(value) } else { value.try_into().ok() }
}

#[inline]
pub(super) fn float(cell: &str) -> Option<f64> {
    let digits = cell.strip_prefix('-').unwrap_or(cell);
    match digits.as_bytes() {
        [b'0', b'0'..=b'9', ..] => None,
        [b'0'..=b'9' | b'.', ..] => {
            let value: f64 = lexical_core::parse(cell.as_bytes()).ok()?;
            let is_exact = || integer(cell).is_some_and(|whole| whole.unsigned_abs() == EXACT_IN_DOUBLE);
            let is_kept = value.abs() < EXACT_IN_DOUBLE as f64
                || value.is_finite() && (cell.contains(['.', 'e', 'E']) || is_exact());
            is_kept.then_some(value)
        }
        b"NaN" | b"nan" | b"inf" | b"Inf" | b"Infinity" => cell.parse().ok(),
        _ => None,
    }
}

/// The number as [`Marks::Plain`] spells it.
pub(super) fn plain(cell: &str, marks: Marks) -> Option<String> {
    let (point, separator) = if marks == Marks::Comma { (',', '.') } else { ('.', ',') };
    let (sign, digits) = cell.strip_prefix(['-', '\u{2212}']).map_or(("", cell), |digits| ("-", digits));
    let (whole, fraction) =
        digits.split_once(point).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let mut groups = whole.split([separator, '\u{a0}', '\u{202f}', '\'']);
    let (first, mut text) = (groups.next()?, String::with_capacity(cell.len()));
    text.extend([sign, first]);
    for group in groups {
        if !(1..=3).contains(&first.len())
            || group.len() != 3
            || !group.bytes().all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        text.push_str(group);
    }
    text.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    Some(text)
}

/// Days since 1970.
#[inline]
pub(super) fn date(cell: &str, order: Order) -> Option<i32> {
    match cell.as_bytes() {
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _] => Date32Type::parse(cell),
        _ => spelt_date(cell, order).map(Date32Type::from_naive_date),
    }
}

fn spelt_date(cell: &str, order: Order) -> Option<NaiveDate> {
    let mut parts = cell.split(['-', '/', '.', ',', ' ']).filter(|part| !part.is_empty());
    let (Some(a), Some(b), Some(c), None) = (parts.next(), parts.next(), parts.next(), parts.next()) else {
        return None;
    };
    let number = |part: &str, digits: std::ops::RangeInclusive<usize>| {
        (digits.contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| part.parse::<u32>().ok())?
    };
    let named = |part: &str| part.parse::<Month>().ok().map(|month| month.number_from_month());
    // Digits alone are a date only with one mark, twice: `1, 2, 2024` is a list.
    let mark = ['-', '/', '.'].into_iter().find(|&mark| cell.matches(mark).count() == 2);
    let mark = mark.filter(|_| a.len() + b.len() + c.len() + 2 == cell.len());
    let (year, month, day) = match (named(a), named(b), mark, order) {
        (Some(month), ..) => (c, month, b),
        (_, Some(month), ..) if a.len() == 4 => (a, month, c),
        (_, Some(month), ..) => (c, month, a),
        (.., None, _) => return None,
        // 2024.1.2 is more often a version.
        (.., Some('.'), _) if a.len() == 4 && cell.len() < 10 => return None,
        _ if a.len() == 4 => (a, number(b, 1..=2)?, c),
        (.., Order::MonthFirst) => (c, number(a, 1..=2)?, b),
        (.., Order::DayFirst) | (.., Some('.'), _) => (c, number(b, 1..=2)?, a),
        _ => return None,
    };
    NaiveDate::from_ymd_opt(number(year, 4..=4)? as i32, month, number(day, 1..=2)?)
}

fn micros_of(time: NaiveTime) -> Option<i64> {
    let micros =
        i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000);
    time.nanosecond().is_multiple_of(1000).then_some(micros)
}

/// Microseconds since midnight. It needs seconds, since `2:1` and `12:30` are often no times.
pub(super) fn time(cell: &str) -> Option<i64> {
    let [_, _, b':', _, _, b':', _, _, ..] = cell.as_bytes() else { return None };
    micros_of(cell.parse().ok()?)
}

/// For RFC 3339 and its like, microseconds since 1970 and whether a zone was given.
#[inline]
fn standard_moment(cell: &str) -> Option<(i64, bool)> {
    let [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, _, rest @ ..] = cell.as_bytes()
    else {
        return None;
    };
    let moment =
        string_to_datetime(&Utc, cell).ok().filter(|moment| moment.nanosecond().is_multiple_of(1000))?;
    Some((moment.timestamp_micros(), rest.iter().any(|byte| !matches!(byte, b'.' | b'0'..=b'9'))))
}

/// A date, with or without a time, and without a zone.
#[inline]
pub(super) fn timestamp(cell: &str, order: Order) -> Option<i64> {
    if let Some((micros, has_zone)) = standard_moment(cell) {
        return (!has_zone).then_some(micros);
    }
    let Some(colon) = cell.find(':') else { return Some(i64::from(date(cell, order)?) * MICROS_PER_DAY) };
    let gap = cell[..colon].rfind([' ', 'T'])?;
    let day = i64::from(date(cell[..gap].trim_end_matches([',', ' ']), order)?);
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
    let time = formats.iter().find_map(|format| NaiveTime::parse_from_str(&cell[gap + 1..], format).ok())?;
    Some(day * MICROS_PER_DAY + micros_of(time)?)
}

/// A date and time with a zone.
#[inline]
pub(super) fn instant(cell: &str) -> Option<i64> {
    if let Some((micros, has_zone)) = standard_moment(cell) {
        return has_zone.then_some(micros);
    }
    let formats = ["%Y-%m-%dT%H:%M%#z", "%Y-%m-%d %H:%M%#z"];
    let moment = formats.iter().find_map(|format| DateTime::parse_from_str(cell, format).ok())?;
    Some(moment.timestamp_micros())
}

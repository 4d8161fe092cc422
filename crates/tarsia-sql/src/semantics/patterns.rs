//! Patterns of times and regular expressions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringBuilder, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use chrono::format::{Fixed, Item, Numeric, StrftimeItems};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ColumnarValue;
use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::arguments::{array_of, is_constant, value_of};

/// A pattern of another dialect, such as `yyyy-MM-dd`, would come back as it is for every row.
pub(super) fn check_pattern(pattern: &str) -> Result<()> {
    if pattern.contains('%') {
        return Ok(());
    }
    exec_err!(
        "the pattern '{pattern}' has no field: patterns are those of strftime, such as '%Y-%m-%d %H:%M:%S'"
    )
}

/// An argument's texts. A constant is one row.
pub(super) fn texts(argument: &ColumnarValue) -> Result<StringViewArray> {
    Ok(cast(&array_of(argument)?, &DataType::Utf8View)?.as_string_view().clone())
}

fn at(texts: &StringViewArray, row: usize) -> Option<&str> {
    let row = if texts.len() == 1 { 0 } else { row };
    texts.is_valid(row).then(|| texts.value(row))
}

fn row_count<'a>(args: impl IntoIterator<Item = &'a StringViewArray>) -> usize {
    args.into_iter().map(Array::len).find(|rows| *rows != 1).unwrap_or(1)
}

fn lacks_minutes(pattern: &str) -> Result<bool> {
    let number = |wanted| {
        StrftimeItems::new(pattern).any(|item| matches!(item, Item::Numeric(found, _) if found == wanted))
    };
    let half = StrftimeItems::new(pattern)
        .any(|item| matches!(item, Item::Fixed(Fixed::LowerAmPm | Fixed::UpperAmPm)));
    if number(Numeric::Hour12) && !half {
        return exec_err!("the pattern '{pattern}' has a 12-hour clock without %p: for 24 hours, use %H");
    }
    Ok((number(Numeric::Hour) || number(Numeric::Hour12)) && !number(Numeric::Minute))
}

/// DataFusion parses a time that lacks its minutes, or its half of the day, as midnight.
pub(super) fn keep_hours(text: &mut ColumnarValue, patterns: &mut [ColumnarValue]) -> Result<()> {
    let is_alone = patterns.len() == 1;
    for given in patterns {
        let (patterns, mut short) = (texts(given)?, HashSet::default());
        for pattern in patterns.iter().flatten().collect::<HashSet<_>>() {
            short.extend(lacks_minutes(pattern)?.then_some(pattern));
        }
        let Some(pattern) = short.iter().next() else { continue };
        if !is_alone {
            return exec_err!(
                "the pattern '{pattern}' has hours without minutes, so it has to be the only one"
            );
        }
        let times = texts(text)?;
        let extended = |values: &StringViewArray, with: &str| {
            let ending = |row| at(&patterns, row).filter(|it| short.contains(it)).map_or("", |_| with);
            let rows = 0..row_count([values, &patterns]);
            Arc::new(
                rows.map(|row| Some([at(values, row)?, ending(row)].concat())).collect::<StringViewArray>(),
            )
        };
        let (fixed_pattern, fixed_text) = (is_constant(given), is_constant(given) && is_constant(text));
        *text = value_of(extended(&times, ":00"), fixed_text)?;
        *given = value_of(extended(&patterns, ":%M"), fixed_pattern)?;
    }
    Ok(())
}

/// Makes `$1_$2` of a replacement two groups. `$1_` would be the name of one, and stand for nothing.
pub(super) fn number_groups(replacements: &ArrayRef) -> Result<ArrayRef> {
    let numbered = |text: &str| {
        let (mut numbered, mut letters) = (String::new(), text.chars().peekable());
        while let Some(letter) = letters.next() {
            numbered.push(letter);
            if letter == '$' {
                let number: String = std::iter::from_fn(|| letters.next_if(char::is_ascii_digit)).collect();
                match number.is_empty() {
                    true => numbered.extend(letters.next_if_eq(&'$')),
                    false => numbered += &format!("{{{number}}}"),
                }
            }
        }
        numbered
    };
    let given = cast(replacements, &DataType::Utf8View)?;
    let changed: StringViewArray = given.as_string_view().iter().map(|text| text.map(numbered)).collect();
    Ok(cast(&changed, replacements.data_type())?)
}

/// For texts, patterns and perhaps flags, the groups of the first match, or all of it if there are none.
pub(super) fn groups(args: &[ColumnarValue]) -> Result<ArrayRef> {
    let args = args.iter().map(texts).collect::<Result<Vec<_>>>()?;
    let (mut found, mut compiled) = (ListBuilder::new(StringBuilder::new()), HashMap::default());
    for row in 0..row_count(&args) {
        let Some((text, pattern)) = at(&args[0], row).zip(at(&args[1], row)) else {
            found.append_null();
            continue;
        };
        let flags = args.get(2).and_then(|flags| at(flags, row));
        let regex = compiled.entry((pattern, flags)).or_insert_with(|| match flags {
            None | Some("") => Regex::new(pattern),
            Some(flags) => Regex::new(&format!("(?{flags}){pattern}")),
        });
        let regex = regex.as_ref().map_err(|error| exec_datafusion_err!("REGEXP_MATCH: {error}"))?;
        let captures = regex.captures(text);
        found.append_option(captures.as_ref().map(|all| {
            all.iter().skip(usize::from(all.len() > 1)).map(|group| group.map(|group| group.as_str()))
        }));
    }
    Ok(Arc::new(found.finish()))
}

//! Patterns of times and regular expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use chrono::format::{Fixed, Item, Numeric, StrftimeItems};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use regex::Regex;

/// A pattern of another dialect, such as `yyyy-MM-dd`, would come back as it is for every row.
pub(super) fn check_pattern(pattern: &str) -> Result<()> {
    if pattern.contains('%') {
        return Ok(());
    }
    exec_err!(
        "the pattern '{pattern}' has no field: patterns are those of strftime, such as '%Y-%m-%d %H:%M:%S'"
    )
}

/// DataFusion parses a time that lacks its minutes, or its half of the day, as midnight.
pub(super) fn keep_hours(text: &mut Expr, patterns: &mut [Expr]) -> Result<()> {
    let is_alone = patterns.len() == 1;
    for given in patterns {
        let Some(pattern) = given.as_literal().and_then(|pattern| pattern.try_as_str()?) else { continue };
        let number = |wanted| {
            StrftimeItems::new(pattern).any(|item| matches!(item, Item::Numeric(found, _) if found == wanted))
        };
        let half = StrftimeItems::new(pattern)
            .any(|item| matches!(item, Item::Fixed(Fixed::LowerAmPm | Fixed::UpperAmPm)));
        let lacks_minutes = (number(Numeric::Hour) || number(Numeric::Hour12)) && !number(Numeric::Minute);
        if number(Numeric::Hour12) && !half {
            return plan_err!("the pattern '{pattern}' has a 12-hour clock without %p: for 24 hours, use %H");
        } else if lacks_minutes && !is_alone {
            return plan_err!(
                "the pattern '{pattern}' has hours without minutes, so it has to be the only one"
            );
        } else if lacks_minutes {
            *given = lit(format!("{pattern}:%M"));
            *text = binary_expr(std::mem::take(text), Operator::StringConcat, lit(":00"));
        }
    }
    Ok(())
}

/// For texts, patterns and perhaps flags, the groups of the first match, or all of it if there are none.
pub(super) fn groups(args: &[ArrayRef]) -> Result<ArrayRef> {
    let args = args.iter().map(|arg| cast(arg, &DataType::Utf8View)).collect::<Result<Vec<_>, _>>()?;
    let flags =
        args.get(2).into_iter().flat_map(|flags| flags.as_string_view()).chain(std::iter::repeat(None));
    let (mut found, mut compiled) = (ListBuilder::new(StringBuilder::new()), foldhash::HashMap::default());
    for ((text, pattern), flags) in args[0].as_string_view().iter().zip(args[1].as_string_view()).zip(flags) {
        let Some((text, pattern)) = text.zip(pattern) else {
            found.append_null();
            continue;
        };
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

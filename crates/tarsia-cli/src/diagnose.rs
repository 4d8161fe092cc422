//! Showing where a syntax error is, and what may have been meant.

use ::console::measure_text_width;
use tarsia::Error;
use tarsia_sql::closest;

use crate::text::escaped;
use crate::words::{KEYWORDS, is_gap};

/// How much of a long line is shown on each side of the mistake.
const CONTEXT: usize = 60;

/// The line and column, from 1, that the parser's message ends with. At the end of the script it has none.
fn place(message: &str, script: &str) -> Option<(usize, usize)> {
    let Some((_, place)) = message.rsplit_once("Line: ") else {
        let script = script.trim_end().trim_end_matches(';').trim_end();
        let is_known = message.ends_with("EOF") && !script.contains(';');
        return is_known.then(|| {
            (script.lines().count(), script.lines().last().map_or(0, |last| last.chars().count()) + 1)
        });
    };
    let (line, column) = place.split_once(", Column: ")?;
    Some((line.parse().ok()?, column.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()?))
}

/// Adds the line at fault to a syntax error, with a caret under the place.
pub(crate) fn syntax(error: Error, script: &str) -> Error {
    let message = error.to_string();
    let found = place(&message, script)
        .and_then(|(line, column)| Some((script.lines().nth(line.checked_sub(1)?)?, column)));
    let Some((line, column)) = found else { return error };
    let letters: Vec<_> = line.replace('\t', " ").chars().collect();
    let (before, after) = letters.split_at(column.saturating_sub(1).min(letters.len()));
    let before = escaped(&String::from_iter(&before[before.len().saturating_sub(CONTEXT)..]));
    let after = escaped(&String::from_iter(after.iter().take(CONTEXT)));

    // A misspelt keyword often passes for an alias, and the parser then stops a word later.

    let words = [after.split(is_gap).next(), before.trim_end().rsplit(is_gap).next()];
    let meant = words
        .into_iter()
        .flatten()
        .filter(|word| word.len() > 2)
        .find_map(|word| closest(word, KEYWORDS.split_whitespace()));
    let hint = meant.map(|keyword| format!(" Did you mean {keyword}?")).unwrap_or_default();
    let indent = " ".repeat(measure_text_width(&before));
    Error::new(error.kind(), format!("{message}\n{before}{after}\n{indent}^{hint}"))
}

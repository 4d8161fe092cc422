//! Comparing, quoting and guessing at the names that people type.

use datafusion::sql::sqlparser::keywords::{
    ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
};

/// Names match without regard to case.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

/// A name as SQL, in quotes if it needs them.
pub fn quote_name(name: &str) -> String {
    let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let keyword =
        ALL_KEYWORDS.binary_search(&name.to_uppercase().as_str()).map(|index| ALL_KEYWORDS_INDEX[index]);
    let is_reserved = keyword.is_ok_and(|keyword| {
        RESERVED_FOR_COLUMN_ALIAS.contains(&keyword) || RESERVED_FOR_TABLE_ALIAS.contains(&keyword)
    });
    // These would be read as a value, or as the start of a clause.
    let is_special = [
        "null",
        "true",
        "false",
        "default",
        "case",
        "not",
        "interval",
        "primary",
        "foreign",
        "constraint",
        "localtime",
        "localtimestamp",
        "user",
    ]
    .contains(&name.to_lowercase().as_str())
        || keyword.is_ok() && name.to_lowercase().starts_with("current_");
    if is_word && !is_reserved && !is_special {
        name.into()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

/// The candidate that is a slip of the finger away from `word`.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (folded, most) = (word.to_lowercase(), (word.len() / 3).max(1));
    let distance = |candidate: &str| strsim::osa_distance(&folded, &candidate.to_lowercase());
    let (distance, closest) =
        candidates.into_iter().map(|candidate| (distance(candidate), candidate)).min()?;
    ((1..=most).contains(&distance) && distance < word.len()).then_some(closest)
}

/// A sentence to add to an error, which names the [`closest`] candidate, or nothing.
pub(crate) fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(name, candidates).map(|meant| format!(". Did you mean {meant:?}?")).unwrap_or_default()
}

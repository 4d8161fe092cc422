//! Text, counts, sizes and times, as a person is shown them.

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};

/// Text with its control characters made visible, so that data cannot drive a terminal.
pub(crate) fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

pub(crate) fn bytes(count: u64) -> String {
    HumanBytes(count).to_string()
}

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub(crate) fn duration(took: Duration) -> String {
    match took.as_secs_f64() {
        seconds @ ..1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.2} s"),
    }
}

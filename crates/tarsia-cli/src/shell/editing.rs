//! What the line editor asks of the shell: whether an entry is whole, and how a word may go on.

use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};
use tarsia_sql::{Session, is_complete, quote_name};

use crate::console::Console;
use crate::text::escaped;
use crate::words::{KEYWORDS, is_gap};

pub(super) const COMMANDS: [&str; 9] =
    [".help", ".info", ".maxrows", ".mode", ".quit", ".read", ".schema", ".tables", ".timer"];

/// The words that a table's name follows.
const BEFORE_TABLE: [&str; 13] = [
    "from",
    "join",
    "into",
    "update",
    "table",
    "using",
    "describe",
    "optimize",
    "vacuum",
    "partitions",
    "tags",
    "schema",
    "info",
];
/// How many tables are opened for their columns, where the statement names none yet.
const MOST_TABLES: usize = 20;

pub(super) fn is_exit(entry: &str) -> bool {
    ["exit", "quit", ".exit", ".quit", "\\q"].contains(&entry.trim().trim_end_matches(';'))
}

pub(super) fn is_command(entry: &str) -> bool {
    entry.trim_start().starts_with('.') || entry.trim() == "help"
}

pub(super) struct Editing<'a> {
    pub console: &'a Console,
    pub session: Session,
}

impl Editing<'_> {
    /// Looked up afresh each time, since any statement or other process may have changed them.
    async fn names(&self, entry: &str, only_tables: bool) -> tarsia::Result<Vec<String>> {
        let (mut names, entry) = (self.session.table_names().await?, entry.to_lowercase());
        if only_tables {
            return Ok(names);
        }
        let is_named = |table: &&String| {
            let table = table.to_lowercase();
            if table.contains(is_gap) {
                entry.contains(&table)
            } else {
                entry.split(is_gap).any(|word| word == table)
            }
        };
        let mut tables: Vec<_> = names.iter().filter(is_named).cloned().collect();
        if tables.is_empty() {
            tables = names.iter().take(MOST_TABLES).cloned().collect();
        }
        for table in tables {
            if let Ok(table) = self.session.table(&table).snapshot(None).await {
                names.extend(table.schema().fields.iter().map(|field| field.name().clone()));
            }
        }
        Ok(names)
    }
}

impl Completer for Editing<'_> {
    type Candidate = Pair;

    fn complete(&self, entry: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &entry[..cursor];
        if typed.starts_with(".read ") || typed.matches('\'').count() % 2 == 1 {
            return FilenameCompleter::new().complete_path(entry, cursor);
        }
        let pairs = |words: Vec<String>| {
            words
                .into_iter()
                .map(|word| Pair { display: escaped(&word), replacement: escaped(&word) })
                .collect()
        };
        if typed.starts_with('.') && !typed.contains(' ') {
            return Ok((
                0,
                pairs(
                    COMMANDS.iter().filter(|name| name.starts_with(typed)).map(|&name| name.into()).collect(),
                ),
            ));
        }
        let before = typed.trim_end_matches(|letter| !is_gap(letter));
        let (word, previous) =
            (&typed[before.len()..], before.trim_end().rsplit(is_gap).next().unwrap_or_default());
        let only_tables = BEFORE_TABLE.contains(&previous.to_lowercase().as_str());
        let goes_on = |name: &str| name.to_lowercase().starts_with(&word.to_lowercase());

        let starts_statement = before.trim().is_empty();
        let names =
            if starts_statement { None } else { self.console.call(self.names(entry, only_tables)).ok() };
        let spelt =
            |name: &String| if before.ends_with('"') { format!("{name}\"") } else { quote_name(name) };
        let mut words: Vec<_> = names.iter().flatten().filter(|name| goes_on(name)).map(spelt).collect();
        if words.is_empty() {
            let is_lower = word.starts_with(char::is_lowercase);
            let keywords = KEYWORDS.split_whitespace().filter(|keyword| goes_on(keyword));
            words.extend(
                keywords.map(|keyword| if is_lower { keyword.to_lowercase() } else { keyword.into() }),
            );
        }
        words.sort();
        words.dedup();
        Ok((before.len(), pairs(words)))
    }
}

impl Validator for Editing<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let entry = context.input();
        let is_whole = is_command(entry) || is_exit(entry) || is_complete(entry);
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Editing<'_> {
    type Hint = String;
}

impl Highlighter for Editing<'_> {}

impl Helper for Editing<'_> {}

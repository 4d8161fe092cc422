//! The interactive shell.

mod editing;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::ValueEnum;

use editing::{COMMANDS, Editing, is_command};
use rustyline::config::{Behavior, CompletionType, Config};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use tarsia::Error;
use tarsia_sql::quote_name;

use crate::arguments::Format;
use crate::info;
use crate::report::{Outcome, Stop, note};
use crate::runner::{Runner, read_script};
use crate::text::escaped;

const HISTORY_ENTRIES: usize = 10_000;
const HELP: &str = "\
A statement ends with a semicolon. Tab completes names, Ctrl-R searches the history, Ctrl-C cancels.
  .tables              lists the tables
  .schema TABLE        shows a table's definition
  .info TABLE          draws its columns, layers and bytes
  .mode table|csv|json|jsonl
  .maxrows N|all       how many rows of a result a table shows
  .timer on|off
  .read FILE           runs a script
  .quit                or Ctrl-D";

fn failed(error: ReadlineError) -> Stop {
    Error::storage(format!("the terminal cannot be used: {error}")).into()
}

fn history_path() -> Option<PathBuf> {
    match std::env::var_os("TARSIA_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => std::env::home_dir().map(|home| home.join(".tarsia_history")),
    }
}

/// An error ends a statement, not the shell.
pub(crate) fn run(runner: &mut Runner) -> Outcome {
    // Prompts go to the terminal even when results go to a file.
    let config = Config::builder().behavior(Behavior::PreferTerm).completion_type(CompletionType::List);
    let config = config.max_history_size(HISTORY_ENTRIES).map_err(failed)?.build();
    let mut editor = rustyline::Editor::<Editing, FileHistory>::with_config(config).map_err(failed)?;
    editor.set_helper(Some(Editing { console: runner.console, session: runner.session.clone() }));
    // A shell is still of use where its history cannot be kept.
    let history = history_path();
    history.iter().for_each(|path| drop(editor.load_history(path)));

    runner.shows_time = true;
    note(&format!("Tarsia {}. Enter .help for help.", env!("CARGO_PKG_VERSION")));
    if runner.has_no_database() {
        note(&format!(
            "There is no database at {} yet. Its first table will create it.",
            escaped(&runner.arguments.db)
        ));
    }
    loop {
        let entry =
            match editor.readline(if runner.session.in_transaction() { "tarsia*> " } else { "tarsia> " }) {
                Ok(entry) => entry,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(failed(error)),
            };
        if editor.add_history_entry(entry.trim()).unwrap_or(false) {
            history.iter().for_each(|path| drop(editor.append_history(path)));
        }
        if editing::is_exit(&entry) {
            return Ok(());
        }
        let console = runner.console;
        console.forget_interrupt();
        match console
            .cancellable(|| if is_command(&entry) { command(runner, &entry) } else { runner.script(&entry) })
        {
            Ok(()) => {}
            Err(Stop::PipeClosed) => return Ok(()),
            Err(stop) => drop(stop.report()),
        }
    }
}

fn command(runner: &mut Runner, entry: &str) -> Outcome {
    let entry = entry.trim().trim_end_matches(';');
    let (name, value) =
        entry.split_once(' ').map_or((entry, ""), |(name, value)| (name, value.trim().trim_matches('"')));
    let takes = |wanted: &str| Error::invalid(format!("{name} takes {wanted}"));
    match (name, value) {
        (".help" | "help", _) => note(HELP),
        (".tables", _) => runner.script("SHOW TABLES")?,
        (".schema" | ".info", "") => return Err(takes("a table's name").into()),
        (".schema", table) => {
            let rows = runner.console.call(async {
                runner.session.sql(&format!("SHOW CREATE TABLE {}", quote_name(table))).await?.collect().await
            })?;
            for column in rows.iter().filter_map(|batch| batch.columns().last()) {
                let definition = arrow::util::display::array_value_to_string(column, 0)?;
                definition.lines().try_for_each(|line| writeln!(io::stdout(), "{}", escaped(line)))?;
            }
        }
        (".info", table) => info::draw(runner.console, &runner.session.table(table))?,
        (".mode", mode) => {
            runner.format = Format::from_str(mode, true).map_err(|_| takes("table, csv, json or jsonl"))?
        }
        (".maxrows", "all") => runner.most_rows = None,
        (".maxrows", rows) => runner.most_rows = Some(rows.parse().map_err(|_| takes("a number, or all"))?),
        (".timer", "on" | "off") => runner.shows_time = value == "on",
        (".timer", _) => return Err(takes("on or off").into()),
        (".read", path) => {
            runner.script(&read_script(path.as_ref())?)?;
        }
        _ => {
            let hint = tarsia_sql::closest(name, COMMANDS)
                .map_or("Enter .help for a list".into(), |meant| format!("Did you mean {meant}?"));
            return Err(Error::invalid(format!("there is no command {name}. {hint}")).into());
        }
    }
    Ok(())
}

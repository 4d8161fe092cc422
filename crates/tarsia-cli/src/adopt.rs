//! `tarsia adopt`.

use std::time::Instant;

use crate::arguments::Adopt;
use crate::console::Console;
use crate::location::database;
use crate::report::{Outcome, note_commit};

pub(crate) fn run(console: &Console, arguments: &Adopt) -> Outcome {
    let (start, database) = (Instant::now(), database(&arguments.db)?);
    let commit = console.call(database.adopt(&arguments.table, &arguments.path));
    note_commit(&commit.inspect_err(|_| console.settle())?, false, start.elapsed());
    Ok(())
}

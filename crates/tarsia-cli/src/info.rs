//! `tarsia info`.

use std::io::{self, Write};

use tarsia_sql::{Session, SqlTable};

use crate::arguments::Tables;
use crate::console::Console;
use crate::grid::{Grid, terminal_width};
use crate::location::existing_database;
use crate::picture::describe;
use crate::report::Outcome;
use crate::text::bytes;

pub(crate) fn draw(console: &Console, table: &SqlTable) -> Outcome {
    let picture = console.call(async {
        let table = table.open().await?;
        describe(&table, &table.snapshot().await?, None).await
    })?;
    Ok(write!(io::stdout(), "{picture}")?)
}

pub(crate) fn run(console: &Console, arguments: &Tables) -> Outcome {
    let database = existing_database(&arguments.db)?;
    if let Some(name) = &arguments.table {
        return draw(console, &Session::new(database).table(name));
    }
    let mut grid =
        Grid::new([("table", false), ("version", true), ("rows", true), ("columns", true), ("bytes", true)]);
    for name in console.call(database.table_names())? {
        let table = console.call(database.table_unchecked(&name)?.snapshot())?;
        let (columns, size) =
            (table.schema().fields.len(), table.files()?.iter().map(|file| file.bytes).sum());
        grid.push([
            name,
            table.version().to_string(),
            table.rows().to_string(),
            columns.to_string(),
            bytes(size),
        ]);
    }
    Ok(write!(io::stdout(), "{}", grid.draw(terminal_width()))?)
}

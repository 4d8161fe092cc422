//! `tarsia import`.

use std::time::Instant;

use tarsia::{Commit, Data, Database, ErrorKind, Result};
use tarsia_sql::{FileOptions, FileReader, Layout, Session};

use crate::arguments::{Import, Mode};
use crate::console::{Console, Outcome, note_commit};

pub(crate) fn run(console: &Console, arguments: &Import) -> Outcome {
    let start = Instant::now();
    note_commit(&console.call(import(arguments))?, false, start.elapsed());
    Ok(())
}

async fn import(arguments: &Import) -> Result<Commit> {
    let mut options = FileOptions::default();
    for (name, value) in
        [("null_text", &arguments.null), ("delimiter", &arguments.delimiter), ("format", &arguments.format)]
    {
        value.iter().try_for_each(|value| options.set(name, value))?;
    }
    let table = Session::new(Database::open(&arguments.db)?).table(&arguments.table);
    let existing = match (table.snapshot(None).await, arguments.mode) {
        (Ok(existing), Mode::Create) => {
            return Err(tarsia::Error::invalid(format!(
                "table {:?} already exists: use --mode append or --mode overwrite",
                existing.name()
            )));
        }
        (Err(error), Mode::Create | Mode::Overwrite) if error.kind() == ErrorKind::NotFound => None,
        (existing, _) => Some(existing?),
    };
    let reader = FileReader::open(&arguments.files, options).await?;
    let Some(existing) = existing else {
        let layout = Layout { partition_by: arguments.partition_by.clone(), ..Layout::default() };
        return table.create(&reader.schema(), Data::stream(reader.stream()), &layout, false).await;
    };
    if !arguments.partition_by.is_empty() {
        table.check_partition_spec(&arguments.partition_by).await?;
    }
    let data = Data::stream(reader.for_table(&existing.schema()).stream());
    if arguments.mode == Mode::Append {
        table.append(data).await
    } else {
        table.overwrite(data, None, None).await
    }
}

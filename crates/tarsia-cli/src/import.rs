//! `tarsia import`.

use std::time::Instant;

use tarsia::Result;
use tarsia_sql::{FileOptions, ImportMode, Layout, Session};

use crate::arguments::{Import, Mode};
use crate::console::Console;
use crate::folders::Folders;
use crate::location::{database, existing_database, local_path};
use crate::report::{Outcome, note, note_commit};
use crate::text::escaped;

pub(crate) fn run(console: &Console, arguments: &Import) -> Outcome {
    let (start, options) = (Instant::now(), options(arguments)?);
    let mode = match arguments.mode {
        Mode::Create => ImportMode::Create,
        Mode::Append => ImportMode::Append,
        Mode::Overwrite => ImportMode::Overwrite,
    };
    if mode == ImportMode::Append {
        console.call(Session::new(existing_database(&arguments.db)?).table(&arguments.table).open())?;
    }
    let table = Session::new(database(&arguments.db)?).table(&arguments.table);
    let folder = table.handle()?.folder().to_owned();
    let before = local_path(&arguments.db).map(|database| Folders::of(database.join(folder)));
    let layout = Layout { partition_by: arguments.partition_by.clone(), ..Layout::default() };
    let progress = options.progress();
    let import = table.import(&arguments.files, options, mode, &layout);
    let imported = console.call_with_bar(import, || progress.fraction()).inspect_err(|_| {
        if let Some(before) = &before {
            console.settle();
            before.restore();
        }
    })?;
    imported.notes.iter().for_each(|line| note(&escaped(line)));
    note_commit(&imported.commit, false, start.elapsed());
    Ok(())
}

fn options(arguments: &Import) -> Result<FileOptions> {
    let (no_header, ragged) =
        (arguments.no_header.then(|| "false".into()), arguments.ragged.then(|| "true".into()));
    let given: [(&str, &[String]); 12] = [
        ("delimiter", arguments.delimiter.as_slice()),
        ("format", arguments.format.as_slice()),
        ("encoding", arguments.encoding.as_slice()),
        ("types", &arguments.types),
        ("null_text", &arguments.null),
        ("quote", arguments.quote.as_slice()),
        ("decimal", arguments.decimal.as_slice()),
        ("date_order", arguments.date_order.as_slice()),
        ("skip", arguments.skip.as_slice()),
        ("names", arguments.names.as_slice()),
        ("header", no_header.as_slice()),
        ("ragged", ragged.as_slice()),
    ];
    let mut options = FileOptions::default();
    for (name, values) in given {
        values.iter().try_for_each(|value| options.set(name, value))?;
    }
    Ok(options)
}

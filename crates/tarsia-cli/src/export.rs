//! `tarsia export`.

use std::time::Instant;

use futures::TryStreamExt;
use tarsia::Error;
use tarsia_sql::{Parameters, Session};

use crate::arguments::{Export, Format};
use crate::console::Console;
use crate::location::existing_database;
use crate::render;
use crate::report::{Outcome, note};
use crate::text::{bytes, counted, duration, escaped};

pub(crate) fn run(console: &Console, arguments: &Export) -> Outcome {
    let (start, session) = (Instant::now(), Session::new(existing_database(&arguments.db)?));
    // Asking for a whole table by name is no accident.
    session.set("tarsia.allow_full_scan", "true")?;
    let statements = Session::parse(&select(arguments))?;
    let [statement] = statements.as_slice() else {
        return Err(Error::invalid("--where takes one condition").into());
    };
    let query = console.call(session.execute(statement, &Parameters::new()))?.into_query()?;
    if arguments.out.as_os_str() == "-" {
        let format = match arguments.format.as_deref() {
            None | Some("csv") => Format::ExportedCsv,
            Some("jsonl" | "json" | "ndjson") => Format::Jsonl,
            Some(other) => {
                return Err(Error::invalid(format!("standard output takes csv or jsonl, not {other}")).into());
            }
        };
        let (schema, mut batches) = console.call(query.stream())?;
        return render::print(format, None, &schema, || console.call(batches.try_next())).map(drop);
    }
    let written =
        console.call(query.export(&session.database(), &arguments.out, arguments.format.as_deref()))?;
    let (name, rows) = (escaped(&arguments.out.to_string_lossy()), counted(written.rows, "row"));
    note(&format!("{name}: {rows}, {} written, {}", bytes(written.bytes), duration(start.elapsed())));
    Ok(())
}

fn select(arguments: &Export) -> String {
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let columns: Vec<_> = arguments.columns.iter().map(|name| quoted(name.trim())).collect();
    let columns = if columns.is_empty() { "*".into() } else { columns.join(", ") };
    let version =
        arguments.version.as_ref().map(|version| format!(" VERSION AS OF '{}'", version.replace('\'', "''")));
    let filter = arguments.filter.as_ref().map(|filter| format!(" WHERE {filter}"));
    format!(
        "SELECT {columns} FROM {}{}{}",
        quoted(&arguments.table),
        version.unwrap_or_default(),
        filter.unwrap_or_default()
    )
}

//! `tarsia info` and `tarsia verify`.

use std::io::{self, Write};

use tarsia::{Error, ErrorKind};

use crate::arguments::Tables;
use crate::console::{Console, Outcome, bytes, counted, existing_database};
use crate::grid::{Grid, terminal_width};
use crate::render::escaped;
use crate::{describe, diagnose};

fn say(line: &str) -> Outcome {
    Ok(writeln!(io::stdout(), "{}", escaped(line))?)
}

pub(crate) fn info(console: &Console, arguments: &Tables) -> Outcome {
    let database = existing_database(&arguments.db)?;
    if let Some(name) = &arguments.table {
        let table = console.call(diagnose::table(&database, name))?;
        let picture = console.call(async { describe(&table, &table.snapshot().await?, None).await })?;
        return Ok(write!(io::stdout(), "{picture}")?);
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

pub(crate) fn verify(console: &Console, arguments: &Tables) -> Outcome {
    let database = existing_database(&arguments.db)?;
    let names = match &arguments.table {
        Some(name) => vec![name.clone()],
        None => console.call(database.candidate_table_names(""))?,
    };
    let (mut checked, mut damaged) = (0, 0);
    for name in names {
        let table = database.table_unchecked(&name)?;
        let report = match console.call(async { Ok(table.verify().await) })? {
            Err(error) if error.kind() == ErrorKind::NotFound && arguments.table.is_none() => continue,
            report => report?,
        };
        checked += 1;
        if report.problems.is_empty() {
            let (versions, files) =
                (counted(report.versions, "version"), counted(report.files as u64, "file"));
            say(&format!("{name}: sound ({versions}, {files}, {})", bytes(report.bytes)))?;
            continue;
        }
        damaged += 1;
        report.problems.iter().try_for_each(|problem| say(&format!("{name}: {problem}")))?;
        say(&match report.last_good_version {
            Some(version) => format!("{name}: the last good version is {version}"),
            None => format!("{name}: no kept version reads whole"),
        })?;
    }
    if checked == 0 {
        Err(Error::not_found("the database has no table to verify").into())
    } else if damaged == 0 {
        Ok(())
    } else {
        Err(Error::corrupt(format!("damage was found in {}", counted(damaged, "table"))).into())
    }
}

//! `tarsia verify`.

use std::io::{self, Write};

use tarsia::{Error, ErrorKind};

use crate::arguments::Tables;
use crate::console::Console;
use crate::location::existing_database;
use crate::report::Outcome;
use crate::text::{bytes, counted, escaped};

pub(crate) fn run(console: &Console, arguments: &Tables) -> Outcome {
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

fn say(line: &str) -> Outcome {
    Ok(writeln!(io::stdout(), "{}", escaped(line))?)
}

//! Opening the database that the command line names.

use std::path::Path;

use tarsia::{Database, Error};

use crate::report::Outcome;

/// The name of a database that lasts as long as the command.
pub(crate) const MEMORY: &str = ":memory:";

/// Opens a database that is only to be read.
pub(crate) fn existing_database(location: &str) -> Outcome<Database> {
    if is_absent(location) {
        return Err(Error::not_found(format!("there is no database at {location}")).into());
    }
    database(location)
}

/// Opens a database, which need not exist yet. A table's folder would pass for an empty one.
pub(crate) fn database(location: &str) -> Outcome<Database> {
    if let Some(table) = local_path(location).filter(|path| path.join("_log/0.json").is_file()) {
        let around =
            table.parent().filter(|_| table.file_name().is_some()).map_or(table.join(".."), Path::to_owned);
        let around = if around.as_os_str().is_empty() { Path::new(".") } else { &around };
        return Err(
            Error::invalid(format!("{location} is a table: its database is {}", around.display())).into()
        );
    }
    Ok(Database::open(location)?)
}

/// The folder of a local database.
pub(crate) fn local_path(location: &str) -> Option<&Path> {
    (!location.contains("://")).then(|| Path::new(location))
}

pub(crate) fn is_absent(location: &str) -> bool {
    local_path(location).is_some_and(|path| !path.is_dir())
}

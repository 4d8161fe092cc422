//! Running statements and printing what they give, for a script or the shell.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::Instant;

use arrow::datatypes::DataType;
use futures::TryStreamExt;
use tarsia::{Database, Error};
use tarsia_sql::datafusion::common::ScalarValue;
use tarsia_sql::{DryRun, Output, Parameters, Session, Statement};

use crate::arguments::{Format, Sql};
use crate::console::Console;
use crate::location::{MEMORY, database, is_absent};
use crate::report::{Outcome, Stop, note, note_commit};
use crate::text::{counted, duration};
use crate::{diagnose, render};

/// How many rows of a table a terminal is shown.
const TERMINAL_ROWS: usize = 40;

pub(crate) struct Runner<'a> {
    pub console: &'a Console,
    pub arguments: &'a Sql,
    parameters: Parameters,
    pub session: Session,
    dry_run: Option<DryRun>,
    pub format: Format,
    pub most_rows: Option<usize>,
    pub shows_time: bool,
}

impl<'a> Runner<'a> {
    pub fn new(console: &'a Console, arguments: &'a Sql) -> Outcome<Self> {
        let parameters = arguments.param.iter().map(|text| parameter(text)).collect::<Result<_, _>>()?;
        let database = if arguments.db == MEMORY { Database::in_memory() } else { database(&arguments.db)? };
        let session = Session::new(database);
        Ok(Self {
            console,
            arguments,
            parameters,
            dry_run: arguments.dry_run.then(|| DryRun::new(session.clone())),
            session,
            format: arguments.format,
            most_rows: io::stdout().is_terminal().then_some(TERMINAL_ROWS),
            shows_time: false,
        })
    }

    pub fn has_no_database(&self) -> bool {
        self.arguments.db != MEMORY && is_absent(&self.arguments.db)
    }

    /// A script that creates no table needs a database that exists: the path may be mistyped.
    pub fn whole_script(&mut self, script: &str) -> Outcome {
        let statements = parse(script)?;
        if self.has_no_database() && !statements.iter().any(Statement::creates_table) {
            let path = &self.arguments.db;
            return Err(Error::not_found(format!(
                "there is no database at {path}. To query without one, use {MEMORY}"
            ))
            .into());
        }
        self.statements(&statements)
    }

    pub fn script(&mut self, script: &str) -> Outcome {
        self.statements(&parse(script)?)
    }

    fn statements(&mut self, statements: &[Statement]) -> Outcome {
        for (index, statement) in statements.iter().enumerate() {
            let place = |stop| match stop {
                Stop::Failed(error) if statements.len() > 1 => {
                    Stop::Failed(error.context(format_args!("statement {}", index + 1)))
                }
                // The statements that are left must not pass for done.
                Stop::PipeClosed if index + 1 < statements.len() => {
                    Error::storage("the output was closed before the script ended").into()
                }
                other => other,
            };
            self.statement(statement).map_err(place)?;
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Outcome {
        let start = Instant::now();
        let output = match &mut self.dry_run {
            Some(dry_run) => self.console.call(dry_run.execute(statement, &self.parameters))?,
            None => self.console.call(self.session.execute(statement, &self.parameters))?,
        };
        match output {
            Output::Rows(query) => {
                let (schema, mut batches) = self.console.call(query.stream())?;
                let next = || self.console.call(batches.try_next());
                let rows = render::print(self.format, self.most_rows, &schema, next)?;
                if self.shows_time {
                    note(&format!("{}, {}", counted(rows as u64, "row"), duration(start.elapsed())));
                }
            }
            Output::Written(commit) => note_commit(&commit, self.session.in_transaction(), start.elapsed()),
            Output::Done => {}
        }
        Ok(())
    }
}

/// `NAME=VALUE` or `NAME:TYPE=VALUE`.
fn parameter(text: &str) -> Result<(String, ScalarValue), Error> {
    let (name, value) = text
        .split_once('=')
        .ok_or_else(|| Error::invalid(format!("--param takes NAME=VALUE, not {text:?}")))?;
    let (name, type_name) = name.split_once(':').unwrap_or((name, ""));
    let data_type = match type_name {
        // Only what prints back the same, so that `007` and `1.10` stay text.
        "" if value.parse::<i64>().is_ok_and(|number| number.to_string() == value) => DataType::Int64,
        "" if value
            .parse::<f64>()
            .is_ok_and(|number| number.is_finite() && format!("{number:?}") == value) =>
        {
            DataType::Float64
        }
        "" => DataType::Utf8,
        named => tarsia_sql::type_named(named)
            .map_err(|error| error.context(format_args!("the parameter {name}")))?,
    };
    let wrong = |_| Error::invalid(format!("the parameter {name} is {value:?}, which is not a {type_name}"));
    Ok((name.into(), ScalarValue::try_from_string(value.into(), &data_type).map_err(wrong)?))
}

fn parse(script: &str) -> Result<Vec<Statement>, Error> {
    let script = script.trim_start_matches('\u{feff}');
    Session::parse(script).map_err(|error| diagnose::syntax(error, script))
}

pub(crate) fn read_script(path: &Path) -> Result<String, Error> {
    std::fs::read_to_string(path).map_err(|error| Error::invalid(format!("{}: {error}", path.display())))
}

//! `tarsia sql`.

use std::io::{self, IsTerminal, Write};
use std::time::Instant;

use arrow::datatypes::{DataType, TimeUnit};
use futures::TryStreamExt;
use tarsia::{Database, Error};
use tarsia_sql::datafusion::common::ScalarValue;
use tarsia_sql::{Output, Parameters, Session};

use crate::arguments::Sql;
use crate::console::{Console, Outcome, Stop, note_commit};
use crate::render;

pub(crate) fn run(console: &Console, arguments: &Sql) -> Outcome {
    let parameters = arguments.param.iter().map(|text| parameter(text)).collect::<Result<_, _>>()?;
    let runner =
        Runner { console, arguments, parameters, session: Session::new(Database::open(&arguments.db)?) };
    let outcome = match (&arguments.sql, &arguments.file) {
        (Some(script), _) => runner.script(script),
        (_, Some(path)) => runner.script(
            &std::fs::read_to_string(path)
                .map_err(|error| Error::invalid(format!("{}: {error}", path.display())))?,
        ),
        _ if io::stdin().is_terminal() => runner.shell(),
        _ => runner.script(&io::read_to_string(io::stdin())?),
    };
    if runner.session.in_transaction() {
        console.call(runner.session.sql("ROLLBACK"))?;
        return outcome
            .and(Err(
                Error::invalid("the script ended before COMMIT, so its transaction is rolled back").into()
            ));
    }
    outcome
}

/// `NAME=VALUE` or `NAME:TYPE=VALUE`.
fn parameter(text: &str) -> Result<(String, ScalarValue), Error> {
    let (name, value) = text
        .split_once('=')
        .ok_or_else(|| Error::invalid(format!("--param takes NAME=VALUE, not {text:?}")))?;
    let (name, type_name) = name.split_once(':').unwrap_or((name, ""));
    let data_type = match type_name.to_uppercase().as_str() {
        // Only what prints back the same, so that `007` and `1.10` stay text.
        "" if value.parse::<i64>().is_ok_and(|number| number.to_string() == value) => DataType::Int64,
        "" if value
            .parse::<f64>()
            .is_ok_and(|number| number.is_finite() && format!("{number:?}") == value) =>
        {
            DataType::Float64
        }
        "" | "STRING" => DataType::Utf8,
        "INT" | "BIGINT" | "INT64" => DataType::Int64,
        "DOUBLE" | "FLOAT64" => DataType::Float64,
        "BOOL" | "BOOLEAN" => DataType::Boolean,
        "DATE" => DataType::Date32,
        "TIMESTAMP" | "TIMESTAMPTZ" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        _ => {
            return Err(Error::invalid(format!(
                "a parameter is a STRING, BIGINT, DOUBLE, BOOLEAN, DATE or TIMESTAMP, not {type_name}"
            )));
        }
    };
    let wrong = |_| Error::invalid(format!("the parameter {name} is {value:?}, which is not a {type_name}"));
    Ok((name.into(), ScalarValue::try_from_string(value.into(), &data_type).map_err(wrong)?))
}

struct Runner<'a> {
    console: &'a Console,
    arguments: &'a Sql,
    parameters: Parameters,
    session: Session,
}

impl Runner<'_> {
    fn script(&self, script: &str) -> Outcome {
        let statements = Session::parse(script.trim_start_matches('\u{feff}'))?;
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

    fn statement(&self, statement: &tarsia_sql::Statement) -> Outcome {
        let start = Instant::now();
        let output = match self.arguments.dry_run {
            true => self.console.call(self.session.dry_run(statement, &self.parameters))?,
            false => self.console.call(self.session.execute(statement, &self.parameters))?,
        };
        match output {
            Output::Rows(query) => {
                let (schema, mut batches) = self.console.call(query.stream())?;
                render::print(self.arguments.format, &schema, || self.console.call(batches.try_next()))?;
            }
            Output::Written(commit) => note_commit(&commit, self.session.in_transaction(), start.elapsed()),
            Output::Done => {}
        }
        Ok(())
    }

    /// An error ends a statement, not the shell.
    fn shell(&self) -> Outcome {
        let mut script = String::new();
        loop {
            write!(io::stderr(), "{}", if script.is_empty() { "tarsia> " } else { "   ...> " })?;
            let ended = io::stdin().read_line(&mut script)? == 0;
            if ["exit", "quit", ".exit", ".quit", "\\q"].contains(&script.trim().trim_end_matches(';')) {
                return Ok(());
            } else if ended || tarsia_sql::is_complete(&script) {
                let _ = self.script(&std::mem::take(&mut script)).map_err(Stop::report);
            }
            if ended {
                return Ok(writeln!(io::stderr())?);
            }
        }
    }
}

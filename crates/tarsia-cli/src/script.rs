//! `tarsia sql`.

use std::io::{self, IsTerminal};

use tarsia::Error;

use crate::arguments::Sql;
use crate::console::Console;
use crate::report::Outcome;
use crate::runner::{Runner, read_script};
use crate::shell;

pub(crate) fn run(console: &Console, arguments: &Sql) -> Outcome {
    let mut runner = Runner::new(console, arguments)?;
    let outcome = match (&arguments.sql, &arguments.file) {
        (Some(script), _) => runner.whole_script(script),
        (_, Some(path)) => runner.whole_script(&read_script(path)?),
        _ if io::stdin().is_terminal() => shell::run(&mut runner),
        _ => runner.whole_script(&io::read_to_string(io::stdin())?),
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

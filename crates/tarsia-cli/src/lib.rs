//! The `tarsia` command, as a library so that the Python package can offer it too.

mod arguments;
mod console;
mod import;
mod info;
mod render;
mod script;
mod watch;

use std::ffi::OsString;

use arguments::{Arguments, Command};
use clap::Parser;
use console::{Console, Stop};
pub use mimalloc::MiMalloc as Allocator;
pub use watch::{runtime, watch};

/// Runs the command with these arguments, the program's name first, and returns its exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments.command,
        Err(usage) => {
            let _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    let outcome = Console::new().and_then(|console| match command {
        Command::Sql(arguments) => script::run(&console, &arguments),
        Command::Import(arguments) => import::run(&console, &arguments),
        Command::Info(arguments) => info::info(&console, &arguments),
        Command::Verify(arguments) => info::verify(&console, &arguments),
    });
    outcome.map_or_else(Stop::report, |()| 0)
}

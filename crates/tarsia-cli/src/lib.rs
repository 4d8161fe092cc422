//! The `tarsia` command, as a library so that the Python package can offer it too.

mod adopt;
mod arguments;
mod console;
mod diagnose;
mod export;
mod folders;
mod grid;
mod import;
mod info;
mod location;
mod picture;
mod render;
mod report;
mod runner;
mod script;
mod shell;
mod text;
mod verify;
mod watch;
mod words;

use std::ffi::OsString;
use std::io::Write;

use self::console::Console;
use self::report::{Outcome, Stop};
use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
pub use mimalloc::MiMalloc as Allocator;
pub use picture::describe;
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
        Command::Adopt(arguments) => adopt::run(&console, &arguments),
        Command::Export(arguments) => export::run(&console, &arguments),
        Command::Info(arguments) => info::run(&console, &arguments),
        Command::Verify(arguments) => verify::run(&console, &arguments),
        Command::Completions { shell } => completions(shell),
    });
    outcome.map_or_else(Stop::report, |()| 0)
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "tarsia", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

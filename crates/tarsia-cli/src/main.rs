//! The `tarsia` command.

#[global_allocator]
static ALLOCATOR: tarsia_cli::Allocator = tarsia_cli::Allocator;

fn main() -> std::process::ExitCode {
    tarsia_cli::run(std::env::args_os()).into()
}

//! `tarsia._native`, on which the typed wrappers in `python/tarsia` stand.

mod backfill;
mod call;
mod connection;
mod error;
mod export;
mod import;
mod job;
mod process;
mod reader;
mod snapshot;
mod source;
mod table;

use std::ffi::OsString;
use std::io::Write;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: tarsia_cli::Allocator = tarsia_cli::Allocator;

/// Runs the `tarsia` command, and returns its exit code.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| {
        let code = tarsia_cli::run(arguments);
        let _ = std::io::stdout().flush();
        code
    })
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(import::metadata_pairs, module)?)?;
    module.add_class::<connection::Connection>()?;
    module.add_class::<connection::Outcome>()?;
    module.add_class::<export::Batches>()?;
    module.add_class::<table::Changes>()?;
    module.add_class::<import::Input>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<job::BackfillJob>()?;
    module.add_class::<job::BackfillWorker>()?;
    module.add_class::<reader::Reader>()?;
    module.add_class::<snapshot::Scan>()?;
    module.add_class::<snapshot::Snapshot>()?;
    module.add_class::<source::Source>()?;
    module.add_class::<source::Spool>()?;
    module.add_class::<table::Table>()
}

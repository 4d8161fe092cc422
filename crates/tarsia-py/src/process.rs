//! What belongs to one process.
//!
//! A forked child inherits the parent's runtime without its threads, and shares its sockets and
//! staged files. So it must neither use nor drop them: it starts a runtime of its own, and the
//! Python wrappers open the database again.

use std::sync::OnceLock;

use tarsia::{Error, Result};
use tokio::runtime::Runtime;

/// A runtime, and those of the processes forked since. No lock guards the chain, because a fork
/// could leave one held.
struct Generation {
    process: u32,
    runtime: Runtime,
    child: OnceLock<Box<Generation>>,
}

static FIRST: OnceLock<Box<Generation>> = OnceLock::new();

/// This process's runtime.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    let (process, mut slot) = (std::process::id(), &FIRST);
    loop {
        match slot.get() {
            Some(last) if last.process == process && last.child.get().is_none() => return Ok(&last.runtime),
            Some(ancestor) => slot = &ancestor.child,
            None => {
                let first = Generation { process, runtime: tarsia_cli::runtime()?, child: OnceLock::new() };
                let _ = slot.set(Box::new(first));
            }
        }
    }
}

/// A value that only the process that made it may use or drop.
pub(crate) struct Owned<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }

    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.process == std::process::id()).ok_or_else(inherited)
    }

    pub fn get_mut(&mut self) -> Result<&mut T> {
        self.value.as_mut().filter(|_| self.process == std::process::id()).ok_or_else(inherited)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

fn inherited() -> Error {
    Error::unsupported("a query or an open reader cannot be used after a fork: pass on a table or a scan")
}

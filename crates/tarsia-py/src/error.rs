//! The engine's error kinds as Python exceptions.

use pyo3::{PyErr, PyResult, import_exception};
use tarsia::{Error, ErrorKind};

import_exception!(tarsia.errors, InvalidInput);
import_exception!(tarsia.errors, NotFound);
import_exception!(tarsia.errors, Conflict);
import_exception!(tarsia.errors, Corrupt);
import_exception!(tarsia.errors, Unsupported);
import_exception!(tarsia.errors, StorageError);

pub(crate) fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::InvalidInput => InvalidInput::new_err(message),
        ErrorKind::NotFound => NotFound::new_err(message),
        ErrorKind::Conflict => Conflict::new_err(message),
        ErrorKind::Corrupt => Corrupt::new_err(message),
        ErrorKind::Unsupported => Unsupported::new_err(message),
        ErrorKind::Storage => StorageError::new_err(message),
    }
}

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(error.into()))
    }
}

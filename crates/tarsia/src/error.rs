//! The engine's one error type.

use std::fmt;

use arrow::error::ArrowError;

/// The result of an engine call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, grouped by what the caller does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request or its data is wrong. Fix it and try again.
    InvalidInput,
    /// The table, version or tag does not exist.
    NotFound,
    /// Another writer changed what this write depends on. Nothing was committed.
    Conflict,
    /// A file of the table is missing or damaged.
    Corrupt,
    /// This release cannot do what was asked.
    Unsupported,
    /// The disk or object store failed.
    Storage,
}

/// A kind, and a message that names the table, column, value or file at fault.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Set on a conflict after which the work must not run again.
    for_good: bool,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), for_good: false }
    }

    /// An [`ErrorKind::InvalidInput`] error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// An [`ErrorKind::NotFound`] error.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// An [`ErrorKind::Conflict`] error.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// An [`ErrorKind::Corrupt`] error.
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    /// An [`ErrorKind::Unsupported`] error.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An [`ErrorKind::Storage`] error.
    pub fn storage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Storage, message)
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts what was being worked on in front of the message.
    pub fn context(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Marks a conflict as one after which the work must not run again.
    #[must_use]
    pub fn for_good(self) -> Self {
        Self { for_good: true, ..self }
    }

    /// Whether this is a conflict that running the work again may resolve.
    pub fn calls_for_rerun(&self) -> bool {
        self.kind == ErrorKind::Conflict && !self.for_good
    }

    /// Blames a stored file, unless the store itself failed or the file is too new for us.
    pub(crate) fn in_file(self, path: &str) -> Self {
        match self.kind {
            ErrorKind::Storage | ErrorKind::Unsupported => self,
            _ => Self::corrupt(format!("file {path} is damaged: {}", self.message)),
        }
    }

    pub(crate) fn missing_file(path: &str) -> Self {
        Self::corrupt(format!("file {path} is missing"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(source) => match source.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(other) => Self::invalid(other.to_string()),
            },
            ArrowError::CastError(message)
            | ArrowError::ComputeError(message)
            | ArrowError::ParseError(message)
            | ArrowError::InvalidArgumentError(message) => Self::invalid(message),
            ArrowError::IoError(message, _) => Self::storage(message),
            ArrowError::NotYetImplemented(message) => Self::unsupported(message),
            other => Self::invalid(other.to_string()),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::invalid(error.to_string())
    }
}

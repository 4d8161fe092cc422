//! Carrying errors between the engine and DataFusion without losing their kind.

use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use tarsia::Error;

/// Gives `?` a way from another crate's error to the engine's.
pub(crate) trait OrError<T> {
    fn or_error(self) -> tarsia::Result<T>;
}

impl<T> OrError<T> for Result<T, DataFusionError> {
    fn or_error(self) -> tarsia::Result<T> {
        self.map_err(|error| from_datafusion(&error))
    }
}

pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn from_datafusion(error: &DataFusionError) -> Error {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    match error.find_root() {
        DataFusionError::Plan(message) if message.contains("#rowid\" must appear in the GROUP BY") => {
            Error::invalid("an aggregate in a change needs a subquery of its own")
        }
        DataFusionError::Plan(message)
        | DataFusionError::Execution(message)
        | DataFusionError::Configuration(message) => Error::invalid(message),
        DataFusionError::NotImplemented(message) => Error::unsupported(unsupported(message)),
        DataFusionError::ResourcesExhausted(message) => Error::invalid(format!(
            "{} needs more memory than its limit: raise it with SET tarsia.memory_limit",
            exhausted(message)
        )),
        DataFusionError::IoError(error) => Error::storage(error.to_string()),
        DataFusionError::ArrowError(error, _) => match &**error {
            ArrowError::CastError(message)
            | ArrowError::ParseError(message)
            | ArrowError::ComputeError(message) => Error::invalid(message),
            other => Error::invalid(other.to_string()),
        },
        DataFusionError::SchemaError(error, _) => Error::invalid(error.to_string()),
        other => Error::invalid(other.strip_backtrace()),
    }
}

/// What could not spill, by the name under which it asked for memory.
fn exhausted(message: &str) -> &'static str {
    match message {
        _ if message.contains("CrossJoin") => "a cross join holds one side whole, so the statement",
        _ if message.contains("AsOfJoin") => "an ASOF JOIN holds its right side whole, so the statement",
        _ => "the statement",
    }
}

/// DataFusion's message is often just a clause's name, or a dump of its syntax tree.
fn unsupported(message: &str) -> String {
    let node = [
        "Unsupported ast node in sqltorel: ",
        "Unsupported ast node ",
        "Physical plan does not support logical expression ",
    ]
    .iter()
    .find_map(|start| message.strip_prefix(start)?.split([' ', '(']).next());
    match node {
        Some("ScalarSubquery" | "InSubquery" | "Exists" | "OuterReferenceColumn") => {
            "this subquery is not supported: write it as a join".into()
        }
        Some(node) => format!("{} is not supported", node.to_uppercase()),
        None if message == message.to_uppercase() => format!("{message} is not supported"),
        None => message.into(),
    }
}

/// The name of the column that planning did not find, if that is why it failed.
pub(crate) fn missing_column(error: &DataFusionError) -> Option<&datafusion::common::Column> {
    match error.find_root() {
        DataFusionError::SchemaError(error, _) => match &**error {
            SchemaError::FieldNotFound { field, .. } => Some(field),
            _ => None,
        },
        _ => None,
    }
}

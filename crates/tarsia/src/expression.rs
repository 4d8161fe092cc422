//! How callers bring their own computations.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};

use crate::Result;

/// A computation over the columns of a row. The engine has no expression language of its own.
pub trait Expression: Debug + Send + Sync {
    /// The names of the columns that it reads.
    fn inputs(&self) -> &[String];

    /// One value for each row. The batch has the inputs in order, with dictionaries unpacked.
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef>;

    /// Whether equal inputs can give different values.
    fn is_volatile(&self) -> bool {
        false
    }
}

/// An [`Expression`] that calls `function` on batches of the named columns.
pub fn computed(
    inputs: &[&str],
    function: impl Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Arc<dyn Expression> {
    struct Computed<F>(Vec<String>, F);

    impl<F> Debug for Computed<F> {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "a function of {:?}", self.0)
        }
    }

    impl<F: Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync> Expression for Computed<F> {
        fn inputs(&self) -> &[String] {
            &self.0
        }

        fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
            self.1(batch)
        }

        // Nothing is known about the function, so it is called for every row.
        fn is_volatile(&self) -> bool {
            true
        }
    }

    Arc::new(Computed(inputs.iter().map(|&name| name.to_owned()).collect(), function))
}

/// Turns the text of a generated column's expression into something to run. `tarsia-sql` gives
/// its databases one. Without one, a write that would leave such a column stale is refused.
pub trait Compiler: Debug + Send + Sync {
    /// The expression must be deterministic, name only `inputs`, and give values of type `output`.
    fn compile(&self, expression: &str, inputs: &Schema, output: &DataType) -> Result<Arc<dyn Expression>>;
}

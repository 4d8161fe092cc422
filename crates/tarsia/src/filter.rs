//! Row filters, as callers write them.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array, StringArray, UInt64Array,
};

use crate::{Error, Expression, Result};

/// One value, as an array of one row.
#[derive(Clone, Debug)]
pub struct Value(pub ArrayRef);

impl Value {
    pub(crate) fn single(&self) -> Result<ArrayRef> {
        match self.0.len() {
            1 => Ok(self.0.clone()),
            len => Err(Error::invalid(format!("one value is needed, not an array of {len}"))),
        }
    }
}

macro_rules! values {
    ($($native:ty => $array:ty),*) => {$(
        impl From<$native> for Value {
            fn from(value: $native) -> Self {
                Self(Arc::new(<$array>::from(vec![value])))
            }
        }
    )*};
}
values!(bool => BooleanArray, i32 => Int32Array, i64 => Int64Array, u64 => UInt64Array);
values!(f32 => Float32Array, f64 => Float64Array, &str => StringArray, String => StringArray);

/// How a column is compared with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

/// A condition on rows. As in SQL, a row passes only if it is true, and a comparison with NULL is
/// not. The two zeros are equal, and a NaN lies beyond the infinity of its sign.
#[derive(Clone, Debug)]
pub enum Filter {
    /// The column, compared with the value.
    Compare(String, Comparison, Value),
    /// The column equals one of the array's values.
    In(String, ArrayRef),
    /// The column is NULL.
    IsNull(String),
    /// The column is not NULL.
    IsNotNull(String),
    /// All hold. With none, every row passes.
    And(Vec<Filter>),
    /// One holds. With none, no row passes.
    Or(Vec<Filter>),
    /// The boolean expression is true. It implies the filter beside it, which is used only to
    /// skip data.
    Expression(Arc<dyn Expression>, Box<Filter>),
}

impl Filter {
    /// Passes every row.
    pub const ALL: Self = Self::And(Vec::new());

    /// Passes the rows for which a boolean expression is true.
    pub fn expression(expression: Arc<dyn Expression>) -> Self {
        Self::Expression(expression, Box::new(Self::ALL))
    }

    /// Passes the rows that pass both.
    pub fn and(self, other: Self) -> Self {
        Self::And([self, other].into_iter().filter(|filter| !filter.is_all()).collect())
    }

    /// Passes the rows that pass either.
    pub fn or(self, other: Self) -> Self {
        Self::Or(vec![self, other])
    }

    /// Whether this is [`Filter::ALL`].
    pub fn is_all(&self) -> bool {
        matches!(self, Self::And(all) if all.is_empty())
    }
}

/// Starts a filter on a column: `col("age").gt(30).and(col("name").is_not_null())`.
pub fn col(name: impl Into<String>) -> ColumnName {
    ColumnName(name.into())
}

/// See [`col`].
#[derive(Clone, Debug)]
pub struct ColumnName(String);

macro_rules! comparisons {
    ($($method:ident: $comparison:ident $sign:literal),*) => {$(
        #[doc = concat!("`column ", $sign, " value`")]
        pub fn $method(self, value: impl Into<Value>) -> Filter {
            Filter::Compare(self.0, Comparison::$comparison, value.into())
        }
    )*};
}

impl ColumnName {
    comparisons!(eq: Eq "=", not_eq: NotEq "<>", lt: Lt "<", lt_eq: LtEq "<=", gt: Gt ">", gt_eq: GtEq ">=");

    /// `column IN (values)`
    pub fn is_in(self, values: ArrayRef) -> Filter {
        Filter::In(self.0, values)
    }

    /// `column IS NULL`
    pub fn is_null(self) -> Filter {
        Filter::IsNull(self.0)
    }

    /// `column IS NOT NULL`
    pub fn is_not_null(self) -> Filter {
        Filter::IsNotNull(self.0)
    }
}

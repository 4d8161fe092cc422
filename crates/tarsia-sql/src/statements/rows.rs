//! Casting a statement's values to the columns that they go in.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::sql::sqlparser::ast::Expr;
use tarsia::cast::check_extension;
use tarsia::{Error, Result, Snapshot};

use crate::bind::Binder;

/// Whether the value is the word DEFAULT.
pub(super) fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// The column's default or NULL, as an array of one row.
pub(super) fn default_of(table: &Snapshot, column: &Field) -> Result<ArrayRef> {
    Ok(table.default_value(column.name())?.unwrap_or_else(|| new_null_array(column.data_type(), 1)))
}

/// Turns values into batches for some columns of a table.
#[derive(Clone)]
pub(crate) struct RowMaker {
    /// With the types that their values are cast to.
    pub columns: Vec<Field>,
    /// Columns that have one value in every row.
    constants: Vec<(String, ArrayRef)>,
    casts: bool,
    zone: Arc<str>,
}

impl RowMaker {
    /// Without `casts`, the engine checks the values as it does any caller's data.
    pub fn new(binder: &Binder, table: &Snapshot, names: &[String], casts: bool) -> Result<Self> {
        let typed = |column: Field| column.clone().with_data_type(binder.assigned_type(&column));
        let columns = names.iter().map(|name| table.column(name).map(typed)).collect::<Result<Vec<_>>>()?;
        let mut seen = HashSet::new();
        match columns.iter().find(|column| !seen.insert(column.name())) {
            Some(twice) => Err(Error::invalid(format!("column {:?} is given two values", twice.name()))),
            None => Ok(Self { columns, constants: Vec::new(), casts, zone: binder.zone() }),
        }
    }

    /// Makes whole rows: other columns get these values, or else their default or NULL.
    pub fn for_insert(mut self, table: &Snapshot, constants: Vec<(String, ArrayRef)>) -> Result<Self> {
        let given: HashSet<_> = self
            .columns
            .iter()
            .map(Field::name)
            .chain(constants.iter().map(|(name, _)| name))
            .map(|name| name.to_lowercase())
            .collect();
        self.constants = constants;
        for column in
            table.schema().fields.iter().filter(|column| !given.contains(&column.name().to_lowercase()))
        {
            if self.casts
                && table.generation(column.name()).is_none()
                && table.default_value(column.name())?.is_none()
            {
                self.constants.push((column.name().clone(), new_null_array(&DataType::Null, 1)));
            }
        }
        Ok(self)
    }

    /// Takes the fields of the values to come, which say more than their arrays do.
    pub fn check(&self, given: &[FieldRef]) -> Result<()> {
        given.iter().zip(&self.columns).try_for_each(|(given, column)| check_extension(given, column))
    }

    pub fn batch(&self, values: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(self.columns.len() + self.constants.len());
        for (column, values) in self.columns.iter().zip(values) {
            let cast = if self.casts {
                crate::semantics::assign(values, column.data_type(), &self.zone)
            } else {
                Ok(values.clone())
            };
            columns.push((
                column.name(),
                cast.map_err(|error| error.context(format_args!("column {:?}", column.name())))?,
            ));
        }
        let first = (!self.constants.is_empty()).then(|| Arc::new(UInt32Array::from(vec![0; rows])));
        for ((name, value), first) in self.constants.iter().zip(first.iter().cycle()) {
            columns.push((name, arrow::compute::take(value, first.as_ref(), None)?));
        }
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}

pub(super) fn column_names(table: &Snapshot) -> Vec<String> {
    table.schema().fields.iter().map(|field| field.name().clone()).collect()
}

/// The columns that take values, which generated ones do not.
pub(super) fn writable_names(table: &Snapshot) -> Vec<String> {
    column_names(table).into_iter().filter(|name| table.generation(name).is_none()).collect()
}

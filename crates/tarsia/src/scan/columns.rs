//! The columns that a scan reads, and expressions bound to them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};

use crate::format::{Field, FieldId, PARTITION_DATE, PARTITION_TIME, ROW_ID, State};
use crate::partition::instant_type;
use crate::{Error, Expression, Result, arrays};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Col {
    Field(Field),
    RowId,
    PartitionTime,
    PartitionDate,
}

impl Col {
    pub fn resolve(state: &State, name: &str) -> Result<Self> {
        let hidden = Self::hidden(state).into_iter().find(|col| col.name().eq_ignore_ascii_case(name));
        let flag = || {
            state
                .definition
                .trackers
                .iter()
                .find(|tracker| tracker.done.name == name)
                .map(|tracker| Self::Field(tracker.done.clone()))
        };
        hidden.or_else(flag).map_or_else(|| state.field(name).cloned().map(Self::Field), Ok)
    }

    /// The columns that a scan leaves out unless they are named.
    pub fn hidden(state: &State) -> Vec<Self> {
        match state.definition.partition_by.iter().any(|part| part.period.is_some()) {
            true => vec![Self::RowId, Self::PartitionTime, Self::PartitionDate],
            false => vec![Self::RowId],
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Field(field) => &field.name,
            Self::RowId => ROW_ID,
            Self::PartitionTime => PARTITION_TIME,
            Self::PartitionDate => PARTITION_DATE,
        }
    }

    pub fn field(&self) -> Option<&Field> {
        if let Self::Field(field) = self { Some(field) } else { None }
    }

    pub fn to_arrow(&self, unpacked: bool) -> ArrowField {
        match self {
            Self::Field(field) if unpacked => field.to_arrow().with_data_type(field.unpacked_type().clone()),
            Self::Field(field) => field.to_arrow(),
            Self::RowId => ArrowField::new(ROW_ID, DataType::UInt64, false),
            Self::PartitionTime => ArrowField::new(PARTITION_TIME, instant_type(), true),
            Self::PartitionDate => ArrowField::new(PARTITION_DATE, DataType::Date32, true),
        }
    }

    pub fn stored_type(&self) -> DataType {
        self.field().map_or_else(|| self.to_arrow(false).data_type().clone(), Field::stored_type)
    }
}

/// Distinct columns, in the order in which they were first named.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns {
    list: Vec<Col>,
    by_name: foldhash::HashMap<String, usize>,
}

impl Columns {
    pub fn of_fields<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Self {
        let mut columns = Self::default();
        for field in fields {
            columns.add(Col::Field(field.clone()));
        }
        columns
    }

    /// The column's index, new or not.
    pub fn add(&mut self, col: Col) -> usize {
        *self.by_name.entry(col.name().to_owned()).or_insert_with(|| {
            self.list.push(col);
            self.list.len() - 1
        })
    }

    pub fn index_of(&self, col: &Col) -> Option<usize> {
        self.by_name.get(col.name()).copied()
    }

    pub fn field_ids(&self) -> impl Iterator<Item = FieldId> {
        self.list.iter().filter_map(Col::field).map(|field| field.id)
    }
}

impl std::ops::Deref for Columns {
    type Target = [Col];

    fn deref(&self) -> &[Col] {
        &self.list
    }
}

/// An expression whose inputs are found in a list of [`Columns`].
#[derive(Clone, Debug)]
pub(crate) struct BoundExpression {
    pub expression: Arc<dyn Expression>,
    pub inputs: Vec<usize>,
    schema: SchemaRef,
}

impl BoundExpression {
    pub fn new(expression: &Arc<dyn Expression>, state: &State, columns: &mut Columns) -> Result<Self> {
        Self::resolving(expression, |name| Col::resolve(state, name), columns)
    }

    pub fn resolving(
        expression: &Arc<dyn Expression>,
        resolve: impl Fn(&str) -> Result<Col>,
        columns: &mut Columns,
    ) -> Result<Self> {
        let inputs = expression.inputs().iter().map(|name| Ok(columns.add(resolve(name)?)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let schema =
            Schema::new(inputs.iter().map(|&index| columns[index].to_arrow(true)).collect::<Vec<_>>());
        Ok(Self { expression: expression.clone(), inputs, schema: Arc::new(schema) })
    }

    /// `column` gives the values of the column with an index, in its stored type.
    pub fn evaluate(&self, rows: usize, column: impl Fn(usize) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let inputs = self.inputs.iter().zip(&self.schema.fields);
        let inputs = inputs.map(|(&index, field)| arrays::convert(&column(index)?, field.data_type()));
        let values =
            self.expression.evaluate(&arrays::batch(&self.schema, inputs.collect::<Result<_>>()?, rows)?)?;
        if values.len() != rows {
            return Err(Error::invalid(format!(
                "an expression gave {} values for {rows} rows",
                values.len()
            )));
        }
        Ok(values)
    }
}

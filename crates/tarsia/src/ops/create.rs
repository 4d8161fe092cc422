//! Creating and replacing a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema as ArrowSchema};

use crate::format::{Action, Definition, Field, PartitionField, Period, Schema, fold_case};
use crate::{Error, Generation, NewColumn, PartitionBy, Result, Snapshot, Transaction, properties};

/// What a new table looks like.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TableSpec {
    /// The table's name.
    pub name: String,
    /// Its columns.
    pub columns: Vec<NewColumn>,
    /// Its partition spec.
    pub partition_by: Vec<PartitionBy>,
    /// The columns that OPTIMIZE sorts rows by.
    pub cluster_by: Vec<String>,
    /// Those of its columns that are generated.
    pub generated: Vec<(String, Generation)>,
    /// See [`properties`].
    pub properties: BTreeMap<String, String>,
    /// Whether it takes the place of a table of that name, if there is one.
    pub replace: bool,
    /// See [`Transaction::set_request_id`].
    pub request_id: Option<String>,
}

impl TableSpec {
    /// A table with these columns, and nothing else set.
    pub fn new(name: impl Into<String>, schema: &ArrowSchema) -> Self {
        let columns = schema.fields.iter().map(|field| field.as_ref().clone().into()).collect();
        Self { name: name.into(), columns, ..Self::default() }
    }

    /// The same table, created under a caller's id.
    #[must_use]
    pub fn with_request_id(self, request_id: Option<String>) -> Self {
        Self { request_id, ..self }
    }

    /// A replacement for a table, with other columns and the rest of its definition.
    pub(crate) fn replacing(table: &Snapshot, schema: &ArrowSchema) -> Self {
        let (partition_by, cluster_by, properties) =
            (table.partition_by(), table.cluster_by(), table.properties().clone());
        Self { partition_by, cluster_by, properties, replace: true, ..Self::new(table.name(), schema) }
    }
}

impl Transaction {
    pub(crate) fn create(&mut self, spec: &TableSpec) -> Result<()> {
        let state = self.state();
        if state.exists() && !spec.replace {
            return Err(Error::invalid(format!("table {:?} already exists", state.name)));
        }
        let fields = spec.columns.iter().zip(state.next_field..).map(|(column, id)| column.to_field(id));
        let schema = Schema::new(fields.collect::<Result<_>>()?)?;
        let cluster_by = spec.cluster_by.iter().map(|name| Ok(flat_field(&schema, name, "cluster")?.id));
        let definition = Definition {
            partition_by: partition_spec(&schema, &spec.partition_by)?,
            cluster_by: cluster_by.collect::<Result<_>>()?,
            properties: properties::validate(&spec.properties)?,
            schema: Arc::new(schema),
            ..Definition::default()
        };
        let name = if fold_case(&state.name) == fold_case(&spec.name) && state.exists() {
            &state.name
        } else {
            &spec.name
        };
        let action = Action::Create { table_id: self.store().new_id(), name: name.clone(), definition };
        let mut txn = self.fork(if state.exists() { "REPLACE" } else { "CREATE" });
        txn.push(action)?;
        for (column, generation) in &spec.generated {
            txn.push(generation.action(&txn.state(), column)?)?;
        }
        // An expression that does not compile would refuse every later insert.
        for generated in &txn.draft.state.definition.generated {
            super::derive::Formula::new(txn.store(), &txn.draft.state, generated)?;
        }
        self.join(txn)
    }
}

fn flat_field<'a>(schema: &'a Schema, name: &str, verb: &str) -> Result<&'a Field> {
    match schema.find(name) {
        None => Err(Error::invalid(format!("cannot {verb} by {name:?}: there is no such column"))),
        Some(field) if field.data_type.is_nested() => {
            Err(Error::invalid(format!("cannot {verb} by {name:?}: its type {} is nested", field.data_type)))
        }
        Some(field) => Ok(field),
    }
}

fn partition_spec(schema: &Schema, parts: &[PartitionBy]) -> Result<Vec<PartitionField>> {
    let mut spec: Vec<PartitionField> = Vec::new();
    for part in parts {
        let refuse = |why: &str| Err(Error::invalid(format!("cannot partition by {part}: {why}")));
        let (source, period) = match part {
            PartitionBy::Value(name) => (Some(flat_field(schema, name, "partition")?), None),
            PartitionBy::Time(name, period) => (Some(flat_field(schema, name, "partition")?), Some(*period)),
            PartitionBy::Arrival(period) => (None, Some(*period)),
        };
        match (source.map(Field::unpacked_type), period) {
            (Some(DataType::Date32 | DataType::Date64), Some(Period::Hour)) => {
                return refuse("a date has no hours");
            }
            (Some(DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)), _) | (None, _) => {}
            (Some(_), Some(_)) => return refuse("the column is not a date or timestamp"),
            (Some(other), None) if other.is_floating() => {
                return refuse("floating-point values make no partitions");
            }
            _ => {}
        }
        let source = source.map(|field| field.id);
        if spec.iter().any(|earlier| earlier.source == source || earlier.period.and(period).is_some()) {
            return refuse("a column, and time, can each be used once");
        }
        spec.push(PartitionField { source, period });
    }
    Ok(spec)
}

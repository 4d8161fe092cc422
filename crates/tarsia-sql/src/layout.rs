//! How a table is partitioned and clustered, as callers spell it.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;
use tarsia::{Error, PartitionBy, Snapshot, TableSpec};

use crate::syntax;

/// How a new table is laid out.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Column names, or periods such as `day(ts)`.
    pub partition_by: Vec<String>,
    /// The columns that OPTIMIZE sorts rows by.
    pub cluster_by: Vec<String>,
    /// See [`tarsia::properties`].
    pub properties: BTreeMap<String, String>,
}

impl Layout {
    /// A table with this layout and these columns.
    pub fn spec(&self, name: &str, schema: &Schema) -> TableSpec {
        let mut spec = TableSpec::new(name, schema);
        spec.partition_by = partition_spec(&self.partition_by, schema);
        (spec.cluster_by, spec.properties) = (self.cluster_by.clone(), self.properties.clone());
        spec
    }
}

pub(crate) fn partition_spec(parts: &[String], schema: &Schema) -> Vec<PartitionBy> {
    parts
        .iter()
        .map(|part| {
            if schema.column_with_name(part).is_some() {
                PartitionBy::Value(part.clone())
            } else {
                syntax::parse_partition(part)
            }
        })
        .collect()
}

pub(crate) fn other_partition_spec(table: &Snapshot, given: &[PartitionBy]) -> Error {
    let shown = |spec: &[PartitionBy]| spec.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    Error::invalid(format!(
        "the write is partitioned by ({}), but table {:?} by ({})",
        shown(given),
        table.name(),
        shown(&table.partition_by())
    ))
}

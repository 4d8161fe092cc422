//! A table's columns. Data follows a field's id; its name is only a label.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{self as arrow_types, DataType, SchemaRef};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Literal, types};
use crate::{Error, Result};

/// The hidden column that holds each row's address. Updates leave an address alone. A rewrite gives
/// rows new ones, and writes translate the old ones until the next vacuum.
pub const ROW_ID: &str = "_rowid";

const RESERVED: [&str; 5] = [ROW_ID, "_pos", "_partitiontime", "_partitiondate", "_table_suffix"];
const UNINDEXED_SEARCHES: u32 = 32;
const MAX_COLUMNS: usize = 100_000;

pub(crate) type FieldId = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub id: FieldId,
    pub name: String,
    #[serde(rename = "type", with = "types")]
    pub data_type: DataType,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// The value of rows that are older than the field, or were inserted without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Box<Literal>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

impl Field {
    pub fn to_arrow(&self) -> arrow_types::Field {
        let field = arrow_types::Field::new(&self.name, self.data_type.clone(), !self.required);
        if self.metadata.is_empty() { field } else { field.with_metadata(self.metadata.clone()) }
    }

    pub fn stored_type(&self) -> DataType {
        types::stored(&self.data_type)
    }

    /// The type that expressions see: the declared one, with a dictionary unpacked.
    pub fn unpacked_type(&self) -> &DataType {
        match &self.data_type {
            DataType::Dictionary(_, values) => values,
            other => other,
        }
    }

    /// The default as a one-row array of the stored type.
    pub fn default_value(&self) -> Result<ArrayRef> {
        self.default.as_deref().unwrap_or(&Literal::NULL).to_array(&self.stored_type())
    }
}

/// The spelling under which names are compared.
pub(crate) fn fold_case(name: &str) -> String {
    name.to_lowercase()
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Schema {
    fields: Vec<Field>,
    #[serde(skip)]
    arrow: OnceLock<SchemaRef>,
    #[serde(skip)]
    by_name: OnceLock<HashMap<String, usize>>,
    #[serde(skip)]
    searches: AtomicU32,
}

impl Schema {
    pub fn new(fields: Vec<Field>) -> Result<Self> {
        if fields.is_empty() || fields.len() > MAX_COLUMNS {
            let count = fields.len();
            return Err(Error::invalid(format!("a table has 1 to {MAX_COLUMNS} columns, not {count}")));
        }
        let schema = Self { fields, ..Self::default() };
        for (index, Field { name, .. }) in schema.fields.iter().enumerate() {
            let folded = fold_case(name);
            if name.is_empty() {
                return Err(Error::invalid(format!("column {} has no name", index + 1)));
            } else if RESERVED.contains(&folded.as_str()) {
                return Err(Error::invalid(format!("the column name {name:?} is reserved")));
            } else if schema.by_name()[&folded] != index {
                return Err(Error::invalid(format!(
                    "there is already a column {name:?} (names match without regard to case)"
                )));
            }
        }
        Ok(schema)
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn to_arrow(&self) -> SchemaRef {
        let build = || {
            let fields: Vec<_> = self.fields.iter().map(Field::to_arrow).collect();
            Arc::new(arrow_types::Schema::new(fields))
        };
        self.arrow.get_or_init(build).clone()
    }

    fn by_name(&self) -> &HashMap<String, usize> {
        self.by_name.get_or_init(|| {
            let indexed = self.fields.iter().enumerate().rev();
            indexed.map(|(index, field)| (fold_case(&field.name), index)).collect()
        })
    }

    pub fn find(&self, name: &str) -> Option<&Field> {
        // A few searches of a wide schema cost less than indexing it.
        if self.by_name.get().is_none()
            && self.searches.fetch_add(1, Ordering::Relaxed) < UNINDEXED_SEARCHES
            && let Some(field) = self.fields.iter().find(|field| field.name == name)
        {
            return Some(field);
        }
        self.by_name().get(&fold_case(name)).map(|&index| &self.fields[index])
    }

    pub fn by_id(&self, id: FieldId) -> Option<&Field> {
        // Columns are only ever added at the end, so ids ascend.
        let index = self.fields.binary_search_by_key(&id, |field| field.id).ok()?;
        Some(&self.fields[index])
    }
}

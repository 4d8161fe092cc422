//! A table's columns. Data follows a field's id; its name is only a label.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{self as arrow_types, DataType, SchemaRef};
use foldhash::HashMap;
use serde::{Deserialize, Serialize, Serializer};

use super::{FieldRuns, Literal, types};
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

/// All of a field but its id and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Kind {
    #[serde(rename = "type", with = "types")]
    data_type: DataType,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    required: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default: Option<Box<Literal>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// A schema as the log holds it: by column, which parses without an allocation per field.
#[derive(Serialize, Deserialize)]
struct Logged<'a> {
    ids: FieldRuns,
    #[serde(borrow)]
    names: Vec<Name<'a>>,
    kinds: Cow<'a, [Kind]>,
    kind_of: Cow<'a, [u32]>,
}

/// A [`Field`] is built only when it is asked for, so that a few of thousands cost little.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Logged")]
pub(crate) struct Schema {
    ids: Vec<FieldId>,
    /// One after another.
    names: String,
    name_ends: Vec<usize>,
    kinds: Vec<Kind>,
    kind_of: Vec<u32>,
    each: Vec<OnceLock<Box<Field>>>,
    all: OnceLock<Vec<Field>>,
    arrow: OnceLock<SchemaRef>,
    by_name: OnceLock<HashMap<String, usize>>,
    searches: AtomicU32,
}

impl TryFrom<Logged<'_>> for Schema {
    type Error = &'static str;

    fn try_from(Logged { ids, names, kinds, kind_of }: Logged) -> Result<Self, Self::Error> {
        let mut schema = Self {
            ids: ids.ids().take(names.len() + 1).collect(),
            each: names.iter().map(|_| OnceLock::new()).collect(),
            kinds: kinds.into_owned(),
            kind_of: kind_of.into_owned(),
            ..Self::default()
        };
        let end = |Name(name): &Name| {
            schema.names.push_str(name);
            schema.names.len()
        };
        schema.name_ends = names.iter().map(end).collect();
        let fits = [schema.ids.len(), schema.kind_of.len()] == [names.len(); 2]
            && schema.kind_of.iter().max().is_none_or(|&kind| (kind as usize) < schema.kinds.len());
        if fits { Ok(schema) } else { Err("the lists of a schema do not fit each other") }
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (ids, names) =
            (self.ids.iter().copied().collect(), self.names().map(|name| Name(name.into())).collect());
        Logged { ids, names, kinds: (&self.kinds).into(), kind_of: (&self.kind_of).into() }
            .serialize(serializer)
    }
}

impl Schema {
    pub fn new(fields: Vec<Field>) -> Result<Self> {
        let schema = Self::default().extended(&fields)?;
        Ok(Self { all: fields.into(), ..schema })
    }

    /// With more fields at the end. Of those that are there it builds none.
    pub fn extended(&self, added: &[Field]) -> Result<Self> {
        let count = self.ids.len() + added.len();
        if !(1..=MAX_COLUMNS).contains(&count) {
            return Err(Error::invalid(format!("a table has 1 to {MAX_COLUMNS} columns, not {count}")));
        }
        let mut schema = Self {
            ids: self.ids.clone(),
            names: self.names.clone(),
            name_ends: self.name_ends.clone(),
            kinds: self.kinds.clone(),
            kind_of: self.kind_of.clone(),
            each: (0..count).map(|_| OnceLock::new()).collect(),
            ..Self::default()
        };
        let mut numbers: HashMap<_, _> = self.kinds.iter().cloned().zip(0..).collect();
        for Field { id, name, data_type, required, default, metadata } in added.iter().cloned() {
            schema.ids.push(id);
            schema.names.push_str(&name);
            schema.name_ends.push(schema.names.len());
            let number =
                numbers.entry(Kind { data_type, required, default, metadata }).or_insert_with_key(|kind| {
                    schema.kinds.push(kind.clone());
                    schema.kinds.len() as u32 - 1
                });
            schema.kind_of.push(*number);
        }
        for (Field { name, .. }, index) in added.iter().zip(self.ids.len()..) {
            if name.is_empty() {
                return Err(Error::invalid(format!("column {} has no name", index + 1)));
            } else if RESERVED.contains(&fold_case(name).as_str()) {
                return Err(Error::invalid(format!("the column name {name:?} is reserved")));
            } else if schema.position(name) != Some(index) {
                return Err(Error::invalid(format!(
                    "there is already a column {name:?} (names match without regard to case)"
                )));
            }
        }
        Ok(schema)
    }

    /// Columns are only ever added at the end, so they ascend.
    pub fn ids(&self) -> &[FieldId] {
        &self.ids
    }

    pub fn fields(&self) -> &[Field] {
        self.all.get_or_init(|| (0..self.ids.len()).map(|index| self.build(index)).collect())
    }

    pub fn get(&self, index: usize) -> Option<&Field> {
        match self.all.get() {
            Some(all) => all.get(index),
            None => Some(self.each.get(index)?.get_or_init(|| self.build(index).into())),
        }
    }

    fn build(&self, index: usize) -> Field {
        let Kind { data_type, required, default, metadata } =
            self.kinds[self.kind_of[index] as usize].clone();
        Field { id: self.ids[index], name: self.name(index).into(), data_type, required, default, metadata }
    }

    fn name(&self, index: usize) -> &str {
        &self.names[index.checked_sub(1).map_or(0, |before| self.name_ends[before])..self.name_ends[index]]
    }

    fn names(&self) -> impl DoubleEndedIterator<Item = &str> + ExactSizeIterator {
        (0..self.ids.len()).map(|index| self.name(index))
    }

    pub fn to_arrow(&self) -> SchemaRef {
        let build = || {
            let fields: Vec<_> = self.fields().iter().map(Field::to_arrow).collect();
            Arc::new(arrow_types::Schema::new(fields))
        };
        self.arrow.get_or_init(build).clone()
    }

    fn by_name(&self) -> &HashMap<String, usize> {
        self.by_name.get_or_init(|| {
            self.names().enumerate().rev().map(|(index, name)| (fold_case(name), index)).collect()
        })
    }

    pub fn find(&self, name: &str) -> Option<&Field> {
        self.get(self.position(name)?)
    }

    fn position(&self, name: &str) -> Option<usize> {
        // A few searches of a wide schema cost less than indexing it.
        let searches = self.by_name.get().is_none()
            && self.searches.fetch_add(1, Ordering::Relaxed) < UNINDEXED_SEARCHES
            && name.is_ascii()
            && self.names.is_ascii();
        match searches {
            true => self.names().position(|other| other.eq_ignore_ascii_case(name)),
            false => self.by_name().get(&fold_case(name)).copied(),
        }
    }

    pub fn by_id(&self, id: FieldId) -> Option<&Field> {
        self.get(self.ids.binary_search(&id).ok()?)
    }
}

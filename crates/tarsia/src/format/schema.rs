//! A table's columns. Data follows a field's id; its name is only a label.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{self as arrow_types, DataType, SchemaRef};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use foldhash::HashMap;
use serde::{Deserialize, Serialize, Serializer};

use super::varint::{self, Cursor};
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

/// A schema as the log holds it: by column, so that thousands of fields parse as a few values.
#[derive(Serialize, Deserialize)]
struct Logged<'a> {
    ids: FieldRuns,
    #[serde(borrow)]
    names: Cow<'a, str>,
    kinds: Cow<'a, [Kind]>,
    /// In base64, two varints for each field: the length of its name, and its kind.
    #[serde(borrow)]
    entries: Cow<'a, str>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    name_end: usize,
    kind: usize,
}

/// A [`Field`] is built only when it is asked for, so that a few of thousands cost little.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Logged")]
pub(crate) struct Schema {
    ids: Vec<FieldId>,
    /// One after another.
    names: String,
    kinds: Vec<Kind>,
    entries: Vec<Entry>,
    each: Vec<OnceLock<Box<Field>>>,
    all: OnceLock<Vec<Field>>,
    arrow: OnceLock<SchemaRef>,
    by_name: OnceLock<HashMap<String, usize>>,
    searches: AtomicU32,
}

impl TryFrom<Logged<'_>> for Schema {
    type Error = Error;

    fn try_from(Logged { ids, names, kinds, entries }: Logged) -> Result<Self> {
        let misfit = || Error::corrupt("the lists of a schema do not fit each other");
        let packed = BASE64.decode(&*entries).map_err(|_| misfit())?;
        let (mut input, mut entries, mut name_end) =
            (Cursor(&packed), Vec::with_capacity(packed.len() / 2), 0);
        while !input.0.is_empty() {
            name_end += input.varint32()? as usize;
            let kind = input.varint32()? as usize;
            if kind >= kinds.len() || !names.is_char_boundary(name_end) {
                return Err(misfit());
            }
            entries.push(Entry { name_end, kind });
        }
        let ids: Vec<_> = ids.ids().take(entries.len() + 1).collect();
        if ids.len() != entries.len() || name_end != names.len() {
            return Err(misfit());
        }
        Ok(Self::unbuilt(ids, names.into_owned(), kinds.into_owned(), entries))
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut packed = Vec::with_capacity(2 * self.entries.len());
        for (name, entry) in self.names().zip(&self.entries) {
            varint::put(&mut packed, name.len() as u64);
            varint::put(&mut packed, entry.kind as u64);
        }
        let (ids, entries) = (self.ids.iter().copied().collect(), BASE64.encode(packed).into());
        Logged { ids, names: (&self.names).into(), kinds: (&self.kinds).into(), entries }
            .serialize(serializer)
    }
}

/// A copy is made to be changed, so it leaves behind what was built.
impl Clone for Schema {
    fn clone(&self) -> Self {
        Self::unbuilt(self.ids.clone(), self.names.clone(), self.kinds.clone(), self.entries.clone())
    }
}

impl Schema {
    pub fn new(fields: Vec<Field>) -> Result<Self> {
        let mut schema = Self::default();
        schema.extend(&fields)?;
        Ok(Self { all: fields.into(), ..schema })
    }

    fn unbuilt(ids: Vec<FieldId>, names: String, kinds: Vec<Kind>, entries: Vec<Entry>) -> Self {
        Self {
            each: ids.iter().map(|_| OnceLock::new()).collect(),
            ids,
            names,
            kinds,
            entries,
            ..Self::default()
        }
    }

    /// Adds fields at the end, and builds none of those that are there. After an error it is of no use.
    pub fn extend(&mut self, added: &[Field]) -> Result<()> {
        let (first, count) = (self.ids.len(), self.ids.len() + added.len());
        if !(1..=MAX_COLUMNS).contains(&count) {
            return Err(Error::invalid(format!("a table has 1 to {MAX_COLUMNS} columns, not {count}")));
        }
        (self.all, self.arrow, self.by_name, self.searches) = Default::default();
        self.each.resize_with(count, OnceLock::new);
        let mut numbers: HashMap<_, _> = self.kinds.iter().cloned().zip(0..).collect();
        for Field { id, name, data_type, required, default, metadata } in added.iter().cloned() {
            let kind =
                *numbers.entry(Kind { data_type, required, default, metadata }).or_insert_with_key(|kind| {
                    self.kinds.push(kind.clone());
                    self.kinds.len() - 1
                });
            self.ids.push(id);
            self.names.push_str(&name);
            self.entries.push(Entry { name_end: self.names.len(), kind });
        }
        for (Field { name, .. }, index) in added.iter().zip(first..) {
            if name.is_empty() {
                return Err(Error::invalid(format!("column {} has no name", index + 1)));
            } else if RESERVED.contains(&fold_case(name).as_str()) {
                return Err(Error::invalid(format!("the column name {name:?} is reserved")));
            } else if self.position(name) != Some(index) {
                return Err(Error::invalid(format!(
                    "there is already a column {name:?} (names match without regard to case)"
                )));
            }
        }
        Ok(())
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
        let Kind { data_type, required, default, metadata } = self.kinds[self.entries[index].kind].clone();
        Field { id: self.ids[index], name: self.name(index).into(), data_type, required, default, metadata }
    }

    fn name(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.entries[before].name_end);
        &self.names[start..self.entries[index].name_end]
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
            true => {
                let (names, mut start) = (self.names.as_bytes(), 0);
                self.entries.iter().position(|entry| {
                    names[std::mem::replace(&mut start, entry.name_end)..entry.name_end]
                        .eq_ignore_ascii_case(name.as_bytes())
                })
            }
            false => self.by_name().get(&fold_case(name)).copied(),
        }
    }

    pub fn by_id(&self, id: FieldId) -> Option<&Field> {
        self.get(self.ids.binary_search(&id).ok()?)
    }
}

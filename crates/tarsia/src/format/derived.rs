//! Columns whose values come from other columns.

use serde::{Deserialize, Serialize};

use super::{Definition, Field, FieldId};
use crate::{Error, Result};

/// A column that every write keeps equal to an expression.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Generated {
    pub field: FieldId,
    pub expression: String,
    /// The field that each name in the expression stands for, whatever it is called now.
    pub inputs: Vec<(String, FieldId)>,
}

/// Which rows of a column a backfill has done.
///
/// That is a hidden boolean field, false by default. As a field it needs nothing of its own: folds,
/// rewrites, clones and restores carry it, and conflicts on it are found like any other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracker {
    pub output: FieldId,
    pub inputs: Vec<FieldId>,
    pub done: Field,
}

impl Generated {
    pub fn reads(&self, field: FieldId) -> bool {
        self.inputs.iter().any(|(_, input)| *input == field)
    }
}

impl Definition {
    pub fn generation(&self, field: FieldId) -> Option<&Generated> {
        self.generated.iter().find(|generated| generated.field == field)
    }

    pub fn tracker(&self, output: FieldId) -> Option<&Tracker> {
        self.trackers.iter().find(|tracker| tracker.output == output)
    }

    /// The visible fields, and then the hidden ones.
    pub fn stored_fields(&self) -> impl Iterator<Item = &Field> {
        self.schema.fields().iter().chain(self.trackers.iter().map(|tracker| &tracker.done))
    }

    pub fn stored_field(&self, id: FieldId) -> Option<&Field> {
        self.schema
            .by_id(id)
            .or_else(|| self.trackers.iter().map(|tracker| &tracker.done).find(|done| done.id == id))
    }

    /// Sets a column's expression, and keeps each generated column after those that it reads.
    pub fn generate(&mut self, new: &Generated) -> Result<()> {
        let mut waiting: Vec<_> =
            self.generated.iter().filter(|old| old.field != new.field).chain([new]).cloned().collect();
        let mut ordered = Vec::with_capacity(waiting.len());
        while !waiting.is_empty() {
            let ready = waiting.iter().position(|next| waiting.iter().all(|other| !next.reads(other.field)));
            let name = self.schema.by_id(new.field).map_or("", |field| &field.name);
            let cycle = || Error::invalid(format!("the generated column {name:?} would depend on itself"));
            ordered.push(waiting.remove(ready.ok_or_else(cycle)?));
        }
        self.generated = ordered;
        Ok(())
    }
}

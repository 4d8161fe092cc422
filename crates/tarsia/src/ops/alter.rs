//! Changing columns, properties and tags. None of it touches a data file.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field as ArrowField};

use crate::format::{Action, Field, FieldId, Literal, State, is_wider, types};
use crate::snapshot::{Read, Scope};
use crate::{Error, Result, Transaction, Value, cast, file, properties};

/// A column to create.
#[derive(Clone, Debug)]
pub struct NewColumn {
    field: ArrowField,
    default: Option<Value>,
}

impl NewColumn {
    /// A column that may hold NULL.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        ArrowField::new(name, data_type, true).into()
    }

    /// Gives existing rows this value, and rows that are inserted without the column.
    #[must_use]
    pub fn with_default(self, value: impl Into<Value>) -> Self {
        Self { default: Some(value.into()), ..self }
    }

    /// The column's name and type.
    pub fn field(&self) -> &ArrowField {
        &self.field
    }

    pub(crate) fn to_field(&self, id: FieldId) -> Result<Field> {
        let name = self.field.name().clone();
        let data_type = storable(self.field.data_type())
            .map_err(|error| error.context(format_args!("column {name:?}")))?;
        // Parquet's field ids belong to the file that the schema came from.
        let metadata = self.field.metadata().iter().filter(|(key, _)| !key.starts_with("PARQUET:"));
        let metadata = metadata.map(|(key, value)| (key.clone(), value.clone())).collect();
        let mut field =
            Field { id, name, data_type, required: !self.field.is_nullable(), default: None, metadata };
        if let Some(value) = &self.default {
            field.default = Some(Box::new(Literal::of(&cast::conform(&value.single()?, &field)?)?));
        }
        Ok(field)
    }
}

impl From<ArrowField> for NewColumn {
    fn from(field: ArrowField) -> Self {
        Self { field, default: None }
    }
}

fn storable(data_type: &DataType) -> Result<DataType> {
    let data_type = types::normalize(data_type)?;
    if data_type.is_nested() || data_type.is_decimal() {
        file::check_writable(&types::stored(&data_type))?;
    }
    Ok(data_type)
}

impl Transaction {
    /// Adds columns after the last.
    pub fn add_columns(&mut self, columns: &[NewColumn]) -> Result<()> {
        let state = self.state();
        let fields = columns.iter().zip(state.next_field..).map(|(column, id)| column.to_field(id));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        if let Some(field) = fields.iter().find(|field| field.required && field.default.is_none()) {
            if state.live_rows() > 0 {
                return Err(Error::invalid(format!(
                    "the NOT NULL column {:?} needs a default for the existing rows",
                    field.name
                )));
            }
            self.note_read(Read { fields: Vec::new(), scope: Scope::Matching(None), row_wise: false });
        }
        self.perform("ADD COLUMNS", (!fields.is_empty()).then_some(Action::AddFields(fields)))
    }

    /// Drops a column. Its values stay in the files, for older versions, until a rewrite and vacuum.
    pub fn drop_column(&mut self, name: &str) -> Result<()> {
        let state = self.state();
        let (field, definition) = (state.field(name)?, &state.definition);
        let refuse = |why: &str| Err(Error::invalid(format!("cannot drop column {:?}: {why}", field.name)));
        if definition.partitions_on(field.id) {
            return refuse("the table is partitioned by it");
        } else if definition.cluster_by.contains(&field.id) {
            return refuse("the table is clustered by it");
        } else if let Some(reader) = reader_of(&state, field) {
            return refuse(&reader);
        } else if state.schema().ids().len() == 1 {
            return refuse("it is the table's only column");
        }
        self.perform("DROP COLUMN", [Action::DropField(field.id)])
    }

    /// Renames a column.
    pub fn rename_column(&mut self, name: &str, new_name: &str) -> Result<()> {
        let id = self.state().field(name)?.id;
        self.perform("RENAME COLUMN", [Action::RenameField { id, name: new_name.into() }])
    }

    /// Gives a column a type that holds every value of its present one exactly.
    pub fn widen_column(&mut self, name: &str, data_type: &DataType) -> Result<()> {
        let (state, data_type) = (self.state(), storable(data_type)?);
        let field = state.field(name)?;
        let refuse = |why: &str| {
            Err(Error::invalid(format!(
                "cannot change column {:?} from {} to {data_type}: {why}",
                field.name, field.data_type
            )))
        };
        if !is_wider(&field.stored_type(), &types::stored(&data_type)) {
            return refuse(
                "the new type must hold every old value exactly. Add a new column and UPDATE it instead",
            );
        } else if state.definition.partitions_on(field.id) && types::stored(&data_type) != field.stored_type()
        {
            return refuse("the table is partitioned by it");
        } else if let Some(reader) =
            reader_of(&state, field).filter(|_| types::stored(&data_type) != field.stored_type())
        {
            return refuse(&reader);
        } else if state.definition.generated.iter().any(|generated| generated.field == field.id)
            && types::stored(&data_type) != field.stored_type()
            && !field.stored_type().is_integer()
        {
            return refuse(
                "it is generated, and its values were rounded to the old type. Drop it and add it again",
            );
        }
        let widen = (data_type != field.data_type).then_some(Action::WidenField { id: field.id, data_type });
        self.perform("ALTER COLUMN", widen)
    }

    /// Sets table properties, and keeps the others.
    pub fn set_properties(&mut self, properties: &BTreeMap<String, String>) -> Result<()> {
        let (state, mut changed) = (self.state(), properties::validate(properties)?);
        changed.retain(|name, value| state.definition.properties.get(name) != Some(value));
        if changed.contains_key(properties::TIME_ZONE) {
            return Err(Error::invalid(format!(
                "{:?} is fixed when a table is created",
                properties::TIME_ZONE
            )));
        }
        self.perform("SET PROPERTIES", (!changed.is_empty()).then_some(Action::SetProperties(changed)))
    }

    /// Names a version, by default the one that the transaction began on. Vacuum keeps it.
    pub fn create_tag(&mut self, name: &str, version: Option<u64>) -> Result<()> {
        let base = self.base();
        let version = version.unwrap_or(base.version);
        if name.is_empty() || name.parse::<u64>().is_ok() {
            return Err(Error::invalid(format!(
                "{name:?} cannot be a tag: it must not be empty or a number"
            )));
        } else if version > base.version {
            return Err(Error::not_found(format!("table {:?} has no version {version}", base.name)));
        }
        self.perform("CREATE TAG", [Action::Tag { name: name.into(), version }])
    }

    /// Removes a tag.
    pub fn drop_tag(&mut self, name: &str) -> Result<()> {
        self.perform("DROP TAG", [Action::DropTag(name.into())])
    }
}

/// Why a field cannot change, if a generated column reads it.
fn reader_of(state: &State, field: &Field) -> Option<String> {
    let reader = state.definition.generated.iter().find(|generated| generated.reads(field.id))?;
    Some(format!("the generated column {:?} reads it", state.schema().by_id(reader.field)?.name))
}

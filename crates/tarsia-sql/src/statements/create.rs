//! CREATE TABLE.

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::sql::sqlparser::ast;
use tarsia::{Error, NewColumn, PartitionBy, Period, Result, TableSpec, Transaction, Value};

use crate::Output;
use crate::bind::Binder;
use crate::bind::generated::generation;
use crate::names::same_name;
use crate::session::Temporary;
use crate::syntax::{ColumnDef, Create, Insert};

/// The key of a field's metadata that holds its COMMENT.
pub(super) const COMMENT: &str = "comment";

impl Binder<'_> {
    pub(super) async fn create(&self, create: &Create, text: &str, with_rows: bool) -> Result<Output> {
        let session = self.session;
        let database = if create.temporary { session.scratch() } else { session.database() };
        // Each run of a script must give the id to the same statement. This one may be safe to repeat as it is.
        let needs_no_id =
            create.temporary || create.if_not_exists && create.query.is_none() || session.in_transaction();
        let request_id = session.local().settings.request_id.take_if(|_| !needs_no_id);
        if create.if_not_exists && database.table(&create.name).await.is_ok() {
            return Ok(Output::Done);
        } else if create.temporary {
            session.check_temporary(&create.name, &Temporary::Table, create.replace)?;
        } else {
            session.refuse_in_transaction("CREATE TABLE")?;
        }
        let (spec, insert) = self.table_spec(create).await?;
        let fill = |mut txn: Transaction| {
            let insert = insert.as_ref().filter(|_| with_rows);
            async move {
                txn.describe(if create.replace { "REPLACE" } else { "CREATE" }, text);
                // The query reads the tables as they are, one that it replaces included.
                if let Some(insert) = insert {
                    self.insert(insert, &mut txn).await?;
                }
                Ok(txn)
            }
        };
        let commit = match database.create_table_with(&spec.clone().with_request_id(request_id), fill).await {
            Err(_) if create.if_not_exists && database.table(&create.name).await.is_ok() => {
                return Ok(Output::Done);
            }
            created => created?,
        };
        if create.temporary {
            session.add_temporary(&create.name, Temporary::Table, true)?;
        }
        Ok(Output::Written(commit))
    }

    pub(super) async fn table_spec(&self, create: &Create) -> Result<(TableSpec, Option<Insert>)> {
        let mut spec = TableSpec::new(&create.name, &Schema::empty());
        let declared = |columns: &[ColumnDef]| {
            columns.iter().map(|column| self.new_column(column, None)).collect::<Result<Vec<_>>>()
        };
        spec.columns = declared(&create.columns)?;
        let mut partition_columns = declared(&create.partition_columns)?;
        let by_name = create.columns.is_empty();
        if let (Some(query), true) = (&create.query, by_name) {
            for field in self.bind(query.clone()).await?.plan.schema().fields() {
                let typed = partition_columns
                    .iter()
                    .position(|column| same_name(column.field().name(), field.name()));
                spec.columns.push(
                    typed.map_or_else(|| result_column(field), |index| partition_columns.remove(index)),
                );
            }
            if let Some(absent) = partition_columns.first() {
                return Err(Error::invalid(format!(
                    "the query has no column {:?} to partition by",
                    absent.field().name()
                )));
            }
        }
        spec.columns.extend(partition_columns);
        let schema =
            Schema::new(spec.columns.iter().map(|column| column.field().clone()).collect::<Vec<_>>());
        for column in create.columns.iter().chain(&create.partition_columns) {
            if let Some(expression) = &column.generated {
                spec.generated.push((column.name.clone(), generation(expression, &schema)?.0));
            }
        }

        let is_timestamp = |name: &str| {
            let named = spec.columns.iter().map(NewColumn::field).find(|field| same_name(field.name(), name));
            named.is_some_and(|field| matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32))
        };
        let part = |part: &PartitionBy| match part {
            PartitionBy::Value(name)
                if create.timestamps_by_day && create.partition_by.len() == 1 && is_timestamp(name) =>
            {
                PartitionBy::Time(name.clone(), Period::Day)
            }
            other => other.clone(),
        };
        spec.partition_by = create.partition_by.iter().map(part).collect();
        (spec.cluster_by, spec.properties, spec.replace) =
            (create.cluster_by.clone(), create.properties.clone(), create.replace);
        let insert =
            |query| Insert { overwrite: false, partition: Vec::new(), columns: Vec::new(), by_name, query };
        Ok((spec, create.query.clone().map(insert)))
    }

    /// `found` is the type of a generated column's expression.
    pub(super) fn new_column(&self, column: &ColumnDef, found: Option<DataType>) -> Result<NewColumn> {
        let data_type = match found.filter(|_| column.data_type == ast::DataType::Unspecified) {
            Some(found) => plain_type(&found),
            None => self
                .data_type(&column.data_type)
                .map_err(|error| error.context(format_args!("column {:?}", column.name)))?,
        };
        let comment = column
            .comment
            .iter()
            .map(|text| (COMMENT.to_owned(), text.clone()))
            .collect::<std::collections::HashMap<_, _>>();
        let field = Field::new(&column.name, data_type, !column.not_null).with_metadata(comment);
        match &column.default {
            None => Ok(field.into()),
            Some(value) if self.is_fixed(value)? => {
                Ok(NewColumn::from(field.clone()).with_default(Value(self.assigned(value, &field)?)))
            }
            Some(value) => Err(Error::unsupported(format!(
                "the default of column {:?} must be a constant, and {value} changes",
                column.name
            ))),
        }
    }
}

/// The column that holds a query's result. What DataFusion infers about NULLs is no constraint.
pub(super) fn result_column(field: &Field) -> NewColumn {
    field.clone().with_data_type(plain_type(field.data_type())).with_nullable(true).into()
}

fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => other.clone(),
    }
}

//! Calls on one table that take SQL expressions and Arrow data. They share the statements' lowering.

mod import;
mod keyed;

use std::collections::HashMap;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::Expr;
use futures::future::BoxFuture;
pub use import::{ImportMode, Imported};
pub use keyed::Keyed;
use tarsia::{Commit, Data, Error, Filter, Optimize, PartitionBy, Result, Snapshot, Vacuumed, Version};

use crate::bind::Binder;
use crate::layout::{Layout, other_partition_spec, partition_spec};
use crate::reports;
use crate::syntax::{self, Action, Alter, AsOf, RowChange, Write, parse_expression};
use crate::transaction::Job;
use crate::{Parameters, Session, Source};

/// A table of a [`Session`]. Its writes join the session's open transaction, if there is one.
#[derive(Clone, Debug)]
pub struct SqlTable {
    session: Session,
    name: String,
    request_id: Option<String>,
    parameters: Parameters,
}

fn condition(text: Option<&str>) -> Result<Option<Expr>> {
    text.map(parse_expression).transpose()
}

fn assignments(values: &[(String, String)]) -> Result<Action> {
    Ok(Action::Update(Some(
        values
            .iter()
            .map(|(name, value)| Ok((name.clone(), parse_expression(value)?)))
            .collect::<Result<_>>()?,
    )))
}

fn listed(values: &[(String, String)]) -> String {
    values.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}

fn suffix(filter: Option<&str>) -> String {
    filter.map(|filter| format!(" WHERE {filter}")).unwrap_or_default()
}

fn as_of(version: Version) -> Result<AsOf> {
    let text = |text: String| Expr::value(datafusion::sql::sqlparser::ast::Value::SingleQuotedString(text));
    Ok(match version {
        Version::Number(number) => AsOf::Version(text(number.to_string())),
        Version::Tag(tag) => AsOf::Version(text(tag)),
        Version::Time(micros) => AsOf::Time(parse_expression(&format!(
            "arrow_cast({micros}, 'Timestamp(Microsecond, Some(\"UTC\"))')"
        ))?),
    })
}

impl Session {
    /// A table, for calls that take SQL expressions. It is not opened until it is used.
    pub fn table(&self, name: &str) -> SqlTable {
        SqlTable { session: self.clone(), name: name.into(), request_id: None, parameters: Parameters::new() }
    }
}

impl SqlTable {
    /// The same table, whose writes carry a caller's id: of all writes with one id, only the first commits.
    #[must_use]
    pub fn with_request_id(self, request_id: Option<String>) -> Self {
        Self { request_id, ..self }
    }

    /// The same table, with values for the `@name` parameters in the expressions of its writes.
    #[must_use]
    pub fn with_parameters(self, parameters: Parameters) -> Self {
        Self { parameters, ..self }
    }

    /// The engine's handle, for what needs no SQL.
    pub fn handle(&self) -> Result<tarsia::Table> {
        self.session.handle(&self.name)
    }

    /// As [`Self::handle`], for a table that must exist. If it does not, the error suggests another.
    pub async fn open(&self) -> Result<tarsia::Table> {
        self.session.existing(&self.name).await?;
        self.handle()
    }

    /// A version of the table. By default it is the latest, or what the open transaction sees.
    pub async fn snapshot(&self, version: Option<Version>) -> Result<Snapshot> {
        self.session.forbid_replay();
        let snapshot = match version {
            Some(version) => self.handle()?.snapshot_at(version).await?,
            None => self.session.snapshot(&self.name).await?,
        };
        Ok(snapshot.allow_full_scan(self.session.allows_full_scan()))
    }

    /// Compiles a SQL condition into a filter for scans of `snapshot`.
    pub fn filter<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        condition: &'a str,
        parameters: &'a Parameters,
    ) -> BoxFuture<'a, Result<Filter>> {
        Box::pin(async move {
            Binder::new(&self.session, parameters).filter(snapshot, Some(&parse_expression(condition)?)).await
        })
    }

    /// One row for each kept version, as `history('t')` gives.
    pub async fn history(&self) -> Result<RecordBatch> {
        reports::history(&self.handle()?.history().await?)
    }

    /// One row for each file of a version, as `files('t')` gives.
    pub fn files(snapshot: &Snapshot) -> Result<RecordBatch> {
        reports::files(snapshot)
    }

    /// Does what VACUUM does.
    pub async fn vacuum(&self, retain: Duration, dry_run: bool) -> Result<Vacuumed> {
        self.session.vacuum(&self.name, retain, dry_run).await
    }

    /// Creates the table with its first rows, as one version.
    pub fn create<'a>(
        &'a self,
        schema: &'a Schema,
        data: Data,
        layout: &'a Layout,
        replace: bool,
    ) -> BoxFuture<'a, Result<Commit>> {
        Box::pin(async move {
            self.session.refuse_in_transaction("creating a table")?;
            let request_id =
                self.request_id.clone().or_else(|| self.session.local().settings.request_id.take());
            let mut spec = layout.spec(&self.name, schema).with_request_id(request_id);
            spec.replace = replace;
            let data = &data;
            self.session
                .database()
                .create_table_with(&spec, |mut txn| async move {
                    txn.describe(if replace { "REPLACE" } else { "CREATE" }, "create_table");
                    txn.append(data.clone()).await.map(|()| txn)
                })
                .await
        })
    }

    /// Fails, showing both, unless the table is partitioned like this.
    pub async fn check_partition_spec(&self, parts: &[String]) -> Result<()> {
        let table = self.snapshot(None).await?;
        let given = partition_spec(parts, &table.schema());
        let folded = |spec: &[PartitionBy]| {
            spec.iter().map(|part| part.to_string().to_lowercase()).collect::<Vec<_>>()
        };
        if folded(&given) == folded(&table.partition_by()) {
            Ok(())
        } else {
            Err(other_partition_spec(&table, &given))
        }
    }

    /// Adds rows.
    pub async fn append(&self, data: Data) -> Result<Commit> {
        self.write(Write::Append(data), String::new()).await
    }

    /// Replaces all rows, or those that pass a filter. With a `schema`, replaces the columns too.
    pub async fn overwrite(
        &self,
        data: Data,
        filter: Option<&str>,
        schema: Option<SchemaRef>,
    ) -> Result<Commit> {
        if filter.is_some() && schema.is_some() {
            return Err(Error::invalid(
                "the schema can be replaced only along with every row: leave out the filter, or add the columns first",
            ));
        }
        self.write(
            Write::Overwrite { data, filter: condition(filter)?, schema },
            format!("overwrite{}", suffix(filter)),
        )
        .await
    }

    /// Deletes the rows that pass a filter.
    pub async fn delete(&self, filter: &str) -> Result<Commit> {
        let change = RowChange::of_matches("DELETE", Action::Delete, condition(Some(filter))?);
        self.write(Write::Change(change), format!("delete{}", suffix(Some(filter)))).await
    }

    /// Sets columns to expressions, in the rows that pass a filter.
    pub async fn update(&self, values: &[(String, String)], filter: Option<&str>) -> Result<Commit> {
        let change = RowChange::of_matches("UPDATE", assignments(values)?, condition(filter)?);
        self.write(Write::Change(change), format!("update {}{}", listed(values), suffix(filter))).await
    }

    /// Adds columns and fills them from expressions, as one version.
    pub async fn add_columns(&self, values: &[(String, String)]) -> Result<Commit> {
        let change = RowChange::of_matches("UPDATE", assignments(values)?, None);
        self.write(Write::AddAndFill(change), format!("add_columns {}", listed(values))).await
    }

    /// Adds generated columns, which every write keeps equal to their expressions.
    pub async fn add_generated_columns(&self, values: &[(String, String)]) -> Result<Commit> {
        let column = |(name, value): &(String, String)| {
            let (data_type, generated) =
                (datafusion::sql::sqlparser::ast::DataType::Unspecified, Some(parse_expression(value)?));
            Ok(syntax::ColumnDef {
                name: name.clone(),
                data_type,
                generated,
                not_null: false,
                default: None,
                comment: None,
            })
        };
        let alter = Alter::AddColumns {
            columns: values.iter().map(column).collect::<Result<_>>()?,
            if_not_exists: false,
        };
        self.write(Write::Alter(alter), format!("add_columns generated {}", listed(values))).await
    }

    /// Gives a backfill its filter, and the session's settings. [`tarsia::Table::backfill`] runs it.
    pub async fn bind_backfill(
        &self,
        mut spec: tarsia::Backfill,
        filter: Option<&str>,
    ) -> Result<tarsia::Backfill> {
        self.session.refuse_in_transaction("a backfill, which commits as it goes,")?;
        if let Some(filter) = filter {
            spec.filter = self.filter(&self.snapshot(None).await?, filter, &self.parameters).await?;
        }
        spec.allow_full_scan = self.session.allows_full_scan();
        Ok(spec)
    }

    /// Brings back a version, or its values of some columns in the rows that pass a filter.
    pub async fn restore(
        &self,
        version: Version,
        columns: &[String],
        filter: Option<&str>,
    ) -> Result<Commit> {
        if filter.is_some() && columns.is_empty() {
            return Err(Error::invalid("a restore with a filter must name its columns"));
        }
        let text = format!("restore {version:?} {}{}", columns.join(", "), suffix(filter));
        self.write(
            Write::Restore {
                version: as_of(version)?,
                columns: columns.to_vec(),
                filter: condition(filter)?,
            },
            text,
        )
        .await
    }

    /// Does what OPTIMIZE does.
    pub async fn optimize(&self, how: Optimize, filter: Option<&str>) -> Result<Commit> {
        self.write(
            Write::Optimize { how, filter: condition(filter)? },
            format!("optimize {how:?}{}", suffix(filter)),
        )
        .await
    }

    /// Names a version, by default the latest.
    pub async fn create_tag(&self, name: &str, version: Option<Version>) -> Result<Commit> {
        self.write(
            Write::Alter(Alter::CreateTag(name.into(), version.map(as_of).transpose()?)),
            format!("create_tag {name}"),
        )
        .await
    }

    /// Removes a tag.
    pub async fn drop_tag(&self, name: &str) -> Result<Commit> {
        self.write(Write::Alter(Alter::DropTag(name.into())), format!("drop_tag {name}")).await
    }

    /// Drops columns.
    pub async fn drop_columns(&self, names: &[String]) -> Result<Commit> {
        self.write(
            Write::Alter(Alter::DropColumns { names: names.to_vec(), if_exists: false }),
            format!("drop_columns {}", names.join(", ")),
        )
        .await
    }

    /// Renames a column.
    pub async fn rename_column(&self, name: &str, new_name: &str) -> Result<Commit> {
        self.write(
            Write::Alter(Alter::RenameColumn(name.into(), new_name.into())),
            format!("rename_column {name} to {new_name}"),
        )
        .await
    }

    async fn write(&self, write: Write, text: String) -> Result<Commit> {
        self.write_with(write, text, HashMap::new()).await
    }

    async fn write_with(&self, write: Write, text: String, data: HashMap<String, Source>) -> Result<Commit> {
        let job = Job { table: self.name.clone(), write, text, parameters: self.parameters.clone(), data };
        self.session.write(job, self.request_id.as_deref()).await
    }
}

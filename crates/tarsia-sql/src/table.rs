//! Calls on one table that take SQL expressions and Arrow data. They share the statements' lowering.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use futures::future::BoxFuture;
use tarsia::{
    Commit, Data, Error, Filter, Optimize, PartitionBy, ROW_ID, Result, Snapshot, TableSpec, Vacuumed,
    Version,
};

use crate::syntax::{
    self, Action, Alter, AsOf, Clause, RowChange, When, Write, all_of, alone, binary, parse_expression,
    qualified, quoted, table_factor,
};
use crate::transaction::Job;
use crate::{Parameters, Session, Source};

const SOURCE: &str = "source";
const SOURCE_DATA: &str = "#data";

/// Rows to join with a table.
#[derive(Clone, Debug)]
pub struct Keyed {
    /// The rows.
    pub rows: Source,
    /// Pairs of the table's key column and the rows' own. `_rowid` alone needs no join.
    pub on: Vec<(String, String)>,
    /// Pairs of the table's column and the rows' own. By default, all but the keys, by name.
    pub columns: Option<Vec<(String, String)>>,
}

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

/// A table of a [`Session`]. Its writes join the session's open transaction, if there is one.
#[derive(Clone, Debug)]
pub struct SqlTable {
    session: Session,
    name: String,
    request_id: Option<String>,
    parameters: Parameters,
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

fn partition_spec(parts: &[String], schema: &Schema) -> Vec<PartitionBy> {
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

impl SqlTable {
    pub(crate) fn new(session: Session, name: &str) -> Self {
        Self { session, name: name.into(), request_id: None, parameters: Parameters::new() }
    }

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

    /// A version of the table. By default it is the latest, or what the open transaction sees.
    pub async fn snapshot(&self, version: Option<Version>) -> Result<Snapshot> {
        self.session.forbid_replay();
        let snapshot = match version {
            Some(version) => self.handle()?.snapshot_at(version).await?,
            None => self.session.snapshot(&self.name).await?,
        };
        Ok(snapshot.allow_full_scan(self.session.local().settings.full_scan_allowed))
    }

    /// Compiles a SQL condition into a filter for scans of `snapshot`.
    pub fn filter<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        condition: &'a str,
        parameters: &'a Parameters,
    ) -> BoxFuture<'a, Result<Filter>> {
        Box::pin(async move {
            self.session.binder(parameters).filter(snapshot, Some(&parse_expression(condition)?)).await
        })
    }

    /// One row for each kept version, as `history('t')` gives.
    pub async fn history(&self) -> Result<RecordBatch> {
        crate::statements::show::history(&self.handle()?.history().await?)
    }

    /// One row for each file of a version, as `files('t')` gives.
    pub fn files(snapshot: &Snapshot) -> Result<RecordBatch> {
        crate::statements::show::files(snapshot)
    }

    /// Does what VACUUM does.
    pub async fn vacuum(&self, retain: Duration, dry_run: bool) -> Result<Vacuumed> {
        self.session.refuse_in_transaction("VACUUM")?;
        let table = self.handle()?;
        if dry_run { table.vacuum_dry_run(retain).await } else { table.vacuum(retain).await }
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
            let mut spec = layout.spec(&self.name, schema).with_request_id(self.request_id.clone());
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
        self.write(Write::Append(data), String::new(), None).await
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
            None,
        )
        .await
    }

    /// Deletes the rows that pass a filter.
    pub async fn delete(&self, filter: &str) -> Result<Commit> {
        let change = RowChange::of_matches("DELETE", Action::Delete, condition(Some(filter))?);
        self.write(Write::Change(change), format!("delete{}", suffix(Some(filter))), None).await
    }

    /// Sets columns to expressions, in the rows that pass a filter.
    pub async fn update(&self, values: &[(String, String)], filter: Option<&str>) -> Result<Commit> {
        let change = RowChange::of_matches("UPDATE", assignments(values)?, condition(filter)?);
        self.write(Write::Change(change), format!("update {}{}", listed(values), suffix(filter)), None).await
    }

    /// Adds columns and fills them from expressions, as one version.
    pub async fn add_columns(&self, values: &[(String, String)]) -> Result<Commit> {
        let change = RowChange::of_matches("UPDATE", assignments(values)?, None);
        self.write(Write::AddAndFill(change), format!("add_columns {}", listed(values)), None).await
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
        self.write(Write::Alter(alter), format!("add_columns generated {}", listed(values)), None).await
    }

    /// Fills columns from a function. See [`tarsia::Table::backfill`]; `filter` replaces the spec's.
    pub async fn backfill(
        &self,
        spec: tarsia::Backfill,
        filter: Option<&str>,
        function: impl FnMut(&RecordBatch) -> Result<Vec<arrow::array::ArrayRef>>,
    ) -> Result<Commit> {
        self.handle()?.backfill(&self.bind_backfill(spec, filter).await?, function).await
    }

    /// Gives a backfill its filter, and the session's settings.
    pub async fn bind_backfill(
        &self,
        mut spec: tarsia::Backfill,
        filter: Option<&str>,
    ) -> Result<tarsia::Backfill> {
        self.session.refuse_in_transaction("a backfill, which commits as it goes,")?;
        if let Some(filter) = filter {
            spec.filter = self.filter(&self.snapshot(None).await?, filter, &self.parameters).await?;
        }
        spec.allow_full_scan = self.session.local().settings.full_scan_allowed;
        Ok(spec)
    }

    /// Adds columns and fills them from the source rows with the same key, as one version.
    pub async fn add_columns_from(&self, source: Keyed) -> Result<Commit> {
        let (change, text) = source.change("add_columns", false)?;
        self.write(Write::AddAndFill(change), text, Some(source)).await
    }

    /// Sets columns from the source rows with the same key.
    pub async fn update_from(&self, source: Keyed) -> Result<Commit> {
        let (change, text) = source.change("update_from", false)?;
        let [(target, key)] = source.on.as_slice() else {
            return self.write(Write::Change(change), text, Some(source)).await;
        };
        if !target.eq_ignore_ascii_case(ROW_ID) {
            return self.write(Write::Change(change), text, Some(source)).await;
        }
        let pairs = [(ROW_ID.to_owned(), key.clone())].into_iter().chain(source.value_columns()?);
        let pairs =
            pairs.map(|(target, own)| Ok((target, source.index_of(&own)?))).collect::<Result<Vec<_>>>()?;
        self.write(Write::UpdateByAddress { rows: source.rows, columns: pairs }, text, None).await
    }

    /// Sets columns from the source rows with the same key, and inserts the others.
    pub async fn upsert(&self, source: Keyed) -> Result<Commit> {
        let (change, text) = source.change("upsert", true)?;
        self.write(Write::Change(change), text, Some(source)).await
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
            None,
        )
        .await
    }

    /// Does what OPTIMIZE does.
    pub async fn optimize(&self, how: Optimize, filter: Option<&str>) -> Result<Commit> {
        self.write(
            Write::Optimize { how, filter: condition(filter)? },
            format!("optimize {how:?}{}", suffix(filter)),
            None,
        )
        .await
    }

    /// Names a version, by default the latest.
    pub async fn create_tag(&self, name: &str, version: Option<Version>) -> Result<Commit> {
        self.write(
            Write::Alter(Alter::CreateTag(name.into(), version.map(as_of).transpose()?)),
            format!("create_tag {name}"),
            None,
        )
        .await
    }

    /// Removes a tag.
    pub async fn drop_tag(&self, name: &str) -> Result<Commit> {
        self.write(Write::Alter(Alter::DropTag(name.into())), format!("drop_tag {name}"), None).await
    }

    /// Drops columns.
    pub async fn drop_columns(&self, names: &[String]) -> Result<Commit> {
        self.write(
            Write::Alter(Alter::DropColumns { names: names.to_vec(), if_exists: false }),
            format!("drop_columns {}", names.join(", ")),
            None,
        )
        .await
    }

    /// Renames a column.
    pub async fn rename_column(&self, name: &str, new_name: &str) -> Result<Commit> {
        self.write(
            Write::Alter(Alter::RenameColumn(name.into(), new_name.into())),
            format!("rename_column {name} to {new_name}"),
            None,
        )
        .await
    }

    async fn write(&self, write: Write, text: String, source: Option<Keyed>) -> Result<Commit> {
        let data = source.map(|source| (SOURCE_DATA.into(), source.rows)).into_iter().collect();
        let job = Job { table: self.name.clone(), write, text, parameters: self.parameters.clone(), data };
        self.session.write(job, self.request_id.as_deref()).await
    }
}

impl Keyed {
    fn index_of(&self, name: &str) -> Result<usize> {
        let found = self
            .rows
            .schema()
            .fields
            .iter()
            .position(|field| field.name().to_lowercase() == name.to_lowercase());
        found.ok_or_else(|| Error::invalid(format!("the data has no column {name:?}")))
    }

    fn value_columns(&self) -> Result<Vec<(String, String)>> {
        let keys = self.on.iter().map(|(_, key)| self.index_of(key)).collect::<Result<Vec<_>>>()?;
        let others = self.rows.schema().fields.iter().enumerate().filter(|(index, _)| !keys.contains(index));
        let columns = self.columns.clone().unwrap_or_else(|| {
            others.map(|(_, field)| (field.name().clone(), field.name().clone())).collect()
        });
        columns.iter().try_for_each(|(_, own)| self.index_of(own).map(drop))?;
        Ok(columns)
    }

    /// The MERGE that the call stands for, and the call as the history shows it.
    fn change(&self, call: &str, inserts: bool) -> Result<(RowChange, String)> {
        let (target, source, columns) = (quoted("target"), quoted(SOURCE), self.value_columns()?);
        let equal = |(theirs, own): &(String, String)| {
            binary(qualified(&target, theirs), BinaryOperator::Eq, qualified(&source, own))
        };
        let condition = all_of(self.on.iter().map(equal))
            .ok_or_else(|| Error::invalid("at least one key column is needed"))?;
        if columns.is_empty() && !inserts {
            return Err(Error::invalid("the data has no column beside its keys"));
        }
        let values = |pairs: &[(String, String)]| {
            pairs.iter().map(|(theirs, own)| (theirs.clone(), qualified(&source, own))).collect::<Vec<_>>()
        };
        let update =
            if columns.is_empty() { Action::Nothing } else { Action::Update(Some(values(&columns))) };
        let mut change =
            RowChange::of_matches(if inserts { "MERGE" } else { "UPDATE" }, update, Some(condition));
        if inserts {
            let action =
                Action::Insert(Some(values(&[self.on.clone(), columns].concat()).into_iter().unzip()));
            change.clauses.push(Clause { when: When::NotInTarget, condition: None, action });
        }
        change.source = vec![alone(table_factor(SOURCE_DATA, Some(source)))];
        let keys: Vec<_> = self.on.iter().map(|(key, _)| key.as_str()).collect();
        Ok((
            RowChange { alias: Some(target), strict: true, ..change },
            format!("{call} on {}", keys.join(", ")),
        ))
    }
}

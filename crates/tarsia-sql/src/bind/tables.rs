//! Finding what a name in FROM stands for.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};
use tarsia::task::lock;
use tarsia::{Error, Result, Snapshot};

use super::Binder;
use super::names::Names;
use super::shards::Shards;
use super::survey::{Request, Survey, is_pattern_name};
use crate::Source;
use crate::error::OrError;
use crate::files::{FileOptions, FileReader};
use crate::names::same_name;
use crate::provider::{Streamed, TARGET_ROW_ID, TarsiaProvider};
use crate::reports;

/// The name that a statement's own query gives the table that it changes.
pub(crate) const TARGET: &str = "#target";

/// A key in the metadata of `_rowid`, wherever a statement reads the table that it changes.
pub(crate) const IS_ADDRESS: &str = "#address";

pub(super) enum Found {
    Table(Snapshot),
    /// Another mention of the target, at the same version.
    Changed(Snapshot),
    Target {
        snapshot: Snapshot,
        evolve: bool,
    },
    Streamed(Streamed),
    Shards(Shards),
}

impl From<FileReader> for Found {
    fn from(reader: FileReader) -> Self {
        Self::Streamed(Streamed {
            schema: reader.schema(),
            extent: None,
            is_held: false,
            start: Arc::new(move || reader.stream()),
        })
    }
}

impl From<Source> for Found {
    fn from(source: Source) -> Self {
        Self::Streamed(source.into())
    }
}

impl Found {
    /// The name of every column, for suggestions.
    pub fn column_names(&self) -> Vec<String> {
        let schema = match self {
            Self::Table(snapshot) | Self::Changed(snapshot) | Self::Target { snapshot, .. } => {
                snapshot.schema()
            }
            Self::Streamed(streamed) => streamed.schema.clone(),
            Self::Shards(_) => return Vec::new(),
        };
        schema.fields.iter().map(|field| field.name().clone()).collect()
    }

    /// How a table spells one of its columns.
    pub fn spelling(&self, column: &str) -> Option<String> {
        let (Self::Table(snapshot) | Self::Changed(snapshot)) = self else { return None };
        snapshot.column(column).ok().map(|column| column.name().clone())
    }

    /// Offers the relation to DataFusion, with its columns in the statement's spelling.
    pub fn provider(&self, key: &str, survey: &Survey, names: &mut Names) -> Result<Arc<dyn TableProvider>> {
        let respell = |names: &mut Names, field: &Field| field.clone().with_name(names.offer(field.name()));
        let respell_all = |names: &mut Names, schema: &Schema| {
            Arc::new(Schema::new(schema.fields.iter().map(|field| respell(names, field)).collect::<Vec<_>>()))
        };
        Ok(match self {
            Self::Table(snapshot) | Self::Changed(snapshot) | Self::Target { snapshot, .. } => {
                let (visible, mut hidden) = survey.offered_columns(snapshot);
                if let Some(address) = hidden.iter_mut().find(|field| field.name() == tarsia::ROW_ID)
                    && !matches!(self, Self::Table(_))
                {
                    address.metadata_mut().insert(IS_ADDRESS, "");
                }
                let mut fields: Vec<_> =
                    visible.iter().chain(&hidden).map(|field| respell(names, field)).collect();
                if !hidden.is_empty() {
                    names.hidden.insert(
                        key.into(),
                        fields[visible.len()..].iter().map(|field| field.name().clone()).collect(),
                    );
                }
                if let Self::Target { .. } = self {
                    fields.extend(
                        snapshot
                            .hidden_columns()
                            .into_iter()
                            .take(1)
                            .map(|row_id| row_id.with_name(TARGET_ROW_ID)),
                    );
                }
                Arc::new(TarsiaProvider::with_fields(
                    snapshot.clone(),
                    fields,
                    matches!(self, Self::Target { evolve: true, .. }),
                ))
            }
            Self::Streamed(streamed) => {
                Arc::new(Streamed { schema: respell_all(names, &streamed.schema), ..streamed.clone() })
            }
            Self::Shards(shards) => shards.provider(key, survey, names).or_error()?,
        })
    }
}

impl Binder<'_> {
    pub(super) async fn find(&self, request: &Request, survey: &Survey) -> Result<Found> {
        let name = request.name.value.as_str();
        if let Some(args) = &request.args {
            return self.call(&name.to_lowercase(), args).await;
        } else if let (TARGET, Some(target)) = (name, &self.target) {
            let snapshot = if survey.has_window { &target.whole } else { &target.rows };
            return Ok(Found::Target { snapshot: snapshot.clone(), evolve: target.evolve });
        }
        let other = match self.data.get(name).cloned().or_else(|| self.session.registered(name)) {
            Some(source) => source.into(),
            None if request.name.quote_style == Some('\'') => {
                self.open_files(name, FileOptions::default()).await?
            }
            None if is_pattern_name(&request.name) => Found::Shards(self.shards(request).await?),
            None if let Some(changed) = self.changed(name).filter(|_| request.version.is_none()) => {
                return Ok(Found::Changed(changed));
            }
            None => {
                return Ok(Found::Table(match &request.version {
                    None => self.snapshot(name).await?,
                    Some(version) => self
                        .session
                        .handle(name)?
                        .snapshot_at(self.version(version)?)
                        .await?
                        .allow_full_scan(self.full_scan_allowed),
                }));
            }
        };
        if request.version.is_some() {
            Err(Error::invalid(format!("{} is not a table, so it has no versions", request.name)))
        } else {
            Ok(other)
        }
    }

    async fn open_files(&self, pattern: &str, options: FileOptions) -> Result<Found> {
        let (key, opened) = (format!("{pattern:?} {options:?}"), || lock(&self.files));
        if let Some(reader) = opened().get(&key) {
            return Ok(reader.clone().into());
        }
        let reader = FileReader::open(&[pattern.into()], options).await?;
        opened().insert(key, reader.clone());
        Ok(reader.into())
    }

    fn changed(&self, name: &str) -> Option<Snapshot> {
        self.target
            .as_ref()
            .map(|target| &target.whole)
            .filter(|table| same_name(table.name(), name))
            .cloned()
    }

    /// The version of a table that this statement reads.
    pub async fn snapshot(&self, name: &str) -> Result<Snapshot> {
        if let Some(changed) = self.changed(name) {
            return Ok(changed);
        }
        let snapshot = match self
            .supposed
            .get(&name.to_lowercase())
            .filter(|_| self.session.temporary(name).is_none())
        {
            Some(Some(snapshot)) => snapshot.clone(),
            Some(None) => return Err(Error::not_found(format!("an earlier statement drops table {name:?}"))),
            None => self.session.existing(name).await?,
        };
        Ok(snapshot.allow_full_scan(self.full_scan_allowed))
    }

    /// The arguments are the table, two versions or tags that may be NULL, and columns.
    async fn changes(&self, arguments: &[String]) -> Result<Found> {
        let [table, bounds @ ..] = &arguments[..arguments.len().min(3)] else {
            return Err(Error::invalid(
                "changes takes a table, the version to start after, the last version, and columns",
            ));
        };
        let (table, mut versions) = (self.session.handle(table)?, [None; 2]);
        for (version, bound) in
            versions.iter_mut().zip(bounds).filter(|(_, bound)| !["NULL", "-1"].contains(&bound.as_str()))
        {
            *version = Some(table.snapshot_at(bound.as_str()).await?.version());
        }
        let columns: Vec<_> = arguments.iter().skip(3).map(String::as_str).collect();
        let feed = table.changes(versions[0], versions[1], (!columns.is_empty()).then_some(&columns)).await?;
        Ok(Found::Streamed(Streamed {
            schema: feed.schema().clone(),
            extent: None,
            is_held: false,
            start: Arc::new(move || feed.stream()),
        }))
    }

    async fn call(&self, function: &str, args: &[FunctionArg]) -> Result<Found> {
        let (mut plain, mut options) = (Vec::new(), FileOptions::default());
        for argument in args {
            let text = |value: &Expr| match value {
                Expr::Identifier(name) if !name.value.starts_with('@') => Ok(name.value.clone()),
                other => self.constant(other).map(|value| value.to_string()),
            };
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => plain.push(text(value)?),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                    if matches!(function, "read_csv" | "read_json") =>
                {
                    options.set(&name.value, &text(value)?)?
                }
                other => {
                    return Err(Error::invalid(format!("{function} does not take the argument {other}")));
                }
            }
        }
        if function == "changes" {
            return self.changes(&plain).await;
        }
        let [subject] = plain.as_slice() else {
            return Err(Error::invalid(format!("{function} takes one name, and was given {}", plain.len())));
        };
        Ok(match function {
            "history" => {
                Source::of_batch(reports::history(&self.session.handle(subject)?.history().await?)?)?.into()
            }
            "files" => Source::of_batch(reports::files(&self.snapshot(subject).await?)?)?.into(),
            _ => {
                options.set("format", function.trim_start_matches("read_"))?;
                self.open_files(subject, options).await?
            }
        })
    }
}

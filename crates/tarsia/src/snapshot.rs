//! One immutable version of a table.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, SchemaRef};
use foldhash::HashSet;

use crate::format::{FieldId, Literal, Period, State};
use crate::scan::{Col, Columns, Predicate};
use crate::store::Store;
use crate::task::lock;
use crate::{Error, ErrorKind, Filter, Generation, Result, Scan, log, properties};

/// One version of a table. It never changes, and is cheap to clone.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) store: Store,
    pub(crate) state: Arc<State>,
    /// In a transaction: where reads are noted, and whether they are row-wise.
    pub(crate) reads: Option<(Reads, bool)>,
    pub(crate) full_scan_allowed: bool,
}

pub(crate) type Reads = Arc<Mutex<Vec<Read>>>;

/// Something that a transaction's writes may depend on.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub fields: Vec<FieldId>,
    pub scope: Scope,
    /// Whether each row affects only its own fate, so that rows coming and going do not matter.
    pub row_wise: bool,
}

/// Some partitions, present or future.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Matching(Option<Arc<Predicate>>),
    Listed(HashSet<Vec<Literal>>),
}

impl Scope {
    pub fn holds(&self, partition: &[Literal]) -> bool {
        match self {
            Self::Matching(predicate) => {
                predicate.as_ref().is_none_or(|predicate| predicate.may_match_partition(partition))
            }
            Self::Listed(partitions) => partitions.contains(partition),
        }
    }
}

/// One part of a table's partition spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PartitionBy {
    /// A column's value.
    Value(String),
    /// The period of a date or timestamp column.
    Time(String, Period),
    /// The period in which a row was inserted.
    Arrival(Period),
}

impl std::fmt::Display for PartitionBy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = |period: &Period| format!("{period:?}").to_lowercase();
        match self {
            Self::Value(column) => f.write_str(column),
            Self::Time(column, period) => write!(f, "{}({column})", name(period)),
            Self::Arrival(period) => write!(f, "{}({})", name(period), crate::PARTITION_TIME),
        }
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Snapshot({:?}, version {})", self.state.name, self.state.version)
    }
}

impl Snapshot {
    pub(crate) fn new(store: &Store, state: Arc<State>) -> Self {
        Self { store: store.clone(), state, reads: None, full_scan_allowed: false }
    }

    /// The table's name, as it was spelt at creation.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// The version's number.
    pub fn version(&self) -> u64 {
        self.state.version
    }

    /// The visible columns.
    pub fn schema(&self) -> SchemaRef {
        self.state.schema().to_arrow()
    }

    /// The column with this name, in any letter case.
    pub fn column(&self, name: &str) -> Result<Field> {
        Ok(self.state.field(name)?.to_arrow())
    }

    /// The columns that a scan returns only if they are named.
    pub fn hidden_columns(&self) -> Vec<Field> {
        Col::hidden(&self.state).iter().map(|col| col.to_arrow(false)).collect()
    }

    /// A column's default as a one-row array, if it has one.
    pub fn default_value(&self, name: &str) -> Result<Option<ArrayRef>> {
        let field = self.state.field(name)?;
        field.default.as_ref().map(|value| value.to_array(&field.data_type)).transpose()
    }

    /// How a column is generated, if it is.
    pub fn generation(&self, name: &str) -> Option<Generation> {
        let generated = self
            .state
            .definition
            .generated
            .first()
            .and_then(|_| self.state.definition.generation(self.state.schema().find(name)?.id))?;
        let inputs = generated.inputs.iter().map(|(name, id)| (name.clone(), self.field_name(*id))).collect();
        Some(Generation { expression: generated.expression.clone(), inputs })
    }

    /// The table's properties.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.state.definition.properties
    }

    /// Whether updates write sidecars, as they do unless `data.evolution.enable` is false.
    pub fn evolves_columns(&self) -> bool {
        self.state.definition.flag(properties::DATA_EVOLUTION, true)
    }

    /// The partition spec.
    pub fn partition_by(&self) -> Vec<PartitionBy> {
        let parts = self.state.definition.partition_by.iter();
        let part = |source: Option<FieldId>, period| match (source.map(|id| self.field_name(id)), period) {
            (Some(column), Some(period)) => PartitionBy::Time(column, period),
            (Some(column), None) => PartitionBy::Value(column),
            (None, period) => PartitionBy::Arrival(period.unwrap_or(Period::Day)),
        };
        parts.map(|spec| part(spec.source, spec.period)).collect()
    }

    /// The columns that OPTIMIZE sorts rows by.
    pub fn cluster_by(&self) -> Vec<String> {
        self.state.definition.cluster_by.iter().map(|&id| self.field_name(id)).collect()
    }

    /// Each tag's version.
    pub fn tags(&self) -> &BTreeMap<String, u64> {
        &self.state.tags
    }

    /// The number of live rows.
    pub fn rows(&self) -> u64 {
        self.state.live_rows()
    }

    /// Lifts the table's `require_partition_filter` rule for scans of this snapshot.
    #[must_use]
    pub fn allow_full_scan(mut self, allowed: bool) -> Self {
        self.full_scan_allowed = allowed;
        self
    }

    /// A scan of every row and visible column, to narrow down.
    pub fn scan(&self) -> Scan {
        Scan::new(self.clone())
    }

    /// Fails if the table is partitioned, and `filter` cannot rule out any partition.
    pub fn check_partition_filter(&self, filter: &Filter, rule: &str) -> Result<()> {
        let spec: Vec<_> = self.partition_by().iter().map(ToString::to_string).collect();
        if spec.is_empty()
            || self.full_scan_allowed
            || Predicate::bind(filter, &self.state)?.is_some_and(|predicate| predicate.limits_partitions())
        {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{rule} needs a filter that limits the partitions of table {:?}, which is partitioned by {}. \
             Add one, or run SET tarsia.allow_full_scan = true",
            self.name(),
            spec.join(", ")
        )))
    }

    /// Fails if the table's `require_partition_filter` rule forbids a read with this filter.
    pub fn check_required_filter(&self, filter: &Filter) -> Result<()> {
        match self.state.definition.flag(properties::REQUIRE_PARTITION_FILTER, false) {
            true => self.check_partition_filter(filter, properties::REQUIRE_PARTITION_FILTER),
            false => Ok(()),
        }
    }

    pub(crate) fn not_a_partition_filter(&self) -> Error {
        let spec: Vec<_> = self.partition_by().iter().map(ToString::to_string).collect();
        let spec = if spec.is_empty() {
            "not partitioned".into()
        } else {
            format!("partitioned by {}", spec.join(", "))
        };
        Error::invalid(format!(
            "the filter must choose whole partitions, and table {:?} is {spec}",
            self.name()
        ))
    }

    /// Binds the filter of a read that is about to happen, checks it, and notes the read.
    pub(crate) fn admit(&self, columns: &Columns, filter: &Filter) -> Result<Option<Arc<Predicate>>> {
        self.check_required_filter(filter)?;
        let predicate = Predicate::bind(filter, &self.state)?;
        self.note_read(columns, predicate.clone());
        Ok(predicate)
    }

    pub(crate) fn note_read(&self, columns: &Columns, predicate: Option<Arc<Predicate>>) {
        if let Some((reads, row_wise)) = &self.reads {
            let tested = predicate.iter().flat_map(|predicate| predicate.columns.field_ids());
            let fields = columns.field_ids().chain(tested).collect();
            lock(reads).push(Read { fields, scope: Scope::Matching(predicate), row_wise: *row_wise });
        }
    }

    /// A file is not damaged if vacuum took it from under this version: says so instead.
    pub(crate) async fn explain<T>(self, error: Error) -> Result<T> {
        if error.kind() != ErrorKind::Corrupt {
            return Err(error);
        }
        self.store.cache.clear();
        if let Ok(Some(latest)) = log::latest(&self.store, None).await {
            // A tag on its version saves neither a writer's own files nor older row maps.
            if self.reads.is_some() && latest.oldest > self.state.oldest {
                return Err(self.state.vacuumed());
            }
            latest.check_kept(self.state.version)?;
        }
        Err(error)
    }

    fn field_name(&self, id: FieldId) -> String {
        self.state.schema().by_id(id).map(|field| field.name.clone()).unwrap_or_default()
    }
}

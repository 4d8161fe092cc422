//! The physical plan node of a scan.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt};
use tarsia::{Estimate, Filter, Scan};

use super::expression::Implied;
use super::supplied::{one_partition, renamed, slices};
use crate::error::to_datafusion;

/// How many times the batch size a batch may have before it is cut.
const OVERSIZE: usize = 4;

/// It has one output partition, in the table's order. The engine reads on all cores behind it.
#[derive(Clone, Debug)]
pub(crate) struct ScanExec {
    pub table: String,
    pub estimate: Estimate,
    /// By column. Without it, a join is taken to be no larger than its smaller side.
    most_distinct: Vec<Option<u64>>,
    scan: Scan,
    is_filtered: bool,
    limit: Option<usize>,
    /// What a join has learnt about its other side by the time that this scan starts.
    join_filters: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn new(
        table: &str,
        scan: Scan,
        schema: SchemaRef,
        is_filtered: bool,
        limit: Option<usize>,
    ) -> tarsia::Result<Self> {
        Ok(Self {
            table: table.into(),
            estimate: scan.estimate()?,
            most_distinct: scan.most_distinct()?,
            scan,
            is_filtered,
            limit,
            join_filters: Vec::new(),
            properties: one_partition(schema),
        })
    }

    fn start(&self) -> Result<tarsia::Batches> {
        let (schema, mut implied) = (self.schema(), Vec::new());
        for filter in &self.join_filters {
            implied.push(
                Implied { schema: &schema, by_partition: false }.by(&snapshot_physical_expr(filter.clone())?),
            );
        }
        self.scan.clone().skip_unless(Filter::And(implied)).stream().map_err(to_datafusion)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let Estimate { partitions, files, rows, bytes } = self.estimate;
        let columns: Vec<_> = self.schema().fields.iter().map(|field| field.name().clone()).collect();
        write!(
            f,
            "TarsiaScan: table={}, columns=[{}], filtered={}, ",
            self.table,
            columns.join(", "),
            self.is_filtered
        )?;
        self.limit.iter().try_for_each(|limit| write!(f, "limit={limit}, "))?;
        write!(f, "partitions={partitions}, files={files}, rows={rows}, bytes={bytes}")
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "TarsiaScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join_filters
            .iter()
            .try_fold(TreeNodeRecursion::Continue, |so_far, filter| so_far.visit_sibling(|| visit(filter)))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows = (self.estimate.rows as usize).min(self.limit.unwrap_or(usize::MAX));
        let is_exact = !self.is_filtered && self.join_filters.is_empty();
        // A filter is assumed to keep a fifth, as DataFusion's own does.
        let rows = if is_exact {
            Precision::Exact(rows)
        } else {
            Precision::Inexact(if self.is_filtered { rows.div_ceil(5) } else { rows })
        };
        let mut statistics = Statistics::new_unknown(&self.schema()).with_num_rows(rows);
        for (column, most) in statistics.column_statistics.iter_mut().zip(&self.most_distinct) {
            let most = most.filter(|&most| most <= self.estimate.rows);
            column.distinct_count = most.map_or(Precision::Absent, |most| Precision::Inexact(most as usize));
        }
        Ok(Arc::new(statistics))
    }

    /// The filters only prune, so their senders are told that they still have to apply them.
    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        pushed: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let filters: Vec<_> = pushed.parent_filters.iter().map(|pushed| pushed.filter.clone()).collect();
        let unsupported = FilterPushdownPropagation::all_unsupported(pushed);
        if phase == FilterPushdownPhase::Pre || filters.is_empty() || self.limit.is_some() {
            return Ok(unsupported);
        }
        Ok(unsupported.with_updated_node(Arc::new(Self {
            join_filters: [self.join_filters.clone(), filters].concat(),
            ..self.clone()
        })))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (node, schema) = (self.clone(), self.schema());
        let batches =
            futures::stream::once(async move { node.start().map(|batches| batches.map_err(to_datafusion)) })
                .try_flatten();
        let batches = batches.map(move |batch| renamed(batch?, &schema));
        // The engine's batches suit what it reads, but not always what is made of that.
        let most = context.session_config().batch_size().saturating_mul(OVERSIZE);
        let pieces = batches.map_ok(move |batch| slices(batch, most)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), pieces)))
    }
}

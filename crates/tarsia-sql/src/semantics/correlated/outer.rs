//! The rows around a subquery, which are read once for their own sake and once for its domain.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{
    LogicalPlan, MaterializedCte, MaterializedCteId, MaterializedCtePlan, MaterializedCteScan,
};

use crate::provider::TarsiaProvider;
use crate::semantics::has_subquery;

const NAME: &str = "outer rows";

pub(super) struct Outer {
    /// Gives the same rows each time.
    pub rows: LogicalPlan,
    /// What `rows` reads back, if it is computed only once.
    kept: Option<(MaterializedCteId, LogicalPlan)>,
}

impl Outer {
    pub fn new(rows: &LogicalPlan) -> Self {
        if matches!(rows.exists(|node| Ok(!is_repeatable(node))), Ok(false)) {
            return Self { rows: rows.clone(), kept: None };
        }
        let id = MaterializedCteId::next();
        let scan = MaterializedCteScan::new(id, NAME, rows.schema().clone());
        Self {
            rows: LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan)),
            kept: Some((id, rows.clone())),
        }
    }

    /// Completes a plan that reads these rows.
    pub fn around(self, reader: LogicalPlan) -> LogicalPlan {
        let Some((id, rows)) = self.kept else { return reader };
        let (cte, continuation) = (Arc::new(rows), Arc::new(reader));
        LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(MaterializedCte {
            id,
            name: NAME.into(),
            cte,
            continuation,
        }))
    }
}

/// Limits, windows and sums of floats can depend on the order of rows, and a stream can be read once.
/// Copies of subqueries would multiply with each level.
fn is_repeatable(node: &LogicalPlan) -> bool {
    use LogicalPlan as P;
    match node {
        P::TableScan(scan) => {
            source_as_provider(&scan.source).is_ok_and(|table| table.is::<TarsiaProvider>())
        }
        P::MaterializedCte(MaterializedCtePlan::Scan(_)) => true,
        P::Projection(_) | P::Filter(_) | P::SubqueryAlias(_) | P::Join(_) | P::Unnest(_) | P::Union(_) => {
            !node.expressions().iter().any(|expr| expr.is_volatile() || has_subquery(expr))
        }
        _ => false,
    }
}

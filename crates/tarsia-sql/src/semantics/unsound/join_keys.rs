//! The filter that a join makes of its keys, by which a scan skips segments. The partitions of a
//! partitioned join wait for each other to make it, and hang if one of them is never read.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::PhysicalRule;

/// Has the rule that sets those filters up leave partitioned joins out.
#[derive(Debug)]
pub(super) struct SharedJoinsOnly(pub PhysicalRule);

impl PhysicalOptimizerRule for SharedJoinsOnly {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // In this rule, the setting has no other effect.
        let mut config = config.clone();
        config.optimizer.preserve_file_partitions = 1;
        self.0.optimize(plan, &config)
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

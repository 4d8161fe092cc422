//! Tables whose names share a prefix, read as one: `` `events_*` `` and `_TABLE_SUFFIX`.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Field;
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, ScalarValue, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, cast, lit};
use datafusion::sql::sqlparser::ast::{self, visit_expressions};
use tarsia::{Error, ErrorKind, Result, Snapshot};

use super::Binder;
use super::names::Names;
use super::survey::{Request, Survey};

use crate::provider::TarsiaProvider;
use crate::syntax::{all_of, alone, is_subquery, quoted, select, table_factor};

const SUFFIX: &str = "_TABLE_SUFFIX";

/// Each table's suffix and version, in the order of their names.
pub(super) struct Shards(Vec<(String, Snapshot)>);

/// With `_TABLE_SUFFIX` in place of `alias._TABLE_SUFFIX`.
fn unqualified(condition: &ast::Expr, alias: &str) -> ast::Expr {
    let mut condition = condition.clone();
    let _ = ast::visit_expressions_mut(&mut condition, |expr| {
        if let ast::Expr::CompoundIdentifier(parts) = expr
            && let [table, column] = parts.as_slice()
            && table.value.to_lowercase() == alias
        {
            *expr = ast::Expr::Identifier(column.clone());
        }
        ControlFlow::<()>::Continue(())
    });
    condition
}

fn is_on_suffix_alone(condition: &ast::Expr) -> bool {
    let other = visit_expressions(condition, |expr| match expr {
        ast::Expr::Identifier(name)
            if name.value.eq_ignore_ascii_case(SUFFIX) || name.value.starts_with('@') =>
        {
            ControlFlow::Continue(())
        }
        ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
        _ if is_subquery(expr) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    other.is_continue() && condition.to_string().to_uppercase().contains(SUFFIX)
}

impl Binder<'_> {
    pub(super) async fn shards(&self, request: &Request) -> Result<Shards> {
        let prefix = request.name.value.trim_end_matches('*');
        let suffix = |name: &str| name.chars().skip(prefix.chars().count()).collect::<String>();
        let names = self.session.database().candidate_table_names(prefix).await?;
        let passing =
            Box::pin(self.passing_suffixes(names.iter().map(|name| suffix(name)).collect(), request)).await?;
        // Folders are in lower case, so a suffix with letters is known only once its table is open.
        let wanted =
            |name: &&String| passing.contains(&suffix(name)) || suffix(name).to_uppercase() != suffix(name);
        let open = |name: String| async move {
            match self.snapshot(&name).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                found => found.map(|snapshot| Some((suffix(snapshot.name()), snapshot))),
            }
        };
        let opening: Vec<_> = names.iter().filter(wanted).cloned().map(open).collect();
        let mut shards: Vec<_> =
            futures::future::try_join_all(opening).await?.into_iter().flatten().collect();
        // If none passes, one still has to say what the columns are.
        let mut spare = names.clone();
        while shards.is_empty() {
            let name = spare
                .pop()
                .ok_or_else(|| Error::not_found(format!("no table's name starts with {prefix:?}")))?;
            shards.extend(open(name).await?);
        }
        Ok(Shards(shards))
    }

    async fn passing_suffixes(
        &self,
        suffixes: Vec<String>,
        request: &Request,
    ) -> Result<std::collections::HashSet<String>> {
        let Some(condition) = all_of(
            request
                .conditions
                .iter()
                .map(|condition| unqualified(condition, &request.alias))
                .filter(is_on_suffix_alone),
        ) else {
            return Ok(suffixes.into_iter().collect());
        };
        let (mut binder, column) = (self.clone(), Arc::new(StringArray::from(suffixes)) as ArrayRef);
        binder.data.insert(
            "#suffixes".into(),
            crate::Source::of_batch(RecordBatch::try_from_iter([(SUFFIX, column)])?)?,
        );
        let query = select(
            vec![ast::Expr::Identifier(quoted(SUFFIX))],
            vec![alone(table_factor("#suffixes", None))],
            Some(condition),
        )?;
        let passing = binder.query(query).await?.collect().await?;
        Ok(passing
            .iter()
            .flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten().map(String::from))
            .collect())
    }
}

impl Shards {
    /// The union of the tables by column name. The last table that has a column decides its type.
    pub fn provider(
        &self,
        key: &str,
        survey: &Survey,
        names: &mut Names,
    ) -> datafusion::common::Result<Arc<dyn TableProvider>> {
        let (mut columns, mut hidden_names, mut scans) = (Vec::<Field>::new(), Vec::new(), Vec::new());
        let mut known = std::collections::HashSet::new();
        for (suffix, snapshot) in self.0.iter().rev() {
            let (visible, hidden) = survey.offered_columns(snapshot);
            let fields = visible
                .iter()
                .chain(&hidden)
                .map(|field| field.clone().with_name(names.offer(field.name())))
                .collect();
            let provider = Arc::new(TarsiaProvider::with_fields(snapshot.clone(), fields, false));
            for (index, field) in provider
                .schema()
                .fields
                .iter()
                .enumerate()
                .filter(|(_, field)| known.insert(field.name().clone()))
            {
                hidden_names.extend((index >= visible.len()).then(|| field.name().clone()));
                columns.push(field.as_ref().clone());
            }
            scans.push((
                suffix,
                LogicalPlanBuilder::scan(
                    TableReference::bare(snapshot.name()),
                    provider_as_source(provider),
                    None,
                )?,
            ));
        }
        let suffix_name =
            survey.names.contains_key(&SUFFIX.to_lowercase()).then(|| names.offer(SUFFIX).clone());
        hidden_names.extend(suffix_name.clone());
        names.hidden.extend((!hidden_names.is_empty()).then(|| (key.to_owned(), hidden_names)));

        let mut inputs = Vec::new();
        for (suffix, scan) in scans.into_iter().rev() {
            let present: HashMap<_, Column> =
                scan.schema().columns().into_iter().map(|column| (column.name.clone(), column)).collect();
            let value = |field: &Field| {
                present.get(field.name()).cloned().map_or(lit(ScalarValue::Null), Expr::Column)
            };
            let values =
                columns.iter().map(|field| cast(value(field), field.data_type().clone()).alias(field.name()));
            let suffix = suffix_name.iter().map(|name| lit(suffix.as_str()).alias(name));
            inputs.push(Arc::new(scan.project(values.chain(suffix).collect::<Vec<_>>())?.build()?));
        }
        let plan = if let [only] = inputs.as_slice() {
            LogicalPlan::clone(only)
        } else {
            LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)
        };
        Ok(Arc::new(ViewTable::new(plan, None)))
    }
}

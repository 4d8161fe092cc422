//! From a query's syntax to DataFusion's logical plan.

mod balance;
mod catalog;
mod functions;
pub(crate) mod generated;
mod items;
mod names;
mod positions;
mod relations;
mod rows;
mod shards;
mod survey;
mod tables;
mod templates;
mod using;
mod values;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, VisitMut};
use names::Names;
pub(crate) use relations::{SOURCE_ROW, numbered};
pub(crate) use tables::{IS_ADDRESS, TARGET};
use tarsia::{Error, Result, Snapshot};
pub(crate) use values::exact_literal;

use crate::error::{OrError, from_datafusion, missing_column};
use crate::files::FileReader;
use crate::names::suggestion;
use crate::semantics::{ForgetfulRelations, rewrite_expressions};
use crate::{Parameters, Query, Session, Source};

/// Everything that the names in one statement can refer to.
#[derive(Clone)]
pub(crate) struct Binder<'a> {
    pub session: &'a Session,
    pub state: SessionState,
    pub full_scan_allowed: bool,
    /// By lower-case name, without the `@`.
    pub parameters: Parameters,
    /// Rows that only this statement sees.
    pub data: HashMap<String, Source>,
    pub target: Option<Target>,
    /// In a dry run, stored tables as earlier statements would leave them, by lower-case name. `None` if dropped.
    pub supposed: HashMap<String, Option<Snapshot>>,
    /// The files that the statement has opened, by how it named them. Finding their types reads them through.
    pub files: Arc<Mutex<HashMap<String, FileReader>>>,
}

/// The table that a statement changes, as its transaction has it.
#[derive(Clone)]
pub(crate) struct Target {
    /// For the rows to change.
    pub rows: Snapshot,
    /// For any other mention of the table.
    pub whole: Snapshot,
    pub evolve: bool,
}

pub(crate) struct Bound {
    pub plan: LogicalPlan,
    /// The relation that [`numbered`] wrapped.
    pub source: Option<LogicalPlan>,
    /// Whether the query mentions `_rowid`.
    pub names_addresses: bool,
}

impl<'a> Binder<'a> {
    pub fn new(session: &'a Session, parameters: &Parameters) -> Self {
        let local = session.local();
        let mut state = local.settings.state();
        state.mark_start_execution();
        let parameters = parameters
            .iter()
            .map(|(name, value)| (name.trim_start_matches('@').to_lowercase(), value.clone()))
            .collect();
        Self {
            session,
            state,
            full_scan_allowed: local.settings.full_scan_allowed,
            parameters,
            data: HashMap::new(),
            target: None,
            supposed: HashMap::new(),
            files: Arc::default(),
        }
    }

    pub async fn query(&self, query: Box<ast::Query>) -> Result<Query> {
        Ok(self.runnable(self.bind(query).await?.plan))
    }

    pub fn runnable(&self, plan: LogicalPlan) -> Query {
        Query::new(plan, self.state.clone(), self.session.runtime())
    }

    pub async fn bind(&self, query: Box<ast::Query>) -> Result<Bound> {
        crate::stack::roomy(self.plan(query)).await
    }

    async fn plan(&self, mut query: Box<ast::Query>) -> Result<Bound> {
        let aliases = output_aliases(&query.body);
        let survey = survey::survey(&mut query, self)?;
        if let Some(unknown) = survey.parameters.iter().find(|name| self.parameter(name).is_none()) {
            return Err(Error::invalid(format!("the parameter {unknown} has no value")));
        }
        let mut finding = Vec::new();
        for request in &survey.requests {
            finding.push(self.find(request, &survey));
        }
        let found = futures::future::try_join_all(finding).await?;
        crate::stack::with_room(|| self.plan_found(query, &survey, &found, &aliases))
    }

    fn plan_found(
        &self,
        mut query: Box<ast::Query>,
        survey: &survey::Survey,
        found: &[tables::Found],
        aliases: &[String],
    ) -> Result<Bound> {
        let (mut names, mut providers) = (Names::default(), Vec::new());
        // DataFusion names the columns of `generate_series` and VALUES in lower case.
        let is_built_in = |folded: &&String| {
            *folded == "value"
                || folded.strip_prefix("column").is_some_and(|number| number.parse::<u32>().is_ok())
        };
        for folded in survey.names.keys().filter(|_| survey.has_built_in_columns).filter(is_built_in) {
            names.offer(folded);
        }
        for (request, found) in survey.requests.iter().zip(found) {
            providers.push((request.key.clone(), found.provider(&request.key, survey, &mut names)?));
        }
        for spelling in survey.names.values() {
            names.offer(spelling);
        }
        if survey.has_natural_join && !names.hidden.is_empty() {
            return Err(Error::unsupported("NATURAL JOIN cannot be used with hidden columns: use USING"));
        }
        if let ControlFlow::Break(error) = query.visit(&mut names) {
            return Err(error);
        }
        if survey.has_using
            && let ControlFlow::Break(error) = query.visit(&mut using::Defer)
        {
            return Err(error);
        }

        let relations = Arc::new(relations::Relations::default());
        let tables =
            providers.into_iter().map(|(key, provider)| (key, provider_as_source(provider))).collect();
        let catalog = catalog::Catalog {
            binder: self,
            tables,
            relations: vec![
                relations.clone(),
                Arc::new(using::UsingJoins::default()),
                Arc::new(ForgetfulRelations::default()),
            ],
        };
        let plan =
            catalog.planner().sql_statement_to_plan(ast::Statement::Query(query)).map_err(|error| {
                match missing_column(&error) {
                    Some(column) => {
                        let known: Vec<_> = found.iter().flat_map(tables::Found::column_names).collect();
                        let mut hint = suggestion(&column.name, known.iter().map(String::as_str));
                        if column.relation.is_none()
                            && survey.double_quoted.contains(&column.name.to_lowercase())
                        {
                            hint += if hint.is_empty() { ". " } else { " " };
                            hint += "Text goes in single quotes";
                        }
                        Error::invalid(format!("there is no column {:?}{hint}", column.flat_name()))
                    }
                    None => from_datafusion(&error),
                }
            })?;
        let plan = if survey.has_using { using::undefer(plan).or_error()? } else { plan };
        let source =
            relations.source.get().cloned().map(|source| self.with_parameters(source)).transpose()?;
        // With one relation and no built-in names, the statement's spellings are the table's.
        let may_differ = found.len() > 1 || survey.has_built_in_columns;
        let stored = |column: &Column| {
            let alias = column.relation.as_ref().filter(|_| may_differ)?.table().to_lowercase();
            let (_, found) =
                survey.requests.iter().zip(found).rfind(|(request, _)| request.alias == alias)?;
            found.spelling(&column.name)
        };
        Ok(Bound {
            plan: respell_output(self.with_parameters(plan)?, aliases, stored).or_error()?,
            source,
            names_addresses: survey.names.contains_key(tarsia::ROW_ID),
        })
    }

    pub fn zone(&self) -> Arc<str> {
        crate::semantics::session_zone(self.state.config_options()).into()
    }

    fn parameter(&self, name: &str) -> Option<&ScalarValue> {
        self.parameters.get(&name.strip_prefix('@')?.to_lowercase())
    }

    fn substitute(&self, expr: Expr) -> Transformed<Expr> {
        match &expr {
            Expr::ScalarVariable(_, names) => match names.first().and_then(|name| self.parameter(name)) {
                Some(value) => Transformed::yes(Expr::Literal(value.clone(), None)),
                None => Transformed::no(expr),
            },
            _ => Transformed::no(expr),
        }
    }

    fn with_parameters(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if self.parameters.is_empty() {
            Ok(plan)
        } else {
            rewrite_expressions(plan, |expr, _: &DFSchema| Ok(self.substitute(expr))).or_error()
        }
    }
}

/// The aliases of a query's result, as they were spelt.
fn output_aliases(mut body: &SetExpr) -> Vec<String> {
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Select(select) => {
                let alias = |item: &SelectItem| {
                    if let SelectItem::ExprWithAlias { alias, .. } = item {
                        Some(alias.value.clone())
                    } else {
                        None
                    }
                };
                return select.projection.iter().filter_map(alias).collect();
            }
            _ => return Vec::new(),
        }
    }
}

/// Gives each column of the result the spelling that its alias or its own table has.
fn respell_output(
    plan: LogicalPlan,
    aliases: &[String],
    stored: impl Fn(&Column) -> Option<String>,
) -> datafusion::common::Result<LogicalPlan> {
    let aliases: HashMap<_, _> = aliases.iter().map(|alias| (alias.to_lowercase(), alias)).collect();
    let respell = |column: Column| {
        let alias = || aliases.get(&column.name.to_lowercase()).map(|alias| alias.to_string());
        let spelling = if column.relation.is_some() { stored(&column) } else { alias() };
        match spelling.filter(|spelling| *spelling != column.name) {
            Some(spelling) => Expr::Column(column.clone()).alias_qualified(column.relation, spelling),
            None => Expr::Column(column),
        }
    };
    let columns: Vec<_> = plan.schema().columns().into_iter().map(respell).collect();
    if columns.iter().all(|column| matches!(column, Expr::Column(_))) {
        return Ok(plan);
    }
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

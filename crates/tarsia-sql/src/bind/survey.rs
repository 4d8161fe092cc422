//! The first pass over a query: it finds the tables, and refuses what DataFusion would ignore.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::Field;
use datafusion::sql::sqlparser::ast::{
    CteAsMaterialized, Expr, FunctionArg, GroupByExpr, Ident, JoinConstraint, JoinOperator, Query, Select,
    SelectItem, SetExpr, TableFactor, VisitMut, VisitorMut,
};
use tarsia::{Error, Result, Snapshot};

use super::{Binder, balance, positions, relations, using};
use crate::syntax::{self, AsOf, conjuncts, refuse};

const MAX_VIEW_DEPTH: usize = 32;

/// A relation that has to be looked up.
#[derive(Debug)]
pub(super) struct Request {
    /// What the query now calls it.
    pub key: String,
    pub name: Ident,
    pub alias: String,
    pub args: Option<Vec<FunctionArg>>,
    pub version: Option<AsOf>,
    /// The conditions that the SELECT around it puts on its rows.
    pub conditions: Vec<Expr>,
}

#[derive(Default)]
pub(super) struct Survey {
    pub requests: Vec<Request>,
    /// The first spelling of each name, by its lower case.
    pub names: HashMap<String, String>,
    /// Whether the query can use a column without naming it.
    pub needs_all_columns: bool,
    pub has_natural_join: bool,
    /// Or a natural join.
    pub has_using: bool,
    pub has_window: bool,
    /// Whether DataFusion names the columns of some relation, as it does those of VALUES.
    pub has_built_in_columns: bool,
    /// In lower case, the values that other dialects would read as text.
    pub double_quoted: HashSet<String>,
    /// With their `@`.
    pub parameters: Vec<String>,
}

impl Survey {
    /// The columns that a statement can see of a table: the visible ones, and the hidden ones it names.
    pub fn offered_columns(&self, snapshot: &Snapshot) -> (Vec<Field>, Vec<Field>) {
        let mut hidden = snapshot.hidden_columns();
        hidden.retain(|field| self.names.contains_key(&field.name().to_lowercase()));
        // Planning takes time for every column, and a wide table has thousands.
        let mut named: Vec<_> = self
            .names
            .keys()
            .filter(|_| !self.needs_all_columns)
            .filter_map(|name| snapshot.column(name).ok())
            .collect();
        named.sort_by(|a, b| a.name().cmp(b.name()));
        let all = || snapshot.schema().fields.iter().map(|field| field.as_ref().clone()).collect();
        (if self.needs_all_columns { all() } else { named }, hidden)
    }
}

struct Cte {
    name: String,
    query: *const Query,
    is_visible: bool,
    is_volatile: bool,
    uses: usize,
}

/// The common table expressions of one query.
struct Scope {
    ctes: Vec<Cte>,
    /// Whether the query has a part, such as `random()`, that differs each time it runs.
    is_volatile: bool,
    /// A view does not see the CTEs of the query that uses it.
    is_view: bool,
}

struct Surveyor<'a> {
    survey: Survey,
    binder: &'a Binder<'a>,
    relations: usize,
    views: &'a HashMap<String, Box<Query>>,
    scopes: Vec<Scope>,
    entering_view: bool,
    conditions: Vec<Vec<Expr>>,
}

/// Also puts views in place, and gives each use of a table a name of its own.
pub(super) fn survey(query: &mut Query, binder: &Binder) -> Result<Survey> {
    let mut surveyor = Surveyor {
        survey: Survey::default(),
        binder,
        relations: 0,
        views: &binder.session.views(),
        scopes: Vec::new(),
        entering_view: false,
        conditions: Vec::new(),
    };
    match query.visit(&mut surveyor) {
        ControlFlow::Continue(()) => Ok(surveyor.survey),
        ControlFlow::Break(error) => Err(error),
    }
}

pub(super) fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn refuse_any(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, clause)| Err(refuse(clause)))
}

pub(super) fn constraint(join: &JoinOperator) -> Option<&JoinConstraint> {
    use JoinOperator as J;
    match join {
        J::Join(on)
        | J::Inner(on)
        | J::Left(on)
        | J::LeftOuter(on)
        | J::Right(on)
        | J::RightOuter(on)
        | J::FullOuter(on)
        | J::CrossJoin(on) => Some(on),
        J::Semi(on)
        | J::LeftSemi(on)
        | J::RightSemi(on)
        | J::Anti(on)
        | J::LeftAnti(on)
        | J::RightAnti(on)
        | J::StraightJoin(on) => Some(on),
        J::AsOf { constraint, .. } => Some(constraint),
        _ => None,
    }
}

impl VisitorMut for Surveyor<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        balance::unions(&mut query.body);
        positions::sort_by_aliases(query);
        flow(positions::sort_by_shadowed_columns(query))?;
        let ctes = query.with.iter().flat_map(|with| with.cte_tables.iter().map(|cte| (with.recursive, cte)));
        let ctes = ctes.map(|(recursive, cte)| Cte {
            name: cte.alias.name.value.to_lowercase(),
            query: &raw const *cte.query,
            is_visible: recursive,
            is_volatile: false,
            uses: 0,
        });
        let is_view = std::mem::take(&mut self.entering_view);
        self.scopes.push(Scope { ctes: ctes.collect(), is_volatile: false, is_view });
        self.survey.has_built_in_columns |= matches!(*query.body, SetExpr::Values(_));
        flow(refuse_any(&[
            (!query.locks.is_empty() || query.for_clause.is_some(), "FOR after a query"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
            (
                matches!(
                    *query.body,
                    SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_)
                ),
                "a change inside a query or after WITH",
            ),
            (matches!(*query.body, SetExpr::Table(_)), "TABLE as a query"),
        ]))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let Some(scope) = self.scopes.pop() else { return ControlFlow::Continue(()) };
        // Each use would else run it again, and get other values.
        for (cte, found) in query.with.iter_mut().flat_map(|with| &mut with.cte_tables).zip(scope.ctes) {
            if found.is_volatile && found.uses > 1 {
                cte.materialized.get_or_insert(CteAsMaterialized::Materialized);
            }
        }
        if let Some(outer) = self.scopes.last_mut() {
            match outer.ctes.iter_mut().find(|cte| std::ptr::eq(cte.query, query)) {
                Some(cte) => (cte.is_visible, cte.is_volatile) = (true, scope.is_volatile),
                None => outer.is_volatile |= scope.is_volatile,
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let joins = || select.from.iter().flat_map(|from| &from.joins);
        self.survey.has_natural_join |=
            joins().any(|join| constraint(&join.join_operator) == Some(&JoinConstraint::Natural));
        self.survey.has_using |= select.from.iter().any(using::has_using);
        self.survey.needs_all_columns |= self.survey.has_natural_join
            || select
                .projection
                .iter()
                .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
        let is_one_pattern = matches!(select.from.as_slice(), [only, rest @ ..] if is_pattern(&only.relation)
            && only.joins.iter().map(|join| &join.relation).chain(rest.iter().map(|from| &from.relation)).all(|other| matches!(other, TableFactor::UNNEST { .. })));
        let conditions = select.selection.iter().filter(|_| is_one_pattern).flat_map(conjuncts).cloned();
        self.conditions.push(conditions.collect());
        flow(relations::join_lateral_views(select))?;
        relations::nest_unnests(&mut select.from);
        flow(positions::resolve(select))?;
        flow(refuse_any(&[
            (select.into.is_some(), "SELECT INTO (use CREATE TABLE AS)"),
            (select.prewhere.is_some(), "PREWHERE"),
            (select.projection.iter().any(has_pattern), "* ILIKE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.value_table_mode.is_some(), "SELECT AS STRUCT or VALUE"),
            (
                matches!(&select.group_by, GroupByExpr::All(with) | GroupByExpr::Expressions(_, with) if !with.is_empty()),
                "GROUP BY ... WITH",
            ),
        ]))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        self.conditions.pop();
        positions::having_aliases(select, |expr| self.binder.is_aggregate(expr));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            let is_natural = table_with_joins
                .joins
                .iter()
                .any(|join| constraint(&join.join_operator) == Some(&JoinConstraint::Natural));
            self.survey.has_natural_join |= is_natural;
            self.survey.needs_all_columns |= is_natural;
        }
        flow(self.relation(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        balance::disjunction(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Expr::Identifier(Ident { value, quote_style: None, .. }) = expr {
            self.survey.parameters.extend(value.starts_with('@').then(|| value.clone()));
        } else if let Expr::Identifier(Ident { value, quote_style: Some('"'), .. }) = expr {
            self.survey.double_quoted.insert(value.to_lowercase());
        }
        if let (Expr::Function(call), Some(scope)) = (&*expr, self.scopes.last_mut()) {
            self.survey.has_window |= call.over.is_some();
            scope.is_volatile |= self.binder.is_volatile(call);
        }
        flow(self.binder.expand(expr))
    }

    fn pre_visit_ident(&mut self, ident: &mut Ident) -> ControlFlow<Error> {
        self.survey.names.entry(ident.value.to_lowercase()).or_insert_with(|| ident.value.clone());
        ControlFlow::Continue(())
    }
}

impl Surveyor<'_> {
    /// Returns whether there is such a CTE.
    fn use_cte(&mut self, name: &str) -> bool {
        let visible = self.scopes.iter().rposition(|scope| scope.is_view).unwrap_or(0);
        let mut ctes = self.scopes[visible..].iter_mut().flat_map(|scope| &mut scope.ctes);
        let Some(cte) = ctes.rfind(|cte| cte.name == name && cte.is_visible) else { return false };
        cte.uses += 1;
        if let (true, Some(scope)) = (cte.is_volatile, self.scopes.last_mut()) {
            scope.is_volatile = true;
        }
        true
    }

    fn relation(&mut self, factor: &mut TableFactor) -> Result<()> {
        // Lists of tables, chains of CTEs and views all make a plan deeper than its text.
        self.relations += 1;
        crate::stack::expect_depth(self.relations);
        if self.relations > 2 * syntax::MAX_CHAIN {
            return Err(Error::invalid(format!(
                "a statement can use {} tables and subqueries at most",
                2 * syntax::MAX_CHAIN
            )));
        }
        let TableFactor::Table {
            name,
            alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
        } = factor
        else {
            return refuse_any(&[(
                matches!(factor, TableFactor::Derived { sample: Some(_), .. }),
                "TABLESAMPLE",
            )]);
        };
        refuse_any(&[
            (sample.is_some(), "TABLESAMPLE"),
            (*with_ordinality, "WITH ORDINALITY"),
            (!partitions.is_empty(), "PARTITION after a table in FROM (use WHERE)"),
            (
                !with_hints.is_empty() || !index_hints.is_empty() || json_path.is_some(),
                "a hint after a table",
            ),
            (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
        ])?;
        self.survey.needs_all_columns |= alias.as_ref().is_some_and(|alias| !alias.columns.is_empty());
        let Some(ident) =
            name.0.first().and_then(|part| part.as_ident().cloned()).filter(|_| name.0.len() == 1)
        else {
            return Err(Error::invalid(format!(
                "a table's name has one part, and {name} has more: quote the whole name if it holds a dot"
            )));
        };
        let folded = ident.value.to_lowercase();
        let (is_cte, view) =
            (args.is_none() && self.use_cte(&folded), self.views.get(&folded).filter(|_| args.is_none()));
        if version.is_some() && (is_cte || view.is_some() || args.is_some()) {
            return Err(Error::invalid(format!("{ident} is not a table, so it has no versions")));
        } else if is_cte || args.is_some() && !is_our_function(&folded) {
            self.survey.has_built_in_columns |= !is_cte;
            return Ok(());
        }
        let alias = alias.get_or_insert_with(|| syntax::alias(syntax::quoted(&ident.value)));
        if let Some(view) = view {
            if self.scopes.iter().filter(|scope| scope.is_view).count() >= MAX_VIEW_DEPTH {
                return Err(Error::invalid(format!(
                    "the view {ident} uses itself, or views nest more than {MAX_VIEW_DEPTH} deep"
                )));
            }
            *factor = TableFactor::Derived {
                lateral: false,
                subquery: view.clone(),
                alias: Some(alias.clone()),
                sample: None,
            };
            self.entering_view = true;
            return Ok(());
        }
        let key = format!("{folded}#{}", self.survey.requests.len());
        *name = vec![syntax::quoted(&key)].into();
        self.survey.requests.push(Request {
            key,
            name: ident,
            alias: alias.name.value.to_lowercase(),
            args: args.take().map(|args| args.args),
            version: version.take().map(AsOf::from_ast).transpose()?,
            conditions: self.conditions.last().cloned().unwrap_or_default(),
        });
        Ok(())
    }
}

pub(super) fn is_pattern_name(name: &Ident) -> bool {
    name.quote_style == Some('`') && name.value.ends_with('*')
}

fn is_pattern(relation: &TableFactor) -> bool {
    matches!(relation, TableFactor::Table { name, .. } if name.0.iter().filter_map(|part| part.as_ident()).any(is_pattern_name))
}

fn has_pattern(item: &SelectItem) -> bool {
    matches!(item, SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) if options.opt_ilike.is_some())
}

fn is_our_function(name: &str) -> bool {
    ["changes", "history", "files", "read_csv", "read_json", "read_parquet"].contains(&name)
}

//! Long lists joined by OR or UNION ALL, as shallow trees. The parser makes them as deep as they
//! are long.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, SetExpr, SetOperator, SetQuantifier, Value, Values, VisitMut, VisitorMut,
};

use crate::shallow::balance;
use crate::syntax::binary;

/// Does [`disjunction`] throughout an expression.
pub(super) fn disjunctions(expr: &mut Expr) {
    struct Balancer;
    impl VisitorMut for Balancer {
        type Break = ();

        fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
            disjunction(expr);
            ControlFlow::Continue(())
        }
    }
    let _ = expr.visit(&mut Balancer);
}

pub(super) fn disjunction(expr: &mut Expr) {
    fn operands(expr: &mut Expr) -> Option<[&mut Expr; 2]> {
        let Expr::BinaryOp { left, op: BinaryOperator::Or, right } = expr else { return None };
        Some([left, right])
    }
    balance(
        expr,
        operands,
        || Expr::value(Value::Null),
        |left, right| binary(left, BinaryOperator::Or, right),
    );
}

pub(super) fn unions(body: &mut SetExpr) {
    const OP: SetOperator = SetOperator::Union;
    const ALL: SetQuantifier = SetQuantifier::All;
    fn operands(body: &mut SetExpr) -> Option<[&mut SetExpr; 2]> {
        let SetExpr::SetOperation { left, op: OP, set_quantifier: ALL, right } = body else { return None };
        Some([left, right])
    }
    let nothing = || SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() });
    balance(body, operands, nothing, |left, right| SetExpr::SetOperation {
        left: Box::new(left),
        op: OP,
        set_quantifier: ALL,
        right: Box::new(right),
    });
    if let SetExpr::SetOperation { left, right, .. } = body {
        unions(left);
        unions(right);
    }
}

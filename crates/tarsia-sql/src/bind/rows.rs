//! Comparisons of rows such as `(a, b) = (1, 2)`, spelt out cell by cell. DataFusion would compare
//! them as structs, in which NULL is a value like any other.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator as Op, Expr, UnaryOperator, Value, visit_expressions};
use tarsia::{Error, Result};

use super::functions::call;
use crate::shallow::paired;

/// More rows of literals than this are looked up by hash, if they are narrow.
const FEW_ROWS: usize = 32;
const NARROW: usize = 4;
/// Operands are repeated, so comparisons inside one another would grow exponentially.
const MAX_REPEATED_NODES: usize = 1 << 20;

fn cells(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::Nested(inner) => cells(inner),
        Expr::Tuple(cells) if !cells.is_empty() => Some(cells),
        _ => None,
    }
}

fn binary(left: Expr, op: Op, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }))
}

fn not_if(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
}

fn balanced(conditions: Vec<Expr>, op: &Op) -> Expr {
    paired(conditions, |left, right| binary(left, op.clone(), right))
}

pub(super) fn check_size(repeated: &Expr, times: usize) -> Result<()> {
    let mut nodes = 0;
    let _ = visit_expressions(repeated, |_| {
        nodes += times;
        ControlFlow::<()>::Continue(())
    });
    if nodes > MAX_REPEATED_NODES {
        return Err(Error::invalid(
            "this expression is too large to be written out: use a join, or a subquery for a part of it",
        ));
    }
    Ok(())
}

fn compare(left: &Expr, op: &Op, right: &Expr) -> Result<Expr> {
    let is_null = |expr: &Expr| matches!(expr, Expr::Value(value) if value.value == Value::Null);
    match (cells(left), cells(right)) {
        (Some(ours), Some(theirs)) if ours.len() == theirs.len() => compare_cells(ours, op, theirs),
        (Some(_), Some(_)) => Err(Error::invalid(format!("the rows {left} and {right} differ in length"))),
        (Some(_), _) | (_, Some(_)) if is_null(left) || is_null(right) => Ok(unknown()),
        _ => Ok(binary(left.clone(), op.clone(), right.clone())),
    }
}

fn compare_cells(left: &[Expr], op: &Op, right: &[Expr]) -> Result<Expr> {
    if let ([left], [right]) = (left, right) {
        return compare(left, op, right);
    }
    let ((left, left_rest), (right, right_rest)) =
        (left.split_at(left.len() / 2), right.split_at(left.len() / 2));
    let (first, rest) = (|op| compare_cells(left, op, right), compare_cells(left_rest, op, right_rest)?);
    let decided = match op {
        Op::Eq => return Ok(binary(first(op)?, Op::And, rest)),
        Op::NotEq => return Ok(binary(first(op)?, Op::Or, rest)),
        Op::Lt | Op::LtEq => first(&Op::Lt)?,
        _ => first(&Op::Gt)?,
    };
    Ok(binary(decided, Op::Or, binary(first(&Op::Eq)?, Op::And, rest)))
}

/// The NULL of conditions.
fn unknown() -> Expr {
    binary(Expr::value(Value::Null), Op::Eq, Expr::value(Value::Boolean(true)))
}

fn is_literal(expr: &Expr) -> bool {
    match expr {
        Expr::Value(value) => value.value != Value::Null,
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => is_literal(expr),
        other => matches!(other, Expr::TypedString(_)),
    }
}

/// `subject IN rows`, where no row has a NULL. It is true if a row is equal, and else unknown if
/// one is equal in all the cells that the subject has a value for.
fn hashed(subject: &[Expr], rows: &[&[Expr]]) -> Expr {
    let with_nulls = |nulls: usize| {
        let is_null = |place: usize| nulls >> place & 1 == 1;
        let rest = |row: &[Expr]| {
            let mut kept: Vec<_> =
                (0..row.len()).filter(|&at| !is_null(at)).map(|at| row[at].clone()).collect();
            if kept.len() == 1 { kept.remove(0) } else { call("struct", kept) }
        };
        let absent = (0..subject.len()).filter(|&at| is_null(at));
        let mut conditions: Vec<_> = absent.map(|at| Expr::IsNull(Box::new(subject[at].clone()))).collect();
        if conditions.len() < subject.len() {
            let list = rows.iter().map(|row| rest(row)).collect();
            conditions.push(Expr::InList { expr: Box::new(rest(subject)), list, negated: false });
        }
        conditions.extend((nulls > 0).then(unknown));
        balanced(conditions, &Op::And)
    };
    balanced((0..1 << subject.len()).map(with_nulls).collect(), &Op::Or)
}

fn is_in(subject: &Expr, width: usize, list: &[Expr]) -> Result<Expr> {
    let is_plain =
        |row: &&Expr| cells(row).is_some_and(|row| row.len() == width && row.iter().all(is_literal));
    let (plain, others): (Vec<_>, Vec<_>) =
        list.iter().partition(|row| list.len() > FEW_ROWS && width <= NARROW && is_plain(row));
    check_size(subject, others.len() + (1 << NARROW))?;
    let mut conditions =
        others.into_iter().map(|row| compare(subject, &Op::Eq, row)).collect::<Result<Vec<_>>>()?;
    if let (Some(subject), false) = (cells(subject), plain.is_empty()) {
        conditions.push(hashed(subject, &plain.into_iter().filter_map(cells).collect::<Vec<_>>()));
    }
    Ok(balanced(conditions, &Op::Or))
}

/// Respells an expression if it compares rows.
pub(super) fn expand(expr: &mut Expr) -> Result<()> {
    let subject = match &*expr {
        Expr::BinaryOp { left: subject, .. }
        | Expr::InList { expr: subject, .. }
        | Expr::Between { expr: subject, .. }
        | Expr::Case { operand: Some(subject), .. } => subject,
        _ => return Ok(()),
    };
    let Some(width) = cells(subject).map(<[_]>::len) else { return Ok(()) };
    check_size(expr, 4)?;
    *expr = match expr {
        Expr::BinaryOp {
            left,
            op: op @ (Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq),
            right,
        } => compare(left, op, right)?,
        Expr::InList { expr, list, negated } if !list.is_empty() => {
            not_if(*negated, is_in(expr, width, list)?)
        }
        Expr::Between { expr, negated, low, high } => {
            not_if(*negated, binary(compare(expr, &Op::GtEq, low)?, Op::And, compare(expr, &Op::LtEq, high)?))
        }
        Expr::Case { operand, conditions, .. } => {
            let Some(subject) = operand.take() else { return Ok(()) };
            check_size(&subject, conditions.len())?;
            for when in conditions {
                when.condition = compare(&subject, &Op::Eq, &when.condition)?;
            }
            return Ok(());
        }
        _ => return Ok(()),
    };
    Ok(())
}

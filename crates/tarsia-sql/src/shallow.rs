//! Long chains of one operator as shallow trees. Planning takes time and stack for every level.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

/// More than the depth of any balanced list, so that none is balanced twice.
const LONG: usize = 16;

/// Rebuilds a tree that is deep on its left, and says whether it did. The operands keep their order.
pub(crate) fn balance<T>(
    tree: &mut T,
    operands: fn(&mut T) -> Option<[&mut T; 2]>,
    nothing: fn() -> T,
    join: fn(T, T) -> T,
) -> bool {
    if (0..LONG).try_fold(&mut *tree, |node, _| operands(node).map(|[left, _]| left)).is_none() {
        return false;
    }
    let (mut rest, mut items) = (std::mem::replace(tree, nothing()), Vec::new());
    while let Some(pair) = operands(&mut rest) {
        let [left, right] = pair.map(|operand| std::mem::replace(operand, nothing()));
        items.push(right);
        rest = left;
    }
    items.push(rest);
    items.reverse();
    *tree = paired(items, join);
    true
}

/// Joins one or more operands, in their order.
pub(crate) fn paired<T>(mut items: Vec<T>, join: impl Fn(T, T) -> T) -> T {
    while items.len() > 1 {
        let mut unpaired = items.into_iter();
        let pair = || unpaired.next().map(|left| unpaired.next().into_iter().fold(left, &join));
        items = std::iter::from_fn(pair).collect();
    }
    items.remove(0)
}

/// Does [`balance`] to each long OR and AND. NOT before a long OR makes the latter.
pub(crate) fn balance_conditions(condition: Expr) -> Result<Transformed<Expr>> {
    fn operands(expr: &mut Expr, wanted: Operator) -> Option<[&mut Expr; 2]> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
        (*op == wanted).then_some([left, right])
    }
    condition.transform_down(|mut expr| {
        let changed = balance(&mut expr, |expr| operands(expr, Operator::Or), Expr::default, Expr::or)
            || balance(&mut expr, |expr| operands(expr, Operator::And), Expr::default, Expr::and);
        Ok(Transformed::new_transformed(expr, changed))
    })
}

//! Aggregates over a window's frames, in which a row that has left the frame has no effect.
//!
//! DataFusion subtracts such a row, so one huge float or NaN spoils every later frame. Here the rows
//! wait in two stacks. When the older one runs out, the newer is turned over, and each of its rows
//! notes the total of itself and those after it. So each row is added twice, and never subtracted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, Signature,
};
use datafusion::optimizer::AnalyzerRule;

use super::rewrite_expressions;

/// Runs after type coercion.
#[derive(Debug)]
pub(super) struct Frames;

impl AnalyzerRule for Frames {
    fn name(&self) -> &str {
        "frames"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |mut expr, schema| {
            let is_float = matches!(expr, Expr::WindowFunction(_))
                && expr.get_type(schema).is_ok_and(|result| result.is_floating());
            if let Expr::WindowFunction(call) = &mut expr
                && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
                && function.inner().downcast_ref::<Framed>().is_none()
                && let name = function.name()
                && (matches!(name, "array_agg" | "string_agg" | "struct_min" | "struct_max")
                    || matches!(name, "count" | "min" | "max" | "sum")
                    || matches!(name, "bool_and" | "bool_or" | "bit_and" | "bit_or")
                    || is_float && is_arithmetic(name))
            {
                *function = Arc::new(Framed(function.clone()).into());
                return Ok(Transformed::yes(expr));
            }
            Ok(Transformed::no(expr))
        })
    }
}

fn is_arithmetic(function: &str) -> bool {
    ["sum", "avg", "var", "stddev", "covar", "corr", "regr_"].iter().any(|start| function.starts_with(start))
}

/// Stands in for an aggregate in a window. It also cannot be run backwards to spare a sort, which
/// would turn a list around. Nor does it say that it only grows, from which DataFusion wrongly
/// concludes that its results are sorted.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Framed(Arc<AggregateUDF>);

impl AggregateUDFImpl for Framed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arguments)
    }

    fn default_value(&self, result: &DataType) -> Result<ScalarValue> {
        self.0.default_value(result)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match self.name() {
            "array_agg" | "string_agg" | "count" | "min" | "max" => {
                self.0.create_sliding_accumulator(args)?
            }
            "sum" if !args.return_type().is_floating() => self.0.create_sliding_accumulator(args)?,
            name @ ("sum" | "avg") if !args.is_distinct && *args.return_type() == DataType::Float64 => {
                Box::new(Sliding::new(Sum { is_mean: name == "avg" }))
            }
            name @ ("var" | "var_pop" | "stddev" | "stddev_pop") if !args.is_distinct => {
                Box::new(Sliding::new(Spread {
                    is_sample: !name.ends_with("_pop"),
                    is_root: name.starts_with("stddev"),
                }))
            }
            _ => Box::new(Sliding::new(Merged::new(self.0.clone(), &args))),
        })
    }
}

/// An aggregate, as a way to make totals of rows and to combine them.
trait Totals: Send + Sync + 'static {
    type Total: Clone + Send + Sync;

    fn of_none(&self) -> Result<Self::Total>;
    fn of_row(&self, columns: &[ArrayRef], row: usize) -> Result<Self::Total>;
    fn combine(&self, older: &Self::Total, newer: &Self::Total) -> Result<Self::Total>;
    fn result(&self, older: &Self::Total, newer: &Self::Total) -> Result<ScalarValue>;
}

struct Sliding<T: Totals> {
    totals: T,
    /// For each of the older rows, the total from it on. The oldest is last.
    older: Vec<T::Total>,
    newer: Vec<T::Total>,
    newer_total: Option<T::Total>,
}

impl<T: Totals> Sliding<T> {
    fn new(totals: T) -> Self {
        Self { totals, older: Vec::new(), newer: Vec::new(), newer_total: None }
    }
}

impl<T: Totals> std::fmt::Debug for Sliding<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sliding({} rows)", self.older.len() + self.newer.len())
    }
}

impl<T: Totals> Accumulator for Sliding<T> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for row in 0..columns[0].len() {
            let own = self.totals.of_row(columns, row)?;
            let total = self.newer_total.as_ref().map(|before| self.totals.combine(before, &own));
            self.newer_total = Some(total.unwrap_or_else(|| Ok(own.clone()))?);
            self.newer.push(own);
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in 0..columns[0].len() {
            if self.older.is_empty() {
                self.newer_total = None;
                while let Some(own) = self.newer.pop() {
                    let total = self.older.last().map(|after| self.totals.combine(&own, after));
                    self.older.push(total.unwrap_or(Ok(own))?);
                }
            }
            self.older.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        match (self.older.last(), &self.newer_total) {
            (Some(older), Some(newer)) => self.totals.result(older, newer),
            (older, newer) => {
                let none = self.totals.of_none()?;
                self.totals.result(older.unwrap_or(&none), newer.as_ref().unwrap_or(&none))
            }
        }
    }

    fn size(&self) -> usize {
        size_of_val(self) + (self.older.capacity() + self.newer.capacity()) * size_of::<T::Total>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}

/// Like [`Spread`], it is common enough to spare the allocations that [`Merged`] makes for each row.
struct Sum {
    is_mean: bool,
}

impl Totals for Sum {
    /// With the number of values.
    type Total = (f64, u64);

    fn of_none(&self) -> Result<Self::Total> {
        Ok((0.0, 0))
    }

    fn of_row(&self, columns: &[ArrayRef], row: usize) -> Result<Self::Total> {
        let values = columns[0].as_primitive::<Float64Type>();
        if values.is_valid(row) { Ok((values.value(row), 1)) } else { self.of_none() }
    }

    fn combine(&self, older: &Self::Total, newer: &Self::Total) -> Result<Self::Total> {
        Ok((older.0 + newer.0, older.1 + newer.1))
    }

    fn result(&self, older: &Self::Total, newer: &Self::Total) -> Result<ScalarValue> {
        let (sum, count) = self.combine(older, newer)?;
        Ok((count > 0).then(|| if self.is_mean { sum / count as f64 } else { sum }).into())
    }
}

/// A variance or its root.
struct Spread {
    is_sample: bool,
    is_root: bool,
}

impl Totals for Spread {
    /// The number of values, their mean, and the sum of their squared distances from it.
    type Total = [f64; 3];

    fn of_none(&self) -> Result<Self::Total> {
        Ok([0.0; 3])
    }

    fn of_row(&self, columns: &[ArrayRef], row: usize) -> Result<Self::Total> {
        let values = columns[0].as_primitive::<Float64Type>();
        match values.is_valid(row).then(|| values.value(row)) {
            Some(value) => Ok([1.0, value, if value.is_finite() { 0.0 } else { f64::NAN }]),
            None => self.of_none(),
        }
    }

    fn combine(&self, older: &Self::Total, newer: &Self::Total) -> Result<Self::Total> {
        Ok(match (*older, *newer) {
            ([0.0, ..], only) | (only, [0.0, ..]) => only,
            ([count, mean, squares], [more, their_mean, their_squares]) => {
                let (gap, share) = (their_mean - mean, more / (count + more));
                [count + more, mean + gap * share, squares + their_squares + gap * gap * count * share]
            }
        })
    }

    fn result(&self, older: &Self::Total, newer: &Self::Total) -> Result<ScalarValue> {
        let [count, _, squares] = self.combine(older, newer)?;
        let freedom = count - f64::from(self.is_sample);
        let variance = (freedom > 0.0).then(|| squares / freedom);
        Ok(variance.map(|variance| if self.is_root { variance.sqrt() } else { variance }).into())
    }
}

/// Any aggregate, through the partial states that it merges across cores.
struct Merged(Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>);

impl Merged {
    fn new(function: Arc<AggregateUDF>, args: &AccumulatorArgs) -> Self {
        let (return_field, schema, name) =
            (args.return_field.clone(), args.schema.clone(), args.name.to_owned());
        let (exprs, expr_fields, is_distinct) =
            (args.exprs.to_vec(), args.expr_fields.to_vec(), args.is_distinct);
        Self(Box::new(move || {
            function.accumulator(AccumulatorArgs {
                return_field: return_field.clone(),
                schema: &schema,
                ignore_nulls: false,
                order_bys: &[],
                is_reversed: false,
                name: &name,
                is_distinct,
                exprs: &exprs,
                expr_fields: &expr_fields,
            })
        }))
    }

    fn both(&self, older: &[ScalarValue], newer: &[ScalarValue]) -> Result<Box<dyn Accumulator>> {
        let pair = |(older, newer): (&ScalarValue, &ScalarValue)| {
            ScalarValue::iter_to_array([older.clone(), newer.clone()])
        };
        let mut both = self.0()?;
        both.merge_batch(&older.iter().zip(newer).map(pair).collect::<Result<Vec<_>>>()?)?;
        Ok(both)
    }
}

impl Totals for Merged {
    type Total = Vec<ScalarValue>;

    fn of_none(&self) -> Result<Self::Total> {
        self.0()?.state()
    }

    fn of_row(&self, columns: &[ArrayRef], row: usize) -> Result<Self::Total> {
        let mut own = self.0()?;
        own.update_batch(&columns.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>())?;
        own.state()
    }

    fn combine(&self, older: &Self::Total, newer: &Self::Total) -> Result<Self::Total> {
        self.both(older, newer)?.state()
    }

    fn result(&self, older: &Self::Total, newer: &Self::Total) -> Result<ScalarValue> {
        self.both(older, newer)?.evaluate()
    }
}

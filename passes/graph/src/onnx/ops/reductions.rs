//! Reductions along axes.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Comparison, Reduction, Scalar, Unary, Var};
use hopt_passes::te::{Expr, MAX_CELLS};

use super::along::{Along, Power};
use super::numbers::{convert, exact, ordered};
use crate::onnx::context::{Context, Operand, axis, distinct_axes};
use crate::{Dim, Kind};

pub fn reduce(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, name) = (node.input(0)?, &node.operator()["Reduce".len()..]);
    let (kind, rank) = (input.kind, input.rank());
    let given = node.list("axes", 1)?.unwrap_or_default();
    let is_all = given.is_empty() && node.integer("noop_with_empty_axes", 0) == 0;
    let along =
        Along::new(&input, if is_all { (0..rank).collect() } else { distinct_axes(&given, rank)? });
    let real = if kind.storage().is_float() { kind } else { Kind::Plain(Scalar::F64) };
    let (x, float) = (input.cell(rank), convert(input.cell(rank), kind, real));
    let mut sum = |term: Expr| along.reduce(node, Reduction::Add, term);
    let formula = match name {
        "Sum" => sum(x)?,
        "SumSquare" => sum(x.clone() * x)?,
        "Mean" if real == kind => sum(x)? / along.count(),
        "Mean" => sum(exact(x, kind)?.cast(Scalar::I64))? / along.count(),
        "L1" if real == kind => sum(x.apply(Unary::Abs))?,
        "L1" => sum(if let Kind::Plain(_) = kind { x.clone().max(-x) } else { x })?,
        "L2" => convert(sum(float.clone() * float)?.apply(Unary::Sqrt), real, kind),
        "LogSum" => convert(sum(float)?.apply(Unary::Log), real, kind),
        "Prod" => along.reduce(node, Reduction::Mul, x)?,
        "Max" | "Min" => {
            let extreme = along.reduce(
                node,
                if name == "Max" { Reduction::Max } else { Reduction::Min },
                ordered(x, kind),
            )?;
            if kind == Kind::Bool { extreme.max(0.0).min(1.0) } else { ordered(extreme, kind) }
        }
        _ => {
            let most = along.reduce(node, Reduction::Max, float.clone())?;
            let shift =
                most.clone().apply(Unary::Abs).select(Comparison::Less, f64::INFINITY, most, 0.0);
            let sum =
                along.reduce(node, Reduction::Add, (float - shift.clone()).apply(Unary::Exp))?;
            convert(sum.apply(Unary::Log) + shift, real, kind)
        }
    };
    along.output(node, kind, formula)
}

pub fn with_channels(node: &mut Context<'_, '_>) -> Result<Operand> {
    let input = node.input(0)?.require_float()?;
    ensure!(input.rank() >= 2, "{:?} has no axis of channels", input.shape);
    Ok(input)
}

pub fn global_pool(node: &mut Context<'_, '_>) -> Result<()> {
    let input = with_channels(node)?;
    let (along, x) = (Along::new(&input, 2..input.rank()), input.cell(input.rank()));
    let formula = match node.operator() {
        "GlobalLpPool" => {
            let power = Power::of(node)?;
            power.root(along.reduce(node, Reduction::Add, power.raise(x))?)
        }
        "GlobalMaxPool" => along.reduce(node, Reduction::Max, x)?,
        _ => along.reduce(node, Reduction::Add, x)? / along.count(),
    };
    node.output(0, input.kind, &along.kept(), formula)
}

/// The place of the greatest cell along one axis, or of the least. NaN beats any number.
fn place_of_extreme(
    node: &mut Context<'_, '_>,
    input: &Operand,
    along: usize,
    kind: Reduction,
    takes_last: bool,
) -> Result<Expr> {
    let (x, axes) = (ordered(input.cell(input.rank()), input.kind), Along::new(input, [along]));
    let extreme = axes.reduce(node, kind, x.clone())?;
    let (place, none) =
        (Expr::Index(Var(along as u32).into()), if takes_last { -1.0 } else { MAX_CELLS as f64 });
    let mut candidate = x.clone().select(Comparison::Equal, extreme, place.clone(), none);
    if input.kind.storage().is_float() {
        candidate = x.clone().select(Comparison::Equal, x, candidate, place);
    }
    axes.reduce(node, if takes_last { Reduction::Max } else { Reduction::Min }, candidate)
}

pub fn arg_extreme(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let along = axis(node.integer("axis", 0), input.rank())?;
    let (axes, kind) = (
        Along::new(&input, [along]),
        if node.operator() == "ArgMax" { Reduction::Max } else { Reduction::Min },
    );
    let results: Dim = axes.kept().iter().product();
    ensure!(node.at_most(results.min(1), &input.shape[along]), "its axis has no cells");
    let place = place_of_extreme(node, &input, along, kind, node.is_set("select_last_index"))?;
    axes.output(node, Kind::Plain(Scalar::I64), place)
}

/// Before opset 13, it is along all the axes from the given one on.
pub fn hardmax(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, is_old) = (node.input(0)?.require_float()?, node.opset < 13);
    let along = axis(node.integer("axis", if is_old { 1 } else { -1 }), input.rank())?;
    let mut shape = input.shape.clone();
    if is_old {
        let row = shape.drain(along..).product();
        shape.push(row);
    }
    let rows = node.reshaped(node.named(0)?, &shape)?;
    let result = node.compute(&[rows], (input.kind, &shape), |node, given| {
        let place = place_of_extreme(node, &given[0], along, Reduction::Max, false)?;
        Ok(place.select(Comparison::Equal, Expr::Index(Var(along as u32).into()), 1.0, 0.0))
    })?;
    node.reshaped(result, &input.shape).map(|result| node.give(0, result))
}

//! Reductions along axes, and the normalizations that are made of them.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Binary, Comparison, Reduction, Scalar, Unary, Var};
use hopt_passes::te::{Expr, axes};

use super::numbers::{convert, exact, ordered};
use crate::Kind;
use crate::onnx::context::{Context, Operand, axis, broadcast, distinct_axes, within_limit};
use crate::onnx::tensors;

/// Some axes of a shape. A reduction along them keeps them, with size 1.
struct Along {
    shape: Vec<i64>,
    axes: Vec<usize>,
}

impl Along {
    fn new(input: &Operand, axes: impl IntoIterator<Item = usize>) -> Along {
        let mut axes = Vec::from_iter(axes);
        axes.sort_unstable();
        Along { shape: input.shape.clone(), axes }
    }

    fn kept(&self) -> Vec<i64> {
        self.shape
            .iter()
            .enumerate()
            .map(|(at, size)| if self.axes.contains(&at) { 1 } else { *size })
            .collect()
    }

    fn count(&self) -> f64 {
        self.axes.iter().map(|at| self.shape[*at] as f64).product()
    }

    /// `term` is a formula over the whole shape, and so is the result.
    fn reduce(&self, node: &mut Context<'_, '_>, kind: Reduction, term: Expr) -> Result<Expr> {
        let (rank, mut point) = (self.shape.len(), axes(0..self.shape.len()));
        self.axes
            .iter()
            .zip(rank..)
            .for_each(|(at, reduced)| point[*at] = Var(reduced as u32).into());
        let extents: Vec<i64> = self.axes.iter().map(|at| self.shape[*at]).collect();
        Ok(node.reduce(&self.kept(), kind, &extents, term.at(&point))?.cell(rank))
    }

    /// The mean, the cells less that, and the reciprocal of their deviation.
    fn standardize(&self, node: &mut Context<'_, '_>, x: Expr) -> Result<[Expr; 3]> {
        let (rank, epsilon) = (self.shape.len(), node.float("epsilon", 1e-5));
        let sum = self.reduce(node, Reduction::Add, x.clone())?;
        let mean = node.map(&self.kept(), sum / self.count())?.cell(rank);
        let centred = x - mean.clone();
        let squares = self.reduce(node, Reduction::Add, centred.clone() * centred.clone())?;
        let scale = node.map(
            &self.kept(),
            Expr::from(1.0) / (squares / self.count() + epsilon).apply(Unary::Sqrt),
        )?;
        Ok([mean, centred, scale.cell(rank)])
    }
}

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
    if node.integer("keepdims", 1) != 0 {
        return node.output(0, kind, &along.kept(), formula);
    }
    let (left, mut point): (Vec<usize>, _) =
        ((0..rank).filter(|at| !along.axes.contains(at)).collect(), vec![0.into(); rank]);
    left.iter().zip(0..).for_each(|(at, own)| point[*at] = Var(own).into());
    node.output(
        0,
        kind,
        &left.iter().map(|at| input.shape[*at]).collect::<Vec<_>>(),
        formula.at(&point),
    )
}

fn with_channels(node: &mut Context<'_, '_>) -> Result<Operand> {
    let input = node.input(0)?.require_float()?;
    ensure!(input.rank() >= 2, "{:?} has no axis of channels", input.shape);
    Ok(input)
}

pub fn global_pool(node: &mut Context<'_, '_>) -> Result<()> {
    let input = with_channels(node)?;
    let (along, x) = (Along::new(&input, 2..input.rank()), input.cell(input.rank()));
    let formula = match node.operator() {
        "GlobalMaxPool" => along.reduce(node, Reduction::Max, x)?,
        _ => along.reduce(node, Reduction::Add, x)? / along.count(),
    };
    node.output(0, input.kind, &along.kept(), formula)
}

/// Before opset 13, it is along all the axes from the given one on.
pub fn softmax(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, is_old) = (node.input(0)?.require_float()?, node.opset < 13);
    let (rank, first) =
        (input.rank(), axis(node.integer("axis", if is_old { 1 } else { -1 }), input.rank())?);
    let along = Along::new(&input, first..if is_old { rank } else { first + 1 });
    let shifted = input.cell(rank) - along.reduce(node, Reduction::Max, input.cell(rank))?;
    let powers = node.map(&input.shape, shifted.clone().apply(Unary::Exp))?.cell(rank);
    let sum = along.reduce(node, Reduction::Add, powers.clone())?;
    let formula = match node.operator() {
        "Softmax" => powers * node.map(&along.kept(), Expr::from(1.0) / sum)?.cell(rank),
        _ => shifted - node.map(&along.kept(), sum.apply(Unary::Log))?.cell(rank),
    };
    node.output(0, input.kind, &input.shape, formula)
}

pub fn layer_norm(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?.require_float()?;
    let (scale, bias, rank) = (node.required_like(1, &input)?, node.like(2, &input)?, input.rank());
    for operand in bias.iter().chain([&scale]) {
        ensure!(
            broadcast(&[&operand.shape, &input.shape])? == input.shape,
            "{:?} does not broadcast to {:?}",
            operand.shape,
            input.shape
        );
    }
    let along = Along::new(&input, axis(node.integer("axis", -1), rank)?..rank);
    let [mean, centred, factor] = along.standardize(node, input.cell(rank))?;
    let scaled = centred * factor.clone() * scale.cell(rank);
    node.output(
        0,
        input.kind,
        &input.shape,
        bias.into_iter().fold(scaled, |sum, bias| sum + bias.cell(rank)),
    )?;
    let stashed = tensors::kind(node.integer("stash_type", 1))?;
    node.output(1, stashed, &along.kept(), mean)?;
    node.output(2, stashed, &along.kept(), factor)
}

/// A vector is a batch of cells of one channel.
fn channels(input: &Operand) -> i64 {
    input.shape.get(1).copied().unwrap_or(1)
}

/// Input number `at`, which has a number for each channel, as a formula over those alone.
fn per_channel(node: &mut Context<'_, '_>, at: usize, input: &Operand) -> Result<Expr> {
    let (operand, element) = (node.input(at)?.require_float()?, input.kind.storage().arithmetic());
    let channels = channels(input);
    ensure!(
        operand.shape == [channels],
        "its input {at} must have the shape [{channels}], not {:?}",
        operand.shape
    );
    Ok(if operand.kind.storage().arithmetic() == element {
        operand.cell(1)
    } else {
        operand.cell(1).cast(element)
    })
}

pub fn instance_norm(node: &mut Context<'_, '_>) -> Result<()> {
    let input = with_channels(node)?;
    let (scale, bias) = (
        per_channel(node, 1, &input)?.at(&axes(1..2)),
        per_channel(node, 2, &input)?.at(&axes(1..2)),
    );
    let [_, centred, factor] =
        Along::new(&input, 2..input.rank()).standardize(node, input.cell(input.rank()))?;
    node.output(0, input.kind, &input.shape, centred * factor * scale + bias)
}

pub fn local_response(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, size) =
        (with_channels(node)?, within_limit("size", vec![node.integer("size", 0)], 1)?[0]);
    let (rank, mut shape) = (input.rank(), input.shape.clone());
    let at_channel = |channel: Affine| [axes(0..1), vec![channel], axes(2..rank)].concat();
    let own = Var(1) - (size - 1) / 2;
    let (x, inside) =
        (input.id.at(at_channel(own.clone())), vec![Affine::from(shape[1] - 1) - &own, own]);
    shape[1] += size - 1;
    let squares = node.map(&shape, (x.clone() * x).where_inside(inside, 0.0))?;
    let sum = node.reduce(
        &input.shape,
        Reduction::Add,
        &[size],
        squares.at(&at_channel(Var(1) + Var(rank as u32))),
    )?;
    let base = sum.cell(rank) * (node.float("alpha", 1e-4) / size as f64) + node.float("bias", 1.0);
    node.output(
        0,
        input.kind,
        &input.shape,
        input.cell(rank) * base.combine(Binary::Pow, -node.float("beta", 0.75)),
    )
}

/// Its DAG ends in a factor and a shift for each channel, and the result. The pass that folds it
/// into weights goes by that.
pub fn batch_norm(node: &mut Context<'_, '_>) -> Result<()> {
    ensure!(node.integer("training_mode", 0) == 0, "training is not supported");
    ensure!(node.integer("spatial", 1) != 0, "spatial = 0 is not supported");
    let input = node.input(0)?.require_float()?;
    ensure!(input.rank() > 0, "it takes no scalar");
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|at| per_channel(node, at, &input));
    let factor = node.map(
        &[channels(&input)],
        scale? / (variance? + node.float("epsilon", 1e-5)).apply(Unary::Sqrt),
    )?;
    let shift = node.map(&[channels(&input)], bias? - mean? * factor.cell(1))?;
    node.output(
        0,
        input.kind,
        &input.shape,
        input.cell(input.rank()) * factor.at(&axes(1..2)) + shift.at(&axes(1..2)),
    )
}

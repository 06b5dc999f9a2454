//! The normalizations.

use anyhow::{Result, ensure};
use hopt_passes::ir::{Affine, Binary, Comparison, Reduction, Unary, Var};
use hopt_passes::te::{Expr, axes};

use super::along::{Along, Power};
use super::reductions::with_channels;
use crate::Dim;
use crate::onnx::context::{Context, Operand, axis, distinct_axes, within_limit};
use crate::onnx::tensors;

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
            node.stretches_to(&operand.shape, &input.shape),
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

pub fn rms_norm(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, scale) = (node.input(0)?.require_float()?, node.input(1)?.require_float()?);
    ensure!(
        node.stretches_to(&scale.shape, &input.shape),
        "{:?} does not broadcast to {:?}",
        scale.shape,
        input.shape
    );
    let (rank, x) = (input.rank(), input.cell(input.rank()));
    let along = Along::new(&input, axis(node.integer("axis", -1), rank)?..rank);
    let squares = along.reduce(node, Reduction::Add, x.clone() * x.clone())? / along.count();
    let normal = x * along.factor(node, squares, node.float("epsilon", 1e-5))?;
    let element = scale.kind.storage().arithmetic();
    let normal = if element == along.element { normal } else { normal.cast(element) };
    node.output(0, scale.kind, &input.shape, normal * scale.cell(rank))
}

pub fn lp_norm(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, power) = (node.input(0)?.require_float()?, Power::of(node)?);
    let (along, x) = (
        Along::new(&input, [axis(node.integer("axis", -1), input.rank())?]),
        input.cell(input.rank()),
    );
    let sum = along.reduce(node, Reduction::Add, power.raise(x.clone()))?;
    let norm = node.map(&along.kept(), power.root(sum))?.cell(input.rank());
    node.output(
        0,
        input.kind,
        &input.shape,
        norm.clone().select(Comparison::Equal, 0.0, 0.0, x / norm),
    )
}

pub fn mean_variance_norm(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?.require_float()?;
    let along = Along::new(
        &input,
        distinct_axes(&node.integers("axes").unwrap_or(vec![0, 2, 3]), input.rank())?,
    );
    let [_, centred, squares] = along.moments(node, input.cell(input.rank()))?;
    let deviation =
        node.map(&along.kept(), squares.apply(Unary::Sqrt) + node.float("epsilon", 1e-9))?;
    node.output(0, input.kind, &input.shape, centred / deviation.cell(input.rank()))
}

/// Before opset 21, it has a scale and a bias for each group, and not for each channel.
pub fn group_norm(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, epsilon) = (with_channels(node)?, node.float("epsilon", 1e-5));
    let groups = within_limit("num_groups", vec![node.integer("num_groups", 0)], 1)?[0];
    let (channels, members) = (&input.shape[1], input.shape[1].floor_div(groups));
    ensure!(
        node.same(channels, &members * groups),
        "{channels} channels do not make {groups} groups"
    );
    let shape =
        [input.shape[0].clone(), groups.into(), members.clone(), input.shape[2..].iter().product()];
    let (stated, own) =
        if node.opset < 21 { (groups.into(), 1.into()) } else { (channels.clone(), members) };
    let mut inputs = vec![node.reshaped(node.named(0)?, &shape)?];
    for at in [1, 2] {
        let given = node.named_like(at, input.kind)?;
        ensure!(
            node.same_shape(&node.shape(given), std::slice::from_ref(&stated)),
            "its input {at} must have the shape [{stated}]"
        );
        inputs.push(node.reshaped(given, &[groups.into(), Dim::clone(&own), 1.into()])?);
    }
    let result = node.compute(&inputs, (input.kind, &shape), |node, given| {
        let along = Along::new(&given[0], 2..4);
        let [_, centred, squares] = along.moments(node, given[0].cell(4))?;
        Ok(centred * along.factor(node, squares, epsilon)? * given[1].cell(4) + given[2].cell(4))
    })?;
    node.reshaped(result, &input.shape).map(|result| node.give(0, result))
}

/// A vector is a batch of cells of one channel.
fn channels(input: &Operand) -> Dim {
    input.shape.get(1).cloned().unwrap_or(1.into())
}

/// Input number `at`, which has a number for each channel, as a formula over those alone.
fn per_channel(node: &mut Context<'_, '_>, at: usize, input: &Operand) -> Result<Expr> {
    let (operand, element) = (node.input(at)?.require_float()?, input.kind.storage().arithmetic());
    let channels = channels(input);
    ensure!(
        node.same_shape(&operand.shape, std::slice::from_ref(&channels)),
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
        (input.id.at(at_channel(own.clone())), vec![Affine::from(&shape[1] - 1) - &own, own]);
    shape[1] = &shape[1] + (size - 1);
    let squares = node.map(&shape, (x.clone() * x).where_inside(inside, 0.0))?;
    let sum = node.reduce(
        &input.shape,
        Reduction::Add,
        &[size.into()],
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

//! The reference for reductions and normalizations.

use anyhow::Result;
use ndarray::{ArrayD, Axis, Slice};

use super::tensor::{ADD, MAX, MIN, MUL, Operation, Tensor, zip};
use super::{Call, Outcome, from_end};
use crate::onnx::tensors;

type Floats = ArrayD<f64>;

/// The axes stay, with size 1.
fn fold<T: Copy>(cells: ArrayD<T>, axes: &[usize], start: T, combine: fn(T, T) -> T) -> ArrayD<T> {
    axes.iter().fold(cells, |cells, at| {
        cells.fold_axis(Axis(*at), start, |all, cell| combine(*all, *cell)).insert_axis(Axis(*at))
    })
}

fn sum(cells: Floats, axes: &[usize]) -> Floats {
    fold(cells, axes, 0.0, ADD.0)
}

fn count(shape: &[usize], axes: &[usize]) -> usize {
    axes.iter().map(|at| shape[*at]).product()
}

fn mean(cells: Floats, axes: &[usize]) -> Floats {
    let count = count(cells.shape(), axes);
    sum(cells, axes) / count as f64
}

fn greatest(cells: Floats, axes: &[usize]) -> Floats {
    fold(cells, axes, f64::NEG_INFINITY, MAX.0)
}

/// The Lp norm, by the attribute `p`.
fn norm(call: &Call<'_>, cells: Floats, axes: &[usize]) -> Floats {
    let p = call.integer("p").unwrap_or(2) as f64;
    sum(cells.abs().powf(p), axes).powf(p.recip())
}

pub fn run(call: &Call<'_>) -> Outcome {
    let Some(x) = call.optional(0) else { return Ok(None) };
    let from = |first: usize| Vec::from_iter(first..x.rank());
    let channels = |at: usize| -> Result<Floats> {
        let given = call.input(at)?;
        let shape = [vec![given.bits.len()], vec![1; x.rank().saturating_sub(2)]].concat();
        Ok(given.reshaped(&shape)?.floats())
    };
    let epsilon = call.float("epsilon", 1e-5);
    // The mean, and the reciprocal of the deviation.
    let moments = |axes: &[usize]| {
        let centre = mean(x.floats(), axes);
        let variance = mean((x.floats() - &centre).pow2(), axes);
        (centre, (variance + epsilon).sqrt().recip())
    };
    let result = match call.node.operator.as_str() {
        "GlobalAveragePool" => mean(x.floats(), &from(2)),
        "GlobalMaxPool" => greatest(x.floats(), &from(2)),
        "GlobalLpPool" => norm(call, x.floats(), &from(2)),
        name @ ("Softmax" | "LogSoftmax") => {
            let axes = if call.opset < 13 { from(call.axis(1)?) } else { vec![call.axis(-1)?] };
            let shifted = x.floats() - greatest(x.floats(), &axes);
            let logarithms = &shifted - sum(shifted.exp(), &axes).ln();
            if name == "Softmax" { logarithms.exp() } else { logarithms }
        }
        "BatchNormalization" => {
            (x.floats() - channels(3)?) / (channels(4)? + epsilon).sqrt() * channels(1)?
                + channels(2)?
        }
        "InstanceNormalization" => {
            let (centre, factor) = moments(&from(2));
            (x.floats() - centre) * factor * channels(1)? + channels(2)?
        }
        "LayerNormalization" => {
            let (centre, factor) = moments(&from(call.axis(-1)?));
            let scaled = (x.floats() - &centre) * &factor * call.input(1)?.floats();
            let y = call.optional(2).into_iter().fold(scaled, |y, bias| y + bias.floats());
            let stashed = tensors::kind(call.integer("stash_type").unwrap_or(1))?;
            let results = [(x.kind, y), (stashed, centre), (stashed, factor)];
            return Ok(Some(results.map(|(kind, cells)| Tensor::of_floats(kind, cells)).into()));
        }
        "GroupNormalization" => normalize_groups(call, x, epsilon)?,
        "RMSNormalization" => {
            let squares = mean(x.floats().pow2(), &from(call.axis(-1)?));
            let scale = call.input(1)?;
            let y = x.floats() / (squares + epsilon).sqrt() * scale.floats();
            return Ok(Some(vec![Tensor::of_floats(scale.kind, y)]));
        }
        "LpNormalization" => {
            let norms = norm(call, x.floats(), &[call.axis(-1)?]);
            zip(&x.floats(), &norms, |cell, norm| if norm == 0.0 { 0.0 } else { cell / norm })?
        }
        "MeanVarianceNormalization" => {
            let given = call.attribute("axes").map_or(&[0, 2, 3][..], |axes| &axes.integers);
            let axes = Vec::from_iter(given.iter().map(|at| from_end(*at, x.rank())));
            let axes = if axes.is_empty() { from(0) } else { axes };
            let centred = x.floats() - mean(x.floats(), &axes);
            &centred / (mean(centred.pow2(), &axes).sqrt() + call.float("epsilon", 1e-9))
        }
        "LRN" => local_response(call, x.floats()),
        name => {
            let reduced = name.strip_prefix("Reduce").map(|name| reduce(call, name, x));
            return Ok(reduced.transpose()?.map(|result| vec![result]));
        }
    };
    Ok(Some(vec![Tensor::of_floats(x.kind, result)]))
}

fn normalize_groups(call: &Call<'_>, x: &Tensor, epsilon: f64) -> Result<Floats> {
    let groups = call.integer("num_groups").unwrap_or(1) as usize;
    let (depth, places) = (x.shape()[1] / groups, x.shape()[2..].iter().product());
    let cells = x.reshaped(&[x.shape()[0], groups, depth, places])?.floats();
    let centred = &cells - mean(cells.clone(), &[2, 3]);
    let normal = &centred / (mean(centred.pow2(), &[2, 3]) + epsilon).sqrt();
    // Before opset 21, the channels of a group share their scale and bias.
    let shape = [groups, if call.opset < 21 { 1 } else { depth }, 1];
    let (scale, bias) = (call.input(1)?.reshaped(&shape)?, call.input(2)?.reshaped(&shape)?);
    Ok((normal * scale.floats() + bias.floats()).to_shape(x.shape())?.into_owned())
}

fn local_response(call: &Call<'_>, x: Floats) -> Floats {
    let size = call.integer("size").unwrap_or(1) as usize;
    let mut squares = x.clone();
    for (channel, mut slice) in squares.axis_iter_mut(Axis(1)).enumerate() {
        let near = channel.saturating_sub((size - 1) / 2)..x.shape()[1].min(channel + size / 2 + 1);
        slice.assign(&x.slice_axis(Axis(1), Slice::from(near)).pow2().sum_axis(Axis(1)));
    }
    let base = squares * call.float("alpha", 1e-4) / size as f64 + call.float("bias", 1.0);
    x / base.powf(call.float("beta", 0.75))
}

fn reduce(call: &Call<'_>, name: &str, x: &Tensor) -> Result<Tensor> {
    let mut axes = Vec::from_iter(call.list("axes", 1).iter().map(|at| from_end(*at, x.rank())));
    if axes.is_empty() && !call.is_set("noop_with_empty_axes") {
        axes.extend(0..x.rank());
    }
    let real = |cells: Floats| Tensor::of_floats(x.kind, cells);
    let whole = |cells: ArrayD<i128>| Tensor::of_integers(x.kind, cells);
    let total = |cells: ArrayD<i128>| fold(cells, &axes, 0, ADD.1);
    let plain = |operation: Operation, float: f64, integer: i128| match x.is_float() {
        true => real(fold(x.floats(), &axes, float, operation.0)),
        false => whole(fold(x.integers(), &axes, integer, operation.1)),
    };
    let (least, most) = x.limits();
    let result = match name {
        "Sum" => plain(ADD, 0.0, 0),
        "Prod" => plain(MUL, 1.0, 1),
        "Max" => plain(MAX, f64::NEG_INFINITY, least),
        "Min" => plain(MIN, f64::INFINITY, most),
        "Mean" if x.is_float() => real(mean(x.floats(), &axes)),
        "Mean" => whole(total(x.integers()) / count(x.shape(), &axes).max(1) as i128),
        "L1" if x.is_float() => real(sum(x.floats().abs(), &axes)),
        "L1" => whole(total(x.integers().mapv(i128::abs))),
        "SumSquare" if x.is_float() => real(sum(x.floats().pow2(), &axes)),
        "SumSquare" => whole(total(x.integers().mapv(|cell| cell.wrapping_mul(cell)))),
        "L2" => real(sum(x.floats().pow2(), &axes).sqrt()),
        "LogSum" => real(sum(x.floats(), &axes).ln()),
        _ => {
            let shift =
                greatest(x.floats(), &axes).mapv(|most| if most.is_finite() { most } else { 0.0 });
            real(sum((x.floats() - &shift).exp(), &axes).ln() + shift)
        }
    };
    let is_kept = |at: &usize| call.integer("keepdims") != Some(0) || !axes.contains(at);
    result.reshaped(&Vec::from_iter((0..x.rank()).filter(is_kept).map(|at| result.shape()[at])))
}

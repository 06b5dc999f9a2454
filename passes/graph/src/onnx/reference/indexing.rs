//! The reference for the operators that pick or place cells by their indices.

use anyhow::{Result, ensure};
use ndarray::{ArrayD, Axis, Dimension, IxDyn, Slice};

use super::tensor::{ADD, MAX, MIN, MUL, Operation, Tensor};
use super::{Call, Outcome, from_end};
use crate::onnx::tensors;

pub fn run(call: &Call<'_>) -> Outcome {
    let Some(x) = call.optional(0) else { return Ok(None) };
    let result = match call.node.operator.as_str() {
        "GatherElements" => gather(x, element_offsets(call, x)?),
        "GatherND" => gather(x, slice_offsets(call, x)?),
        "Scatter" | "ScatterElements" => scatter(call, x, element_offsets(call, x)?)?,
        "ScatterND" => scatter(call, x, slice_offsets(call, x)?)?,
        "Trilu" => {
            let k = call.optional(1).map_or(Ok(0), Tensor::single)?;
            let is_upper = call.integer("upper") != Some(0);
            x.with(ArrayD::from_shape_fn(x.shape(), |index| {
                let is_kept = if is_upper { diagonal(&index) >= k } else { diagonal(&index) <= k };
                if is_kept { x.bits[index] } else { 0 }
            }))
        }
        "EyeLike" => {
            let k = call.integer("k").unwrap_or(0);
            let cells = ArrayD::from_shape_fn(x.shape(), |index| (diagonal(&index) == k).into());
            Tensor::of_floats(call.integer("dtype").map_or(Ok(x.kind), tensors::kind)?, cells)
        }
        "OneHot" => one_hot(call, x)?,
        "ReverseSequence" => reverse_sequences(call, x)?,
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

/// How far a cell is above the main diagonal of the last two axes.
fn diagonal(index: &IxDyn) -> i64 {
    index[index.ndim() - 1] as i64 - index[index.ndim() - 2] as i64
}

/// Where a cell is in row-major order. Negative places count from the end.
fn offset(index: impl IntoIterator<Item = i64>, shape: &[usize]) -> Result<usize> {
    index.into_iter().zip(shape).try_fold(0, |offset, (place, size)| {
        ensure!(from_end(place, *size) < *size, "an index is out of range");
        Ok(offset * size + from_end(place, *size))
    })
}

/// The cells of `x` that the indices name, where each replaces its own place along one axis.
fn element_offsets(call: &Call<'_>, x: &Tensor) -> Result<ArrayD<usize>> {
    let (indices, axis) = (call.input(1)?, call.axis(0)?);
    let offsets = indices.bits.indexed_iter().map(|(index, given)| {
        let place = |at: usize| if at == axis { *given as i64 } else { index[at] as i64 };
        offset((0..x.rank()).map(place), x.shape())
    });
    Ok(ArrayD::from_shape_vec(indices.shape(), offsets.collect::<Result<_>>()?)?)
}

/// The same, where each row of the indices names a slice.
fn slice_offsets(call: &Call<'_>, x: &Tensor) -> Result<ArrayD<usize>> {
    let (indices, batch) = (call.input(1)?, call.integer("batch_dims").unwrap_or(0) as usize);
    let (rows, width) = indices.shape().split_at(indices.rank() - 1);
    let (named, slice) = x.shape().split_at(batch + width[0]);
    let (given, length) = (indices.list(), slice.iter().product::<usize>());
    let mut offsets = Vec::new();
    for (at, row) in ndarray::indices(rows).into_iter().enumerate() {
        let own = row.slice()[..batch].iter().map(|place| *place as i64);
        let first = offset(own.chain(given[at * width[0]..][..width[0]].iter().copied()), named)?;
        offsets.extend(first * length..(first + 1) * length);
    }
    Ok(ArrayD::from_shape_vec([rows, slice].concat(), offsets)?)
}

fn gather(x: &Tensor, offsets: ArrayD<usize>) -> Tensor {
    let cells = x.bits.flatten();
    x.with(offsets.mapv(|offset| cells[offset]))
}

/// The updates take effect in row-major order.
fn updated<T: Copy>(
    cells: ArrayD<T>,
    offsets: &ArrayD<usize>,
    updates: ArrayD<T>,
    combine: fn(T, T) -> T,
) -> Result<ArrayD<T>> {
    let mut flat = cells.flatten().to_vec();
    for (offset, update) in offsets.iter().zip(updates) {
        flat[*offset] = combine(flat[*offset], update);
    }
    Ok(ArrayD::from_shape_vec(cells.shape(), flat)?)
}

fn scatter(call: &Call<'_>, x: &Tensor, offsets: ArrayD<usize>) -> Result<Tensor> {
    let (updates, reduction) = (call.input(2)?, call.text("reduction"));
    let operation = match reduction {
        b"add" | b"mean" => ADD,
        b"mul" => MUL,
        b"max" => MAX,
        b"min" => MIN,
        _ => Operation(|_, update| update, |_, update| update),
    };
    // A mean counts the cell that was there as well.
    let shares = ArrayD::from_elem(offsets.shape(), i128::from(reduction == b"mean"));
    let counts = updated(ArrayD::ones(x.shape()), &offsets, shares, ADD.1)?;
    if x.is_float() {
        let totals = updated(x.floats(), &offsets, updates.floats(), operation.0)?;
        return Ok(Tensor::of_floats(x.kind, totals / counts.mapv(|count| count as f64)));
    }
    let mut totals = updated(x.integers(), &offsets, updates.integers(), operation.1)?;
    totals.zip_mut_with(&counts, |total, count| *total = total.div_euclid(*count));
    Ok(Tensor::of_integers(x.kind, totals))
}

fn one_hot(call: &Call<'_>, indices: &Tensor) -> Result<Tensor> {
    let whole = |x: &Tensor| match x.is_float() {
        true => x.floats().mapv(|cell| cell as i128),
        false => x.integers(),
    };
    let (depth, values) = (whole(call.input(1)?).sum(), call.input(2)?);
    ensure!(depth >= 0, "the depth is negative");
    let axis = Axis(from_end(call.integer("axis").unwrap_or(-1), indices.rank() + 1));
    // Before opset 11, a negative index is out of range, and so names no class.
    let classes =
        whole(indices).mapv(|at| if at < 0 && call.opset >= 11 { at + depth } else { at });
    let mut shape = indices.shape().to_vec();
    shape.insert(axis.0, depth as usize);
    let (pair, mut cells) = (values.bits.flatten(), ArrayD::zeros(shape));
    for (at, mut slice) in cells.axis_iter_mut(axis).enumerate() {
        slice.assign(&classes.mapv(|class| pair[usize::from(class == at as i128)]));
    }
    Ok(values.with(cells))
}

fn reverse_sequences(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let axis = |name, default| Axis(call.integer(name).unwrap_or(default) as usize);
    let (batch, time) = (axis("batch_axis", 1), axis("time_axis", 0));
    let mut cells = x.bits.to_owned();
    for (mut sequence, length) in cells.axis_iter_mut(batch).zip(call.input(1)?.list()) {
        ensure!((0..=x.shape()[time.0] as i64).contains(&length), "a length is out of range");
        // The batch's axis was one of the first two, so time is now the first.
        let mut part = sequence.slice_axis_mut(Axis(0), Slice::from(..length as usize));
        let before = part.to_owned();
        part.invert_axis(Axis(0));
        part.assign(&before);
    }
    Ok(x.with(cells))
}

//! The reference for the operators that rank or accumulate the cells along one axis.

use anyhow::{Result, ensure};
use ndarray::{ArrayD, Axis, Zip};

use super::tensor::{ADD, INDEX, MUL, Operation, Tensor};
use super::{Call, Outcome, from_end};

pub fn run(call: &Call<'_>) -> Outcome {
    let Some(x) = call.optional(0) else { return Ok(None) };
    let result = match call.node.operator.as_str() {
        "CumSum" => accumulate(call, x, ADD, 0)?,
        "CumProd" => accumulate(call, x, MUL, 1)?,
        "ArgMax" => extreme(call, keys(x, NAN))?,
        "ArgMin" => extreme(call, -keys(x, -NAN))?,
        "Hardmax" if call.opset < 13 => {
            let (rows, columns) = x.shape().split_at(call.axis(1)?);
            let matrix = x.reshaped(&[rows.iter().product(), columns.iter().product()])?;
            hardmax(&matrix, Axis(1)).reshaped(x.shape())?
        }
        "Hardmax" => hardmax(x, Axis(call.axis(-1)?)),
        "TopK" => return top(call, x).map(Some),
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

fn accumulate(call: &Call<'_>, x: &Tensor, operation: Operation, start: i128) -> Result<Tensor> {
    let axis = Axis(from_end(call.input(1)?.single()?, x.rank()));
    ensure!(axis.0 < x.rank(), "the axis is out of range");
    Ok(if x.is_float() {
        Tensor::of_floats(x.kind, running(call, x.floats(), axis, start as f64, operation.0))
    } else {
        Tensor::of_integers(x.kind, running(call, x.integers(), axis, start, operation.1))
    })
}

fn running<T: Copy>(
    call: &Call<'_>,
    mut cells: ArrayD<T>,
    axis: Axis,
    start: T,
    combine: fn(T, T) -> T,
) -> ArrayD<T> {
    let (is_reversed, is_exclusive) = (call.is_set("reverse"), call.is_set("exclusive"));
    for mut lane in cells.lanes_mut(axis) {
        if is_reversed {
            lane.invert_axis(Axis(0));
        }
        let mut before = start;
        for cell in lane {
            let after = combine(before, *cell);
            *cell = if is_exclusive { before } else { after };
            before = after;
        }
    }
    cells
}

/// A key above that of every number.
const NAN: i128 = i128::MAX;

/// Integers in the same order as the cells. The bits of a float's magnitude grow with it.
fn keys(x: &Tensor, of_nan: i128) -> ArrayD<i128> {
    let key = |cell: f64| i128::from(cell.abs().to_bits()) * cell.signum() as i128;
    match x.is_float() {
        true => x.floats().mapv(|cell| if cell.is_nan() { of_nan } else { key(cell) }),
        false => x.integers(),
    }
}

/// The places of the `count` greatest keys of each lane, from the greatest. Ties keep their order.
fn ranking(keys: &ArrayD<i128>, axis: Axis, count: usize) -> ArrayD<usize> {
    let mut shape = keys.shape().to_vec();
    shape[axis.0] = count;
    let mut places = ArrayD::zeros(shape);
    Zip::from(places.lanes_mut(axis)).and(keys.lanes(axis)).for_each(|mut places, keys| {
        let mut order = Vec::from_iter(0..keys.len());
        order.sort_by_key(|place| -keys[*place]);
        places.iter_mut().zip(order).for_each(|(cell, place)| *cell = place);
    });
    places
}

fn extreme(call: &Call<'_>, mut keys: ArrayD<i128>) -> Result<Tensor> {
    let axis = Axis(call.axis(0)?);
    let size = keys.len_of(axis);
    ensure!(size > 0 || keys.lanes(axis).into_iter().len() == 0, "the axis has no cells");
    let places = if call.is_set("select_last_index") {
        keys.invert_axis(axis);
        ranking(&keys, axis, 1).mapv(|place| size - 1 - place)
    } else {
        ranking(&keys, axis, 1)
    };
    let places =
        if call.integer("keepdims") == Some(0) { places.remove_axis(axis) } else { places };
    Ok(Tensor::of_integers(INDEX, places.mapv(|place| place as i128)))
}

fn hardmax(x: &Tensor, axis: Axis) -> Tensor {
    let best = ranking(&keys(x, NAN), axis, 1);
    let cells = ArrayD::from_shape_fn(x.shape(), |mut index| {
        let place = std::mem::take(&mut index[axis.0]);
        (best[index] == place).into()
    });
    Tensor::of_floats(x.kind, cells)
}

fn top(call: &Call<'_>, x: &Tensor) -> Result<Vec<Tensor>> {
    let axis = call.axis(-1)?;
    let k = call.integer("k").map_or_else(|| call.input(1)?.single(), Ok)?;
    ensure!((0..=x.shape()[axis] as i64).contains(&k), "k is out of range");
    let sign = if call.integer("largest") == Some(0) { -1 } else { 1 };
    let places = ranking(&(keys(x, NAN) * sign), Axis(axis), k as usize);
    let values = ArrayD::from_shape_fn(places.shape(), |mut index| {
        index[axis] = places[&index];
        x.bits[index]
    });
    Ok(vec![x.with(values), Tensor::of_integers(INDEX, places.mapv(|place| place as i128))])
}

//! The reference for the operators that reshape, move or make cells.

use anyhow::{Result, ensure};
use hopt_passes::ir::Scalar;
use ndarray::{ArrayD, Axis, arr0, arr1};

use super::tensor::{ADD, INDEX, MUL, Tensor, common_shape, number, stretched};
use super::{Call, Outcome, from_end};
use crate::Kind;
use crate::onnx::tensors;

const FLOAT: Kind = Kind::Plain(Scalar::F32);

pub fn run(call: &Call<'_>) -> Outcome {
    let Some(x) = call.optional(0) else { return Ok(constant(call)?.map(|value| vec![value])) };
    let result = match call.node.operator.as_str() {
        "Identity" => x.clone(),
        "Dropout" => {
            let kind = if call.opset < 10 { x.kind } else { Kind::Bool };
            return Ok(Some(vec![x.clone(), Tensor::of_floats(kind, ArrayD::ones(x.shape()))]));
        }
        "Reshape" => reshape(call, x)?,
        "Flatten" => {
            let (rows, columns) = x.shape().split_at(call.axis(1)?);
            x.reshaped(&[rows.iter().product(), columns.iter().product()])?
        }
        "Squeeze" => {
            let axes = axes(&call.list("axes", 1), x.rank());
            let is_kept =
                |at: &usize| if axes.is_empty() { x.shape()[*at] != 1 } else { !axes.contains(at) };
            x.reshaped(&Vec::from_iter((0..x.rank()).filter(is_kept).map(|at| x.shape()[at])))?
        }
        "Unsqueeze" => {
            let given = call.list("axes", 1);
            let mut axes = axes(&given, x.rank() + given.len());
            axes.sort_unstable();
            x.with(axes.into_iter().fold(x.bits.clone(), |bits, at| bits.insert_axis(Axis(at))))
        }
        "Size" => Tensor::of_integers(INDEX, arr0(x.bits.len() as i128).into_dyn()),
        "Shape" => {
            let rank = x.rank() as i64;
            let place = |name, default| {
                from_end(call.integer(name).unwrap_or(default).clamp(-rank, rank), x.rank())
            };
            let sizes = x.shape().get(place("start", 0)..place("end", rank)).unwrap_or_default();
            Tensor::of_integers(INDEX, arr1(sizes).mapv(|size| size as i128).into_dyn())
        }
        "Transpose" => match axes(&call.integers("perm"), x.rank()) {
            order if order.is_empty() => x.with(x.bits.clone().reversed_axes()),
            order => x.with(x.bits.clone().permuted_axes(order)),
        },
        "DepthToSpace" => depth_to_space(call, x)?,
        "SpaceToDepth" => space_to_depth(call, x)?,
        "Concat" => {
            let parts = Vec::from_iter(call.inputs.iter().flatten().map(|part| part.bits.view()));
            x.with(ndarray::concatenate(Axis(call.axis(0)?), &parts)?)
        }
        "Split" => return split(call, x).map(Some),
        "Slice" => slice(call, x),
        "Gather" => gather(x, call.input(1)?, call.axis(0)?)?,
        "Expand" => {
            let shape = common_shape(x.shape(), &sizes(call.input(1)?));
            x.with(stretched(&x.bits.to_owned(), &shape)?.to_owned())
        }
        "Tile" => sizes(call.input(1)?).into_iter().enumerate().fold(
            x.clone(),
            |tiled, (axis, repeats)| {
                take(&tiled, axis, (0..repeats).flat_map(|_| 0..x.shape()[axis]))
            },
        ),
        "Pad" => pad(call, x)?,
        "Range" => range(x, call.input(1)?, call.input(2)?)?,
        "ConstantOfShape" => {
            let value = constant(call)?.unwrap_or(number(FLOAT, 0.0)).reshaped(&[])?;
            value.with(stretched(&value.bits.to_owned(), &sizes(x))?.to_owned())
        }
        _ => return Ok(None),
    };
    Ok(Some(vec![result]))
}

fn axes(given: &[i64], rank: usize) -> Vec<usize> {
    given.iter().map(|axis| from_end(*axis, rank)).collect()
}

fn sizes(list: &Tensor) -> Vec<usize> {
    list.list().into_iter().map(|size| size as usize).collect()
}

/// The slices at these places along an axis.
fn take(x: &Tensor, axis: usize, places: impl IntoIterator<Item = usize>) -> Tensor {
    x.with(x.bits.select(Axis(axis), &Vec::from_iter(places)))
}

fn constant(call: &Call<'_>) -> Result<Option<Tensor>> {
    let Some(value) = call.node.attributes.iter().find(|each| each.name.starts_with("value"))
    else {
        return Ok(None);
    };
    Ok(Some(match value.name.as_str() {
        "value_float" => number(FLOAT, value.float.into()),
        "value_floats" => Tensor::of_floats(FLOAT, arr1(&value.floats).mapv(f64::from).into_dyn()),
        "value_int" => Tensor::of_integers(INDEX, arr0(value.integer.into()).into_dyn()),
        "value_ints" => {
            Tensor::of_integers(INDEX, arr1(&value.integers).mapv(i128::from).into_dyn())
        }
        _ => match &value.tensor {
            Some(stored) => Tensor::of_array(&tensors::read(stored, call.scope.path)?)?,
            None => return Ok(None),
        },
    }))
}

fn reshape(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let given = call.input(1)?.list();
    let size = |(at, size): (usize, &i64)| match size {
        0 if !call.is_set("allowzero") => Some(x.shape()[at]),
        -1 => None,
        size => Some(*size as usize),
    };
    let shape: Vec<Option<usize>> = given.iter().enumerate().map(size).collect();
    let open = x.bits.len() / shape.iter().flatten().product::<usize>().max(1);
    x.reshaped(&Vec::from_iter(shape.into_iter().map(|size| size.unwrap_or(open))))
}

fn depth_to_space(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let block = call.integer("blocksize").unwrap_or(1) as usize;
    let [batch, channels, height, width] = x.shape().try_into()?;
    let depth = channels / (block * block);
    let (split, order) = match call.text("mode") {
        b"CRD" => ([batch, depth, block, block, height, width], [0, 1, 4, 2, 5, 3]),
        _ => ([batch, block, block, depth, height, width], [0, 3, 4, 1, 5, 2]),
    };
    let moved = x.with(x.reshaped(&split)?.bits.permuted_axes(&order[..]));
    moved.reshaped(&[batch, depth, height * block, width * block])
}

fn space_to_depth(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let block = call.integer("blocksize").unwrap_or(1) as usize;
    let [batch, depth, height, width] = x.shape().try_into()?;
    let split = [batch, depth, height / block, block, width / block, block];
    let order = if call.text("mode") == b"CRD" { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let moved = x.with(x.reshaped(&split)?.bits.permuted_axes(&order[..]));
    moved.reshaped(&[batch, depth * block * block, height / block, width / block])
}

fn split(call: &Call<'_>, x: &Tensor) -> Result<Vec<Tensor>> {
    let (axis, given) = (call.axis(0)?, call.list("split", 1));
    let count = call.node.outputs.len();
    let mut places = 0..x.shape()[axis];
    let even = places.len().div_ceil(count);
    let part = |at: usize| {
        take(x, axis, places.by_ref().take(given.get(at).map_or(even, |size| *size as usize)))
    };
    Ok((0..count).map(part).collect())
}

fn slice(call: &Call<'_>, x: &Tensor) -> Tensor {
    let (starts, ends) = (call.list("starts", 1), call.list("ends", 2));
    let (axes, steps) = (axes(&call.list("axes", 3), x.rank()), call.list("steps", 4));
    (0..starts.len()).fold(x.clone(), |sliced, at| {
        let (axis, step) = (*axes.get(at).unwrap_or(&at), *steps.get(at).unwrap_or(&1));
        let size = x.shape()[axis] as i64;
        let [start, end] =
            [starts[at], ends[at]].map(|place| if place < 0 { place + size } else { place });
        let places: Vec<i64> = if step > 0 {
            (start.max(0)..end.min(size)).collect()
        } else {
            (end.clamp(-1, size) + 1..=start.max(0).min(size - 1)).rev().collect()
        };
        take(
            &sliced,
            axis,
            places.into_iter().step_by(step.unsigned_abs() as usize).map(|place| place as usize),
        )
    })
}

pub fn gather(x: &Tensor, indices: &Tensor, axis: usize) -> Result<Tensor> {
    let size = x.shape()[axis];
    let places = axes(&indices.list(), size);
    ensure!(places.iter().all(|place| *place < size), "an index is out of range");
    take(x, axis, places)
        .reshaped(&[&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat())
}

fn pad(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let pads = call.list("pads", 1);
    let axes =
        call.optional(3).map_or(Vec::from_iter(0..x.rank()), |given| axes(&given.list(), x.rank()));
    let filling = call.optional(2).and_then(|value| value.bits.first().copied());
    let filling = filling.unwrap_or(number(x.kind, call.float("value", 0.0)).bits[[]]);
    let mut padded = x.clone();
    for (at, &axis) in axes.iter().enumerate() {
        let (before, after) = (pads[at], pads[axes.len() + at]);
        let size = x.shape()[axis] as i64;
        // Negative pads crop first. One more slice, at `size`, holds the filling.
        let first = (-before).max(0);
        let kept = size - first + after.min(0);
        let mut shape = padded.shape().to_vec();
        shape[axis] = 1;
        let border = ArrayD::from_elem(shape, filling);
        let extended =
            x.with(ndarray::concatenate(Axis(axis), &[padded.bits.view(), border.view()])?);
        let source = |place: i64| match call.text("mode") {
            _ if (0..kept).contains(&place) => first + place,
            b"edge" => first + place.clamp(0, kept - 1),
            b"wrap" => first + place.rem_euclid(kept),
            b"reflect" => {
                first + kept - 1 - (place.rem_euclid((2 * kept - 2).max(1)) - (kept - 1)).abs()
            }
            _ => size,
        };
        let places = (0..size + before + after).map(|place| source(place - before.max(0)) as usize);
        padded = take(&extended, axis, places);
    }
    Ok(padded)
}

fn range(start: &Tensor, limit: &Tensor, delta: &Tensor) -> Result<Tensor> {
    let (start, delta) = (start.reshaped(&[])?, delta.reshaped(&[])?);
    let distance = match start.is_float() {
        true => limit.floats().sum() - start.floats().sum(),
        false => (limit.integers().sum() - start.integers().sum()) as f64,
    };
    let count = (distance / delta.floats().sum()).ceil() as i128;
    let steps = Tensor::of_integers(start.kind, ndarray::Array::from_iter(0..count).into_dyn());
    ADD.apply(&start, &MUL.apply(&steps, &delta)?)
}

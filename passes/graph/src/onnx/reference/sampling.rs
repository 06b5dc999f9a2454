//! The reference for GridSample.

use anyhow::{Result, ensure};
use hopt_passes::ir::Scalar;
use ndarray::{Array3, s};

use super::functions::cubic;
use super::tensor::Tensor;
use super::{Call, Outcome};

pub fn run(call: &Call<'_>) -> Outcome {
    Ok(if call.node.operator == "GridSample" { Some(vec![sample(call)?]) } else { None })
}

fn sample(call: &Call<'_>) -> Result<Tensor> {
    let (x, grid) = (call.input(0)?, call.input(1)?);
    let (batch, channels, sizes) = (x.shape()[0], x.shape()[1], &x.shape()[2..]);
    let sampled = &grid.shape()[1..grid.rank() - 1];
    let count = sampled.iter().product();
    let (cells, points) = (x.floats(), grid.floats());
    let cells = cells.to_shape((batch, channels, sizes.iter().product()))?;
    let points = points.to_shape((batch, count, sizes.len()))?;
    let mut result = Array3::zeros((batch, channels, count));
    for (image, point) in ndarray::indices((batch, count)) {
        // The offsets in one channel that the point reads, with their weights.
        let mut all = vec![(0, 1.0)];
        for (axis, &size) in sizes.iter().enumerate() {
            // A point lists its coordinates from the last axis to the first.
            let given = points[[image, point, sizes.len() - 1 - axis]];
            let own = taps(call, coordinate(call, grid, given, size as f64), size)?;
            let extended = |&(offset, weight): &(usize, f64)| {
                own.iter().map(move |(place, factor)| (offset * size + place, weight * factor))
            };
            all = all.iter().flat_map(extended).collect();
        }
        let mut sums = result.slice_mut(s![image, .., point]);
        for (offset, weight) in all {
            sums.scaled_add(weight, &cells.slice(s![image, .., offset]));
        }
    }
    Tensor::of_floats(x.kind, result.into_dyn()).reshaped(&[&x.shape()[..2], sampled].concat())
}

/// In cells. Each step is rounded to the grid's precision, so that ties fall as in onnxruntime.
fn coordinate(call: &Call<'_>, grid: &Tensor, given: f64, size: f64) -> f64 {
    let round = |x: f64| if grid.kind.storage() == Scalar::F64 { x } else { f64::from(x as f32) };
    if call.is_set("align_corners") {
        round(round(given + 1.0) / 2.0 * (size - 1.0))
    } else {
        round(round(round(given + 1.0) * size) - 1.0) / 2.0
    }
}

/// The places along one axis that a coordinate reads, with their weights.
fn taps(call: &Call<'_>, x: f64, size: usize) -> Result<Vec<(usize, f64)>> {
    let (padding, last) = (call.text("padding_mode"), size as f64 - 1.0);
    ensure!(size > 0 || matches!(padding, b"" | b"zeros"), "an axis has no cells to pad with");
    // So far out every tap is padding, and that gives an infinity its limit.
    let x = if padding == b"reflection" { x } else { x.clamp(-3.0, last + 3.0) };
    let (first, past) = (x.floor(), x - x.floor());
    let near = match call.text("mode") {
        b"nearest" => vec![(x.round_ties_even(), 1.0)],
        b"cubic" | b"bicubic" => {
            [-1.0, 0.0, 1.0, 2.0].map(|step| (first + step, cubic(step - past, -0.75))).into()
        }
        _ => vec![(first, 1.0 - past), (first + 1.0, past)],
    };
    // The mirrors stand at the centres of the outer cells, or at their outer edges.
    let margin = if call.is_set("align_corners") { 0.0 } else { 0.5 };
    let width = last + 2.0 * margin;
    let padded = |(place, weight): (f64, f64)| {
        let place = match padding {
            b"border" => place,
            b"reflection" => {
                width - (place.rem_euclid(2.0 * width) + margin - width).abs() - margin
            }
            _ => Some(place).filter(|place| (0.0..=last).contains(place))?,
        };
        Some(((place as usize).min(size - 1), weight))
    };
    Ok(near.into_iter().filter_map(padded).collect())
}

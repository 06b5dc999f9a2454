//! The reference for Resize and Upsample, which work on one axis at a time.
//!
//! Sizes and coordinates are computed in `f32`, in the order that onnxruntime computes them. That
//! decides on which side of a whole number or a tie they fall.

use anyhow::{Result, ensure};
use ndarray::{ArrayD, Axis};

use super::functions::cubic;
use super::tensor::{Tensor, number};
use super::{Call, Outcome, from_end};

/// onnxruntime takes a coordinate that is this close to halfway for a tie.
const TIE: f64 = 1e-6;

/// What becomes of one axis.
struct Stretch {
    axis: Axis,
    size: usize,
    resized: usize,
    scale: f32,
    /// Where the region to resize starts and ends, as fractions of the axis.
    region: (f32, f32),
}

pub fn run(call: &Call<'_>) -> Outcome {
    if !matches!(call.node.operator.as_str(), "Resize" | "Upsample") {
        return Ok(None);
    }
    let x = call.input(0)?;
    let mut stretches = stretches(call, x)?;
    stretches
        .retain(|each| (each.resized, each.scale, each.region) != (each.size, 1.0, (0.0, 1.0)));
    ensure!(
        stretches.iter().all(|each| each.size > 0 || each.resized == 0),
        "an axis with no cells cannot grow"
    );
    let mut result = if matches!(call.text("mode"), b"" | b"nearest") {
        x.with(stretches.iter().fold(x.bits.to_owned(), |bits, each| each.pick(call, &bits)))
    } else {
        rounded(x, stretches.iter().fold(x.floats(), |cells, each| each.blend(call, &cells)))
    };
    let filling = number(x.kind, call.float("extrapolation_value", 0.0)).bits[[]];
    for each in stretches.iter().filter(|_| is_cropping(call)) {
        for (place, mut slice) in result.bits.axis_iter_mut(each.axis).enumerate() {
            if !(0.0..=(each.size - 1) as f64).contains(&each.source(call, place)) {
                slice.fill(filling);
            }
        }
    }
    Ok(Some(vec![result]))
}

fn is_cropping(call: &Call<'_>) -> bool {
    call.text("coordinate_transformation_mode") == b"tf_crop_and_resize"
}

/// An integer is the nearest that its type has, as in ONNX's reference.
fn rounded(x: &Tensor, cells: ArrayD<f64>) -> Tensor {
    if x.is_float() {
        return Tensor::of_floats(x.kind, cells);
    }
    let (least, most) = x.limits();
    let nearest = |cell: f64| (cell.round_ties_even() as i128).clamp(least, most);
    Tensor::of_integers(x.kind, cells.mapv(nearest))
}

fn stretches(call: &Call<'_>, x: &Tensor) -> Result<Vec<Stretch>> {
    let floats = |at: usize| -> Vec<f32> {
        call.optional(at).iter().flat_map(|list| list.floats()).map(|cell| cell as f32).collect()
    };
    let mut axes = Vec::from_iter(call.integers("axes").iter().map(|at| from_end(*at, x.rank())));
    if axes.is_empty() {
        axes.extend(0..x.rank());
    }
    let before = Vec::from_iter(axes.iter().map(|axis| x.shape()[*axis] as f32));
    let mut sizes = call.optional(3).map(Tensor::list).unwrap_or_default();
    let mut scales = match call.attribute("scales") {
        Some(stated) => stated.floats.clone(),
        None => floats(if call.opset < 11 { 1 } else { 2 }),
    };
    if sizes.is_empty() {
        sizes = scales.iter().zip(&before).map(|(scale, size)| (scale * size) as i64).collect();
    } else {
        scales = sizes.iter().zip(&before).map(|(after, size)| *after as f32 / size).collect();
        let common = match call.text("keep_aspect_ratio_policy") {
            b"not_larger" => scales.iter().copied().reduce(f32::min),
            b"not_smaller" => scales.iter().copied().reduce(f32::max),
            _ => None,
        };
        if let Some(scale) = common {
            scales.fill(scale);
            sizes = before.iter().map(|size| (scale * size).round() as i64).collect();
        }
    }
    ensure!(sizes.len() == axes.len(), "it needs one scale or size for each axis");
    ensure!(sizes.iter().all(|size| *size >= 0), "a size is negative");
    let roi = if is_cropping(call) { floats(1) } else { Vec::new() };
    let stretch = |(at, axis): (usize, &usize)| Stretch {
        axis: Axis(*axis),
        size: x.shape()[*axis],
        resized: sizes[at] as usize,
        scale: scales[at],
        region: roi.get(axes.len() + at).map_or((0.0, 1.0), |end| (roi[at], *end)),
    };
    Ok(axes.iter().enumerate().map(stretch).collect())
}

impl Stretch {
    /// The input's coordinate for a place of the result.
    fn source(&self, call: &Call<'_>, place: usize) -> f64 {
        let (x, size, resized) = (place as f32, self.size as f32, self.resized as f32);
        let (scale, (start, end)) = (self.scale, self.region);
        f64::from(match call.text("coordinate_transformation_mode") {
            _ if call.opset < 11 => x / scale,
            b"asymmetric" => x / scale,
            b"tf_half_pixel_for_nn" => (x + 0.5) / scale,
            b"align_corners" | b"pytorch_half_pixel" if self.resized == 1 => 0.0,
            b"align_corners" => x * (size - 1.0) / (resized - 1.0),
            b"tf_crop_and_resize" if self.resized == 1 => 0.5 * (start + end) * (size - 1.0),
            b"tf_crop_and_resize" => {
                start * (size - 1.0) + x * (end - start) * (size - 1.0) / (resized - 1.0)
            }
            b"half_pixel_symmetric" => {
                let offset = size / 2.0 * (1.0 - resized / (scale * size));
                (f64::from(offset) + (f64::from(x) + 0.5) / f64::from(scale) - 0.5) as f32
            }
            _ => (x + 0.5) / scale - 0.5,
        })
    }

    fn clamped(&self, place: f64) -> usize {
        (place as usize).min(self.size - 1)
    }

    fn pick(&self, call: &Call<'_>, bits: &ArrayD<u64>) -> ArrayD<u64> {
        let nearest = |x: f64| match call.text("nearest_mode") {
            // The standard is silent before opset 11, so this is what onnxruntime does.
            _ if call.opset < 11 && self.scale < 1.0 => x.ceil(),
            _ if call.opset < 11 => x.floor(),
            b"floor" => x.floor(),
            b"ceil" => x.ceil(),
            b"round_prefer_ceil" => (x + 0.5 + TIE).floor(),
            _ => (x - 0.5 - TIE).ceil(),
        };
        let places = (0..self.resized).map(|place| self.clamped(nearest(self.source(call, place))));
        bits.select(self.axis, &Vec::from_iter(places))
    }

    /// The places around a coordinate, with weights that need not sum to 1.
    fn taps(&self, call: &Call<'_>, x: f64) -> Vec<(usize, f64)> {
        let (is_cubic, a) = (call.text("mode") == b"cubic", call.float("cubic_coeff_a", -0.75));
        let kernel = |d: f64| if is_cubic { cubic(d, a) } else { (1.0 - d.abs()).max(0.0) };
        let squeeze = if call.is_set("antialias") { f64::from(self.scale).min(1.0) } else { 1.0 };
        let reach = (if is_cubic { 2.0 } else { 1.0 } / squeeze).ceil() as i64;
        let is_inside = |place: &f64| (0.0..self.size as f64).contains(place);
        (1 - reach..=reach)
            .map(|step| x.floor() + step as f64)
            .filter(|place| is_inside(place) || !call.is_set("exclude_outside"))
            .map(|place| (self.clamped(place), kernel((place - x) * squeeze)))
            .collect()
    }

    fn blend(&self, call: &Call<'_>, cells: &ArrayD<f64>) -> ArrayD<f64> {
        let mut shape = cells.shape().to_vec();
        shape[self.axis.0] = self.resized;
        let mut result = ArrayD::zeros(shape);
        for (place, mut slice) in result.axis_iter_mut(self.axis).enumerate() {
            let taps = self.taps(call, self.source(call, place));
            let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
            for (source, weight) in taps.into_iter().filter(|_| total != 0.0) {
                slice.scaled_add(weight / total, &cells.index_axis(self.axis, source));
            }
        }
        result
    }
}

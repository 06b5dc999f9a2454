//! The reference for convolution and pooling. Each tap of a window is a strided view of the padded
//! input, and the result combines those views.

use anyhow::Result;
use hopt_passes::ir::Scalar;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array3, ArrayD, ArrayViewD, Axis, Dimension, IxDyn, Slice, Zip, s};

use super::tensor::{MAX, Tensor};
use super::{Call, Outcome};
use crate::Kind;

/// How a window moves along one axis. The first two axes have a window of one cell.
struct Motion {
    size: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    before: usize,
    after: usize,
    places: usize,
}

struct Window(Vec<Motion>);

impl Window {
    fn new(call: &Call<'_>, shape: &[usize], taps: &[usize]) -> Window {
        let motion = |(axis, &size): (usize, &usize)| {
            let Some(at) = axis.checked_sub(2) else {
                return Motion {
                    size,
                    taps: 1,
                    stride: 1,
                    dilation: 1,
                    before: 0,
                    after: 0,
                    places: size,
                };
            };
            let listed = |name, at: usize, default| {
                call.integers(name).get(at).map_or(default, |each| *each as usize)
            };
            let (stride, dilation) = (listed("strides", at, 1), listed("dilations", at, 1));
            let span = dilation * (taps[at] - 1) + 1;
            let same = (size.div_ceil(stride) * stride + span).saturating_sub(stride + size);
            let mode = call.text("auto_pad");
            let (before, after) = match mode {
                b"SAME_UPPER" => (same / 2, same.div_ceil(2)),
                b"SAME_LOWER" => (same.div_ceil(2), same / 2),
                b"VALID" => (0, 0),
                _ => (listed("pads", at, 0), listed("pads", taps.len() + at, 0)),
            };
            let reach = before + size + after + stride - span;
            let places = if call.is_set("ceil_mode") && matches!(mode, b"" | b"NOTSET") {
                let most = reach.div_ceil(stride);
                most - usize::from((most - 1) * stride >= before + size)
            } else {
                reach / stride
            };
            Motion { size, taps: taps[at], stride, dilation, before, after, places }
        };
        Window(shape.iter().enumerate().map(motion).collect())
    }

    fn each(&self, number: impl Fn(&Motion) -> usize) -> Vec<usize> {
        self.0.iter().map(number).collect()
    }

    fn shape(&self) -> Vec<usize> {
        self.each(|motion| motion.places)
    }

    /// `beyond` fills what `ceil_mode` adds after the padding.
    fn pad<T: Copy>(&self, cells: &ArrayD<T>, filling: T, beyond: T) -> ArrayD<T> {
        let end = |motion: &Motion| motion.before + motion.size + motion.after;
        let reach = |motion: &Motion| motion.places * motion.stride + motion.taps * motion.dilation;
        let mut padded = ArrayD::from_elem(
            self.each(|motion| end(motion).max(reach(motion) - motion.dilation)),
            beyond,
        );
        padded.slice_each_axis_mut(|each| Slice::from(..end(&self.0[each.axis.0]))).fill(filling);
        let inside = |motion: &Motion| Slice::from(motion.before..motion.before + motion.size);
        padded.slice_each_axis_mut(|each| inside(&self.0[each.axis.0])).assign(cells);
        padded
    }

    /// For each tap in row-major order, the cell that it meets at each place.
    fn taps<'a, T>(&'a self, padded: &'a ArrayD<T>) -> impl Iterator<Item = ArrayViewD<'a, T>> {
        ndarray::indices(self.each(|motion| motion.taps)).into_iter().map(|tap| {
            padded.slice_each_axis(|each| {
                let Motion { stride, dilation, places, .. } = self.0[each.axis.0];
                let first = tap[each.axis.0] * dilation;
                Slice::from(first..first + places * stride).step_by(stride as isize)
            })
        })
    }

    fn sum(&self, padded: &ArrayD<f64>) -> ArrayD<f64> {
        self.taps(padded).fold(ArrayD::zeros(self.shape()), |sum, tap| sum + tap)
    }
}

pub fn run(call: &Call<'_>) -> Outcome {
    let Some(x) = call.optional(0) else { return Ok(None) };
    let pool = || {
        let taps = Vec::from_iter(call.integers("kernel_shape").iter().map(|taps| *taps as usize));
        Window::new(call, x.shape(), &taps)
    };
    let result = match call.node.operator.as_str() {
        "Conv" => convolve(call, x)?,
        "AveragePool" => {
            let window = pool();
            let counted =
                window.pad(&ArrayD::ones(x.shape()), call.is_set("count_include_pad").into(), 0.0);
            window.sum(&window.pad(&x.floats(), 0.0, 0.0)) / window.sum(&counted)
        }
        "MaxPool" => return Ok(Some(max_pool(call, x, &pool()))),
        _ => return Ok(None),
    };
    Ok(Some(vec![Tensor::of_floats(x.kind, result)]))
}

fn convolve(call: &Call<'_>, x: &Tensor) -> Result<ArrayD<f64>> {
    let weights = call.input(1)?.floats();
    let (filters, depth, taps) = (weights.shape()[0], weights.shape()[1], &weights.shape()[2..]);
    let window = Window::new(call, x.shape(), taps);
    let weights = weights.to_shape((filters, depth, taps.iter().product()))?;
    let groups = call.integer("group").unwrap_or(1) as usize;
    let mut shape = window.shape();
    let (batch, places) = (shape[0], shape[2..].iter().product());
    let mut sums = Array3::zeros((batch, filters, places));
    let padded = window.pad(&x.floats(), 0.0, 0.0);
    for (tap, cells) in window.taps(&padded).enumerate() {
        let cells = cells.to_shape((batch, depth * groups, places))?;
        for (image, group) in ndarray::indices((batch, groups)) {
            let own = group * filters / groups..(group + 1) * filters / groups;
            let channels = cells.slice(s![image, group * depth..(group + 1) * depth, ..]);
            let factors = weights.slice(s![own.clone(), .., tap]);
            general_mat_mul(1.0, &factors, &channels, 1.0, &mut sums.slice_mut(s![image, own, ..]));
        }
    }
    if let Some(bias) = call.optional(2) {
        sums += &bias.floats().insert_axis(Axis(1));
    }
    shape[1] = filters;
    Ok(sums.into_shape_with_order(shape)?)
}

/// The greatest cells, and where in the flattened input each first occurs.
fn max_pool(call: &Call<'_>, x: &Tensor, window: &Window) -> Vec<Tensor> {
    let mut order = Vec::from_iter(0..x.rank());
    if call.is_set("storage_order") {
        order[2..].reverse();
    }
    let values = x.floats();
    let cells = ArrayD::from_shape_fn(x.shape(), |index: IxDyn| {
        let offset = order.iter().fold(0, |offset, at| offset * x.shape()[*at] + index[*at]);
        Some((values[index.slice()], offset))
    });
    let mut best: ArrayD<Option<(f64, usize)>> = ArrayD::from_elem(window.shape(), None);
    for tap in window.taps(&window.pad(&cells, None, None)) {
        Zip::from(&mut best).and(tap).for_each(|best, cell| match (*best, *cell) {
            (Some((most, _)), Some((value, _))) if most.is_nan() || MAX.0(most, value) == most => {}
            _ => *best = cell.or(*best),
        });
    }
    let best = best.mapv(|best| best.unwrap_or((f64::NEG_INFINITY, values.len())));
    vec![
        Tensor::of_floats(x.kind, best.mapv(|(most, _)| most)),
        Tensor::of_integers(Kind::Plain(Scalar::I64), best.mapv(|(_, offset)| offset as i128)),
    ]
}

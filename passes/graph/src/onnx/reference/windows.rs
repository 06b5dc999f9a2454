//! The reference for convolution and pooling. Each tap of a window is a strided view of the padded
//! input, and the result combines those views.

use anyhow::{Result, ensure};
use ndarray::linalg::general_mat_mul;
use ndarray::{Array3, ArrayD, ArrayViewD, Axis, Dimension, IxDyn, Slice, Zip, s};

use super::products::matmul;
use super::tensor::{INDEX, MAX, Tensor};
use super::{Call, Outcome};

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

impl Motion {
    fn still(size: usize) -> Motion {
        Motion { size, taps: 1, stride: 1, dilation: 1, before: 0, after: 0, places: size }
    }

    /// Where the input lies in the padded axis.
    fn inside(&self) -> Slice {
        Slice::from(self.before..self.before + self.size)
    }

    /// The cells of the padded axis that a tap meets.
    fn met_by(&self, tap: usize) -> Slice {
        let first = tap * self.dilation;
        Slice::from(first..first + self.places * self.stride).step_by(self.stride as isize)
    }
}

struct Window(Vec<Motion>);

impl Window {
    fn new(call: &Call<'_>, shape: &[usize], taps: &[usize]) -> Window {
        let motion = |(axis, &size): (usize, &usize)| {
            let Some(at) = axis.checked_sub(2) else { return Motion::still(size) };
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

    /// That of the convolution whose result has this shape, and which ConvTranspose runs backwards.
    /// Also the shape of ConvTranspose's result, which starts earlier if a padding is negative.
    fn transposed(
        call: &Call<'_>,
        shape: &[usize],
        taps: &[usize],
    ) -> Result<(Window, Vec<usize>)> {
        let mut motions = Vec::from_iter(shape[..2].iter().copied().map(Motion::still));
        let mut sizes = shape[..2].to_vec();
        for (at, &places) in shape[2..].iter().enumerate() {
            let listed =
                |name, at: usize, default| *call.integers(name).get(at).unwrap_or(&default);
            let (stride, dilation) = (listed("strides", at, 1), listed("dilations", at, 1));
            let span = dilation * (taps[at] as i64 - 1) + 1;
            let full = stride * (places as i64 - 1) + span + listed("output_padding", at, 0);
            let mode = call.text("auto_pad");
            let stated = call.integers("output_shape").into_iter().nth_back(taps.len() - 1 - at);
            let same = mode.starts_with(b"SAME").then_some(places as i64 * stride);
            let (before, size) = match (stated.or(same), mode) {
                (Some(size), b"SAME_UPPER") => ((full - size).div_euclid(2), size),
                (Some(size), _) => ((full - size + 1).div_euclid(2), size),
                (None, b"VALID") => (0, full),
                (None, _) => {
                    let before = listed("pads", at, 0);
                    (before, full - before - listed("pads", taps.len() + at, 0))
                }
            };
            ensure!(size >= 0, "the padding is larger than the result");
            sizes.push(size as usize);
            let [size, stride, dilation, before] = [size + before.min(0), stride, dilation, before]
                .map(|number| number.max(0) as usize);
            let taps = taps[at];
            motions.push(Motion { size, taps, stride, dilation, before, after: 0, places });
        }
        Ok((Window(motions), sizes))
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
        padded.slice_each_axis_mut(|each| self.0[each.axis.0].inside()).assign(cells);
        padded
    }

    /// For each tap in row-major order, the cell that it meets at each place.
    fn taps<'a, T>(&'a self, padded: &'a ArrayD<T>) -> impl Iterator<Item = ArrayViewD<'a, T>> {
        ndarray::indices(self.each(|motion| motion.taps))
            .into_iter()
            .map(|tap| padded.slice_each_axis(|each| self.0[each.axis.0].met_by(tap[each.axis.0])))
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
        "Conv" => convolve(call, &x.floats(), &call.input(1)?.floats(), call.optional(2))?,
        "ConvTranspose" => spread(call, x)?,
        "LpPool" => {
            let (window, p) = (pool(), call.integer("p").unwrap_or(2) as f64);
            window.sum(&window.pad(&x.floats().abs().powf(p), 0.0, 0.0)).powf(p.recip())
        }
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

pub fn convolve(
    call: &Call<'_>,
    x: &ArrayD<f64>,
    weights: &ArrayD<f64>,
    bias: Option<&Tensor>,
) -> Result<ArrayD<f64>> {
    let (filters, depth, taps) = (weights.shape()[0], weights.shape()[1], &weights.shape()[2..]);
    let window = Window::new(call, x.shape(), taps);
    let weights = weights.to_shape((filters, depth, taps.iter().product()))?;
    let groups = call.integer("group").unwrap_or(1) as usize;
    let mut shape = window.shape();
    let (batch, places) = (shape[0], shape[2..].iter().product());
    let mut sums = Array3::zeros((batch, filters, places));
    let padded = window.pad(x, 0.0, 0.0);
    for (tap, cells) in window.taps(&padded).enumerate() {
        let cells = cells.to_shape((batch, depth * groups, places))?;
        for (image, group) in ndarray::indices((batch, groups)) {
            let own = group * filters / groups..(group + 1) * filters / groups;
            let channels = cells.slice(s![image, group * depth..(group + 1) * depth, ..]);
            let factors = weights.slice(s![own.clone(), .., tap]);
            general_mat_mul(1.0, &factors, &channels, 1.0, &mut sums.slice_mut(s![image, own, ..]));
        }
    }
    if let Some(bias) = bias {
        sums += &bias.floats().insert_axis(Axis(1));
    }
    shape[1] = filters;
    Ok(sums.into_shape_with_order(shape)?)
}

/// ConvTranspose: each tap adds to the cells that it would read in a convolution.
fn spread(call: &Call<'_>, x: &Tensor) -> Result<ArrayD<f64>> {
    let (cells, weights) = (x.floats(), call.input(1)?.floats());
    let groups = call.integer("group").unwrap_or(1) as usize;
    let (depth, filters) = (weights.shape()[0] / groups, weights.shape()[1]);
    let (batch, taps) = (x.shape()[0], &weights.shape()[2..]);
    let shape = [&[batch, groups * filters], &x.shape()[2..]].concat();
    let (window, sizes) = Window::transposed(call, &shape, taps)?;
    let cells = cells.to_shape(vec![batch, groups, depth, shape[2..].iter().product()])?;
    let weights = weights.to_shape((groups, depth, filters, taps.iter().product()))?;
    let mut sums = window.pad(&ArrayD::zeros(window.each(|motion| motion.size)), 0.0, 0.0);
    for (at, tap) in ndarray::indices(window.each(|motion| motion.taps)).into_iter().enumerate() {
        let factors = weights.index_axis(Axis(3), at).permuted_axes([0, 2, 1]);
        let products = matmul(factors.to_owned().into_dyn(), cells.to_owned())?;
        let mut met =
            sums.slice_each_axis_mut(|each| window.0[each.axis.0].met_by(tap[each.axis.0]));
        met += &products.to_shape(&shape[..])?;
    }
    // No tap reaches the cells that a negative padding puts at the start.
    let mut result = ArrayD::zeros(sizes);
    result
        .slice_each_axis_mut(|each| Slice::from(each.len - window.0[each.axis.0].size..))
        .assign(&sums.slice_each_axis(|each| window.0[each.axis.0].inside()));
    if let Some(bias) = call.optional(2) {
        result += &bias.reshaped(&[vec![shape[1]], vec![1; taps.len()]].concat())?.floats();
    }
    Ok(result)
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
        Tensor::of_integers(INDEX, best.mapv(|(_, offset)| offset as i128)),
    ]
}

//! The operators that slide a window over any number of spatial axes: convolution and pooling.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::{Affine, Comparison, Reduction, Scalar, Var};
use hopt_passes::te::{Cells, Data, Expr, axes};

use super::numbers::ordered;
use crate::Kind;
use crate::onnx::context::{Context, Operand, within_limit};
use crate::onnx::tensors;

/// One spatial axis.
#[derive(Clone, Copy)]
struct Slide {
    size: i64,
    taps: i64,
    stride: i64,
    dilation: i64,
    /// Before the cells, and after them.
    pads: [i64; 2],
    places: i64,
}

impl Slide {
    /// The cells from the first window's start to the last one's end.
    fn reach(&self) -> i64 {
        (self.places - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }
}

struct Window(Vec<Slide>);

impl Window {
    fn read(node: &Context<'_, '_>, input: &Operand, taps: Vec<i64>) -> Result<Window> {
        let count = taps.len();
        ensure!(
            count > 0 && input.rank() == count + 2,
            "a window of {count} axes does not fit {:?}",
            input.shape
        );
        let list = |name: &str, length: usize, least: i64| {
            let given = node
                .integers(name)
                .filter(|given| !given.is_empty())
                .unwrap_or(vec![least; length]);
            ensure!(given.len() == length, "its {name} must have {length} numbers");
            within_limit(name, given, least)
        };
        let (strides, dilations, pads) =
            (list("strides", count, 1)?, list("dilations", count, 1)?, list("pads", 2 * count, 0)?);
        let slide = |(at, taps): (usize, i64)| {
            let (size, stride, dilation) = (input.shape[2 + at], strides[at], dilations[at]);
            let span = (taps - 1) * dilation + 1;
            let total = ((size - 1).div_euclid(stride) * stride + span - size).max(0);
            let (pads, is_explicit) = match node.text("auto_pad", "NOTSET") {
                "NOTSET" | "" => ([pads[at], pads[count + at]], true),
                "VALID" => ([0, 0], false),
                "SAME_UPPER" => ([total / 2, total - total / 2], false),
                "SAME_LOWER" => ([total - total / 2, total / 2], false),
                other => bail!("there is no auto_pad '{other}'"),
            };
            let room = size + pads[0] + pads[1] - span;
            let rounds_up = is_explicit && node.integer("ceil_mode", 0) != 0;
            // A window that only rounding up adds must start before the padding at the end.
            let has_extra = rounds_up && room.rem_euclid(stride) != 0;
            let mut places = room.div_euclid(stride) + 1 + i64::from(has_extra);
            places -= i64::from(rounds_up && (places - 1) * stride >= size + pads[0]);
            ensure!(places > 0, "its window of {span} cells is larger than the padded input");
            Ok(Slide { size, taps, stride, dilation, pads, places })
        };
        within_limit("kernel_shape", taps, 1)?
            .into_iter()
            .enumerate()
            .map(slide)
            .collect::<Result<_>>()
            .map(Window)
    }

    fn list(&self, number: impl Fn(&Slide) -> i64) -> Vec<i64> {
        self.0.iter().map(number).collect()
    }

    /// That a cell of the padded input, at `index`, is one of the input's; and its index there.
    fn unpadded(&self, index: &[Affine]) -> (Vec<Affine>, Vec<Affine>) {
        let (mut conditions, mut own) = (Vec::new(), index.to_vec());
        for (slide, own) in self.0.iter().zip(&mut own[2..]) {
            *own = &*own - slide.pads[0];
            conditions.extend((slide.pads[0] > 0).then(|| own.clone()));
            conditions.extend(
                (slide.reach() - slide.pads[0] > slide.size)
                    .then(|| Affine::from(slide.size - 1) - &*own),
            );
        }
        (conditions, own)
    }

    fn pad(&self, node: &mut Context<'_, '_>, input: &Operand, filling: f64) -> Result<Operand> {
        let (conditions, index) = self.unpadded(&axes(0..input.rank()));
        if conditions.is_empty() {
            return Ok(input.clone());
        }
        node.map(
            &[&input.shape[..2], &self.list(Slide::reach)].concat(),
            input.at(&index).where_inside(conditions, filling),
        )
    }

    /// The index in the padded input. The formula's axes from `first_tap` on are the taps.
    fn index(&self, channel: Affine, first_tap: usize) -> Vec<Affine> {
        let spatial = |(at, slide): (usize, &Slide)| {
            Var(2 + at as u32) * slide.stride + Var((first_tap + at) as u32) * slide.dilation
        };
        [Var(0).into(), channel].into_iter().chain(self.0.iter().enumerate().map(spatial)).collect()
    }

    fn shape(&self, batch: i64, channels: i64) -> Vec<i64> {
        [vec![batch, channels], self.list(|slide| slide.places)].concat()
    }
}

pub fn conv(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?.require_float()?;
    let (weights, bias, rank) =
        (node.required_like(1, &input)?, node.like(2, &input)?, input.rank());
    ensure!(
        rank > 2 && weights.rank() == rank,
        "weights of shape {:?} do not fit {:?}",
        weights.shape,
        input.shape
    );
    let (groups, filters, depth, taps) =
        (node.integer("group", 1), weights.shape[0], weights.shape[1], weights.shape[2..].to_vec());
    let divides =
        groups > 0 && filters > 0 && filters % groups == 0 && depth * groups == input.shape[1];
    ensure!(
        divides,
        "weights of shape {:?} in {groups} groups do not fit {:?}",
        weights.shape,
        input.shape
    );
    ensure!(
        node.integers("kernel_shape").is_none_or(|stated| stated == taps),
        "its kernel_shape is not that of its weights"
    );
    let window = Window::read(node, &input, taps)?;
    let pads = [0, 1].map(|side| window.list(|slide| slide.pads[side])).concat();
    ensure!(
        node.integers("pads").is_none_or(|stated| stated.is_empty() || stated == pads),
        "its pads are not the {pads:?} that its auto_pad gives"
    );
    let (padded, shape) = (window.pad(node, &input, 0.0)?, window.shape(input.shape[0], filters));
    let group = if groups == 1 {
        Affine::default()
    } else {
        Affine::from(Var(1)).floor_div(filters / groups)
    };
    let cell = padded.at(&window.index(group * depth + Var(rank as u32), rank + 1));
    let term = cell * weights.at(&[axes(1..2), axes(rank..2 * rank - 1)].concat());
    let mut formula = node.reduce(&shape, Reduction::Add, &weights.shape[1..], term)?.cell(rank);
    if let Some(bias) = bias {
        ensure!(
            bias.shape == [filters],
            "its bias must have the shape [{filters}], not {:?}",
            bias.shape
        );
        formula = formula + bias.at(&axes(1..2));
    }
    node.output(0, input.kind, &shape, formula)
}

fn pool(node: &mut Context<'_, '_>) -> Result<(Operand, Window, Vec<i64>)> {
    let input = node.input(0)?;
    let window = Window::read(
        node,
        &input,
        node.integers("kernel_shape").context("its kernel_shape is missing")?,
    )?;
    let shape = window.shape(input.shape[0], input.shape[1]);
    tensors::cells(&shape).map(|_| (input, window, shape))
}

pub fn max_pool(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, window, shape) = pool(node)?;
    let (kind, rank, taps) = (input.kind, input.rank(), window.list(|slide| slide.taps));
    let least = if let Kind::Plain(element) = kind { element.limits().0 } else { 0.0 };
    let index = window.index(Var(1).into(), rank);
    let cell = ordered(window.pad(node, &input, least)?.at(&index), kind);
    let most = node.reduce(&shape, Reduction::Max, &taps, cell.clone())?;
    node.output(0, kind, &shape, ordered(most.cell(rank), kind))?;
    if !node.wants(1) {
        return Ok(());
    }

    // The first cell of the window that has the maximum, counted in the flattened input.
    let ((conditions, own), none) = (window.unpadded(&index), tensors::cells(&input.shape)? as f64);
    let flat = own
        .iter()
        .zip(&input.shape)
        .fold(Affine::default(), |offset, (index, size)| offset * *size + index);
    let candidate = cell.select(Comparison::Less, most.cell(rank), none, Expr::Index(flat));
    let mut first = node
        .reduce(&shape, Reduction::Min, &taps, candidate.where_inside(conditions, none))?
        .cell(rank);
    if node.integer("storage_order", 0) != 0 {
        let sizes = &input.shape[2..];
        let quotient = |from: usize| first.clone() / sizes[from..].iter().product::<i64>() as f64;
        let digit = |at: usize| quotient(at + 1) - quotient(at) * sizes[at] as f64;
        first = (0..sizes.len())
            .rev()
            .fold(quotient(0), |offset, at| offset * sizes[at] as f64 + digit(at));
    }
    node.output(1, Kind::Plain(Scalar::I64), &shape, first)
}

pub fn average_pool(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, window, shape) = pool(node)?;
    let (input, rank, counts_pads) =
        (input.require_float()?, shape.len(), node.integer("count_include_pad", 0) != 0);
    let term = window.pad(node, &input, 0.0)?.at(&window.index(Var(1).into(), rank));
    let sum = node.reduce(&shape, Reduction::Add, &window.list(|slide| slide.taps), term)?;
    let mut counts = vec![1.0];
    for slide in &window.0 {
        let [first, end] = if counts_pads {
            [0, slide.pads[0] + slide.size + slide.pads[1]]
        } else {
            [slide.pads[0], slide.pads[0] + slide.size]
        };
        let taps_before = |place: i64, edge: i64| {
            (edge - place * slide.stride + slide.dilation - 1)
                .div_euclid(slide.dilation)
                .clamp(0, slide.taps)
        };
        let own =
            |count: &f64| {
                Vec::from_iter((0..slide.places).map(|place| {
                    count * (taps_before(place, end) - taps_before(place, first)) as f64
                }))
            };
        counts = counts.iter().flat_map(own).collect();
    }
    let count = match counts.iter().all(|count| *count == counts[0]) {
        true => counts[0].into(),
        false => {
            node.table(Data::new(sum.kind.storage(), &shape[2..], Cells::Floats(counts))).cell(rank)
        }
    };
    node.output(0, input.kind, &shape, sum.cell(rank) / count)
}

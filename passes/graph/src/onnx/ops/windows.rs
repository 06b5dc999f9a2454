//! The operators that slide a window over any number of spatial axes: convolution and pooling.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::{Affine, Comparison, Reduction, Scalar, Var};
use hopt_passes::te::{Expr, axes};

use super::along::Power;
use super::dequantized;
use super::numbers::ordered;
use crate::onnx::context::{Context, Operand, number_of, within_limit};
use crate::onnx::tensors;
use crate::{Dim, Kind};

/// One spatial axis.
struct Slide {
    size: Dim,
    taps: i64,
    stride: i64,
    dilation: i64,
    /// Before the cells, and after them.
    pads: [Dim; 2],
    places: Dim,
}

impl Slide {
    /// The cells from the first window's start to the last one's end.
    fn reach(&self) -> Dim {
        (&self.places - 1) * self.stride + (self.taps - 1) * self.dilation + 1
    }

    /// The cells that count for an average, as a range of the padded input's.
    fn counted(&self, counts_pads: bool) -> [Dim; 2] {
        let end = &self.pads[0] + &self.size;
        if counts_pads { [0.into(), end + &self.pads[1]] } else { [self.pads[0].clone(), end] }
    }
}

/// An attribute with so many numbers, none below `least`, which is also their default.
pub fn listed(node: &Context<'_, '_>, name: &str, length: usize, least: i64) -> Result<Vec<i64>> {
    let given =
        node.integers(name).filter(|given| !given.is_empty()).unwrap_or(vec![least; length]);
    ensure!(given.len() == length, "its {name} must have {length} numbers");
    within_limit(name, given, least)
}

/// The window of some weights.
pub fn taps_of(node: &Context<'_, '_>, weights: &[Dim]) -> Result<Vec<i64>> {
    let stated = node.integers("kernel_shape");
    ensure!(
        stated.is_none_or(|stated| node.same_shape(&crate::dims(&stated), &weights[2..])),
        "its kernel_shape is not that of its weights"
    );
    weights[2..].iter().map(|size| number_of("window", size)).collect()
}

/// What a window slides over: a copy of the input's cells, and something around them.
pub struct Padding<'a> {
    pub copied: &'a dyn Fn(Expr) -> Expr,
    pub filling: Expr,
    /// With this, the copy has so many channels, and has them on its last axis.
    pub channels: Option<i64>,
}

impl Padding<'_> {
    fn with(filling: f64) -> Padding<'static> {
        Padding { copied: &|cell| cell, filling: filling.into(), channels: None }
    }

    /// From an input's order of axes to the copy's.
    fn arrange<T>(&self, mut all: Vec<T>) -> Vec<T> {
        all[1..].rotate_left(self.channels.iter().len());
        all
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
        let list = |name, length, least| listed(node, name, length, least);
        let (strides, dilations, pads) =
            (list("strides", count, 1)?, list("dilations", count, 1)?, list("pads", 2 * count, 0)?);
        let slide = |(at, taps): (usize, i64)| {
            let (size, stride, dilation) =
                (input.shape[2 + at].clone(), strides[at], dilations[at]);
            let span = within_limit("window", vec![(taps - 1) * dilation + 1], 1)?[0];
            let halves = || {
                let total = ((&size - 1).floor_div(stride) * stride + span - &size).max(0);
                [total.floor_div(2), &total - total.floor_div(2)]
            };
            let (pads, is_explicit) = match node.text("auto_pad", "NOTSET") {
                "NOTSET" | "" => ([pads[at], pads[count + at]].map(Dim::from), true),
                "VALID" => (Default::default(), false),
                "SAME_UPPER" => (halves(), false),
                "SAME_LOWER" => ([1, 0].map(|side| halves()[side].clone()), false),
                other => bail!("there is no auto_pad '{other}'"),
            };
            let room = &size + &pads[0] + &pads[1] - span;
            let places = match node.text("auto_pad", "") {
                "SAME_UPPER" | "SAME_LOWER" => size.ceil_div(stride),
                // The last window must start before the padding at the end.
                _ if is_explicit && node.is_set("ceil_mode") => {
                    let last = room.ceil_div(stride);
                    (&last * stride - &size - &pads[0]).choose(0, 1) + last
                }
                _ => room.floor_div(stride) + 1,
            };
            ensure!(
                node.at_most(1, &places),
                "its window of {span} cells is larger than the padded input"
            );
            Ok(Slide { size, taps, stride, dilation, pads, places })
        };
        within_limit("kernel_shape", taps, 1)?
            .into_iter()
            .enumerate()
            .map(slide)
            .collect::<Result<_>>()
            .map(Window)
    }

    fn list(&self, number: impl Fn(&Slide) -> Dim) -> Vec<Dim> {
        self.0.iter().map(number).collect()
    }

    /// That a cell of the padded input, at `index`, is one of the input's; and its index there.
    fn unpadded(&self, index: &[Affine]) -> (Vec<Affine>, Vec<Affine>) {
        let (mut conditions, mut own) = (Vec::new(), index.to_vec());
        for (slide, own) in self.0.iter().zip(&mut own[2..]) {
            *own = &*own - &slide.pads[0];
            conditions.extend((slide.pads[0] != 0).then(|| own.clone()));
            let ends_inside = slide.size.is_at_least(slide.reach() - &slide.pads[0]);
            conditions.extend((!ends_inside).then(|| Affine::from(&slide.size - 1) - &*own));
        }
        (conditions, own)
    }

    fn pad(&self, node: &mut Context<'_, '_>, input: &Operand, filling: f64) -> Result<Operand> {
        self.copy(node, input, &Padding::with(filling))
    }

    fn copy(
        &self,
        node: &mut Context<'_, '_>,
        input: &Operand,
        padding: &Padding<'_>,
    ) -> Result<Operand> {
        let (mut place, own) = (axes(0..input.rank()), &input.shape[1]);
        place[1..].rotate_right(padding.channels.iter().len());
        let (mut conditions, index) = self.unpadded(&place);
        let channels = padding.channels.map_or(own.clone(), Dim::from);
        conditions.extend((channels != *own).then(|| Affine::from(own - 1) - &index[1]));
        let cell = (padding.copied)(input.at(&index));
        if conditions.is_empty() && cell == input.at(&index) && padding.channels.is_none() {
            return Ok(input.clone());
        }
        node.map(
            &padding.arrange(
                [vec![input.shape[0].clone(), channels], self.list(Slide::reach)].concat(),
            ),
            cell.where_inside(conditions, padding.filling.clone()),
        )
    }

    /// The index in the padded input. The formula's axes from `first_tap` on are the taps.
    fn index(&self, channel: Affine, first_tap: usize) -> Vec<Affine> {
        let spatial = |(at, slide): (usize, &Slide)| {
            Var(2 + at as u32) * slide.stride + Var((first_tap + at) as u32) * slide.dilation
        };
        [Var(0).into(), channel].into_iter().chain(self.0.iter().enumerate().map(spatial)).collect()
    }

    fn shape(&self, batch: &Dim, channels: &Dim) -> Vec<Dim> {
        [vec![batch.clone(), channels.clone()], self.list(|slide| slide.places.clone())].concat()
    }
}

pub fn conv(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?.require_float()?;
    let (weights, bias) = (node.required_like(1, &input)?, node.like(2, &input)?);
    let sums = match dequantized::conv(node)? {
        Some(sums) => node.operand(sums),
        None => {
            convolve(node, [&input, &weights], &Padding::with(0.0), |cell, weight| cell * weight)?
        }
    };
    let formula = with_bias(node, sums.cell(sums.rank()), bias, &sums.shape)?;
    node.output(0, input.kind, &sums.shape, formula)
}

/// The sums of a convolution with the node's attributes. `term` takes a padded cell and a weight.
pub fn convolve(
    node: &mut Context<'_, '_>,
    [input, weights]: [&Operand; 2],
    padding: &Padding<'_>,
    term: impl Fn(Expr, Expr) -> Expr,
) -> Result<Operand> {
    let rank = input.rank();
    ensure!(
        rank > 2 && weights.rank() == rank,
        "weights of shape {:?} do not fit {:?}",
        weights.shape,
        input.shape
    );
    let (groups, filters) = (node.integer("group", 1), &weights.shape[0]);
    let each = filters.floor_div(groups);
    let divides = (1..=crate::sizes::MAX_SIZE).contains(&groups)
        && node.at_most(1, filters)
        && node.same(filters, &each * groups)
        && node.same(
            &weights.shape[1] * groups,
            padding.channels.map_or(input.shape[1].clone(), Dim::from),
        );
    ensure!(
        divides,
        "weights of shape {:?} in {groups} groups do not fit {:?}",
        weights.shape,
        input.shape
    );
    let window = Window::read(node, input, taps_of(node, &weights.shape)?)?;
    let pads = [0, 1].map(|side| window.list(|slide| slide.pads[side].clone())).concat();
    ensure!(
        node.integers("pads")
            .is_none_or(|it| it.is_empty() || node.same_shape(&crate::dims(&it), &pads)),
        "its pads are not the {pads:?} that its auto_pad gives"
    );
    let (padded, shape) =
        (window.copy(node, input, padding)?, window.shape(&input.shape[0], filters));
    let first_channel = match groups {
        1 => Affine::default(),
        _ => {
            Affine::from(Var(1)).floor_div(number_of("filters", &each)?)
                * number_of("channels", &weights.shape[1])?
        }
    };
    let cell =
        padded.at(&padding.arrange(window.index(first_channel + Var(rank as u32), rank + 1)));
    let term = term(cell, weights.at(&[axes(1..2), axes(rank..2 * rank - 1)].concat()));
    node.reduce(&shape, Reduction::Add, &weights.shape[1..], term)
}

/// A convolution's cell, plus its filter's bias. `shape` is the result's.
pub fn with_bias(
    node: &Context<'_, '_>,
    cell: Expr,
    bias: Option<Operand>,
    shape: &[Dim],
) -> Result<Expr> {
    let Some(bias) = bias else { return Ok(cell) };
    ensure!(
        node.same_shape(&bias.shape, &shape[1..2]),
        "its bias must have the shape [{}], not {:?}",
        shape[1],
        bias.shape
    );
    Ok(cell + bias.at(&axes(1..2)))
}

fn pool(node: &mut Context<'_, '_>) -> Result<(Operand, Window, Vec<Dim>)> {
    let input = node.input(0)?;
    let window = Window::read(
        node,
        &input,
        node.integers("kernel_shape").context("its kernel_shape is missing")?,
    )?;
    let shape = window.shape(&input.shape[0], &input.shape[1]);
    tensors::cells(&shape).map(|_| (input, window, shape))
}

pub fn max_pool(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, window, shape) = pool(node)?;
    let (kind, rank, taps) = (input.kind, input.rank(), window.list(|slide| slide.taps.into()));
    let least = if let Kind::Plain(element) = kind { element.limits().0 } else { 0.0 };
    let index = window.index(Var(1).into(), rank);
    let cell = ordered(window.pad(node, &input, least)?.at(&index), kind);
    let most = node.reduce(&shape, Reduction::Max, &taps, cell.clone())?;
    node.output(0, kind, &shape, ordered(most.cell(rank), kind))?;
    if !node.wants(1) {
        return Ok(());
    }

    // The first cell of the window that has the maximum, counted in the flattened input.
    let (conditions, own) = window.unpadded(&index);
    let count = |sizes: &[Dim]| sizes.iter().product::<Dim>().number(Scalar::I64);
    let none = count(&input.shape);
    let flat = match crate::fixed(&input.shape[1..]) {
        Some(sizes) => Expr::Index(
            own[1..].iter().zip(sizes).fold(own[0].clone(), |at, (index, size)| at * size + index),
        ),
        None => super::indexing::flat(own.into_iter().map(Expr::Index), &input.shape),
    };
    let candidate = cell.select(Comparison::Less, most.cell(rank), none.clone(), flat);
    let mut first = node
        .reduce(&shape, Reduction::Min, &taps, candidate.where_inside(conditions, none))?
        .cell(rank);
    if node.is_set("storage_order") {
        let sizes = &input.shape[2..];
        let quotient = |from: usize| first.clone() / count(&sizes[from..]);
        let digit = |at: usize| quotient(at + 1) - quotient(at) * count(&sizes[at..=at]);
        first = (0..sizes.len())
            .rev()
            .fold(quotient(0), |offset, at| offset * count(&sizes[at..=at]) + digit(at));
    }
    node.output(1, Kind::Plain(Scalar::I64), &shape, first)
}

/// How many cells each window of an average counts.
fn counts(
    node: &mut Context<'_, '_>,
    window: &Window,
    element: Scalar,
    rank: usize,
) -> Result<Expr> {
    let counts_pads = node.is_set("count_include_pad");
    let is_full = |slide: &Slide| {
        let [first, end] = slide.counted(counts_pads);
        first == 0 && end.is_at_least(slide.reach())
    };
    if window.0.iter().all(is_full) {
        return Ok(window.0.iter().map(|slide| slide.taps as f64).product::<f64>().into());
    }
    let along = |(slide, axis): (&Slide, u32)| {
        let [first, end] = slide.counted(counts_pads).map(|edge| {
            let taps = (Affine::from(edge) - Var(axis) * slide.stride).ceil_div(slide.dilation);
            Expr::Index(taps).max(0.0).min(slide.taps as f64)
        });
        (end - first).cast(element)
    };
    let formula =
        window.0.iter().zip(0..).map(along).reduce(|a, b| a * b).context("it has no axis")?;
    let places = window.list(|slide| slide.places.clone());
    let table = node.compute(&[], (Kind::Plain(element), &places), |_, _| Ok(formula))?;
    Ok(node.operand(table).cell(rank))
}

/// AveragePool and LpPool.
pub fn summing_pool(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, window, shape) = pool(node)?;
    let (input, rank, taps) =
        (input.require_float()?, shape.len(), window.list(|slide| slide.taps.into()));
    let term = window.pad(node, &input, 0.0)?.at(&window.index(Var(1).into(), rank));
    let formula = if node.operator() == "LpPool" {
        let power = Power::of(node)?;
        power.root(node.reduce(&shape, Reduction::Add, &taps, power.raise(term))?.cell(rank))
    } else {
        let sum = node.reduce(&shape, Reduction::Add, &taps, term)?;
        sum.cell(rank) / counts(node, &window, sum.kind.storage(), rank)?
    };
    node.output(0, input.kind, &shape, formula)
}

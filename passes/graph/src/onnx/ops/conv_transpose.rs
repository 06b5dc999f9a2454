//! ConvTranspose, as an ordinary convolution.
//!
//! With a stride of s, every s-th cell of the result takes the same few taps. Each such phase is a
//! convolution of stride 1, so the phases become more filters of one, and are then interleaved.

use anyhow::{Result, bail, ensure};
use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::axes;

use super::windows::{listed, taps_of};
use crate::Dim;
use crate::onnx::compose::{integer, integers};
use crate::onnx::context::{Context, number_of, within_limit};

/// One spatial axis.
struct Spread {
    stride: i64,
    dilation: i64,
    /// From the first tap to the last.
    span: i64,
    /// The cells that are cut from the start of the full result, and those that it then has.
    cut: Dim,
    size: Dim,
}

impl Spread {
    /// Of each phase.
    fn taps(&self) -> i64 {
        (self.span + self.stride - 1) / self.stride
    }
}

fn spreads(node: &Context<'_, '_>, sizes: &[Dim], taps: Vec<i64>) -> Result<Vec<Spread>> {
    let count = sizes.len();
    let (strides, dilations) =
        (listed(node, "strides", count, 1)?, listed(node, "dilations", count, 1)?);
    let (pads, extra) =
        (listed(node, "pads", 2 * count, 0)?, listed(node, "output_padding", count, 0)?);
    let stated = node.integers("output_shape").filter(|shape| !shape.is_empty());
    ensure!(
        stated.as_ref().is_none_or(|it| it.len() >= count),
        "its output_shape must have {count} numbers"
    );
    let stated = stated
        .map(|it| within_limit("output_shape", it[it.len() - count..].to_vec(), 1))
        .transpose()?;
    let spread = |(at, taps): (usize, i64)| {
        let (stride, dilation, mode) =
            (strides[at], dilations[at], node.text("auto_pad", "NOTSET"));
        let span = within_limit("window", vec![(taps - 1) * dilation + 1], 1)?[0];
        let full = (&sizes[at] - 1) * stride + span + extra[at];
        let evenly = |size: Dim| {
            let total = &full - &size;
            (if mode == "SAME_UPPER" { total.floor_div(2) } else { total.ceil_div(2) }, size)
        };
        let (cut, size) = match (&stated, mode) {
            (Some(stated), _) => evenly(stated[at].into()),
            (_, "SAME_UPPER" | "SAME_LOWER") => evenly(&sizes[at] * stride),
            (_, "VALID") => (0.into(), full.clone()),
            (_, "NOTSET" | "") => (pads[at].into(), &full - pads[at] - pads[count + at]),
            (_, other) => bail!("there is no auto_pad '{other}'"),
        };
        ensure!(
            node.at_most(1, &sizes[at]) && node.at_most(1, &size),
            "its input or its result has no cells"
        );
        Ok(Spread { stride, dilation, span, cut, size })
    };
    within_limit("kernel_shape", taps, 1)?.into_iter().enumerate().map(spread).collect()
}

pub fn conv_transpose(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, kind) = (node.named(0)?, node.input(0)?.require_float()?.kind);
    let (weights, bias) = (node.named_like(1, kind)?, node.given_like(2, kind)?);
    let (own, theirs) = (node.shape(input), node.shape(weights));
    let (rank, groups) = (own.len(), within_limit("group", vec![node.integer("group", 1)], 1)?[0]);
    let fits = rank > 2
        && theirs.len() == rank
        && node.same(&own[1], &theirs[0])
        && node.same(&own[1], own[1].floor_div(groups) * groups)
        && node.at_most(1, &theirs[1]);
    ensure!(fits, "weights of shape {theirs:?} in {groups} groups do not fit {own:?}");
    let (depth, filters) =
        (number_of("channels", &own[1])? / groups, number_of("filters", &theirs[1])?);
    let spreads = spreads(node, &own[2..], taps_of(node, &theirs)?)?;
    let all = [groups, filters].into_iter().chain(spreads.iter().map(|spread| spread.stride));
    let all = within_limit("filters times strides", vec![all.fold(1, i64::saturating_mul)], 1)?[0];
    let phases = all / groups / filters;

    // A new filter is numbered by its group, then its phase, and then the old filter.
    let taps = Vec::from_iter(spreads.iter().map(Spread::taps));
    let shape = crate::dims(&[&[all, depth], &taps[..]].concat());
    let by_phase = node.compute(&[weights], (kind, &shape), |_, given| {
        let (filter, mut conditions) = (Affine::from(Var(0)), Vec::new());
        let mut index =
            vec![filter.floor_div(phases * filters) * depth + Var(1), filter.modulo(filters)];
        let mut inner = phases * filters;
        for (spread, axis) in spreads.iter().zip(2..) {
            inner /= spread.stride;
            let phase = filter.floor_div(inner).modulo(spread.stride);
            let offset = (Affine::from(spread.taps() - 1) - Var(axis)) * spread.stride + phase;
            conditions
                .extend([Affine::from(spread.span - 1) - &offset, -offset.modulo(spread.dilation)]);
            index.push(offset.floor_div(spread.dilation));
        }
        Ok(given[0].id.at(index).where_inside(conditions, 0.0))
    })?;
    let pads = taps.iter().chain(&taps).map(|taps| taps - 1);
    let sums = node.call(
        "Conv",
        &[input, by_phase],
        vec![integer("group", groups), integers("pads", pads)],
    )?;

    let (sums, filter) = (node.operand(sums), Affine::from(Var(1)));
    let (mut index, mut phase, mut conditions) = (axes(0..2), Affine::default(), Vec::new());
    for (axis, spread) in (2..).zip(&spreads) {
        let (place, end) = (Var(axis as u32) + &spread.cut, &sums.shape[axis] * spread.stride);
        conditions.extend((!spread.cut.is_at_least(0)).then(|| place.clone()));
        conditions.extend(
            (!end.is_at_least(&spread.cut + &spread.size)).then(|| Affine::from(end - 1) - &place),
        );
        phase = phase * spread.stride + place.modulo(spread.stride);
        index.push(place.floor_div(spread.stride));
    }
    let group = if groups == 1 { Affine::default() } else { filter.floor_div(filters) };
    index[1] = (group * (phases - 1) + phase) * filters + filter;
    let mut formula = sums.id.at(index).where_inside(conditions, 0.0);
    let mut shape = vec![own[0].clone(), (groups * filters).into()];
    if let Some(bias) = bias.map(|bias| node.operand(bias)) {
        ensure!(
            node.same_shape(&bias.shape, &shape[1..]),
            "its bias must have the shape [{}], not {:?}",
            shape[1],
            bias.shape
        );
        formula = formula + bias.at(&axes(1..2));
    }
    shape.extend(spreads.into_iter().map(|spread| spread.size));
    node.output(0, kind, &shape, formula)
}

//! Resize and Upsample, one axis at a time.
//!
//! Places and weights are formulas, which fold to tables where the sizes are fixed. Coordinates are
//! in `f32`, as onnxruntime's are, so that both pick the same cell at a tie.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::Comparison::{AtMost, Equal, Less};
use hopt_passes::ir::Scalar::{F32, F64, I64};
use hopt_passes::ir::{Reduction, Unary};
use hopt_passes::te::{Cells, Expr, MAX_CELLS, axes};

use super::indexing::{lookup, place};
use super::movement::resized;
use super::numbers::convert;
use crate::onnx::compose::INDEX;
use crate::onnx::context::{Context, distinct_axes, number_of};
use crate::onnx::importer::Named;
use crate::sizes::has_no_cells;
use crate::{Dim, Kind};

/// A coordinate so near the middle of two cells counts as on it, as it does for onnxruntime.
const NEAR_MIDDLE: f64 = 1e-6;

/// The weight of a cell at this distance from the point, for a cubic whose slope at 1 is `slope`.
pub fn cubic_weight(distance: Expr, slope: f64) -> Expr {
    let d = || distance.clone().apply(Unary::Abs);
    let inner = (d() * (slope + 2.0) - (slope + 3.0)) * d() * d() + 1.0;
    let outer = (((d() - 5.0) * d() + 8.0) * d() - 4.0) * slope;
    d().select(Less, 1.0, inner, d().select(Less, 2.0, outer, 0.0))
}

struct Axis {
    number: usize,
    from: Dim,
    to: Dim,
    /// `None` if it is the ratio of two sizes that a call decides.
    scale: Option<f32>,
    /// The part of the axis that is resized, in shares of its length.
    region: [f32; 2],
}

fn single(size: &Dim) -> Expr {
    size.number(F32).cast(F32)
}

impl Axis {
    fn scale(&self) -> Expr {
        self.scale.map_or_else(
            || single(&self.to) / single(&self.from),
            |it| Expr::from(f64::from(it)).cast(F32),
        )
    }

    /// Where a place of the result lies in the input, as an `f64`.
    fn coordinate(&self, mode: &str, place: Expr) -> Result<Expr> {
        let (x, scale, [from, to]) =
            (place.cast(F32), self.scale(), [&self.from, &self.to].map(single));
        let [start, end] = self.region.map(|share| Expr::from(f64::from(share)).cast(F32));
        let (last, steps) = (from.clone() - 1.0, to.clone() - 1.0);
        let if_alone = |alone: Expr, other: Expr| to.clone().select(Equal, 1.0, alone, other);
        let centred = (x.clone() + 0.5) / scale.clone();
        let coordinate = match mode {
            "half_pixel" => centred - 0.5,
            "pytorch_half_pixel" => if_alone(0.0.into(), centred - 0.5),
            "tf_half_pixel_for_nn" => centred,
            "asymmetric" => x / scale,
            "align_corners" => if_alone(0.0.into(), x * last / steps),
            "half_pixel_symmetric" => {
                let offset =
                    from.clone() / 2.0 * (Expr::from(1.0) - to.clone() / (scale.clone() * from));
                (offset.cast(F64) + (x.cast(F64) + 0.5) / scale.cast(F64) - 0.5).cast(F32)
            }
            "tf_crop_and_resize" => if_alone(
                (start.clone() + end.clone()) * 0.5 * last.clone(),
                start.clone() * last.clone() + x * (end - start) * last / steps,
            ),
            _ => bail!("there is no coordinate_transformation_mode '{mode}'"),
        };
        Ok(coordinate.cast(F64))
    }

    /// How often each cell is repeated, if that is all that happens.
    fn repeats(&self, mode: &str, rounding: &str) -> Option<i64> {
        let times =
            self.to.over(&self.from).fixed().filter(|it| *it > 0 && &self.from * *it == self.to)?;
        let is_plain = match mode {
            "asymmetric" | "tf_half_pixel_for_nn" => rounding == "floor",
            "half_pixel" | "pytorch_half_pixel" => rounding.starts_with("round_prefer_"),
            _ => false,
        };
        (is_plain && self.scale.is_none_or(|scale| scale == times as f32)).then_some(times)
    }

    fn pick(&self, node: &mut Context<'_, '_>, input: Named, mode: &str) -> Result<Named> {
        let rounding = match node.opset {
            11.. => node.text("nearest_mode", "round_prefer_floor"),
            _ if self.scale.is_some_and(|scale| scale < 1.0) => "ceil",
            _ => "floor",
        };
        let (shape, along) = (resized(&node.shape(input), self.number, &self.to), self.number);
        let mut index = axes(0..shape.len());
        if let Some(times) = self.repeats(mode, rounding) {
            index[along] = index[along].floor_div(times);
            return node.compute(
                &[input],
                (input.kind, &shape),
                |_, given| Ok(given[0].at(&index)),
            );
        }
        let x = self.coordinate(mode, place(0))?;
        let nearest = match rounding {
            "floor" => x.apply(Unary::Floor),
            "ceil" => x.apply(Unary::Ceil),
            "round_prefer_floor" => (x - 0.5 - NEAR_MIDDLE).apply(Unary::Ceil),
            "round_prefer_ceil" => (x + 0.5 + NEAR_MIDDLE).apply(Unary::Floor),
            other => bail!("there is no nearest_mode '{other}'"),
        };
        let places = node.compute(&[], (INDEX, &shape[along..=along]), |_, _| Ok(nearest))?;
        node.compute(&[input, places], (input.kind, &shape), |_, given| {
            Ok(lookup(&given[0], index, along, given[1].at(&axes(along..along + 1))))
        })
    }

    /// The cells on each side of a point that count, for a kernel of this radius.
    fn reach(&self, radius: i64, is_smoothed: bool) -> Dim {
        match self.scale {
            _ if !is_smoothed => radius.into(),
            Some(scale) => {
                ((radius as f64 / f64::from(scale).min(1.0)).ceil().min(MAX_CELLS as f64) as i64)
                    .into()
            }
            None => (&self.from * radius).floor_div(&self.to).max(radius) + 1,
        }
    }

    fn blend(
        &self,
        node: &mut Context<'_, '_>,
        input: Named,
        mode: &str,
        is_cubic: bool,
    ) -> Result<Named> {
        let (is_smoothed, slope) = (node.is_set("antialias"), node.float("cubic_coeff_a", -0.75));
        let (reach, excludes) =
            (self.reach(1 + i64::from(is_cubic), is_smoothed), node.is_set("exclude_outside"));
        let (table, x) = ([&reach * 2, self.to.clone()], self.coordinate(mode, place(1))?);
        let tap = x.clone().apply(Unary::Floor) + (place(0) - reach.number(I64) + 1.0).cast(F64);
        let places = node.compute(&[], (INDEX, &table), |_, _| Ok(tap.clone()))?;
        let real = Kind::Plain(input.kind.storage().arithmetic());
        let weights = node.compute(&[], (real, &table), |node, _| {
            let distance = tap.clone() - x;
            let distance =
                if is_smoothed { distance * self.scale().cast(F64).min(1.0) } else { distance };
            let distance = node.map(&table, distance)?.cell(2);
            let mut weight = match is_cubic {
                true => cubic_weight(distance, slope),
                false => (Expr::from(1.0) - distance.apply(Unary::Abs)).max(0.0),
            };
            if excludes {
                weight = tap.clone().select(
                    Less,
                    0.0,
                    0.0,
                    tap.select(Less, self.from.number(F64), weight, 0.0),
                );
            }
            let weights = node.map(&table, weight)?;
            let term = weights.at(&[axes(1..2), axes(0..1)].concat());
            let total = node.reduce(&table[1..], Reduction::Add, &table[..1], term)?.cell(2);
            Ok(total.clone().select(Equal, 0.0, 0.0, weights.cell(2) / total))
        })?;
        let (shape, along) = (resized(&node.shape(input), self.number, &self.to), self.number);
        node.compute(&[input, places, weights], (input.kind, &shape), |node, given| {
            let (rank, own) = (
                shape.len(),
                [axes(shape.len()..shape.len() + 1), axes(along..along + 1)].concat(),
            );
            let term =
                lookup(&given[0], axes(0..rank), along, given[1].at(&own)) * given[2].at(&own);
            Ok(node.reduce(&shape, Reduction::Add, &table[..1], term)?.cell(rank))
        })
    }
}

/// An input of floats. One that has no cells is as good as left out.
fn floats(node: &mut Context<'_, '_>, at: usize) -> Result<Vec<f32>> {
    Ok(node.constant(at)?.into_iter().flat_map(Cells::into_floats).map(|it| it as f32).collect())
}

/// A product in `f32`, rounded down. For a whole number of sixteenths that is exact, and so works on symbols.
fn scaled(node: &Context<'_, '_>, size: &Dim, scale: f32) -> Result<Dim> {
    const STEPS: f32 = 16.0;
    ensure!(scale > 0.0 && scale.is_finite(), "a scale is {scale}");
    let steps = (scale * STEPS) as i64;
    if size.fixed().is_none() && steps as f32 == scale * STEPS && steps < 1 << 16 {
        let odd_part = steps >> steps.trailing_zeros();
        ensure!(node.at_most(size * odd_part, 1 << 24), "{size} is too long to scale");
        return Ok((size * steps).floor_div(STEPS as i64));
    }
    Ok(((scale * number_of(&format!("size to scale by {scale}"), size)? as f32) as i64).into())
}

fn read_axes(node: &mut Context<'_, '_>, shape: &[Dim], is_cropping: bool) -> Result<Vec<Axis>> {
    let stated = node.integers("axes").filter(|axes| !axes.is_empty());
    let numbers = distinct_axes(&stated.unwrap_or((0..shape.len() as i64).collect()), shape.len())?;
    let from = Vec::from_iter(numbers.iter().map(|axis| shape[*axis].clone()));
    let mut sizes = node.sizes("sizes", 3)?.map_or(Ok(Vec::new()), |sizes| node.as_shape(sizes))?;
    let given = match node.attribute("scales") {
        Some(scales) => scales.floats.clone(),
        None => floats(node, if node.opset < 11 { 1 } else { 2 })?,
    };
    ensure!(
        sizes.len() + given.len() == from.len() && (sizes.is_empty() || given.is_empty()),
        "it takes either {0} scales or {0} sizes",
        from.len()
    );
    let ratio = |(to, from): (&Dim, &Dim)| match to == from {
        true => Some(1.0),
        false => Some(to.fixed()? as f32 / from.fixed()? as f32),
    };
    let mut scales: Vec<Option<f32>> = sizes.iter().zip(&from).map(ratio).collect();
    match node.text("keep_aspect_ratio_policy", "stretch") {
        _ if !given.is_empty() => {
            sizes = from
                .iter()
                .zip(&given)
                .map(|(size, it)| scaled(node, size, *it))
                .collect::<Result<_>>()?;
            scales = given.into_iter().map(Some).collect();
        }
        "stretch" => {}
        policy @ ("not_larger" | "not_smaller") => {
            let from: Vec<i64> =
                from.iter().map(|size| number_of("size", size)).collect::<Result<_>>()?;
            let all = scales
                .into_iter()
                .collect::<Option<Vec<f32>>>()
                .context("with a policy, its sizes must be fixed")?;
            let scale =
                all.into_iter().reduce(if policy == "not_larger" { f32::min } else { f32::max });
            sizes = from
                .iter()
                .map(|size| ((scale.unwrap_or(1.0) * *size as f32).round() as i64).into())
                .collect();
            scales = vec![scale; from.len()];
        }
        other => bail!("there is no keep_aspect_ratio_policy '{other}'"),
    }
    let roi = if is_cropping { floats(node, 1)? } else { Vec::new() };
    ensure!(
        [0, 2 * from.len()].contains(&roi.len()),
        "its roi must have {} numbers",
        2 * from.len()
    );
    let axis = |at: usize| Axis {
        number: numbers[at],
        from: from[at].clone(),
        to: sizes[at].clone(),
        scale: scales[at],
        region: if roi.is_empty() { [0.0, 1.0] } else { [roi[at], roi[from.len() + at]] },
    };
    let changes = |it: &Axis| it.from != it.to || it.scale != Some(1.0) || it.region != [0.0, 1.0];
    Ok((0..from.len()).map(axis).filter(changes).collect())
}

/// It was never changed from Resize of opset 10.
pub fn upsample(node: &mut Context<'_, '_>) -> Result<()> {
    node.opset = node.opset.min(10);
    resize(node)
}

pub fn resize(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, filter) = (node.named(0)?, node.text("mode", "nearest"));
    let mode = if node.opset < 11 {
        "asymmetric"
    } else {
        node.text("coordinate_transformation_mode", "half_pixel")
    };
    let (kind, mut shape, is_cropping) =
        (input.kind, node.shape(input), mode == "tf_crop_and_resize");
    let mut all = read_axes(node, &shape, is_cropping)?;
    for axis in &all {
        ensure!(node.at_most(axis.to.min(1), &axis.from), "an axis without cells cannot grow");
        shape[axis.number] = axis.to.clone();
    }
    if has_no_cells(&shape) {
        return node.output(0, kind, &shape, 0.0.into());
    }
    let (mut result, real) = (input, Kind::Plain(F64));
    let is_rounded = filter != "nearest" && !kind.storage().is_float();
    if is_rounded {
        let own = node.shape(input);
        result = node.compute(&[input], (real, &own), |_, given| {
            Ok(convert(given[0].cell(own.len()), kind, real))
        })?;
    }
    // The last axis goes first. Only along that one are cells looked up singly, and it then has the fewest rows.
    all.sort_by_key(|axis| std::cmp::Reverse(axis.number));
    for axis in &all {
        result = match filter {
            "nearest" => axis.pick(node, result, mode)?,
            "linear" | "bilinear" => axis.blend(node, result, mode, false)?,
            "cubic" => axis.blend(node, result, mode, true)?,
            other => bail!("there is no mode '{other}'"),
        };
    }
    if !is_rounded && !is_cropping {
        node.give(0, result);
        return Ok(());
    }
    let mut cell = node.operand(result).cell(shape.len());
    if is_rounded {
        let (least, most) = kind.storage().limits();
        let [least, most] =
            if let Kind::Plain(_) = kind { [least, most] } else { [0.0, most - least] };
        cell = convert(cell.round().max(least).min(most), real, kind);
    }
    let filling = convert(Expr::from(node.float("extrapolation_value", 0.0)).cast(F64), real, kind);
    for axis in all.iter().filter(|_| is_cropping) {
        let (x, last) = (axis.coordinate(mode, place(axis.number))?, (&axis.from - 1).number(F64));
        cell = x.clone().select(
            Less,
            0.0,
            filling.clone(),
            x.select(AtMost, last, cell, filling.clone()),
        );
    }
    node.output(0, kind, &shape, cell)
}

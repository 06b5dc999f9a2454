//! The operators that put cells in other places.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::{Affine, Var};
use hopt_passes::te::{MAX_CELLS, axes};

use super::MAX_OPERANDS;
use crate::onnx::context::{Context, Operand, axis, distinct_axes, number_of, within_limit};
use crate::onnx::tensors;
use crate::sizes::{Dim, has_no_cells};

/// The formula's own index, but for one axis.
pub fn moved(rank: usize, axis: usize, index: Affine) -> Vec<Affine> {
    let mut all = axes(0..rank);
    all[axis] = index;
    all
}

pub fn resized(shape: &[Dim], axis: usize, size: impl Into<Dim>) -> Vec<Dim> {
    [&shape[..axis], &[size.into()], &shape[axis + 1..]].concat()
}

pub fn transpose(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let order = distinct_axes(
        &node.integers("perm").unwrap_or((0..input.rank() as i64).rev().collect()),
        input.rank(),
    )?;
    ensure!(order.len() == input.rank(), "its perm does not have {} axes", input.rank());
    let (shape, mut index): (Vec<Dim>, _) =
        (order.iter().map(|from| input.shape[*from].clone()).collect(), axes(0..order.len()));
    if order.iter().filter(|from| input.shape[**from] != 1).is_sorted() {
        return node.view(&shape);
    }
    order.iter().zip(0..).for_each(|(from, to)| index[*from] = Var(to).into());
    node.output(0, input.kind, &shape, input.at(&index))
}

pub fn concat(node: &mut Context<'_, '_>) -> Result<()> {
    let first = node.input(0)?;

    let (rank, along) = (
        first.rank(),
        axis(node.attribute("axis").context("its axis is missing")?.integer, first.rank())?,
    );
    let (mut parts, mut end) = (Vec::new(), Dim::default());
    for at in 0..node.input_count() {
        let part = if at == 0 { first.clone() } else { node.required_like(at, &first)? };
        let fits = part.rank() == rank
            && node.same_shape(&resized(&part.shape, along, 0), &resized(&first.shape, along, 0));
        ensure!(fits, "{:?} and {:?} differ beside axis {along}", first.shape, part.shape);
        let cell = part.id.at(moved(rank, along, Var(along as u32) - &end));
        end = end + &part.shape[along];
        parts.extend((part.shape[along] != 0).then_some((cell, end.clone())));
    }
    let shape = resized(&first.shape, along, end);
    if has_no_cells(&shape) {
        parts.clear();
    }
    if parts.len() > MAX_OPERANDS {
        return node.join(first.kind, &shape);
    }
    let last = parts.pop().map_or(0.0.into(), |(cell, _)| cell);
    let formula = parts.into_iter().rfold(last, |rest, (cell, end)| {
        cell.where_inside(vec![Affine::from(end - 1) - Var(along as u32)], rest)
    });
    node.output(0, first.kind, &shape, formula)
}

pub fn split(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let (along, count) =
        (axis(node.integer("axis", 0), input.rank())?, node.output_count().max(1) as i64);
    let (size, mut start) = (&input.shape[along], Dim::default());
    ensure!(
        node.attribute("num_outputs").is_none() || node.optional(1).is_none(),
        "it has both split and num_outputs"
    );
    let stated = node.integer("num_outputs", count);
    ensure!(stated == count, "its num_outputs is {stated}, but it has {count} outputs");
    let each = size.ceil_div(count);
    // Before opset 18 the parts are equal, though a fixed size that does not divide is let pass.
    if node.opset < 18
        && size.fixed().is_none()
        && node.given(1).is_none()
        && node.attribute("split").is_none()
    {
        ensure!(
            node.same(size, size.floor_div(count) * count),
            "{size} cells do not split into {count} equal parts"
        );
    }
    let even = || (0..count).map(|at| (size - &each * at).max(0).min(&each)).collect();
    let given = node.sizes("split", 1)?.filter(|given| !given.is_empty());
    let is_even = given.is_none();
    let sizes = within_limit("split", given.unwrap_or_else(even), 0)?;
    let fits =
        || sizes.iter().all(|it| node.at_most(0, it)) && node.same(sizes.iter().sum::<Dim>(), size);
    ensure!(
        sizes.len() as i64 == count && (is_even || fits()),
        "{size} cells do not split into {count} parts of {sizes:?}"
    );
    let shapes = Vec::from_iter(sizes.into_iter().map(|size| resized(&input.shape, along, size)));
    if shapes.iter().filter(|shape| !has_no_cells(shape)).count() > MAX_OPERANDS {
        return node.divide(&shapes);
    }
    for (at, shape) in shapes.iter().enumerate() {
        let cell = input.at(&moved(input.rank(), along, Var(along as u32) + &start));
        node.output(at, input.kind, shape, cell)?;
        start = start + &shape[along];
    }
    Ok(())
}

pub fn slice(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, starts, ends) =
        (node.input(0)?, node.required_sizes("starts", 1)?, node.required_sizes("ends", 2)?);
    let along = distinct_axes(
        &node.list("axes", 3)?.unwrap_or((0..starts.len() as i64).collect()),
        input.rank(),
    )?;
    let steps = node.list("steps", 4)?.unwrap_or(vec![1; starts.len()]);
    ensure!(
        [ends.len(), along.len(), steps.len()] == [starts.len(); 3],
        "its starts, ends, axes and steps differ in number"
    );
    let (mut shape, mut index) = (input.shape.clone(), axes(0..input.rank()));
    for (at, axis) in along.into_iter().enumerate() {
        let (size, step) = (shape[axis].clone(), steps[at].clamp(-MAX_CELLS, MAX_CELLS));
        ensure!(step != 0, "a step is 0");
        let [start, end] = [&starts[at], &ends[at]].map(|place| from_end(place, &size));
        let [start, end] = match step > 0 {
            true => [start?, end?].map(|place| place.max(0).min(&size)),
            false => [start?.max(0).min(&size - 1), end?.max(-1).min(&size - 1)],
        };
        shape[axis] = ((end - &start) * step.signum()).max(0).ceil_div(step.abs());
        index[axis] = Var(axis as u32) * if shape[axis].range()[1] > 1 { step } else { 1 } + start;
    }
    if shape == input.shape && steps.iter().all(|step| *step > 0) {
        return node.view(&shape);
    }
    node.output(0, input.kind, &shape, input.at(&index))
}

/// A place on an axis, which is counted from the end if it is negative.
fn from_end(place: &Dim, size: &Dim) -> Result<Dim> {
    Ok(match place.fixed() {
        Some(MAX_CELLS..) => size.clone(),
        Some(number) if number <= -MAX_CELLS => (-1).into(),
        Some(number) => place + if number < 0 { size.clone() } else { 0.into() },
        None => within_limit("bounds", vec![place], i64::MIN)?[0].choose(0, size) + place,
    })
}

pub fn expand(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let given = node.required_sizes("shape", 1).and_then(|given| node.as_shape(given))?;
    let mut stretched = [input.clone()];
    let shape = node.broadcast(&mut stretched, &given)?;
    if tensors::cells(&shape)? == tensors::cells(&input.shape)? {
        return node.view(&shape);
    }
    node.output(0, input.kind, &shape, stretched[0].cell(shape.len()))
}

pub fn tile(node: &mut Context<'_, '_>) -> Result<()> {
    let (mut tiled, repeats) =
        (node.named(0)?, within_limit("repeats", node.required_sizes("repeats", 1)?, 0)?);
    let (kind, own) = (tiled.kind, node.shape(tiled));
    ensure!(repeats.len() == own.len(), "its repeats do not have {} numbers", own.len());
    let shape =
        node.as_shape(own.iter().zip(&repeats).map(|(size, repeats)| size * repeats).collect())?;
    let mut index = axes(0..shape.len());
    for axis in (0..own.len()).filter(|axis| repeats[*axis] != 1) {
        if let Some(size) = own[axis].fixed() {
            index[axis] = index[axis].modulo(size.max(1));
            continue;
        }
        // A remainder by a symbolic size is not affine, so the repeats get an axis of their own.
        let mut apart = node.shape(tiled);
        let (whole, rank) = (resized(&apart, axis, &shape[axis]), apart.len());
        apart.insert(axis, repeats[axis].clone());
        let repeated = node.compute(&[tiled], (kind, &apart), |_, given| {
            Ok(given[0].at(&[axes(0..axis), axes(axis + 1..rank + 1)].concat()))
        })?;
        tiled = node.reshaped(repeated, &whole)?;
    }
    let cell = node.operand(tiled).at(&index);
    node.output(0, kind, &shape, cell)
}

/// DepthToSpace and SpaceToDepth.
pub fn blocks(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, side) =
        (node.named(0)?, within_limit("blocksize", vec![node.integer("blocksize", 0)], 1)?[0]);
    let own = node.shape(input);
    let [batch, channels, height, width] = &own[..] else { bail!("it takes 4 axes, not {own:?}") };
    // Where each of the batch, the channel, the row, its block's row, the column and its block's
    // column stands when the blocks are in the channels.
    let places = match node.text("mode", "DCR") {
        "DCR" => [0, 3, 4, 1, 5, 2],
        "CRD" => [0, 1, 4, 2, 5, 3],
        other => bail!("there is no mode '{other}'"),
    };
    let inverse =
        [0, 1, 2, 3, 4, 5].map(|axis| places.iter().position(|it| *it == axis).unwrap_or(0));
    let is_to_space = node.operator() == "DepthToSpace";
    let [channels, height, width] = match is_to_space {
        true => [channels.floor_div(side * side), height.clone(), width.clone()],
        false => [channels.clone(), height.floor_div(side), width.floor_div(side)],
    };
    let deep = [batch.clone(), &channels * side * side, height.clone(), width.clone()];
    let wide = [batch.clone(), channels.clone(), &height * side, &width * side];
    let spread = [batch.clone(), channels, height, side.into(), width, side.into()];
    let (before, split, order, after) = match is_to_space {
        true => (deep, inverse.map(|axis| spread[axis].clone()), places, wide),
        false => (wide, spread, inverse, deep),
    };
    ensure!(node.same_shape(&own, &before), "{own:?} does not divide into blocks of {side}");
    let split = node.reshaped(input, &split)?;
    let turned = node.transposed(split, &order)?;
    node.reshaped(turned, &after).map(|result| node.give(0, result))
}

/// Pads one axis with cells of the input itself, once negative pads have cropped that.
fn extend(
    node: &mut Context<'_, '_>,
    input: &Operand,
    along: usize,
    [before, after]: [Dim; 2],
    mode: &str,
) -> Result<Operand> {
    let (first, size) = (-before.min(0), &input.shape[along] + before.min(0) + after.min(0));
    let (before, after) = (before.max(0), after.max(0));
    ensure!(node.at_most(1, &size), "mode '{mode}' has no cells to pad with");
    let place = Var(along as u32) - &before;
    let cell = |index: Affine| input.id.at(moved(input.rank(), along, index + &first));
    let (last, widest) = (Affine::from(&size - 1), before.max(&after));
    // A remainder by a symbolic size is not affine, so the pads may then go round only once.
    let is_near = |room: Dim| match size.fixed() {
        Some(_) => room.is_at_least(&widest),
        None => node.at_most(&widest, room),
    };
    let at_ends = |low: Affine, high: Affine| {
        let inside = cell(place.clone()).where_inside(vec![&last - &place], cell(high));
        inside.where_inside(vec![place.clone()], cell(low))
    };
    let formula = match mode {
        "wrap" if size.fixed().is_none() && is_near(size.clone()) => {
            at_ends(&place + &size, &place - &size)
        }
        "wrap" => cell(place.modulo(number_of("size", &size)?)),
        "edge" | "reflect" if mode == "edge" || size == 1 => {
            at_ends(Affine::default(), last.clone())
        }
        "reflect" if is_near(&size - 1) => at_ends(-place.clone(), last.clone() * 2 - &place),
        "reflect" => {
            let turn = place.modulo(2 * number_of("size", &size)? - 2);
            cell(turn.clone()).where_inside(vec![&last - &turn], cell(last * 2 - turn))
        }
        _ => bail!("there is no mode '{mode}'"),
    };
    node.map(&resized(&input.shape, along, before + size + after), formula)
}

pub fn pad(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, pads) =
        (node.input(0)?, within_limit("pads", node.required_sizes("pads", 1)?, -MAX_CELLS / 2)?);
    let (rank, mode) = (input.rank(), node.text("mode", "constant"));
    let along = distinct_axes(&node.list("axes", 3)?.unwrap_or((0..rank as i64).collect()), rank)?;
    ensure!(pads.len() == 2 * along.len(), "its pads must have {} numbers", 2 * along.len());
    let sides = along
        .iter()
        .enumerate()
        .map(|(at, axis)| (*axis, [pads[at].clone(), pads[along.len() + at].clone()]))
        .filter(|(_, sides)| *sides != [0, 0]);
    if mode != "constant" {
        let padded = sides.into_iter().try_fold(input.clone(), |padded, (axis, sides)| {
            extend(node, &padded, axis, sides, mode)
        })?;
        return node.output(0, input.kind, &padded.shape, padded.cell(rank));
    }
    let given = node.like(2, &input)?.filter(|value| !has_no_cells(&value.shape));
    ensure!(
        given.as_ref().is_none_or(|value| value.shape.iter().all(|size| node.same(size, 1))),
        "its constant_value must be one number"
    );
    let filling = given.map_or(node.float("value", 0.0).into(), |value| value.cell(value.rank()));
    let (mut shape, mut index, mut conditions) = (input.shape.clone(), axes(0..rank), Vec::new());
    for (axis, [before, after]) in sides {
        index[axis] = &index[axis] - &before;
        conditions.extend([index[axis].clone(), Affine::from(&shape[axis] - 1) - &index[axis]]);
        shape[axis] = &shape[axis] + before + after;
    }
    let shape = node.as_shape(shape)?;
    let formula = if has_no_cells(&input.shape) {
        filling
    } else {
        input.id.at(index).where_inside(conditions, filling)
    };
    node.output(0, input.kind, &shape, formula)
}

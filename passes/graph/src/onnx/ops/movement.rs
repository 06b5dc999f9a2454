//! The operators that put cells in other places.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::{Affine, Comparison, Scalar, Var};
use hopt_passes::te::{Cells, Expr, MAX_CELLS, axes};

use super::MAX_OPERANDS;
use crate::Kind;
use crate::onnx::context::{Context, Operand, axis, broadcast, distinct_axes, within_limit};
use crate::onnx::tensors;

/// The formula's own index, but for one axis.
fn moved(rank: usize, axis: usize, index: Affine) -> Vec<Affine> {
    let mut all = axes(0..rank);
    all[axis] = index;
    all
}

fn resized(shape: &[i64], axis: usize, size: i64) -> Vec<i64> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

pub fn transpose(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let order = distinct_axes(
        &node.integers("perm").unwrap_or((0..input.rank() as i64).rev().collect()),
        input.rank(),
    )?;
    ensure!(order.len() == input.rank(), "its perm does not have {} axes", input.rank());
    let (shape, mut index): (Vec<i64>, _) =
        (order.iter().map(|from| input.shape[*from]).collect(), axes(0..order.len()));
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
    let (mut parts, mut end) = (Vec::new(), 0);
    for at in 0..node.input_count() {
        let part = if at == 0 { first.clone() } else { node.required_like(at, &first)? };
        let fits = part.rank() == rank
            && resized(&part.shape, along, 0) == resized(&first.shape, along, 0);
        ensure!(fits, "{:?} and {:?} differ beside axis {along}", first.shape, part.shape);
        let cell = part.id.at(moved(rank, along, Var(along as u32) - end));
        end += part.shape[along];
        parts.extend((part.shape[along] > 0).then_some((cell, end)));
    }
    let shape = resized(&first.shape, along, end);
    if shape.contains(&0) {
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
    let (size, mut start) = (input.shape[along], 0);
    ensure!(
        node.attribute("num_outputs").is_none() || node.optional(1).is_none(),
        "it has both split and num_outputs"
    );
    let stated = node.integer("num_outputs", count);
    ensure!(stated == count, "its num_outputs is {stated}, but it has {count} outputs");
    let each = (size + count - 1) / count;
    let even = || (0..count).map(|at| (size - at * each).clamp(0, each)).collect();
    let sizes = within_limit(
        "split",
        node.list("split", 1)?.filter(|given| !given.is_empty()).unwrap_or_else(even),
        0,
    )?;
    ensure!(
        sizes.len() as i64 == count && sizes.iter().sum::<i64>() == size,
        "{size} cells do not split into {count} parts of {sizes:?}"
    );
    let shapes = Vec::from_iter(sizes.into_iter().map(|size| resized(&input.shape, along, size)));
    if shapes.iter().filter(|shape| !shape.contains(&0)).count() > MAX_OPERANDS {
        return node.divide(&shapes);
    }
    for (at, shape) in shapes.iter().enumerate() {
        let cell = input.at(&moved(input.rank(), along, Var(along as u32) + start));
        node.output(at, input.kind, shape, cell)?;
        start += shape[along];
    }
    Ok(())
}

pub fn slice(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, starts, ends) =
        (node.input(0)?, node.required_list("starts", 1)?, node.required_list("ends", 2)?);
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
        let (size, step) = (shape[axis], steps[at].clamp(-MAX_CELLS, MAX_CELLS));
        ensure!(step != 0, "a step is 0");
        let [start, end] =
            [starts[at], ends[at]].map(|place| if place < 0 { place + size } else { place });
        let (start, end) = if step > 0 {
            (start.clamp(0, size), end.clamp(0, size))
        } else {
            (start.max(0).min(size - 1), end.clamp(-1, size - 1))
        };
        shape[axis] = (((end - start) * step.signum()).max(0) + step.abs() - 1) / step.abs();
        index[axis] = Var(axis as u32) * if shape[axis] > 1 { step } else { 0 } + start;
    }
    node.output(0, input.kind, &shape, input.at(&index))
}

pub fn gather(node: &mut Context<'_, '_>) -> Result<()> {
    let (data, indices) = (node.input(0)?, node.input(1)?);
    ensure!(
        matches!(indices.kind, Kind::Plain(Scalar::I32 | Scalar::I64)),
        "its indices must be i32 or i64, not {}",
        indices.kind
    );
    let along = axis(node.integer("axis", 0), data.rank())?;
    let (size, after) = (data.shape[along], along + indices.rank());
    let shape = [&data.shape[..along], &indices.shape, &data.shape[along + 1..]].concat();
    let message =
        format!("an index of Gather is out of range: it must be from {} to {}", -size, size - 1);
    let known = node.peek(1).map(Cells::into_integers);
    match &known {
        Some(known) => ensure!(known.iter().all(|index| (-size..size).contains(index)), message),
        None if size == 0 => bail!(message),
        None => node.check(1, &message, |index| {
            let index = index.cast(Scalar::I64);
            index.clone().select(
                Comparison::Less,
                -size as f64,
                1.0,
                index.select(Comparison::Less, size as f64, 0.0, 1.0),
            )
        })?,
    }
    let mut index = [axes(0..along), vec![Affine::default()], axes(after..shape.len())].concat();
    if let Some(&[only]) = known.as_deref() {
        index[along] = only.rem_euclid(size).into();
        return node.output(0, data.kind, &shape, data.id.at(index));
    }
    let given = indices.at(&axes(along..after)).cast(Scalar::I64);
    let position =
        Box::new(given.clone().select(Comparison::Less, 0.0, given.clone() + size as f64, given));
    node.output(
        0,
        data.kind,
        &shape,
        Expr::Lookup { tensor: data.id, index, axis: along, position },
    )
}

pub fn expand(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let shape = broadcast(&[&input.shape, &node.required_list("shape", 1)?])?;
    if tensors::cells(&shape)? == tensors::cells(&input.shape)? {
        return node.view(&shape);
    }
    node.output(0, input.kind, &shape, input.cell(shape.len()))
}

pub fn tile(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, repeats) =
        (node.input(0)?, within_limit("repeats", node.required_list("repeats", 1)?, 0)?);
    ensure!(repeats.len() == input.rank(), "its repeats do not have {} numbers", input.rank());
    let shape: Vec<i64> =
        input.shape.iter().zip(&repeats).map(|(size, repeats)| size * repeats).collect();
    let wrapped = |(at, index): (usize, Affine)| {
        if repeats[at] > 1 { index.modulo(input.shape[at].max(1)) } else { index }
    };
    node.output(
        0,
        input.kind,
        &shape,
        input.at(&axes(0..shape.len()).into_iter().enumerate().map(wrapped).collect::<Vec<_>>()),
    )
}

/// Pads one axis with cells of the input itself, once negative pads have cropped that.
fn extend(
    node: &mut Context<'_, '_>,
    input: &Operand,
    along: usize,
    [before, after]: [i64; 2],
    mode: &str,
) -> Result<Operand> {
    let (first, size) = (-before.min(0), input.shape[along] + before.min(0) + after.min(0));
    let (before, after) = (before.max(0), after.max(0));
    ensure!(size > 0, "mode '{mode}' has no cells to pad with");
    let place = Var(along as u32) - before;
    let cell = |index: Affine| input.id.at(moved(input.rank(), along, index + first));
    let last = Affine::from(size - 1);
    let formula = match mode {
        "wrap" => cell(place.modulo(size)),
        "reflect" if size > 1 && before.max(after) >= size => {
            let turn = place.modulo(2 * size - 2);
            cell(turn.clone()).where_inside(vec![&last - &turn], cell(last * 2 - turn))
        }
        "edge" | "reflect" => {
            let [low, high] = if mode == "edge" || size == 1 {
                [Affine::default(), last.clone()]
            } else {
                [-place.clone(), last.clone() * 2 - &place]
            };
            cell(place.clone())
                .where_inside(vec![last - &place], cell(high))
                .where_inside(vec![place], cell(low))
        }
        _ => bail!("there is no mode '{mode}'"),
    };
    node.map(&resized(&input.shape, along, before + size + after), formula)
}

pub fn pad(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, pads) =
        (node.input(0)?, within_limit("pads", node.required_list("pads", 1)?, -MAX_CELLS / 2)?);
    let (rank, mode) = (input.rank(), node.text("mode", "constant"));
    let along = distinct_axes(&node.list("axes", 3)?.unwrap_or((0..rank as i64).collect()), rank)?;
    ensure!(pads.len() == 2 * along.len(), "its pads must have {} numbers", 2 * along.len());
    let sides = along
        .iter()
        .enumerate()
        .map(|(at, axis)| (*axis, [pads[at], pads[along.len() + at]]))
        .filter(|(_, sides)| *sides != [0, 0]);
    if mode != "constant" {
        let padded = sides.into_iter().try_fold(input.clone(), |padded, (axis, sides)| {
            extend(node, &padded, axis, sides, mode)
        })?;
        return node.output(0, input.kind, &padded.shape, padded.cell(rank));
    }
    let given = node.like(2, &input)?.filter(|value| !value.shape.contains(&0));
    ensure!(
        given.as_ref().is_none_or(|value| value.shape.iter().all(|size| *size == 1)),
        "its constant_value must be one number"
    );
    let filling = given.map_or(node.float("value", 0.0).into(), |value| value.cell(value.rank()));
    let (mut shape, mut index, mut conditions) = (input.shape.clone(), axes(0..rank), Vec::new());
    for (axis, [before, after]) in sides {
        index[axis] = &index[axis] - before;
        conditions.extend([index[axis].clone(), Affine::from(shape[axis] - 1) - &index[axis]]);
        shape[axis] += before + after;
    }
    let formula = if input.shape.contains(&0) {
        filling
    } else {
        input.id.at(index).where_inside(conditions, filling)
    };
    node.output(0, input.kind, &shape, formula)
}

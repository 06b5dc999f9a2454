//! The operators that read cells at places which other cells name.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::Comparison::{AtMost, Equal, Less};
use hopt_passes::ir::{Affine, Scalar, Var};
use hopt_passes::te::{Cells, Expr, axes};

use super::movement::moved;
use super::numbers::convert;
use crate::onnx::compose::INDEX;
use crate::onnx::context::{Context, Operand, axis, number_of};
use crate::onnx::importer::Named;
use crate::{Dim, Kind};

/// The cell of `data` at `index`, but for one axis, along which a value gives the place.
pub fn lookup(data: &Operand, mut index: Vec<Affine>, axis: usize, position: Expr) -> Expr {
    index[axis] = Affine::default();
    Expr::Lookup { tensor: data.id, index, axis, position: position.into() }
}

/// The number of the cell at these places, in a tensor of this shape.
pub fn flat(places: impl Iterator<Item = Expr>, shape: &[Dim]) -> Expr {
    let step = |number: Option<Expr>, (place, size): (Expr, &Dim)| {
        Some(number.map_or(place.clone(), |number| number * size.number(Scalar::I64) + place))
    };
    places.zip(shape).fold(None, step).unwrap_or(Expr::Index(Affine::default()))
}

pub fn place(axis: usize) -> Expr {
    Expr::Index(Var(axis as u32).into())
}

/// An index, which counts from the end if it is negative, as a place.
pub fn from_end(index: Expr, size: &Dim) -> Expr {
    let index = index.cast(Scalar::I64);
    index.clone().select(Less, 0.0, index.clone() + size.number(Scalar::I64), index)
}

/// 1 if an index is out of range, and else 0.
fn is_outside(index: Expr, size: &Dim) -> Expr {
    let (index, [low, high]) =
        (index.cast(Scalar::I64), [&-size, size].map(|it| it.number(Scalar::I64)));
    index.clone().select(Less, low, 1.0, index.select(Less, high, 0.0, 1.0))
}

/// Input number `at`.
pub fn indices(node: &Context<'_, '_>, at: usize) -> Result<Named> {
    let indices = node.named(at)?;
    ensure!(
        matches!(indices.kind, Kind::Plain(Scalar::I32 | Scalar::I64)),
        "its indices must be i32 or i64, not {}",
        indices.kind
    );
    Ok(indices)
}

/// Refuses constant indices that are out of range, and has each call check others. Returns the constants.
pub fn check_range(
    node: &mut Context<'_, '_>,
    indices: Named,
    size: &Dim,
) -> Result<Option<Vec<i64>>> {
    let (operator, [first, last]) = (node.operator(), [-size, size - 1].map(|it| it.by_inputs()));
    let message =
        format!("an index of {operator} is out of range: it must be from {first} to {last}");
    let known = node.peek(indices).map(Cells::into_integers);
    match &known {
        Some(known) => {
            let needed =
                known.iter().map(|index| index.saturating_add(1).max(index.saturating_neg())).max();
            ensure!(node.at_most(needed.unwrap_or(0).min(1 << 40), size), message);
        }
        None if *size == 0 => bail!(message),
        None => node.check(indices, &message, |index| is_outside(index, size))?,
    }
    Ok(known)
}

pub fn gather(node: &mut Context<'_, '_>) -> Result<()> {
    let (data, given) = (node.input(0)?, indices(node, 1)?);
    let (indices, along) = (node.operand(given), axis(node.integer("axis", 0), data.rank())?);
    let (size, after) = (&data.shape[along], along + indices.rank());
    let shape = [&data.shape[..along], &indices.shape, &data.shape[along + 1..]].concat();
    let mut index = [axes(0..along), vec![Affine::default()], axes(after..shape.len())].concat();
    if let Some(&[only]) = check_range(node, given, size)?.as_deref() {
        index[along] = if only < 0 { (size + only).into() } else { only.into() };
        return node.output(0, data.kind, &shape, data.id.at(index));
    }
    let position = from_end(indices.at(&axes(along..after)), size);
    node.output(0, data.kind, &shape, lookup(&data, index, along, position))
}

/// The axis of GatherElements or ScatterElements, once its indices are checked.
pub fn axis_of_elements(node: &mut Context<'_, '_>, data: &[Dim], indices: Named) -> Result<usize> {
    let (shape, along) = (node.shape(indices), axis(node.integer("axis", 0), data.len())?);
    let fits = |axis: usize| axis == along || node.at_most(&shape[axis], &data[axis]);
    ensure!(
        shape.len() == data.len() && (0..data.len()).all(fits),
        "indices of shape {shape:?} do not fit {data:?}"
    );
    check_range(node, indices, &data[along]).map(|_| along)
}

pub fn gather_elements(node: &mut Context<'_, '_>) -> Result<()> {
    let (data, given) = (node.input(0)?, indices(node, 1)?);
    let (along, indices) = (axis_of_elements(node, &data.shape, given)?, node.operand(given));
    let position = from_end(indices.cell(data.rank()), &data.shape[along]);
    node.output(0, data.kind, &indices.shape, lookup(&data, axes(0..data.rank()), along, position))
}

/// For indices whose last axis has a place on each of the first axes of `sizes`: the number of the
/// slice that each names, and how many axes that takes. A call fails if one is out of range.
pub fn slices_named(
    node: &mut Context<'_, '_>,
    indices: Named,
    sizes: &[Dim],
) -> Result<(Named, usize)> {
    let shape = node.shape(indices);
    let (depth, outer) = shape.split_last().context("its indices must have an axis")?;
    let depth = number_of("indices' last axis", depth)? as usize;
    let sizes = sizes
        .get(..depth)
        .with_context(|| format!("{sizes:?} has fewer axes than its indices name"))?;
    let numbers = node.compute(&[indices], (INDEX, outer), |_, given| {
        let index =
            |at: usize| given[0].at(&[axes(0..outer.len()), vec![(at as i64).into()]].concat());
        let number = flat((0..depth).map(|at| from_end(index(at), &sizes[at])), sizes);
        let marked =
            |number, at: usize| is_outside(index(at), &sizes[at]).select(Equal, 0.0, number, -1.0);
        Ok((0..depth).fold(number, marked))
    })?;
    let spelled = Vec::from_iter(sizes.iter().map(Dim::by_inputs)).join(", ");
    let message =
        format!("an index of {} is out of range for the sizes [{spelled}]", node.operator());
    node.check(numbers, &message, |number| number.select(Less, 0.0, 1.0, 0.0))?;
    Ok((numbers, depth))
}

pub fn gather_nd(node: &mut Context<'_, '_>) -> Result<()> {
    let (data, indices) = (node.named(0)?, indices(node, 1)?);
    let (own, outer) = (node.shape(data), node.shape(indices));
    let batch = usize::try_from(node.integer("batch_dims", 0)).unwrap_or(usize::MAX);
    ensure!(
        batch < own.len().min(outer.len()) && node.same_shape(&own[..batch], &outer[..batch]),
        "{own:?} and {outer:?} do not share the axes of its batch_dims"
    );
    let (numbers, depth) = slices_named(node, indices, &own[batch..])?;
    let (slice, count) = (&own[batch + depth..], own[batch..batch + depth].iter().product::<Dim>());
    let (shape, rank) = ([&outer[..outer.len() - 1], slice].concat(), outer.len() - 1);
    ensure!(count != 0 || crate::sizes::has_no_cells(&shape), "it has no cells to gather");
    let data = node.reshaped(data, &[&own[..batch], &[count], slice].concat())?;
    let [data, numbers] = [data, numbers].map(|named| node.operand(named));
    let index = [axes(0..batch + 1), axes(rank..shape.len())].concat();
    node.output(0, data.kind, &shape, lookup(&data, index, batch, numbers.cell(rank)))
}

pub fn one_hot(node: &mut Context<'_, '_>) -> Result<()> {
    let (indices, values) = (node.input(0)?, node.input(2)?);
    let depth = node.required_sizes("depth", 1).and_then(|depth| node.as_shape(depth))?;
    ensure!(depth.len() == 1, "its depth must be one number");
    ensure!(node.same_shape(&values.shape, &[2.into()]), "its values must have the shape [2]");
    let (along, rank) = (axis(node.integer("axis", -1), indices.rank() + 1)?, indices.rank() + 1);
    let index =
        convert(indices.at(&[axes(0..along), axes(along + 1..rank)].concat()), indices.kind, INDEX);
    let index = if node.opset < 11 { index } else { from_end(index, &depth[0]) };
    let shape = [&indices.shape[..along], &depth, &indices.shape[along..]].concat();
    node.output(
        0,
        values.kind,
        &shape,
        index.select(Equal, place(along), values.id.at([1]), values.id.at([0])),
    )
}

pub fn trilu(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let (rank, k) = (input.rank(), node.optional(1));
    ensure!(rank >= 2, "it takes matrices, not {:?}", input.shape);
    let is_number = |k: &Operand| k.kind == INDEX && k.shape.iter().all(|size| node.same(size, 1));
    ensure!(k.as_ref().is_none_or(is_number), "its k must be one i64");
    let diagonal = k.map_or(0.0.into(), |k| k.cell(k.rank()));
    let own = Expr::Index(Var(rank as u32 - 1) - Var(rank as u32 - 2));
    let [low, high] = if node.integer("upper", 1) != 0 { [diagonal, own] } else { [own, diagonal] };
    node.output(0, input.kind, &input.shape, low.select(AtMost, high, input.cell(rank), 0.0))
}

/// Has each call check that the lengths of a batch are from 0 to `most`.
pub fn check_lengths(
    node: &mut Context<'_, '_>,
    lengths: Named,
    batch: &Dim,
    most: &Dim,
) -> Result<()> {
    ensure!(
        !lengths.kind.storage().is_float()
            && node.same_shape(&node.shape(lengths), std::slice::from_ref(batch)),
        "its lengths must be integers of the shape [{batch}]"
    );
    let message = format!(
        "a length of {} is out of range: it must be from 0 to {}",
        node.operator(),
        most.by_inputs()
    );
    node.check(lengths, &message, |length| {
        let length = length.cast(Scalar::I64);
        length.clone().select(
            Less,
            0.0,
            1.0,
            length.select(AtMost, most.number(Scalar::I64), 0.0, 1.0),
        )
    })
}

pub fn reverse_sequence(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, lengths) = (node.input(0)?, node.named(1)?);
    let (batch, time) = match (node.integer("batch_axis", 1), node.integer("time_axis", 0)) {
        (1, 0) if input.rank() >= 2 => (1, 0),
        (0, 1) if input.rank() >= 2 => (0, 1),
        _ => bail!("its batch and its time must be the first two axes"),
    };
    check_lengths(node, lengths, &input.shape[batch], &input.shape[time])?;
    let length = node.operand(lengths).at(&axes(batch..batch + 1)).cast(Scalar::I64);
    let position =
        place(time).select(Less, length.clone(), length - place(time) - 1.0, place(time));
    let index = moved(input.rank(), time, Affine::default());
    node.output(0, input.kind, &input.shape, lookup(&input, index, time, position))
}

//! The operators that go through their cells in order: scatters, running totals and TopK.

use anyhow::{Context as _, Result, bail, ensure};
use hopt_passes::ir::{Affine, Binary, Reduction, Scalar, Var};
use hopt_passes::te::{Expr, axes};

use super::indexing::{axis_of_elements, flat, from_end, indices, lookup, place, slices_named};
use super::movement::{moved, resized};
use super::numbers::{convert, ordered};
use crate::onnx::compose::INDEX;
use crate::onnx::context::{Context, axis};
use crate::onnx::importer::Named;
use crate::sizes::has_no_cells;
use crate::{Builtin, Dim, Kind, Work};

/// The same formula of each cell, as a value of another type.
fn mapped(
    node: &mut Context<'_, '_>,
    input: Named,
    kind: Kind,
    formula: impl Fn(Expr) -> Expr,
) -> Result<Named> {
    let shape = node.shape(input);
    node.compute(&[input], (kind, &shape), |_, given| Ok(formula(given[0].cell(shape.len()))))
}

/// `operands` are the data, the positions and the updates, as [`Builtin::Scatter`] takes them.
fn scatter_rows(
    node: &mut Context<'_, '_>,
    operands: [Named; 3],
    combine: Option<Reduction>,
) -> Result<Named> {
    let values = operands.map(|operand| node.widened(operand));
    let result = node.fresh_like(values[0], &node.shape(operands[0]))?;
    let element = operands[0].kind.storage().arithmetic();
    node.push(values.into(), vec![result], Work::Builtin(Builtin::Scatter { element, combine }));
    Ok(Named { value: result, ..operands[0] })
}

/// The old cell counts as one of the terms. A mean of integers is rounded down.
fn scatter_mean(
    node: &mut Context<'_, '_>,
    [data, positions, updates]: [Named; 3],
) -> Result<Named> {
    let (kind, shape) = (data.kind, node.shape(data));
    let wide = if kind.storage().is_float() { kind } else { INDEX };
    let mut total = |term: &dyn Fn(Expr) -> Expr| {
        let operands =
            [mapped(node, data, wide, term)?, positions, mapped(node, updates, wide, term)?];
        scatter_rows(node, operands, Some(Reduction::Add))
    };
    let totals = [total(&|cell| convert(cell, kind, wide))?, total(&|_| 1.0.into())?];
    node.compute(&totals, (kind, &shape), |_, given| {
        let [sum, count] = [0, 1].map(|at| given[at].cell(2));
        let rest = sum.clone().combine(Binary::Mod, count.clone());
        Ok(if wide == INDEX { (sum - rest) / count } else { sum / count })
    })
}

/// The first `depth` axes of the data make its rows, whose numbers `positions` has.
fn scatter(
    node: &mut Context<'_, '_>,
    positions: Named,
    depth: usize,
    updates: Named,
) -> Result<()> {
    let data = node.named(0)?;
    let (kind, shape) = (data.kind, node.shape(data));
    let [rows, width, count] = [&shape[..depth], &shape[depth..], &node.shape(positions)]
        .map(|it| it.iter().product::<Dim>());
    let mut operands = [
        node.reshaped(data, &[rows, width.clone()])?,
        node.reshaped(positions, std::slice::from_ref(&count))?,
        node.reshaped(updates, &[count, width])?,
    ];
    let result = match (node.text("reduction", "none"), kind) {
        _ if has_no_cells(&node.shape(updates)) => data,
        ("none", _) => scatter_rows(node, operands, None)?,
        ("add" | "max", Kind::Bool) => scatter_rows(node, operands, Some(Reduction::Max))?,
        ("add", _) => scatter_rows(node, operands, Some(Reduction::Add))?,
        ("mul", _) => scatter_rows(node, operands, Some(Reduction::Mul))?,
        ("mean", _) => scatter_mean(node, operands)?,
        (name @ ("max" | "min"), _) => {
            let flip = |node: &mut Context<'_, '_>, named| match kind {
                Kind::Unsigned(_) => mapped(node, named, kind, |cell| ordered(cell, kind)),
                _ => Ok(named),
            };
            (operands[0], operands[2]) = (flip(node, operands[0])?, flip(node, operands[2])?);
            let extreme = if name == "max" { Reduction::Max } else { Reduction::Min };
            scatter_rows(node, operands, Some(extreme)).and_then(|result| flip(node, result))?
        }
        (other, _) => bail!("there is no reduction '{other}'"),
    };
    node.reshaped(result, &shape).map(|result| node.give(0, result))
}

pub fn scatter_nd(node: &mut Context<'_, '_>) -> Result<()> {
    let data = node.named(0)?;
    let (shape, updates) = (node.shape(data), node.named_like(2, data.kind)?);
    let (positions, depth) = slices_named(node, indices(node, 1)?, &shape)?;
    let wanted = [&node.shape(positions), &shape[depth..]].concat();
    ensure!(
        node.same_shape(&node.shape(updates), &wanted),
        "its updates must have the shape {wanted:?}"
    );
    scatter(node, positions, depth, updates)
}

pub fn scatter_elements(node: &mut Context<'_, '_>) -> Result<()> {
    let (data, indices) = (node.named(0)?, indices(node, 1)?);
    let (shape, own, updates) =
        (node.shape(data), node.shape(indices), node.named_like(2, data.kind)?);
    ensure!(node.same_shape(&node.shape(updates), &own), "its updates must have the shape {own:?}");
    let along = axis_of_elements(node, &shape, indices)?;
    let positions = node.compute(&[indices], (INDEX, &own), |_, given| {
        let named = || from_end(given[0].cell(own.len()), &shape[along]);
        Ok(flat(
            (0..own.len()).map(|axis| if axis == along { named() } else { place(axis) }),
            &shape,
        ))
    })?;
    scatter(node, positions, shape.len(), updates)
}

/// CumSum and CumProd. The lowering finds that each cell takes one more term than its neighbour.
pub fn running_total(node: &mut Context<'_, '_>) -> Result<()> {
    let input = node.input(0)?;
    let [given] = node.required_list("axis", 1)?[..] else { bail!("its axis must be one number") };
    let (along, rank) = (axis(given, input.rank())?, input.rank());
    let kind = if node.operator() == "CumSum" { Reduction::Add } else { Reduction::Mul };
    let (own, other) = (Var(along as u32), Var(rank as u32));
    let distance: Affine = if node.is_set("reverse") { other - own } else { own - other };
    let identity = Expr::Constant(kind.identity(input.kind.storage()));
    let term = input.at(&moved(rank, along, other.into()));
    let term = term.where_inside(vec![distance - i64::from(node.is_set("exclusive"))], identity);
    let totals = node.reduce(&input.shape, kind, &input.shape[along..=along], term)?;
    node.output(0, input.kind, &input.shape, totals.cell(rank))
}

/// Its results are always sorted.
pub fn top_k(node: &mut Context<'_, '_>) -> Result<()> {
    let (input, stated) = (node.named(0)?, node.attribute("k").map(|k| vec![Dim::from(k.integer)]));
    let (kind, shape) = (input.kind, node.shape(input));
    let count = node
        .sizes("K", 1)?
        .or(stated)
        .filter(|it| it.len() == 1)
        .context("its K must be one number")?;
    let (along, last, count) = (
        axis(node.integer("axis", -1), shape.len())?,
        shape.len() - 1,
        node.as_shape(count)?.remove(0),
    );
    ensure!(
        node.at_most(&count, &shape[along]),
        "it cannot take {count} of {} cells",
        shape[along]
    );

    let element = if kind.storage().is_float() { Scalar::F64 } else { Scalar::I64 };
    let keys = mapped(node, input, Kind::Plain(element), |cell| ordered(cell, kind).cast(element))?;
    let keys = node.with_axis_moved(keys, along, last)?;
    let turned = node.shape(keys);
    let rows: Dim = turned[..last].iter().product();
    let keys = node.reshaped(keys, &[rows.clone(), turned[last].clone()])?;
    let any_index = node.number(INDEX, 0.0).value;
    let places = Named { value: node.fresh_like(any_index, &[rows, count.clone()])?, kind: INDEX };
    let builtin = Builtin::Extremes { element, are_greatest: node.integer("largest", 1) != 0 };
    node.push(vec![keys.value], vec![places.value], Work::Builtin(builtin));
    let places = node.reshaped(places, &resized(&turned, last, &count))?;
    let places = node.with_axis_moved(places, last, along)?;
    node.give(1, places);

    let [input, places] = [input, places].map(|named| node.operand(named));
    let formula = lookup(&input, axes(0..shape.len()), along, places.cell(shape.len()));
    node.output(0, kind, &resized(&shape, along, count), formula)
}

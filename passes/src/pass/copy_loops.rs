//! Vectorizes the loops that pack or scale, for whichever of `-hopt-vect` and `-hopt-copy` runs
//! second. A loop that cannot be vectorized stays as it is.

use super::vect::short_width;
use super::{has_vectors, is_innermost, loops_around, new_loops};
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Access, Kernel, Loop, Role, Stmt, Var, loops, substitute};
use crate::machine::Machine;
use crate::primitives::{Copies, Region, Tail, interleave, peel, simplify, trip_counts};
use crate::primitives::{unroll_fully, vectorize, version_by_trips};

/// Rows up to this many elements are copied without a loop.
const MAX_SHORT_ROW: i64 = 128;

/// Vectorizes the copy loops in and at the loop over `var`.
pub fn vectorize_nest(kernel: &mut Kernel, var: Var, machine: &Machine) {
    let place = kernel.place(var);
    let nest = loops(&kernel.block(&place)[place.position..=place.position]);
    let is_due =
        |each: &&Loop| each.is(Role::Copy) && is_innermost(each) && !has_vectors(&each.body);
    let rows: Vec<Var> = nest.into_iter().filter(is_due).map(|each| each.var).collect();
    rows.into_iter().for_each(|row| _ = vectorize_row(kernel, row, machine));
    simplify(kernel);
}

pub fn vectorize_all(kernel: &mut Kernel, machine: &Machine) {
    let is_due =
        |each: &Loop| each.is(Role::Copy) && is_innermost(each) && !has_vectors(&each.body);
    for row in kernel.loops_where(is_due) {
        _ = vectorize_row(kernel, row, machine);
    }
}

fn vectorize_row(kernel: &mut Kernel, row: Var, machine: &Machine) -> Result<(), Refusal> {
    drop_idle_loops_around(kernel, row);
    let accesses: Vec<Access> =
        kernel.get(row).body.iter().filter_map(Stmt::access).cloned().collect();
    let (Some(source), Some(target)) = (accesses.first(), accesses.last()) else { return Ok(()) };
    let runs_along = |access: &Access, var: Var| {
        access
            .axis_stepped_by(var)
            .is_some_and(|axis| kernel.buffer(access.buffer).is_contiguous_along(axis))
    };
    let lanes = machine.lanes(kernel.buffer(target.buffer).element);
    let outer =
        loops_around(kernel, row).last().filter(|each| each.is(Role::Copy)).map(|each| each.var);
    match outer {
        _ if !runs_along(target, row) => Ok(()),
        _ if runs_along(source, row) => copy_along(kernel, row, lanes, machine),
        Some(outer) if runs_along(source, outer) => transpose(kernel, outer, row, lanes),
        _ => Ok(()),
    }
}

/// An axis along which the block is one cell thick would part the two loops of a transposition.
fn drop_idle_loops_around(kernel: &mut Kernel, row: Var) {
    let is_idle = |each: &&&Loop| each.is(Role::Copy) && each.constant_trips() == Some(1);
    while let Some(idle) = loops_around(kernel, row).last().filter(is_idle) {
        let (var, first, mut body) = (idle.var, idle.lower[0].clone(), idle.body.clone());
        substitute(&mut body, &|other| (other == var).then(|| first.clone()));
        kernel.replace(var, body);
    }
}

fn copy_along(kernel: &mut Kernel, row: Var, lanes: i64, machine: &Machine) -> Result<(), Refusal> {
    let Some(counts) = trip_counts(kernel, row, MAX_SHORT_ROW) else {
        return vectorize(kernel, row, lanes, Tail::Peel).map(drop);
    };
    let Some(most) = counts.first().copied().filter(|most| *most > 1) else { return Ok(()) };
    let width = lanes.min(short_width(kernel.get(row), most, machine));
    let exact = if counts.len() <= 3 { &counts[..] } else { &counts[..1] };
    for version in new_loops(
        kernel,
        |_| true,
        |kernel| version_by_trips(kernel, row, Region::Loop(row), exact),
    )? {
        vectorize(kernel, version, width, Tail::Mask)?;
        _ = unroll_fully(kernel, version, Copies::InSequence);
    }
    Ok(())
}

/// `along` runs with the source's rows, and `across`, inside it, with the target's.
fn transpose(kernel: &mut Kernel, along: Var, across: Var, lanes: i64) -> Result<(), Refusal> {
    let counts = trip_counts(kernel, across, MAX_SHORT_ROW).unwrap_or_default();
    let is_long = Facts::around(kernel, along)
        .max_trips(kernel.get(along))
        .is_none_or(|trips| trips >= lanes);
    if counts.is_empty() || !is_long {
        return Ok(());
    }
    let version =
        |kernel: &mut Kernel| version_by_trips(kernel, across, Region::Loop(along), &counts[..1]);
    let [along, across, ..] = new_loops(kernel, |_| true, version)?[..] else { return Ok(()) };
    peel(kernel, along, lanes)?;
    vectorize(kernel, along, lanes, Tail::Mask)?;
    unroll_fully(kernel, across, Copies::InSequence)?;
    simplify(kernel);
    interleave(kernel);
    Ok(())
}

//! `-hopt-unroll`: unrolls and jams the register tile, and unrolls k by K_U.
//!
//! The tile's cells become separate statements, which `-hopt-scalrep` can keep in registers. Each
//! size of edge tile gets an exact version, so edges run in registers too.

use super::{Remarks, enclosing, has_vectors, is_innermost, loops_around, loops_with};
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Kernel, Role, Stmt, Var, count, loops};
use crate::machine::Machine;
use crate::primitives::{
    Copies, Region, peel, simplify, trip_counts, unroll, unroll_fully, version_by_trips,
};

/// The most cells that the versions of one side of a tile may have in all. Past that, edge tiles
/// keep their loops.
const MAX_VERSIONED_CELLS: i64 = 512;

pub fn run(kernel: &mut Kernel, _: &Machine) -> Result<Remarks, Refusal> {
    let before = kernel.body.clone();
    unroll_tiles(kernel)?;
    unroll_depths(kernel)?;
    if kernel.body == before {
        return Ok(vec![
            "nothing is unrolled: there is no register tile of constant size, and no K_U".into(),
        ]);
    }
    simplify(kernel);
    Ok(Remarks::new())
}

/// The most cells that one iteration of a register loop covers.
fn cells_within(kernel: &Kernel, var: Var) -> i64 {
    let inner = loops(&kernel.get(var).body).into_iter().filter(|each| each.is(Role::Register));
    inner.filter_map(|each| Facts::around(kernel, each.var).max_trips(each)).max().unwrap_or(1)
}

fn make_sides_constant(kernel: &mut Kernel) {
    let level_of = |kernel: &Kernel, var| {
        loops_around(kernel, var).iter().filter(|each| each.is(Role::Register)).count()
    };
    for level in 0..2 {
        let mut ragged =
            kernel.loops_where(|each| each.is(Role::Register) && each.constant_trips().is_none());
        ragged.retain(|var| level_of(kernel, *var) == level);
        for &var in &ragged {
            let Some(counts) = kernel.find(var).and_then(|_| trip_counts(kernel, var, 1 << 12))
            else {
                continue;
            };
            let around =
                loops_around(kernel, var).into_iter().filter(|each| each.is(Role::Register));
            let Some(outer) = around.map(|each| each.constant_trips()).product::<Option<i64>>()
            else {
                continue;
            };
            let cells = counts.iter().sum::<i64>() * outer * cells_within(kernel, var);
            let is_affordable =
                counts.len() <= 3 || cells * ragged.len() as i64 <= MAX_VERSIONED_CELLS;
            let exact = if is_affordable { &counts[..] } else { &counts[..1] };
            let tile = enclosing(kernel, var, Role::Depth).map(Region::BlockOf);
            if tile.is_none_or(|tile| version_by_trips(kernel, var, tile, exact).is_err())
                && !counts.is_empty()
            {
                _ = version_by_trips(kernel, var, Region::Loop(var), &counts[..1]);
            }
        }
        if !ragged.is_empty() {
            simplify(kernel);
        }
    }
}

/// Passes on a limit, and otherwise says whether the rewrite was made.
pub(crate) fn attempt<T>(result: Result<T, Refusal>) -> Result<bool, Refusal> {
    match result {
        Err(limit @ Refusal::Limit(_)) => Err(limit),
        other => Ok(other.is_ok()),
    }
}

pub(crate) fn unroll_tiles(kernel: &mut Kernel) -> Result<(), Refusal> {
    make_sides_constant(kernel);
    // The operands of the inner loop all stay in registers, so it has to be the shorter one.
    for var in loops_with(kernel, Role::Register) {
        let Some(outer) = kernel.find(var).map(|_| kernel.get(var)) else { continue };
        let inner =
            outer.body.iter().find_map(Stmt::as_loop).and_then(|inner| inner.constant_trips());
        if outer.constant_trips().zip(inner).is_some_and(|(outer, inner)| outer < inner) {
            attempt(unroll_fully(kernel, var, Copies::Jammed))?;
        }
    }
    for var in loops_with(kernel, Role::Register).into_iter().rev() {
        if is_innermost(kernel.get(var)) {
            attempt(unroll_fully(kernel, var, Copies::InSequence))?;
        }
    }
    Ok(())
}

fn unroll_depths(kernel: &mut Kernel) -> Result<(), Refusal> {
    let depths = kernel.loops_where(|each| each.marks.unroll.is_some());
    let size = |kernel: &Kernel, var| count(&kernel.get(var).body, |stmt| stmt.written().is_some());
    let largest = depths.iter().map(|var| size(kernel, *var)).max().unwrap_or(0);
    // Edges are not worth the compile time where dynamic sizes make them many, or scalar code long.
    let spares_edges = !has_vectors(&kernel.body)
        || kernel.buffers.iter().any(|buffer| buffer.static_shape().is_none());
    for &var in &depths {
        let wanted = kernel.get_mut(var).marks.unroll.take().unwrap_or(1);
        let factor = Facts::around(kernel, var)
            .max_trips(kernel.get(var))
            .map_or(wanted, |most| wanted.min(most));
        let is_masked = |stmt: &Stmt| {
            stmt.access().is_some_and(|access| {
                access.mask().iter().any(|lanes| lanes.as_constant().is_none())
            })
        };
        let is_minor = size(kernel, var) < largest
            || count(&kernel.get(var).body, is_masked) > 0
            || !is_innermost(kernel.get(var));
        if factor > 1 && !(is_minor && spares_edges) && attempt(peel(kernel, var, factor))? {
            attempt(unroll(kernel, var, factor, Copies::InSequence))?;
        }
    }
    Ok(())
}

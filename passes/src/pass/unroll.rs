//! `-hopt-unroll`: unrolls and jams the register tile, and unrolls k by K_U.
//!
//! The tile's cells become separate statements, which `-hopt-scalrep` can keep in registers. Each
//! size of edge tile gets an exact version, so edges run in registers too.

use super::{Remarks, edges, has_vectors, is_innermost, loops_with};
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Kernel, Loop, Role, Stmt, count, loops};
use crate::machine::Machine;
use crate::primitives::{Copies, peel, simplify, unroll, unroll_fully};

pub fn run(kernel: &mut Kernel, _: &Machine) -> Result<Remarks, Refusal> {
    let before = kernel.body.clone();
    unroll_tiles(kernel)?;
    unroll_marked(kernel)?;
    if kernel.body == before {
        return Ok(vec![
            "nothing is unrolled: there is no register tile of constant size, and no K_U".into(),
        ]);
    }
    simplify(kernel);
    Ok(Remarks::new())
}

/// Passes on a limit, and otherwise says whether the rewrite was made.
fn attempt<T>(result: Result<T, Refusal>) -> Result<bool, Refusal> {
    match result {
        Err(limit @ Refusal::Limit(_)) => Err(limit),
        other => Ok(other.is_ok()),
    }
}

pub(super) fn unroll_tiles(kernel: &mut Kernel) -> Result<(), Refusal> {
    edges::version_all_sides(kernel);
    if kernel.is_adopted {
        jam_into_depth(kernel)?;
    }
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

/// A user may write k innermost. The sides around it are jammed into it, the shorter one first.
fn jam_into_depth(kernel: &mut Kernel) -> Result<(), Refusal> {
    loop {
        let holds_depth = |each: &&Loop| {
            each.is(Role::Register) && loops(&each.body).iter().any(|inner| inner.is(Role::Depth))
        };
        let sides = loops(&kernel.body).into_iter().filter(holds_depth);
        let shortest = sides.filter_map(|each| Some((each.constant_trips()?, each.var))).min();
        let Some((_, var)) = shortest else { return Ok(()) };
        if !attempt(unroll_fully(kernel, var, Copies::Jammed))? {
            kernel.get_mut(var).marks.role = None;
        }
    }
}

/// Unrolls each loop by the factor that it is marked with, from the inside out.
fn unroll_marked(kernel: &mut Kernel) -> Result<(), Refusal> {
    let marked = kernel.loops_where(|each| each.marks.unroll.is_some());
    // The stores of a fused copy do not make a tile larger.
    let size = |each: &Loop| match count(&each.body, |stmt| matches!(stmt, Stmt::Update(..))) {
        0 => count(&each.body, |stmt| stmt.written().is_some()),
        sums => sums,
    };
    let depths = marked.iter().map(|var| kernel.get(*var)).filter(|each| each.is(Role::Depth));
    let largest = depths.map(size).max().unwrap_or(0);
    // Edges are not worth the compile time where dynamic sizes make them many, or scalar code long.
    let spares_edges = !has_vectors(&kernel.body)
        || kernel.buffers.iter().any(|buffer| buffer.static_shape().is_none());
    let is_masked = |stmt: &Stmt| {
        let mask = stmt.access().map_or(&[][..], |access| access.mask());
        mask.iter().any(|lanes| lanes.as_constant().is_none())
    };
    let is_edge = |each: &Loop| {
        each.is(Role::Depth)
            && (size(each) < largest
                || count(&each.body, is_masked) > 0
                || loops(&each.body).iter().any(|inner| inner.is(Role::Register)))
    };
    for var in marked.into_iter().rev() {
        let wanted = kernel.get_mut(var).marks.unroll.take().unwrap_or(1);
        let most = Facts::around(kernel, var).max_trips(kernel.get(var));
        let factor = most.map_or(wanted, |most| wanted.min(most));
        let is_spared = spares_edges && is_edge(kernel.get(var));
        if factor > 1 && !is_spared && attempt(peel(kernel, var, factor))? {
            attempt(unroll(kernel, var, factor, Copies::InSequence))?;
        }
    }
    Ok(())
}

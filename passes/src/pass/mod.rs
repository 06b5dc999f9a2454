//! The `-hopt*` passes. Each chooses where the [`crate::primitives`] act.
//!
//! A pass returns remarks on what it had to leave alone, and fails only for a request that
//! contradicts itself or is past a limit.

pub mod blis;
pub mod copy;
mod copy_loops;
mod edges;
pub mod generate;
pub mod pack_ahead;
pub mod parallel;
pub mod prefetch;
mod scale;
pub mod scalrep;
pub mod schedule;
pub mod unroll;
pub mod vect;

use crate::Refusal;
use crate::ir::{Kernel, Loop, Role, Var, count};
use crate::machine::Machine;

/// Why a pass did less than its name says.
pub type Remarks = Vec<String>;

pub type Pass = fn(&mut Kernel, &Machine) -> Result<Remarks, Refusal>;

/// What `-hopt-all` does to the loops that `-hopt` gives.
///
/// Packing comes first, so that vectors are made for the layout that they will meet. Registers
/// need the unrolled tile, and prefetches the final step of each loop.
pub const ALL: [Pass; 5] = [copy::run, vect::run, unroll::run, scalrep::run, prefetch::run];

fn loops_with(kernel: &Kernel, role: Role) -> Vec<Var> {
    kernel.loops_where(|each| each.is(role))
}

/// The loops around the loop over `var`, from the outside in.
fn loops_around(kernel: &Kernel, var: Var) -> Vec<&Loop> {
    kernel.enclosing_loops(&kernel.place(var))
}

fn is_innermost(each: &Loop) -> bool {
    count(&each.body, |stmt| stmt.as_loop().is_some()) == 0
}

fn has_vectors(block: &[crate::ir::Stmt]) -> bool {
    count(block, |stmt| stmt.access().is_some_and(|access| access.lanes.is_some())) > 0
}

/// Runs `rewrite`, and returns the loops that it added and that pass `test`.
fn new_loops(
    kernel: &mut Kernel,
    test: impl Fn(&Loop) -> bool,
    rewrite: impl FnOnce(&mut Kernel) -> Result<(), Refusal>,
) -> Result<Vec<Var>, Refusal> {
    let first_new = kernel.fresh_var();
    rewrite(kernel)?;
    Ok(kernel.loops_where(|each| each.var > first_new && test(each)))
}

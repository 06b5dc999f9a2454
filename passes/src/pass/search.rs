//! Finds the loops that the passes act on.

use crate::Refusal;
use crate::ir::{Kernel, Loop, Role, Stmt, Var, count};

pub fn loops_with(kernel: &Kernel, role: Role) -> Vec<Var> {
    kernel.loops_where(|each| each.is(role))
}

/// The loops around the loop over `var`, from the outside in.
pub fn loops_around(kernel: &Kernel, var: Var) -> Vec<&Loop> {
    kernel.enclosing_loops(&kernel.place(var))
}

pub fn is_innermost(each: &Loop) -> bool {
    count(&each.body, |stmt| stmt.as_loop().is_some()) == 0
}

pub fn has_vectors(block: &[Stmt]) -> bool {
    count(block, |stmt| stmt.access().is_some_and(|access| access.lanes.is_some())) > 0
}

/// Runs `rewrite`, and returns the loops that it added and that pass `test`.
pub fn new_loops(
    kernel: &mut Kernel,
    test: impl Fn(&Loop) -> bool,
    rewrite: impl FnOnce(&mut Kernel) -> Result<(), Refusal>,
) -> Result<Vec<Var>, Refusal> {
    let first_new = kernel.fresh_var();
    rewrite(kernel)?;
    Ok(kernel.loops_where(|each| each.var > first_new && test(each)))
}

//! `-hopt-interchange`: swaps the two innermost loops, if more accesses then walk along rows.
//!
//! `docs/adding-a-pass.md` quotes this file, and a test keeps the two alike.

use super::{Remarks, is_innermost};
use crate::Refusal;
use crate::ir::{Access, Kernel, Loop, Stmt, Var, count};
use crate::machine::Machine;
use crate::primitives::interchange;

/// How many accesses in `body` go further than the next cell when `var` grows by one.
fn jumps(kernel: &Kernel, body: &[Stmt], var: Var) -> usize {
    let walks_along_row = |access: &Access| {
        let buffer = kernel.buffer(access.buffer);
        access.axis_stepped_by(var).is_some_and(|axis| buffer.is_contiguous_along(axis))
    };
    let is_jump = |access: &Access| access.uses(var) && !walks_along_row(access);
    count(body, |stmt| stmt.access().is_some_and(is_jump))
}

fn gains_from_swap(kernel: &Kernel, outer: &Loop) -> bool {
    let [Stmt::For(inner)] = outer.body.as_slice() else { return false };
    is_innermost(inner)
        && jumps(kernel, &inner.body, outer.var) < jumps(kernel, &inner.body, inner.var)
}

pub fn run(kernel: &mut Kernel, _: &Machine) -> Result<Remarks, Refusal> {
    let chosen = kernel.loops_where(|outer| gains_from_swap(kernel, outer));
    let mut remarks = Remarks::new();
    if chosen.is_empty() {
        remarks.push("no swap would make fewer accesses jump".into());
    }
    for var in chosen {
        if let Err(refusal) = interchange(kernel, var) {
            remarks.push(format!("two loops keep their order: {refusal}"));
        }
    }
    Ok(remarks)
}

//! Gives each statement of a loop a loop of its own.

use super::{check_order, check_plain};
use crate::Refusal;
use crate::analysis::Reordering;
use crate::ir::{Block, Kernel, Loop, Stmt, Var};

/// The last of the new loops keeps `var`.
pub fn distribute(kernel: &mut Kernel, var: Var) -> Result<(), Refusal> {
    let target = kernel.get(var).clone();
    check_plain(&target)?;
    if target.body.iter().any(|stmt| !stmt.defined().is_empty()) {
        return Err(Refusal::unsupported("values pass from one statement to the next"));
    }
    check_order(kernel, var, Reordering::Lockstep(None))?;
    let alone = |stmt: &Stmt| Stmt::For(Loop { body: vec![stmt.clone()], ..target.clone() });
    let Some((last, earlier)) = target.body.split_last() else { return Ok(()) };
    let mut pieces: Block =
        earlier.iter().flat_map(|stmt| kernel.duplicate(&vec![alone(stmt)]).0).collect();
    pieces.push(alone(last));
    kernel.replace(var, pieces);
    Ok(())
}

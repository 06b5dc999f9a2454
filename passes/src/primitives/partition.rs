//! Cuts a loop where a test in its body changes, so that no piece has the test.

use super::check_plain;
use crate::Refusal;
use crate::ir::{Affine, Kernel, Loop, Stmt, Var, loops, visit, visit_mut};

/// Cuts at the first test that is linear in `var` and has no variable of an inner loop. Says if
/// there was one. [`super::simplify`] drops the branches that are decided.
pub fn partition(kernel: &mut Kernel, var: Var) -> Result<bool, Refusal> {
    let target = kernel.get(var).clone();
    check_plain(&target)?;
    let (inner, mut found) = (loops(&target.body), None);
    visit(&target.body, &mut |stmt| {
        let Stmt::If(branch) = stmt else { return };
        let mut tests =
            branch.conditions.iter().filter(|test| !inner.iter().any(|each| test.uses(each.var)));
        found = found
            .or(tests
                .find_map(|test| Some((test, test.coefficient(var).filter(|slope| *slope != 0)?))));
    });
    let Some((test, slope)) = found else { return Ok(false) };
    let rest = test.with(var, 0);
    let cut = if slope > 0 { (-rest).ceil_div(slope) } else { rest.floor_div(-slope) + 1 };
    let piece = |is_first: bool| {
        let mut piece: Loop = target.clone();
        if is_first { &mut piece.upper } else { &mut piece.lower }.push(cut.clone());
        let outcome = Affine::from(if is_first == (slope < 0) { 0 } else { -1 });
        visit_mut(&mut piece.body, &mut |stmt| {
            let Stmt::If(branch) = stmt else { return };
            branch
                .conditions
                .iter_mut()
                .filter(|each| *each == test)
                .for_each(|each| *each = outcome.clone());
        });
        kernel.duplicate(&vec![Stmt::For(piece)]).0
    };
    let pieces = [piece(true), piece(false)].concat();
    kernel.replace(var, pieces);
    Ok(true)
}

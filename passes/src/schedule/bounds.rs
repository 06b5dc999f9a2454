//! Turns a stage's constraints into the bounds of its loops.

use super::Level;
use crate::ir::{Affine, Block, Branch, Loop, Marks, Stmt};

/// Each is at least zero at the points that count.
#[derive(Clone, Copy, Default)]
pub struct Constraints<'a> {
    /// They cut the last tile short, or the region to its tensor.
    pub edges: &'a [Affine],
    /// They come from a formula, and may leave out whole tiles at either end of a loop.
    pub conditions: &'a [Affine],
}

/// The constraint where each of `loops` is at the end that makes it greatest (`sign` 1) or least.
/// `None` if one of them stands under a division.
fn extreme(constraint: &Affine, loops: &[Level], sign: i64) -> Option<Affine> {
    loops.iter().try_fold(constraint.clone(), |rest, level| {
        let is_last = rest.coefficient(level.var)? * sign > 0;
        Some(rest.with(level.var, if is_last { &level.size - 1 } else { Affine::default() }))
    })
}

/// What is at least zero if the constraint holds in any iteration of `loops`.
pub fn somewhere(constraint: &Affine, loops: &[Level]) -> Option<Affine> {
    extreme(constraint, loops, 1)
}

/// What is at least zero only if it holds in all of them.
pub fn everywhere(constraint: &Affine, loops: &[Level]) -> Option<Affine> {
    extreme(constraint, loops, -1)
}

/// The constraints that none of `loops` is in.
pub fn outside(constraints: &[Affine], loops: &[Level]) -> Vec<Affine> {
    let is_outside = |constraint: &&Affine| !loops.iter().any(|level| constraint.uses(level.var));
    constraints.iter().filter(is_outside).cloned().collect()
}

/// Gives the loop the bound within which `constraint` holds, if that is linear in its variable.
pub fn restrict(each: &mut Loop, constraint: &Affine) -> bool {
    let rest = constraint.with(each.var, 0);
    let (bounds, bound) = match constraint.coefficient(each.var) {
        Some(slope @ ..=-1) => (&mut each.upper, rest.floor_div(-slope) + 1),
        Some(slope @ 1..) => (&mut each.lower, (-rest).ceil_div(slope)),
        _ => return false,
    };
    if !bounds.contains(&bound) {
        bounds.push(bound);
    }
    true
}

/// The loop of `level` around `body`, as tight as the constraints make it. `inner` are the loops
/// between it and the formula, which answer for the constraints that they are in.
pub fn repeat(
    level: &Level,
    inner: &[Level],
    constraints: Constraints<'_>,
    marks: Marks,
    body: Block,
) -> Block {
    if level.extent == 1 {
        return body;
    }
    let mut each = Loop::new(level.var, vec![level.size.clone()], marks, Block::new());
    let mut guards = Vec::new();
    let edges = constraints.edges.iter().map(|edge| (edge, false));
    let conditions = constraints.conditions.iter().map(|condition| (condition, true));
    for (constraint, is_condition) in edges.chain(conditions).filter(|(it, _)| it.uses(level.var)) {
        let falls =
            |level: &Level| constraint.coefficient(level.var).is_some_and(|slope| slope < 0);
        let mut others = inner.iter().filter(|level| constraint.uses(level.var)).peekable();
        let is_last = others.peek().is_none();
        let is_tried = is_last || is_condition || falls(level) && others.all(falls);
        let Some(needed) = somewhere(constraint, inner).filter(|_| is_tried) else { continue };
        // Threads and unrolling need a loop with one lower bound, so tiles are skipped by a test.
        let is_bound = is_last || falls(level) || level.is_reduction;
        if !(is_bound && restrict(&mut each, &needed)) {
            guards.push(needed);
        }
    }
    vec![Stmt::For(Loop { body: Branch::guarded(guards, body), ..each })]
}

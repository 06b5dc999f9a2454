//! Parts the steps of a sum at which a condition holds for a whole register tile from those at which
//! it crosses the tile. The first run the plain kernel.

use super::bounds::restrict;
use crate::ir::{Affine, Block, Branch, Kernel, Loop, Op, Reduction, Stmt, Value, visit_mut};

/// Runs `depth` in pieces: as it is where all of `inside` are at least zero, and elsewhere with the
/// body `crossing`. Only the first piece keeps the names of the loops, by which later steps find it.
pub fn split(kernel: &Kernel, mut depth: Loop, inside: &[Affine], crossing: &Block) -> Block {
    let Some((test, others)) = inside.split_first() else { return vec![Stmt::For(depth)] };
    let mut rest = Loop { body: crossing.clone(), ..depth.clone() };
    rest.marks.unroll = None;
    let is_cut = restrict(&mut depth, test) && restrict(&mut rest, &-(test + 1));
    let rises = test.coefficient(depth.var) > Some(0);
    let then = split(kernel, depth, others, crossing);
    let (otherwise, _) = kernel.duplicate(&vec![Stmt::For(rest)]);
    match is_cut {
        true if rises => [otherwise, then].concat(),
        true => [then, otherwise].concat(),
        false => vec![Stmt::If(Branch { conditions: vec![test.clone()], then, otherwise })],
    }
}

/// `terms`, with the identity in place of each that fails a condition. That keeps the tile whole, and
/// so in registers.
pub fn masked(kernel: &Kernel, mut terms: Block, conditions: &[Affine]) -> Block {
    let mask = |block: &mut Block| {
        let Some(Stmt::Update(cell, kind, term)) =
            block.pop_if(|last| matches!(last, Stmt::Update(..)))
        else {
            return;
        };
        let kept = select(kernel, block, kind, term, conditions);
        block.push(Stmt::Update(cell, kind, kept));
    };
    visit_mut(&mut terms, &mut |stmt| stmt.blocks_mut().into_iter().for_each(mask));
    mask(&mut terms);
    terms
}

fn select(
    kernel: &Kernel,
    out: &mut Block,
    kind: Reduction,
    first: Value,
    conditions: &[Affine],
) -> Value {
    let rest = kernel.define(out, first.ty, Op::Constant(kind.identity(first.ty.element)));
    let active = conditions.iter().map(|condition| condition + 1).collect();
    kernel.define(out, first.ty, Op::Select { active, first, rest })
}

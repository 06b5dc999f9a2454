//! Gives loops that a user wrote the form of those that `-hopt` generates.

use super::sums;
use crate::analysis::{Facts, sites};
use crate::ir::{Affine, Atom, Kernel, Loop, Stmt, Var, visit_mut};
use crate::primitives::{Home, demote, remove_dead_values, shift_to_zero, simplify};

/// The longest step from one tile to the next that is taken for one.
const MAX_TILE_STEP: u64 = 1 << 20;

/// Afterwards each tile's loop counts from zero, and sums are updates of the cells where they end.
pub fn normalize(kernel: &mut Kernel) {
    remove_dead_values(kernel);
    visit_mut(&mut kernel.body, &mut |stmt| match stmt {
        Stmt::For(inner) if is_within_tile(inner) => shift_to_zero(inner),
        _ => {}
    });
    simplify(kernel);
    for var in kernel.loops_where(|each| !each.carried.is_empty()) {
        if kernel.find(var).is_some() {
            demote(kernel, var, Home::Destination);
        }
    }
    sums::find(kernel);
}

/// Whether the loop has a constant length, but where an edge cuts it, and a start that moves.
fn is_within_tile(each: &Loop) -> bool {
    let is_corner = |lower: &Affine| {
        let is_step = |(atom, step): (&Atom, i64)| {
            matches!(atom, Atom::Var(_)) && step.unsigned_abs() <= MAX_TILE_STEP
        };
        lower.terms().all(is_step)
    };
    each.lower.iter().all(is_corner)
        && each.lower.iter().any(|lower| lower.as_constant().is_none())
        && each.spans().iter().any(|span| span.as_constant().is_some())
}

/// The name of a buffer that the loops provably leave. A packed copy would lack those cells.
pub fn overrun(kernel: &Kernel) -> Option<&str> {
    let everywhere = Facts::of(kernel);
    sites(kernel, &kernel.body, &everywhere).iter().find_map(|site| {
        let buffer = kernel.buffer(site.buffer());
        let is_symbol = |var: Var| !site.binds(var);
        let own =
            site.facts.clauses().iter().filter(|clause| !everywhere.clauses().contains(clause));
        let is_static = !own.flatten().any(|expr| expr.mentions(&is_symbol));
        let leaves = |(index, size): (&Affine, &Affine)| {
            let range = site.facts.range(index);
            let is_past = range.max.zip(size.as_constant()).is_some_and(|(max, size)| max >= size);
            !index.mentions(&is_symbol) && (is_past || range.min.is_some_and(|min| min < 0))
        };
        (is_static && site.cell.iter().zip(&buffer.shape).any(leaves)).then_some(&*buffer.name)
    })
}

//! Splits off the iterations of a loop that do not fill a group.

use super::single_lower_bound;
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Affine, Kernel, Loop, Stmt, Var};

/// Leaves the loop a trip count that `factor` divides, and returns the loops that now follow it
/// and run the rest. There is one for each upper bound that can leave a rest; at most one runs.
pub fn peel(kernel: &mut Kernel, var: Var, factor: i64) -> Result<Vec<Var>, Refusal> {
    let original = kernel.get(var).clone();
    let lower = single_lower_bound(&original)?;
    if original.marks.parallel {
        return Err(Refusal::unsupported("the loop runs on threads"));
    }
    let facts = Facts::around(kernel, var);
    let spans = original.spans();
    let whole: Vec<Affine> =
        spans.iter().map(|span| span.floor_div(factor) * factor + &lower).collect();

    let mut pieces = vec![Loop { upper: whole.clone(), ..original.clone() }];
    for (at, span) in spans.iter().enumerate() {
        // Of two bounds that end in the same group, the first takes the rest.
        let mut upper = [&whole[..at], &original.upper[at..]].concat();
        if !facts.implies(span) {
            // This bound matters only when the span is negative, and then it empties the loop.
            upper.push(span.clone() * factor + &lower);
        }
        let rest = Loop { lower: vec![whole[at].clone()], upper, ..original.clone() };
        if facts.allows(&Facts::bounds(&rest)) {
            let (copy, _) = kernel.duplicate(&vec![Stmt::For(rest)]);
            pieces.extend(copy.iter().filter_map(Stmt::as_loop).cloned());
        }
    }

    for slot in 0..original.carried.len() {
        let mut handed = original.carried[slot].initial;
        let last = pieces.len() - 1;
        for (at, piece) in pieces.iter_mut().enumerate() {
            piece.carried[slot].initial = handed;
            handed = if at == last {
                original.carried[slot].result
            } else {
                kernel.fresh_value(handed.ty)
            };
            piece.carried[slot].result = handed;
        }
    }
    let rests = pieces[1..].iter().map(|rest| rest.var).collect();
    kernel.replace(var, pieces.into_iter().map(Stmt::For).collect());
    Ok(rests)
}

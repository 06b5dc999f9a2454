//! How often a stage's formula would be evaluated, were it copied into a reader.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::ir::{Affine, Atom};
use crate::te::{Expr, Tensor, TensorId};

/// The values that each axis takes.
type Region = Vec<RangeInclusive<i64>>;

/// Narrows it to where `condition` is at least zero, if that is a bound on one axis.
fn narrow(region: &mut Region, condition: &Affine) {
    let [(Atom::Var(var), slope)] = Vec::from_iter(condition.terms())[..] else { return };
    let Some(range) = region.get_mut(var.0 as usize) else { return };
    let bound = condition.constant_term().div_euclid(slope.abs());
    *range = match slope {
        1.. => (-bound).max(*range.start())..=*range.end(),
        _ => *range.start()..=bound.min(*range.end()),
    };
}

/// Notes, for each index at which `expr` reads `id`, the most points at which it does.
fn note_reads<'a>(
    expr: &'a Expr,
    id: TensorId,
    region: &Region,
    found: &mut HashMap<&'a [Affine], f64>,
) {
    match expr {
        Expr::Load(read, index) if *read == id => {
            let sizes = region.iter().map(|range| (range.end() - range.start() + 1).max(0) as f64);
            let points = found.entry(index).or_default();
            *points = points.max(sizes.product());
        }
        Expr::If(conditions, sides) => {
            let (mut inside, mut outside) = (region.clone(), region.clone());
            conditions.iter().for_each(|condition| narrow(&mut inside, condition));
            if let [only] = &conditions[..] {
                narrow(&mut outside, &(Affine::from(-1) - only));
            }
            note_reads(&sides[0], id, &inside, found);
            note_reads(&sides[1], id, &outside, found);
        }
        _ => expr.operands().iter().for_each(|operand| note_reads(operand, id, region, found)),
    }
}

/// Reads at one index share their value, and a side of a condition runs only where that holds.
pub fn evaluations(reader: &Tensor, id: TensorId) -> f64 {
    let region = reader.extents().into_iter().map(|extent| 0..=extent - 1).collect();
    let mut found = HashMap::new();
    reader.compute().inspect(|compute| note_reads(&compute.body, id, &region, &mut found));
    found.values().sum()
}

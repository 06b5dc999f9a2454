//! The bounds of loops, from the constraints on their iterations. Each constraint is at least zero.

use crate::analysis::Facts;
use crate::ir::{Affine, Block, Loop, Marks, Var, gcd};
use crate::schedule::restrict;

/// Past these, a projection drops constraints, so that it stays quick and nothing overflows.
const MAX_CONSTRAINTS: usize = 96;
const MAX_MULTIPLIER: i64 = 1 << 10;
const MAX_NUMBER: i64 = 1 << 44;

/// The trip count that is assumed of a loop which ends at a size.
const ASSUMED_TRIPS: f64 = 512.0;

/// What some constraints say of the variables that are left.
pub struct Projection {
    pub constraints: Vec<Affine>,
    /// Whether each point that they allow comes from one that the original allows.
    pub is_exact: bool,
}

/// Eliminates `vars` as Fourier and Motzkin do. Unlike ISL's, its results never have divisions of
/// their own, and it keeps every constraint that has none of `vars` as it is.
pub fn project(constraints: &[Affine], vars: &[Var]) -> Projection {
    let (mut kept, mut is_exact) = (constraints.to_vec(), true);
    for &var in vars.iter().rev() {
        let (bounds, others): (Vec<_>, _) = kept.into_iter().partition(|it| it.uses(var));
        kept = others;
        let slope = |bound: &Affine| {
            let mut numbers = bound.terms().map(|(_, it)| it).chain([bound.constant_term()]);
            let is_small = numbers.all(|number| number.abs() <= MAX_NUMBER);
            bound.coefficient(var).filter(|slope| is_small && slope.abs() <= MAX_MULTIPLIER)
        };
        let linear = Vec::from_iter(bounds.iter().filter_map(|it| Some((it, slope(it)?))));
        is_exact &= linear.len() == bounds.len();
        for &(lower, rise) in linear.iter().filter(|(_, slope)| *slope > 0) {
            for &(upper, fall) in linear.iter().filter(|(_, slope)| *slope < 0) {
                let sum = lower.clone() * -fall + upper.clone() * rise;
                let sum = sum.floor_div(sum.terms().fold(0, |all, (_, it)| gcd(all, it)).max(1));
                is_exact &= (rise == 1 || fall == -1) && kept.len() < MAX_CONSTRAINTS;
                let is_news = sum.as_constant().is_none_or(|it| it < 0) && !kept.contains(&sum);
                kept.extend((is_news && kept.len() < MAX_CONSTRAINTS).then_some(sum));
            }
        }
    }
    Projection { constraints: kept, is_exact }
}

/// An empty loop over the values that the constraints leave `var`. `None` if it has no end.
pub fn loop_within(var: Var, constraints: Vec<Affine>, facts: &Facts) -> Option<Loop> {
    let mut bounds = constraints;
    bounds.retain(|it| it.coefficient(var).is_some_and(|slope| slope != 0));
    let mut each = Loop::new(var, Vec::new(), Marks::default(), Block::new());
    each.lower.clear();
    facts.essential(bounds).iter().for_each(|bound| _ = restrict(&mut each, bound));
    (!each.lower.is_empty() && !each.upper.is_empty()).then_some(each)
}

/// The values that `var` takes for any values of the rest of `vars`.
pub fn extent(domain: &[Affine], vars: &[Var], var: Var, facts: &Facts) -> Option<Loop> {
    let others = Vec::from_iter(vars.iter().copied().filter(|other| *other != var));
    loop_within(var, project(domain, &others).constraints, facts)
}

/// A guess at the trip count of a loop.
pub fn trips(each: &Loop, facts: &Facts) -> f64 {
    let most = each.spans().iter().filter_map(|span| facts.range(span).max).min();
    most.map_or(ASSUMED_TRIPS, |most| most.max(1) as f64)
}

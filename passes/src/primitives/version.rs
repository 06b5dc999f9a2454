//! Makes versions of the code around a loop, in each of which the loop has simpler bounds.
//!
//! This is how edges are handled: a full tile gets a version with constant bounds, free of
//! masks and tests, and the edges get versions of their own.

use super::single_lower_bound;
use crate::Refusal;
use crate::analysis::Facts;
use crate::ir::{Affine, Block, Branch, Kernel, Loop, Stmt, Var, loops, visit_mut};

/// The code to make versions of.
#[derive(Clone, Copy, Debug)]
pub enum Region {
    Loop(Var),
    /// This loop and its neighbours: the whole block that holds it.
    BlockOf(Var),
}

/// The trip counts that the loop can have, greatest first; `None` if they may exceed `limit`.
pub fn trip_counts(kernel: &Kernel, var: Var, limit: i64) -> Option<Vec<i64>> {
    let (target, facts) = (kernel.get(var), Facts::around(kernel, var));
    let most = facts.max_trips(target).filter(|most| *most <= limit)?;
    let spans = target.spans();
    let is_possible = |trips: &i64| {
        let reaches = spans.iter().filter(|_| *trips > 0).map(|span| vec![span - *trips]);
        let stops = spans.iter().map(|span| Affine::from(*trips) - span).collect();
        facts.allows_clauses(&reaches.chain([stops]).collect::<Vec<_>>())
    };
    Some((0..=most).rev().filter(is_possible).collect())
}

/// Gives `region` one version for each of `counts`, in which the loop over `var` runs exactly
/// that often, and one for any other count. `counts` are the first few of [`trip_counts`].
pub fn version_by_trips(
    kernel: &mut Kernel,
    var: Var,
    region: Region,
    counts: &[i64],
) -> Result<(), Refusal> {
    let target = kernel.get(var).clone();
    let possible = counts.first().and_then(|most| trip_counts(kernel, var, *most));
    let Some(possible) = possible.filter(|possible| possible.starts_with(counts)) else {
        return Err(Refusal::Invalid(format!(
            "{counts:?} are not the loop's greatest trip counts"
        )));
    };
    let lower = single_lower_bound(&target)?;
    let exactly = |trips: &i64| {
        let conditions = target.spans().iter().map(|span| span - *trips).collect();
        Version { conditions, lower: vec![lower.clone()], upper: vec![&lower + *trips] }
    };
    let mut versions: Vec<Version> = counts.iter().map(exactly).collect();
    if counts.len() < possible.len() {
        versions.push(Version { conditions: Vec::new(), lower: target.lower, upper: target.upper });
    }
    make_versions(kernel, var, region, &versions)
}

/// Gives `region` one version for each lower bound of the loop, in which it has that one alone.
pub fn version_by_lower_bound(
    kernel: &mut Kernel,
    var: Var,
    region: Region,
) -> Result<(), Refusal> {
    let Loop { lower, upper, .. } = kernel.get(var);
    let starting_at = |at: usize| Version {
        conditions: lower[at + 1..].iter().map(|other| &lower[at] - other).collect(),
        lower: vec![lower[at].clone()],
        upper: upper.clone(),
    };
    let versions: Vec<Version> = (0..lower.len()).map(starting_at).collect();
    make_versions(kernel, var, region, &versions)
}

/// The first version whose conditions hold is the one to run. The last needs none.
struct Version {
    conditions: Vec<Affine>,
    lower: Vec<Affine>,
    upper: Vec<Affine>,
}

fn make_versions(
    kernel: &mut Kernel,
    var: Var,
    region: Region,
    versions: &[Version],
) -> Result<(), Refusal> {
    let (Region::Loop(anchor) | Region::BlockOf(anchor)) = region;
    let place = kernel.place(anchor);
    let (range, values_escape) = match region {
        Region::Loop(_) => {
            (place.position..place.position + 1, !kernel.get(anchor).carried.is_empty())
        }
        Region::BlockOf(_) => {
            let parent = kernel.ancestors(&place).last().map(|(parent, _)| parent.defined());
            (0..kernel.block(&place).len(), parent.is_some_and(|carried| !carried.is_empty()))
        }
    };
    let original: Block = kernel.block(&place)[range.clone()].to_vec();
    let inner = loops(&original);
    if !inner.iter().any(|each| each.var == var) {
        return Err(Refusal::Invalid("the loop is not in the region".into()));
    }
    if values_escape {
        return Err(Refusal::unsupported("values are carried out of the code around the loop"));
    }
    if inner.iter().any(|each| kernel.get(var).bounds_use(each.var)) {
        return Err(Refusal::unsupported("the loop's bounds change within the code around it"));
    }

    let build = |version: &Version| {
        let mut copy = original.clone();
        visit_mut(&mut copy, &mut |stmt| match stmt {
            Stmt::For(target) if target.var == var => {
                (target.lower, target.upper) = (version.lower.clone(), version.upper.clone());
            }
            _ => {}
        });
        kernel.duplicate(&copy).0
    };
    let Some((last, earlier)) = versions.split_last() else { return Ok(()) };
    let chain = earlier.iter().rev().fold(build(last), |otherwise, version| {
        let conditions = version.conditions.clone();
        vec![Stmt::If(Branch { conditions, then: build(version), otherwise })]
    });
    kernel.block_mut(&place).splice(range, chain);
    Ok(())
}

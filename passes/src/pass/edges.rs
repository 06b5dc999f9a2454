//! Gives each size of a ragged register tile its own version of the sums around it, so that edges
//! run in registers too. `-hopt-vect` asks for the side that it vectorizes, and `-hopt-unroll` for
//! the others.

use super::loops_around;
use crate::analysis::Facts;
use crate::ir::{Kernel, Loop, Role, Var, loops};
use crate::primitives::{Region, simplify, trip_counts, version_by_trips};

/// A side with up to this many sizes always has a version for each.
const FEW_SIZES: usize = 3;

/// The most cells that the versions of one side of a tile may have in all. Past that, edge tiles
/// keep their loops.
const MAX_VERSIONED_CELLS: i64 = 512;

/// The longest side that is versioned.
const MAX_SIDE: i64 = 1 << 12;

fn is_ragged(each: &Loop) -> bool {
    each.is(Role::Register) && each.constant_trips().is_none()
}

/// The loops around a side of a tile that belong to the tile or to its sums, from the inside out.
fn tile_around(kernel: &Kernel, var: Var) -> Vec<&Loop> {
    let around = loops_around(kernel, var).into_iter().rev();
    around.take_while(|each| each.is(Role::Register) || each.is(Role::Depth)).collect()
}

/// The ragged sides that pass `test`. Those of sums come first, since their versions also settle
/// the loops beside them, which clear the tile or finish it.
fn ragged_sides(kernel: &Kernel, test: impl Fn(&Loop) -> bool) -> Vec<(Var, bool)> {
    let is_summed = |var| tile_around(kernel, var).iter().any(|each| each.is(Role::Depth));
    let sides = kernel.loops_where(|each| is_ragged(each) && test(each));
    let mut sides = Vec::from_iter(sides.into_iter().map(|var| (var, is_summed(var))));
    sides.sort_by_key(|(_, is_summed)| !is_summed);
    sides
}

/// `is_affordable` says whether each of these sizes may have a version. Else only the greatest does.
fn version(kernel: &mut Kernel, var: Var, is_affordable: impl Fn(&Kernel, &[i64]) -> bool) {
    let counts = kernel.find(var).and_then(|_| trip_counts(kernel, var, MAX_SIDE));
    let Some(counts) = counts.filter(|counts| !counts.is_empty()) else { return };
    let has_all = counts.len() <= FEW_SIZES || is_affordable(kernel, &counts);
    let exact = if has_all { &counts[..] } else { &counts[..1] };
    let outermost = tile_around(kernel, var).last().map_or(var, |each| each.var);
    if version_by_trips(kernel, var, Region::BlockOf(outermost), exact).is_err() {
        _ = version_by_trips(kernel, var, Region::Loop(var), &counts[..1]);
    }
}

/// Versions the sides that are marked to be vectorized. Masks serve the sizes that get no version.
pub fn version_vector_sides(kernel: &mut Kernel) {
    let sides = ragged_sides(kernel, |each| each.marks.vectorize);
    for &(var, _) in &sides {
        version(kernel, var, |_, _| false);
    }
    if !sides.is_empty() {
        simplify(kernel);
    }
}

/// Versions every side, from the outside in.
pub fn version_all_sides(kernel: &mut Kernel) {
    let level_of = |kernel: &Kernel, var| {
        loops_around(kernel, var).iter().filter(|each| each.is(Role::Register)).count()
    };
    let levels = kernel.loops_where(is_ragged).into_iter().map(|var| level_of(kernel, var) + 1);
    for level in 0..levels.max().unwrap_or(0) {
        let mut sides = ragged_sides(kernel, |each| level_of(kernel, each.var) == level);
        let summed = sides.iter().filter(|(_, is_summed)| *is_summed).count();
        let copies = if summed > 0 { summed } else { sides.len() } as i64;
        sides.retain(|(var, _)| cells_around(kernel, *var).is_some());
        for &(var, _) in &sides {
            version(kernel, var, |kernel, counts| {
                let others = cells_around(kernel, var).unwrap_or(1) * cells_within(kernel, var);
                counts.iter().sum::<i64>() * others * copies <= MAX_VERSIONED_CELLS
            });
        }
        if !sides.is_empty() {
            simplify(kernel);
        }
    }
}

/// The iterations of the register loops around one. `None` if they are ragged themselves.
fn cells_around(kernel: &Kernel, var: Var) -> Option<i64> {
    let around = loops_around(kernel, var).into_iter().filter(|each| each.is(Role::Register));
    around.map(Loop::constant_trips).product()
}

/// The most cells that one iteration of a register loop covers.
fn cells_within(kernel: &Kernel, var: Var) -> i64 {
    let inner = loops(&kernel.get(var).body).into_iter().filter(|each| each.is(Role::Register));
    inner.filter_map(|each| Facts::around(kernel, each.var).max_trips(each)).max().unwrap_or(1)
}

//! Emptiness, inclusion, extremes and sample points of integer sets.
//!
//! When ISL gives up, each function answers so that no rewrite can rest on it.

use std::cell::RefCell;
use std::collections::HashMap;

use isl_rs::{DimType, Set, Val};

use super::witnesses::{self, Point};
use super::{Clause, IslResult, MAX_OPERATIONS, Numbering, matrix, with_context};
use crate::ir::{Affine, Var};

/// The least and greatest values of an expression; `None` where there is no known bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub min: Option<i64>,
    pub max: Option<i64>,
}

/// A range only ever serves to simplify, so a hard one is not worth waiting for.
const MAX_RANGE_OPERATIONS: u64 = 20_000;

const MAX_CACHED: usize = 1 << 16;

type Cache<T> = RefCell<HashMap<String, T>>;

thread_local! {
    static FEASIBLE: Cache<bool> = Cache::default();
    static RANGES: Cache<Range> = Cache::default();
    static ONLY_VALUES: Cache<Option<i64>> = Cache::default();
}

fn cached<T: Copy>(
    cache: &Cache<T>,
    set: String,
    (fallback, operations): (T, u64),
    solve: impl Fn(Set) -> IslResult<T>,
) -> T {
    let mut cache = cache.borrow_mut();
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    *cache.entry(set).or_insert_with_key(|set| {
        with_context(operations, |context| Set::read_from_str(context, set).and_then(&solve))
            .unwrap_or(fallback)
    })
}

pub(super) fn forget() {
    FEASIBLE.take();
    RANGES.take();
    ONLY_VALUES.take();
}

fn set_text(numbering: &Numbering, clauses: &[&Clause]) -> String {
    let names = Numbering::names(0..numbering.0.len());
    format!("{{ [{names}] : {} }}", numbering.formula(clauses.iter().copied()))
}

/// The first coordinate of some point of a set, if it has any. `vars` are as [`matrix::superset`] gives them.
fn some_value(set: Set, vars: &[(Var, i32)]) -> IslResult<Option<Val>> {
    let point = set.sample_point()?;
    if point.is_void()? {
        return Ok(None);
    }
    let coordinate = |&(var, at): &(Var, i32)| {
        Ok(integer(&point.get_coordinate_val(DimType::Out, at)?)?.map(|value| (var, value)))
    };
    if let Some(all) = vars.iter().map(coordinate).collect::<IslResult<_>>()? {
        witnesses::remember(Point(all));
    }
    point.get_coordinate_val(DimType::Out, 0).map(Some)
}

/// Whether the clauses may all hold at once.
pub fn feasible(clauses: &[&Clause]) -> bool {
    let nothing = Affine::default();
    witnesses::value(&nothing, clauses, None).is_some() || {
        let (set, vars) = matrix::superset(&nothing, clauses);
        let solve = |set| Ok(some_value(set, &vars)?.is_some());
        FEASIBLE.with(|cache| cached(cache, set, (true, MAX_OPERATIONS), solve))
    }
}

/// The values that `expr` takes where the clauses hold.
pub fn range(expr: &Affine, clauses: &[&Clause]) -> Range {
    let (set, _) = matrix::superset(expr, clauses);
    RANGES.with(|cache| {
        cached(cache, set, (Range::default(), MAX_RANGE_OPERATIONS), |set| {
            let min = integer(&set.copy()?.dim_min_val(0)?)?;
            Ok(Range { min, max: integer(&set.dim_max_val(0)?)? })
        })
    })
}

/// The value of `expr` where the clauses hold, if it has just one. To find a second is far quicker
/// than to find its range.
pub fn only_value(expr: &Affine, clauses: &[&Clause]) -> Option<i64> {
    let first = witnesses::value(expr, clauses, None);
    if first.is_some() && witnesses::value(expr, clauses, first).is_some() {
        return None;
    }
    let (set, vars) = matrix::superset(expr, clauses);
    let solve = |set: Set| {
        let Some(value) = some_value(set.copy()?, &vars)? else { return Ok(None) };
        let above = set.copy()?.lower_bound_val(DimType::Out, 0, value.copy()?.add_ui(1)?)?;
        let below = set.upper_bound_val(DimType::Out, 0, value.copy()?.sub_ui(1)?)?;
        let is_only = some_value(above, &vars)?.is_none() && some_value(below, &vars)?.is_none();
        if is_only { integer(&value) } else { Ok(None) }
    };
    ONLY_VALUES.with(|cache| cached(cache, set, (None, MAX_RANGE_OPERATIONS), solve))
}

/// Values of `vars` at which the clauses hold.
pub fn sample(vars: &[Var], clauses: &[&Clause]) -> Option<Vec<i64>> {
    let numbering = Numbering::of(vars, clauses.iter().copied().flatten());
    let solve = |context: &_| {
        let point = Set::read_from_str(context, &set_text(&numbering, clauses))?.sample_point()?;
        if point.is_void()? {
            return Ok(None);
        }
        let coordinate = |at| integer(&point.get_coordinate_val(DimType::Out, at as i32)?);
        (0..vars.len()).map(coordinate).collect::<IslResult<Option<Vec<i64>>>>()
    };
    with_context(MAX_OPERATIONS, solve).ok().flatten()
}

/// Whether, wherever one of `wanted` holds, one of `given` does for some values of `hidden`. Each of
/// them is a list of clauses that all hold.
pub fn covers(given: &[Vec<Clause>], hidden: &[Var], wanted: &[Vec<Clause>]) -> bool {
    let mut shared = Numbering::of(&[], given.iter().flatten().flatten()).0;
    shared.retain(|var| !hidden.contains(var));
    let union = |context: &_, pieces: &[Vec<Clause>]| {
        let nothing = set_text(&Numbering(shared.clone()), &[&Clause::new()]);
        pieces.iter().try_fold(Set::read_from_str(context, &nothing)?, |union, clauses| {
            let numbering = Numbering::of(&shared, clauses.iter().flatten());
            let piece =
                Set::read_from_str(context, &set_text(&numbering, &Vec::from_iter(clauses)))?;
            let own = numbering.0.len() - shared.len();
            union.union(piece.project_out(DimType::Out, shared.len() as u32, own as u32)?)
        })
    };
    let solve = |context: &_| {
        let given = union(context, given)?.coalesce()?;
        union(context, wanted)?.coalesce()?.is_subset(&given)
    };
    with_context(MAX_OPERATIONS, solve).unwrap_or(false)
}

/// The value, unless it is infinite, undefined or too large for index arithmetic.
pub(super) fn integer(value: &Val) -> IslResult<Option<i64>> {
    const LARGEST: i64 = 1 << 60;
    let fits = value.is_int()? && value.cmp_si(LARGEST)? < 0 && value.cmp_si(-LARGEST)? > 0;
    fits.then(|| value.get_num_si()).transpose()
}

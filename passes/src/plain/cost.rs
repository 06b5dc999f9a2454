//! Rough cycles for one iteration of a statement. They only have to tell a good order of loops from
//! a bad one, and both from a planned stage.

use super::domain::{extent, trips};
use super::order::Pair;
use super::statement::Statement;
use crate::analysis::Facts;
use crate::ir::{Access, Kernel, Var};
use crate::plan::prices::MIN_SHARE;

/// In a planned stage: with a register tile, and with an operand that is read only once.
pub const PRODUCT: f64 = 0.1;
pub const STREAMED_SUM: f64 = 0.3;
/// In a stage that transposes in registers.
pub const TRANSPOSED: f64 = 1.2;
/// In a vector loop.
pub const CONTIGUOUS: f64 = 0.5;
/// For each access that skips a few cells, and each that reaches a new cache line.
const SPACED: f64 = 0.7;
pub const STRIDED: f64 = 3.0;
/// Where an iteration waits for the one before.
pub const CHAINED: f64 = 3.0;
/// For starting a loop.
const START: f64 = 4.0;
/// The most cells that an access may step without counting as strided.
const MAX_SPACING: i64 = 4;

/// For each axis of an access's buffer, the cells from one index to the next, where that is known.
pub fn pitches(kernel: &Kernel, access: &Access) -> Vec<Option<i64>> {
    let buffer = kernel.buffer(access.buffer);
    let pitch = |axis: usize| {
        let mut later = buffer.shape[axis + 1..].iter();
        later.try_fold(1_i64, |cells, size| cells.checked_mul(size.as_constant()?))
    };
    (0..buffer.shape.len()).map(|axis| pitch(axis).filter(|_| buffer.unit_stride)).collect()
}

fn stride_price(kernel: &Kernel, access: &Access, var: Var) -> f64 {
    let mut moved = access.index.iter().zip(pitches(kernel, access)).filter(|(it, _)| it.uses(var));
    let stride = moved.try_fold(0_i64, |stride, (index, pitch)| {
        stride.checked_add(index.coefficient(var).unwrap_or(2).checked_mul(pitch?)?)
    });
    match stride.map(i64::abs) {
        Some(0 | 1) => 0.0,
        Some(..=MAX_SPACING) => SPACED,
        _ => STRIDED,
    }
}

/// What its accesses add, when the innermost loop is that over `var`.
pub fn strides(kernel: &Kernel, statement: &Statement, var: Var) -> f64 {
    statement.accesses().iter().map(|(access, _)| stride_price(kernel, access, var)).sum()
}

pub fn trips_along(statement: &Statement, var: Var, facts: &Facts) -> f64 {
    extent(&statement.domain, &statement.vars, var, facts).map_or(1.0, |each| trips(&each, facts))
}

/// The iterations of its loops that have no place yet.
pub fn points(statement: &Statement, facts: &Facts) -> f64 {
    statement.vars.iter().map(|var| trips_along(statement, *var, facts)).product()
}

/// With one of its own loops innermost.
pub fn along(kernel: &Kernel, statement: &Statement, var: Var, facts: &Facts) -> f64 {
    let waits = !statement.target.uses(var) && statement.formula.element().is_float();
    CONTIGUOUS
        + strides(kernel, statement, var)
        + START / trips_along(statement, var, facts)
        + if waits { CHAINED } else { 0.0 }
}

/// The best innermost loop of a statement whose iterations may run in any order, and its cycles.
pub fn best_inner(kernel: &Kernel, statement: &Statement, facts: &Facts) -> Option<(Var, f64)> {
    let each = statement.vars.iter().rev().map(|var| (*var, along(kernel, statement, *var, facts)));
    each.min_by(|a, b| a.1.total_cmp(&b.1))
}

/// For a statement that has all its loops still.
pub fn as_written(kernel: &Kernel, statement: &Statement, facts: &Facts) -> f64 {
    let Some(&inner) = statement.vars.last() else { return CHAINED };
    let pair = Pair::new(kernel, statement, statement, facts);
    let waits =
        statement.target.uses(inner) && pair.is_ordered(&pair.together(statement.vars.len() - 1));
    along(kernel, statement, inner, facts) + if waits { CHAINED } else { 0.0 }
}

/// How many threads a statement's own loops have enough work for.
pub fn team(statement: &Statement, facts: &Facts, threads: i64) -> i64 {
    threads.min((points(statement, facts) / MIN_SHARE) as i64).max(1)
}

//! How a statement goes through an array that may not fit in cache.

use super::cost::trips_along;
use super::statement::Statement;
use crate::analysis::Facts;
use crate::ir::{Access, Kernel, Var};
use crate::machine::Machine;

/// A shorter row does not repay a loop of its own.
const MIN_BYTES: f64 = 1024.0;

pub struct Rows {
    /// The loop that steps along the array's first axis.
    pub var: Var,
    pub count: f64,
    /// What the statement touches of each.
    pub bytes: f64,
}

impl Rows {
    pub fn of(
        kernel: &Kernel,
        statement: &Statement,
        array: &Access,
        facts: &Facts,
    ) -> Option<Rows> {
        let moving = statement.vars.iter().copied().filter(|var| array.uses(*var));
        let (first, inner): (Vec<_>, Vec<_>) = moving.partition(|var| array.index[0].uses(*var));
        let [var] = first[..] else { return None };
        let cells: f64 = inner.iter().map(|var| trips_along(statement, *var, facts)).product();
        let bytes = cells * kernel.buffer(array.buffer).element.bytes() as f64;
        let rows = Rows { var, count: trips_along(statement, var, facts), bytes };
        (array.axis_stepped_by(var) == Some(0) && bytes >= MIN_BYTES).then_some(rows)
    }
}

/// What rows that are to be read again may take of L2.
pub fn usable_bytes(machine: &Machine) -> f64 {
    machine.caches[1].bytes as f64 / 2.0
}

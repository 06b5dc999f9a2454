//! Spreads the lines that one register tile fetches over the steps of its depth loop.

use crate::ceil_div;
use crate::ir::{Affine, Var};

/// The part of a panel or block that one tile fetches.
pub struct Share {
    pub rows: i64,
    pub columns: i64,
    /// The columns, and what may lie past them in their last line.
    pub reach: i64,
    pub per_line: i64,
}

/// What each step of the depth loop fetches: this many lines of this many rows, from this offset.
pub struct Sweep {
    pub rows: i64,
    pub lines: i64,
    pub down: Affine,
    pub right: Affine,
}

impl Share {
    /// The way to cover it in `steps` steps that takes the fewest instructions.
    pub fn sweep(&self, step: Var, steps: i64) -> Sweep {
        let lines = |stride: i64| ceil_div(stride, self.per_line);
        let stride = ceil_div(self.reach, steps);
        let along_all = Sweep {
            rows: self.rows,
            lines: lines(stride),
            down: Affine::default(),
            right: step * stride,
        };
        let rows = ceil_div(self.rows, steps);
        let across =
            Sweep { rows, lines: lines(self.columns), down: step * rows, right: Affine::default() };
        // A power of two of steps for each row keeps the division cheap, though not free.
        let period = 1 << (steps / self.rows).max(1).ilog2();
        let (stride, step) = (ceil_div(self.reach, period), Affine::from(step));
        let in_turn = Sweep {
            rows,
            lines: lines(stride),
            down: step.floor_div(period) * rows,
            right: step.modulo(period) * stride,
        };
        let sweeps = [(along_all, 0), (across, 0), (in_turn, 1)].into_iter();
        sweeps
            .min_by_key(|(sweep, division)| {
                sweep.rows.saturating_mul(sweep.lines).saturating_add(*division)
            })
            .expect("there are three")
            .0
    }
}

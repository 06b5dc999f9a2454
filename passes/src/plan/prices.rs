//! What the parts of a core cost, in cycles. The planner, the estimate of other stages and the
//! passes all take their numbers from here, and the price of each cache from the machine.
//!
//! They are round numbers for a current out-of-order core, fitted to the plans in `passes/plans`.
//! They only have to rank plans.

use crate::machine::{KNOWN_PRICES, Machine, Price, Prices};

/// The share of L2's price that a line costs when it is read in sequence, and seen coming.
pub const STREAMED: f64 = 0.18;

// Cycles for each cache line.
/// Read from L2 with a stride, where the hardware does not see it coming.
pub const STRIDED: f64 = 1.5;

/// How a packed copy is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copying {
    /// The tile that has just loaded a vector stores it.
    Fused,
    /// By loops of its own: as it lies, transposed in registers, or an element at a time.
    Straight,
    Transposed,
    Gathered,
    /// The same, in loops of only a few steps.
    Scattered,
    /// The tile that has just loaded an element stores it.
    FusedElements,
}

impl Copying {
    pub fn each_line(self) -> f64 {
        match self {
            Copying::Fused => 1.2,
            Copying::Straight => 7.0,
            Copying::Transposed => 10.0,
            Copying::Gathered => 16.0,
            Copying::Scattered => 48.0,
            Copying::FusedElements => 64.0,
        }
    }
}

/// The streams that the hardware follows at once.
pub const MAX_STREAMS: i64 = 8;
/// The rows that it keeps up with if they take turns, and each goes on where it left off.
pub const MAX_ROWS_IN_TURN: i64 = 2 * MAX_STREAMS;

/// The most terms in a short sum. It starts from its cell, and the next tile hides its latency.
pub const MAX_SHORT_SUM: i64 = 16;

/// What each load adds to a step, beside the time of the busiest unit.
const LOAD: f64 = 0.06;

/// A tile with just enough sums to hide the latency of its FMAs cannot make up for other work, such as
/// an epilogue. Its chains then count as this many times as long.
pub const NO_SLACK: f64 = 1.05;

/// Starting and joining the threads.
pub const FORK: f64 = 8192.0;
/// The same, in multiplications of vectors, of which a core does two in a cycle.
pub const FORK_WORK: f64 = 2.0 * FORK;
/// A thread must get this many of those each time that it is woken.
pub const MIN_SHARE: f64 = 4.0 * FORK_WORK;

/// One step of a register tile's innermost loop, counted in vector instructions.
#[derive(Clone, Copy)]
pub struct TileStep {
    pub arithmetic: f64,
    pub loads: f64,
    /// How many additions to one register follow each other. Zero where nothing waits for those.
    pub chained: f64,
}

impl TileStep {
    pub fn cycles(self, machine: &Machine) -> f64 {
        let TileStep { arithmetic, loads, chained } = self;
        let limits = [
            arithmetic / machine.fma_ports as f64,
            chained * machine.fma_latency as f64,
            loads / 2.0,
            (arithmetic + loads + 1.0) / 4.0,
        ];
        limits.into_iter().fold(0.0, f64::max) + LOAD * loads
    }
}

/// The lists of prices that a machine's caches may have: its own, or else every known one.
pub fn possible(machine: &Machine) -> Vec<Prices> {
    machine.prices().map_or(KNOWN_PRICES.into(), |own| vec![own])
}

/// The mean of those.
pub fn expected(machine: &Machine) -> Prices {
    let lists = possible(machine);
    let mean =
        |part: &dyn Fn(&Prices) -> i64| lists.iter().map(part).sum::<i64>() / lists.len() as i64;
    [0, 1, 2].map(|at| Price {
        miss: mean(&|list| list[at].miss),
        usable: mean(&|list| list[at].usable),
    })
}

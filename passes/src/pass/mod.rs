//! The `-hopt*` passes. Each chooses where the [`crate::primitives`] act.
//!
//! A pass returns remarks on what it had to leave alone, and fails only for a request that
//! contradicts itself or is past a limit.

pub mod adopt;
pub mod blis;
pub mod copy;
mod copy_loops;
mod edges;
pub mod generate;
pub mod interchange;
pub mod pack_ahead;
pub mod parallel;
pub mod prefetch;
pub mod roles;
mod scale;
pub mod scalrep;
pub mod schedule;
mod search;
pub mod sums;
pub mod tensorize;
pub mod unroll;
pub mod vect;

use crate::Refusal;
use crate::ir::Kernel;
use crate::machine::Machine;
use search::{has_vectors, is_innermost, loops_around, loops_with, new_loops};

pub use crate::refusal::Remarks;

pub type Pass = fn(&mut Kernel, &Machine) -> Result<Remarks, Refusal>;

/// What `-hopt-all` does to the loops that `-hopt` gives.
///
/// Packing comes before vectors, so that those are made for the layout that they will meet. Registers
/// need the unrolled tile, and prefetches the final step of each loop.
pub const ALL: [Pass; 6] =
    [tensorize::run, copy::run, vect::run, unroll::run, scalrep::run, prefetch::run];

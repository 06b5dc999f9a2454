//! `hopt bench`: races generated kernels against libraries, and checks every result.
//!
//! A machine's speed drifts, so only ratios within one round mean anything. A [`race::Race`] runs
//! all its contenders in turn, round after round, and a [`report::Report`] takes medians of those
//! ratios.

pub mod caches;
mod compilers;
mod generated;
mod operands;
pub mod paper;
mod peak;
#[allow(unsafe_code)]
pub mod peers;
pub mod plans;
pub mod polybench;
pub mod race;
pub mod report;
pub mod shape;
pub mod suite;

use hopt_passes::machine::Machine;

use crate::codegen;
use peers::Peers;

/// What all the races of one run share.
pub struct Bench<'a> {
    pub options: codegen::Options,
    pub peers: Peers,
    /// The least number of rounds for a contender that is not slow.
    pub rounds: usize,
    /// Told of each step as it starts.
    pub progress: &'a dyn Fn(&str),
}

impl Bench<'_> {
    fn machine(&self) -> Machine {
        self.options.cpu_or_host()
    }
}

//! A user's own affine nests: finding them, and adopting them as kernels.
//!
//! Lifting a nest changes nothing, so one that no pass can improve stays as it is. Outlining puts a
//! call in its place. Nothing is assumed of its memrefs but that it keeps within their sizes.

mod find;
mod lift;
mod outline;
mod overlap;

use crate::mlir::{Module, Op, OpExt, attribute, raw};

#[cfg(test)]
pub use find::runs_in;
pub use find::{has_products, is_set_up, runs, runs_beside};
pub use lift::{Nest, Obstacle};
pub use outline::is_outlined;

/// Names the function that has the user's own loops, on the one that does their work.
pub const ORIGINAL: &str = "hopt.original";
/// Marks that function. No pass adopts its loops again.
pub const IS_ORIGINAL: &str = "hopt.is_original";
/// Lists a kernel's parameters that nothing reads after it, so that it may leave anything in them.
pub const SCRATCH: &str = "hopt.scratch";

/// Leaves `--strict-loops` for the processes that run later passes.
pub fn record_strictness(module: &Module) {
    raw::set(module.root(), super::loops::STRICT, attribute::unit());
}

fn function_around(op: Op) -> Op {
    op.ancestors().find(|op| op.is("func.func")).expect("nests are found in functions")
}

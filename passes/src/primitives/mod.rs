//! Rewrites of the loop IR. Each either keeps the kernel's results, or refuses and changes nothing.
//! Reductions may be reassociated.
//!
//! One that reorders iterations has ISL look for a dependence that it would break. One that keeps
//! their order is legal by construction.

mod cleanup;
mod demote;
mod distribute;
mod forward;
mod hoist;
mod interleave;
mod narrow;
mod pack;
mod parallelize;
mod partition;
mod peel;
mod promote;
mod reschedule;
mod retile;
mod simplify;
mod tensorize;
mod unpack;
mod unroll;
mod vectorize;
mod version;

pub use cleanup::{remove_dead_values, remove_repeats};
pub use demote::{Home, demote};
pub use distribute::distribute;
pub use forward::forward_stores;
pub use hoist::hoist_invariants;
pub use interleave::{SEGMENT_BYTES, interleave};
pub use narrow::narrow_masked_writes;
pub use pack::{Fill, Packed, Staging, pack};
pub use parallelize::parallelize;
pub use partition::partition;
pub use peel::peel;
pub use promote::{Start, promote};
pub use reschedule::{Dimension, interchange, reschedule, shift_to_zero};
pub use retile::retile;
pub use simplify::simplify;
pub use tensorize::{MicroKernel, Words, group_terms, tensorize};
pub use unpack::unpack;
pub use unroll::{Copies, unroll, unroll_fully};
pub use vectorize::{Tail, vectorize};
pub use version::{Region, trip_counts, version_by_lower_bound, version_by_trips};

use crate::Refusal;
use crate::analysis::{Reordering, find_dependence};
use crate::ir::{Affine, Kernel, Loop, Var};

fn check_order(kernel: &Kernel, var: Var, reordering: Reordering<'_>) -> Result<(), Refusal> {
    find_dependence(kernel, var, reordering).map_or(Ok(()), |found| Err(Refusal::Illegal(found)))
}

fn single_lower_bound(target: &Loop) -> Result<Affine, Refusal> {
    match target.lower.as_slice() {
        [lower] => Ok(lower.clone()),
        _ => Err(Refusal::unsupported("the loop starts at the greatest of several bounds")),
    }
}

/// Refuses a loop whose iterations are tied to their order or to threads.
fn check_plain(target: &Loop) -> Result<(), Refusal> {
    if !target.carried.is_empty() {
        return Err(Refusal::unsupported("the loop carries values from one iteration to the next"));
    }
    if target.marks.parallel {
        return Err(Refusal::unsupported("the loop runs on threads"));
    }
    Ok(())
}

/// The loop over `var` and the loops nested perfectly in it, as far as `depth` in all.
pub fn perfect_nest(kernel: &Kernel, var: Var, depth: usize) -> Vec<&Loop> {
    let nest = std::iter::successors(Some(kernel.get(var)), |outer| match outer.body.as_slice() {
        [only] => only.as_loop(),
        _ => None,
    });
    nest.take(depth).collect()
}

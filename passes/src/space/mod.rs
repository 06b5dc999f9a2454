//! The schedules that are worth trying for a DAG, and what each is expected to cost.
//!
//! A [`Template`] is a schedule with knobs. Users write them, and [`sketches`] derives them by
//! Ansor's rules (Zheng et al., arXiv 2006.06762). [`estimate`] prices a schedule on a machine, and
//! [`default_schedules`] gives each contraction the planner's plan, and turns the knobs of the other
//! stages until that price stops falling.

mod annotate;
mod descent;
mod estimate;
mod explain;
mod packing;
mod planned;
mod register_tiles;
mod repeats;
mod row_blocks;
mod rules;
mod sketch;
mod template;
mod tiling;
mod transposition;
mod variants;

pub use crate::plan::has_reuse;
pub use descent::{default_schedules, descend};
pub use estimate::{Estimate, estimate};
pub use explain::explain;
pub use row_blocks::RowBlocks;
pub use rules::RULES;
pub use sketch::{Outcome, Rule, Sketch, sketches};
pub use template::{Config, Knob, NONE, Template};
pub use variants::{Variant, variants};

pub(crate) use crate::plan::moves;
pub(crate) use repeats::evaluations;
pub(crate) use rules::{MAX_INLINED_PARTS, rereads};

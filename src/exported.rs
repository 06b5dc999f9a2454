//! The parts of `hopt-passes` that users may rely on. Nothing else of it is exported.
//!
//! The hidden items are the compiler's own, which release 0.1.0 exported too. They go on working.

/// Tensor expressions: what to compute, with no word of how.
///
/// A [`Dag`](te::Dag) is parsed from text or built in Rust, and [`Operator`](crate::Operator)
/// compiles it.
pub mod te {
    pub use hopt_passes::te::{Cells, Data, TextError, evaluate};
    pub use hopt_passes::te::{Compute, Dag, Definition, Expr, Tensor, TensorId, axes};
    pub use hopt_passes::te::{FORMAT_VERSION, MAX_CELLS, MAX_RANK, MAX_TENSORS};
    pub use hopt_passes::te::{Function, Passing, Size, Strides};

    #[doc(hidden)]
    pub use hopt_passes::te::interval;
}

/// Schedules: the steps that say how a tensor expression is computed.
///
/// No step changes the result, but for the rounding of a sum. One that would is refused.
pub mod schedule {
    pub use hopt_passes::schedule::{Blis, Routine, Target};
    pub use hopt_passes::schedule::{Location, MAX_STEPS, Placement, Schedule, State, Step};

    #[doc(hidden)]
    pub use hopt_passes::schedule::{Cache, Level, Lowered, Nest, Nests, Refused};
    #[doc(hidden)]
    pub use hopt_passes::schedule::{lower, packing_dag};
}

/// Spaces of schedules for [`tune`](crate::tune) to search: templates, and the rules that derive them.
pub mod space {
    pub use hopt_passes::space::{Config, Knob, NONE, Template};
    pub use hopt_passes::space::{
        Outcome, RULES, RowBlocks, Rule, Sketch, default_schedules, sketches,
    };

    #[doc(hidden)]
    pub use hopt_passes::space::{Estimate, descend, estimate, has_reuse};
}

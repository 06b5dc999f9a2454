//! The flags that several commands have.

use hopt_passes::machine::Machine;

use crate::codegen::{self, target};

/// The flags that say what to compile for.
#[derive(clap::Args, Clone, Debug)]
pub struct TargetFlags {
    /// The CPU to compile for, by LLVM's name or a machine file [default: the one the module records, or the host]
    #[arg(long, value_name = "NAME|FILE", value_parser = target::from_flag)]
    pub cpu: Option<Machine>,
    /// The threads to share large work among, through OpenMP [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..=codegen::MAX_THREADS))]
    pub threads: Option<i64>,
    /// Print each choice of the planner, and its reason, on standard error
    #[arg(long)]
    pub explain: bool,
}

impl TargetFlags {
    pub fn options(&self) -> codegen::Options {
        codegen::Options {
            cpu: self.cpu,
            threads: self.threads.unwrap_or(1),
            is_explaining: self.explain,
            ..codegen::Options::default()
        }
    }
}

/// The flags that change what compiled code computes.
#[derive(clap::Args, Clone, Debug)]
pub struct FloatFlags {
    /// Treat subnormal numbers as zero during each call, since many CPUs are far slower on them
    #[arg(long)]
    flush_subnormals: bool,
    /// Never reorder or fuse the sums in the input's own affine loops, so that they keep their bits
    #[arg(long)]
    strict_loops: bool,
}

impl FloatFlags {
    pub fn apply_to(&self, options: codegen::Options) -> codegen::Options {
        codegen::Options {
            flushes_subnormals: self.flush_subnormals,
            has_strict_loops: self.strict_loops,
            ..options
        }
    }
}

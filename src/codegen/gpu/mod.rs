//! GPUs on MLIR's side: their code, the plan of one call, and libraries of such plans.

pub mod function;
mod generate;
pub mod library;
mod plan;

use anyhow::Result;
use hopt_passes::gpu::Gpu;
use hopt_passes::te::Dag;

use crate::codegen::{Options, expression};
use crate::system;

pub use generate::{Entry, Routine, compile as generate};
pub use plan::{BUFFER_ALIGNMENT, Plan, of_expression as plan_of_expression};

/// The GPU that `--gpu` names.
pub fn named(name: &str) -> Result<Gpu, String> {
    let capability = name.strip_prefix("sm_").and_then(|number| number.parse().ok());
    capability.filter(|number| *number < 1000).and_then(Gpu::cuda).ok_or_else(|| {
        let known = Vec::from_iter(Gpu::TABLE.iter().map(Gpu::name));
        format!("the GPUs are {}, and NVIDIA's later ones", known.join(", "))
    })
}

/// Compiles an expression by the schedule that the options choose for it.
pub fn compile(dag: &Dag, gpu: &Gpu, options: &Options) -> Result<Routine> {
    let program = expression::choose_for(dag, gpu, options)?;
    generate(&program, gpu, &format!("hopt_{}", &system::digest(dag.to_string())[..12]))
}

//! GPUs on MLIR's side: their code, their drivers, and the plans that run on them.

mod callable;
mod codegen;
#[allow(unsafe_code)]
mod driver;
pub mod function;
pub mod library;
mod plan;
#[allow(unsafe_code)]
mod session;

use anyhow::Result;
use hopt_passes::gpu::Gpu;
use hopt_passes::te::Dag;

use crate::pipeline::Options;
use crate::{operator, tune};

pub use callable::OnGpu;
pub use codegen::{Entry, Routine, compile as generate};
pub use driver::{Device, Queue};
pub use plan::{Place, Plan, Port, Step};
pub use session::{Arguments, Session};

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
    let program = operator::choose_for(dag, gpu, options)?;
    generate(&program, gpu, &format!("hopt_{}", &tune::digest(dag.to_string())[..12]))
}

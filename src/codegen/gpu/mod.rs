//! GPUs on MLIR's side: their code, the plan of one call, and libraries of such plans.

pub mod function;
mod generate;
pub mod library;
mod plan;

use anyhow::{Result, bail};
use hopt_passes::gpu::Gpu;
use hopt_passes::te::{Dag, Function, Strides};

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

/// The DAG that a function is, if it is no more than that.
pub fn plain(function: &Function) -> Result<&Dag> {
    let dag = function.typical();
    if let Some(id) = dag.ids().find(|id| function.is_unsigned(*id)) {
        bail!(
            "'{}' is a u8, which a GPU does not take; make it an i8, and read it as u8(...)",
            dag[id].name
        );
    }
    let open = |id| match () {
        () if function.is_scalar(id) => Some("is a scalar"),
        () if function.accumulates(id) => Some("accumulates"),
        () if function.strides(id) != Strides::Dense => Some("is strided"),
        () => None,
    };
    let size = function.sizes().first().map(|size| (&size.name, "is a symbolic size"));
    match size.or_else(|| dag.ids().find_map(|id| Some((&dag[id].name, open(id)?)))) {
        Some((name, what)) => bail!(
            "'{name}' {what}, but a GPU takes only dense tensors of fixed sizes, and overwrites its outputs"
        ),
        None => Ok(dag),
    }
}

/// Compiles an expression by the schedule that the options choose for it.
pub fn compile(dag: &Dag, gpu: &Gpu, options: &Options) -> Result<Routine> {
    let program = expression::choose_plain(dag, gpu, options)?;
    generate(&program, gpu, &format!("hopt_{}", &system::digest(dag.to_string())[..12]))
}

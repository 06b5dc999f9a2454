//! Runs compiled programs: data for their arguments, timing, and checks against a reference.

#[allow(unsafe_code)]
pub mod arguments;
pub mod callable;
#[allow(unsafe_code)]
mod compiled;
pub mod device;
#[allow(unsafe_code)]
pub mod jit;
#[allow(unsafe_code)]
pub mod memory;
#[allow(unsafe_code)]
mod original;
pub mod overlap;
mod plain_softmax;
pub mod prepare;
pub mod race;
pub mod reference;
mod values;
#[allow(unsafe_code)]
pub mod watch;

use anyhow::Result;

use crate::codegen::pipeline::{self, Own, Step};
use crate::codegen::{self, llvm};
use crate::diagnostic::Failed;
use crate::execute::jit::Program;
use crate::mlir::Module;
use crate::mlir::source::Source;

pub use arguments::Argument;
pub use compiled::{Bound, Compiled, Fault, Packed, Values};
pub use race::{median, quantile};
pub use values::{Given, random_inputs};

pub type Arrays = Vec<(String, crate::npy::Array)>;

/// Lowers whatever is not lowered yet. A `hop.matmul` gets the fastest pipeline.
pub fn lower(module: &mut Module, options: &codegen::Options) -> Result<(), Failed> {
    use crate::mlir::OpExt;
    if !module.root().find_all(crate::mlir::hop::MATMUL).is_empty() {
        pipeline::optimize_products(module, options)?;
    }
    pipeline::run(module, &Step::Own(Own::Lower), options)
}

/// Compiles the function `entry` in `text`, through `steps`. `data` is as in [`llvm::Options`].
pub fn compile(
    text: &str,
    entry: &str,
    steps: &[Step],
    options: &codegen::Options,
    data: Vec<(String, usize)>,
) -> Result<Program> {
    let mut module = Source { name: entry.into(), text: text.into() }.parse(&options.reporter)?;
    steps.iter().try_for_each(|step| pipeline::run(&mut module, step, options))?;
    lower(&mut module, options)?;
    let machine = options.machine(&module)?;
    Program::compile(&module, &[entry], &llvm::Options { data, ..llvm::Options::new(machine) })
}

/// Refuses work that the machine's memory cannot hold, before the system ends the process for it.
pub fn check_memory(bytes: i64) -> Result<()> {
    let total = std::fs::read_to_string("/proc/meminfo")
        .ok()
        .and_then(|text| text.split_whitespace().nth(1)?.parse::<i64>().ok());
    anyhow::ensure!(
        total.is_none_or(|kib| bytes >> 10 <= kib),
        memory::NoMemory(format!("this needs about {} MiB", bytes >> 20))
    );
    Ok(())
}

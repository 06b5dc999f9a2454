//! Runs compiled programs: data for their arguments, timing, and checks against a reference.

pub mod callable;
#[allow(unsafe_code)]
pub mod memory;
mod plain_softmax;
pub mod reference;
#[allow(unsafe_code)]
pub mod watch;

use anyhow::Result;

use crate::diagnostic::Failed;
use crate::jit::{self, Program};
use crate::mlir::Module;
use crate::pipeline::{self, Own, Step};
use crate::source::Source;

/// Lowers whatever is not lowered yet. A `hop.matmul` gets the fastest pipeline.
pub fn lower(module: &mut Module, options: &pipeline::Options) -> Result<(), Failed> {
    use crate::mlir::OpExt;
    if !module.root().find_all(crate::hop::MATMUL).is_empty() {
        pipeline::optimize_products(module, options)?;
    }
    pipeline::run(module, &Step::Own(Own::Lower), options)
}

/// Compiles the function `entry` in `text`, through `passes`. `data` is as in [`jit::Options`].
pub fn compile(
    text: &str,
    entry: &str,
    passes: &[Own],
    options: &pipeline::Options,
    data: Vec<(String, usize)>,
) -> Result<Program> {
    let (module, machine) = crate::diagnostic::capture(|| {
        let mut module = Source { name: entry.into(), text: text.into() }.parse()?;
        passes.iter().try_for_each(|own| pipeline::run(&mut module, &Step::Own(*own), options))?;
        lower(&mut module, options)?;
        let machine = options.machine(&module)?;
        Ok((module, machine))
    })?;
    Program::compile(&module, entry, &jit::Options { data, ..jit::Options::new(machine) })
}

/// Refuses work that the machine's memory cannot hold, before the system ends the process for it.
pub fn check_memory(bytes: i64) -> Result<()> {
    let total = std::fs::read_to_string("/proc/meminfo")
        .ok()
        .and_then(|text| text.split_whitespace().nth(1)?.parse::<i64>().ok());
    anyhow::ensure!(
        total.is_none_or(|kib| bytes >> 10 <= kib),
        "out of memory: this needs about {} MiB",
        bytes >> 20
    );
    Ok(())
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Interpolates between neighbours. There must be at least one value.
pub fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let position = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

//! Measures how fast one core does multiply-adds that wait for nothing.

use std::time::Instant;

use anyhow::Result;
use hopt_passes::ir::Scalar;

use crate::codegen::Options;
use crate::execute;
use crate::execute::memory::Call;

const STEPS: u64 = 200_000;

/// The best rate of several short runs, in operations per second.
pub fn measure(options: &Options, element: Scalar) -> Result<f64> {
    let machine = options.cpu_or_host();
    let (chains, lanes) = (machine.isa.registers() * 3 / 4, machine.lanes(element));
    let vector = format!("vector<{lanes}x{element}>");
    let each = |separator: &str, text: &dyn Fn(i64) -> String| {
        (0..chains).map(text).collect::<Vec<_>>().join(separator)
    };
    let types = each(", ", &|_| vector.clone());
    let cells = format!("memref<{}x{lanes}x{element}>", chains + 1);
    let source = format!(
        "func.func @peak(%cells: {cells}) {{
           %x = affine.vector_load %cells[{chains}, 0] : {cells}, {vector}
           {loads}
           %last:{chains} = affine.for %step = 0 to {STEPS} iter_args({carried}) -> ({types}) {{
             {sums}
             affine.yield {yielded} : {types}
           }}
           {stores}
           return
         }}",
        loads = each("\n", &|at| format!(
            "%first{at} = affine.vector_load %cells[{at}, 0] : {cells}, {vector}"
        )),
        carried = each(", ", &|at| format!("%sum{at} = %first{at}")),
        sums = each("\n", &|at| format!("%next{at} = vector.fma %x, %sum{at}, %x : {vector}")),
        yielded = each(", ", &|at| format!("%next{at}")),
        stores = each("\n", &|at| format!(
            "affine.vector_store %last#{at}, %cells[{at}, 0] : {cells}, {vector}"
        )),
    );
    let program = execute::compile(&source, "peak", &[], options, Vec::new())?;
    let cells = [execute::memory::Array::dense(
        element,
        &[chains + 1, lanes],
        execute::memory::Placement::Start,
    )?];
    cells[0].view.fill(|| 0.3);
    let call = Call::new(&program, &cells, &[])?;
    let time = |_| {
        let started = Instant::now();
        call.run();
        started.elapsed().as_secs_f64()
    };
    let best = (0..200).map(time).fold(f64::INFINITY, f64::min);
    Ok((2 * chains * lanes) as f64 * STEPS as f64 / best)
}

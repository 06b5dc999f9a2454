//! Tests of the GPU back end. They run on the device in `HOPT_TEST_DEVICE`, which is OpenCL's first
//! unless that is set, and in the interpreter. `ptxas` must be on the path.

mod cases;
mod functions;
mod hazards;
mod random;
mod tensor_cores;

use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use hopt_passes::gpu::{Gpu, Program};
use hopt_passes::interpret::{self, Argument, Array, Fault};
use hopt_passes::te::{Cells, Dag, Data};

use crate::codegen::gpu;
use crate::execute::device::{Arguments, Queue, Session};

fn queue() -> Queue {
    let device = std::env::var("HOPT_TEST_DEVICE").unwrap_or("opencl".into());
    Queue::open(device.parse().unwrap()).expect("scripts/test.sh provides a device")
}

fn sm(capability: u32) -> Gpu {
    Gpu::cuda(capability).unwrap()
}

/// The outputs for each set of inputs.
fn run(queue: &Queue, dag: &Dag, program: &Program, sets: &[Vec<Data>]) -> Result<Vec<Vec<Data>>> {
    let routine = gpu::generate(program, &queue.gpu, "test")?;
    let call = |inputs: &Vec<Data>| {
        let plan = gpu::plan_of_expression(dag, routine.clone());
        let arguments = Rc::new(Arguments::new(queue, &plan.ports, inputs)?);
        Session::new(queue, plan, arguments.clone())?.run(1)?;
        Ok(arguments.results()?.into_iter().map(|(_, array)| array.data).collect())
    };
    sets.iter().map(call).collect()
}

/// The same in the interpreter, which neither rounds nor wraps.
fn interpret(program: &Program, inputs: &[Data]) -> Result<Vec<Data>, Fault> {
    let dag = &program.dag;
    let mut cells =
        Vec::from_iter(dag.tensors.iter().map(|it| vec![f64::NAN; it.cells() as usize]));
    dag.inputs().into_iter().zip(inputs).for_each(|(id, data)| cells[id.0] = data.floats());
    for launch in &program.launches {
        let take = |(id, buffer): (&hopt_passes::te::TensorId, &hopt_passes::ir::Buffer)| {
            let shape = buffer.static_shape().unwrap();
            Argument::Buffer(Array { shape, cells: std::mem::take(&mut cells[id.0]) })
        };
        let mut arguments =
            Vec::from_iter(launch.arguments.iter().zip(&launch.kernel.buffers).map(take));
        interpret::run_launch(launch, &mut arguments)?;
        for (id, argument) in launch.arguments.iter().zip(arguments) {
            let Argument::Buffer(array) = argument else { unreachable!() };
            cells[id.0] = array.cells;
        }
    }
    let output = |id: hopt_passes::te::TensorId| {
        Data::new(dag[id].element, &dag[id].shape, Cells::Floats(cells[id.0].clone()))
    };
    Ok(dag.outputs().into_iter().map(output).collect())
}

/// Has NVIDIA's assembler take the program, and returns what it reports.
fn assemble(program: &Program, gpu: &Gpu) -> Result<String> {
    let (routine, folder) = (gpu::generate(program, gpu, "test")?, tempfile::tempdir()?);
    let text = String::from_utf8(routine.code)?;
    let target =
        text.lines().find_map(|line| line.strip_prefix(".target ")).context("no target")?;
    std::fs::write(folder.path().join("test.ptx"), &text)?;
    let mut command = Command::new("ptxas");
    command.args(["-v", "-arch", target, "test.ptx"]).current_dir(&folder);
    let outcome = command.output().context("scripts/test.sh provides ptxas")?;
    let report = String::from_utf8(outcome.stderr)?;
    ensure!(outcome.status.success(), "{report}");
    Ok(report)
}

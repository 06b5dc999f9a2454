//! Runs expressions of `f32` on given numbers, for each instruction set that the host has.

use hopt_passes::ir::Scalar;
use hopt_passes::machine::{MACHINES, Machine};
use hopt_passes::schedule::{Schedule, Target};
use hopt_passes::te::{Cells, Dag, Data};

use crate::Operator;
use crate::codegen::target;

pub fn runnable_machines() -> Vec<Machine> {
    let mut machines: Vec<Machine> = Vec::new();
    for machine in MACHINES.iter().filter(|machine| target::check_runnable(machine).is_ok()) {
        machines.extend(
            machines
                .iter()
                .all(|other| other.isa.vectors != machine.isa.vectors)
                .then_some(*machine),
        );
    }
    machines
}

/// The first output. Without a schedule, it gets the default.
pub fn run(text: &str, schedule: Option<&str>, machine: &Machine, inputs: &[&[f32]]) -> Vec<f32> {
    let dag: Dag = text.parse().unwrap();
    let data = dag.inputs().into_iter().zip(inputs).map(|(id, cells)| {
        let cells =
            cells.iter().cycle().take(dag[id].cells() as usize).map(|cell| f64::from(*cell));
        Data::new(Scalar::F32, &dag[id].shape, Cells::Floats(cells.collect()))
    });
    let schedule: Option<Schedule> = schedule.map(|steps| steps.parse().unwrap());
    let code = Operator::compile_for(&dag, schedule.as_ref(), &Target::new(*machine, 1)).unwrap();
    let outputs = code.run(&Vec::from_iter(&Vec::from_iter(data))).unwrap();
    outputs[0].floats().into_iter().map(|cell| cell as f32).collect()
}

/// A formula in `X0[i]`, `X1[i]` and so on.
pub struct Formula<'a> {
    text: String,
    inputs: Vec<&'a [f32]>,
}

impl<'a> Formula<'a> {
    pub fn new(formula: &str, inputs: &[&'a [f32]]) -> Self {
        let size = inputs[0].len();
        let head: String =
            (0..inputs.len()).map(|at| format!("input X{at}: f32[{size}]\n")).collect();
        Formula { text: format!("{head}Y[i: {size}] = {formula}"), inputs: inputs.into() }
    }

    pub fn run(&self, machine: &Machine, has_vectors: bool) -> Vec<f32> {
        let schedule = if has_vectors { "vectorize Y i" } else { "" };
        run(&self.text, Some(schedule), machine, &self.inputs)
    }
}

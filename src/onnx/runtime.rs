//! Runs a compiled model in this process.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use hopt_graph::onnx::reference;
use hopt_graph::plan::{Area, Place, Step};
use hopt_graph::{Graph, Value};
use hopt_passes::ir::Scalar;
use hopt_passes::te::{Cells, Data};

use super::compile::{Compiled, Model};
use crate::codegen::{Options, llvm};
use crate::diagnostic::one_line;
use crate::execute::callable::{Arrays, Callable};
use crate::execute::jit::Routines;
use crate::execute::memory::{Array, Placement};
use crate::{execute, npy};

pub struct Session {
    graph: Graph,
    code: Routines,
    /// Each with the addresses of its places.
    steps: Vec<(Step, Vec<*mut u8>)>,
    inputs: Vec<Array>,
    outputs: Vec<Array>,
    /// The weights and the workspace.
    memory: [Array; 2],
    path: PathBuf,
}

/// The value given for each input. One that has only a shape gets random floats, or ones.
pub(super) fn input_values(model: &Model, seed: u64) -> Result<Vec<Data>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let value = |input: &Value| {
        let (name, element) = (&input.name, input.kind.storage());
        if let Some((_, array)) = model.arrays.iter().find(|(given, _)| given == name) {
            return array.clone().into_data(input.kind, name);
        }
        model.settings.shapes.iter().find(|(given, _)| given == name).with_context(|| {
            format!("the input '{name}' has no value; give it with --input {name}=FILE.npy")
        })?;
        execute::check_memory(16 * input.cells())?;
        let cells = (0..input.cells())
            .map(|_| if element.is_float() { 2.0 * random.f64() - 1.0 } else { 1.0 });
        Ok(Data::new(element, &input.shape, Cells::Floats(cells.collect())))
    };
    model.graph.inputs.iter().map(|input| &model.graph[*input]).map(value).collect()
}

fn bytes(count: i64) -> Result<Array> {
    Array::dense(Scalar::I8, &[count], Placement::Start).inspect(Array::prefer_huge_pages)
}

impl Session {
    pub fn new(model: Model, seed: u64, options: &Options) -> Result<Session> {
        let machine = options.cpu_or_host();
        let path = model.path.clone();
        let inputs = input_values(&model, seed)?
            .into_iter()
            .enumerate()
            .map(|(at, data)| Array::of(&data, Placement::staggered(at)));
        let inputs: Vec<Array> = inputs.collect::<Result<_>>()?;
        let Compiled { graph, plan } = model.compile(machine, options, false)?;
        let objects: Vec<(&str, &[u8])> =
            plan.routines.iter().map(|kernel| (kernel.symbol.as_str(), &kernel.code[..])).collect();
        let code = Routines::load(&objects, &llvm::Options::new(machine))?;

        let results = || graph.outputs.iter().map(|(_, output)| &graph[*output]);
        execute::check_memory(
            plan.weight_bytes
                + plan.workspace_bytes
                + 3 * results().map(|value| value.bytes()).sum::<i64>(),
        )?;
        let outputs: Vec<Array> = results()
            .map(|value| Array::dense(value.kind.storage(), &value.shape, Placement::Lines(7)))
            .collect::<Result<_>>()?;
        let (mut weights, workspace) = (bytes(plan.weight_bytes)?, bytes(plan.workspace_bytes)?);
        for (offset, data) in plan.weights {
            weights.bytes_mut()[offset as usize..][..data.bytes.len()].copy_from_slice(&data.bytes);
        }
        let ports = Vec::from_iter(inputs.iter().chain(&outputs));
        let address = |place: &Place| {
            let array = match place.area {
                Area::Port(at) => ports[at],
                Area::Weights => &weights,
                Area::Workspace => &workspace,
            };
            array.view.start().wrapping_add(place.offset as usize)
        };
        let resolve = |step: Step| {
            let addresses = match &step {
                Step::Call { operands, .. } => operands.iter().map(address).collect(),
                Step::Copy { from, to, .. } => vec![address(from), address(to)],
                Step::Check { flag, .. } => vec![address(flag)],
            };
            (step, addresses)
        };
        let steps = plan.steps.into_iter().map(resolve).collect();
        Ok(Session { graph, code, steps, inputs, outputs, memory: [weights, workspace], path })
    }

    fn take(&self, (step, addresses): &(Step, Vec<*mut u8>)) -> Result<()> {
        // SAFETY: the plan gave each place room for its value, in memory that the session owns.
        unsafe {
            match *step {
                Step::Call { routine, .. } => self.code.call(routine, addresses),
                Step::Copy { bytes, .. } => {
                    std::ptr::copy_nonoverlapping(addresses[0], addresses[1], bytes as usize)
                }
                Step::Check { number, .. } if addresses[0].cast::<i64>().read() != 0 => {
                    bail!("{}", self.graph.checks[number].0)
                }
                Step::Check { .. } => {}
            }
        }
        Ok(())
    }
}

impl Callable for Session {
    fn call(&mut self) -> Result<()> {
        self.steps.iter().try_for_each(|step| self.take(step))
    }

    fn outputs(&mut self) -> Arrays {
        let named = self.graph.outputs.iter().zip(&mut self.outputs);
        named
            .map(|((name, value), array)| {
                (name.clone(), npy::Array { kind: self.graph[*value].kind, data: array.data() })
            })
            .collect()
    }

    fn reference(&mut self) -> Result<Vec<Data>> {
        let inputs = self.graph.inputs.iter().zip(&mut self.inputs).map(|(input, array)| {
            let value = &self.graph[*input];
            (value.name.clone(), npy::Array { kind: value.kind, data: array.data() })
        });
        let outputs = Vec::from_iter(self.graph.outputs.iter().map(|(name, _)| name.as_str()));
        reference::run(&self.path, inputs.collect(), &outputs)
    }

    fn operations(&self) -> Option<f64> {
        Some(self.graph.operations())
    }

    /// Each kernel is timed within whole runs, and so with the caches as it meets them.
    fn profile(&mut self, reps: u32) -> Result<String> {
        let mut times = vec![Vec::new(); self.steps.len()];
        for _ in 0..reps.min(1000) {
            for (step, times) in self.steps.iter().zip(&mut times) {
                let started = Instant::now();
                self.take(step)?;
                times.push(started.elapsed().as_secs_f64().max(1e-9));
            }
        }
        let times: Vec<f64> = times.iter().map(|times| execute::median(times)).collect();
        let (total, mut table) = (
            times.iter().sum::<f64>(),
            format!(
                "{:>6} {:>9} {:>6} {:>7}  {:<24} node\n",
                "kernel", "ms", "share", "GFLOPS", "result"
            ),
        );
        let calls =
            self.steps.iter().zip(times).filter(|((step, _), _)| matches!(step, Step::Call { .. }));
        for ((_, seconds), (node, dag, kernel)) in calls.zip(self.graph.calls()) {
            let (rate, shape) = (
                dag.operations() / seconds / 1e9,
                format!("{:?}", self.graph[node.outputs[0]].shape),
            );
            let (name, share) = (one_line(&node.name), 100.0 * seconds / total);
            table += &format!(
                "{kernel:>6} {:>9.4} {share:>5.1}% {rate:>7.1}  {shape:<24} {} ({name})\n",
                1e3 * seconds,
                node.operator
            );
        }
        let [weights, workspace] =
            self.memory.each_ref().map(|array| array.view.sizes[0] as f64 / f64::from(1 << 20));
        Ok(table
            + &format!(
                "{:>6} {:>9.4}  with {weights:.1} MiB of weights and a workspace of {workspace:.1} MiB\n",
                "total",
                1e3 * total
            ))
    }
}
